//! The history of a run, and the rules that it must follow.
//!
//! The simulator applies all the rules. The checker that runs on real Redis shares the history and
//! the rules about [`answers`].

pub mod answers;
mod findings;
mod history;
pub mod loads;
mod parts;
#[cfg(test)]
mod story;

pub use self::findings::{Counts, Findings, Rule, Violation};
pub use self::history::*;
