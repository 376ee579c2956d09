//! The bound on the bytes of bodies that are being read.

use std::io;

use axum::Router;
use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use levee_testkit::Origin;
use levee_tests::site::{FROM_MEMORY, LOADED};
use levee_tests::web::get;

use crate::support::{SECOND, all_done, layer, local, quiet, settled, start};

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

#[tokio::test(start_paused = true)]
async fn forty_open_bodies_that_pass_the_budget_together_are_all_stored() {
    // The budget is 48 MiB, and memory holds all 80 MB.
    let cache = local().memory_capacity(96 << 20).build().unwrap();
    let handler = async || {
        Body::from_stream(stream::iter(0..40).then(async |_| {
            tokio::time::sleep(SECOND / 100).await;
            io::Result::Ok(vec![0; 50_000])
        }))
    };
    let app = Router::new().fallback(handler).layer(layer(&cache));
    for label in ["fwd=miss; detail=streaming", FROM_MEMORY] {
        let requests = (0..40).map(|id| start(&app, "GET", &format!("/files/{id}"), &[]));
        for answer in all_done(requests).await {
            assert_eq!((answer.label(), answer.body.len()), (label, 2_000_000));
        }
        settled(&cache).await;
    }
}
