//! An axum service through both tiers.

use axum::Router;
use axum::body::{Body, Bytes};
use http::{HeaderValue, Version};
use http_body_util::{BodyExt, Full};
use levee_testkit::{Origin, Redis};
use levee_tests::fleet::{MINUTE, instances, patient, settle};
use levee_tests::web::get;
use tower_levee::{Cache, HttpCacheLayer};

use crate::site::{HIT, REDIS_HIT, STORED, answering, header_map, layer};
use crate::wire::{fetch, serve};

fn app(cache: &Cache, origin: &Origin) -> Router {
    let origin = origin.clone();
    let item = async move || ([("cache-tag", "item")], origin.call().await.unwrap().to_string());
    Router::new()
        .route("/item", axum::routing::get(item))
        .layer(HttpCacheLayer::new(cache).ttl(MINUTE))
}

#[tokio::test]
async fn a_response_goes_through_both_tiers_until_it_is_purged() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let caches = instances(2, patient(redis.url()).memory_ttl(MINUTE)).await;
    let (first, second) = (app(&caches[0], &origin), app(&caches[1], &origin));

    assert_eq!(get(&first, "/item", &[]).await.label(), "fwd=miss; stored");
    settle(&caches).await;
    assert_eq!(get(&second, "/item", &[]).await.label(), "hit; detail=redis");
    assert_eq!(get(&second, "/item", &[]).await.label(), "hit; detail=memory");
    assert_eq!(origin.calls(), 1);

    origin.bump();
    caches[1].invalidate_tag("item").await.unwrap();
    assert_eq!(get(&second, "/item", &[]).await.text(), "2");
}

#[tokio::test]
async fn repeated_and_non_utf8_headers_and_trailers_are_identical_after_redis() {
    let handler = async || {
        let trailers = header_map(&[("x-sum", "1"), ("x-sum", "2")]);
        let body =
            Full::new(Bytes::from_static(b"\xff\0")).with_trailers(async { Some(Ok(trailers)) });
        let body =
            Body::new(http_body_util::StreamBody::new(http_body_util::BodyStream::new(body)));
        let lines = [("link", "<b>"), ("trailer", "x-sum"), ("link", "<a>"), ("x-empty", "")];
        let mut response = answering(&lines, body);
        response.headers_mut().append("link", HeaderValue::from_bytes(b"caf\xe9").unwrap());
        response
    };
    let redis = Redis::start().await;
    let caches = instances(2, patient(redis.url()).memory_ttl(MINUTE)).await;
    let app = |cache| Router::new().fallback(handler).layer(layer(cache));
    let (first, second) = (serve(app(&caches[0])).await, serve(app(&caches[1])).await);

    for (address, version, label) in [
        (first, Version::HTTP_11, STORED),
        (second, Version::HTTP_2, REDIS_HIT),
        (second, Version::HTTP_11, HIT),
    ] {
        let answer = fetch(address, version, "shop.test").await;
        let links: Vec<_> =
            answer.headers.get_all("link").iter().map(HeaderValue::as_bytes).collect();
        assert_eq!(links, [&b"<b>"[..], b"<a>", b"caf\xe9"]);
        assert_eq!((answer.label(), answer.header("x-empty")), (label, Some("")));
        assert_eq!(answer.body, &b"\xff\0"[..]);
        assert_eq!(answer.trailers, Some(header_map(&[("x-sum", "1"), ("x-sum", "2")])));
        settle(&caches).await;
    }
}
