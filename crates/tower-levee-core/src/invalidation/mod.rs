//! Purges: how one reaches this instance's memory, Redis and the other instances.
//!
//! A purge starts in `purges.rs`. Other instances hear of it in `membership.rs`, check its number
//! in `bus.rs`, note it in their `ledger.rs`, and acknowledge it, which `awaited_acks.rs` waits for.
//! `validator.rs` keeps purged entries that are still in Redis from being read.

mod awaited_acks;
mod backlog;
mod bus;
mod heartbeat;
mod in_progress;
mod journal;
mod ledger;
mod membership;
mod owed_acks;
mod purges;
mod recovery;
mod unsent;
mod validator;

#[cfg(feature = "fuzzing")]
pub(crate) use self::bus::Bus;
pub(crate) use self::ledger::Ledger;
pub(crate) use self::membership::Membership;
pub(crate) use self::purges::Purges;
pub(crate) use self::validator::{Reading, Validator, Validity, Wanted};
