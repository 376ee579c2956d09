//! What an instance takes from its surroundings: time, chance, tasks and threads.
//!
//! No other code reads a clock, draws a random number or starts a task, so the simulator can
//! replace all three.

mod clock;
mod lifecycle;
mod random;
pub(crate) mod stripe;
mod tasks;
mod to_end;

pub(crate) use self::clock::AtomicTime;
pub use self::clock::{Clock, Time};
pub(crate) use self::lifecycle::Lifecycle;
pub(crate) use self::random::Random;
pub use self::tasks::Executor;
pub(crate) use self::tasks::{Tasks, supervise};
pub(crate) use self::to_end::ToEnd;
