//! The engine of [tower-levee](https://docs.rs/tower-levee). Depend on that crate instead: it
//! re-exports all that a program needs and adds the layers.
//!
//! To learn how the engine works, start at `fetch` in `engine/fetch.rs`, which is a request's
//! whole way from memory to the origin.

mod builder;
mod cache;
mod clock;
mod config;
mod engine;
mod entry;
mod error;
mod fleet;
mod flight;
pub mod front_end;
mod key;
mod ledger;
mod lifetime;
mod load;
mod memory;
mod origin;
mod passes;
mod policy;
mod redis;
#[cfg(feature = "settings")]
mod settings;
mod stripe;
mod tag;
mod telemetry;
mod typed;

pub use builder::CacheBuilder;
pub use cache::Cache;
pub use clock::Clock;
pub use error::{BuildError, InvalidateError};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use fleet::fuzzing;
pub use policy::CachePolicy;
#[cfg(feature = "tls")]
pub use redis::RedisTls;
pub use redis::fred;
#[cfg(feature = "settings")]
pub use settings::Settings;
pub use tag::{MAX_TAG_LEN, MAX_TAGS};
pub use telemetry::{Connection, Health, LayerStats, Stats};
pub use typed::{BoxError, Cached, Codec, LoadError, MessagePack, SetError, TypedCache};
