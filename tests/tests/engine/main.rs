//! The engine's promises on one Redis and on none: one load for a fleet, refreshes, lifetimes,
//! limits and outages.

mod build;
mod corruption;
mod leaders;
mod lifecycle;
mod lifetimes;
mod limit;
mod memory;
mod outage;
mod outcomes;
mod processes;
mod refresh;
mod renewal;
mod stale;
mod stampede;
mod supervision;

/// The program that does the jobs which need a process of their own.
const CHILD: &str = env!("CARGO_BIN_EXE_measure");
