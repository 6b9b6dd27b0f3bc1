//! A store that is emptied again and again, while writes of its metadata arrive late or twice. The other seeds meet
//! this only once in thousands.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use idemtoken::store::{History, METADATA_REVISION_BYTES, Millis};
use tokio::time::{Instant, sleep};

use super::{
    dice::Dice,
    instance::{Choices, Instance},
    network::Network,
    store::InMemory,
};

fn moment_in(store: &InMemory) -> Option<Millis> {
    let metadata = store.server(0).data.metadata.clone();
    let json: serde_json::Value =
        serde_json::from_slice(metadata.get(METADATA_REVISION_BYTES..)?).ok()?;
    Some(json["losses"]["all"]["latest"]["since"].as_u64().unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_moment_is_never_before_the_last_emptying() {
    let store = InMemory::new(History([1; 5]), Instant::now());
    let network = Network::new(Dice::new(1), 3);
    network.chance_of_trouble.store(50, Relaxed);
    let choices = Choices {
        retention: 600_000,
        special_retention: None,
        assume_durable: false,
        allow_key_loss: false,
    };
    let mut instances = Vec::new();
    for _ in 0..3 {
        instances.push(Instance::start(choices, store.clone(), network.clone()).await);
    }
    let mut moments_seen = 0;
    for _ in 0..1000 {
        store.server(0).empty();
        let emptied_at = store.true_time();
        sleep(Duration::from_millis(900)).await;
        if let Some(moment) = moment_in(&store) {
            assert!(moment > emptied_at, "{} ms early", emptied_at - moment);
            moments_seen += 1;
        }
    }
    assert!(moments_seen > 100, "{moments_seen}");
}
