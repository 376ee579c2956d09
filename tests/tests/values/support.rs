//! Instances, and values and pages that are made of other reads.

use std::fmt::Debug;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use levee_testkit::{Origin, OriginError, eventually, within};
use levee_tests::fleet::{MINUTE, instances, settle};
use levee_tests::site::{Rig, version};
use levee_tests::web::{Answer, get};
use tokio::task::JoinHandle;
use tower_levee::{
    Cache, CacheBuilder, CachePolicy, Cached, Clock, HttpCacheLayer, LoadError, TypedCache,
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub type Read<T = Cached<u64>> = BoxFuture<'static, Result<T, LoadError<OriginError>>>;

/// The settings of an instance without Redis or jitter.
pub fn local() -> CacheBuilder {
    Cache::builder("test").jitter(0.0)
}

/// An instance with these settings, and its clock.
pub fn clocked(builder: CacheBuilder) -> (Cache, Clock) {
    let clock = Clock::new();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

/// Moves the clock, and waits for the heartbeats that the instances would have had meanwhile.
pub async fn pass(rig: &Rig, caches: &[Cache], seconds: u64) {
    rig.advance(seconds);
    for cache in caches {
        let hits = cache.stats().total.memory_hits;
        let is_trusting = async || {
            let probe = TypedCache::<()>::new(cache, "probe");
            ok(probe.get_or_load("key", HOUR, async || Ok::<_, ()>(()))).await;
            cache.stats().total.memory_hits > hits
        };
        eventually("memory is trusted again", is_trusting).await;
    }
}

/// A Redis, and `N` instances on it and on its rig's clock.
pub async fn fleet<const N: usize>() -> (Rig, [Cache; N]) {
    let rig = Rig::start().await;
    let caches = instances(N, rig.builder().xfetch_beta(0.0)).await;
    (rig, caches.try_into().unwrap())
}

pub fn tagged(tag: &str) -> CachePolicy {
    CachePolicy::from(MINUTE).tag(tag)
}

/// Reads the origin's version under `key`.
pub fn part(cache: &Cache, key: &str, policy: impl Into<CachePolicy>, origin: &Origin) -> Read {
    let (cache, key, policy, load) = (cache.clone(), key.to_owned(), policy.into(), origin.call());
    async move { cache.get_or_load(key, policy, || load).await }.boxed()
}

/// Reads a value that is a copy of what `inner` reads.
pub fn whole(cache: &Cache, key: &str, policy: impl Into<CachePolicy>, inner: Read) -> Read {
    let (cache, key, policy) = (cache.clone(), key.to_owned(), policy.into());
    let load = async || inner.await.map(|value| *value).map_err(|_| OriginError);
    async move { cache.get_or_load(key, policy, load).await }.boxed()
}

/// A page on every path, cached for an hour, that shows what `read` gives.
pub fn page<F>(cache: &Cache, read: impl Fn() -> F + Clone + Send + Sync + 'static) -> Router
where
    F: Future<Output: ToString> + Send,
{
    let handler = move || async move { read().await.to_string() };
    Router::new().fallback(handler).layer(HttpCacheLayer::new(cache).ttl(HOUR))
}

/// A [`page`] that shows the [`part`] with the key `part`.
pub fn page_of_part(cache: &Cache, policy: CachePolicy, origin: &Origin) -> Router {
    let (inner, origin) = (cache.clone(), origin.clone());
    page(cache, move || part(&inner, "part", policy.clone(), &origin).map(Result::unwrap))
}

/// Gets `/`, and waits for the stores and refreshes that this starts.
pub async fn visit(app: &Router, caches: &[Cache]) -> Answer {
    let answer = within("a request is answered", get(app, "/", &[])).await;
    settle(caches).await;
    answer
}

/// The version that a [`visit`] shows, and whether it was a hit.
pub async fn shown(app: &Router, caches: &[Cache]) -> (u64, bool) {
    let answer = visit(app, caches).await;
    (version(&answer), answer.label().starts_with("hit"))
}

pub async fn ok<T, E: Debug>(read: impl Future<Output = Result<T, E>>) -> T {
    within("a read ends", read).await.unwrap()
}

/// The value of a read in another task.
pub async fn joined<T, E: Debug>(task: JoinHandle<Result<T, E>>) -> T {
    ok(task).await.unwrap()
}

/// In paused time, returns once every other task is waiting.
pub async fn quiet() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// On a runtime of one thread, returns once the reads that were spawned before have asked Redis for
/// their entries and their leases, and have had the answers.
pub async fn barrier(cache: &Cache) {
    for _ in 0..6 {
        cache.get::<()>("a barrier").await;
    }
}
