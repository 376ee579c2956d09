//! The rules of HTTP caching, as functions of headers. Nothing here does I/O or reads a clock.

pub(super) mod bans;
pub(super) mod conditional;
pub(super) mod directives;
pub(super) mod encoding;
pub(crate) mod field;
pub(super) mod freshness;
pub(super) mod names;
pub(super) mod patterns;
pub(super) mod range;
pub(super) mod reason;
pub(super) mod revalidation;
pub(super) mod tags;
pub(super) mod trackers;
pub(super) mod vary;
