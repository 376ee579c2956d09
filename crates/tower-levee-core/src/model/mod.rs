//! What the cache holds, and the rules for it. Nothing here does I/O or reads a clock.

mod entry;
mod freshness;
mod key;
mod lifetime;
mod tag;

pub use self::entry::AnyValue;
pub(crate) use self::entry::{Entry, EntryMeta, Upkeep};
pub(crate) use self::freshness::may_serve;
pub use self::freshness::{Freshness, Source};
pub(crate) use self::key::Digest;
pub use self::key::{Key, KeyBuf, KeyName};
pub use self::lifetime::Lifetime;
pub(crate) use self::lifetime::{backoff, jittered};
pub(crate) use self::tag::Tags;
pub use self::tag::{MAX_TAG_LEN, MAX_TAGS, Tag, Token, Tokens};
