//! The path of every POST: admit, read, parse, ask the ledger.

use std::panic::AssertUnwindSafe;

use axum::extract::Request;
use futures_util::FutureExt;

use super::{App, OverLimit, codes, command::Command, problem::Problem, reply::Reply, routes::Route};

pub async fn answer(app: &App, route: &Route, request: Request) -> Result<Reply, Problem> {
    let (head, body) = request.into_parts();
    if head.extensions.get::<OverLimit>().is_some() {
        return Err(codes::OVERLOADED.into());
    }
    let tenant = app.clients.admit(&head.headers, route.verb)?;
    if head.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Problem::invalid("A query string is not read. Put every field in the JSON body."));
    }
    let mut body = app.bodies.read(&head.headers, body).await?;
    drop(head);
    // The share of the budget lives on, for the result that was copied out.
    let command = Command::parse(&std::mem::take(&mut body.bytes), route, tenant, &app.settings.fields)?;
    without_panics(run(app, &command)).await.map_err(|problem| problem.with_attempt(command.attempt_made_here()))
}

async fn run(app: &App, command: &Command<'_>) -> Result<Reply, Problem> {
    match command {
        Command::Issue { space, ttl_seconds, max_live } => {
            let (token, expires_at) = app.ledger.issue(space, *ttl_seconds, *max_live).await?;
            Ok(Reply::issued(token, expires_at))
        }
        Command::Run { identity, call, wait, .. } => Ok(app.ledger.run(identity, call, *wait).await?.into()),
    }
}

pub fn without_panics(
    work: impl Future<Output = Result<Reply, Problem>>,
) -> impl Future<Output = Result<Reply, Problem>> {
    AssertUnwindSafe(work).catch_unwind().map(|outcome| outcome.unwrap_or_else(|_| Err(Problem::panicked())))
}
