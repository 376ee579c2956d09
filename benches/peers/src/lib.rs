//! Measures tower-levee beside other tower caches. `benches/compare` runs it.
//!
//! Each [`Row`] times every [`Contender`] on one workload. The contenders take turns in short
//! rounds, so that noise falls on all of them alike, and a figure is the median of its rounds.
//! [`trace`] measures whole fleets instead.

mod bodies;
mod contenders;
mod cores;
mod instance;
mod json;
mod program;
mod report;
mod rows;
mod server;
mod targets;
pub mod trace;
mod workload;

pub use contenders::Contender;
pub use report::Report;
pub use rows::{Bench, Figures, Row};
