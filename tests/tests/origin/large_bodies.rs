//! Bodies of unknown length that go far past the entry limit.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use levee_testkit::Origin;
use tower_levee::Cache;

use crate::support::{SECOND, all_done, layer, local, open, rest, settled};

const CHUNK: usize = 1 << 16;
const CHUNKS: usize = 1 << 14;
const LIMIT: usize = 4 * CHUNK;

/// Readers of one load of a gibibyte, in which each chunk is filled with its number.
async fn readers(count: usize) -> (Cache, Vec<Response>, Arc<AtomicUsize>) {
    let cache = local().max_entry_size(LIMIT).load_timeout(SECOND).build().unwrap();
    let (origin, made) = (Origin::new(), Arc::new(AtomicUsize::new(0)));
    let (gate, counter) = (origin.clone(), made.clone());
    let handler = async move || {
        let chunks = stream::iter(0..CHUNKS).map(move |number| {
            counter.fetch_add(CHUNK, Relaxed);
            io::Result::Ok(Bytes::from(vec![number as u8; CHUNK]))
        });
        Body::from_stream(stream::once(gate.call()).map(|_| Ok(Bytes::new())).chain(chunks))
    };
    let app = Router::new().fallback(handler).layer(layer(&cache));
    let _body = origin.hold_all();
    let responses = all_done((0..count).map(|_| open(&app))).await;
    assert_eq!(origin.calls(), 1);
    (cache, responses, made)
}

/// Reads the whole body, with a pause after every `burst` chunks. Gives the most that the origin
/// was ever ahead.
async fn read(mut response: Response, burst: usize, made: &AtomicUsize) -> usize {
    let mut lead = 0;
    for number in 0..CHUNKS {
        let frame = tokio::time::timeout(60 * SECOND, response.frame()).await.unwrap();
        let data = frame.unwrap().unwrap().into_data().unwrap();
        assert_eq!((data.len(), data[0]), (CHUNK, number as u8));
        lead = lead.max(made.load(Relaxed) - number * CHUNK);
        if number % burst == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    assert_eq!(rest(response).await.unwrap(), "");
    lead
}

#[tokio::test(start_paused = true)]
async fn a_gibibyte_reaches_three_readers_of_different_speeds_with_bounded_read_ahead() {
    let (cache, responses, made) = readers(3).await;
    let reads =
        responses.into_iter().zip([CHUNKS, 50, 7]).map(|(it, burst)| read(it, burst, &made));
    for lead in join_all(reads).await {
        assert!(lead <= LIMIT + 2 * CHUNK, "{lead}");
    }
    settled(&cache).await;
    assert_eq!((cache.stats().memory_entries, cache.stats().loads_in_flight), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_is_cut_off_with_an_error_and_the_other_goes_on() {
    for staller in [0, 1] {
        let (_cache, mut responses, made) = readers(2).await;
        let stalled = responses.remove(staller);
        assert!(read(responses.remove(0), CHUNKS, &made).await <= LIMIT + 2 * CHUNK);
        assert!(rest(stalled).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_holds_up_nobody_may_stall_for_long() {
    let (_cache, mut responses, made) = readers(1).await;
    tokio::time::sleep(100 * SECOND).await;
    assert!(read(responses.remove(0), CHUNKS, &made).await <= LIMIT + 2 * CHUNK);
}

#[tokio::test(start_paused = true)]
async fn reading_stops_at_the_limit_when_everybody_has_hung_up() {
    let (cache, responses, made) = readers(2).await;
    drop(responses);
    settled(&cache).await;
    assert!(made.load(Relaxed) <= LIMIT + 2 * CHUNK);
}
