use std::{fs, path::Path, process::Command};

use crate::harness::*;

#[tokio::test]
async fn openapi_yaml_is_what_the_service_serves() {
    let served = Setup::with_defaults()
        .start()
        .get("/openapi.yaml")
        .await
        .text;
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

#[test]
fn the_help_names_the_stores_and_the_api_keys() {
    let (_, help) = Setup::new().arg("--help").finish();
    for part in ["sqlite:", "redis://", "postgres://", "API keys"] {
        assert_has(&help, part);
    }
}

#[tokio::test]
async fn the_runbooks_calls_list_a_stuck_grant_and_complete_it() {
    let key = "an admin's key for a test";
    let setup = Setup::new().set("auth.anonymous_admin", false);
    let service = setup
        .set("auth.clients.ops.key", key)
        .set("auth.clients.ops.role", "admin")
        .start();
    let stuck = Operation {
        api: service.with_key(key),
        identity: json!({"scope": "checkout", "subject": "42", "key": "KEY"}),
    };
    stuck.grant("ATTEMPT").await.is(200, "granted");
    let run = |route| {
        let step =
            documented("docs/runbook.md", route).replace(":8080", &format!(":{}", service.port));
        let mut shell = Command::new("sh");
        shell.args(["-c", &step.replace(":900", ":0")]);
        String::from_utf8(shell.env("ADMIN_KEY", key).output().unwrap().stdout).unwrap()
    };
    assert_has(&run("/grants/list"), r#""key":"KEY""#);
    assert_has(&run("/keys/complete"), r#""state":"completed""#);
}

#[test]
fn the_runbooks_query_finds_only_a_serial_with_a_transfer_on_each_side_of_the_loss() {
    let db = rusqlite::Connection::open_in_memory().unwrap();
    let transfers = "CREATE TABLE transfers (caller, serial, created_at);
                  INSERT INTO transfers VALUES (1, 10, 99), (1, 10, 101), (1, 11, 100), (2, 10, 98), (2, 12, 102)";
    db.execute_batch(transfers).unwrap();
    let mut query = db
        .prepare(&documented("docs/runbook.md", ":time_of_loss"))
        .unwrap();
    let rows = query.query_map(&[(":time_of_loss", &100)], |row| row.try_into());
    let found: Vec<(i64, i64, i64)> = rows.unwrap().map(Result::unwrap).collect();
    assert_eq!(found, [(1, 10, 2)]);
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let clients = ["python", "node", "go", "java"].map(|client| format!("clients/{client}"));
    let pages = clients
        .into_iter()
        .chain(["docs".into(), ".".into()])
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
            heading.replace(' ', "-").replace(
                |sign: char| !"-_".contains(sign) && !sign.is_alphanumeric(),
                "",
            )
        })
        .collect()
}

on_every_store!(the_readme_calls_give_the_replies_that_it_shows);

async fn the_readme_calls_give_the_replies_that_it_shows(store: Store) {
    let store = store.durable();
    let service = Setup::with_only(&store.url()).start();
    service.until_ready().await;
    let readme = fs::read_to_string("README.md")
        .unwrap()
        .replace(":8080", &format!(":{}", service.port));
    let lines: Vec<_> = readme.lines().collect();
    let calls: Vec<_> = lines
        .windows(2)
        .filter(|pair| pair[0].starts_with("curl "))
        .collect();
    assert_eq!(calls.len(), 6);
    let (mut token, mut attempt) = (String::new(), String::new());
    for call in calls {
        let run = Command::new("sh")
            .args([
                "-c",
                &call[0]
                    .replace("TOKEN", &token)
                    .replace("ATTEMPT", &attempt),
            ])
            .output()
            .unwrap();
        let mut got: Value = serde_json::from_slice(&run.stdout).unwrap();
        let shown: Value = serde_json::from_str(call[1].strip_prefix("# ").unwrap()).unwrap();
        if let Some(issued) = got["token"].as_str() {
            token = issued.into();
        }
        if let Some(holder) = got["attempt"].as_str() {
            attempt = holder.into();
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
