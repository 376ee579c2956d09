//! The error of asking the fleet, or of switching it.

use std::error::Error;
use std::fmt;

/// The fleet could not be asked, or a switch is not known to hold on every instance.
///
/// The message never holds a password.
#[derive(Clone, Debug)]
pub struct FleetError(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Redis { cause: String, remedy: Option<String> },
    Unconfirmed,
}

impl FleetError {
    pub(crate) const UNCONFIRMED: Self = Self(Kind::Unconfirmed);

    pub(crate) fn redis(cause: impl ToString, remedy: Option<String>) -> Self {
        Self(Kind::Redis { cause: cause.to_string(), remedy })
    }

    /// Whether Redis has the switch, but an instance had not confirmed it after 5 s. That instance
    /// follows with its next heartbeat.
    pub fn is_unconfirmed(&self) -> bool {
        matches!(self.0, Kind::Unconfirmed)
    }

    /// What an operator can do about it, if that is known.
    pub fn remedy(&self) -> Option<&str> {
        match &self.0 {
            Kind::Redis { remedy, .. } => remedy.as_deref(),
            Kind::Unconfirmed => None,
        }
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Redis { cause, .. } => write!(f, "Redis is unavailable: {cause}"),
            Kind::Unconfirmed => {
                f.write_str("Redis has the switch, but not every instance confirmed it within 5 s")
            }
        }
    }
}

impl Error for FleetError {}
