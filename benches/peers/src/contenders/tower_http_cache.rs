//! tower-http-cache: its tiered backend for memory hits, and its Redis backend alone for Redis hits.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use tower::Layer;
use tower_http_cache::backend::CacheRead;
use tower_http_cache::error::CacheError;
use tower_http_cache::prelude::*;

use super::{CAPACITY, STALENESS, Terms, Way};
use crate::instance::Instance;
use crate::workload::{Origin, TTL};

/// What an entry takes beside its body. It is a low guess, which gives the peer more entries.
const ENTRY_OVERHEAD: usize = 256;

pub(super) async fn tuned(way: Way, origin: &Origin, url: &str) -> Result<Instance> {
    start("tuned", trimmed_policy(), way, origin, url).await
}

pub(super) async fn untuned(way: Way, origin: &Origin, url: &str) -> Result<Instance> {
    start("untuned", CachePolicy::default(), way, origin, url).await
}

pub(super) async fn join_fleet(terms: Terms, origin: &Origin, url: &str) -> Result<Instance> {
    // Its capacity is a number of entries.
    let memory = InMemoryBackend::new(terms.memory / (terms.body_len + ENTRY_OVERHEAD) as u64);
    let backend = MultiTierBackend::builder()
        .l1(Brief(memory))
        .l2(connect("tuned", url).await?)
        // By default, a key enters memory only on its third hit in Redis.
        .promotion_threshold(1)
        .build();
    let service = layer(backend, trimmed_policy()).layer(origin.slowed(terms.load_time));
    Ok(Instance::from_service(origin, service))
}

/// It clones its policy for every request, so emptying the policy's sets saves their allocations.
fn trimmed_policy() -> CachePolicy {
    CachePolicy::default().with_statuses([200]).with_streaming_policy(StreamingPolicy {
        excluded_content_types: HashSet::new(),
        force_cache_content_types: HashSet::new(),
        ..StreamingPolicy::default()
    })
}

async fn start(
    namespace: &str,
    policy: CachePolicy,
    way: Way,
    origin: &Origin,
    url: &str,
) -> Result<Instance> {
    let redis = connect(namespace, url).await?;
    Ok(if way == Way::Redis {
        Instance::from_service(origin, layer(redis, policy).layer(origin.clone()))
    } else {
        let backend = MultiTierBackend::new(InMemoryBackend::new(CAPACITY as u64), redis);
        Instance::from_service(origin, layer(backend, policy).layer(origin.clone()))
    })
}

async fn connect(namespace: &str, url: &str) -> Result<RedisBackend> {
    let connection = redis::Client::open(url)?.get_connection_manager().await?;
    Ok(RedisBackend::new(connection).with_namespace(namespace))
}

fn layer<B: CacheBackend>(backend: B, policy: CachePolicy) -> CacheLayer<B> {
    CacheLayer::builder(backend).policy(policy).ttl(TTL).build()
}

/// A memory tier that keeps nothing for longer than [`STALENESS`].
#[derive(Clone)]
struct Brief(InMemoryBackend);

impl CacheBackend for Brief {
    async fn get(&self, key: &str) -> Result<Option<CacheRead>, CacheError> {
        self.0.get(key).await
    }

    async fn set(
        &self,
        key: String,
        entry: CacheEntry,
        ttl: Duration,
        _stale_for: Duration,
    ) -> Result<(), CacheError> {
        self.0.set(key, entry, ttl.min(STALENESS), Duration::ZERO).await
    }

    async fn invalidate(&self, key: &str) -> Result<(), CacheError> {
        self.0.invalidate(key).await
    }
}
