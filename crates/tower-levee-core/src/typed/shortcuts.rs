//! Typed values straight on a [`Cache`], with the default codec.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::{TypedCache, peek};
use super::cached::Cached;
use super::error::{LoadError, SetError};
use super::load::Reason;
use crate::cache::Cache;
use crate::policy::CachePolicy;

impl Cache {
    /// The value under `key`, which `load` makes once for the whole fleet if there is none.
    ///
    /// `policy` is a TTL, or a [`CachePolicy`] with tags and stale windows. `load` runs in a task
    /// of its own, and a hit near the end of the value's life runs it in the background, so it
    /// must own what it uses. For a version, a codec or validation, see [`TypedCache`].
    ///
    /// ```
    /// # use tower_levee_core::Cache;
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::{io, time::Duration};
    ///
    /// let cache = Cache::builder("shop").build()?;
    /// let minute = Duration::from_secs(60);
    ///
    /// let first = cache.get_or_load("answer", minute, || async { io::Result::Ok(42) }).await?;
    /// let again = cache.get_or_load("answer", minute, || async { io::Result::Ok(0) }).await?;
    /// assert_eq!((*first, *again), (42, 42));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The load failed, timed out or found the origin limit reached, and no stale value may stand
    /// in. Trouble with Redis is never an error.
    ///
    /// # Panics
    ///
    /// A panic in `load` reaches the caller who gave it. Others get an error.
    pub async fn get_or_load<T, E, F, Fut>(
        &self,
        key: impl AsRef<str>,
        policy: impl Into<CachePolicy>,
        load: F,
    ) -> Result<Cached<T>, LoadError<E>>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let policy = policy.into();
        self.get_or_load_with(key, |_: &T| policy, load).await
    }

    /// Like [`get_or_load`](Self::get_or_load), with a policy that is decided from the loaded value.
    ///
    /// ```
    /// # use tower_levee_core::{Cache, CachePolicy};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::{io, time::Duration};
    ///
    /// let cache = Cache::builder("shop").build()?;
    /// let policy = |ids: &Vec<u32>| {
    ///     CachePolicy::new().ttl(Duration::from_secs(60)).tags(ids.iter().map(|id| format!("product:{id}")))
    /// };
    /// cache.get_or_load_with("featured", policy, || async { io::Result::Ok(vec![7, 9]) }).await?;
    ///
    /// cache.invalidate_tag("product:9").await?;
    /// assert!(cache.get::<Vec<u32>>("featured").await.is_none());
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load_with<T, E, P, F, Fut>(
        &self,
        key: impl AsRef<str>,
        policy: P,
        load: F,
    ) -> Result<Cached<T>, LoadError<E>>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
        E: Send + Sync + 'static,
        P: FnOnce(&T) -> CachePolicy + Send + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let Some((value, claim)) =
            peek(&self.engine, self.values_meter(Reason::NAMES), Self::VALUES, 0, key.as_ref())
        else {
            let fetch = self.values().fetch(key.as_ref(), policy, load);
            return fetch.await;
        };
        if let Some(claim) = claim {
            let values = self.values();
            values.refresh(claim, values.load(policy, load));
        }
        Ok(value)
    }

    /// The value of this type under `key`, if either tier has one. This never loads or refreshes.
    pub async fn get<T>(&self, key: impl AsRef<str>) -> Option<Cached<T>>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.values().get(key).await
    }

    /// Invalidates `key` across the fleet and stores `value` under it, with jitter on its TTL.
    ///
    /// # Errors
    ///
    /// The value or its policy cannot be stored, or Redis cannot be reached.
    pub async fn set<T>(
        &self,
        key: impl AsRef<str>,
        policy: impl Into<CachePolicy>,
        value: T,
    ) -> Result<(), SetError>
    where
        T: Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        self.values().set(key, policy, value).await
    }

    fn values<T: Serialize + DeserializeOwned + Send + Sync + 'static>(&self) -> TypedCache<T> {
        TypedCache::new(self, Self::VALUES)
    }
}
