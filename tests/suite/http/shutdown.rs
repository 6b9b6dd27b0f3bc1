use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::{harness::*, ledger::waiting::until_waiting};

#[tokio::test]
async fn sigterm_fails_readiness_and_answers_what_is_in_flight() {
    let mut service = Setup::new().set("server.shutdown_delay", "2s").start();
    let operation = service.key("k");
    operation.grant("a").await.is(200, "granted");
    let waiter = tokio::spawn(Reply::of(
        operation.request("grant", json!({"wait_ms": 30_000})),
    ));
    until_waiting(&service, 1).await;
    let half_sent = Raw::open(service.port).send(Raw::head("/tokens", 2) + "{");
    let _idle = Raw::open(service.port);

    service.process.signal("TERM");
    waiter.await.unwrap().is(409, "already_granted");
    assert_eq!(service.get("/readyz").await.status, 503);
    assert_eq!(
        service.get("/healthz").await.is(200, "alive").headers["connection"],
        "close"
    );
    wait_until("it stops accepting", || {
        std::net::TcpStream::connect(("127.0.0.1", service.port)).is_err()
    });
    half_sent.send("}").reply().is(201, "");

    assert!(service.process.wait().success());
    assert!(!service.process.log().contains("did not finish"));
    assert!(
        !service.setup.path("idemtoken.db-wal").exists(),
        "a closed store leaves one file"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn two_instances_restarted_in_turn_lose_no_answered_call() {
    let store = Store::redis();
    let mut instances = [store.serve(), store.serve()];
    let stop = Arc::new(AtomicBool::new(false));
    let load = |client: usize| {
        let (apis, stop) = (
            instances.each_ref().map(|instance| instance.api.clone()),
            stop.clone(),
        );
        tokio::spawn(async move {
            let mut granted = Vec::new();
            for number in (0..50_000).take_while(|_| !stop.load(Relaxed)) {
                let operation = apis[number % 2].key(format!("{client}-{number}"));
                match Reply::try_of(operation.request("grant", json!({"attempt": "a"}))).await {
                    Ok(reply) => granted.push((reply.is(200, "granted").status, operation)),
                    // No answer is fine only where nothing was done.
                    Err(_) => drop(
                        operation
                            .via(&apis[(number + 1) % 2])
                            .status()
                            .await
                            .is(200, "unknown"),
                    ),
                }
                pause(5).await;
            }
            granted
        })
    };
    let clients: Vec<_> = (0..8).map(load).collect();
    for instance in &mut instances {
        pause(500).await;
        instance.process.signal("TERM");
        assert!(instance.process.wait().success());
        instance.restart();
    }
    stop.store(true, Relaxed);
    for client in clients {
        let granted = client.await.unwrap();
        assert!(!granted.is_empty());
        for (_, operation) in granted {
            operation
                .via(&instances[0])
                .grant("b")
                .await
                .is(409, "already_granted");
        }
    }
}
