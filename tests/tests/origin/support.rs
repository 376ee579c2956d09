//! Instances without Redis, and a handler whose bodies the test feeds.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use levee_testkit::within;
use levee_tests::fleet::MINUTE;
use levee_tests::web::{Answer, request, send};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tower::ServiceExt;
use tower_levee::{Cache, CacheBuilder, HttpCacheLayer};

pub const SECOND: Duration = Duration::from_secs(1);

pub type Lines<'a> = &'a [(&'a str, &'a str)];
pub type Feed = Sender<Bytes, io::Error>;

/// The settings of an instance without Redis or jitter.
pub fn local() -> CacheBuilder {
    Cache::builder("test").jitter(0.0)
}

pub fn layer(cache: &Cache) -> HttpCacheLayer {
    HttpCacheLayer::new(cache).ttl(MINUTE)
}

/// In paused time, returns once every other task is waiting.
pub async fn quiet() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub async fn settled(cache: &Cache) {
    within("background work ends", cache.settle()).await;
}

/// Starts a request, and reads its whole response.
pub fn start(app: &Router, method: &str, uri: &str, headers: Lines<'_>) -> JoinHandle<Answer> {
    tokio::spawn(send(app, request(method, uri, headers)))
}

/// Starts a GET, and leaves its body unread.
pub fn open(app: &Router) -> JoinHandle<Response> {
    let response = app.clone().oneshot(request("GET", "/", &[]));
    tokio::spawn(async { response.await.unwrap() })
}

pub async fn done<T>(task: JoinHandle<T>) -> T {
    within("a request is answered", task).await.unwrap()
}

pub async fn all_done<T>(tasks: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    futures_util::future::join_all(tasks.into_iter().map(done)).await
}

pub async fn chunk(response: &mut Response) -> Bytes {
    within("a chunk comes", response.frame()).await.unwrap().unwrap().into_data().unwrap()
}

pub async fn rest(response: Response) -> Result<Bytes, axum::Error> {
    Ok(within("the body ends", response.collect()).await?.to_bytes())
}

/// A handler on every path, whose bodies have no known length.
pub struct Tap {
    pub uncached: Router,
    feeds: mpsc::UnboundedReceiver<Feed>,
}

impl Tap {
    pub fn new() -> Self {
        let (opened, feeds) = mpsc::unbounded_channel();
        let handler = async move || {
            let (feed, body) = Channel::new(8);
            opened.send(feed).unwrap();
            Body::new(body)
        };
        Self { uncached: Router::new().fallback(handler), feeds }
    }

    pub fn behind(&self, layer: HttpCacheLayer) -> Router {
        self.uncached.clone().layer(layer)
    }

    /// Waits for the next load, and gives it its first chunk.
    pub async fn load(&mut self, chunk: &'static str) -> Feed {
        let mut feed = within("the handler is called", self.feeds.recv()).await.unwrap();
        feed.send_data(chunk.into()).await.unwrap();
        feed
    }

    pub fn has_another_load(&self) -> bool {
        !self.feeds.is_empty()
    }
}
