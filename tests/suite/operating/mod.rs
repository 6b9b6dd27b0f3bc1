//! An ordinary week of operations: what an operator runs, and is told.

mod advice;
mod check;
mod messages;
mod resume;
