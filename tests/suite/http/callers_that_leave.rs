//! A caller that has closed its side has left.

use crate::{harness::*, ledger::waiting::until_waiting};

const FORMS: usize = 50;
const ATTEMPT: &str = "the-first-attempt";

on_every_store!(
    after_a_stall_of_the_instance_their_forms_and_keys_are_unused,
    a_waiter_frees_its_slot_at_once_and_is_not_granted,
    a_complete_is_finished_and_answered,
);

fn with_defaults(store: &Store) -> Setup {
    Setup::with_only(&store.url()).set("store.timeout", "20s")
}

fn send(operation: &Operation, verb: &str, fields: Value) -> Raw {
    send_on(Raw::open(operation.api.port), operation, verb, fields)
}

fn send_on(connection: Raw, operation: &Operation, verb: &str, fields: Value) -> Raw {
    let request = operation.request(verb, fields).build().unwrap();
    let body = str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
    connection.post(request.url().path(), body)
}

async fn forms_and_keys(service: &Service) -> Vec<Operation> {
    let mut operations = Vec::new();
    for number in 0..FORMS {
        operations.push(service.token(json!({"subject": number})).await);
        operations.push(service.key(number));
    }
    operations
}

async fn until_dropped(count: usize, service: &Service) {
    eventually("their calls are dropped", async || {
        let page = service.get("/metrics").await.text;
        let lines = page.lines().filter(|line| line.contains("caller_left"));
        let counts = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
        counts.sum::<usize>() == count
    })
    .await;
}

async fn after_a_stall_of_the_instance_their_forms_and_keys_are_unused(store: Store) {
    let store = store.durable();
    let service = with_defaults(&store).set("server.threads", 4).start();
    let operations = forms_and_keys(&service).await;
    // Most callers keep their connections alive.
    let kept_alive = (0..FORMS).map(|_| {
        let mut connection = Raw::open(service.port).post("/tokens", "{}");
        connection.reply().is(201, "");
        connection
    });
    let mut kept_alive = Vec::from_iter(kept_alive);
    service.process.freeze();
    for (number, operation) in operations.iter().enumerate() {
        let connection = kept_alive.pop().unwrap_or_else(|| Raw::open(service.port));
        let caller = send_on(connection, operation, "grant", json!({}));
        if number % 3 == 0 {
            caller.reset();
        }
    }
    let mut still_reading = send(&operations[0], "grant", json!({})).close_sending_half();
    service.process.signal("CONT");

    still_reading.reply().is(400, "caller_left");
    until_dropped(operations.len() + 1, &service).await;
    for operation in operations {
        operation.call("grant", json!({})).await.is(200, "granted");
    }
}

#[tokio::test]
async fn after_a_stall_of_the_store_only_the_call_that_had_reached_it_is_finished() {
    let redis = Redis::start(DURABLE);
    let proxy = Proxy::start(redis.port);
    let service = Setup::with_only(&proxy.url())
        .set("store.timeout", "10s")
        .set("log.requests", true)
        .start();
    let operations = forms_and_keys(&service).await;
    let first = service.token(json!({})).await;

    proxy.set(Mode::HoldBatchWith(ATTEMPT));
    let on_its_way = send(&first, "grant", json!({"attempt": ATTEMPT}));
    wait_until("the first is on its way", || proxy.is_holding());
    let mut on_its_way = on_its_way.close_sending_half();
    // Other batches may follow it until it is seen to have stalled.
    pause(600).await;
    let queued = operations.iter().map(|it| send(it, "grant", json!({})));
    let queued = Vec::from_iter(queued);
    service.get("/healthz").await.is(200, "alive");
    for caller in queued {
        caller.close_sending_half().reply().is(400, "caller_left");
    }

    proxy.set(Mode::Pass);
    on_its_way.reply().is(200, "granted");
    service.process.logs("outcome=\"granted\"");
    for operation in operations {
        operation.call("grant", json!({})).await.is(200, "granted");
    }
}

async fn a_waiter_frees_its_slot_at_once_and_is_not_granted(store: Store) {
    let store = store.durable();
    // The wait outlasts the test's patience.
    let service = with_defaults(&store)
        .set("fields.wait_ms.max", 600_000)
        .start();
    let operation = service.key("k");
    operation.grant(ATTEMPT).await.is(200, "granted");
    let wait = || send(&operation, "grant", json!({"wait_ms": 600_000}));
    let (gone, still_reading) = (wait(), wait());
    until_waiting(&service, 2).await;

    drop(gone);
    let reply = still_reading.close_sending_half().reply();
    assert!(matches!(reply.outcome(), "already_granted" | "caller_left"));
    until_waiting(&service, 0).await;
    operation.release(ATTEMPT).await.is(200, "released");
    operation.status().await.is(200, "released");
}

async fn a_complete_is_finished_and_answered(store: Store) {
    let store = store.durable();
    let service = with_defaults(&store).start();
    let operation = service.key("k");
    operation.grant(ATTEMPT).await.is(200, "granted");
    service.process.freeze();
    let complete = send(&operation, "complete", json!({"attempt": ATTEMPT}));
    let mut complete = complete.close_sending_half();
    service.process.signal("CONT");
    complete.reply().is(200, "completed");
}
