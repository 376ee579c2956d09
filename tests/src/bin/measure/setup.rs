//! What the scenarios share.

use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use axum::routing::MethodRouter;
use futures_util::future::join_all;
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::site::{Rig, Site};
use levee_tests::web::request;
use tower::ServiceExt;
use tower_levee::{Cache, CacheBuilder, HttpCacheLayer};

use crate::report::timed;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn defaults(rig: &Rig) -> CacheBuilder {
    Cache::builder("test").redis(rig.redis.url())
}

/// An instance whose entries outlast a long scenario: their TTL is ten minutes.
pub async fn lasting_site(rig: &Rig, builder: CacheBuilder) -> Site {
    Site::with_layer(connected(builder).await, &rig.origin, |layer| layer.ttl(10 * MINUTE))
}

/// Serves `/{id}` from `handler`, with a TTL of a minute.
pub fn cached(cache: &Cache, handler: MethodRouter) -> Router {
    let layer = HttpCacheLayer::new(cache).ttl(MINUTE);
    Router::new().route("/{id}", handler).layer(layer).with_state(())
}

/// Sends a GET, and gives the response with its body unread.
pub fn open(app: &Router, uri: &str) -> impl Future<Output = Response> + use<> {
    let response = app.clone().oneshot(request("GET", uri, &[]));
    async { response.await.expect("a response") }
}

pub fn this_program() -> PathBuf {
    std::env::current_exe().expect("the program's own path")
}

/// Loads `count` URLs, and waits until they are in Redis.
pub async fn fill(site: &Site, count: usize, uri: impl Fn(usize) -> String) {
    for first in (0..count).step_by(128) {
        join_all((first..count.min(first + 128)).map(|id| site.get(&uri(id)))).await;
        site.settled().await;
    }
}

/// Starts `count` requests at even intervals, whether or not the earlier ones have ended, and
/// gives each one's latency and output.
pub async fn paced<F: Future<Output: Send> + Send + 'static>(
    count: usize,
    interval: Duration,
    mut request: impl FnMut(usize) -> F,
) -> Vec<(Duration, F::Output)> {
    let (mut ticks, mut tasks) = (tokio::time::interval(interval), Vec::new());
    for number in 0..count {
        ticks.tick().await;
        tasks.push(tokio::spawn(timed(request(number))));
    }
    join_all(tasks).await.into_iter().map(|task| task.expect("a request panicked")).collect()
}

pub async fn used_memory(rig: &Rig) -> u64 {
    rig.redis.info("used_memory").await.and_then(|bytes| bytes.parse().ok()).expect("a number")
}
