//! The path of every POST: admit, read, parse, ask the ledger.

use axum::{
    body::{Bytes, HttpBody},
    http::Request,
};
use tracing::warn;

use super::{
    App,
    bodies::{Held, is_labelled_json},
    incoming::command::Command,
    observe::without_panics,
    outgoing::{codes, problem::Problem, reply::Reply},
    routes::{Route, Verb},
};

pub async fn answer(
    app: &App,
    route: &Route,
    request: Request<impl HttpBody<Data = Bytes>>,
    take_seat: impl Fn() -> bool,
) -> Result<Reply, Problem> {
    let (head, body) = request.into_parts();
    let caller = app.clients.admit(&head.headers, route)?;
    if !take_seat() {
        return Err(codes::OVERLOADED.into());
    }
    if head.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Problem::invalid(
            "A query string is not read. Put every field in the JSON body.",
        ));
    }
    let act = match route.verb {
        Verb::Override => Some("override"),
        Verb::Complete | Verb::Release if caller.is_operator(&head.headers) => {
            Some("settled by an admin")
        }
        _ => None,
    };
    let is_json = is_labelled_json(&head.headers);
    // The head pins the connection's read buffer, so a slow body would need a second one.
    drop(head);
    // The body's share of the budget is kept until the call ends, since the command has a copy of the result.
    let Held {
        bytes,
        share: _share,
    } = app.bodies.read(is_json, body).await?;
    let command = Command::parse(&bytes, route, &caller.tenant, &app.settings.fields)?;
    drop(bytes);
    // A panic is caught here too, so that its reply can carry the attempt.
    let answered = without_panics(run(app, &command)).await;
    if let Some(act) = act {
        let outcome = answered
            .as_ref()
            .map_or_else(Problem::code, |reply| reply.outcome);
        warn!(
            client = caller.name.as_str(),
            route = route.path,
            outcome,
            "{act}"
        );
    }
    answered.map_err(|problem| problem.with_attempt(command.attempt_made_here()))
}

async fn run(app: &App, command: &Command<'_>) -> Result<Reply, Problem> {
    match command {
        Command::Issue {
            space,
            ttl_seconds,
            max_live,
        } => {
            let (token, expires_at) = app.ledger.issue(space, *ttl_seconds, *max_live).await?;
            Ok(Reply::issued(token, expires_at))
        }
        Command::Run {
            identity,
            call,
            wait,
        } => Ok(app.ledger.run(identity, call, *wait).await?.into()),
        // Boxed, so that other calls do not carry its state.
        Command::List(query) => Ok(Box::pin(app.ledger.list(query)).await?.into()),
    }
}
