//! What the test suites share. Each suite is a folder under `tests/`.

pub mod checker;
pub mod fleet;
pub mod process;
pub mod site;
pub mod web;
