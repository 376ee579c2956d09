//! Caching POST by its body.

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::{Router, routing::post};
use futures_util::{StreamExt, stream};
use levee_tests::web::{request, send};
use tower_levee::Cache;
use tower_levee::http::PostCacheLayer;

use crate::site::{HIT, STORED, Site, TTL, layer, memory_cache};

const WRITE: &str = "fwd=method; detail=method";

fn queries(cache: &Cache) -> PostCacheLayer {
    layer(cache).cache_post(16, |_, body| body.starts_with(b"query"))
}

fn site() -> Site {
    let mut site = Site::new();
    site.app = site.uncached().layer(queries(&site.cache));
    site
}

fn posting(body: impl Into<Body>) -> Request {
    request("POST", "/", &[]).map(|_| body.into())
}

#[tokio::test]
async fn a_read_is_cached_by_its_body_and_invalidates_nothing() {
    let site = site();
    site.get(&[]).await;
    for label in [STORED, HIT] {
        for (body, text) in [("query a", "load 2"), ("query b", "load 3")] {
            let answer = site.send(posting(body)).await;
            assert_eq!((answer.label(), answer.text()), (label, text));
        }
    }
    assert_eq!(site.get(&[]).await.text(), "load 1");
}

#[tokio::test]
async fn any_other_post_is_a_write() {
    for body in ["mutation", "query that is over the limit"] {
        let site = site();
        site.send(posting("query")).await;
        assert_eq!(site.send(posting(body)).await.label(), WRITE);
        assert_eq!(site.send(posting("query")).await.label(), STORED);
    }
}

#[tokio::test]
async fn a_read_with_credentials_bypasses_and_is_still_no_write() {
    let site = site();
    site.send(posting("query")).await;
    let personal = request("POST", "/", &[("cookie", "a=1")]).map(|_| "query".into());
    assert_eq!(site.send(personal).await.label(), "fwd=bypass; detail=cookie");
    assert_eq!(site.send(posting("query")).await.label(), HIT);
}

#[tokio::test]
async fn a_plain_layer_further_out_does_not_take_a_read_for_a_write() {
    let mut site = site();
    site.app = site.app.layer(layer(&site.cache));
    for _ in 0..2 {
        assert_eq!(site.send(posting("query")).await.text(), "load 1");
    }
    site.send(posting("mutation")).await;
    assert_eq!(site.send(posting("query")).await.text(), "load 3");
}

#[tokio::test]
async fn a_refresh_sends_the_body_again() {
    let mut site = Site::new();
    let echo = post(async |body: Bytes| body);
    site.app = Router::new().route("/", echo).layer(queries(&site.cache));
    for _ in 0..3 {
        assert_eq!(site.send(posting("query a")).await.text(), "query a");
        site.pass(TTL.as_secs() - 50);
    }
    assert_eq!(site.cache.stats().total.refreshes, 2);
}

#[tokio::test(start_paused = true)]
async fn the_handler_gets_the_whole_body_however_it_arrives() {
    let app =
        Router::new().route("/", post(async |body: Bytes| body)).layer(queries(&memory_cache()));
    for (rest, pause, label) in
        [(" a", 1, STORED), (" a", 2, HIT), (" a", 999, WRITE), (" over the limit", 1, WRITE)]
    {
        let later = async move {
            tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
            rest
        };
        let chunks = stream::iter(["query"]).chain(stream::once(later)).map(std::io::Result::Ok);
        let answer = send(&app, posting(Body::from_stream(chunks))).await;
        assert_eq!((answer.text(), answer.label()), (&*format!("query{rest}"), label));
    }
}
