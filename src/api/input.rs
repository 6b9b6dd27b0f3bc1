//! Checks a JSON body against its route's fields. An error names the field, and never quotes a value.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    fields::{Field, Shape},
    problem::Problem,
    routes::Route,
};
use crate::{ledger::Number, settings::Fields};

const MAX_QUOTED_CHARS: usize = 40;

pub struct Input<'a> {
    values: [Option<&'a RawValue>; Field::COUNT],
    limits: &'a Fields,
}

impl<'a> Input<'a> {
    pub fn parse(body: &'a [u8], route: &Route, limits: &'a Fields) -> Result<Self, Problem> {
        let members = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start() {
            [] => Vec::new(),
            json @ [b'{', ..] => {
                let parsed = serde_json::from_slice(json);
                parsed
                    .map(|Members(members)| members)
                    .map_err(|why| Problem::invalid(format!("The body is not valid JSON: {why}.")))?
            }
            _ => return Err(Problem::invalid("The body must be a JSON object.")),
        };
        let mut values = [None; Field::COUNT];
        for (Name(name), value) in members {
            let field = route.fields().find(|field| field.name() == name).ok_or_else(|| unknown(&name, route))?;
            if values[field as usize].replace(value).is_some() {
                return Err(Problem::invalid(format!("`{name}` is repeated. Send it once.")));
            }
        }
        let input = Self { values: values.map(|value| value.filter(|json| json.get() != "null")), limits };
        match route.fields().find(|field| route.requires(*field) && input.json(*field).is_none()) {
            Some(missing) => Err(input.wrong(missing, "is required: send")),
            None => Ok(input),
        }
    }

    pub fn json(&self, field: Field) -> Option<&'a RawValue> {
        self.values[field as usize]
    }

    pub fn text(&self, field: Field) -> Result<Option<String>, Problem> {
        self.read(field, |json| {
            let text = || serde_json::from_str::<String>(json).ok();
            let within = |max: u32| text().filter(|text| (1..=max as usize).contains(&text.chars().count()));
            match field.shape(self.limits) {
                Shape::Text { max } => within(max),
                Shape::TextOrInteger { max } if json.starts_with('"') => within(max),
                Shape::TextOrInteger { .. } => Some(Number::parse(json)?.integer()?.to_string()),
                _ => json.starts_with('"').then(|| text().unwrap_or_default()),
            }
        })
    }

    pub fn integer(&self, field: Field) -> Result<Option<u32>, Problem> {
        self.read(field, |json| {
            let Shape::Integer { min, max } = field.shape(self.limits) else { return None };
            u32::try_from(Number::parse(json)?.integer()?).ok().filter(|value| (min..=max).contains(value))
        })
    }

    fn read<T>(&self, field: Field, convert: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Problem> {
        self.json(field).map(|json| convert(json.get()).ok_or_else(|| self.wrong(field, "must be"))).transpose()
    }

    fn wrong(&self, field: Field, verb: &str) -> Problem {
        Problem::invalid(format!("`{}` {verb} {}.", field.name(), field.shape(self.limits).describe()))
    }
}

fn unknown(name: &str, route: &Route) -> Problem {
    let name: String = name.chars().take(MAX_QUOTED_CHARS).collect();
    let known: Vec<_> = route.fields().map(Field::name).collect();
    Problem::invalid(format!("`{name}` is an unknown field. {} takes: {}.", route.path, known.join(", ")))
}

/// An object's first members, repeats included, which a map would hide.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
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
            if self.0.len() < Field::COUNT {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}
