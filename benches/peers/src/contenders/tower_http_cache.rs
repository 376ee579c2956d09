//! tower-http-cache: its tiered backend for memory hits, and its Redis backend alone for Redis hits.

use std::collections::HashSet;

use anyhow::Result;
use tower::Layer;
use tower_http_cache::prelude::*;

use super::{CAPACITY, Way};
use crate::instance::Instance;
use crate::workload::{Origin, TTL};

/// It clones its policy for every request, so emptying the policy's sets saves their allocations.
pub(super) async fn tuned(way: Way, origin: &Origin, url: &str) -> Result<Instance> {
    let policy =
        CachePolicy::default().with_statuses([200]).with_streaming_policy(StreamingPolicy {
            excluded_content_types: HashSet::new(),
            force_cache_content_types: HashSet::new(),
            ..StreamingPolicy::default()
        });
    start("tuned", policy, way, origin, url).await
}

pub(super) async fn untuned(way: Way, origin: &Origin, url: &str) -> Result<Instance> {
    start("untuned", CachePolicy::default(), way, origin, url).await
}

async fn start(
    namespace: &str,
    policy: CachePolicy,
    way: Way,
    origin: &Origin,
    url: &str,
) -> Result<Instance> {
    let connection = redis::Client::open(url)?.get_connection_manager().await?;
    let redis = RedisBackend::new(connection).with_namespace(namespace);
    Ok(if way == Way::Redis {
        instance(redis, policy, origin)
    } else {
        let memory = InMemoryBackend::new(CAPACITY as u64);
        instance(MultiTierBackend::new(memory, redis), policy, origin)
    })
}

fn instance(backend: impl CacheBackend, policy: CachePolicy, origin: &Origin) -> Instance {
    let layer = CacheLayer::builder(backend).policy(policy).ttl(TTL).build();
    Instance::from_service(origin, layer.layer(origin.clone()))
}
