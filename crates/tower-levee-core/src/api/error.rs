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

/// An invalidation that is not known to hold on every instance, or whose argument is at fault.
#[derive(Clone, Debug)]
pub struct InvalidateError(Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Queued,
    ShutDown,
    Unacknowledged,
    BadArgument(&'static str),
}

impl InvalidateError {
    pub(crate) const QUEUED: Self = Self(Kind::Queued);
    pub(crate) const SHUT_DOWN: Self = Self(Kind::ShutDown);
    pub(crate) const UNACKNOWLEDGED: Self = Self(Kind::Unacknowledged);

    pub(crate) fn bad_argument(problem: &'static str) -> Self {
        Self(Kind::BadArgument(problem))
    }

    /// Whether the tag or path cannot match what was meant, so that trying again is of no use.
    pub fn is_bad_argument(&self) -> bool {
        matches!(self.0, Kind::BadArgument(_))
    }

    /// Whether Redis could not be reached, and this instance will send it when Redis is back.
    pub fn is_queued(&self) -> bool {
        self.0 == Kind::Queued
    }

    /// Whether Redis has it, but an instance had not acknowledged it after 5 s. That instance
    /// follows within its memory TTL.
    pub fn is_unacknowledged(&self) -> bool {
        self.0 == Kind::Unacknowledged
    }
}

impl fmt::Display for InvalidateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::Queued => "Redis is away or refuses it: the invalidation holds on this instance and is queued for the fleet",
            Kind::ShutDown => "the cache was shut down before the invalidation reached Redis",
            Kind::Unacknowledged => "Redis has the invalidation, but not every instance acknowledged it within 5 s",
            Kind::BadArgument(problem) => problem,
        })
    }
}

impl Error for InvalidateError {}
