//! The service that the layer makes.

use std::fmt;
use std::task::{Context, Poll};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::{Service, ServiceExt};
use tower_levee_core::{Cache, Cached, LoadError};

use super::{CacheLayer, ResponseFuture};
use crate::IntoKey;

/// The service that [`CacheLayer`] makes.
///
/// It is always ready, and readies a clone of the inner service only to call it.
pub struct CacheService<S, Request, T> {
    inner: S,
    layer: CacheLayer<Request, T>,
}

impl<S, Request, T> CacheService<S, Request, T> {
    /// Caches the responses of `inner`, with the cache, the key and the options of `layer`.
    pub fn new(inner: S, layer: CacheLayer<Request, T>) -> Self {
        Self { inner, layer }
    }

    inner_service_accessors!();
}

impl<Request, T: Serialize + DeserializeOwned + Send + Sync + 'static>
    CacheService<(), Request, T>
{
    /// The same as [`CacheLayer::new`].
    pub fn layer<K: IntoKey<String, Via>, Via>(
        cache: &Cache,
        name: &str,
        key: impl Fn(&Request) -> Option<K> + Send + Sync + 'static,
    ) -> CacheLayer<Request, T> {
        CacheLayer::new(cache, name, key)
    }
}

impl<S, Request, T> Service<Request> for CacheService<S, Request, T>
where
    S: Service<Request, Response = T, Error: Send + Sync + 'static, Future: Send>
        + Clone
        + Send
        + 'static,
    Request: Send + 'static,
    T: Send + Sync + 'static,
{
    type Response = Cached<T>;
    type Error = LoadError<S::Error>;
    type Future = ResponseFuture<S, Request>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let config = self.layer.config();
        let Some(key) = (config.key)(&request) else {
            config.values.count_declined();
            return ResponseFuture::bypass(self.inner.clone().oneshot(request));
        };
        // Only a miss or a refresh needs the policy and the load, so a plain hit makes neither.
        let prepare_load = || {
            let tags = config.tags.iter().flat_map(|tags| tags(&request));
            let defaults = config.defaults.clone().tags(tags);
            let policy = config.policy.clone();
            let inner = self.inner.clone();
            (defaults, move |value: &T| policy(value), move || inner.oneshot(request))
        };
        ResponseFuture::lookup(config.values.look_up(&key, prepare_load))
    }
}

impl<S: Clone, Request, T> Clone for CacheService<S, Request, T> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.layer.clone())
    }
}

impl<S: fmt::Debug, Request, T> fmt::Debug for CacheService<S, Request, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}
