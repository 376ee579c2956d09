//! The response extension that says what the cache did.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures_util::future::join_all;
use levee_testkit::Redis;
use levee_tests::web::{Answer, get};
use tower::{Layer, ServiceExt};
use tower_levee::http::Reason;
use tower_levee::{Cache, CacheStatus, HttpCacheLayer};

use crate::site::{HIT, STORED, Site, TTL, layer, memory_cache};

const WINDOW: Duration = Duration::from_secs(100);

fn reporting(layer: HttpCacheLayer) -> HttpCacheLayer {
    layer.ttl(TTL).status_extension()
}

#[track_caller]
fn assert_status(answer: &Answer, status: CacheStatus, label: &str) {
    assert_eq!((answer.status_extension, answer.label()), (Some(status), label));
}

#[tokio::test]
async fn there_is_no_extension_by_default() {
    let site = Site::new();
    for headers in [&[][..], &[], &[("cookie", "a=b")]] {
        assert_eq!(site.get(headers).await.status_extension, None);
    }
}

#[tokio::test]
async fn a_load_its_waiter_and_later_hits() {
    let site = Site::with(reporting);
    let answers = site.answers(200, &[("etag", "\"a\"")]).herd(&[&[], &[]]).await;
    assert_status(&answers[0], CacheStatus::Stored, STORED);
    assert_status(&answers[1], CacheStatus::Collapsed, "fwd=miss; collapsed");
    for headers in [&[][..], &[("if-none-match", "\"a\"")], &[("range", "bytes=0-1")]] {
        assert_status(&site.get(headers).await, CacheStatus::MemoryHit, HIT);
    }
}

#[tokio::test]
async fn redis_hits_and_a_renewal() {
    let redis = Redis::start().await;
    let [first, second] =
        Site::pair(&redis, |layer| reporting(layer).stale_while_revalidate(WINDOW)).await;
    first.answers(200, &[("etag", "\"a\"")]);
    for uri in ["/fresh", "/stale"] {
        first.ask("GET", uri, &[]).await;
    }
    let fresh = second.ask("GET", "/fresh", &[]).await;
    assert_status(&fresh, CacheStatus::RedisHit, "hit; detail=redis");

    first.pass(TTL.as_secs() + 1);
    let stale = second.ask("GET", "/stale", &[]).await;
    assert_status(&stale, CacheStatus::StaleRedisHit, "hit; detail=stale-redis");

    first.pass(WINDOW.as_secs());
    let renewed = first.answers(304, &[]).ask("GET", "/fresh", &[]).await;
    assert_status(&renewed, CacheStatus::Revalidated, "fwd=stale; fwd-status=304; stored");
}

#[tokio::test]
async fn the_two_stale_windows() {
    let site = Site::with(|layer| {
        reporting(layer).stale_while_revalidate(WINDOW).stale_if_error(2 * WINDOW)
    });
    site.get(&[]).await;
    site.answers(500, &[]).pass(TTL.as_secs() + 1);
    assert_status(&site.get(&[]).await, CacheStatus::StaleMemoryHit, "hit; detail=stale-memory");
    site.pass(WINDOW.as_secs());
    let label = "fwd=stale; detail=stale-if-error";
    assert_status(&site.get(&[]).await, CacheStatus::StaleIfError, label);
}

#[tokio::test]
async fn a_failed_load_and_its_waiter() {
    let answers = Site::with(reporting).answers(500, &[]).herd(&[&[], &[]]).await;
    assert_status(&answers[0], CacheStatus::NotStored(Reason::Failed), "fwd=miss; detail=failed");
    assert_status(&answers[1], CacheStatus::LoadFailed, "fwd=miss; collapsed; detail=failed");
}

#[tokio::test(start_paused = true)]
async fn a_full_origin_and_a_slow_load() {
    let site = Site::built(Cache::builder("test").max_loads(1), reporting);
    let hold = site.origin.hold_next(1);
    tokio::spawn(get(&site.app, "/", &[]));
    hold.reached().await;
    let answers = join_all(["/other", "/"].map(|uri| get(&site.app, uri, &[]))).await;
    assert_status(&answers[0], CacheStatus::Overloaded, "fwd=miss; detail=overloaded");
    assert_status(&answers[1], CacheStatus::TimedOut, "fwd=miss; collapsed; detail=timed-out");
}

#[tokio::test]
async fn a_bypass_and_an_unstored_response_give_their_reasons() {
    let site = Site::with(reporting);
    let bypass = site.get(&[("cookie", "a=b")]).await;
    assert_status(&bypass, CacheStatus::Bypassed(Reason::Cookie), "fwd=bypass; detail=cookie");
    let write = site.ask("POST", "/", &[]).await;
    assert_status(&write, CacheStatus::Bypassed(Reason::Method), "fwd=method; detail=method");
    let login = site.answers(200, &[("set-cookie", "a=b")]).get(&[]).await;
    assert_status(&login, CacheStatus::NotStored(Reason::SetCookie), "fwd=miss; detail=set-cookie");
    assert_eq!(Reason::SetCookie.name(), "set-cookie");
}

#[tokio::test]
async fn a_post_that_reads_has_a_status() {
    let mut site = Site::new();
    let posts = reporting(layer(&site.cache)).cache_post(100, |_, _| true);
    site.app = site.uncached().layer(posts);
    assert_status(&site.ask("POST", "/", &[]).await, CacheStatus::Stored, STORED);
    assert_status(&site.ask("POST", "/", &[]).await, CacheStatus::MemoryHit, HIT);
}

#[tokio::test]
async fn of_stacked_layers_the_outermost_with_the_option_reports() {
    let inner_status = CacheStatus::Stored;
    let outer_status = CacheStatus::NotStored(Reason::InnerLayer);
    let cache = memory_cache();
    for (outer, status) in [(layer(&cache), inner_status), (reporting(layer(&cache)), outer_status)]
    {
        let handler = tower::service_fn(async |_| Ok::<_, ()>(Response::new(Body::empty())));
        let stack = outer.layer(reporting(layer(&memory_cache())).layer(handler));
        let response = stack.oneshot(http::Request::new(Body::empty())).await.unwrap();
        assert_eq!(response.extensions().get(), Some(&status));
    }
}
