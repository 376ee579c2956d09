//! The errors of building a cache and of invalidating.

use std::error::Error;
use std::fmt;

/// A setting that [`CacheBuilder::build`](crate::CacheBuilder::build) refused.
///
/// The message never holds a password.
#[derive(Clone, Debug)]
pub struct BuildError {
    setting: &'static str,
    problem: String,
}

impl BuildError {
    pub(crate) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// The name of the builder method whose value is wrong.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid cache setting `{}`: {}", self.setting, self.problem)
    }
}

impl Error for BuildError {}

/// An invalidation that holds on this instance but has not reached Redis.
#[derive(Clone, Debug)]
pub struct InvalidateError {
    queued: bool,
}

impl InvalidateError {
    pub(crate) fn new(queued: bool) -> Self {
        Self { queued }
    }

    /// Whether this instance will send it when Redis is back. Only a cache that has been shut
    /// down will not.
    pub fn is_queued(&self) -> bool {
        self.queued
    }
}

impl fmt::Display for InvalidateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.queued {
            "Redis is unreachable: the invalidation holds on this instance and is queued for the fleet"
        } else {
            "the cache was shut down before the invalidation reached Redis"
        })
    }
}

impl Error for InvalidateError {}
