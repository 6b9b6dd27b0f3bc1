//! `idemtoken migrate`: copies all that one store holds to another, and then reads both again to compare.
//! It only ever adds to the target, so it can be run again. The target has a history of its own, so bound
//! tokens are void there, and only those with a holder or an outcome are copied.

mod item;
mod stopped;
mod tally;

use anyhow::{Context as _, bail};
use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::stopped::check_that_it_has_stopped;
use self::{
    item::Item,
    stopped::check_silent_since,
    tally::{Pass, Tally},
};
use crate::{
    ledger::{LossDetector, Record},
    store::{Action, Address, Entry, Export, Op, Outcome, Snapshot, Store, StoreError, Write},
};

/// Enough to fill the stores' batches.
const AT_ONCE: usize = 256;
/// Each is in memory a few times on its way.
const BYTES_AT_ONCE: usize = 8 << 20;
const ENTRIES_IN_A_READ: usize = 4096;

const STOPPED: &str = "the migration stopped, and can be run again";

/// Tells each step's outcome to `report`.
pub async fn migrate(
    from: &LossDetector,
    to: &LossDetector,
    report: impl Fn(String),
) -> anyhow::Result<()> {
    let (source, target) = (&**from.store(), &**to.store());
    if are_one_store(source, target).await.context(STOPPED)? {
        bail!("the target is the source itself, under another name");
    }
    let last_sign = from.sign_of_life().await.context(STOPPED)?;
    let copied = walk(source, target, Pass::Copy).await.context(STOPPED)?;
    report(format!("copied: {copied}"));
    if copied.is_empty() {
        bail!("the source holds nothing; check store.url and store.key_prefix");
    }
    let verified = walk(source, target, Pass::Verify).await.context(STOPPED)?;
    report(format!("verified: {verified}"));
    check_silent_since(&last_sign, from)
        .await
        .context(STOPPED)?;
    verified.verdict()?;

    let (open, listed) = (
        verified.open_grants(),
        target.count_open().await.context(STOPPED)?,
    );
    if listed < open {
        bail!(
            "the target lists {listed} open grants, and the source has {open}; run the migration again"
        );
    }
    to.begin_after_migration(from).await.context(STOPPED)?;
    report("ok: the target has all that the source has, and the source is unchanged".into());
    Ok(())
}

/// URLs cannot tell, so this writes a passing record to the target and looks for it in the source.
async fn are_one_store(source: &Store, target: &Store) -> Result<bool, StoreError> {
    let (address, revision) = (
        Address {
            owner: rand::random(),
            token: None,
        },
        rand::random(),
    );
    let write = Write {
        revision,
        body: Record::Cancelled.encode(None),
        keep: 60_000,
    };
    target
        .apply_unmetered(Op::new(address, Action::Insert(write)))
        .await?;
    let found = source
        .apply_unmetered(Op::new(address, Action::Peek))
        .await?
        .outcome;
    let expired = Entry {
        revision,
        written_at: 0,
        token_expires_at: None,
        body: Vec::new(),
    };
    target
        .apply_unmetered(Op::new(
            address,
            Action::Restore {
                over: Some(revision),
                entry: expired,
                expires_at: 1,
            },
        ))
        .await?;
    Ok(!matches!(found, Outcome::Found(Snapshot::Nothing)))
}

async fn walk(source: &Store, target: &Store, pass: Pass) -> Result<Tally, StoreError> {
    let mut tally = Tally::new(pass);
    let mut export = Export::default();
    while !export.is_done {
        let contents = source.export(&mut export).await?;
        carry(
            contents.into_iter().map(Item::Content),
            source,
            target,
            &mut tally,
        )
        .await?;
    }
    // After the records, since an index key is listed only beside its record.
    let mut after = None;
    loop {
        let entries = source.list_open(after.as_ref(), ENTRIES_IN_A_READ).await?;
        let Some(last) = entries.last() else {
            return Ok(tally);
        };
        after = Some(last.clone());
        carry(
            entries.into_iter().map(Item::OpenGrant),
            source,
            target,
            &mut tally,
        )
        .await?;
    }
}

/// Both stages keep their order, so an owner's tokens reach the target oldest first.
async fn carry(
    items: impl Iterator<Item = Item>,
    source: &Store,
    target: &Store,
    tally: &mut Tally,
) -> Result<(), StoreError> {
    let (pass, mut items) = (tally.pass, items.peekable());
    while items.peek().is_some() {
        let (mut load, mut bytes) = (Vec::new(), 0);
        while let Some(item) = items.next_if(|_| bytes < BYTES_AT_ONCE) {
            bytes += item.bytes();
            load.push(item);
        }
        let read = stream::iter(load)
            .map(|item| item.read(source, target))
            .buffered(AT_ONCE);
        let mut findings = read
            .map_ok(|read| read.bring_to(target, pass))
            .try_buffered(AT_ONCE);
        while let Some((kind, finding)) = findings.try_next().await? {
            tally.count(kind, finding);
        }
    }
    Ok(())
}
