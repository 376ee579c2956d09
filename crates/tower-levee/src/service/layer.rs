//! The layer and its builder methods.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_layer::Layer;
use tower_levee_core::{Cache, CachePolicy, Codec, MessagePack, TypedCache};

use super::CacheService;
use crate::IntoKey;

type Callback<A, R> = Arc<dyn Fn(&A) -> R + Send + Sync>;

/// What the builder methods have chosen.
pub(super) struct Config<Request, T> {
    pub values: TypedCache<T>,
    pub key: Callback<Request, Option<String>>,
    pub defaults: CachePolicy,
    pub tags: Vec<Callback<Request, Vec<String>>>,
    pub policy: Callback<T, CachePolicy>,
}

/// Caches a service from `Request` to `T`. See the [module docs](super) for an example.
#[must_use]
pub struct CacheLayer<Request, T> {
    config: Arc<Config<Request, T>>,
}

impl<Request, T: Send + Sync + 'static> CacheLayer<Request, T> {
    /// `name` keeps this layer's keys apart from others and labels its statistics. `key` must
    /// cover all that the response depends on, the caller included. A request for which it gives
    /// `None` goes past the cache.
    ///
    /// Nothing is stored until [`ttl`](Self::ttl) or [`policy`](Self::policy) gives a TTL. To
    /// invalidate one key, call [`Cache::invalidate_key_in`].
    pub fn new<K: IntoKey<String, Via>, Via>(
        cache: &Cache,
        name: &str,
        key: impl Fn(&Request) -> Option<K> + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(cache, name, key, MessagePack)
    }

    /// Like [`new`](Self::new), for a key that is borrowed from the request.
    pub fn with_key_ref<K: AsRef<str> + ?Sized>(
        cache: &Cache,
        name: &str,
        key: impl Fn(&Request) -> Option<&K> + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::new(cache, name, move |request| Some(key(request)?.as_ref().to_owned()))
    }

    /// Like [`new`](Self::new), with another codec. `T` need not use serde.
    pub fn with_codec<K: IntoKey<String, Via>, Via>(
        cache: &Cache,
        name: &str,
        key: impl Fn(&Request) -> Option<K> + Send + Sync + 'static,
        codec: impl Codec<T>,
    ) -> Self {
        let config = Config {
            values: TypedCache::with_codec(cache, name, codec),
            key: Arc::new(move |request| key(request).map(IntoKey::into_key)),
            defaults: CachePolicy::new(),
            tags: Vec::new(),
            policy: Arc::new(|_| CachePolicy::new()),
        };
        Self { config: Arc::new(config) }
    }

    /// See [`CachePolicy::ttl()`].
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|config| config.defaults.ttl = Some(ttl))
    }

    /// See [`CachePolicy::stale_while_revalidate()`].
    pub fn stale_while_revalidate(self, window: Duration) -> Self {
        self.with(|config| config.defaults.stale_while_revalidate = Some(window))
    }

    /// See [`CachePolicy::stale_if_error()`].
    pub fn stale_if_error(self, window: Duration) -> Self {
        self.with(|config| config.defaults.stale_if_error = Some(window))
    }

    /// See [`CachePolicy::soft_timeout()`].
    pub fn soft_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.defaults.soft_timeout = Some(timeout))
    }

    /// See [`TypedCache::max_loads`].
    #[track_caller]
    pub fn max_loads(self, loads: usize) -> Self {
        let values = self.config.values.clone().max_loads(loads);
        self.with(|config| config.values = values)
    }

    /// Tags for each entry, from its request. Each call adds more.
    pub fn tags<I: IntoIterator<Item: Into<String>>>(
        self,
        tags: impl Fn(&Request) -> I + Send + Sync + 'static,
    ) -> Self {
        let tags = move |request: &Request| tags(request).into_iter().map(Into::into).collect();
        self.with(|config| config.tags.push(Arc::new(tags)))
    }

    /// Decides from each response its TTL, its stale windows, more tags, and whether it is stored.
    /// What the policy leaves unsaid comes from this layer. If this is called again, tags add up,
    /// either function can forbid storing, and otherwise the later one holds.
    pub fn policy(self, policy: impl Fn(&T) -> CachePolicy + Send + Sync + 'static) -> Self {
        let earlier = self.config.policy.clone();
        self.with(|config| config.policy = Arc::new(move |value| policy(value).or(&earlier(value))))
    }

    /// See [`TypedCache::version`].
    pub fn version(self, version: u32) -> Self {
        self.with(|config| config.values = config.values.clone().version(version))
    }

    /// See [`TypedCache::validate`].
    pub fn validate(self, validate: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.with(|config| config.values = config.values.clone().validate(validate))
    }

    pub(super) fn config(&self) -> &Config<Request, T> {
        &self.config
    }

    fn with(self, change: impl FnOnce(&mut Config<Request, T>)) -> Self {
        let mut config = Config {
            values: self.config.values.clone(),
            key: self.config.key.clone(),
            defaults: self.config.defaults.clone(),
            tags: self.config.tags.clone(),
            policy: self.config.policy.clone(),
        };
        change(&mut config);
        Self { config: Arc::new(config) }
    }
}

impl<S, Request, T> Layer<S> for CacheLayer<Request, T> {
    type Service = CacheService<S, Request, T>;

    fn layer(&self, inner: S) -> Self::Service {
        CacheService::new(inner, self.clone())
    }
}

impl<Request, T> Clone for CacheLayer<Request, T> {
    fn clone(&self) -> Self {
        Self { config: self.config.clone() }
    }
}

impl<Request, T> fmt::Debug for CacheLayer<Request, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheLayer").field(&self.config.values).finish()
    }
}
