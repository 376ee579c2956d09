//! Who is measured, and how each is configured.

mod floor;
mod hitbox;
pub(crate) mod levee;
mod memory_only;
mod tower_http_cache;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::instance::{Caller, Instance};
use crate::workload::{MAX_KEYS, Origin};

/// Leaves every memory tier room for all the keys.
const CAPACITY: usize = 2 * MAX_KEYS;

/// The longest that an instance of a fleet may go on serving what has been removed from Redis.
///
/// No peer tells its other instances of a removal, and each has one TTL for both tiers. A TTL this
/// short would send most requests to the origin, so a wrapper shortens it for memory alone.
pub(crate) const STALENESS: Duration = Duration::from_secs(3);

/// What every instance of a fleet is held to.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// The memory tier's budget, in bytes.
    pub(crate) memory: u64,
    pub(crate) body_len: usize,
    /// How long the origin takes.
    pub(crate) load_time: Duration,
}

/// A column of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Contender {
    /// No cache: a ready response, a bare GET, or the inner service alone.
    Floor,
    /// Default settings, with Redis attached.
    TowerLevee,
    /// The same, with a call for each key of a batch.
    TowerLeveeJoined,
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
    /// Hits in Redis for many values at once, without HTTP.
    Batch,
}

impl Contender {
    /// Those that can [join a fleet](Self::join_fleet).
    pub(crate) const FLEETS: [Self; 3] = [Self::TowerLevee, Self::TowerHttpCache, Self::Hitbox];

    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Floor | Self::TowerLevee | Self::TowerLeveeJoined)
    }

    pub(crate) fn is_two_tier_peer(self) -> bool {
        matches!(self, Self::TowerHttpCache | Self::TowerHttpCacheUntuned | Self::Hitbox)
    }

    /// No peer looks at cookies by default, so none has a bypass to time.
    pub(crate) fn supports(self, way: Way) -> bool {
        match (self, way) {
            (Self::TowerLevee, _) | (Self::TowerLeveeJoined, Way::Batch) => true,
            (Self::TowerLeveeJoined, _) | (_, Way::Batch) => false,
            (Self::Floor, _) | (_, Way::Memory) => true,
            (_, Way::Redis) => self.is_two_tier_peer(),
            (_, Way::Bypass) => false,
        }
    }

    /// Starts an instance with nothing in memory, connected to the Redis at `url` if it uses one.
    pub(crate) async fn start(self, way: Way, origin: &Origin, url: &str) -> Result<Instance> {
        match (self, way) {
            _ if !self.supports(way) => bail!("{self} has no {way:?} path"),
            (Self::TowerLeveeJoined, _) | (_, Way::Batch) => bail!("a batch has no HTTP service"),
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

    /// Starts an instance with both tiers, set up as well as it can be within `terms`.
    pub(crate) async fn join_fleet(
        self,
        terms: Terms,
        origin: &Origin,
        url: &str,
    ) -> Result<Instance> {
        match self {
            Self::TowerLevee => levee::join_fleet(terms, origin, url).await,
            Self::TowerHttpCache => tower_http_cache::join_fleet(terms, origin, url).await,
            Self::Hitbox => hitbox::join_fleet(terms, origin, url).await,
            _ => bail!("{self} has no set-up for a fleet"),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
