//! A store that is emptied again and again, while writes of its memory arrive late or twice. The other seeds meet
//! this only once in thousands.

use std::{sync::Arc, time::Duration};

use idemtoken::store::{History, METADATA_REVISION_BYTES, Millis};
use tokio::time::{Instant, sleep};

use super::{
    dice::Dice,
    instance::{Choices, Instance, Network},
    store::{Data, EPOCH, InMemory},
};

fn moment_in(store: &InMemory) -> Option<Millis> {
    let memory = store.0.lock().data.metadata.clone();
    let json: serde_json::Value =
        serde_json::from_slice(memory.get(METADATA_REVISION_BYTES..)?).ok()?;
    Some(json["losses"]["moment"]["since"].as_u64().unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_moment_is_never_before_the_last_emptying() {
    let started = Instant::now();
    let store = InMemory::new(History([1; 5]), started);
    let network = Arc::new(Network {
        dice: Dice::new(1),
        chance_of_trouble: 50.into(),
        trips: 0.into(),
    });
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
        store.0.lock().data = Data::default();
        let emptied_at = EPOCH + started.elapsed().as_millis() as Millis;
        sleep(Duration::from_millis(900)).await;
        if let Some(moment) = moment_in(&store) {
            assert!(moment > emptied_at, "{} ms early", emptied_at - moment);
            moments_seen += 1;
        }
    }
    assert!(moments_seen > 100, "{moments_seen}");
}
