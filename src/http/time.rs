//! Reads `first_sent_at` as programs send it. It rounds down, which errs on the safe side.

use jiff::{
    Timestamp,
    fmt::{rfc2822, strtime, temporal::Pieces},
};

use crate::store::Millis;

/// A number is read as seconds up to the year 2100, and as milliseconds from 2001 to 2100. So none is both, and a date
/// in digits, such as 20270101080000, is neither.
const MOST_SECONDS: f64 = 4_102_444_800.0;
const LEAST_MILLIS: f64 = 1e12;
const NUMBER_NOT_TAKEN: &str = "it is in a form that is not taken; a number must be Unix seconds or milliseconds, so check \
    its unit. Write a date as in RFC 3339: 2027-01-15T08:00:00Z";
const YEAR_1971: i64 = 365 * 86_400_000;
const UTC: [&str; 4] = ["UTC", "GMT", "UT", "Z"];

pub fn parse(text: &str) -> Result<Millis, &'static str> {
    let text = without_zone_in_brackets(text.trim());
    let millis = match text.parse::<f64>() {
        Ok(number) if number < MOST_SECONDS => (number * 1000.0) as i64,
        Ok(number) if (LEAST_MILLIS..MOST_SECONDS * 1000.0).contains(&number) => number as i64,
        Ok(_) => return Err(NUMBER_NOT_TAKEN),
        Err(_) => from_words(text)
            .ok_or_else(|| fault_in(text))?
            .as_millisecond(),
    };
    if millis < YEAR_1971 {
        return Err(
            "it is in 1970 or before, which is a slip of units, a time that was never set, or a date in digits",
        );
    }
    Ok(millis as Millis)
}

/// Java ends a time with its zone, such as [GMT+08:00]. The offset before that says all.
fn without_zone_in_brackets(text: &str) -> &str {
    match text.split_once('[') {
        Some((time, zone)) if zone.ends_with(']') => time,
        _ => text,
    }
}

/// A zone's name, such as CET or IST, counts only beside an offset, since it can mean several.
fn from_words(text: &str) -> Option<Timestamp> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    // As JavaScript prints a Date.
    let (without_name, _) = text.split_once(" (").unwrap_or((text, ""));
    if let Ok(time) = strtime::parse("%a %b %d %Y %H:%M:%S GMT%z", without_name) {
        return time.to_timestamp().ok();
    }
    let words: Vec<_> = text.split_whitespace().collect();
    let is_zone = |word: &&str| word.starts_with(['+', '-']) || UTC.contains(word);
    let (time, zone) = words.split_at(words.iter().position(is_zone)?);
    let (time, offset) = (
        time.join(" "),
        if UTC.contains(&zone[0]) {
            "+0000"
        } else {
            zone[0]
        },
    );
    // As Ruby, Go and SQL print a time, or else as HTTP and mail do.
    let printed = format!("{time}{offset}").parse().ok();
    printed.or_else(|| {
        Some(
            rfc2822::parse(&format!("{time} {offset}"))
                .ok()?
                .timestamp(),
        )
    })
}

fn fault_in(text: &str) -> &'static str {
    match Pieces::parse(text) {
        Ok(pieces) if pieces.time().is_none() => {
            "it is a date with no time; send a time with an offset"
        }
        Ok(pieces) if pieces.offset().is_none() => "it has no offset; add one, or UTC",
        _ => {
            "it is in a form that is not taken; send Unix seconds, or a time with an offset or UTC, as in RFC 3339: \
             2027-01-15T08:00:00Z"
        }
    }
}
