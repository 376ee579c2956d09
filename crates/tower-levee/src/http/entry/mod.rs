//! A response as the cache holds it.

pub(super) mod format;
pub(super) mod statics;
mod stored;
mod walk;

pub(super) use self::format::Head;
pub(super) use self::stored::StoredResponse;
pub(super) use self::walk::VariantWalk;
