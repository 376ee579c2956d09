//! A model of Redis, and of the network between it and the instances.
//!
//! A `Link` is what an instance connects through. Each step of its `Remote` travels over the
//! `network` to a `server`, which does what the Lua script of that step does. The contract tests in
//! `tests/tests/contract` hold the model and real Redis to the same behaviour.

mod conditions;
mod control;
mod network;
mod remote;
mod server;
mod table;

pub use self::conditions::{Disturbance, Lanes};
pub use self::control::{Link, Model, Successor};
pub use self::remote::BUS_SHARD;
pub use self::server::Snapshot;
