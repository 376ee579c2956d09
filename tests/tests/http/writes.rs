//! A write through the layer invalidates what it changed.

use levee_testkit::Redis;
use levee_tests::web::{request, send};

use crate::site::{Lines, Site, TTL, until};

#[tokio::test]
async fn only_a_successful_write_invalidates_its_path() {
    for (method, status, invalidates) in [
        ("POST", 200, true),
        ("PUT", 201, true),
        ("PATCH", 204, true),
        ("DELETE", 303, true),
        ("MOVE", 200, true),
        ("POST", 403, false),
        ("PUT", 500, false),
        ("OPTIONS", 200, false),
    ] {
        let site = Site::new();
        for uri in ["/item?page=2", "/other"] {
            site.ask("GET", uri, &[]).await;
        }
        site.answers(status, &[]).ask(method, "/item?x=1", &[("authorization", "a")]).await;
        assert_eq!(site.has("/item?page=2").await, !invalidates, "{method} {status}");
        assert!(site.has("/other").await);
    }
}

#[tokio::test]
async fn a_write_invalidates_the_locations_and_groups_that_its_response_names() {
    let cases: &[(Lines<'_>, bool)] = &[
        (&[("location", "/list/1")], true),
        (&[("location", "1?new#top")], true),
        (&[("content-location", "../list/1")], true),
        (&[("location", "https://SHOP.test/list/1")], true),
        (&[("cache-group-invalidation", "\"other\", \"items\"")], true),
        (&[("location", "http://other.test/list/1")], false),
        (&[("location", "//other.test/list/1")], false),
        (&[("cache-group-invalidation", "\"Items\"")], false),
    ];
    for (headers, invalidates) in cases {
        let site = Site::new();
        site.answers(200, &[("cache-groups", "\"items\"")]).ask("GET", "/list/1", &[]).await;
        site.answers(201, headers).ask("POST", "/list/new", &[("host", "shop.test:8080")]).await;
        assert_eq!(site.has("/list/1").await, !invalidates, "{headers:?}");
    }
}

#[tokio::test]
async fn a_write_whose_caller_hangs_up_runs_to_its_end_and_then_invalidates_its_path() {
    let site = Site::new();
    site.get(&[]).await;
    let hold = site.origin.hold_next(1);
    until(std::pin::pin!(send(&site.app, request("PUT", "/", &[]))), hold.reached()).await;
    assert_eq!(site.origin.running(), 1);
    // A read before the commit must not leave the old page behind.
    send(&site.app, request("GET", "/", &[])).await;
    hold.release();
    site.cache.settle().await;
    assert!(!site.has("/").await);
}

#[tokio::test(start_paused = true)]
async fn a_write_without_a_caller_ends_at_the_load_timeout_and_invalidates_its_path() {
    let site = Site::new();
    site.get(&[]).await;
    let hold = site.origin.hold_next(1);
    until(std::pin::pin!(send(&site.app, request("PUT", "/", &[]))), hold.reached()).await;
    let hung_up = tokio::time::Instant::now();
    site.cache.settle().await;
    assert_eq!((hung_up.elapsed().as_secs(), site.origin.running()), (30, 0));
    assert!(!site.has("/").await);
}

#[tokio::test]
async fn a_write_that_is_exempt_invalidates_nothing_and_ends_with_its_caller() {
    let site = Site::with(|layer| {
        let layer = layer.ttl(TTL).invalidate_on_write(|request| request.uri.path() != "/beacon");
        layer.invalidate_on_write(|request| request.method != "PATCH")
    });
    for (method, uri, invalidates) in
        [("POST", "/beacon", false), ("PATCH", "/item", false), ("POST", "/item", true)]
    {
        site.ask("GET", uri, &[]).await;
        site.ask(method, uri, &[]).await;
        assert_eq!(site.has(uri).await, !invalidates, "{method} {uri}");
    }
    let hold = site.origin.hold_next(1);
    until(std::pin::pin!(send(&site.app, request("POST", "/beacon", &[]))), hold.reached()).await;
    assert_eq!(site.origin.running(), 0);
}

#[tokio::test]
async fn a_write_has_reached_redis_and_the_fleet_when_its_response_returns() {
    let redis = Redis::start().await;
    let [writer, reader] = Site::pair(&redis, |layer| layer.ttl(TTL)).await;
    writer.get(&[]).await;
    send(&writer.app, request("PUT", "/", &[])).await;
    assert_eq!(reader.get(&[]).await.text(), "load 3");

    writer.ask("PUT", "/", &[]).await;
    assert!(!reader.has("/").await);
}

#[tokio::test]
async fn a_write_succeeds_while_redis_is_down() {
    let redis = Redis::start().await;
    let [site, _] = Site::pair(&redis, |layer| layer.ttl(TTL)).await;
    site.get(&[]).await;
    redis.kill();
    assert_eq!(site.ask("PUT", "/", &[]).await.status, 200);
    assert_eq!(site.get(&[]).await.text(), "load 3");
}

#[tokio::test]
async fn a_grpc_call_on_the_same_router_is_no_write_to_its_path() {
    let site = Site::new();
    for content_type in ["application/grpc", "application/grpc-web+proto"] {
        site.ask("POST", "/shop.Catalog/Get", &[("content-type", content_type)]).await;
    }
    assert_eq!(site.cache.stats().invalidations, 0);
}
