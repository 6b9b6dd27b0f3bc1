//! A SQLite file has one server at a time, and a restart or a deploy costs no form.
#![cfg(target_os = "linux")]

use std::{fs, path::PathBuf};

use crate::harness::*;

const WAITING: &str = "waiting for it to stop";

async fn consume(form: &Operation, service: &Service) -> Reply {
    form.via(service).call("grant", json!({})).await
}

fn stop(service: &mut Service) {
    service.process.signal("TERM");
    assert!(service.process.wait().success());
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_second_container_waits_for_the_first_and_keeps_its_forms() {
    let store = Store::sqlite();
    let in_a_container = || Setup::with_only(&store.url()).with_own_tmpfs("/dev/shm", "1m");
    let mut old = in_a_container().start();
    let (before, used) = (old.token(json!({})).await, old.token(json!({})).await);
    let new = in_a_container().start_until(WAITING);
    let meanwhile = old.token(json!({})).await;
    consume(&used, &old).await.is(200, "granted");

    stop(&mut old);
    new.process.logs("listening");
    consume(&used, &new).await.is(409, "already_granted");
    for form in [before, meanwhile] {
        consume(&form, &new).await.is(200, "granted");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_container_that_has_not_waited_believes_nothing_beside_the_file() {
    let store = Store::sqlite();
    let in_a_container = || Setup::with_only(&store.url()).with_own_tmpfs("/dev/shm", "1m");
    let mut service = in_a_container().start();
    let form = service.token(json!({})).await;
    stop(&mut service);
    let volume = Backup::of(store.file().parent().unwrap());

    volume.restore();
    let reply = consume(&form, &in_a_container().start()).await;
    assert_eq!(reply.is(410, "token_invalid").json["reason"], "void");
}

#[tokio::test]
async fn a_file_that_goes_back_while_the_second_server_waits_voids_its_forms() {
    let store = Store::sqlite();
    let mut old = Setup::with_only(&store.url()).start();
    let form = old.token(json!({})).await;
    let copy = old.setup.path("copy.db");
    store.run(&format!("VACUUM INTO '{}'", copy.display()));
    consume(&form, &old).await.is(200, "granted");

    let new = Setup::with_only(&store.url()).start_until(WAITING);
    new.process.signal("STOP");
    stop(&mut old);
    fs::copy(copy, store.file()).unwrap();
    new.process.signal("CONT");
    new.process.logs("listening");
    consume(&form, &new).await.is(410, "token_invalid");
}

#[tokio::test]
async fn a_second_server_that_waits_can_be_stopped_and_in_the_end_says_why_it_cannot_start() {
    let store = Store::sqlite();
    let first = Setup::with_only(&store.url()).start();
    let form = first.token(json!({})).await;
    stop(&mut Setup::with_only(&store.url()).start_until(WAITING));
    let refusal = Setup::with_only(&store.url()).refusal();
    assert_has(&refusal, "stop that one first");
    consume(&form, &first).await.is(200, "granted");
}

fn commit_marker_of(service: &Service) -> Option<PathBuf> {
    let open_files = fs::read_dir(format!("/proc/{}/fd", service.process.id())).unwrap();
    let mut paths = open_files.filter_map(|file| file.ok()?.path().read_link().ok());
    paths.find(|path| path.starts_with("/dev/shm") && path.exists())
}

/// systemd's RemoveIPC does that when the service's user logs out.
#[tokio::test]
async fn a_restart_costs_nothing_after_the_commit_marker_was_deleted() {
    let mut service = Setup::with_defaults().start();
    for is_clean in [true, false] {
        let form = service.token(json!({})).await;
        fs::remove_file(commit_marker_of(&service).unwrap()).unwrap();
        if is_clean {
            service.process.signal("INT");
            service.process.wait();
        } else {
            wait_until("it is back", || commit_marker_of(&service).is_some());
            service.until_ready().await;
        }
        service.restart();
        consume(&form, &service).await.is(200, "granted");
    }
}

#[tokio::test]
async fn a_migration_refuses_a_target_that_has_a_server() {
    let (source, target) = (Store::sqlite(), Store::sqlite());
    drop(source.serve());
    let _service = target.serve();
    let migration = source.setup().arg("migrate").arg("--to").arg(&target.url());
    assert_has(&migration.refusal(), "the target: cannot use");
    assert_has(&migration.refusal(), "another server has it");
}
