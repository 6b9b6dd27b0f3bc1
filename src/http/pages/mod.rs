//! The pages for people.

pub mod console;
pub mod docs;
