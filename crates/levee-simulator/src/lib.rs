//! Runs fleets of real caches on a model of Redis, in virtual time, and checks that they keep their
//! promises. One seed decides all that happens, so any run can be repeated exactly.
//!
//! Start at [`simulate`]. `docs/testing.md` says what is drawn and checked, and how to add to it.

pub mod checks;
pub mod model;
mod random;
mod run;
mod scheduler;
mod summary;

pub use self::run::{Report, simulate};
pub use self::summary::{Summary, simulate_many};
