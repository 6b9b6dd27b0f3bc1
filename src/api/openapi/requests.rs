//! The schema and an example of each request body.

use serde_json::{Map, Value, json};

use crate::{
    api::{
        fields::{Field, Shape},
        routes::Route,
    },
    settings::Fields,
};

pub fn schema(route: &Route, limits: &Fields) -> Value {
    let properties: Map<_, _> =
        route.fields().map(|field| (field.name().into(), property(field, route.requires(field), limits))).collect();
    let required: Vec<_> = route.fields().filter(|field| route.requires(*field)).map(Field::name).collect();
    json!({ "type": "object", "additionalProperties": false, "required": required, "properties": properties })
}

pub fn example(route: &Route) -> Map<String, Value> {
    route.fields().map(|field| (field.name().into(), sample(field))).collect()
}

fn property(field: Field, required: bool, limits: &Fields) -> Value {
    let types = |mut types: Vec<&str>| {
        types.extend((!required).then_some("null"));
        if let [only] = types[..] { json!(only) } else { json!(types) }
    };
    let mut schema = match field.shape(limits) {
        Shape::Text { max } => json!({ "type": types(vec!["string"]), "minLength": 1, "maxLength": max }),
        Shape::TextOrInteger { max } => json!({
            "type": types(vec!["string", "integer"]), "minLength": 1, "maxLength": max, "minimum": i64::MIN, "maximum": u64::MAX,
        }),
        Shape::AnyText => json!({ "type": types(vec!["string"]) }),
        Shape::Integer { min, max } => json!({ "type": types(vec!["integer"]), "minimum": min, "maximum": max }),
        Shape::AnyJson => json!({}),
    };
    // In words, since generated clients would send a `default` and so override the service's setting.
    let default = match field {
        Field::Scope if !required => format!(" Default: `{}`.", limits.scope.default),
        Field::TtlSeconds => format!(" Default: {}.", limits.ttl_seconds.default),
        Field::MaxLive => format!(" Default: {}.", limits.max_live.default),
        Field::WaitMs => format!(" Default: {}.", limits.wait_ms.default),
        _ => String::new(),
    };
    schema["description"] = (meaning(field).to_owned() + &default).into();
    schema
}

fn meaning(field: Field) -> &'static str {
    match field {
        Field::Scope => "The operation, such as `checkout`.",
        Field::Subject => "The user or cart; only the same subject finds the record. `42` equals `\"42\"`.",
        Field::Token => {
            "As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token."
        }
        Field::Key => "The caller's own serial number or `Idempotency-Key`. Opaque, and compared exactly.",
        Field::TtlSeconds => "How long the token lives if it is not used.",
        Field::MaxLive => {
            "Unused tokens kept for this scope and subject; the oldest go first. No cap without a subject."
        }
        Field::Attempt => {
            "A fresh random id for one run of the work, made outside the retry loop, and not equal to the token or key. \
             Resend it when a reply is lost, and the same grant comes back. Consume and claim make one if it is left out."
        }
        Field::Fingerprint => {
            "What the request asks for: any JSON, nested at most 128 deep. Only its hash is kept. \
             Key order, spacing and escapes make no difference, and `1.0` equals `1`."
        }
        Field::LeaseSeconds => {
            "After this long without complete, release or a repeat of the call, another attempt may take over. \
             Without it, nobody takes over."
        }
        Field::WaitMs => "While another attempt holds the grant, wait this long for it to end or lapse.",
        Field::Result => "Any JSON. Duplicates get it back byte for byte.",
    }
}

pub fn sample(field: Field) -> Value {
    match field {
        Field::Scope => json!("checkout"),
        Field::Subject => json!("42"),
        Field::Token => json!("9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54"),
        Field::Key => json!("order-20417"),
        Field::TtlSeconds => json!(1800),
        Field::MaxLive => json!(32),
        Field::Attempt => json!("5d0b7c1e-3a52-4f0e-9c47-2b8e6f1a9d33"),
        Field::Fingerprint => json!({ "sku": "mug", "quantity": 2 }),
        Field::LeaseSeconds => json!(60),
        Field::WaitMs => json!(2000),
        Field::Result => json!({ "order_id": 1001 }),
    }
}
