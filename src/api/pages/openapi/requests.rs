//! The schema and an example of each request body.

use serde_json::{Map, Value, json};

use crate::{
    api::{
        incoming::fields::{self, Field, Shape},
        routes::{Route, Verb},
    },
    settings::Fields,
};

pub fn schema(route: &Route, limits: &Fields) -> Value {
    let properties: Map<_, _> = route
        .fields()
        .map(|field| (field.name.into(), property(field, route, limits)))
        .collect();
    let required: Vec<_> = route
        .fields()
        .filter(|field| route.requires(field))
        .map(|field| field.name)
        .collect();
    json!({ "type": "object", "additionalProperties": false, "required": required, "properties": properties })
}

pub fn example(route: &Route) -> Map<String, Value> {
    route
        .fields()
        .map(|field| (field.name.into(), sample(field)))
        .filter(|(_, sample)| !sample.is_null())
        .collect()
}

pub fn sample(field: &Field) -> Value {
    serde_json::from_str(field.sample).expect("a sample is JSON")
}

fn property(field: &Field, route: &Route, limits: &Fields) -> Value {
    let required = route.requires(field);
    let types = |mut types: Vec<&str>| {
        types.extend((!required).then_some("null"));
        if let [only] = types[..] {
            json!(only)
        } else {
            json!(types)
        }
    };
    let shape = (field.shape)(limits);
    let mut schema = match shape {
        Shape::Text { min, max } => {
            json!({ "type": types(vec!["string"]), "minLength": min, "maxLength": max })
        }
        Shape::TextOrInteger { max } => json!({
            "type": types(vec!["string", "integer"]), "minLength": 1, "maxLength": max, "minimum": i64::MIN, "maximum": u64::MAX,
        }),
        Shape::AnyText => json!({ "type": types(vec!["string"]) }),
        Shape::OneOf(words) => json!({ "type": types(vec!["string"]), "enum": words }),
        Shape::Integer { min, max, .. } => {
            json!({ "type": types(vec!["integer"]), "minimum": min, "maximum": max })
        }
        Shape::Time => json!({ "type": types(vec!["string"]), "format": "date-time" }),
        Shape::AnyJson => json!({}),
    };
    // In words, since generated clients would send a `default` and so override the service's setting.
    let is_optional_scope = field.name == fields::SCOPE.name && !required;
    let default = match shape {
        Shape::Integer {
            default: Some(default),
            ..
        } => format!(" Default: {default}."),
        _ if is_optional_scope && route.verb == Verb::List => " Default: every scope.".into(),
        _ if is_optional_scope => format!(" Default: `{}`.", limits.scope.default),
        _ => String::new(),
    };
    schema["description"] = (field.meaning.to_owned() + &default).into();
    schema
}
