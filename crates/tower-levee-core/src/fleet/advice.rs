//! Mistakes in a Redis setup that an operator can mend. Each is logged once, with its remedy.

use crate::redis::Fault;

pub(super) const SILENT: &str = "no message arrives on the subscribed channels";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Mistake {
    Credentials,
    Channels,
    Permissions,
    Silence,
    NoEviction,
    TooOld,
}

impl Mistake {
    /// The mistake behind a failed command or attempt to connect.
    pub fn behind(fault: &Fault) -> Option<Self> {
        let any = |texts: &[&str]| texts.iter().any(|text| fault.mentions(text));
        if any(&["WRONGPASS", "NOAUTH", "invalid password"]) {
            Some(Self::Credentials)
        } else if any(&["NOPERM", "ACL", "The user executing the script"]) {
            Some(if any(&["channel"]) { Self::Channels } else { Self::Permissions })
        } else if fault.is("OOM") {
            Some(Self::NoEviction)
        } else if any(&[SILENT]) {
            Some(Self::Silence)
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

    pub fn remedy(self, prefix: &str) -> String {
        match self {
            Self::Credentials => "Redis rejects the credentials: check the user name and password in the URL".into(),
            Self::Channels => format!("Redis denies the bus its channels: add `&{prefix}*` to the user's ACL"),
            Self::Permissions => format!("Redis denies a key or command: give the user `~{prefix}*` and the commands that docs/redis.md lists"),
            Self::Silence => "Redis takes commands but delivers no messages: check that the user may `SUBSCRIBE`, that Redis is not full, and that any proxy passes pub/sub".into(),
            Self::NoEviction => "Redis has `maxmemory-policy noeviction` and will refuse entries when it is full: set `maxmemory` and `maxmemory-policy allkeys-lru`".into(),
            Self::TooOld => "Redis cannot run the scripts: upgrade to Redis 7.0 or later".into(),
        }
    }
}
