use std::{fs, path::Path, process::Command};

use config::{Config, File};

use crate::harness::*;

#[tokio::test]
async fn openapi_yaml_is_what_the_service_serves() {
    let served = Setup::new().start().get("/openapi.yaml").await.text;
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write("openapi.yaml", &served).unwrap();
    }
    assert!(
        fs::read_to_string("openapi.yaml").unwrap() == served,
        "stale: run UPDATE_OPENAPI=1 scripts/test openapi"
    );
}

#[test]
fn no_example_has_an_attempt_that_a_consume_would_take() {
    let pages = fs::read_dir("docs")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for page in pages.chain(["README.md".into(), "openapi.yaml".into()]) {
        let text = String::from_utf8_lossy(&fs::read(&page).unwrap())
            .replace('"', "")
            .replace(": ", ":");
        for after in text.split("attempt:").skip(1) {
            let value = after.split([',', '}', '\n', ' ']).next().unwrap();
            assert!(value.chars().count() < 12, "{value} in {page:?}");
        }
    }
}

/// Every setting that has a default, by its dotted name.
fn defaults(name: &str, value: &Value) -> Vec<(String, Value)> {
    let Value::Object(table) = value else {
        return vec![(name.into(), value.clone())];
    };
    let child = |key| format!("{name}.{key}").trim_start_matches('.').to_owned();
    table
        .iter()
        .flat_map(|(key, value)| defaults(&child(key), value))
        .collect()
}

#[test]
fn the_reference_has_every_setting_with_its_default() {
    let reference = fs::read_to_string("docs/settings.md").unwrap();
    let rows: Vec<Vec<_>> = reference
        .lines()
        .map(|line| line.split('|').skip(1).map(str::trim).collect())
        .collect();
    let file = Config::builder()
        .add_source(File::with_name("config/default.toml"))
        .build()
        .unwrap();
    let settings = defaults("", &file.try_deserialize().unwrap());
    assert!(settings.len() > 40);
    for (name, value) in settings {
        // A request field has one row, with its default and its maximum.
        let (row_name, column) = match name.rsplit_once('.') {
            Some((field, "default")) => (field, 1),
            Some((field, "max")) => (field, 2),
            Some((field, "min")) => (field, 3),
            _ => (&name[..], 1),
        };
        let is_its_row = |row: &&Vec<&str>| {
            row.first()
                .is_some_and(|names| names.contains(&format!("`{row_name}`")))
        };
        let row = rows
            .iter()
            .find(is_its_row)
            .unwrap_or_else(|| panic!("{name} has no row"));
        let expected = match value {
            Value::String(text) if text.is_empty() => "none".into(),
            Value::String(text) => format!("`{text}`"),
            other => other.to_string(),
        };
        assert_eq!(
            row[column].trim_end_matches(" characters"),
            expected,
            "{name}"
        );
    }
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let pages = ["docs", "."]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    for page in pages
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("md".as_ref()))
    {
        let text = fs::read_to_string(&page).unwrap();
        let links = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            assert!(target.exists(), "{link} in {page:?}");
            assert!(
                anchor.is_empty() || anchors(&target).contains(&anchor.into()),
                "{link} in {page:?}"
            );
        }
    }
}

fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| line.trim_start_matches(['#', ' ']));
    headings
        .map(|heading| {
            heading
                .replace(' ', "-")
                .replace(|sign: char| sign != '-' && !sign.is_alphanumeric(), "")
        })
        .collect()
}

on_every_store!(the_readme_calls_give_the_replies_that_it_shows);

async fn the_readme_calls_give_the_replies_that_it_shows(store: Store) {
    let service = store.serve();
    let readme = fs::read_to_string("README.md")
        .unwrap()
        .replace(":8080", &format!(":{}", service.port));
    let lines: Vec<_> = readme.lines().collect();
    let calls: Vec<_> = lines
        .windows(2)
        .filter(|pair| pair[0].starts_with("curl "))
        .collect();
    assert_eq!(calls.len(), 3);
    let mut token = String::new();
    for call in calls {
        let run = Command::new("sh")
            .args(["-c", &call[0].replace("TOKEN", &token)])
            .output()
            .unwrap();
        let mut got: Value = serde_json::from_slice(&run.stdout).unwrap();
        let shown: Value = serde_json::from_str(call[1].strip_prefix("# ").unwrap()).unwrap();
        if let Some(issued) = got["token"].as_str() {
            token = issued.into();
        }
        // The README cuts short, with an ellipsis, the values that vary or are long.
        for (name, _) in shown
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, value)| value.to_string().contains('…'))
        {
            assert!(got[name].is_string(), "no {name} in {got}");
            got[name] = shown[name].clone();
        }
        if let Store::Postgres(_) = store {
            got.as_object_mut().unwrap().remove("handle");
        }
        assert_eq!(got, shown);
    }
}
