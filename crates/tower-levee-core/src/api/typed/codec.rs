//! How a typed value becomes bytes in Redis.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Turns values into bytes for Redis, and back.
///
/// A format that leaves out field names can read one struct's bytes as another's. With such a
/// format, raise the [`version`](crate::TypedCache::version) whenever the type changes.
pub trait Codec<T>: Send + Sync + 'static {
    /// On an error the value is served but not stored.
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError>;

    /// An error is a miss.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;
}

/// The default codec: MessagePack with field names. Reordered fields are read correctly, and a
/// struct that no longer fits is a miss.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessagePack;

impl<T: Serialize + DeserializeOwned> Codec<T> for MessagePack {
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(rmp_serde::to_vec_named(value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(rmp_serde::from_slice(bytes)?)
    }
}
