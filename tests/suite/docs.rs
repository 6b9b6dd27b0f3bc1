use std::{fs, process::Command};

use crate::harness::*;

#[tokio::test]
async fn openapi_yaml_is_what_the_service_serves() {
    let served = Setup::new().start().get("/openapi.yaml").await.text;
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write("openapi.yaml", &served).unwrap();
    }
    assert!(fs::read_to_string("openapi.yaml").unwrap() == served, "stale: run UPDATE_OPENAPI=1 scripts/test openapi");
}

#[test]
fn the_reference_has_every_setting() {
    let reference = fs::read_to_string("docs/settings.md").unwrap();
    let mut section = "";
    for line in include_str!("../../config/default.toml").lines().filter(|line| !line.starts_with('#')) {
        match line.split_once(" = ") {
            Some((key, _)) => assert_has(&reference, &format!("`{section}.{key}")),
            None if line.starts_with('[') => section = line.trim_matches(['[', ']']),
            None => {}
        }
    }
}

on_every_store! {
    async fn the_readme_calls_give_the_replies_that_it_shows(store: Store) {
        let service = store.serve();
        let readme = fs::read_to_string("README.md").unwrap();
        let block = readme.split("```sh\n").find(|block| block.contains("curl")).unwrap().split("```").next().unwrap();
        let script = block.replace("127.0.0.1:8080", &format!("127.0.0.1:{}", service.port));
        let run = Command::new("sh").args(["-ec", &script]).output().unwrap();
        assert!(run.status.success(), "{run:?}");

        let replies = |text: &str| serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>().unwrap();
        let shown = replies(&block.lines().filter_map(|line| line.strip_prefix("# {")).map(|rest| format!("{{{rest}")).collect::<String>());
        let got = replies(std::str::from_utf8(&run.stdout).unwrap());
        assert_eq!((shown.len(), got.len()), (3, 3));
        for (shown, mut got) in shown.into_iter().zip(got) {
            // The README cuts short, with an ellipsis, the values that vary or are long.
            for (name, _) in shown.as_object().unwrap().iter().filter(|(_, value)| value.to_string().contains('…')) {
                assert!(got[name].is_string(), "no {name} in {got}");
                got[name] = shown[name].clone();
            }
            if let Store::Postgres(_) = store {
                got.as_object_mut().unwrap().remove("handle");
            }
            assert_eq!(got, shown);
        }
    }
}
