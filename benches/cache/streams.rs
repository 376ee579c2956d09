//! A miss whose body comes in chunks of unknown length, without Redis.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use levee_benches::{FrontEnd, HOUR, Http, get, send, text};
use tower::{Layer, service_fn};
use tower_levee::{Cache, HttpCacheLayer};

use crate::rig::{MISSES, Rig};

pub fn all(rig: &mut Rig<'_>) {
    for (label, chunks, chunk) in
        [("10x1KiB", 10, 1 << 10), ("64x16KiB", 64, 16 << 10), ("10000x100B", 10_000, 100)]
    {
        let (size, chunk) = (chunks * chunk, Bytes::from(text(chunk)));
        // Like a socket, it makes its reader yield now and then.
        let mut origin = service_fn(move |_| {
            let frames = stream::repeat(chunk.clone()).take(chunks).then(async |chunk| {
                tokio::task::coop::consume_budget().await;
                Ok::<_, Infallible>(Frame::data(chunk))
            });
            ready(Ok::<_, Infallible>(Response::new(StreamBody::new(frames.boxed()))))
        });
        let (cache, mut uris) = (Cache::builder("bench").build().unwrap(), (0..).map(Http::key));
        let mut cached = HttpCacheLayer::new(&cache).ttl(HOUR).layer(origin.clone());
        rig.time(&format!("stream/miss/{label}"), &cache, MISSES, async || {
            let answer = send(&mut cached, get(&uris.next().unwrap())).await;
            assert_eq!(answer, (StatusCode::OK, size));
            cache.settle().await;
        });
        rig.time_plain(&format!("stream/no-cache/{label}"), async || {
            assert_eq!(send(&mut origin, get(&Http::key(0))).await, (StatusCode::OK, size));
        });
    }
}
