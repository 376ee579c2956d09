//! The response extension that says what the cache did with a gRPC call.

use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use levee_testkit::{Mode, Origin};
use levee_tests::fleet::MINUTE;
use levee_tests::web::{Answer, request, send};
use tower::Layer;
use tower_levee::http::Reason;
use tower_levee::{Cache, CachePolicy, CacheStatus, Clock, GrpcCacheLayer};

use crate::rpc::{GET_PRODUCT, Shop, layer};
use crate::{local, pair};

/// Calls a method with an empty message, as a layer further out would.
fn call(
    layer: &GrpcCacheLayer,
    origin: &Origin,
    path: &str,
    metadata: &[(&str, &str)],
) -> BoxFuture<'static, Answer> {
    let headers = [&[("content-type", "application/grpc")], metadata].concat();
    let request = request("POST", path, &headers).map(|_| Body::from(vec![0; 5]));
    send(&layer.layer(Shop::of(origin).server()), request).boxed()
}

fn status(
    layer: &GrpcCacheLayer,
    origin: &Origin,
    metadata: &[(&str, &str)],
) -> BoxFuture<'static, CacheStatus> {
    let answer = call(layer, origin, GET_PRODUCT, metadata);
    answer.map(|answer| answer.status_extension.expect("an extension")).boxed()
}

fn reporting(cache: &Cache) -> GrpcCacheLayer {
    layer(cache).status_extension()
}

#[tokio::test]
async fn the_extension_is_optional_and_adds_no_metadata() {
    let cache = local().build().unwrap();
    let origin = Origin::new();
    assert_eq!(call(&layer(&cache), &origin, GET_PRODUCT, &[]).await.status_extension, None);

    let hit = call(&reporting(&cache), &origin, GET_PRODUCT, &[]).await;
    assert_eq!((hit.status_extension, hit.label()), (Some(CacheStatus::MemoryHit), ""));
    let unlisted = call(&reporting(&cache), &origin, "/shop.Catalog/SetPrice", &[]).await;
    assert_eq!(unlisted.status_extension, None);
}

#[tokio::test]
async fn a_load_a_redis_hit_and_a_bypass() {
    let (_redis, [first, second]) = pair().await;
    let origin = Origin::new();
    assert_eq!(status(&reporting(&first), &origin, &[]).await, CacheStatus::Stored);
    first.settle().await;
    assert_eq!(status(&reporting(&second), &origin, &[]).await, CacheStatus::RedisHit);
    let bypass = status(&reporting(&first), &origin, &[("authorization", "secret")]).await;
    assert_eq!(bypass, CacheStatus::Bypassed(Reason::Authorization));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_shares_a_load_or_its_failure() {
    let failed = [CacheStatus::NotStored(Reason::Failed), CacheStatus::LoadFailed];
    let loaded = [CacheStatus::Stored, CacheStatus::Collapsed];
    for (mode, expected) in [(Mode::Fail, failed), (Mode::Answer, loaded)] {
        let layer = reporting(&local().build().unwrap());
        let origin = Origin::new();
        origin.set_mode(mode);
        origin.set_delay(Duration::from_millis(50));
        assert_eq!(join_all([(); 2].map(|()| status(&layer, &origin, &[]))).await, expected);
    }
}

#[tokio::test]
async fn the_two_stale_windows() {
    let clock = Clock::new();
    let cache = local().clock(clock.clone()).build().unwrap();
    let policy =
        CachePolicy::from(MINUTE).stale_while_revalidate(MINUTE).stale_if_error(5 * MINUTE);
    let layer = reporting(&cache).method(GET_PRODUCT, policy);
    let origin = Origin::new();
    status(&layer, &origin, &[]).await;
    origin.set_mode(Mode::Fail);
    for expected in [CacheStatus::StaleMemoryHit, CacheStatus::StaleIfError] {
        cache.settle().await;
        clock.advance(MINUTE + Duration::from_secs(1));
        assert_eq!(status(&layer, &origin, &[]).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_origin_a_deadline_and_a_slow_load() {
    let layer = reporting(&local().max_loads(1).build().unwrap());
    let origin = Origin::new();
    let hold = origin.hold_next(1);
    tokio::spawn(status(&layer, &origin, &[]));
    hold.reached().await;
    assert_eq!(status(&layer, &origin, &[("grpc-timeout", "5m")]).await, CacheStatus::TimedOut);
    assert_eq!(status(&layer, &origin, &[("x-other", "key")]).await, CacheStatus::Overloaded);
    assert_eq!(status(&layer, &origin, &[]).await, CacheStatus::TimedOut);
}
