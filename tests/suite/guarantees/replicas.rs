//! The rows in which a replica that nobody waited for is promoted by hand.

use super::{serve, trial::Trial};
use crate::harness::*;

#[tokio::test]
async fn a_durable_redis_gets_a_first_replica_that_stalls_and_is_promoted() {
    let primary = Redis::start(DURABLE);
    let address = Proxy::start(primary.port);
    let mut service = serve(&address.url());
    let replica = primary.replica(DURABLE);
    let mut trial = Trial::new(&service).await;
    primary.run("WAIT 1 10000");
    primary.stall([&replica]);
    // This instance has never seen the replica attached.
    service.restart();
    trial.send(&service).await;
    drop(primary);
    replica.process.signal("CONT");
    replica.run("REPLICAOF NO ONE");
    address.point_at(replica.port);
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "gets a first replica, which stalls and is promoted",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_asynchronous_standby_is_promoted_and_the_former_primary_boots_again() {
    let mut primary = Postgres::start("");
    let mut standby = primary.standby();
    let hosts = primary.url().replace(
        &format!(":{}/", primary.port),
        &format!(":{},127.0.0.1:{}/", primary.port, standby.port),
    );
    let (service, mut restarted) = (serve(&hosts), serve(&hosts));
    let mut trial = Trial::new(&service).await;
    standby.kill();
    trial.send(&service).await;
    primary.kill();
    standby.restart();
    standby.query("SELECT pg_promote()");
    trial.send(&service).await;

    let mut later = Trial::new(&service).await;
    primary.restart();
    restarted.restart();
    later.spread(&[&service, &restarted], 0).await;
    restarted
        .process
        .logs("two of the hosts in store.url take writes");
    trial
        .matches_row(
            &service,
            "PostgreSQL with an asynchronous standby",
            "a promotion",
        )
        .await;
    later
        .matches_row(
            &service,
            "PostgreSQL with an asynchronous standby",
            "the former primary boots again, with both in the URL",
        )
        .await;
}

#[tokio::test]
async fn a_redis_replica_is_away_while_its_primary_restarts() {
    let mut primary = Redis::start(DURABLE);
    let service = serve(&primary.url());
    service
        .key("k")
        .call("grant", json!({}))
        .await
        .is(200, "granted");
    let replica = primary.replica(DURABLE);
    Trial::new(&service).await;
    primary.stall([&replica]);
    primary.restart();
    let mut trial = Trial::new(&service).await;
    trial.send(&service).await;
    drop((service, primary));
    replica.process.signal("CONT");
    replica.run("REPLICAOF NO ONE");
    let service = serve(&replica.url());
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "durable Redis",
            "a replica is away while the primary restarts, and is promoted",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_standby_is_away_during_a_deploy() {
    let mut primary = Postgres::start("");
    let mut service = serve(&primary.url());
    service
        .key("k")
        .call("grant", json!({}))
        .await
        .is(200, "granted");
    let mut standby = primary.standby();
    service.process.logs("replicas_not_awaited");
    service
        .key("beside the standby")
        .call("grant", json!({}))
        .await
        .is(200, "granted");
    let mut trial = Trial::new(&service).await;
    standby.kill();
    service.restart();
    trial.send(&service).await;
    drop(service);
    primary.kill();
    standby.restart();
    standby.query("SELECT pg_promote()");
    let service = serve(&standby.url());
    trial.send(&service).await;
    trial
        .matches_row(
            &service,
            "PostgreSQL",
            "gets a standby, which is away during a deploy and is promoted",
        )
        .await;
}
