//! Exports the keys of each primary in turn.

use deadpool_redis::redis::{self, Cmd};

use super::{
    failure::Failure,
    keys,
    routes::{Routes, parse},
};
use crate::store::{
    Address, Content, Export, StoreError,
    entry::{TOKEN_EXPIRES_AT, VERSION},
};

/// The layout of an owner's live tokens is in lua/format.lua.
const LIVE_BYTES: usize = 22;

/// Slots must not move meanwhile: a key could go to a primary that has been exported already.
pub async fn next_page(routes: &Routes, export: &mut Export) -> Result<Vec<Content>, StoreError> {
    let primaries = routes.primaries()?;
    let server = primaries.get(export.part).ok_or(Failure::Migrating)?;
    let cursor = if export.after.is_empty() {
        b"0"
    } else {
        &export.after[..]
    };
    let mut step = redis::cmd("SCAN");
    step.arg(cursor)
        .arg("MATCH")
        .arg(keys::pattern(routes.key_prefix()))
        .arg("COUNT")
        .arg(1000);
    let (next, names): (Vec<u8>, Vec<Vec<u8>>) = routes.ask_once(server, step).await?;
    export.advance(Some(next).filter(|next| next != b"0"), primaries.len());

    let named: Vec<_> = names
        .iter()
        .filter_map(|name| Some((keys::parse(name, routes.key_prefix())?, name)))
        .collect();
    let look = |(_, name): &(_, &Vec<u8>)| {
        [
            Cmd::strlen(name),
            Cmd::getrange(name, 0, TOKEN_EXPIRES_AT.end as isize),
        ]
    };
    let looks = routes
        .ask_server(server, &named.iter().flat_map(look).collect::<Vec<_>>())
        .await?;

    let (mut contents, mut lists, mut list_reads) = (Vec::new(), Vec::new(), Vec::new());
    for ((address, name), [size, start]) in
        named.into_iter().zip(looks.as_chunks().0.iter().cloned())
    {
        if address.token.is_none() && is_token_list(&parse::<Vec<u8>>(start)?) {
            lists.push(address);
            list_reads.push(Cmd::get(name));
        } else {
            contents.push(Content::Record {
                address,
                bytes: parse(size)?,
            });
        }
    }
    for (address, list) in lists
        .into_iter()
        .zip(routes.ask_server(server, &list_reads).await?)
    {
        contents.extend(live_tokens(address, &parse::<Vec<u8>>(list)?));
    }
    Ok(contents)
}

/// Where a key's record has its zero `token_expires_at`, a list has the top of an expiry, which is never zero.
fn is_token_list(start: &[u8]) -> bool {
    start.first() == Some(&VERSION)
        && start
            .get(TOKEN_EXPIRES_AT)
            .is_some_and(|bytes| bytes.iter().any(|byte| *byte != 0))
}

fn live_tokens(owner: Address, list: &[u8]) -> impl Iterator<Item = Content> {
    list.get(1..)
        .unwrap_or_default()
        .chunks_exact(LIVE_BYTES)
        .filter_map(move |live| {
            Some(Content::LiveToken(Address {
                token: Some(*live.first_chunk()?),
                ..owner
            }))
        })
}
