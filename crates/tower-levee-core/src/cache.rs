//! The handle that a program holds.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::engine::Engine;
use crate::error::InvalidateError;
use crate::tag::Tag;
use crate::telemetry::{Health, Meter, Stats};

/// One instance of a cache: a memory tier, and Redis behind it if there is one.
///
/// Clones are cheap and share everything. When the last clone and the last layer are dropped, the
/// instance gives stores under way a second to finish, then ends its tasks and connections.
///
/// ```
/// # use tower_levee_core::Cache;
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
///
/// let cache = Cache::builder("shop").build()?;
/// cache.set("greeting", Duration::from_secs(60), String::from("hello")).await?;
/// assert!(cache.get::<String>("greeting").await.is_some());
///
/// cache.invalidate_key("greeting").await?;
/// assert!(cache.get::<String>("greeting").await.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache {
    pub(crate) engine: Arc<Engine>,
    shared: Arc<Shared>,
}

/// What the handles share. Tasks hold the engine but not this.
struct Shared {
    engine: Arc<Engine>,
    values: OnceLock<Arc<Meter>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.abandon();
    }
}

impl Cache {
    /// The name under which the cache's own `get_or_load` is counted.
    pub(crate) const VALUES: &str = "values";

    pub(crate) fn new(engine: Engine) -> Self {
        let engine = Arc::new(engine);
        if tokio::runtime::Handle::try_current().is_ok() {
            engine.start();
        }

        Self {
            shared: Arc::new(Shared { engine: engine.clone(), values: OnceLock::new() }),
            engine,
        }
    }

    #[inline]
    pub(crate) fn values_meter(&self, reasons: &'static [&'static str]) -> &Meter {
        self.shared.values.get_or_init(|| self.engine.telemetry.meter(Self::VALUES, reasons))
    }

    /// Invalidates every entry with this tag, in the whole fleet.
    ///
    /// Once this returns `Ok`, nothing loaded before the call is served again from Redis or by
    /// this instance, and other instances follow in milliseconds. Call it after the write has
    /// committed. It takes effect even if the future is dropped after its first poll.
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached, the invalidation holds on this instance and is queued. It is
    /// sent before this instance reads Redis again.
    pub async fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<(), InvalidateError> {
        self.invalidate_tags([tag]).await
    }

    /// Like [`invalidate_tag`](Self::invalidate_tag), for several tags in one announcement.
    pub async fn invalidate_tags(
        &self,
        tags: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), InvalidateError> {
        let tags = tags.into_iter().map(|tag| Tag::named(tag.as_ref())).collect();
        self.engine.invalidate(tags).await
    }

    /// Like [`invalidate_tag`](Self::invalidate_tag), for every host, query and variant of an HTTP
    /// path, or every call of a gRPC method. Percent-encoding does not matter. A path is not a
    /// prefix: `/products` leaves `/products/1` alone.
    pub async fn invalidate_path(&self, path: impl AsRef<str>) -> Result<(), InvalidateError> {
        self.engine.invalidate(vec![Tag::path(path.as_ref())]).await
    }

    /// Like [`invalidate_tag`](Self::invalidate_tag), for the values of every type that
    /// [`get_or_load`](Self::get_or_load) and [`set`](Self::set) keep under this key.
    pub async fn invalidate_key(&self, key: impl AsRef<str>) -> Result<(), InvalidateError> {
        self.invalidate_key_in(Self::VALUES, key).await
    }

    /// Like [`invalidate_key`](Self::invalidate_key), for the `CacheLayer` or
    /// [`TypedCache`](crate::TypedCache) with this name.
    pub async fn invalidate_key_in(
        &self,
        name: &str,
        key: impl AsRef<str>,
    ) -> Result<(), InvalidateError> {
        self.engine.invalidate(vec![Tag::key(name, key.as_ref())]).await
    }

    /// Like [`invalidate_tag`](Self::invalidate_tag), for the whole namespace. The entries keep
    /// their memory in Redis until they expire.
    pub async fn clear(&self) -> Result<(), InvalidateError> {
        self.engine.invalidate(vec![Tag::NAMESPACE]).await
    }

    /// Waits until the instance is connected to Redis, however long that takes. It returns at once
    /// without Redis or after [`shutdown`](Self::shutdown). Requests never need this.
    pub async fn ready(&self) {
        self.engine.ready().await;
    }

    /// Waits until no load, refresh or store is running. Callers have their answers before an
    /// entry is in Redis, so a test that looks there calls this first.
    pub async fn settle(&self) {
        self.engine.settle().await;
    }

    /// Leaves the fleet within `deadline`: lets loads finish and store, releases the leases of
    /// those that take too long, sends queued invalidations and closes the connections.
    ///
    /// The instance then goes on as one that is cut off from Redis, without background refreshes.
    ///
    /// # Errors
    ///
    /// Invalidations were still queued at the deadline, and are lost to the fleet.
    pub async fn shutdown(&self, deadline: Duration) -> Result<(), InvalidateError> {
        self.engine.shutdown(deadline).await
    }

    /// The state of the connection, the breaker, the bus and the queue of invalidations.
    pub fn health(&self) -> Health {
        self.engine.health()
    }

    /// What the instance has done since it was built.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Hands the counts to the `metrics` recorder now, as happens each second anyway.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.engine.publish_metrics();
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("namespace", &self.engine.config.namespace)
            .finish_non_exhaustive()
    }
}
