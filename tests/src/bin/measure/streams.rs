//! Requests that follow a body of unknown length while it arrives.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use levee_testkit::Origin;
use levee_tests::fleet::{connected, instances};
use levee_tests::site::Rig;
use levee_tests::web::get;
use tokio::time::sleep;
use tower_levee::Cache;

use crate::isolated;
use crate::report::{Times, mib, row, timed};
use crate::setup::{cached, defaults, ms, open, paced};

/// Sends its head and first chunk after 50 ms, and its last chunk when a call of `origin` ends.
/// `heads` gets the time of each head.
fn slow_page(cache: &Cache, origin: &Origin, heads: &Arc<Mutex<Vec<Instant>>>) -> Router {
    let (origin, heads) = (origin.clone(), heads.clone());
    let handler = axum::routing::get(async move || {
        let call = tokio::spawn(origin.call());
        sleep(ms(50)).await;
        heads.lock().unwrap().push(Instant::now());
        let last = stream::once(async { call.await.map(|_| "last") });
        let chunks = stream::iter([Ok("first ")]).chain(last);
        ([("cache-tag", "page")], Body::from_stream(chunks))
    });
    cached(cache, handler)
}

pub async fn first_byte() {
    let rig = Rig::start().await;
    rig.origin.set_delay(ms(300));
    let heads = Arc::default();
    let app = slow_page(&connected(defaults(&rig)).await, &rig.origin, &heads);
    let (mut leaders, mut waiters, mut slowest) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..40 {
        let first_byte = || {
            let response = open(&app, &format!("/{round}"));
            tokio::spawn(async {
                let mut body = response.await.into_body();
                body.frame().await.expect("a chunk").expect("a sound body");
                let arrived = Instant::now();
                assert_eq!(body.collect().await.expect("a sound body").to_bytes(), "last");
                arrived
            })
        };
        let leader = first_byte();
        rig.origin.entered(round + 1).await;
        let (leader, others) = join(leader, join_all((0..250).map(|_| first_byte()))).await;
        let leader = leader.expect("the leader panicked");
        let lags =
            Vec::from_iter(others.into_iter().map(|arrived| {
                arrived.expect("a waiter panicked").saturating_duration_since(leader)
            }));
        leaders.push(leader - heads.lock().unwrap()[round]);
        slowest.extend(lags.iter().max());
        waiters.extend(lags);
    }
    let what = "A slow chunked page, 250 waiters: a waiter's first byte after the leader's";
    row(what, "within 5 ms", Times::of(waiters));
    row("The same: the last waiter's of each round", "within 5 ms", Times::of(slowest));
    row("The same: the leader's first byte after the origin's", "", Times::of(leaders));
    row("The same: loads in 40 rounds", "40", rig.origin.calls());
}

pub async fn purged() {
    const PURGES: usize = 10;
    for count in [1, 4] {
        let rig = Rig::start().await;
        rig.origin.set_delay(ms(300));
        let caches = instances(count, defaults(&rig).max_loads(24)).await;
        let apps =
            Vec::from_iter(caches.iter().map(|it| slow_page(it, &rig.origin, &Arc::default())));
        let reads = paced(1000 * (PURGES + 1), ms(1), |id| get(&apps[id % count], "/page", &[]));
        let purges = async {
            for _ in 0..PURGES {
                sleep(ms(1000)).await;
                caches[0].invalidate_tags(["page"]).await.expect("Redis is up");
            }
        };
        let (answers, ()) = join(reads, purges).await;
        let failed = answers.iter().filter(|(_, answer)| answer.text() != "first last").count();
        let (peak, loads) = (rig.origin.peak(), rig.origin.calls());
        row(
            format!(
                "A 300 ms chunked page, cold and purged {PURGES} times under 1,000 requests/s, \
                 `max_loads(24)`, a fleet of {count}: most loads at once"
            ),
            "1",
            format!("{peak}; {loads} in all, {failed} failed requests"),
        );
    }
}

const HUGE: usize = 1 << 30;
const CHUNK: usize = 64 << 10;

pub async fn huge() {
    if isolated::is_child() {
        return isolated::serve(async |()| follow_huge_body().await).await;
    }
    let (clients, loads, [before, peak]): (Vec<(Duration, bool)>, usize, [u64; 2]) =
        isolated::run("stream-huge", ()).await;
    let whole = clients.iter().filter(|(_, is_whole)| *is_whole).count();
    let times = Vec::from_iter(clients.iter().map(|(took, _)| took));
    let what = "1 GiB of unknown length to 3 clients of different speeds: whole bodies";
    row(what, "3", format!("{whole}, in {times:.1?}"));
    row("The same: loads", "1", loads);
    let resident = format!("{}, of which {} at the start", mib(peak), mib(before));
    row("The same: peak RSS", "bounded", resident);
}

async fn follow_huge_body() -> (Vec<(Duration, bool)>, usize, [u64; 2]) {
    let rig = Rig::start().await;
    let origin = rig.origin.clone();
    let handler = axum::routing::get(async move || {
        origin.call().await.expect("the origin is up");
        Body::from_stream(stream::iter(0..HUGE / CHUNK).then(async |index| {
            // Nobody can join a body that has passed the entry limit, so this one starts slowly.
            if index == 1 {
                sleep(ms(200)).await;
            }
            Ok::<_, Infallible>(vec![filler(index); CHUNK])
        }))
    });
    let app = cached(&connected(defaults(&rig)).await, handler);
    let before = isolated::peak_resident();
    let clients = [HUGE, 1 << 20, 256 << 10].map(|bytes_per_pause| {
        let response = open(&app, "/huge");
        tokio::spawn(timed(
            async move { is_whole(response.await.into_body(), bytes_per_pause).await },
        ))
    });
    let clients = join_all(clients).await.into_iter().map(|it| it.expect("a client panicked"));
    (clients.collect(), rig.origin.calls(), [before, isolated::peak_resident()])
}

/// The byte that fills a chunk. It shows a chunk that is lost, repeated or out of order.
fn filler(index: usize) -> u8 {
    (index % 251) as u8
}

/// Checks every byte of the huge body, and pauses for a millisecond at intervals.
async fn is_whole(mut body: Body, bytes_per_pause: usize) -> bool {
    let (mut read, mut pauses) = (0, 0);
    while let Some(frame) = body.frame().await {
        let Ok(Ok(mut data)) = frame.map(|frame| frame.into_data()) else { return false };
        while !data.is_empty() {
            let part = data.split_to(data.len().min(CHUNK - read % CHUNK));
            let expected = filler(read / CHUNK);
            if part.iter().fold(0, |wrong, byte| wrong | (byte ^ expected)) != 0 {
                return false;
            }
            read += part.len();
        }
        while pauses < read / bytes_per_pause {
            sleep(ms(1)).await;
            pauses += 1;
        }
    }
    read == HUGE
}
