//! Caching HTTP responses, for axum and hyper.
//!
//! The defaults are safe: only GET is stored, a request with `Authorization` or `Cookie` goes past
//! the cache, and every request header that is not known to be harmless is part of the key. A hit
//! skips the inner service, so checks by address or certificate belong outside the layer.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::{Router, body::Body, http::Request, routing::get};
//! use tower::ServiceExt;
//! use tower_levee::{Cache, HttpCacheLayer};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cache = Cache::builder("shop").build()?;
//! let app = Router::new()
//!     .route("/tea", get(|| async { ([("cache-tag", "drinks")], "green") }))
//!     .layer(HttpCacheLayer::new(&cache).ttl(Duration::from_secs(60)));
//! let status = async || {
//!     let response = app.clone().oneshot(Request::get("/tea").body(Body::empty()).unwrap()).await;
//!     response.unwrap().headers()["cache-status"].clone()
//! };
//!
//! assert_eq!(status().await, "levee; fwd=miss; stored");
//! assert_eq!(status().await, "levee; hit; detail=memory");
//! cache.invalidate_tag("drinks").await?;
//! assert_eq!(status().await, "levee; fwd=miss; stored");
//! # Ok(()) }
//! ```

mod body;
mod buffer;
mod draft;
mod exchange;
mod fetch;
mod future;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod inner;
mod inquiry;
mod key;
mod label;
mod layer;
mod narrow;
mod post;
#[cfg(test)]
mod properties;
mod protocol;
mod replay;
mod route;
mod rules;
mod service;
mod settings;
mod stack;
mod statics;
mod stored;
mod write;

pub use self::body::CacheBody;
pub use self::future::ResponseFuture;
pub use self::layer::HttpCacheLayer;
pub use self::post::{PostCache, PostCacheLayer};
pub use self::service::HttpCache;

/// What the gRPC layer builds on.
#[cfg(feature = "grpc")]
pub(crate) mod parts {
    pub(crate) use super::buffer::read_request;
    pub(crate) use super::protocol::{Protocol, Quality};
    pub(crate) use super::route::{Content, Route};
    pub(crate) use super::rules::field::grpc_subtype;
    pub(crate) use super::rules::reason::Reason;
    pub(crate) use super::settings::Finish;
}
