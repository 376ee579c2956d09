//! The shared tier: what the engine needs of it, the state of the connection, and the entry format.

mod breaker;
pub mod contract;
mod control;
mod fault;
pub(crate) mod format;
mod link;
mod mailbox;
mod message;
pub(crate) mod redis;
mod session;

pub(crate) use self::{
    breaker::Breaker, contract::*, format::Record, link::Link, session::Session,
};
pub use self::{control::Control, fault::Fault, format::Stamp, message::*};
