//! Making a response: from the origin's, which may become an entry, or from an entry.

pub(super) mod draft;
pub(super) mod narrow;
pub(super) mod policy;
pub(super) mod replay;
pub(super) mod reply;
mod stamp;

pub(crate) use self::stamp::Stamp;
