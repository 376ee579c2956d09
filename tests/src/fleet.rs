//! Instances for tests.

use std::time::Duration;

use levee_testkit::{PATIENCE, within};
use tower_levee::{Cache, CacheBuilder, Connection};

/// A TTL that no test outlasts.
pub const MINUTE: Duration = Duration::from_secs(60);

/// The settings of an instance for a test that is not about Redis failing: no jitter, and a Redis
/// timeout and a lease that neither a busy machine nor a held command uses up.
pub fn patient(url: impl Into<String>) -> CacheBuilder {
    let long = Duration::from_secs(10);
    Cache::builder("test").redis(url).jitter(0.0).redis_timeout(long).lease(long)
}

/// Builds an instance and waits until it is connected.
pub async fn connected(builder: CacheBuilder) -> Cache {
    let cache = builder.build().expect("valid settings");
    let _ = tokio::time::timeout(PATIENCE, cache.ready()).await;
    assert_eq!(cache.health().connection, Connection::Connected, "{:?}", cache.health());
    cache
}

/// `count` connected instances with the same settings.
pub async fn instances(count: usize, builder: CacheBuilder) -> Vec<Cache> {
    futures_util::future::join_all((0..count).map(|_| connected(builder.clone()))).await
}

/// Waits until none of these instances has a load, refresh or store running.
pub async fn settle(caches: &[Cache]) {
    for cache in caches {
        within("background work to end", cache.settle()).await;
    }
}
