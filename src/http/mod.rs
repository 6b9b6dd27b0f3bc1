//! The HTTP API: the only part that knows routes, fields and status codes. Start at [`routes`].

mod admin;
mod admission;
mod api_keys;
mod app;
mod auth;
mod budget;
mod checks;
mod codes;
mod fields;
mod json_body;
mod keys;
mod names;
mod observe;
mod openapi;
mod pages;
mod probes;
mod problem;
mod reply;
mod routes;
mod serve;
mod time;
mod tokens;

pub use api_keys::Clients;
pub use app::App;
pub use problem::Problem;
pub use serve::Server;
