//! Typed values: kept decoded in memory, and encoded in Redis.

mod cache;
mod cached;
mod codec;
mod error;
mod load;
mod lookup;

pub use self::cache::TypedCache;
pub use self::cached::Cached;
pub use self::codec::{BoxError, Codec, MessagePack};
pub use self::error::{LoadError, SetError};
pub(super) use self::load::meter;
pub use self::lookup::Lookup;
pub(super) use self::lookup::{ValueName, fixed, look_up};
