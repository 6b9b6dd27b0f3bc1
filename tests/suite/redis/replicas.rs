//! On Redis 8 and Valkey, a WAIT after a mere read passes at once. Redis 7.0 hides that, so
//! `scripts/test --all` runs this file on one of them as well.

use crate::harness::*;

#[tokio::test]
async fn no_answer_rests_on_a_record_that_the_replica_lacks() {
    let primary = Redis::start("");
    let replica = primary.replica("");
    let confirmed = || {
        Setup::new()
            .set("store.url", primary.url())
            .set("store.min_replicas", 1)
            .set("store.timeout", "1s")
    };
    // A WAIT covers its own connection's writes, so each reader is an instance that wrote nothing since.
    let readers = [(); 6].map(|()| confirmed().start());
    let writer = confirmed().start();
    writer.until_ready().await;
    let ([token, key], done, cancelled) = (
        writer.token_and_key().await,
        writer.key("done"),
        writer.key("cancelled"),
    );
    done.grant("a").await.is(200, "granted");

    replica.process.signal("STOP");
    for write in [
        token.grant("a").await,
        key.grant("a").await,
        done.complete("a", json!(1)).await,
        cancelled.cancel().await,
    ] {
        write.is(503, "store_unavailable");
    }
    for read in [
        token.via(&readers[0]).grant("a").await,
        key.via(&readers[1]).grant("a").await,
        done.via(&readers[2]).grant("b").await,
        cancelled.via(&readers[3]).grant("b").await,
        key.via(&readers[4]).status().await,
        readers[5].key("never seen").status().await,
    ] {
        read.is(503, "store_unavailable");
    }
    writer.get("/readyz").await.is(503, "store_unavailable");

    replica.process.signal("CONT");
    writer.until_ready().await;
    for operation in [token, key] {
        operation.grant("b").await.is(409, "already_granted");
        operation.grant("a").await.is(200, "granted");
    }
    done.grant("b").await.is(409, "already_completed");
    cancelled.grant("b").await.is(409, "cancelled");
}

#[tokio::test]
async fn a_batch_shares_one_wait() {
    let primary = Redis::start("");
    let _replica = primary.replica("");
    let service = Setup::on(&primary.url())
        .set("store.min_replicas", 1)
        .start();
    primary.run("CONFIG RESETSTAT");
    primary.run("CLIENT PAUSE 500");
    let issues =
        futures_util::future::join_all((0..100).map(|_| service.post("/tokens", "{}"))).await;
    assert!(issues.iter().all(|reply| reply.status == 201));
    let calls = |command| {
        primary
            .info(&format!("cmdstat_{command}"))
            .split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert!(calls("wait") == calls("evalsha") && calls("wait") < 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_is_sent_again_still_waits_for_the_replica() {
    let primary = Redis::start("");
    let replica = primary.replica("");
    let service = Setup::on(&primary.url())
        .set("store.min_replicas", 1)
        .set("store.timeout", "6s")
        .start();
    service.until_ready().await;
    primary.stall([&replica]);
    let issue = tokio::spawn(Reply::of(service.request("/tokens")));
    wait_until("its first run has written", || {
        primary.record_keys().len() == 1
    });
    let offset = primary.info("master_repl_offset");
    assert_eq!(cut_connections(primary.port, &["wait"]), 1);
    issue.await.unwrap().is(503, "store_unavailable");
    assert_ne!(
        primary.info("master_repl_offset"),
        offset,
        "the second run wrote nothing for WAIT to wait for"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_whose_last_write_is_refused_is_not_run_again() {
    let cluster = Cluster::start(1, "slowlog-log-slower-than 0\nslowlog-max-len 100000");
    let setup = Setup::on(&cluster.url()).set("store.min_replicas", 1);
    // The slow log cuts long arguments short, and a listing would come before the action's name.
    let service = setup.set("records.track_open", false).start();
    service.until_ready().await;
    let key = service.key("k");
    key.grant("a").await.is(200, "granted");
    key.release("a").await.is(200, "released");
    let (primaries, replicas) = cluster.nodes.split_at(3);
    let sent = |action| -> usize { primaries.iter().map(|node| times_sent(node, action)).sum() };
    primaries.iter().for_each(|node| node.run("SLOWLOG RESET"));

    // The claim first tries an insert. The fault begins while that waits for the replica, so it strikes the replace.
    replicas.iter().for_each(|node| node.process.signal("STOP"));
    let claim = tokio::spawn(Reply::of(key.request("grant", json!({"attempt": "b"}))));
    wait_until("the insert has run", || sent("insert") == 1);
    primaries
        .iter()
        .for_each(|node| node.run("ACL SETUSER default -pexpireat"));
    replicas.iter().for_each(|node| node.process.signal("CONT"));
    claim.await.unwrap().is(503, "store_unavailable");
    assert_eq!(sent("replace"), 1);

    primaries
        .iter()
        .for_each(|node| node.run("ACL SETUSER default +pexpireat"));
    assert_eq!(key.grant("b").await.is(200, "granted").json["fence"], 2);
}

fn times_sent(node: &Redis, action: &str) -> usize {
    type Entry = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let log: Vec<Entry> = node.query("SLOWLOG GET -1");
    let arguments = log.iter().flat_map(|entry| &entry.3);
    arguments
        .filter(|argument| String::from_utf8_lossy(argument).contains(action))
        .count()
}
