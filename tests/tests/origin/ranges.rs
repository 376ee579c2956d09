//! Ranges from the middle of a body that is not cached.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::response::IntoResponse;
use http::{HeaderMap, StatusCode};
use levee_testkit::Origin;
use levee_tests::site::FROM_MEMORY;
use tower_http::compression::CompressionLayer;
use tower_levee::Cache;

use crate::support::{SECOND, all_done, done, layer, local, settled, start};

type Asked = Arc<Mutex<Vec<Option<String>>>>;

fn file() -> String {
    "0123456789".repeat(200)
}

/// Serves the file, and records each request's range.
fn server(cache: &Cache, origin: &Origin) -> (Router, Asked) {
    origin.set_delay(SECOND / 100);
    let asked = Asked::default();
    let (origin, record) = (origin.clone(), asked.clone());
    let handler = async move |headers: HeaderMap| {
        let range =
            headers.get("range").map(|it| it.to_str().unwrap()["bytes=".len()..].to_owned());
        record.lock().unwrap().push(range.clone());
        origin.call().await.unwrap();
        let Some(range) = range else { return file().into_response() };
        let (first, last) = range.split_once('-').unwrap();
        let part = file()[first.parse().unwrap()..=last.parse().unwrap()].to_owned();
        let head = [("content-range", format!("bytes {range}/2000"))];
        (StatusCode::PARTIAL_CONTENT, head, part).into_response()
    };
    (Router::new().fallback(handler).layer(CompressionLayer::new()).layer(layer(cache)), asked)
}

/// Asks for twenty different ranges at once.
async fn assert_ranges_are_right(app: &Router) {
    let ask = |at| start(app, "GET", "/", &[("range", &format!("bytes={at}-{}", at + 2))]);
    for (at, answer) in (1..).zip(all_done((1..=20).map(ask)).await) {
        assert_eq!((answer.status.as_u16(), answer.text()), (206, &file()[at..at + 3]));
        assert_eq!(answer.headers["content-range"], format!("bytes {at}-{}/2000", at + 2));
    }
}

#[tokio::test(start_paused = true)]
async fn ranges_of_a_small_body_share_one_load_of_the_whole() {
    let (cache, origin) = (local().build().unwrap(), Origin::new());
    let (app, asked) = server(&cache, &origin);
    assert_ranges_are_right(&app).await;
    settled(&cache).await;
    let whole = done(start(&app, "GET", "/", &[])).await;
    assert_eq!((whole.status.as_u16(), whole.label(), whole.text()), (200, FROM_MEMORY, &*file()));
    assert_eq!(*asked.lock().unwrap(), [Some("1-3".to_owned()), None]);
}

#[tokio::test(start_paused = true)]
async fn ranges_of_a_body_too_large_go_as_they_are_within_the_limit() {
    let (cache, origin) =
        (local().max_entry_size(1024).max_loads(4).build().unwrap(), Origin::new());
    let (app, asked) = server(&cache, &origin);
    for _ in 0..2 {
        assert_ranges_are_right(&app).await;
    }
    settled(&cache).await;
    assert!(asked.lock().unwrap().iter().all(Option::is_some));
    assert_eq!((origin.calls(), origin.peak(), cache.stats().memory_entries), (40, 3, 0));
}

#[tokio::test(start_paused = true)]
async fn the_parts_of_a_download_fit_together_with_compression_inside() {
    let cache = local().build().unwrap();
    let (app, asked) = server(&cache, &Origin::new());
    let mut download = Vec::new();
    for range in ["bytes=0-19", "bytes=20-999", "bytes=1000-1999"] {
        let headers = [("range", range), ("accept-encoding", "gzip")];
        download.extend(done(start(&app, "GET", "/", &headers)).await.body);
        settled(&cache).await;
    }
    assert!(download == file().as_bytes(), "{} bytes", download.len());
    assert_eq!(asked.lock().unwrap().len(), 4);
}
