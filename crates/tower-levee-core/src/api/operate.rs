//! What an operator can do with a [`Cache`].

use super::{Cache, Fleet};
use crate::operations::{self, EntryInfo, FleetError, SwitchedOff, Top, Uncached};
use crate::telemetry::Subject;

impl Cache {
    /// The entries of an HTTP path or a gRPC method, in this instance's memory and in Redis. A whole
    /// URL narrows them to its host, and a query to that query. It loads and stores nothing.
    ///
    /// This searches memory, on a thread for blocking work. An entry that only Redis has is found if its
    /// key is like one in memory, apart from the URL. `HttpCacheLayer::inspect` needs no such example.
    pub async fn inspect(&self, url: impl AsRef<str>) -> Vec<EntryInfo> {
        self.instance().start();
        operations::inspect(self.parts(), Subject::Url(url.as_ref().to_owned())).await
    }

    /// Like [`inspect`](Self::inspect), for the typed values under this key, whatever their layer and
    /// type. [`TypedCache::inspect`](crate::TypedCache::inspect) needs no example in memory.
    ///
    /// ```
    /// # use tower_levee_core::{Cache, CachePolicy};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = Cache::builder("shop").build()?;
    /// let policy = CachePolicy::new().ttl(std::time::Duration::from_secs(60)).tag("drinks");
    /// cache.set("tea", policy, 450).await?;
    ///
    /// let entries = cache.inspect_key("tea").await;
    /// assert!(entries[0].tags.contains("drinks") && entries[0].copies_in_memory == 1);
    /// # Ok(()) }
    /// ```
    pub async fn inspect_key(&self, key: impl AsRef<str>) -> Vec<EntryInfo> {
        self.instance().start();
        operations::inspect(self.parts(), Subject::Key(None, key.as_ref().to_owned())).await
    }

    /// Up to 100 each of this instance's hottest and most often missed keys of the last one to two
    /// minutes. The counts are exact up to 256 requests a second in a layer, and estimates past that.
    pub fn top(&self) -> Top {
        operations::top(self.parts())
    }

    /// Why each route's requests went past this instance's cache, or were not stored, in the last one
    /// to two minutes. The most frequent reason comes first, and each has its remedy.
    pub fn uncached(&self) -> Vec<Uncached> {
        operations::uncached(self.parts())
    }

    /// Turns the cache off in the whole fleet, until [`turn_on`](Self::turn_on).
    ///
    /// Every request then loads for itself, within the origin limit, and nothing is served from either
    /// tier or stored. Invalidations go on. Redis keeps the switch, so new instances follow it.
    ///
    /// ```
    /// # use tower_levee_core::Cache;
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = Cache::builder("shop").build()?;
    /// cache.set("tea", std::time::Duration::from_secs(60), 450).await?;
    ///
    /// cache.turn_off().await?;
    /// assert!(cache.get::<i32>("tea").await.is_none());
    /// cache.turn_on().await?;
    /// assert!(cache.get::<i32>("tea").await.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached, the switch holds on this instance, which passes it on when Redis is
    /// back. If an instance has not confirmed it after 5 s, the error says so.
    pub async fn turn_off(&self) -> Result<(), FleetError> {
        self.switch(None, true).await
    }

    /// Turns the cache and all its layers on again. Entries that have neither expired nor been
    /// invalidated meanwhile are served as before. The errors are those of [`turn_off`](Self::turn_off).
    pub async fn turn_on(&self) -> Result<(), FleetError> {
        self.switch(None, false).await
    }

    /// Like [`turn_off`](Self::turn_off), for the layers and typed caches with this name. Entries of
    /// other layers that were made from its values stay.
    pub async fn turn_layer_off(&self, name: &str) -> Result<(), FleetError> {
        self.switch(Some(name), true).await
    }

    /// Undoes [`turn_layer_off`](Self::turn_layer_off). The layer stays off while the whole cache is.
    pub async fn turn_layer_on(&self, name: &str) -> Result<(), FleetError> {
        self.switch(Some(name), false).await
    }

    /// What is turned off, as far as this instance has heard.
    pub fn switched_off(&self) -> SwitchedOff {
        operations::switched_off(self.parts())
    }

    /// Asks all instances what these methods ask of one.
    pub fn fleet(&self) -> Fleet {
        Fleet::new(self.clone())
    }

    async fn switch(&self, layer: Option<&str>, is_off: bool) -> Result<(), FleetError> {
        self.instance().start();
        operations::switch(self.parts(), layer, is_off).await
    }
}
