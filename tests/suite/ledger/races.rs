use futures_util::{future::join_all, join};

use crate::harness::*;

on_every_store!(
    of_64_simultaneous_copies_over_two_instances_exactly_one_is_granted,
    a_grant_and_a_cancel_never_both_win,
    a_takeover_and_a_late_complete_or_repeat_never_both_win
);

async fn of_64_simultaneous_copies_over_two_instances_exactly_one_is_granted(store: Store) {
    let instances = Instances::start(|| store.setup());
    for round in 0..250 {
        let operation = match round % 5 {
            0 => instances[0].key(round),
            _ => {
                instances[round % 2]
                    .token(json!({"subject": round % 7}))
                    .await
            }
        };
        let copies = (0..64).map(|copy| {
            Reply::of(
                operation
                    .via(&instances[copy % 2])
                    .request("grant", json!({})),
            )
        });
        let replies = join_all(copies).await;
        let count = |outcome| {
            replies
                .iter()
                .filter(|reply| reply.outcome() == outcome)
                .count()
        };
        assert_eq!((count("granted"), count("already_granted")), (1, 63));
    }
}

async fn a_grant_and_a_cancel_never_both_win(store: Store) {
    let instances = Instances::start(|| store.setup());
    let (one, other) = (&instances[0], &instances[1]);
    for round in 0..150 {
        for operation in one.token_and_key().await {
            if round % 2 == 0 {
                operation.grant("failed").await.is(200, "granted");
                operation.release("failed").await.is(200, "released");
            }
            let elsewhere = operation.via(other);
            let (grant, cancel) = join!(operation.grant("a"), elsewhere.cancel());
            let outcomes = (
                grant.status,
                grant.outcome(),
                cancel.status,
                cancel.outcome(),
            );
            assert!(
                matches!(
                    outcomes,
                    (200, _, 409, "already_granted") | (409, "cancelled", 200, _)
                ),
                "{outcomes:?}"
            );
        }
    }
}

async fn a_takeover_and_a_late_complete_or_repeat_never_both_win(store: Store) {
    let instances = Instances::start(|| store.setup());
    let (one, other) = (&instances[0], &instances[1]);
    let mut operations = Vec::new();
    for _ in 0..150 {
        for operation in one.token_and_key().await {
            operation.lease("slow", 1).await.is(200, "granted");
            operations.push(operation);
        }
    }
    pause(1100).await;
    for (index, operation) in operations.iter().enumerate() {
        let elsewhere = operation.via(other);
        let late = async {
            pause(index as u64 % 3).await;
            if index % 4 < 2 {
                operation.complete("slow", json!(1)).await
            } else {
                operation.lease("slow", 600).await
            }
        };
        let (takeover, late) = join!(elsewhere.grant("new"), late);
        assert!(
            matches!((takeover.status, late.status), (200, 409) | (409, 200)),
            "{takeover:?} {late:?}"
        );
    }
}
