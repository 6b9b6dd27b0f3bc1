//! The extractor of a request's body. Unlike axum's `Json`, it keeps to the limits, and its errors never quote a value.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, Request},
    http::{
        HeaderMap,
        header::{CONTENT_ENCODING, CONTENT_TYPE},
    },
};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{
    admission::Arrival,
    app::App,
    budget::{Direction, Share},
    codes,
    problem::Problem,
};

const MAX_QUOTED_CHARS: usize = 40;

/// The share lasts as long as the handler, whose call has a copy of the result.
pub struct JsonBody<T>(
    pub T,
    #[expect(dead_code, reason = "it is only held")] pub Share,
);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        if head.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::invalid(
                "A query string is not read. Put every field in the JSON body.",
            ));
        }
        // Some libraries put a charset there, so the header by itself shows no compression.
        let names_an_encoding = head.headers.contains_key(CONTENT_ENCODING);
        let is_json = is_labelled_json(&head.headers);
        let Arrival { connection, .. } = head.extensions.remove().ok_or(codes::INTERNAL)?;
        // The head pins the connection's read buffer, so a slow body would need a second one.
        drop(head);
        let reading = timeout(app.settings.limits.body_timeout, read(body, is_json, app));
        let (bytes, share) = reading.await.map_err(|_| codes::REQUEST_TIMEOUT)??;
        connection.note_body_read(true);
        match as_text(&bytes) {
            Some(text) => Ok(Self(parse(text)?, share)),
            None if names_an_encoding => Err(codes::COMPRESSED.into()),
            None => Err(Problem::invalid(
                "The body is not UTF-8. Send JSON as UTF-8, uncompressed.",
            )),
        }
    }
}

async fn read(mut body: Body, is_json: bool, app: &App) -> Result<(Vec<u8>, Share), Problem> {
    let most = app.settings.limits.body_bytes as usize;
    if body.size_hint().lower() > most as u64 {
        return Err(codes::TOO_LARGE.into());
    }
    let (mut bytes, mut share) = (Vec::new(), app.budget.empty_share());
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|_| Problem::invalid("The body was cut off or badly chunked."))?;
        let chunk = frame.into_data().unwrap_or_default();
        if !is_json && !chunk.is_empty() {
            return Err(codes::UNSUPPORTED_MEDIA_TYPE.into());
        }
        if bytes.len() + chunk.len() > most {
            return Err(codes::TOO_LARGE.into());
        }
        bytes.extend_from_slice(&chunk);
        // Paid for as it arrives: a slow sender holds no more than it has sent.
        app.budget
            .grow(&mut share, bytes.len(), Direction::Request)?;
    }
    Ok((bytes, share))
}

fn is_labelled_json(headers: &HeaderMap) -> bool {
    let label = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    if label == Some("application/json") {
        return true;
    }
    // Where two layers each set the header, it is repeated.
    label.unwrap_or_default().split(',').all(is_json_type)
}

fn is_json_type(label: &str) -> bool {
    let (media_type, _parameters) = label.split_once(';').unwrap_or((label, ""));
    let (kind, subtype) = media_type.trim().split_once('/').unwrap_or_default();
    // This is `json` for application/json, and for a type such as application/vnd.shop+json.
    let syntax = subtype.rsplit('+').next().unwrap_or_default();
    kind.eq_ignore_ascii_case("application") && syntax.eq_ignore_ascii_case("json")
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    // UTF-16 passes for UTF-8, but has zeros, which JSON never has.
    str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let json = match text.trim_start_matches('\u{feff}').trim_ascii() {
        // PHP writes an empty array so.
        "" | "[]" => "{}",
        json if json.starts_with('{') => json,
        _ => return Err(Problem::invalid("The body must be a JSON object.")),
    };
    serde_json::from_str(json).map_err(|error| Problem::invalid(explain::<T>(json, &error)))
}

/// Reads the body again, to learn which field is at fault.
fn explain<T: DeserializeOwned>(json: &str, error: &serde_json::Error) -> String {
    if !error.is_data() {
        return format!("The body is not valid JSON: {error}.");
    }
    let read =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
    let field = read
        .err()
        .and_then(|error| Some(error.path().iter().next()?.to_string()));
    let message = error.to_string();
    let (message, _place) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
    match field {
        Some(field) => {
            let short: String = field.chars().take(MAX_QUOTED_CHARS).collect();
            format!("`{short}`: {}.", message.replace(&field, &short))
        }
        None => format!("The body has a {message}."),
    }
}
