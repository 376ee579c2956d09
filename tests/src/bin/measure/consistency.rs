//! A write on one instance, and at once a read on another, which is a process of its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::join_all;
use levee_testkit::Redis;
use levee_tests::fleet::{MINUTE, connected};
use levee_tests::site::{FROM_MEMORY, Rig, version};
use tokio::time::sleep;

use crate::peer::{Peer, counters, increment};
use crate::report::{row, timed};
use crate::setup::{defaults, ms};

/// Each key has one writer, and they all write at once.
const KEYS: usize = 25;

pub async fn saturated() {
    compare("on a saturated machine", async |_, writes| {
        let _spinners = Spinners::start();
        writes.await;
        "two threads spun for each core".to_owned()
    })
    .await;
}

pub async fn frozen() {
    compare("with B frozen at random", async |reader, mut writes| {
        let (mut freezes, mut long_freezes) = (0, 0);
        while tokio::time::timeout(ms(rand::random_range(0..200)), &mut writes).await.is_err() {
            // A long freeze ends near the end of the membership, on either side of it.
            let is_long = freezes % 16 == 1;
            let length = rand::random_range(if is_long { 2500..4000 } else { 0..100 });
            freezes += 1;
            long_freezes += usize::from(is_long);
            let freeze = async {
                reader.signal("STOP").await;
                sleep(ms(length)).await;
                reader.signal("CONT").await;
            };
            // The writes go on during the freeze, and may end in it.
            let mut freeze = pin!(freeze);
            tokio::select! {
                () = &mut freeze => {}
                () = &mut writes => {
                    freeze.await;
                    break;
                }
            }
        }
        format!("{freezes} freezes, {long_freezes} of them of 2.5 to 4 s")
    })
    .await;
}

type Writes<'a> = futures_util::future::LocalBoxFuture<'a, ()>;

/// `disturb` drives the writes to their end, and says what it did meanwhile.
async fn compare(condition: &str, disturb: impl AsyncFn(&Peer, Writes<'_>) -> String) {
    // The run that does not wait shows that the method can find old reads.
    for (waits, count, target) in [(true, 100_000, "0"), (false, 20_000, "")] {
        let (rig, database) = (Rig::start().await, Redis::start().await);
        let reader = Peer::start(&rig.redis, &database).await;
        let cache = connected(defaults(&rig)).await;
        let cache = if waits { cache } else { cache.without_waiting() };
        let writer = counters(&cache, database.addr()).await;

        let mut tallies = Vec::new();
        let writes = (0..KEYS).map(|key| write_and_read(&writer, &reader, key, count / KEYS));
        let writes = join_all(writes).map(|all| tallies = all).boxed_local();
        let (took, disturbance) = timed(disturb(&reader, writes)).await;

        let old: usize = tallies.iter().map(|tally| tally.old_reads).sum();
        let copies: usize = tallies.iter().map(|tally| tally.copies).sum();
        let how = if waits { "" } else { ", without waiting" };
        row(
            format!("Old reads on B after {count} writes on A, {condition}{how}"),
            target,
            format!("{old}; B had a copy before {copies}; {disturbance}; {took:.1?}"),
        );
    }
}

#[derive(Default)]
struct Tally {
    old_reads: usize,
    /// Writes just before which the reader answered from memory.
    copies: usize,
}

async fn write_and_read(writer: &Router, reader: &Peer, key: usize, count: usize) -> Tally {
    let mut tally = Tally::default();
    for _ in 0..count {
        tally.copies += usize::from(reader.read(key).await.label() == FROM_MEMORY);
        let written = version(&increment(writer, key).await);
        tally.old_reads += usize::from(version(&reader.read(key).await) < written);
    }
    tally
}

/// Threads that keep every core busy until this is dropped, or for five minutes.
struct Spinners {
    _alive: Arc<()>,
}

impl Spinners {
    fn start() -> Self {
        let (alive, deadline) = (Arc::new(()), Instant::now() + 5 * MINUTE);
        for _ in 0..2 * std::thread::available_parallelism().map_or(1, usize::from) {
            let alive = Arc::downgrade(&alive);
            std::thread::spawn(
                move || {
                    while alive.strong_count() > 0 && Instant::now() < deadline {}
                },
            );
        }
        Self { _alive: alive }
    }
}
