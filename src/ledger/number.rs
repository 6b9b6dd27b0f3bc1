//! The exact value of a JSON number. Floats would make two order ids above 2^53 equal.

/// `digits × 10^exponent`, where the digits neither start nor end with a zero. Zero has none.
pub struct Number {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Number {
    /// Takes a valid JSON value. None if it is no number, or its exponent is beyond all reason.
    pub fn parse(json: &str) -> Option<Self> {
        let unsigned = json.strip_prefix('-').unwrap_or(json);
        if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_end_matches('0');
        let digits = significant.trim_start_matches('0').to_owned();
        if digits.is_empty() {
            return Some(Self {
                negative: false,
                digits,
                exponent: 0,
            });
        }
        let shift = (all.len() - significant.len()) as i64 - fraction.len() as i64;
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + shift;
        Some(Self {
            negative: json.starts_with('-'),
            digits,
            exponent,
        })
    }

    /// Its value, if it is a signed or an unsigned 64-bit integer.
    pub fn integer(&self) -> Option<i128> {
        let digits: u64 = if self.digits.is_empty() {
            0
        } else {
            self.digits.parse().ok()?
        };
        let size =
            i128::from(digits.checked_mul(10_u64.checked_pow(self.exponent.try_into().ok()?)?)?);
        Some(if self.negative { -size } else { size }).filter(|value| *value >= i64::MIN.into())
    }

    /// The one spelling that all equal numbers share.
    pub fn canonical(&self) -> String {
        format!(
            "{}{}e{}",
            if self.negative { "-" } else { "" },
            self.digits,
            self.exponent
        )
    }
}
