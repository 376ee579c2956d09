//! tower-levee, with its defaults and Redis attached.

use anyhow::Result;
use tower::Layer;
use tower_levee::{Cache, HttpCacheLayer};

use super::Way;
use crate::instance::{Caller, Instance};
use crate::workload::{Origin, TTL};

pub(super) async fn start(way: Way, origin: &Origin, url: &str) -> Result<Instance> {
    let cache = Cache::builder("peers").redis(url).build()?;
    cache.ready().await;

    let service = HttpCacheLayer::new(&cache).ttl(TTL).layer(origin.clone());
    let caller = match way {
        Way::Memory | Way::Redis => Caller::new(service),
        Way::Bypass => Caller::with_cookie(service),
    };
    Ok(Instance::from_caller(origin, caller).settled_by(move || {
        let cache = cache.clone();
        Box::pin(async move { cache.settle().await })
    }))
}
