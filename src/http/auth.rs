//! The extractors that let a caller in. Each is named for the least role that it takes.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};

use super::{admission::Arrival, api_keys::Caller, app::App, codes, problem::Problem};
use crate::settings::Role;

pub struct Issuer(pub Caller);
pub struct Full(pub Caller);
pub struct Admin(pub Caller);

impl FromRequestParts<Arc<App>> for Issuer {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        admit(head, app, Role::Issuer).map(Self)
    }
}

impl FromRequestParts<Arc<App>> for Full {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        admit(head, app, Role::Full).map(Self)
    }
}

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        admit(head, app, Role::Admin).map(Self)
    }
}

fn admit(head: &Parts, app: &App, least_role: Role) -> Result<Caller, Problem> {
    let arrival: &Arrival = head.extensions.get().ok_or(codes::INTERNAL)?;
    let caller = app.clients.admit(&head.headers, arrival, least_role)?;
    if arrival.connection.admit() {
        Ok(caller)
    } else {
        Err(codes::OVERLOADED.into())
    }
}
