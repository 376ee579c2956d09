//! Other middleware, inside the layer and outside it.

use std::convert::Infallible;

use axum::Router;
use axum::extract::Request;
use axum::response::Response;
use axum::routing::{self, Route};
use futures_util::future::join_all;
use http::Version;
use levee_testkit::within;
use levee_tests::web::{get, request, send};
use tower::{Layer, Service, ServiceBuilder};
use tower_http::compression::CompressionLayer;
use tower_http::cors::{AllowOrigin, CorsLayer};
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::timeout::RequestBodyTimeoutLayer;

use crate::site::{HIT, STORED, Site, TTL, layer, memory_cache, until};

const TEXT: &str = "a body that is long enough to be worth compressing, a body that is long enough";

/// A router with `neighbour` inside the cache, and one with it outside.
fn both_orders<L>(neighbour: L) -> [Router; 2]
where
    L: Layer<Route> + Clone + Send + Sync + 'static,
    L::Service: Service<Request, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static,
    <L::Service as Service<Request>>::Response: axum::response::IntoResponse,
{
    let routes = Router::new().route("/", routing::get(async || TEXT));
    [
        routes.clone().layer(neighbour.clone()).layer(layer(&memory_cache())),
        routes.layer(layer(&memory_cache())).layer(neighbour),
    ]
}

#[tokio::test]
async fn each_origin_gets_its_own_cors_headers() {
    for app in both_orders(CorsLayer::new().allow_origin(AllowOrigin::mirror_request())) {
        for is_repeat in [false, true] {
            for origin in [Some("http://a.test"), None, Some("http://b.test")] {
                let answer =
                    get(&app, "/", origin.map(|origin| ("origin", origin)).as_slice()).await;
                assert_eq!(answer.header("access-control-allow-origin"), origin);
                assert_eq!(answer.label() == HIT, is_repeat);
            }
        }
    }
}

#[tokio::test]
async fn each_caller_gets_an_encoding_that_it_accepts() {
    for callers in [["gzip", "identity", "br, gzip"], ["identity", "gzip", "br"]] {
        for app in both_orders(CompressionLayer::new()) {
            for is_repeat in [false, true] {
                for accepted in callers {
                    let answer = get(&app, "/", &[("accept-encoding", accepted)]).await;
                    if accepted.contains("gzip") {
                        assert_eq!(answer.header("content-encoding"), Some("gzip"));
                        assert!(answer.body.starts_with(&[0x1f, 0x8b]));
                    } else {
                        assert_eq!(
                            (answer.header("content-encoding"), answer.text()),
                            (None, TEXT)
                        );
                    }
                    assert!(!is_repeat || answer.label() == HIT, "{accepted}: {}", answer.label());
                }
            }
        }
    }
}

#[tokio::test]
async fn each_caller_gets_its_own_request_id_back() {
    for app in both_orders(PropagateRequestIdLayer::x_request_id()) {
        for id in [Some("a"), Some("b"), None] {
            let answer = get(&app, "/", id.map(|id| ("x-request-id", id)).as_slice()).await;
            assert_eq!(answer.header("x-request-id"), id);
            assert_eq!(answer.label() == HIT, id != Some("a"));
        }
    }
}

#[tokio::test]
async fn a_generated_request_id_goes_to_one_caller() {
    let ids =
        (SetRequestIdLayer::x_request_id(MakeRequestUuid), PropagateRequestIdLayer::x_request_id());
    for app in both_orders(ids) {
        let (first, second) = (get(&app, "/", &[]).await, get(&app, "/", &[]).await);
        assert_eq!(second.label(), HIT);
        assert_ne!(Some(first.header("x-request-id").unwrap()), second.header("x-request-id"));
    }
}

#[tokio::test]
async fn a_body_timeout_outside_lets_a_get_hit_unless_it_has_a_body() {
    let routes = Router::new().route("/", routing::get(async |body: String| body));
    let timeout = RequestBodyTimeoutLayer::new(TTL);
    let in_turn = routes.clone().layer(layer(&memory_cache())).layer(timeout.clone());
    let together = routes.layer((timeout, layer(&memory_cache())));
    let bypassed = "fwd=bypass; detail=request-body";
    for (app, version, length, body, label) in [
        (&in_turn, Version::HTTP_2, None, "", STORED),
        (&in_turn, Version::HTTP_11, None, "", HIT),
        (&in_turn, Version::HTTP_2, None, "query", bypassed),
        (&together, Version::HTTP_11, None, "", STORED),
        (&together, Version::HTTP_11, Some("0"), "", HIT),
        (&together, Version::HTTP_11, Some("5"), "query", bypassed),
        (&together, Version::HTTP_2, None, "", HIT),
        (&together, Version::HTTP_2, None, "query", bypassed),
    ] {
        let headers = length.map(|length| ("content-length", length));
        let mut request = request("GET", "/", headers.as_slice()).map(|_| body.into());
        *request.version_mut() = version;
        let answer = send(app, request).await;
        assert_eq!((answer.label(), answer.text()), (label, body), "{version:?} {length:?}");
    }
}

/// `limited` wraps the site's handler, and lets one request through at a time.
async fn assert_hits_flow_when_saturated<S>(site: &Site, limited: S)
where
    S: Service<Request, Response = Response, Future: Send> + Clone + Send + 'static,
    S::Error: std::fmt::Debug + Send,
{
    let service = layer(&site.cache).layer(limited);
    get(&service, "/warm", &[]).await;
    let hold = site.origin.hold_all();
    let mut misses =
        Box::pin(join_all((0..12).map(|n| get(&service, &format!("/{}", n % 4), &[]))));
    until(misses.as_mut(), hold.reached()).await;

    assert_eq!(within("a hit flows", get(&service, "/warm", &[])).await.label(), HIT);
    hold.release();
    assert!(within("the misses end", misses).await.iter().all(|answer| answer.status == 200));
    assert_eq!((site.loads(), site.origin.peak()), (5, 1));
}

#[tokio::test]
async fn hits_flow_past_a_full_concurrency_limit() {
    let site = Site::new();
    let limited = ServiceBuilder::new().concurrency_limit(1).service(site.uncached());
    assert_hits_flow_when_saturated(&site, limited).await;
}

#[tokio::test]
async fn hits_flow_past_a_full_buffer() {
    let site = Site::new();
    let limited = ServiceBuilder::new().buffer(1).concurrency_limit(1).service(site.uncached());
    assert_hits_flow_when_saturated(&site, limited).await;
}
