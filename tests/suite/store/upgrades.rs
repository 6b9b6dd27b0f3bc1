//! Earlier releases and this one, on one store. `scripts/test --all` builds them and runs these tests.

use crate::harness::*;

#[tokio::test]
#[ignore = "needs RELEASES and PostgreSQL"]
async fn each_release_goes_on_with_what_the_other_wrote() {
    let first = [Store::sqlite(), Store::redis()].map(|store| (store, FIRST_RELEASE));
    let last =
        [Store::sqlite(), Store::redis(), Store::postgres()].map(|store| (store, LAST_RELEASE));
    for (store, release) in first.into_iter().chain(last) {
        let mut old = store.setup().released(release).start();
        let before = old.key("before the upgrade");
        before.grant("a").await.is(200, "granted");
        before
            .complete("a", json!("kept"))
            .await
            .is(200, "completed");
        old.key("open").grant("a").await.is(200, "granted");
        let form = old.token(json!({})).await;

        let mut new = store.serve();
        assert_eq!(
            before
                .via(&new)
                .grant("b")
                .await
                .is(409, "already_completed")
                .json["result"],
            "kept"
        );
        assert_eq!(
            new.open_grants(json!({})).await.len(),
            usize::from(release == LAST_RELEASE)
        );
        form.via(&new).grant("a").await.is(200, "granted");
        for (one, other) in [(&old, &new), (&new, &old)] {
            let [token, key] = one.token_and_key().await;
            for operation in [token, key, one.token(json!({})).await] {
                let elsewhere = operation.via(other);
                elsewhere
                    .call("grant", json!({"attempt": "a", "fingerprint": 1}))
                    .await
                    .is(200, "granted");
                operation
                    .call("grant", json!({"fingerprint": 2}))
                    .await
                    .is(422, "fingerprint_mismatch");
                operation.release("a").await.is(200, "released");
                elsewhere.lease("b", 60).await.is(200, "granted");
                operation
                    .complete("b", json!([7]))
                    .await
                    .is(200, "completed");
                assert_eq!(
                    elsewhere.grant("c").await.is(409, "already_completed").json["result"],
                    json!([7])
                );
                assert_eq!(elsewhere.status().await.json, operation.status().await.json);
            }
        }

        // A rollback.
        new.key("after the upgrade")
            .grant("a")
            .await
            .is(200, "granted");
        new.process.kill();
        old.process.kill();
        let old = store.setup().released(release).start();
        old.key("after the upgrade")
            .grant("b")
            .await
            .is(409, "already_granted");
    }
}

#[tokio::test]
#[ignore = "needs RELEASES"]
async fn a_grant_that_the_old_release_settles_leaves_the_list_and_the_index() {
    for store in [Store::sqlite(), Store::redis()] {
        let (new, old) = (store.serve(), store.setup().released(FIRST_RELEASE).start());
        let [token, key] = new.token_and_key().await;
        for operation in [&token, &key, &new.key("stays open")] {
            operation.grant("a").await.is(200, "granted");
        }
        token
            .via(&old)
            .complete("a", json!(1))
            .await
            .is(200, "completed");
        wait_until("the census drops it", || store.index_size() == 2);
        key.via(&old).release("a").await.is(200, "released");
        assert_eq!(new.open_grants(json!({})).await.len(), 1);
        assert_eq!(store.index_size(), 1);
    }
}

#[tokio::test]
#[ignore = "needs RELEASES"]
async fn on_a_cluster_the_grants_that_the_last_release_lists_turn_up() {
    let cluster = Cluster::start(0, "");
    let old = Setup::on(&cluster.url()).released(LAST_RELEASE).start();
    // More keys than one step of the search covers.
    for page in 0..20 {
        futures_util::future::join_all(
            (0..250).map(|tab| old.token(json!({"subject": page * 250 + tab}))),
        )
        .await;
    }
    old.key("before").grant("a").await.is(200, "granted");
    let new = Setup::on(&cluster.url()).start();
    assert_eq!(new.open_grants(json!({})).await.len(), 1);
    let has_a_directory = |node: &Redis| !node.query::<Vec<String>>("KEYS idem:slots*").is_empty();
    wait_until("the directories are made", || {
        cluster.nodes.iter().all(has_a_directory)
    });

    old.key("during").grant("a").await.is(200, "granted");
    new.key("new").grant("a").await.is(200, "granted");
    eventually("all three are listed", async || {
        new.open_grants(json!({})).await.len() == 3
    })
    .await;
    assert_eq!(old.open_grants(json!({})).await.len(), 3);
}
