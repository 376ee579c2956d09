//! Purges: how one reaches this instance's memory, Redis and the other instances.
//!
//! A purge starts in `purges.rs`. Other instances hear of it in `membership.rs`, check its number
//! in `bus.rs`, and note it in their `ledger.rs`.

mod bus;
mod in_progress;
mod ledger;
mod membership;
mod purges;
mod unsent;

#[cfg(feature = "fuzzing")]
pub(crate) use self::bus::Bus;
pub(crate) use self::ledger::Ledger;
pub(crate) use self::membership::Membership;
pub(crate) use self::purges::Purges;
