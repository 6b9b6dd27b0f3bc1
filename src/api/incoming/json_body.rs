//! Checks a JSON body against its route's fields. An error names the field, and never quotes a value.

use std::{borrow::Cow, fmt};

use jiff::{Timestamp, civil};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::fields::{Field, Shape};
use crate::{
    api::{outgoing::problem::Problem, routes::Route},
    ledger::Number,
    settings::Fields,
    store::Millis,
};

const MAX_QUOTED_CHARS: usize = 40;

/// More than any route takes.
const MAX_MEMBERS: usize = 12;

pub struct JsonBody<'a> {
    members: Vec<(Name<'a>, &'a RawValue)>,
    limits: &'a Fields,
}

impl<'a> JsonBody<'a> {
    pub fn parse(body: &'a [u8], route: &Route, limits: &'a Fields) -> Result<Self, Problem> {
        let members = match body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(body)
            .trim_ascii_start()
        {
            [] => Vec::new(),
            json @ [b'{', ..] => {
                let parsed = serde_json::from_slice(json);
                parsed.map(|Members(members)| members).map_err(|why| {
                    Problem::invalid(format!("The body is not valid JSON: {why}."))
                })?
            }
            _ => return Err(Problem::invalid("The body must be a JSON object.")),
        };
        for (index, (name, _)) in members.iter().enumerate() {
            if route.fields().all(|field| field.name != name.text) {
                return Err(unknown(&name.text, route));
            }
            if members[..index]
                .iter()
                .any(|(earlier, _)| earlier.text == name.text)
            {
                return Err(Problem::invalid(format!(
                    "`{}` is repeated. Send it once.",
                    name.text
                )));
            }
        }
        let checked = Self { members, limits };
        match route
            .fields()
            .find(|field| route.requires(field) && checked.raw(field).is_none())
        {
            Some(missing) => Err(checked.wrong(missing, "is required: send")),
            None => Ok(checked),
        }
    }

    /// `null` is the same as no value.
    pub fn raw(&self, field: &Field) -> Option<&'a RawValue> {
        let (_, value) = self
            .members
            .iter()
            .find(|(name, _)| name.text == field.name)?;
        Some(*value).filter(|value| value.get() != "null")
    }

    pub fn text(&self, field: &Field) -> Result<Option<String>, Problem> {
        self.read(field, |json| {
            let text = || serde_json::from_str::<String>(json).ok();
            let within = |min: u32, max: u32| {
                text().filter(|text| (min as usize..=max as usize).contains(&text.chars().count()))
            };
            match (field.shape)(self.limits) {
                Shape::Text { min, max } => within(min, max),
                Shape::TextOrInteger { max } if json.starts_with('"') => within(1, max),
                Shape::TextOrInteger { .. } => Some(Number::parse(json)?.integer()?.to_string()),
                Shape::OneOf(words) => text().filter(|text| words.contains(&text.as_str())),
                _ => json.starts_with('"').then(|| text().unwrap_or_default()),
            }
        })
    }

    pub fn integer(&self, field: &Field) -> Result<Option<u32>, Problem> {
        self.read(field, |json| {
            let Shape::Integer { min, max, .. } = (field.shape)(self.limits) else {
                return None;
            };
            u32::try_from(Number::parse(json)?.integer()?)
                .ok()
                .filter(|value| (min..=max).contains(value))
        })
    }

    /// Rounds down, which errs on the safe side.
    pub fn time(&self, field: &Field) -> Result<Option<Millis>, Problem> {
        let Some(text) = self.text(field)? else {
            return Ok(None);
        };
        let cause = match text.trim().parse::<Timestamp>() {
            Ok(time) => return Ok(Some(time.as_millisecond().max(0) as Millis)),
            Err(_) if text.trim().parse::<civil::DateTime>().is_err() => "must be",
            Err(_) if text.contains(':') => "has no offset; it must be",
            Err(_) => "is a date with no time; it must be",
        };
        Err(self.wrong(field, cause))
    }

    pub fn or_default(&self, field: &Field) -> Result<u32, Problem> {
        let Shape::Integer {
            default: Some(default),
            ..
        } = (field.shape)(self.limits)
        else {
            unreachable!("this is asked only of an integer with a default")
        };
        Ok(self.integer(field)?.unwrap_or(default))
    }

    fn read<T>(
        &self,
        field: &Field,
        convert: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        self.raw(field)
            .map(|json| convert(json.get()).ok_or_else(|| self.wrong(field, "must be")))
            .transpose()
    }

    fn wrong(&self, field: &Field, verb: &str) -> Problem {
        Problem::invalid(format!(
            "`{}` {verb} {}.",
            field.name,
            (field.shape)(self.limits).describe()
        ))
    }
}

fn unknown(name: &str, route: &Route) -> Problem {
    let name: String = name.chars().take(MAX_QUOTED_CHARS).collect();
    let known: Vec<_> = route.fields().map(|field| field.name).collect();
    Problem::invalid(format!(
        "`{name}` is an unknown field. {} takes: {}.",
        route.path,
        known.join(", ")
    ))
}

/// An object's first members, repeats included, which a map would hide.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::with_capacity(MAX_MEMBERS)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            // No route takes this many, so one of those kept is already unknown or repeated.
            if self.0.len() < MAX_MEMBERS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}
