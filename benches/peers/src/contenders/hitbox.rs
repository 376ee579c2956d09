//! hitbox: moka in front of Redis, with bincode in place of its default JSON.

use anyhow::{Result, anyhow};
use hitbox::offload::OffloadManager;
use hitbox::policy::PolicyConfig;
use hitbox::{CacheKey, Config};
use hitbox_backend::format::BincodeFormat;
use hitbox_backend::{Backend, Compose};
use hitbox_http::extractors::Path;
use hitbox_http::predicates::{NeutralRequestPredicate, NeutralResponsePredicate};
use hitbox_moka::MokaBackend;
use hitbox_redis::{ConnectionMode, RedisBackend};
use tower::Layer;

use super::CAPACITY;
use crate::instance::Instance;
use crate::workload::{Origin, ROUTE, TTL};

pub(super) async fn start(origin: &Origin, url: &str) -> Result<Instance> {
    let memory =
        MokaBackend::builder().max_entries(CAPACITY as u64).value_format(BincodeFormat).build();
    let redis = RedisBackend::builder()
        .connection(ConnectionMode::single(url))
        .value_format(BincodeFormat)
        .build()?;
    // The backend connects on first use and is cloned for every read. Unless it has connected
    // before that, each clone opens a connection of its own.
    let connected = redis.read(&CacheKey::from_str("connect", "now")).await;
    connected.map_err(|error| anyhow!("cannot reach Redis: {error}"))?;

    let config = Config::builder()
        .request_predicate(NeutralRequestPredicate::new())
        .response_predicate(NeutralResponsePredicate::new())
        .extractor(Path::new(ROUTE))
        .policy(PolicyConfig::builder().ttl(TTL).build())
        .build();
    let layer = hitbox_tower::Cache::builder()
        .backend(memory.compose(redis, OffloadManager::with_defaults()))
        .config(config)
        .build();
    Ok(Instance::from_service(origin, layer.layer(origin.clone())))
}
