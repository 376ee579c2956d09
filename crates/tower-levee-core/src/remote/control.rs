//! What an operator's tools need of a shared tier, besides what the engine does.
#![allow(missing_debug_implementations, reason = "users never meet this type")]

use super::contract::Step;
use super::message::{Letter, MemberId};
use crate::model::Switches;
use crate::telemetry::Check;

/// The steps behind the off switch, the questions to the fleet and the diagnosis.
pub trait Control: Send + Sync {
    /// Merges these settings into those that each heartbeat reads.
    fn merge_switches<'a>(&'a self, switches: &'a Switches) -> Step<'a, ()>;

    /// Publishes a letter that only this instance hears.
    fn post<'a>(&'a self, to: MemberId, letter: &'a Letter) -> Step<'a, ()>;

    /// Examines how the servers are set up.
    fn diagnose(&self) -> Step<'_, Vec<Check>>;
}
