//! Each request field's name and shape.

use crate::settings::Fields;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Scope,
    Subject,
    Token,
    Key,
    TtlSeconds,
    MaxLive,
    Attempt,
    Fingerprint,
    LeaseSeconds,
    WaitMs,
    Result,
}

pub enum Shape {
    Text { max: u32 },
    TextOrInteger { max: u32 },
    AnyText,
    Integer { min: u32, max: u32 },
    AnyJson,
}

impl Field {
    pub const COUNT: usize = Self::Result as usize + 1;

    pub fn name(self) -> &'static str {
        match self {
            Self::Scope => "scope",
            Self::Subject => "subject",
            Self::Token => "token",
            Self::Key => "key",
            Self::TtlSeconds => "ttl_seconds",
            Self::MaxLive => "max_live",
            Self::Attempt => "attempt",
            Self::Fingerprint => "fingerprint",
            Self::LeaseSeconds => "lease_seconds",
            Self::WaitMs => "wait_ms",
            Self::Result => "result",
        }
    }

    pub fn shape(self, limits: &Fields) -> Shape {
        match self {
            Self::Scope => Shape::Text { max: limits.scope.max },
            Self::Subject => Shape::TextOrInteger { max: limits.subject.max },
            Self::Token => Shape::AnyText,
            Self::Key => Shape::TextOrInteger { max: limits.key.max },
            Self::TtlSeconds => Shape::Integer { min: 1, max: limits.ttl_seconds.max },
            Self::MaxLive => Shape::Integer { min: 1, max: limits.max_live.max },
            Self::Attempt => Shape::Text { max: limits.attempt.max },
            Self::LeaseSeconds => Shape::Integer { min: 1, max: limits.lease_seconds.max },
            Self::WaitMs => Shape::Integer { min: 0, max: limits.wait_ms.max },
            Self::Fingerprint | Self::Result => Shape::AnyJson,
        }
    }
}

impl Shape {
    pub fn describe(&self) -> String {
        match self {
            Self::Text { max } => format!("a string of 1 to {max} characters"),
            Self::TextOrInteger { max } => format!("a string of 1 to {max} characters, or a 64-bit integer"),
            Self::AnyText => "a string".into(),
            Self::Integer { min, max } => format!("an integer from {min} to {max}"),
            Self::AnyJson => "a JSON value".into(),
        }
    }
}
