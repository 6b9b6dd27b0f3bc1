//! A restored or emptied store looks like any other. Only a running instance can tell, by a write that it has made.

use idemtoken::{ledger::Call, store::Millis};

use super::doubts::followed_by;
use crate::simulation::{
    journal::{Event, Exchange, Journal, Kind, Time},
    server::Product,
};

/// The instances that were told of a write of theirs which this loss took.
pub fn of(journal: &Journal, loss: &Event) -> Vec<usize> {
    let (Some(went_back_to), Some(shard)) = (loss.went_back_to, loss.shard) else {
        return Vec::new();
    };
    let earlier_loss = journal.last_loss(shard, loss.time).map(|it| it.time);
    let lost_from = went_back_to.max(earlier_loss.unwrap_or_default());
    let is_lost = |time: Time| lost_from.at < time.at && time < loss.time;

    let lives = journal.instances.iter();
    let retentions =
        lives.flat_map(|life| [Some(life.choices.retention), life.choices.special_retention]);
    let shortest_retention = retentions.flatten().fold(Millis::MAX, Millis::min);
    let looked_for_by = followed_by(journal, loss.time.at);
    let wrote_a_key = |exchange: &&Exchange| {
        is_about_a_key(journal, exchange, shard)
            && matches!(*exchange.call, Call::Grant(_) | Call::Cancel)
            && matches!(exchange.answer, Some((told, Ok(_))) if told < loss.time)
            && exchange.trips.last().is_some_and(|trip| {
                trip.written.is_some()
                    && is_lost(trip.time)
                    && looked_for_by < trip.time.at + shortest_retention
            })
    };
    let of_keys = journal.exchanges.iter().filter(wrote_a_key);

    // A Cluster's metadata moves with its slots, so an older one proves nothing there.
    let of_metadata = journal.notes.iter().filter(|note| {
        journal.setup.product != Product::RedisCluster
            && is_lost(note.time)
            && note.time.at + journal.longest_leg < loss.time.at
            && !journal.had_trouble(note.time, note.time)
    });
    let mut witnesses = Vec::from_iter(of_keys.map(|exchange| exchange.instance));
    witnesses.extend(of_metadata.filter_map(|note| note.instance));
    witnesses.sort();
    witnesses.dedup();
    witnesses
}

/// Whether the listener, which may be the witness itself, must know by `now` what the witness can see.
pub fn is_heard(
    journal: &Journal,
    loss: &Event,
    witness: usize,
    listener: usize,
    now: Time,
) -> bool {
    let deadline = followed_by(journal, loss.time.at);
    let has_told_all = deadline < now.at && runs_until(journal, witness, deadline);
    (listener == witness || has_told_all)
        && can_see(
            journal,
            loss,
            witness,
            now.min(Time {
                at: deadline,
                ..Time::END
            }),
        )
}

pub fn runs_until(journal: &Journal, instance: usize, time: Millis) -> bool {
    let stopped = journal.instances[instance].stopped;
    stopped.is_none_or(|stopped| time < stopped.at)
}

/// Others, which saw nothing, can write over the signs of a loss before the witness looks.
pub fn can_see(journal: &Journal, loss: &Event, witness: usize, looks_by: Time) -> bool {
    let is_in_time = |time: Time| loss.time < time && time < looks_by;
    let notes = journal.notes.iter();
    let notes_of_others =
        notes.filter(|note| note.instance != Some(witness) && is_in_time(note.time));
    let is_known_to_witness = |order| {
        let mut exchanges = journal.exchanges.iter();
        exchanges.any(|it| it.order == order && it.instance == witness && it.sent < loss.time)
    };
    let rewrites_a_key = |exchange: &Exchange| {
        let mut writes = exchange.trips.iter().filter(|trip| trip.written.is_some());
        exchange.instance != witness
            && loss
                .shard
                .is_some_and(|shard| is_about_a_key(journal, exchange, shard))
            && writes.any(|trip| is_in_time(trip.time))
            && is_known_to_witness(exchange.order)
    };
    // One that allows the loss of plain keys does not keep them in mind.
    !journal.instances[witness].choices.allow_key_loss
        && notes_of_others.count() <= 1
        && !journal.exchanges.iter().any(rewrites_a_key)
}

fn is_about_a_key(journal: &Journal, exchange: &Exchange, shard: usize) -> bool {
    let order = &journal.orders[exchange.order];
    order.kind != Kind::Token && order.shard == shard
}
