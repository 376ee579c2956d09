use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::{body::Body, routing::get};
use tower::ServiceExt;

use super::*;

const KEY: (&str, &str) = ("authorization", "Bearer key");

/// The shop's layers around one page that is already stored, and the count of its loads.
async fn warm_shop() -> (Router, Arc<AtomicUsize>) {
    let loads = Arc::new(AtomicUsize::new(0));
    let page = async |State(loads): State<Arc<AtomicUsize>>| {
        loads.fetch_add(1, Relaxed);
        "long enough to compress ".repeat(10)
    };
    let pages = Router::new().route("/", get(page)).with_state(loads.clone());
    let cache = Cache::builder("shop").build().unwrap();
    let app = exposed(cached(pages, &cache), "key");
    assert_eq!(send(&app, "GET", &[KEY]).await.status(), StatusCode::OK);
    (app, loads)
}

async fn send(app: &Router, method: &str, headers: &[(&str, &str)]) -> Response {
    let mut request = Request::builder().method(method);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let request = request.body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap()
}

#[tokio::test]
async fn a_stored_page_still_needs_the_key() {
    let (app, _) = warm_shop().await;
    for headers in [&[][..], &[("authorization", "Bearer other")]] {
        let response = send(&app, "GET", headers).await;
        assert_eq!(response.status(), StatusCode::UNAUTHORIZED);
    }
}

#[tokio::test]
async fn one_entry_serves_every_origin_and_encoding() {
    let (app, loads) = warm_shop().await;
    let headers = [KEY, ("origin", "https://a.test"), ("accept-encoding", "gzip")];
    let response = send(&app, "GET", &headers).await;
    assert_eq!(response.headers()["content-encoding"], "gzip");
    assert_eq!(response.headers()["access-control-allow-origin"], "*");
    assert_eq!(loads.load(Relaxed), 1);
}

#[tokio::test]
async fn a_preflight_needs_no_key() {
    let (app, _) = warm_shop().await;
    let headers = [("origin", "https://a.test"), ("access-control-request-method", "GET")];
    let response = send(&app, "OPTIONS", &headers).await;
    assert_eq!(response.status(), StatusCode::OK);
    assert_eq!(response.headers()["access-control-allow-headers"], "authorization");
}
