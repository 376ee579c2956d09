//! The order of the layers. A request meets them from left to right:
//!
//! ```text
//! tracing → CORS → compression → authentication → cache → handler
//! ```
//!
//! A hit skips everything to the right of the cache, so whatever must happen on every request
//! goes to its left.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;
use tower::ServiceBuilder;
use tower_http::{
    compression::CompressionLayer,
    cors::{Any, CorsLayer},
    trace::{DefaultMakeSpan, DefaultOnResponse, TraceLayer},
};
use tower_levee::{Cache, HttpCacheLayer};
use tracing::Level;

use crate::parts::TTL;

/// Caches pages that look the same to every caller.
pub fn cached(pages: Router, cache: &Cache) -> Router {
    pages.route_layer(
        HttpCacheLayer::new(cache)
            .ttl(TTL)
            .stale_if_error(Duration::from_secs(60))
            // Without this, a request with `Authorization` would bypass the cache.
            .shared()
            // CORS is answered outside the cache, so entries do not depend on the origin.
            .ignore_header(header::ORIGIN),
    )
}

/// Adds the layers that see every request, hit or not.
pub fn exposed(routes: Router, api_key: &str) -> Router {
    let trace = TraceLayer::new_for_http()
        .make_span_with(DefaultMakeSpan::new().level(Level::INFO))
        .on_response(DefaultOnResponse::new().level(Level::INFO));
    let cors = CorsLayer::new().allow_origin(Any).allow_headers([header::AUTHORIZATION]);
    let expected = Arc::from(format!("Bearer {api_key}"));

    routes.layer(
        ServiceBuilder::new()
            .layer(trace)
            // Before authentication, because a preflight carries no credentials.
            .layer(cors)
            // Outside the cache, one entry serves every encoding. Inside, each encoding would
            // cost a load, but a hit would cost no compression.
            .layer(CompressionLayer::new())
            // Inside the cache, this would let anyone read a stored page.
            .layer(middleware::from_fn_with_state(expected, authenticate)),
    )
}

async fn authenticate(State(expected): State<Arc<str>>, request: Request, next: Next) -> Response {
    match request.headers().get(header::AUTHORIZATION) {
        Some(given) if given.as_bytes().ct_eq(expected.as_bytes()).into() => {
            next.run(request).await
        }
        _ => (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response(),
    }
}

#[cfg(test)]
mod tests;
