//! The requests that every contender gets, and the origin behind it.

use std::borrow::Cow;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};

use crate::bodies::Bodies;

/// The length of a response's body, unless a row says otherwise.
pub(crate) const BODY_LEN: usize = 1024;
pub(crate) const MAX_KEYS: usize = 10_000;
pub(crate) const ROUTE: &str = "/products/{key}";
/// Outlasts a run, so that nothing is loaded twice.
pub(crate) const TTL: Duration = Duration::from_secs(3600);

pub(crate) const BROWSER_HEADERS: [(HeaderName, HeaderValue); 6] = [
    (header::HOST, HeaderValue::from_static("shop.example")),
    (
        header::USER_AGENT,
        HeaderValue::from_static(
            "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
        ),
    ),
    (header::ACCEPT, HeaderValue::from_static("application/json, text/plain, */*")),
    (header::ACCEPT_LANGUAGE, HeaderValue::from_static("en-US,en;q=0.5")),
    (header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate, br, zstd")),
    (header::REFERER, HeaderValue::from_static("https://shop.example/products")),
];

/// Static, so that threads building requests share no reference count.
static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| (0..MAX_KEYS).map(new_path).collect());

fn new_path(key: usize) -> String {
    format!("/products/{key}")
}

/// Allocates only for a key beyond [`MAX_KEYS`], as a trace has.
pub(crate) fn path(key: usize) -> Cow<'static, str> {
    PATHS.get(key).map_or_else(|| new_path(key).into(), Cow::from)
}

pub(crate) fn request(key: usize) -> Request<Body> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = match path(key) {
        Cow::Borrowed(path) => Uri::from_static(path),
        Cow::Owned(path) => path.try_into().expect("the path is valid"),
    };
    request.headers_mut().extend(BROWSER_HEADERS);
    request
}

pub(crate) type SlowOrigin<B> = BoxCloneSyncService<Request<B>, Response<Full<Bytes>>, Infallible>;

/// The inner service. Every key has its own body, and clones share one count of calls.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) keys: usize,
    bodies: Bodies,
    has_tags: bool,
    calls: Arc<AtomicUsize>,
}

impl Origin {
    /// Serves the keys `0..keys`.
    pub(crate) fn new(keys: usize, bodies: Bodies) -> Self {
        Self { keys, bodies, has_tags: false, calls: Arc::default() }
    }

    /// Whether its responses have a `Cache-Tag`.
    pub(crate) fn tagged(self, has_tags: bool) -> Self {
        Self { has_tags, ..self }
    }

    /// The same, with bodies that are quick to make.
    pub(crate) fn stamped(keys: usize, body_len: usize) -> Self {
        Self::new(keys, Bodies::Stamps(body_len))
    }

    pub(crate) fn body(&self, key: usize) -> Bytes {
        self.bodies.get(key)
    }

    pub(crate) fn response(&self, key: usize) -> Response<Full<Bytes>> {
        let modified = UNIX_EPOCH + Duration::from_secs(1_700_000_000 + key as u64);
        let body = self.body(key);
        let mut head = Response::builder();
        if self.has_tags {
            head = head.header("cache-tag", format!("product:{key}, products"));
        }
        head.header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(header::CONTENT_LENGTH, body.len())
            .header(header::CACHE_CONTROL, format!("public, max-age={}", TTL.as_secs()))
            .header(header::ETAG, format!("\"{key:016x}\""))
            .header(header::LAST_MODIFIED, httpdate::fmt_http_date(modified))
            .body(Full::new(body))
            .expect("the headers are valid")
    }

    /// Checks a body's length and first bytes, which is cheap enough for a timed loop.
    pub(crate) fn recognise(&self, key: usize, body: &[u8]) -> Result<()> {
        ensure!(self.bodies.resemble(key, body), "key {key} got the wrong body");
        Ok(())
    }

    /// Checks every byte of a body.
    pub(crate) fn verify(&self, key: usize, body: &[u8]) -> Result<()> {
        ensure!(self.body(key) == body, "key {key} is corrupt");
        Ok(())
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
    }

    pub(crate) fn count_call(&self) {
        self.calls.fetch_add(1, Ordering::Relaxed);
    }

    /// The same origin, taking `time` for each response.
    pub(crate) fn slowed<B: Send + 'static>(&self, time: Duration) -> SlowOrigin<B> {
        let origin = self.clone();
        SlowOrigin::new(service_fn(move |request| {
            let response = origin.clone().oneshot(request);
            async move {
                tokio::time::sleep(time).await;
                response.await
            }
        }))
    }

    /// Runs `work`, and fails unless it calls the origin exactly `expected` times.
    pub(crate) fn expect_calls<T>(
        &self,
        expected: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let before = self.calls();
        let output = work()?;
        let calls = self.calls() - before;
        ensure!(calls == expected, "the origin was called {calls} times, not {expected}");
        Ok(output)
    }
}

impl<B> Service<Request<B>> for Origin {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.count_call();
        let (_, key) = request.uri().path().rsplit_once('/').expect("a path");
        ready(Ok(self.response(key.parse().expect("a numeric key"))))
    }
}
