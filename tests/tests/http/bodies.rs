//! Bodies that are cut, slow, endless or huge.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::Response;
use axum::{Router, routing};
use futures_util::{StreamExt, stream};
use http::{StatusCode, Version};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper_util::rt::TokioIo;
use levee_testkit::within;
use levee_tests::web::{get, request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tower::ServiceExt;
use tower_levee::{Cache, Clock};

use crate::site::{HIT, Lines, STORED, answering, header_map, layer, memory_cache};
use crate::wire::{call, serve};

const STREAMING: &str = "fwd=miss; detail=streaming";
const LIMIT: usize = 1024;

type Feed = Sender<Bytes, io::Error>;

/// A handler whose bodies the test feeds, behind a cache with one origin slot.
struct Tap {
    clock: Clock,
    app: Router,
    cache: Cache,
    feeds: mpsc::UnboundedReceiver<Feed>,
}

impl Tap {
    fn new(headers: Lines<'static>) -> Self {
        let (clock, builder) =
            (Clock::new(), Cache::builder("test").max_loads(1).max_entry_size(LIMIT));
        let cache = builder.clock(clock.clone()).build().unwrap();
        let (opened, feeds) = mpsc::unbounded_channel();
        let handler = async move || {
            let (feed, body) = Channel::new(8);
            opened.send(feed).unwrap();
            answering(headers, Body::new(body))
        };
        Self { app: Router::new().fallback(handler).layer(layer(&cache)), cache, clock, feeds }
    }

    fn ask(&self) -> JoinHandle<Response> {
        let response = self.app.clone().oneshot(request("GET", "/", &[]));
        tokio::spawn(async { within("a head comes", response).await.unwrap() })
    }

    /// Waits for the next load, and gives it its first chunk.
    async fn load(&mut self, chunk: &'static str) -> Feed {
        let mut feed = within("the handler is called", self.feeds.recv()).await.unwrap();
        feed.send_data(chunk.into()).await.unwrap();
        feed
    }

    async fn assert_nothing_is_stored(&mut self) {
        let next = self.ask();
        drop(self.load("anew").await);
        assert_ne!(label(&next.await.unwrap()), HIT);
    }
}

fn label(response: &Response) -> &str {
    &response.headers()["cache-status"].to_str().unwrap()["levee; ".len()..]
}

async fn chunk(response: &mut Response) -> Bytes {
    within("a chunk comes", response.frame()).await.unwrap().unwrap().into_data().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_is_whole_for_nobody() {
    let mut tap = Tap::new(&[]);
    let (leader, waiter) = (tap.ask(), tap.ask());
    tap.load("half").await.abort(io::Error::other("cut"));
    assert!(leader.await.unwrap().collect().await.is_err());
    assert_eq!(waiter.await.unwrap().status(), 502);
    tap.assert_nothing_is_stored().await;
}

#[tokio::test(start_paused = true)]
async fn a_body_shorter_than_its_length_is_not_shared_or_stored() {
    let mut tap = Tap::new(&[("content-length", "8")]);
    let (leader, waiter) = (tap.ask(), tap.ask());
    drop(tap.load("half").await);
    assert_eq!(label(&leader.await.unwrap()), "fwd=miss; detail=failed");
    assert_eq!(waiter.await.unwrap().status(), 502);
    tap.assert_nothing_is_stored().await;
}

#[tokio::test]
async fn a_client_sees_that_a_body_broke_off() {
    let cut = async || Body::from_stream(stream::iter([Ok("half"), Err(io::Error::other("cut"))]));
    let short = |chunk: &'static str| {
        let body = move || Body::from_stream(stream::iter([io::Result::Ok(chunk)]));
        routing::get(async move || answering(&[("content-length", "8")], body()))
    };
    let app = Router::new().route("/short", short("half")).route("/empty", short("")).fallback(cut);
    let address = serve(app.layer(layer(&memory_cache()))).await;
    for version in [Version::HTTP_11, Version::HTTP_2] {
        for path in ["cut", "short", "empty"] {
            let request = request("GET", &format!("http://shop.test/{path}"), &[]);
            let whole = async { call(address, version, request).await?.collect().await };
            assert!(within("the body ends", whole).await.is_err(), "{version:?} {path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_flows_before_its_first_event_and_is_never_stored() {
    let mut tap = Tap::new(&[("content-type", "Text/Event-Stream; charset=utf-8")]);
    let began = tokio::time::Instant::now();
    let mut response = tap.ask().await.unwrap();
    assert!(began.elapsed().is_zero());
    let feed = tap.load("data: 1\n\n").await;
    assert_eq!(chunk(&mut response).await, "data: 1\n\n");
    drop(feed);
    assert!(response.frame().await.is_none());
    tap.assert_nothing_is_stored().await;
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_flows_to_its_waiters_and_gives_up_its_slot_at_the_load_timeout() {
    let mut tap = Tap::new(&[]);
    let (leader, waiter) = (tap.ask(), tap.ask());
    let mut feed = tap.load("one").await;
    let mut responses = [leader.await.unwrap(), waiter.await.unwrap()];
    assert_eq!(responses.each_ref().map(label), [STREAMING, "fwd=miss; collapsed"]);
    assert_eq!(tap.cache.stats().loads_in_flight, 1);

    tokio::time::sleep(levee_tests::fleet::MINUTE).await;
    assert_eq!(tap.cache.stats().loads_in_flight, 0);
    feed.send_data("two".into()).await.unwrap();
    for response in &mut responses {
        assert_eq!([chunk(response).await, chunk(response).await], ["one", "two"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_flows_and_is_stored_only_if_it_ends_well() {
    for ending in ["well", "cut", "too large", "purged", "abandoned", "with a cookie"] {
        let mut tap = Tap::new(&[]);
        let response = tap.ask();
        let mut feed = tap.load("early ").await;
        let mut response = response.await.unwrap();
        assert_eq!(chunk(&mut response).await, "early ");
        feed.send_data("late".into()).await.unwrap();
        match ending {
            "too large" => feed.send_data(vec![0; LIMIT].into()).await.unwrap(),
            "purged" => tap.cache.invalidate_path("/").await.unwrap(),
            "abandoned" => *response.body_mut() = Body::empty(),
            "with a cookie" => {
                feed.send_trailers(header_map(&[("set-cookie", "a=1")])).await.unwrap()
            }
            _ => {}
        }
        if ending == "cut" {
            feed.abort(io::Error::other("cut"))
        } else {
            drop(feed)
        }
        assert_eq!(response.collect().await.is_err(), ending == "cut");
        within("the load ends", tap.cache.settle()).await;

        if matches!(ending, "well" | "abandoned") {
            let hit = get(&tap.app, "/", &[]).await;
            assert_eq!((hit.label(), hit.text()), (HIT, "early late"));
        } else {
            tap.assert_nothing_is_stored().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_reads_nothing_holds_up_no_waiter() {
    let mut tap = Tap::new(&[]);
    let (leader, waiter) = (tap.ask(), tap.ask());
    drop(tap.load("whole").await);
    let _unread = leader.await.unwrap();
    assert_eq!(waiter.await.unwrap().collect().await.unwrap().to_bytes(), "whole");
}

#[tokio::test]
async fn a_body_is_stored_up_to_the_limit_and_no_further() {
    let cache = Cache::builder("test").max_entry_size(LIMIT).build().unwrap();
    for (len, label) in [(0, STORED), (LIMIT, STORED), (LIMIT + 1, "fwd=miss; detail=too-large")] {
        let app = Router::new().fallback(async move || vec![7; len]).layer(layer(&cache));
        let answer = get(&app, &format!("/{len}"), &[]).await;
        assert_eq!((answer.body.len(), answer.label()), (len, label));
    }
}

#[tokio::test]
async fn a_gibibyte_flows_with_at_most_one_entrys_worth_read_ahead() {
    const CHUNK: usize = 1 << 16;
    let lengths: [Lines<'_>; 2] = [&[], &[("content-length", "1073741824")]];
    for headers in lengths {
        let (made, zeros) = (Arc::new(AtomicUsize::new(0)), Bytes::from(vec![0; CHUNK]));
        let count = made.clone();
        let chunks = stream::repeat(zeros).take((1 << 30) / CHUNK).map(move |chunk| {
            count.fetch_add(CHUNK, Relaxed);
            io::Result::Ok(chunk)
        });
        let body = Body::from_stream(chunks);
        let body = Arc::new(std::sync::Mutex::new(Some(body)));
        let handler = async move || answering(headers, body.lock().unwrap().take().unwrap());
        let cache = memory_cache();
        let app = Router::new().route("/", routing::get(handler)).layer(layer(&cache));

        let (mut response, mut read) = (app.oneshot(request("GET", "/", &[])).await.unwrap(), 0);
        while let Some(frame) = response.frame().await {
            assert!(made.load(Relaxed) - read <= (2 << 20) + CHUNK);
            read += frame.unwrap().into_data().unwrap().len();
        }
        assert_eq!((read, cache.stats().memory_entries), (1 << 30, 0));
    }
}

#[tokio::test]
async fn an_upgraded_connection_works() {
    let upgrade = async |request: Request| {
        tokio::spawn(async {
            let mut stream = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let byte = stream.read_u8().await.unwrap();
            stream.write_u8(byte + 1).await.unwrap();
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "plus-one")])
    };
    let address = serve(Router::new().fallback(upgrade).layer(layer(&memory_cache()))).await;
    for byte in [1, 5] {
        let request = request("GET", "/", &[("connection", "upgrade"), ("upgrade", "plus-one")]);
        let response = call(address, Version::HTTP_11, request).await.unwrap();
        let mut stream = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
        stream.write_u8(byte).await.unwrap();
        assert_eq!(stream.read_u8().await.unwrap(), byte + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flowing_body_ages_while_its_client_reads() {
    let mut tap = Tap::new(&[("cache-control", "max-age=100")]);
    let response = tap.ask();
    let feed = tap.load("early").await;
    let response = response.await.unwrap();
    tap.clock.advance(std::time::Duration::from_secs(25));
    drop(feed);
    response.collect().await.unwrap();
    tap.cache.settle().await;
    assert_eq!(get(&tap.app, "/", &[]).await.header("age"), Some("25"));
}
