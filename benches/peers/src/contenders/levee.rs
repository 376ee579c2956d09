//! tower-levee, with its defaults and Redis attached.

use anyhow::Result;
use tower::Layer;
use tower_levee::{Cache, CacheBuilder, HttpCacheLayer};

use super::{STALENESS, Terms, Way};
use crate::instance::{Caller, Instance};
use crate::workload::{Origin, TTL};

pub(super) async fn start(way: Way, origin: &Origin, url: &str) -> Result<Instance> {
    let cache = ready(builder(url)).await?;
    let service = HttpCacheLayer::new(&cache).ttl(TTL).layer(origin.clone());
    let caller =
        if way == Way::Bypass { Caller::with_cookie(service) } else { Caller::new(service) };
    Ok(settled(Instance::from_caller(origin, caller), cache))
}

pub(super) async fn join_fleet(terms: Terms, origin: &Origin, url: &str) -> Result<Instance> {
    let cache = ready(builder(url).memory_capacity(terms.memory).memory_ttl(STALENESS)).await?;
    let service = HttpCacheLayer::new(&cache).ttl(TTL).layer(origin.slowed(terms.load_time));
    Ok(settled(Instance::from_service(origin, service), cache))
}

pub(crate) fn builder(url: &str) -> CacheBuilder {
    Cache::builder("peers").redis(url)
}

pub(crate) async fn ready(builder: CacheBuilder) -> Result<Cache> {
    let cache = builder.build()?;
    cache.ready().await;
    Ok(cache)
}

fn settled(instance: Instance, cache: Cache) -> Instance {
    instance.settled_by(move || {
        let cache = cache.clone();
        Box::pin(async move { cache.settle().await })
    })
}
