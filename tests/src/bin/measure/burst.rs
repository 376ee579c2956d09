//! Many misses at once for large bodies.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use levee_tests::fleet::{connected, settle};
use levee_tests::site::Rig;
use serde::{Deserialize, Serialize};

use crate::isolated;
use crate::report::{mib, row};
use crate::setup::{cached, defaults, ms, open};

const MISSES: usize = 256;
const LENGTH: usize = 2_000_000;
const CHUNKS: usize = 40;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Shape {
    OneVec,
    Chunks { declares_length: bool },
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    peak: u64,
    in_redis: usize,
    whole: usize,
}

pub async fn run() {
    if isolated::is_child() {
        return isolated::serve(burst).await;
    }
    for (what, shape) in [
        ("a fresh `Vec`", Shape::OneVec),
        ("chunks of known length", Shape::Chunks { declares_length: true }),
        ("chunks of unknown length", Shape::Chunks { declares_length: false }),
    ] {
        let mut runs = Vec::<Outcome>::new();
        for _ in 0..5 {
            runs.push(isolated::run("burst", shape).await);
        }
        let each = |figure: fn(&Outcome) -> String| Vec::from_iter(runs.iter().map(figure));
        row(
            format!("256 misses at once for 2 MB, 64 MiB of memory, {what}: peak RSS"),
            "under 256 MiB",
            each(|run| mib(run.peak)).join(", "),
        );
        row("The same: entries in Redis", "", each(|run| run.in_redis.to_string()).join(", "));
        row("The same: whole responses", "256", each(|run| run.whole.to_string()).join(", "));
    }
}

async fn burst(shape: Shape) -> Outcome {
    let rig = Rig::start().await;
    let cache = connected(defaults(&rig).memory_capacity(64 << 20)).await;
    let app = cached(&cache, axum::routing::get(move || respond(shape)));
    // The clients keep nothing, so that what is resident is the service's.
    let clients = (0..MISSES).map(|id| {
        let response = open(&app, &format!("/{id}"));
        tokio::spawn(async {
            let (mut body, mut read) = (response.await.into_body(), 0);
            while let Some(Ok(frame)) = body.frame().await {
                read += frame.data_ref().map_or(0, |data| data.len());
            }
            read
        })
    });
    let whole = join_all(clients).await.iter().filter(|read| matches!(read, Ok(LENGTH))).count();
    settle(&[cache]).await;
    Outcome { peak: isolated::peak_resident(), in_redis: rig.keys('e').await.len(), whole }
}

async fn respond(shape: Shape) -> Response {
    tokio::time::sleep(ms(50)).await;
    let Shape::Chunks { declares_length } = shape else {
        return vec![b'x'; LENGTH].into_response();
    };
    let chunks = stream::iter(0..CHUNKS).then(async |_| {
        tokio::time::sleep(ms(1)).await;
        Ok::<_, Infallible>(vec![b'x'; LENGTH / CHUNKS])
    });
    let length = AppendHeaders(declares_length.then_some(("content-length", LENGTH)));
    (length, Body::from_stream(chunks)).into_response()
}
