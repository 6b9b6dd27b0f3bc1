//! What the level `debug` says of a store call. It names kinds and sizes, and never an address or a body.

use std::time::Duration;

use tracing::debug;

use super::{Action, Guard, Op, Outcome, Reply, Snapshot, StoreError};

pub fn log(op: &Op, answer: &Result<Reply, StoreError>, took: Duration) {
    match answer {
        Ok(reply) => debug!(
            action = action_name(&op.action),
            outcome = outcome_name(&reply.outcome),
            bytes_read = reply.size(),
            other_history = reply.has_other_history,
            micros = took.as_micros() as u64,
            "store"
        ),
        Err(error) => debug!(action = action_name(&op.action), %error, micros = took.as_micros() as u64, "store"),
    }
}

fn action_name(action: &Action) -> &'static str {
    match action {
        Action::Issue { .. } => "issue",
        Action::Read | Action::Peek => "read",
        Action::Write(write) => match write.guard {
            Guard::Absent => "insert",
            Guard::LiveToken => "consume",
            Guard::Revision(_) => "replace",
        },
        Action::Edit { .. } => "edit",
        Action::Restore { .. } => "restore",
        Action::Confirm { .. } => "confirm",
        Action::Probe => "probe",
    }
}

fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Applied { .. } | Outcome::Edited { .. } => "written",
        Outcome::Found(Snapshot::Nothing) => "found nothing",
        Outcome::Found(Snapshot::LiveToken { .. }) => "found a live token",
        Outcome::Found(Snapshot::Record { .. }) => "found a record",
    }
}
