//! Every request field, each in one place. To add one, define it here, list it in routes.rs, and read it
//! in command.rs.

use crate::settings::Fields as Limits;

pub struct Field {
    pub name: &'static str,
    pub shape: fn(&Limits) -> Shape,
    /// For openapi.yaml, as is the sample, which is JSON.
    pub meaning: &'static str,
    pub sample: &'static str,
}

pub enum Shape {
    Text {
        min: u32,
        max: u32,
    },
    TextOrInteger {
        max: u32,
    },
    AnyText,
    OneOf(&'static [&'static str]),
    Integer {
        min: u32,
        max: u32,
        default: Option<u32>,
    },
    Time,
    AnyJson,
}

pub const SCOPE: Field = Field {
    name: "scope",
    shape: |limits| Shape::Text {
        min: 1,
        max: limits.scope.max,
    },
    meaning: "The operation, such as `checkout`.",
    sample: r#""checkout""#,
};
pub const SUBJECT: Field = Field {
    name: "subject",
    shape: |limits| Shape::TextOrInteger {
        max: limits.subject.max,
    },
    meaning: "The user or cart; only the same subject finds the record. `42` equals `\"42\"`.",
    sample: r#""42""#,
};
pub const TOKEN: Field = Field {
    name: "token",
    shape: |_| Shape::AnyText,
    meaning: "As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.",
    sample: r#""9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54""#,
};
pub const KEY: Field = Field {
    name: "key",
    shape: |limits| Shape::TextOrInteger {
        max: limits.key.max,
    },
    meaning: "The caller's own serial number or `Idempotency-Key`. Opaque, and compared exactly.",
    sample: r#""order-20417""#,
};
pub const TTL_SECONDS: Field = Field {
    name: "ttl_seconds",
    shape: |limits| Shape::Integer {
        min: 1,
        max: limits.ttl_seconds.max,
        default: Some(limits.ttl_seconds.default),
    },
    meaning: "How long the token lives if it is not used.",
    sample: "1800",
};
pub const MAX_LIVE: Field = Field {
    name: "max_live",
    shape: |limits| Shape::Integer {
        min: 1,
        max: limits.max_live.max,
        default: Some(limits.max_live.default),
    },
    meaning: "Unused tokens kept for this scope and subject; the oldest go first. No cap without a subject.",
    sample: "32",
};
/// In a consume or a claim. It has no sample: all who copied one would share their grants.
pub const NEW_ATTEMPT: Field = Field {
    name: "attempt",
    shape: |limits| Shape::Text {
        min: limits.attempt.min,
        max: limits.attempt.max,
    },
    meaning: "A fresh random id for one run of the work, such as a new UUID, made outside the retry loop. Never a \
              counter, a constant, the token or the key. Resend it when a reply is lost, and the same grant comes back. \
              If it is left out, the service makes one.",
    sample: "null",
};
/// The sample is too short to be taken for a new attempt.
pub const ATTEMPT: Field = Field {
    name: "attempt",
    shape: |limits| Shape::Text {
        min: 1,
        max: limits.attempt.max,
    },
    meaning: "The `attempt` in the grant's reply.",
    sample: r#""5d0b…""#,
};
pub const FINGERPRINT: Field = Field {
    name: "fingerprint",
    shape: |_| Shape::AnyJson,
    meaning: "What the request asks for: any JSON, nested at most 128 deep. Only its hash is kept. \
              Key order, spacing and escapes make no difference, and `1.0` equals `1`.",
    sample: r#"{"sku": "mug", "quantity": 2}"#,
};
pub const LEASE_SECONDS: Field = Field {
    name: "lease_seconds",
    shape: |limits| Shape::Integer {
        min: 1,
        max: limits.lease_seconds.max,
        default: None,
    },
    meaning: "After this long without complete, release or a repeat of the call, another attempt may take over. \
              Without it, nobody takes over.",
    sample: "60",
};
pub const WAIT_MS: Field = Field {
    name: "wait_ms",
    shape: |limits| Shape::Integer {
        min: 0,
        max: limits.wait_ms.max,
        default: Some(limits.wait_ms.default),
    },
    meaning: "While another attempt holds the grant, wait this long for it to end or lapse.",
    sample: "2000",
};
pub const FIRST_SENT_AT: Field = Field {
    name: "first_sent_at",
    shape: |_| Shape::Time,
    meaning: "A time no later than the operation's first try, such as when the cart was made: RFC 3339 with an offset, \
              at most a minute ahead. With it, a key that the store may have forgotten is never granted in silence. \
              A store that can lose writes takes no new key without it.",
    sample: "null",
};
pub const RESULT: Field = Field {
    name: "result",
    shape: |_| Shape::AnyJson,
    meaning: "Any JSON. Duplicates get it back byte for byte.",
    sample: r#"{"order_id": 1001}"#,
};
pub const STATE: Field = Field {
    name: "state",
    shape: |_| Shape::OneOf(&["completed", "released"]),
    meaning: "`completed` replaces the result, or erases it if none is sent. `released` lets the work run again.",
    sample: r#""completed""#,
};
pub const OLDER_THAN_SECONDS: Field = Field {
    name: "older_than_seconds",
    shape: |_| Shape::Integer {
        min: 0,
        max: u32::MAX,
        default: Some(0),
    },
    meaning: "Only grants that were made at least this long ago.",
    sample: "900",
};
pub const LIMIT: Field = Field {
    name: "limit",
    shape: |_| Shape::Integer {
        min: 1,
        max: 1000,
        default: Some(100),
    },
    meaning: "The most grants on one page.",
    sample: "100",
};
pub const CURSOR: Field = Field {
    name: "cursor",
    shape: |_| Shape::AnyText,
    meaning: "The `next_cursor` of the page before. Send the same filters with it.",
    sample: "null",
};

impl Shape {
    pub fn describe(&self) -> String {
        match self {
            Self::Text { min, max } => format!("a string of {min} to {max} characters"),
            Self::TextOrInteger { max } => {
                format!("a string of 1 to {max} characters, or a 64-bit integer")
            }
            Self::AnyText => "a string".into(),
            Self::OneOf(words) => format!("\"{}\"", words.join("\" or \"")),
            Self::Integer { min, max, .. } => format!("an integer from {min} to {max}"),
            Self::Time => {
                "an RFC 3339 time with an offset, such as \"2027-01-15T08:00:00Z\"".into()
            }
            Self::AnyJson => "a JSON value".into(),
        }
    }
}
