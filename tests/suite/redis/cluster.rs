use futures_util::future::join_all;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_spreads_records_and_answers_while_their_slots_move() {
    let cluster = Cluster::start(0, DURABLE);
    let service = Setup::on(&cluster.url()).start();
    let key = service.key("moves").first_sent_at(&now().await);
    key.grant("a").await.is(200, "granted");
    let stored = cluster
        .nodes
        .iter()
        .find_map(|node| node.record_keys().pop())
        .unwrap();
    let slot: u16 = cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {stored}"));
    let (before, runtime) = (cluster.owner(slot).port, tokio::runtime::Handle::current());
    let halfway = || {
        tokio::task::block_in_place(|| {
            drop(runtime.block_on(key.grant("b")).is(409, "already_granted"))
        })
    };
    cluster.reshard(slot..slot + 1, halfway);
    assert_ne!(cluster.owner(slot).port, before);
    key.grant("b").await.is(409, "already_granted");

    for subject in 0..60 {
        service
            .token(json!({"subject": subject}))
            .await
            .grant("a")
            .await
            .is(200, "granted");
    }
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.query::<u32>("DBSIZE") >= 3)
    );
}

#[tokio::test]
async fn a_batch_is_one_script_call_and_a_server_that_refuses_that_is_named() {
    for mode in [
        Mode::Pass,
        Mode::RefuseCrossSlotFlag,
        Mode::RefuseKeylessScripts,
    ] {
        let (port, bus) = (free_port(), free_port());
        let proxy = Proxy::start(port);
        proxy.set(mode);
        let config = format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-announce-port {}",
            proxy.port
        );
        let node = Redis::start_on(port, &config);
        node.run("CLUSTER ADDSLOTSRANGE 0 16383");
        let setup = Setup::on(&proxy.url().replace("redis", "redis+cluster"));
        if mode != Mode::Pass {
            assert_has(&setup.refusal(), "allow-cross-slot-keys");
            continue;
        }
        let service = setup.start();
        service.until_ready().await;
        // Until the Cluster was up, failed ops went again in calls of their own.
        proxy.take_script_trips();

        // While an inspection waits for Redis, the calls queue up for one batch.
        node.run("CLIENT PAUSE 2200");
        pause(1200).await;
        let keys: Vec<_> = (0..20)
            .map(|number| service.key(format!("key {number}")))
            .collect();
        for reply in join_all(keys.iter().map(|key| key.grant("a"))).await {
            reply.is(200, "granted");
        }
        let calls_in = |trip: &Vec<u8>| String::from_utf8_lossy(trip).matches("EVALSHA").count();
        let most_calls_in_a_trip = proxy
            .take_script_trips()
            .iter()
            .map(calls_in)
            .max()
            .unwrap();
        // A batch of the upkeep may go with it.
        assert!(most_calls_in_a_trip <= 3, "{most_calls_in_a_trip}");
        keys[0].grant("b").await.is(409, "already_granted");
        assert_eq!(service.open_grants(json!({})).await.len(), 20);
        // The pause has held up the vote for the primary too, and keys with a time need a fresh one.
        let old = service.key("old").first_sent_at("2001-01-01T00:00:00Z");
        eventually("it is forgotten", async || {
            old.grant("a").await.json["code"] == "key_forgotten"
        })
        .await;
        service
            .key("new")
            .first_sent_at(&now().await)
            .grant("a")
            .await
            .is(200, "granted");
    }
}

#[tokio::test]
async fn an_op_whose_keys_are_half_moved_writes_nothing_and_holds_up_no_other() {
    let cluster = Cluster::start(0, "");
    // A moved slot would void a bound token, and hide what this looks for.
    let service = Setup::on(&cluster.url())
        .set("store.bind_tokens", "never")
        .set("store.timeout", "1s")
        .start();
    // After a move, a list reads every slot of two shards, which can outlast that timeout in a debug build.
    let lister = Setup::on(&cluster.url()).start();
    // The slot has three keys: the index of open grants, the live tokens and a record.
    for moved in 0..3 {
        cluster.nodes.iter().for_each(|node| node.run("FLUSHALL"));
        let (used, unused) = (
            service.token(json!({"subject": moved})).await,
            service.token(json!({"subject": moved})).await,
        );
        used.grant("a").await.is(200, "granted");
        let stored = cluster
            .nodes
            .iter()
            .find_map(|node| node.record_keys().pop())
            .unwrap();
        let moving =
            cluster.start_moving(cluster.nodes[0].query(&format!("CLUSTER KEYSLOT {stored}")));
        let mut keys = moving.keys_left();
        keys.sort();
        assert_eq!(keys.len(), 3);
        moving.move_keys(&keys[moved..=moved]);

        let neighbour = service.key("in another slot");
        let (rival, first_use, completion, other) = tokio::join!(
            used.grant("b"),
            unused.grant("a"),
            used.complete("a", json!(1)),
            neighbour.grant("a")
        );
        other.is(200, "granted");
        first_use.is(503, "store_unavailable");
        rival.is(503, "store_unavailable");
        // A complete does not need the live tokens, so it goes through if only they have moved.
        let has_record_and_index = moved == 1;
        assert_eq!(
            completion.status,
            if has_record_and_index { 200 } else { 503 }
        );

        moving.move_every_key();
        moving.finish();
        used.status().await.is(
            200,
            if has_record_and_index {
                "completed"
            } else {
                "granted"
            },
        );
        let listed = lister.open_grants(json!({"subject": moved})).await;
        assert_eq!(listed.len(), usize::from(!has_record_and_index));
        unused.grant("b").await.is(200, "granted");
        unused.grant("a").await.is(409, "already_granted");
    }
}

#[tokio::test]
async fn a_grant_whose_note_in_the_slot_index_is_lost_with_its_connection_is_listed() {
    let cluster = Cluster::start(0, "");
    let service = Setup::on(&cluster.url()).start();
    service.key("k").grant("a").await.is(200, "granted");
    eventually("it is counted", async || {
        service.metric("open_grants").await == 1.0
    })
    .await;
    for node in &cluster.nodes {
        for slot_index in node.query::<Vec<String>>("KEYS idem:slots*") {
            node.run(&format!("DEL {slot_index}"));
        }
        node.run("CLIENT KILL TYPE normal");
    }
    service.until_ready().await;
    for _recount in 0..3 {
        assert_eq!(service.open_grants(json!({})).await.len(), 1);
        pause(1500).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn while_a_shards_lowest_or_highest_slot_moves_other_keys_are_served_and_not_forgotten() {
    let cluster = Cluster::start(0, "");
    let service = Setup::on(&cluster.url()).start();
    let (long_ago, mut number) = (now().await, 0);
    let mut serves_new_keys = async || {
        for _ in 0..15 {
            number += 1;
            let key = service.key(number).first_sent_at(&long_ago);
            key.grant("a").await.is(200, "granted");
        }
    };
    // The second shard gets a new lowest slot. Then the first gets a new highest one, and loses it again.
    for slot in [0, 1, 5461, 5462, 5462] {
        let moving = cluster.start_moving(slot);
        serves_new_keys().await;
        moving.move_every_key();
        serves_new_keys().await;
        moving.finish();
        serves_new_keys().await;
        // The memory is written every five seconds.
        pause(if slot == 1 { 7000 } else { 700 }).await;
    }
    assert_eq!(service.metric("store_losses_total").await, 0.0);
}
