//! The service that the layer makes.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower::Service;
use tower_levee_core::Cache;

use super::{CacheBody, HttpCacheLayer, ResponseFuture};

/// The service that [`HttpCacheLayer`] makes.
///
/// It is always ready, and readies a clone of the inner service only to call it. So hits keep
/// flowing while a `ConcurrencyLimit` or `Buffer` inside is full.
#[derive(Clone, Debug)]
pub struct HttpCache<S> {
    inner: S,
    layer: HttpCacheLayer,
}

impl<S> HttpCache<S> {
    /// Caches the responses of `inner`, with the cache and the options of `layer`.
    pub fn new(inner: S, layer: HttpCacheLayer) -> Self {
        Self { inner, layer }
    }

    inner_service_accessors!();
}

impl HttpCache<()> {
    /// The same as [`HttpCacheLayer::new`].
    pub fn layer(cache: &Cache) -> HttpCacheLayer {
        HttpCacheLayer::new(cache)
    }
}

impl<S, B, R> Service<Request<B>> for HttpCache<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Send + 'static, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body + Send + 'static,
    R: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<CacheBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, R, S::Error>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.layer.pipeline().call(&self.inner, request)
    }
}
