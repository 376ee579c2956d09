//! A thousand requests on four instances make one load, cold and after a purge.

use std::io;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use levee_testkit::{Origin, Redis};
use levee_tests::fleet::{instances, patient, settle};
use levee_tests::web::Answer;
use tower_http::compression::CompressionLayer;

use crate::support::{Lines, SECOND, all_done, layer, start};

fn page(version: u64) -> String {
    format!("version {version} of a page that is long enough to be worth compressing")
}

fn whole(origin: Origin) -> Router {
    Router::new().route("/page", get(async move || page(origin.call().await.unwrap())))
}

/// The head comes at once, and the body ends when the origin answers.
fn chunked(origin: Origin) -> Router {
    let handler = async move || {
        let end = stream::once(origin.call()).map(|version| page(version.unwrap()));
        Body::from_stream(stream::iter([String::from("<")]).chain(end).map(io::Result::Ok))
    };
    Router::new().route("/page", get(handler))
}

/// Shows `check` every answer, with the version that it must have.
async fn assert_one_load(
    handler: impl FnOnce(Origin) -> Router,
    (method, headers): (&str, Lines<'_>),
    check: impl Fn(&Answer, u64),
) {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let (caches, handler) = (instances(4, patient(redis.url())).await, handler(origin.clone()));
    let apps = Vec::from_iter(caches.iter().map(|cache| handler.clone().layer(layer(cache))));
    for version in 1..=2 {
        let load = origin.hold_all();
        let herd = apps.iter().cycle().take(1000).map(|app| start(app, method, "/page", headers));
        let herd = Vec::from_iter(herd);
        load.reached().await;
        // Long enough for an open body to start flowing.
        tokio::time::sleep(SECOND / 5).await;
        load.release();
        let answers = all_done(herd).await;
        for answer in &answers {
            check(answer, version);
            assert_eq!(answer.body, answers[0].body);
        }
        settle(&caches).await;
        assert_eq!(origin.calls() as u64, version);
        origin.bump();
        caches[0].invalidate_path("/page").await.unwrap();
    }
}

fn is_head_of_page(answer: &Answer, version: u64) {
    assert_eq!((answer.status, answer.text()), (StatusCode::OK, ""));
    assert_eq!(answer.headers["content-length"], page(version).len().to_string());
}

#[tokio::test]
async fn a_body_of_known_length() {
    assert_one_load(whole, ("GET", &[]), |answer, it| assert_eq!(answer.text(), page(it))).await;
}

#[tokio::test]
async fn a_slow_chunked_body() {
    let check = |answer: &Answer, it| assert_eq!(answer.text(), format!("<{}", page(it)));
    assert_one_load(chunked, ("GET", &[]), check).await;
}

#[tokio::test]
async fn compression_inside_the_layer() {
    for handler in [whole, chunked] {
        let handler = |origin| handler(origin).layer(CompressionLayer::new());
        let check = |answer: &Answer, _| {
            assert_eq!(answer.header("content-encoding"), Some("gzip"));
            assert!(answer.body.starts_with(&[0x1f, 0x8b]));
        };
        assert_one_load(handler, ("GET", &[("accept-encoding", "gzip")]), check).await;
    }
}

#[tokio::test]
async fn head_on_a_matched_route() {
    assert_one_load(whole, ("HEAD", &[]), is_head_of_page).await;
}

#[tokio::test]
async fn head_on_a_fallback() {
    let handler = |origin| Router::new().fallback_service(whole(origin));
    assert_one_load(handler, ("HEAD", &[]), is_head_of_page).await;
}

#[tokio::test]
async fn a_range_from_the_first_byte() {
    let ranged = |origin: Origin| {
        let handler = async move || {
            let page = page(origin.call().await.unwrap());
            let range = format!("bytes 0-{}/{}", page.len() - 1, page.len());
            (StatusCode::PARTIAL_CONTENT, [("content-range", range)], page)
        };
        Router::new().route("/page", get(handler))
    };
    // The second origin ignores ranges.
    for handler in [ranged, whole] {
        let check = |answer: &Answer, it| {
            assert_eq!((answer.status.as_u16(), answer.text()), (206, &*page(it)));
        };
        assert_one_load(handler, ("GET", &[("range", "bytes=0-")]), check).await;
    }
}
