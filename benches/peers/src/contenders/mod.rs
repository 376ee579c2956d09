//! Who is measured, and how each is configured.

mod floor;
mod hitbox;
mod levee;
mod memory_only;
mod tower_http_cache;

use std::fmt;

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::instance::{Caller, Instance};
use crate::workload::{MAX_KEYS, Origin};

/// Leaves every memory tier room for all the keys.
const CAPACITY: usize = 2 * MAX_KEYS;

/// A column of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Contender {
    /// No cache: a ready response, a bare GET, or the inner service alone.
    Floor,
    /// Default settings, with Redis attached.
    TowerLevee,
    /// Memory and Redis, with a policy trimmed for speed.
    TowerHttpCache,
    /// The same, with its default policy.
    TowerHttpCacheUntuned,
    /// moka and Redis, with bincode.
    Hitbox,
    /// Memory only.
    AxumResponseCache,
    /// Memory only.
    TowerResilienceCache,
}

/// The way that a row's requests are meant to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// A hit in the memory tier.
    Memory,
    /// A hit in Redis.
    Redis,
    /// Past the cache, because of a cookie.
    Bypass,
}

impl Contender {
    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Floor | Self::TowerLevee)
    }

    pub(crate) fn is_two_tier_peer(self) -> bool {
        matches!(self, Self::TowerHttpCache | Self::TowerHttpCacheUntuned | Self::Hitbox)
    }

    /// No peer looks at cookies by default, so none has a bypass to time.
    pub(crate) fn supports(self, way: Way) -> bool {
        !self.is_peer() || way == Way::Memory || (way == Way::Redis && self.is_two_tier_peer())
    }

    /// Starts an instance with nothing in memory, connected to the Redis at `url` if it uses one.
    pub(crate) async fn start(self, way: Way, origin: &Origin, url: &str) -> Result<Instance> {
        match (self, way) {
            _ if !self.supports(way) => bail!("{self} has no {way:?} path"),
            (Self::Floor, Way::Memory) => Ok(floor::ready_response(origin)),
            (Self::Floor, Way::Redis) => floor::bare_get(origin, url).await,
            (Self::Floor, Way::Bypass) => {
                let caller = Caller::with_cookie(origin.clone());
                Ok(Instance::from_caller(origin, caller))
            }
            (Self::TowerLevee, _) => levee::start(way, origin, url).await,
            (Self::TowerHttpCache, _) => tower_http_cache::tuned(way, origin, url).await,
            (Self::TowerHttpCacheUntuned, _) => tower_http_cache::untuned(way, origin, url).await,
            (Self::Hitbox, _) => hitbox::start(origin, url).await,
            (Self::AxumResponseCache, _) => Ok(memory_only::axum_response_cache(origin)),
            (Self::TowerResilienceCache, _) => memory_only::tower_resilience_cache(origin),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
