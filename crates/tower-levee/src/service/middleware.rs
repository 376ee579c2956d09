use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::{Service, ServiceExt};
use tower_levee_core::{CachePolicy, Cached, LoadError, TypedCache};

use super::future::ResponseFuture;

type Callback<A, R> = Arc<dyn Fn(&A) -> R + Send + Sync>;

pub(super) struct Settings<Request, T> {
    pub values: TypedCache<T>,
    pub key: Callback<Request, Option<String>>,
    pub defaults: CachePolicy,
    pub tags: Callback<Request, Vec<String>>,
    pub policy: Callback<T, CachePolicy>,
}

/// The service that [`CacheLayer`](super::CacheLayer) makes.
///
/// It is always ready, and readies a clone of the inner service only to call it.
pub struct CacheService<S, Request, T> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings<Request, T>>,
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
        let Self { inner, settings } = &*self;
        let Some(key) = (settings.key)(&request) else {
            settings.values.count_declined();
            return ResponseFuture::bypass(inner.clone().oneshot(request));
        };
        let work = || {
            let defaults = settings.defaults.clone().tags((settings.tags)(&request));
            let (policy, inner) = (settings.policy.clone(), inner.clone());
            (move |value: &T| policy(value).or(&defaults), move || inner.oneshot(request))
        };
        ResponseFuture::lookup(settings.values.look_up(&key, work))
    }
}

impl<Request, T> Clone for Settings<Request, T> {
    fn clone(&self) -> Self {
        Self {
            values: self.values.clone(),
            key: self.key.clone(),
            defaults: self.defaults.clone(),
            tags: self.tags.clone(),
            policy: self.policy.clone(),
        }
    }
}

impl<S: Clone, Request, T> Clone for CacheService<S, Request, T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), settings: self.settings.clone() }
    }
}

impl<S: fmt::Debug, Request, T> fmt::Debug for CacheService<S, Request, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheService")
            .field("inner", &self.inner)
            .field("values", &self.settings.values)
            .finish()
    }
}
