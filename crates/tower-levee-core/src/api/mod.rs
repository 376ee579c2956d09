//! What a program, or a layer, calls.

mod builder;
mod cache;
mod error;
mod fleet;
pub mod front_end;
mod operate;
mod policy;
#[cfg(feature = "settings")]
mod settings;
mod target;
mod typed;

pub use self::builder::CacheBuilder;
pub use self::cache::Cache;
pub use self::error::{BuildError, InvalidateError};
pub use self::fleet::Fleet;
pub use self::policy::CachePolicy;
#[cfg(feature = "settings")]
pub use self::settings::Settings;
pub use self::typed::{
    BoxError, Cached, Codec, LoadError, MAX_BATCH, MessagePack, SetError, TypedCache,
};
