//! Random call sequences, with repeated and late copies, go to both stores and to a model that
//! was written from the contract and shares no code with the service.

use futures_util::future::join_all;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use crate::harness::*;

const LAPSING: u32 = 1;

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
        let differs = call.fingerprint.is_some() && self.fingerprint.is_some() && call.fingerprint != self.fingerprint;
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
    let call = (verb, attempt, prop::option::of(0..2_u8), lease, any::<u8>())
        .prop_map(|(verb, attempt, fingerprint, lease, result)| Call { verb, attempt, fingerprint, lease, result });
    prop::collection::vec((call, prop::option::weighted(0.3, any::<prop::sample::Index>())), 5..25).prop_map(|steps| {
        let mut calls = Vec::new();
        for (call, copy) in steps {
            calls.push(call);
            calls.extend(copy.map(|index| index.get(&calls).clone()));
        }
        calls
    })
}

async fn follow(calls: Vec<Call>, stores: [Operation; 2]) -> Model {
    let mut model = Model { state: if stores[0].is_token() { "issued" } else { "unknown" }, ..Model::default() };
    for (step, call) in calls.iter().enumerate() {
        let expected = model.apply(call);
        let fields = match call.verb {
            "grant" => json!({"attempt": call.attempt, "fingerprint": call.fingerprint, "lease_seconds": call.lease}),
            "complete" => json!({"attempt": call.attempt, "result": call.result}),
            "release" => json!({"attempt": call.attempt}),
            _ => json!({}),
        };
        for store in &stores {
            let reply = store.call(call.verb, fields.clone()).await;
            let story = format!("{} after {:?}", reply.text, &calls[..=step]);
            assert_eq!((reply.status, reply.outcome()), expected, "{story}");
            if expected == (200, "granted") {
                let seen = json!([
                    reply.json["attempt"],
                    reply.json["fence"],
                    reply.json["takeover"],
                    reply.json["lease_expires_at"].is_string()
                ]);
                assert_eq!(seen, json!([model.holder, model.fence, model.takeover, model.lease.is_some()]), "{story}");
            }
            if expected.1 == "already_completed" {
                assert_eq!(reply.json["result"], json!(model.result), "{story}");
            }
        }
        if call.verb == "grant" && expected.0 == 200 && model.lease == Some(LAPSING) {
            pause(1050).await;
        }
    }
    model
}

#[tokio::test]
async fn both_stores_agree_with_the_model() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let stores = [Store::sqlite(), Store::redis()];
    let services = [stores[0].serve(), stores[1].serve()];
    let mut seeded = TestRunner::deterministic();
    let mut runs = Vec::new();
    for case in 0..300 {
        let operations = match case % 2 {
            0 => [services[0].key(case), services[1].key(case)],
            _ => [services[0].token(json!({"subject": case})).await, services[1].token(json!({"subject": case})).await],
        };
        runs.push(follow(sequences().new_tree(&mut seeded).unwrap().current(), operations));
    }
    let ends = join_all(runs).await;
    for state in ["granted", "released", "completed", "cancelled"] {
        assert!(ends.iter().any(|model| model.state == state), "no sequence ended {state}");
    }
    assert!(ends.iter().any(|model| model.takeover && model.fence > 2));
}
