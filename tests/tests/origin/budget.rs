//! The bound on the bytes of bodies that are being read.

use std::io;

use axum::Router;
use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use levee_testkit::Origin;
use levee_tests::site::LOADED;
use levee_tests::web::get;

use crate::support::{SECOND, all_done, layer, local, quiet};

#[tokio::test(start_paused = true)]
async fn of_256_misses_for_large_bodies_only_a_budgets_worth_is_read_at_once() {
    const SIZE: usize = 2_000_000;
    let cache = local().memory_capacity(64 << 20).origin_wait(10 * SECOND).build().unwrap();
    // Each call is a read past the first byte of a body.
    let origin = Origin::new();
    let (reads, tail) = (origin.clone(), Bytes::from(vec![0; SIZE - 1]));
    let handler = async move || {
        let tail = stream::once(reads.call()).map(move |_| tail.clone());
        let chunks = stream::iter([Bytes::from("a")]).chain(tail).map(io::Result::Ok);
        ([(CONTENT_LENGTH, SIZE)], Body::from_stream(chunks))
    };
    let app = Router::new().fallback(handler).layer(layer(&cache));
    origin.set_delay(SECOND / 100);
    let misses = Vec::from_iter((0..256).map(|id| {
        let answer = get(&app, &format!("/files/{id}"), &[]);
        tokio::spawn(async {
            let answer = answer.await;
            assert_eq!((answer.label(), answer.body.len()), (LOADED, SIZE));
        })
    }));
    quiet().await;
    assert!(origin.running() > 1);
    all_done(misses).await;
    assert!(origin.peak() * SIZE <= 32 << 20, "{}", origin.peak());
}
