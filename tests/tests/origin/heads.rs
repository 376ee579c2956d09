//! Which entry a HEAD fills, and which it is answered from.

use axum::Router;
use axum::routing::get;
use levee_tests::site::{FROM_MEMORY, LOADED};

use crate::support::{done, layer, local, start};

fn with_head_handler() -> Router {
    let of_get = async || ([("x-handler", "get")], "page");
    Router::new().route("/", get(of_get).head(async || [("x-handler", "head")]))
}

#[tokio::test]
async fn a_handler_for_head_alone_never_answers_a_get() {
    let new_layer = || layer(&local().build().unwrap());
    let on_the_route = with_head_handler().layer(new_layer());
    let around = Router::new().fallback_service(with_head_handler()).layer(new_layer());
    let both = Router::new().fallback_service(with_head_handler().layer(new_layer()));
    for app in [on_the_route, around, both.layer(new_layer())] {
        for _ in 0..2 {
            let (head, get) = (start(&app, "HEAD", "/", &[]), start(&app, "GET", "/", &[]));
            let (head, get) = (done(head).await, done(get).await);
            assert_eq!((head.status.as_u16(), head.text()), (200, ""));
            assert_eq!((get.header("x-handler"), get.text()), (Some("get"), "page"));
        }
    }
}

#[tokio::test]
async fn on_a_matched_route_a_head_has_its_own_entry_until_a_get_has_one() {
    let app = with_head_handler().layer(layer(&local().build().unwrap()));
    for (method, label, handler) in [
        ("HEAD", LOADED, "head"),
        ("HEAD", FROM_MEMORY, "head"),
        ("GET", LOADED, "get"),
        ("HEAD", FROM_MEMORY, "get"),
    ] {
        let answer = done(start(&app, method, "/", &[])).await;
        assert_eq!((answer.label(), answer.header("x-handler")), (label, Some(handler)));
    }
}

#[tokio::test]
async fn on_a_fallback_a_head_fills_the_entry_for_gets() {
    let app = Router::new().fallback(async || "page").layer(layer(&local().build().unwrap()));
    assert_eq!(done(start(&app, "HEAD", "/", &[])).await.text(), "");
    let answer = done(start(&app, "GET", "/", &[])).await;
    assert_eq!((answer.label(), answer.text()), (FROM_MEMORY, "page"));
}
