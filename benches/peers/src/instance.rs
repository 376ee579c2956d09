//! One interface over the contenders' service types, with no dynamic call in a timed loop.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::body::Body;
use axum::routing::{MethodRouter, get_service};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use tower::{BoxError, Service, ServiceExt};

use crate::workload::{self, Origin};

/// Gets a key's body, in the way of one contender.
pub(crate) trait Fetch: Clone + Send + Sync + 'static {
    fn fetch(&mut self, key: usize) -> impl Future<Output = Result<Bytes>> + Send;
}

/// Builds a request, calls a service and collects the body.
#[derive(Clone)]
pub(crate) struct Caller<S> {
    service: S,
    cookie: bool,
}

impl<S> Caller<S> {
    pub(crate) fn new(service: S) -> Self {
        let cookie = false;
        Self { service, cookie }
    }

    pub(crate) fn with_cookie(service: S) -> Self {
        let cookie = true;
        Self { service, cookie }
    }
}

/// What the benchmark asks of a service.
pub(crate) trait HttpService:
    Service<Request<Body>, Response = Response<Self::Body>, Error: Into<BoxError>, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

impl<S: HttpService> Fetch for Caller<S> {
    async fn fetch(&mut self, key: usize) -> Result<Bytes> {
        let mut request = workload::request(key);
        if self.cookie {
            let cookie = HeaderValue::from_static("session=8f14e45fceea167a");
            request.headers_mut().insert(header::COOKIE, cookie);
        }
        let service = self.service.ready().await.map_err(failure)?;
        let response = service.call(black_box(request)).await.map_err(failure)?;
        collect(response).await
    }
}

pub(crate) async fn collect<B>(response: Response<B>) -> Result<Bytes>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    let response = black_box(response);
    ensure!(response.status() == StatusCode::OK, response.status());
    let body = response.into_body().collect().await.map_err(failure)?;
    Ok(body.to_bytes())
}

fn failure(error: impl Into<BoxError>) -> anyhow::Error {
    anyhow!(error.into())
}

/// A [`Fetch`] with its type erased.
trait FetchAll: Send + Sync {
    fn fetch_all<'a>(&self, origin: &'a Origin, keys: &'a [usize]) -> BoxFuture<'a, Result<()>>;
    fn fetch_one(&self, key: usize) -> BoxFuture<'static, Result<Bytes>>;
}

impl<F: Fetch> FetchAll for F {
    fn fetch_all<'a>(&self, origin: &'a Origin, keys: &'a [usize]) -> BoxFuture<'a, Result<()>> {
        let mut client = self.clone();
        Box::pin(async move {
            for &key in keys {
                origin.recognise(key, &client.fetch(key).await?)?;
            }
            Ok(())
        })
    }

    fn fetch_one(&self, key: usize) -> BoxFuture<'static, Result<Bytes>> {
        let mut client = self.clone();
        Box::pin(async move { client.fetch(key).await })
    }
}

type Settle = dyn Fn() -> BoxFuture<'static, ()> + Send + Sync;

/// A contender, set up in front of an origin.
#[derive(Clone)]
pub(crate) struct Instance {
    pub(crate) origin: Origin,
    /// Serves the same responses on an axum route.
    pub(crate) route: MethodRouter,
    client: Arc<dyn FetchAll>,
    settle: Arc<Settle>,
}

impl Instance {
    pub(crate) fn new(origin: &Origin, client: impl Fetch, route: MethodRouter) -> Self {
        Self {
            origin: origin.clone(),
            route,
            client: Arc::new(client),
            settle: Arc::new(|| async {}.boxed()),
        }
    }

    pub(crate) fn from_caller<S: HttpService>(origin: &Origin, caller: Caller<S>) -> Self {
        let infallible = (caller.service.clone())
            .map_response(|response| response.map(Body::new))
            .map_err(|error| -> Infallible { panic!("{}", failure(error)) });
        Self::new(origin, caller, get_service(infallible))
    }

    pub(crate) fn from_service(origin: &Origin, service: impl HttpService) -> Self {
        Self::from_caller(origin, Caller::new(service))
    }

    /// Names the way to wait for a contender that stores in the background.
    pub(crate) fn settled_by(
        mut self,
        settle: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        self.settle = Arc::new(settle);
        self
    }

    /// Requests `keys` one after another. This is the loop that is timed.
    pub(crate) async fn fetch(&self, keys: &[usize]) -> Result<()> {
        self.client.fetch_all(&self.origin, keys).await
    }

    /// One request, which starts when it is first polled.
    pub(crate) fn request(&self, key: usize) -> BoxFuture<'static, Result<Bytes>> {
        self.client.fetch_one(key)
    }

    /// Requests `keys` from `tasks` tasks at once.
    pub(crate) async fn fetch_at_once(&self, keys: &[usize], tasks: usize) -> Result<()> {
        let mut running = tokio::task::JoinSet::new();
        for share in keys.chunks(keys.len().div_ceil(tasks)) {
            let (client, origin) = (self.client.clone(), self.origin.clone());
            let share = share.to_vec();
            running.spawn(async move { client.fetch_all(&origin, &share).await });
        }
        running.join_all().await.into_iter().collect()
    }

    /// Requests every key, and waits until the contender has stored them.
    pub(crate) async fn fill(&self) -> Result<()> {
        let keys = Vec::from_iter(0..self.origin.keys);
        self.fetch_at_once(&keys, 32).await?;
        self.settle().await;
        Ok(())
    }

    /// Waits for the contender's background work, which must not run into another's turn.
    pub(crate) async fn settle(&self) {
        (self.settle)().await;
    }

    /// Compares every byte of the bodies of `keys` with the origin's.
    pub(crate) async fn verify(&self, keys: impl IntoIterator<Item = usize>) -> Result<()> {
        for key in keys {
            self.origin.verify(key, &self.request(key).await?)?;
        }
        Ok(())
    }
}
