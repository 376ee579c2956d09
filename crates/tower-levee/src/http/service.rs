//! The service that the layer makes.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body;
use tower::Service;

use super::body::CacheBody;
use super::future::ResponseFuture;
use super::route::{Content, Route};
use super::rules::reason::Reason;

/// The service that [`HttpCacheLayer`](super::HttpCacheLayer) makes.
///
/// It is always ready, and readies a clone of the inner service only to call it. So hits keep
/// flowing while a `ConcurrencyLimit` or `Buffer` inside is full.
#[derive(Clone, Debug)]
pub struct HttpCache<S> {
    pub(super) inner: S,
    pub(super) route: Arc<Route>,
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
        let Self { inner, route } = self;
        match *request.method() {
            Method::GET | Method::HEAD
                if request.body().is_end_stream()
                    || request.body().size_hint().exact() == Some(0) =>
            {
                route.read(inner, request, Content::default())
            }
            Method::GET | Method::HEAD => route.bypass(inner.clone(), request, Reason::RequestBody),
            ref method if method.is_safe() || method == Method::CONNECT => {
                route.bypass(inner.clone(), request, Reason::Method)
            }
            _ => ResponseFuture::boxed(route.clone().write(inner.clone(), request)),
        }
    }
}
