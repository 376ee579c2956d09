//! The requests that every contender gets, and the origin behind it.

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
use tower::Service;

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
static PATHS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..MAX_KEYS).map(|key| format!("/products/{key}")).collect());

pub(crate) fn path(key: usize) -> &'static str {
    &PATHS[key]
}

pub(crate) fn request(key: usize) -> Request<Body> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = Uri::from_static(path(key));
    request.headers_mut().extend(BROWSER_HEADERS);
    request
}

/// The inner service. Every key has its own body, and clones share one count of calls.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) keys: usize,
    pub(crate) body_len: usize,
    calls: Arc<AtomicUsize>,
}

impl Origin {
    /// Serves the keys `0..keys`.
    pub(crate) fn new(keys: usize, body_len: usize) -> Self {
        Self { keys, body_len, calls: Arc::default() }
    }

    /// The key's bytes, over and over.
    pub(crate) fn body(&self, key: usize) -> Bytes {
        let stamp = key.to_le_bytes();
        stamp.repeat(self.body_len / stamp.len()).into()
    }

    pub(crate) fn response(&self, key: usize) -> Response<Full<Bytes>> {
        let modified = UNIX_EPOCH + Duration::from_secs(1_700_000_000 + key as u64);
        Response::builder()
            .header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(header::CONTENT_LENGTH, self.body_len)
            .header(header::CACHE_CONTROL, format!("public, max-age={}", TTL.as_secs()))
            .header(header::ETAG, format!("\"{key:016x}\""))
            .header(header::LAST_MODIFIED, httpdate::fmt_http_date(modified))
            .body(Full::new(self.body(key)))
            .expect("the headers are valid")
    }

    /// Checks a body's length and first bytes, which is cheap enough for a timed loop.
    pub(crate) fn recognise(&self, key: usize, body: &[u8]) -> Result<()> {
        ensure!(
            body.len() == self.body_len && body.starts_with(&key.to_le_bytes()),
            "key {key} got the wrong body"
        );
        Ok(())
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::Relaxed)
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
        self.calls.fetch_add(1, Ordering::Relaxed);
        let (_, key) = request.uri().path().rsplit_once('/').expect("a path");
        ready(Ok(self.response(key.parse().expect("a numeric key"))))
    }
}
