//! hitbox: moka in front of Redis, with bincode in place of its default JSON.

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use axum::body::Body;
use bytes::Bytes;
use hitbox::concurrency::BroadcastConcurrencyManager;
use hitbox::offload::OffloadManager;
use hitbox::policy::{ConcurrencyLimit, PolicyConfig, PolicyConfigBuilder};
use hitbox::{BackendLabel, CacheConfig, CacheKey, CacheValue, Config, Raw};
use hitbox_backend::composition::policy::{RaceWritePolicy, RefillPolicy};
use hitbox_backend::format::BincodeFormat;
use hitbox_backend::{Backend, BackendResult, CacheBackend, Compose, DeleteStatus};
use hitbox_http::extractors::Path;
use hitbox_http::predicates::{NeutralRequestPredicate, NeutralResponsePredicate};
use hitbox_http::{CacheableHttpRequest, CacheableHttpResponse};
use hitbox_moka::MokaBackend;
use hitbox_redis::{ConnectionMode, RedisBackend};
use http_body_util::Full;
use tower::Layer;

use super::{CAPACITY, STALENESS, Terms};
use crate::instance::Instance;
use crate::workload::{Origin, ROUTE, TTL};

pub(super) async fn start(origin: &Origin, url: &str) -> Result<Instance> {
    let memory =
        MokaBackend::builder().max_entries(CAPACITY as u64).value_format(BincodeFormat).build();
    let layer = hitbox_tower::Cache::builder()
        .backend(memory.compose(connect(url).await?, OffloadManager::with_defaults()))
        .config(config(PolicyConfig::builder()))
        .build();
    Ok(Instance::from_service(origin, layer.layer(origin.clone())))
}

/// Turns on three things that are off by default: a hit in Redis enters memory, no caller waits
/// for a store in Redis, and requests for one key share a load.
pub(super) async fn join_fleet(terms: Terms, origin: &Origin, url: &str) -> Result<Instance> {
    let memory = MokaBackend::builder().max_bytes(terms.memory).value_format(BincodeFormat).build();
    let backend = Brief(memory)
        .compose(connect(url).await?, OffloadManager::with_defaults())
        .refill(RefillPolicy::Always)
        .write(RaceWritePolicy::new());
    let layer = hitbox_tower::Cache::builder()
        .backend(backend)
        .config(config(PolicyConfig::builder().concurrency(ConcurrencyLimit::MIN)))
        .concurrency_manager(BroadcastConcurrencyManager::new())
        .build();
    Ok(Instance::from_service(origin, layer.layer(origin.slowed(terms.load_time))))
}

async fn connect(url: &str) -> Result<RedisBackend<BincodeFormat>> {
    let redis = RedisBackend::builder()
        .connection(ConnectionMode::single(url))
        .value_format(BincodeFormat)
        .build()?;
    // The backend connects on first use and is cloned for every read. Unless it has connected
    // before that, each clone opens a connection of its own.
    let connected = redis.read(&CacheKey::from_str("connect", "now")).await;
    connected.map_err(|error| anyhow!("cannot reach Redis: {error}"))?;
    Ok(redis)
}

fn config(
    policy: PolicyConfigBuilder,
) -> impl CacheConfig<CacheableHttpRequest<Body>, CacheableHttpResponse<Full<Bytes>>> + Clone {
    Config::builder()
        .request_predicate(NeutralRequestPredicate::new())
        .response_predicate(NeutralResponsePredicate::new())
        .extractor(Path::new(ROUTE))
        .policy(policy.ttl(TTL).build())
        .build()
}

/// A memory tier that keeps nothing for longer than [`STALENESS`].
#[derive(Clone)]
struct Brief(MokaBackend<BincodeFormat>);

#[async_trait]
impl Backend for Brief {
    async fn read(&self, key: &CacheKey) -> BackendResult<Option<CacheValue<Raw>>> {
        self.0.read(key).await
    }

    async fn write(&self, key: &CacheKey, value: CacheValue<Raw>) -> BackendResult<()> {
        let (times, data) = value.into_parts();
        let latest = (SystemTime::now() + STALENESS).into();
        let expire = times.expire.map_or(latest, |expire| expire.min(latest));
        self.0.write(key, CacheValue::new(data, Some(expire), times.stale)).await
    }

    async fn remove(&self, key: &CacheKey) -> BackendResult<DeleteStatus> {
        self.0.remove(key).await
    }

    fn label(&self) -> BackendLabel {
        self.0.label()
    }
}

impl CacheBackend for Brief {}
