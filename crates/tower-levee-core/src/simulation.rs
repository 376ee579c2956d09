//! What the simulator and the contract tests need of the engine. Not a stable interface.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::sync::Arc;
use std::time::Duration;

use crate::api::{BuildError, Cache, CacheBuilder};
use crate::instance::Instance;
pub use crate::model::{KeyName, PurgeKind, Tag, Token, Tokens};
pub use crate::remote::contract::*;
pub use crate::remote::format::Blank;
use crate::remote::redis::RedisConnector;
pub use crate::remote::{Announcement, Fault, MemberId, Message, Outcome, Position, Stamp};
use crate::runtime::{Clock, Random};
pub use crate::runtime::{Executor, Time};

/// All that one simulated instance gets from outside.
pub struct World {
    /// Its shared tier.
    pub connector: Box<dyn Connector>,
    /// Decides each of its random choices. No two instances may have the same.
    pub seed: u64,
    /// Its clock follows tokio's timer, which can be paused, and is ahead by this much.
    pub skew: Duration,
    /// Runs its tasks.
    pub executor: Executor,
}

/// Builds an instance that lives in `world`.
pub fn build(builder: CacheBuilder, world: World) -> Result<Cache, BuildError> {
    let mut config = builder.into_config(true)?;
    config.clock = Clock::simulated(world.skew);
    config.random = Random::seeded(world.seed);
    config.executor = Some(world.executor);
    Ok(Cache::new(Instance::new(Arc::new(config), Some(world.connector))))
}

/// The way to the Redis that `builder` names, with its namespace and timeouts.
pub fn redis(builder: &CacheBuilder) -> Result<Option<Box<dyn Connector>>, BuildError> {
    let Some(endpoint) = builder.endpoint()? else { return Ok(None) };
    let config = Arc::new(builder.clone().into_config(true)?);
    Ok(Some(Box::new(RedisConnector::new(endpoint, config))))
}
