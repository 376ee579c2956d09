//! Typed values: kept decoded in memory, and encoded in Redis.

mod cache;
mod cached;
mod codec;
mod encoder;
mod error;
mod inline;
mod load;
mod lookup;
mod many;
mod reason;
#[cfg(feature = "axum")]
mod response;
mod vocabulary;

pub use self::cache::TypedCache;
pub use self::cached::Cached;
pub use self::codec::{BoxError, Codec, MessagePack};
pub use self::error::{LoadError, SetError};
pub(super) use self::inline::Caller;
pub(super) use self::load::Loader;
pub use self::lookup::Lookup;
pub(super) use self::lookup::{ValueName, by_defaults, look_up};
pub use self::many::MAX_BATCH;
pub(super) use self::reason::meter;
