//! The peers that have no Redis tier.

use std::convert::Infallible;

use anyhow::Result;
use axum::body::Body;
use http::Request;
use tower::{Layer, ServiceExt, service_fn};

use super::CAPACITY;
use crate::instance::Instance;
use crate::workload::{Origin, TTL};

pub(super) fn axum_response_cache(origin: &Origin) -> Instance {
    // It calls the inner service even for a hit, and drops the future unpolled. An axum handler
    // does no work until it is polled, so neither does this.
    let handler = origin.clone();
    let inner = service_fn(move |request: Request<Body>| {
        let response = handler.clone().oneshot(request);
        async { Ok::<_, Infallible>(response.await?.map(Body::new)) }
    });
    let layer = axum_response_cache::CacheLayer::with_lifespan(TTL);
    Instance::from_service(origin, layer.layer(inner))
}

pub(super) fn tower_resilience_cache(origin: &Origin) -> Result<Instance> {
    let layer = tower_resilience_cache::CacheLayer::builder()
        .max_size(CAPACITY)
        .ttl(TTL)
        // It clones the name for every request, and an empty one does not allocate.
        .name("")
        .key_extractor(|request: &Request<Body>| request.uri().clone())
        .build()?;
    Ok(Instance::from_service(origin, layer.layer(origin.clone())))
}
