//! What the instances of a fleet share through Redis: entries, leases, tokens and the bus.

mod advice;
mod backlog;
mod breaker;
mod bus;
mod format;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod heartbeat;
mod lease;
mod link;
mod names;
mod purge;
mod read;
mod reader;
mod scripts;
mod slots;
mod state;
mod store;
mod supervisor;
mod sweep;
mod underway;
mod wakes;

pub(crate) use self::format::{Record, Stamp};
pub(crate) use self::lease::{Attempt, Fence};
pub(crate) use self::link::Link;
pub(crate) use self::read::{Reading, Remote};
pub(crate) use self::state::Fleet;
pub(crate) use self::store::Stored;
pub(crate) use self::wakes::Ending;
