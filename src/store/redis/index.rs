//! Reads the index of open grants. It is a sorted set of index keys by the time of the grant. A Cluster has
//! one for each slot, since it must move together with its records.

use deadpool_redis::redis::{self, Cmd};

use super::{
    routes::{Routes, SLOTS_IN_A_TRIP},
    slot_index::{count_and_tidy, slots_to_read},
};
use crate::store::{IndexEntry, Millis, StoreError, Wanted};

type Entries = Vec<(Vec<u8>, f64)>;

pub async fn count(routes: &Routes) -> Result<u64, StoreError> {
    if !routes.config.is_cluster {
        return Ok(routes.index_sizes(&[0]).await?[0]);
    }
    let mut count = 0;
    for server in routes.primaries()? {
        count += count_and_tidy(routes, &server).await?;
    }
    Ok(count)
}

/// Each page has to ask every slot. So it leaves out what is not wanted, and a search takes one pass.
pub async fn list(
    routes: &Routes,
    after: Option<&IndexEntry>,
    limit: usize,
    wanted: Wanted<'_>,
) -> Result<Vec<IndexEntry>, StoreError> {
    let mut oldest: Vec<IndexEntry> = Vec::new();
    for slots in slots_to_read(routes).await?.chunks(SLOTS_IN_A_TRIP) {
        let from = after.map_or("-inf".into(), |after| format!("({}", after.since));
        // Once the page is full, nothing younger than its last entry can get in.
        let until = oldest
            .get(limit - 1)
            .map_or("+inf".into(), |last| last.since.to_string());
        let mut found: Vec<Entries> = routes
            .ask_each(slots, |key| range(key, &from, &until, limit as i64))
            .await?;
        if let Some(after) = after {
            let same_moment = after.since.to_string();
            found.extend(
                routes
                    .ask_each::<Entries>(slots, |key| range(key, &same_moment, &same_moment, -1))
                    .await?,
            );
        }
        for of_one_slot in found {
            // A slot that may have more keeps all of its entries, so that the page ends before those that were not read.
            let may_have_more = of_one_slot.len() >= limit;
            let entries = of_one_slot
                .into_iter()
                .map(|(index_key, since)| IndexEntry {
                    since: since as Millis,
                    index_key,
                });
            oldest.extend(entries.filter(|it| Some(it) > after && (may_have_more || wanted(it))));
        }
        oldest.sort();
        oldest.truncate(limit);
    }
    Ok(oldest)
}

fn range(key: &str, from: &str, until: &str, limit: i64) -> Cmd {
    let mut command = redis::cmd("ZRANGE");
    command
        .arg(key)
        .arg(from)
        .arg(until)
        .arg("BYSCORE")
        .arg("LIMIT")
        .arg(0)
        .arg(limit)
        .arg("WITHSCORES");
    command
}
