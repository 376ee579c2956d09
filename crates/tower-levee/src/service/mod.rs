//! Caching any tower service whose response is a serde type.
//!
//! Neither the request nor the error has to be `Clone`. The response comes back as a shared
//! [`Cached`](crate::Cached), and the error inside a [`LoadError`](crate::LoadError).
//!
//! ```
//! use std::{convert::Infallible, time::Duration};
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_levee::{Cache, CacheLayer};
//!
//! struct Quote { sku: String }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cache = Cache::builder("shop").build()?;
//! let pricer = service_fn(|quote: Quote| async move { Ok::<_, Infallible>(quote.sku.len()) });
//! let pricer = CacheLayer::new(&cache, "price", |quote: &Quote| Some(quote.sku.clone()))
//!     .ttl(Duration::from_secs(60))
//!     .layer(pricer);
//!
//! for _ in 0..3 {
//!     assert_eq!(*pricer.clone().oneshot(Quote { sku: "tea".into() }).await?, 3);
//! }
//! assert_eq!(cache.stats().layers["price"].loads, 1);
//! # Ok(()) }
//! ```

mod future;
mod layer;
mod middleware;

pub use self::future::ResponseFuture;
pub use self::layer::CacheLayer;
pub use self::middleware::CacheService;
