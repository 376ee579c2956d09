//! Caching the POST requests that only read, by their bodies.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tower::Service;

use tower_layer::Layer;

use super::body::CacheBody;
use super::buffer::read_request;
use super::future::ResponseFuture;
use super::route::{Content, Route};
use super::service::HttpCache;
use super::write::mark_as_read;

type IsRead = dyn Fn(&Parts, &[u8]) -> bool + Send + Sync;

/// Which POST requests only read.
pub(super) struct Reads {
    pub max_body: usize,
    pub is_read: Box<IsRead>,
}

/// The layer that [`HttpCacheLayer::cache_post`](super::HttpCacheLayer::cache_post) gives.
#[derive(Clone, Debug)]
#[must_use]
pub struct PostCacheLayer {
    pub(super) route: Arc<Route>,
    pub(super) reads: Arc<Reads>,
}

impl<S> Layer<S> for PostCacheLayer {
    type Service = PostCache<S>;

    fn layer(&self, inner: S) -> PostCache<S> {
        PostCache {
            http: HttpCache { inner, route: self.route.clone() },
            reads: self.reads.clone(),
        }
    }
}

/// The service that [`PostCacheLayer`] makes. The inner service gets each request with its body in
/// a [`CacheBody`], which axum takes like any other.
#[derive(Clone, Debug)]
pub struct PostCache<S> {
    http: HttpCache<S>,
    reads: Arc<Reads>,
}

impl<S, B, R> Service<Request<B>> for PostCache<S>
where
    S: Service<Request<CacheBody<B>>, Response = Response<R>, Error: Send + 'static, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data = Bytes, Error: Send> + Send + 'static,
    R: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<CacheBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, R, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if request.method() != Method::POST {
            return self.http.call(request.map(CacheBody::untouched));
        }
        let Self { mut http, reads } = self.clone();
        ResponseFuture::boxed(async move {
            let (mut request, body) = request.into_parts();
            let (body, content) = read_request(body, &request.headers, reads.max_body).await;
            let response = match content.filter(|content| (reads.is_read)(&request, content)) {
                Some(content) => {
                    mark_as_read(&mut request);
                    let content = Content { bytes: Some(&content), call: None };
                    http.route.read(&http.inner, Request::from_parts(request, body), content)
                }
                None => http.call(Request::from_parts(request, body)),
            };
            response.await
        })
    }
}

impl fmt::Debug for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reads").field("max_body", &self.max_body).finish_non_exhaustive()
    }
}
