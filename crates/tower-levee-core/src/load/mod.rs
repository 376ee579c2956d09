//! Loads: who runs one, how many run at once, and how one ends.

mod contract;
mod flight;
mod hit_for_pass;
mod lease;
mod run;
mod scope;
mod slots;

pub use self::contract::{
    Answer, Audience, Decode, Encode, Fill, Hit, Load, LoadContext, Refusal, Verdict,
};
pub(crate) use self::flight::{Flight, Flights, Role};
pub(crate) use self::hit_for_pass::HitForPass;
pub(crate) use self::lease::{LeaseAttempt, Leases, WritePermit};
pub(crate) use self::run::{LoadStart, Loaded, OwnReply, PendingStore, Query, run, run_uncached};
pub(crate) use self::scope::Scope;
pub(crate) use self::slots::{OriginSlots, Slot};
