//! Talking to Redis. This folder is the only one that knows fred.
//!
//! fred's own recovery is switched off: no retries, no redirections, no reconnection. A client
//! that fails is dropped with all its queued commands, and the fleet's supervisor builds another.

mod client;
mod connection;
mod endpoint;
mod reply;
mod script;
mod sentinel;
mod tls;

/// The version of [fred](https://docs.rs/fred) whose configuration
/// [`CacheBuilder::redis_config`](crate::CacheBuilder::redis_config) takes.
pub use ::fred;

pub(crate) use self::client::Client;
pub(crate) use self::connection::{Connection, Message, Messages};
pub(crate) use self::endpoint::{Endpoint, FredBuilder};
pub(crate) use self::reply::{Fault, Reply};
pub(crate) use self::script::Script;
#[cfg(feature = "tls")]
pub use self::tls::RedisTls;
#[cfg(not(feature = "tls"))]
pub(crate) use self::tls::RedisTls;

/// The cluster slot of a key.
pub(crate) fn slot(key: &[u8]) -> u16 {
    fred::util::redis_keyslot(key)
}
