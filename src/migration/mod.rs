//! `idemtoken migrate`: copies all that one store holds to another, and then reads both again to compare.
//! It only ever adds to the target, so it can be run again.

mod item;
mod tally;

use futures_util::{StreamExt, TryStreamExt, stream};

use self::{
    item::{Item, Pass},
    tally::Tally,
};
use crate::store::{Scan, Store, StoreError};

/// Enough to fill the stores' batches.
const AT_ONCE: usize = 256;
const LABELS_IN_A_READ: usize = 4096;

pub async fn migrate(source: &Store, target: &Store) -> Result<(), String> {
    let stopped = |error: StoreError| format!("the migration stopped, and can be run again: {error}");
    let copied = walk(source, target, Pass::Copy).await.map_err(stopped)?;
    println!("copied: {copied}");
    if copied.is_empty() {
        return Err("the source holds nothing; check store.url and store.key_prefix".into());
    }
    let verified = walk(source, target, Pass::Verify).await.map_err(stopped)?;
    println!("verified: {verified}");
    verified.verdict()?;

    let (open, listed) = (verified.open_grants(), target.count_listed().await.map_err(stopped)?);
    if listed < open {
        return Err(format!(
            "the target lists {listed} open grants, and the source has {open}; run the migration again"
        ));
    }
    println!("ok: the target has all that the source has, and the source is unchanged");
    Ok(())
}

async fn walk(source: &Store, target: &Store, pass: Pass) -> Result<Tally, StoreError> {
    let mut tally = Tally::new(pass);
    let mut scan = Scan::default();
    while !scan.is_done {
        let contents = source.scan(&mut scan).await?;
        carry(contents.into_iter().map(Item::Content), source, target, &mut tally).await?;
    }
    // After the records, since a label is listed only beside its record.
    let mut after = None;
    loop {
        let entries = source.listed(after.as_ref(), LABELS_IN_A_READ).await?;
        let Some(last) = entries.last() else { return Ok(tally) };
        after = Some(last.clone());
        carry(entries.into_iter().map(Item::OpenGrant), source, target, &mut tally).await?;
    }
}

/// Both stages keep their order, so an owner's tokens reach the target oldest first.
async fn carry(
    items: impl Iterator<Item = Item>,
    source: &Store,
    target: &Store,
    tally: &mut Tally,
) -> Result<(), StoreError> {
    let pass = tally.pass;
    let read = stream::iter(items).map(|item| item.read(source)).buffered(AT_ONCE);
    let mut fates = read.map_ok(|found| found.bring_to(target, pass)).try_buffered(AT_ONCE);
    while let Some((kind, fate)) = fates.try_next().await? {
        tally.count(kind, fate);
    }
    Ok(())
}
