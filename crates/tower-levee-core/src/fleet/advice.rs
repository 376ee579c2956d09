//! Mistakes in a Redis setup that an operator can mend. Each is logged once, with its remedy.

use super::heartbeat::SILENT;
use crate::redis::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mistake {
    Credentials,
    Channels,
    Permissions,
    NoEviction,
    TooOld,
}

impl Mistake {
    /// The mistake behind a failed attempt to connect.
    pub fn behind(fault: &Fault) -> Option<Self> {
        let any = |texts: &[&str]| texts.iter().any(|text| fault.mentions(text));
        if any(&["WRONGPASS", "NOAUTH", "invalid password"]) {
            Some(Self::Credentials)
        } else if any(&["channel", SILENT]) {
            Some(Self::Channels)
        } else if any(&["NOPERM", "ACL", "The user executing the script"]) {
            Some(Self::Permissions)
        } else {
            any(&["near '#'"]).then_some(Self::TooOld)
        }
    }

    /// The mistake that the server's `INFO memory` shows.
    pub fn in_memory_info(info: &[u8]) -> Option<Self> {
        String::from_utf8_lossy(info)
            .contains("maxmemory_policy:noeviction")
            .then_some(Self::NoEviction)
    }

    fn remedy(self, prefix: &str) -> String {
        match self {
            Self::Credentials => "Redis rejects the credentials: check the user name and password in the URL".into(),
            Self::Channels => format!("Redis denies the bus its channels: add `&{prefix}*` to the user's ACL"),
            Self::Permissions => format!("Redis denies a key or command: give the user `~{prefix}*` and the commands that the manual lists"),
            Self::NoEviction => "Redis has `maxmemory-policy noeviction` and will refuse entries when it is full: set `maxmemory` and `maxmemory-policy allkeys-lru`".into(),
            Self::TooOld => "Redis cannot run the scripts: upgrade to Redis 7.0 or later".into(),
        }
    }
}

#[derive(Default)]
pub(super) struct Advice {
    given: Vec<Mistake>,
}

impl Advice {
    pub fn give(&mut self, mistake: Mistake, namespace: &str, prefix: &str) {
        if !self.given.contains(&mistake) {
            self.given.push(mistake);
            tracing::warn!(cache = namespace, "{}", mistake.remedy(prefix));
        }
    }
}
