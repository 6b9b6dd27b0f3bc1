//! Gives each request body its limits and its example.

use heck::ToSnakeCase;
use serde_json::{Map, Value, json};

use crate::http::checks::{Bounds, Checks};

/// Takes the schemas of fields.rs out, so that they can be written into each body.
pub fn take_fields(schemas: &mut Value, checks: &Checks) -> Value {
    let schemas = schemas.as_object_mut().expect("there are schemas");
    let mut fields = json!(schemas);
    schemas.retain(|_, schema| schema["type"] == "object");
    for (name, bounds) in [
        ("Scope", &checks.scope),
        ("Subject", &checks.subject),
        ("Key", &checks.key),
        ("NewAttempt", &checks.new_attempt),
        ("Attempt", &checks.attempt),
        ("TtlSeconds", &checks.ttl_seconds),
        ("MaxLive", &checks.max_live),
        ("LeaseSeconds", &checks.lease_seconds),
        ("RecoverAfterSeconds", &checks.recover_after_seconds),
        ("WaitMs", &checks.wait_ms),
        ("OlderThanSeconds", &checks.older_than_seconds),
        ("Limit", &checks.limit),
    ] {
        add_bounds(&mut fields[name], bounds);
    }
    for name in ["Subject", "Key"] {
        fields[name]["type"] = json!(["string", "integer"]);
        fields[name]["minimum"] = i64::MIN.into();
        fields[name]["maximum"] = u64::MAX.into();
    }
    fields["FirstSentAt"]["type"] = json!(["string", "number"]);
    // utoipa drops the example of a field that takes any JSON.
    fields["Fingerprint"]["example"] = json!({ "sku": "mug", "quantity": 2 });
    fields["WorkResult"]["example"] = json!({ "order_id": 1001 });
    fields["NewState"]["enum"] = json!(["completed", "released"]);
    fields
}

fn add_bounds(field: &mut Value, bounds: &Bounds) {
    let (min, max) = if field["type"] == "integer" {
        ("minimum", "maximum")
    } else {
        ("minLength", "maxLength")
    };
    (field[min], field[max]) = (bounds.min.into(), bounds.max.into());
    // In words, since generated clients would send a `default` and so override the service's setting.
    if let Some(default) = bounds.default {
        add_sentence(field, &format!("Default: {default}."));
    }
}

fn add_sentence(field: &mut Value, sentence: &str) {
    let description = field["description"].as_str().unwrap_or_default();
    field["description"] = format!("{description} {sentence}").into();
}

pub fn describe(operation: &mut Value, schemas: &mut Value, fields: &Value, checks: &Checks) {
    let content = &mut operation["requestBody"]["content"]["application/json"];
    let name = name_in(&content["schema"]).to_owned();
    let (body, mut example) = (&mut schemas[&name], Map::new());
    let required = body["required"].as_array().cloned().unwrap_or_default();
    for (property, schema) in body["properties"]
        .as_object_mut()
        .expect("a body has fields")
    {
        let is_required = required.contains(&json!(property));
        let reference = if is_required {
            &*schema
        } else {
            &schema["oneOf"][1]
        };
        let mut field = fields[name_in(reference)].clone();
        if let Some(note) = reference["description"].as_str() {
            add_sentence(&mut field, note);
        } else if property == "scope" && !is_required {
            add_sentence(&mut field, &format!("Default: `{}`.", checks.default_scope));
        }
        if let Some(types) = field.get_mut("type").filter(|_| !is_required) {
            let others = types.as_array().cloned().unwrap_or(vec![types.clone()]);
            *types = others.into_iter().chain([json!("null")]).collect();
        }
        let sample = field
            .as_object_mut()
            .and_then(|field| field.shift_remove("example"));
        example.extend(sample.map(|sample| (property.clone(), sample)));
        *schema = field;
    }
    content["example"] = example.into();
    operation["requestBody"]["required"] = (!required.is_empty()).into();
    operation["operationId"] = name.to_snake_case().into();
}

pub fn name_in(reference: &Value) -> &str {
    let address = reference["$ref"].as_str().unwrap_or_default();
    address.trim_start_matches("#/components/schemas/")
}
