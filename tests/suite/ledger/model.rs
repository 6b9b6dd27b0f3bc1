//! Random call sequences, with repeated and late copies, go to each store and to a model that
//! was written from the contract and shares no code with the service.

use futures_util::future::join_all;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use crate::harness::*;

const LAPSING: u32 = 1;
const MAX_SHRINKS: usize = 150;

#[derive(Clone, Debug)]
struct Call {
    verb: &'static str,
    attempt: &'static str,
    fingerprint: Option<u8>,
    lease: Option<u32>,
    result: u8,
}

#[derive(Default)]
struct Model {
    state: &'static str,
    holder: &'static str,
    fence: u64,
    takeover: bool,
    fingerprint: Option<u8>,
    lease: Option<u32>,
    spent: Vec<&'static str>,
    result: Option<u8>,
}

impl Model {
    /// Returns the status, and the state or code. The test waits out every `LAPSING` lease.
    fn apply(&mut self, call: &Call) -> (u16, &'static str) {
        let mine = self.holder == call.attempt;
        let next = match (call.verb, self.state) {
            ("status", state) => state,
            ("grant", _) => return self.grant(call),
            ("complete", "granted") if mine => {
                self.result = Some(call.result);
                "completed"
            }
            ("complete", "completed") if mine => "completed",
            ("release", "granted" | "released") if mine => {
                self.spent.push(call.attempt);
                "released"
            }
            ("release", "completed") if mine => return (409, "already_completed"),
            ("complete" | "release", _) => return (409, "not_holder"),
            (_, "completed") => return (409, "already_completed"),
            (_, state) if state == "granted" || self.takeover => return (409, "already_granted"),
            _ => "cancelled",
        };
        self.state = next;
        (200, next)
    }

    fn grant(&mut self, call: &Call) -> (u16, &'static str) {
        let differs = call.fingerprint.is_some()
            && self.fingerprint.is_some()
            && call.fingerprint != self.fingerprint;
        match self.state {
            "granted" | "completed" if differs => return (422, "fingerprint_mismatch"),
            "completed" => return (409, "already_completed"),
            "cancelled" => return (409, "cancelled"),
            _ if self.spent.contains(&call.attempt) => return (409, "not_holder"),
            "granted" if self.holder == call.attempt => self.lease = call.lease.or(self.lease),
            "granted" if self.lease != Some(LAPSING) => return (409, "already_granted"),
            "granted" => {
                self.spent.push(self.holder);
                (self.takeover, self.lease, self.fence) = (true, call.lease, self.fence + 1);
            }
            _ => (self.fingerprint, self.lease, self.fence) = (None, call.lease, self.fence + 1),
        }
        (self.state, self.holder) = ("granted", call.attempt);
        self.fingerprint = self.fingerprint.or(call.fingerprint);
        (200, "granted")
    }
}

fn sequences() -> impl Strategy<Value = Vec<Call>> {
    let verb = prop_oneof![10 => Just("grant"), 2 => Just("complete"), 8 => Just("release"), 1 => Just("cancel"), 2 => Just("status")];
    let lease = prop_oneof![3 => Just(None), 2 => Just(Some(LAPSING)), 1 => Just(Some(3600))];
    let attempt = prop::sample::select(&["a", "b", "c", "d"][..]);
    let call = (verb, attempt, prop::option::of(0..2_u8), lease, any::<u8>()).prop_map(
        |(verb, attempt, fingerprint, lease, result)| Call {
            verb,
            attempt,
            fingerprint,
            lease,
            result,
        },
    );
    prop::collection::vec(
        (
            call,
            prop::option::weighted(0.3, any::<prop::sample::Index>()),
        ),
        5..25,
    )
    .prop_map(|steps| {
        let mut calls = Vec::new();
        for (call, copy) in steps {
            calls.push(call);
            calls.extend(copy.map(|index| index.get(&calls).clone()));
        }
        calls
    })
}

/// Returns where the model ended, or the first reply that differs from it.
async fn follow(calls: &[Call], store: Operation) -> Result<Model, String> {
    let mut model = Model {
        state: if store.is_token() {
            "issued"
        } else {
            "unknown"
        },
        ..Model::default()
    };
    for (step, call) in calls.iter().enumerate() {
        let expected = model.apply(call);
        let fields = match call.verb {
            "grant" => {
                json!({"attempt": call.attempt, "fingerprint": call.fingerprint, "lease_seconds": call.lease})
            }
            "complete" => json!({"attempt": call.attempt, "result": call.result}),
            "release" => json!({"attempt": call.attempt}),
            _ => json!({}),
        };
        let reply = store.call(call.verb, fields).await;
        let (seen, wanted) = match (call.verb, expected.1) {
            ("grant" | "status", "granted") => {
                let has_lease = reply.json["lease_expires_at"].is_string();
                let seen = json!([
                    reply.json["attempt"],
                    reply.json["fence"],
                    reply.json["takeover"],
                    has_lease
                ]);
                (
                    seen,
                    json!([
                        model.holder,
                        model.fence,
                        model.takeover,
                        model.lease.is_some()
                    ]),
                )
            }
            (_, "already_completed") => (reply.json["result"].clone(), json!(model.result)),
            _ => (Value::Null, Value::Null),
        };
        if (reply.status, reply.outcome()) != expected || seen != wanted {
            return Err(format!(
                "{}, and not {expected:?} {wanted}, after {:#?}",
                reply.text,
                &calls[..=step]
            ));
        }
        if call.verb == "grant" && expected.0 == 200 && model.lease == Some(LAPSING) {
            pause(1050).await;
        }
    }
    Ok(model)
}

async fn fresh_operation(service: &Service, is_token: bool) -> Operation {
    let name = rand::random::<u64>();
    if is_token {
        service.token(json!({"subject": name})).await
    } else {
        service.key(name)
    }
}

/// Makes a failing sequence smaller for as long as it goes on failing.
async fn shrink(
    mut tree: impl ValueTree<Value = Vec<Call>>,
    service: &Service,
    is_token: bool,
    mut failure: String,
) -> String {
    let mut has_next = tree.simplify();
    for _ in 0..MAX_SHRINKS {
        if !has_next {
            break;
        }
        has_next = match follow(&tree.current(), fresh_operation(service, is_token).await).await {
            Ok(_) => tree.complicate(),
            Err(smaller) => {
                failure = smaller;
                tree.simplify()
            }
        };
    }
    failure
}

on_every_store!(the_store_agrees_with_the_model);

async fn the_store_agrees_with_the_model(store: Store) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (service, mut seeded) = (store.serve(), TestRunner::deterministic());
    let cases: Vec<_> = (0..300)
        .map(|case| (sequences().new_tree(&mut seeded).unwrap(), case % 2 == 1))
        .collect();
    let runs = cases.iter().map(async |(tree, is_token)| {
        follow(&tree.current(), fresh_operation(&service, *is_token).await).await
    });
    let mut ends = Vec::new();
    for (run, (tree, is_token)) in join_all(runs).await.into_iter().zip(cases) {
        match run {
            Ok(model) => ends.push(model),
            Err(failure) => panic!("{}", shrink(tree, &service, is_token, failure).await),
        }
    }
    for state in ["granted", "released", "completed", "cancelled"] {
        assert!(
            ends.iter().any(|model| model.state == state),
            "no sequence ended {state}"
        );
    }
    assert!(ends.iter().any(|model| model.takeover && model.fence > 2));
}
