//! The shared tier: what the engine needs of it, the state of the connection, and the entry format.

mod breaker;
pub mod contract;
mod fault;
pub(crate) mod format;
mod lease_waiters;
mod link;
mod message;
pub(crate) mod redis;
mod session;

pub(crate) use self::breaker::Breaker;
pub(crate) use self::contract::*;
pub use self::fault::Fault;
pub(crate) use self::format::Record;
pub use self::format::Stamp;
pub(crate) use self::link::Link;
pub use self::message::{Announcement, Message, Outcome, Position};
pub(crate) use self::session::Session;
