//! What an operator can ask of an instance, and of its fleet.
//!
//! `inspect.rs` and `overview.rs` answer for this instance. To ask the fleet, `survey.rs` sends a
//! question to each member's own channel, where `questions.rs` answers it with those same functions.

mod error;
mod inspect;
mod merge;
mod overview;
mod questions;
mod reports;
mod survey;

pub use self::error::FleetError;
pub(crate) use self::inspect::{inspect, inspect_exactly};
pub(crate) use self::merge::{merge_entries, merge_top, merge_uncached};
pub(crate) use self::overview::{switched_off, top, uncached};
pub(crate) use self::questions::{Question, answer_continually};
pub use self::reports::*;
pub(crate) use self::survey::{connected, survey, switch};
