//! What every store must do, as src/store/op.rs describes it.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use idemtoken::{
    background, settings,
    store::{Store as Opened, *},
};

use crate::{
    harness::{Store, TIMEOUT},
    simulation::store::InMemory,
};

const HOUR: Millis = 3_600_000;

async fn open(server: &Store) -> Opened {
    let mut settings = settings::load_target(&server.url(), None, "idem:").unwrap();
    settings.store.timeout = TIMEOUT;
    let (store, tasks) = Opened::open(&settings, Arc::default()).await.unwrap();
    background::start(tasks);
    store
}

fn key(number: u8) -> Address {
    Address {
        owner: [number; 16],
        token: None,
    }
}

fn token(number: u8) -> Address {
    Address {
        owner: [200; 16],
        token: Some([number; 16]),
    }
}

fn write(action: fn(Write) -> Action, revision: u8, body: &str, keep: Millis) -> Action {
    action(Write {
        revision: [revision; 8],
        body: body.into(),
        keep,
    })
}

fn over_the_first(write: Write) -> Action {
    Action::Replace {
        over: [1; 8],
        write,
    }
}

fn issue(ttl: Millis, max_live: u32) -> Action {
    Action::Issue {
        ttl,
        at_least_until: 0,
        max_live,
    }
}

fn edit(prefix: &str) -> Action {
    Action::Edit {
        edit: Edit {
            prefix: prefix.into(),
            replacement: "new".into(),
            suffix: "!".into(),
        },
        revision: [9; 8],
        keep: 1,
    }
}

/// Returns the store's time if the op wrote.
async fn wrote(store: &Opened, address: Address, action: Action) -> Option<Millis> {
    index_update(store, address, action, None).await
}

async fn index_update(
    store: &Opened,
    address: Address,
    action: Action,
    index_update: Option<IndexUpdate>,
) -> Option<Millis> {
    let reply = store
        .apply(Op {
            index_update,
            ..Op::new(address, action)
        })
        .await
        .unwrap();
    Some(reply.now).filter(|_| !matches!(reply.outcome, Outcome::Found(_)))
}

async fn read(store: &Opened, address: Address) -> Snapshot {
    let Outcome::Found(found) = store
        .apply(Op::new(address, Action::Read))
        .await
        .unwrap()
        .outcome
    else {
        panic!("a read wrote")
    };
    found
}

fn record(
    revision: u8,
    written_at: Millis,
    token_expires_at: Option<Millis>,
    body: &str,
    expires_at: Millis,
) -> Snapshot {
    Snapshot::Record {
        entry: Entry {
            revision: [revision; 8],
            written_at,
            token_expires_at,
            body: body.into(),
        },
        expires_at,
    }
}

/// The simulation is worth only as much as its store is like the real ones, so that one is held to this too.
macro_rules! of_every_store {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            async fn on_a_server(server: Store) {
                $name(&open(&server).await).await;
            }

            on_every_store!(on_a_server);

            #[tokio::test]
            async fn in_memory() {
                let store = InMemory::new(History::default(), tokio::time::Instant::now());
                $name(&Opened::on(Box::new(store), TIMEOUT, Arc::default())).await;
            }
        }
    )*};
}

of_every_store!(
    of_many_inserts_one_wins_and_is_stamped_with_the_stores_time,
    a_consume_needs_the_live_token_ends_it_and_keeps_its_expiry,
    the_cap_drops_the_oldest_live_tokens_and_a_second_run_drops_none,
    a_token_is_found_though_its_bytes_also_start_in_its_neighbours_expiry,
    a_replace_needs_the_revision_and_never_shortens_a_life,
    an_edit_needs_the_prefix_keeps_the_stamp_and_returns_what_was_there,
    an_expired_record_is_absent,
    a_restore_writes_exactly_what_it_is_given,
    the_index_changes_only_with_a_write_or_for_the_holder,
    a_precondition_holds_only_while_the_metadata_and_the_history_are_as_seen,
    an_export_finds_every_record_and_an_owners_tokens_in_order
);

async fn of_many_inserts_one_wins_and_is_stamped_with_the_stores_time(store: &Opened) {
    let rivals = join_all(
        (0..100).map(|revision| wrote(store, key(1), write(Action::Insert, revision, "a", HOUR))),
    )
    .await;
    let winners: Vec<_> = rivals
        .iter()
        .zip(0..)
        .filter_map(|(at, revision)| Some(((*at)?, revision)))
        .collect();
    let [(at, revision)] = winners[..] else {
        panic!("{winners:?}")
    };
    assert!(read(store, key(1)).await == record(revision, at, None, "a", at + HOUR));
    assert!(read(store, key(2)).await == Snapshot::Nothing);
}

async fn a_consume_needs_the_live_token_ends_it_and_keeps_its_expiry(store: &Opened) {
    assert_eq!(
        wrote(store, token(1), write(Action::Consume, 1, "a", 1)).await,
        None
    );
    let expires_at = wrote(store, token(1), issue(HOUR, 9)).await.unwrap() + HOUR;
    assert!(read(store, token(1)).await == Snapshot::LiveToken { expires_at });
    let at = wrote(store, token(1), write(Action::Consume, 1, "a", 1))
        .await
        .unwrap();
    assert_eq!(
        wrote(store, token(1), issue(HOUR, 9)).await,
        None,
        "a late second issue"
    );
    assert_eq!(
        wrote(store, token(1), write(Action::Consume, 2, "b", 1)).await,
        None
    );
    assert!(read(store, token(1)).await == record(1, at, Some(expires_at), "a", expires_at));

    let at = wrote(store, token(1), write(over_the_first, 2, "b", 1))
        .await
        .unwrap();
    assert!(read(store, token(1)).await == record(2, at, Some(expires_at), "b", expires_at));
}

async fn the_cap_drops_the_oldest_live_tokens_and_a_second_run_drops_none(store: &Opened) {
    for (number, ttl) in [(5, HOUR), (4, 300), (3, HOUR), (2, 300), (1, HOUR)] {
        wrote(store, token(number), issue(ttl, 9)).await.unwrap();
    }
    tokio::time::sleep(Duration::from_millis(350)).await;
    for expected in [1, 0] {
        let outcome = store
            .apply(Op::new(token(6), issue(HOUR, 3)))
            .await
            .unwrap()
            .outcome;
        assert!(matches!(outcome, Outcome::Applied { pushed_out } if pushed_out == expected));
    }
    for number in 1..=6 {
        assert_eq!(
            read(store, token(number)).await != Snapshot::Nothing,
            [1, 3, 6].contains(&number),
            "{number}"
        );
    }
}

async fn a_token_is_found_though_its_bytes_also_start_in_its_neighbours_expiry(store: &Opened) {
    const ENDS_IN_4: Millis = 0x0404_0404_0404;
    wrote(
        store,
        token(1),
        Action::Issue {
            ttl: HOUR,
            at_least_until: ENDS_IN_4,
            max_live: 9,
        },
    )
    .await
    .unwrap();
    let expires_at = wrote(store, token(4), issue(HOUR, 9)).await.unwrap() + HOUR;
    assert!(read(store, token(4)).await == Snapshot::LiveToken { expires_at });
    wrote(store, token(4), write(Action::Consume, 1, "a", HOUR))
        .await
        .unwrap();
    assert!(
        read(store, token(1)).await
            == Snapshot::LiveToken {
                expires_at: ENDS_IN_4
            }
    );
}

async fn a_replace_needs_the_revision_and_never_shortens_a_life(store: &Opened) {
    assert_eq!(
        wrote(store, key(1), write(over_the_first, 2, "b", HOUR)).await,
        None
    );
    let first = wrote(store, key(1), write(Action::Insert, 1, "a", HOUR))
        .await
        .unwrap();
    let second = wrote(store, key(1), write(over_the_first, 2, "b", 1))
        .await
        .unwrap();
    assert_eq!(
        wrote(store, key(1), write(over_the_first, 3, "c", HOUR)).await,
        None
    );
    assert!(read(store, key(1)).await == record(2, second, None, "b", first + HOUR));
}

async fn an_edit_needs_the_prefix_keeps_the_stamp_and_returns_what_was_there(store: &Opened) {
    assert_eq!(wrote(store, key(1), edit("old")).await, None);
    let at = wrote(store, key(1), write(Action::Insert, 1, "old\0middle", HOUR))
        .await
        .unwrap();
    assert_eq!(wrote(store, key(1), edit("older")).await, None);
    let Outcome::Edited { before, expires_at } = store
        .apply(Op::new(key(1), edit("old")))
        .await
        .unwrap()
        .outcome
    else {
        panic!()
    };
    assert!(
        Snapshot::Record {
            entry: before,
            expires_at
        } == record(1, at, None, "old\0middle", at + HOUR)
    );
    assert!(read(store, key(1)).await == record(9, at, None, "new\0middle!", at + HOUR));
}

async fn an_expired_record_is_absent(store: &Opened) {
    wrote(store, key(1), write(Action::Insert, 1, "old", 20))
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_millis(40)).await;
    assert_eq!(wrote(store, key(1), edit("old")).await, None);
    assert_eq!(
        wrote(store, key(1), write(over_the_first, 2, "b", HOUR)).await,
        None
    );
    let at = wrote(store, key(1), write(Action::Insert, 3, "c", HOUR))
        .await
        .unwrap();
    assert!(read(store, key(1)).await == record(3, at, None, "c", at + HOUR));
}

async fn a_restore_writes_exactly_what_it_is_given(store: &Opened) {
    const FAR: Millis = 4_102_444_800_000;
    let restore = |over, revision, expires_at| Action::Restore {
        over,
        entry: Entry {
            revision: [revision; 8],
            written_at: 7,
            token_expires_at: Some(8),
            body: "x".into(),
        },
        expires_at,
    };
    wrote(store, token(1), restore(None, 1, FAR)).await.unwrap();
    assert_eq!(wrote(store, token(1), restore(None, 2, FAR)).await, None);
    wrote(store, token(1), restore(Some([1; 8]), 3, FAR - 1))
        .await
        .unwrap();
    assert!(read(store, token(1)).await == record(3, 7, Some(8), "x", FAR - 1));
}

async fn the_index_changes_only_with_a_write_or_for_the_holder(store: &Opened) {
    let open = |index_key: &str, since, holder: &str| {
        Some(IndexUpdate::Open {
            index_key: index_key.into(),
            since,
            holder: holder.into(),
        })
    };
    let closed = |index_key: &str| {
        Some(IndexUpdate::Closed {
            index_key: index_key.into(),
        })
    };
    let listed = async || {
        Vec::from_iter(
            store
                .list_open(None, 9)
                .await
                .unwrap()
                .into_iter()
                .map(|entry| (entry.since, entry.index_key[0])),
        )
    };

    let at = wrote(store, key(1), write(Action::Insert, 1, "a", HOUR))
        .await
        .unwrap();
    index_update(
        store,
        key(1),
        write(Action::Insert, 2, "b", HOUR),
        open("x", None, "b"),
    )
    .await;
    assert_eq!(listed().await, []);
    index_update(
        store,
        key(1),
        write(Action::Insert, 2, "a", HOUR),
        open("x", None, "a"),
    )
    .await;
    index_update(
        store,
        key(2),
        write(Action::Insert, 1, "a", HOUR),
        open("z", Some(5), "a"),
    )
    .await;
    index_update(
        store,
        key(3),
        write(Action::Insert, 1, "a", HOUR),
        open("y", Some(5), "a"),
    )
    .await;
    assert_eq!(listed().await, [(5, b'y'), (5, b'z'), (at, b'x')]);
    assert!(
        store
            .list_open(
                Some(&IndexEntry {
                    since: 5,
                    index_key: "y".into()
                }),
                1
            )
            .await
            .unwrap()
            == [IndexEntry {
                since: 5,
                index_key: "z".into()
            }]
    );

    index_update(store, key(2), Action::Confirm { over: None }, closed("z")).await;
    index_update(
        store,
        key(3),
        Action::Confirm { over: Some([1; 8]) },
        closed("y"),
    )
    .await;
    index_update(store, key(1), edit("a"), closed("x")).await;
    assert_eq!(
        (listed().await, store.count_open().await.unwrap()),
        (vec![(5, b'z')], 1)
    );
}

async fn a_precondition_holds_only_while_the_metadata_and_the_history_are_as_seen(store: &Opened) {
    let run = async |action, precondition| {
        store
            .apply(Op::new(key(1), action).with(precondition))
            .await
            .unwrap()
    };
    let is_applied = |reply: &OpResult| matches!(reply.outcome, Outcome::Applied { .. });
    let remember = |over: &str, metadata: &str| Action::Remember {
        over: over.into(),
        metadata: metadata.into(),
    };
    let empty = run(Action::Read, Precondition::Look)
        .await
        .observation
        .unwrap();
    assert!(empty.metadata.is_empty() && empty.history.is_some());
    assert!(is_applied(
        &run(remember("", "one"), Precondition::Look).await
    ));
    let late = run(remember("", "two"), Precondition::Look).await;
    assert!(!is_applied(&late));

    let seen = late.observation.unwrap();
    let less_durable = Arc::new(Observation {
        durability: Durability {
            loses_writes: Some("it is another"),
            ..seen.durability
        },
        ..Observation::clone(&seen)
    });
    let elsewhere = Arc::new(Observation {
        history: Some(History([1; 5])),
        ..Observation::clone(&seen)
    });
    let always = 0..=late.now + HOUR;
    for (seen, clock, holds) in [
        (empty, always.clone(), false),
        (elsewhere, always.clone(), false),
        (less_durable, always.clone(), false),
        (seen.clone(), 0..=late.now - 1, false),
        (seen.clone(), late.now + HOUR..=late.now + HOUR, false),
        (seen, always, true),
    ] {
        let reply = run(
            write(Action::Insert, 1, "a", HOUR),
            Precondition::AsSeen { seen, clock },
        )
        .await;
        assert_eq!(is_applied(&reply), holds);
        assert_eq!(reply.observation.unwrap().metadata, b"one");
    }
}

async fn an_export_finds_every_record_and_an_owners_tokens_in_order(store: &Opened) {
    let keys = (0..2500_u128).map(|number| Address {
        owner: number.to_be_bytes(),
        token: None,
    });
    join_all(keys.map(|address| wrote(store, address, write(Action::Insert, 1, "a", HOUR)))).await;
    for number in [3, 1, 4, 2] {
        wrote(store, token(number), issue(HOUR, 9)).await.unwrap();
    }
    wrote(store, token(4), write(Action::Consume, 1, "a", HOUR))
        .await
        .unwrap();
    store.probe_all().await.unwrap();

    let (mut export, mut records, mut tokens) = (
        Export::default(),
        std::collections::HashSet::new(),
        Vec::new(),
    );
    while !export.is_done {
        for content in store.export(&mut export).await.unwrap() {
            match content {
                Content::Record { address, .. } => records.extend([address.id()]),
                Content::LiveToken(address) => tokens.push(address),
            }
        }
    }
    assert_eq!(
        (records.len(), tokens),
        (2501, [3, 1, 2].map(token).to_vec())
    );
}
