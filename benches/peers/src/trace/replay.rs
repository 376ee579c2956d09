//! Sending requests at a steady pace, and timing each.

use std::future::poll_fn;
use std::num::NonZeroU32;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use levee_testkit::PATIENCE;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::instance::Instance;

/// An instance, with a thread of its own so that it does not queue behind the others.
pub(super) struct Member {
    pub(super) instance: Instance,
    pub(super) runtime: Runtime,
}

/// The times of some requests, in microseconds.
#[derive(Serialize, Deserialize)]
pub(super) struct Times {
    pub(super) count: usize,
    pub(super) mean: f64,
    pub(super) median: f64,
    pub(super) p99: f64,
}

/// The times of a pass. The last three kinds make up `all`.
#[derive(Serialize, Deserialize)]
pub(super) struct Latencies {
    /// From when a request was due until its instance began on it. A backlog shows here.
    pub(super) lag: Times,
    pub(super) all: Times,
    /// Requests that had their answer on the first poll, and so from memory.
    pub(super) at_once: Times,
    /// Those that waited and were the first of their key in the trace. From cold, the misses.
    pub(super) first: Times,
    pub(super) other: Times,
}

#[derive(Clone, Copy)]
struct Sample {
    lag: Duration,
    latency: Duration,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    AtOnce,
    First,
    Other,
}

pub(super) struct Replay {
    keys: Vec<usize>,
    pace: NonZeroU32,
    samples: Vec<Sample>,
}

impl Replay {
    /// `keys` are numbered in the order of their first requests.
    pub(super) fn new(keys: Vec<usize>, pace: NonZeroU32) -> Self {
        // Written now, so that these pages do not count as a contender's growth.
        let blank = Sample { lag: Duration::MAX, latency: Duration::MAX, kind: Kind::Other };
        Self { samples: vec![blank; keys.len()], keys, pace }
    }

    /// Sends each request when it is due, whether or not earlier ones have their answers, to an
    /// instance that is drawn with the seed `deal`. Fails on any error or wrong byte.
    pub(super) fn run(&mut self, fleet: &[Member], deal: u64) -> Result<Latencies> {
        let mut rng = SmallRng::seed_from_u64(deal);
        let (answers, answered) = mpsc::channel();
        self.samples.clear();
        let mut unseen = 0;
        let start = Instant::now();
        for (index, &key) in self.keys.iter().enumerate() {
            let wait = if key == unseen { Kind::First } else { Kind::Other };
            unseen = unseen.max(key + 1);
            let member = fleet.choose(&mut rng).context("the fleet is empty")?;
            let due = start + Duration::from_secs(index as u64) / self.pace.get();
            let (sample, answers) = (time(&member.instance, key, due, wait), answers.clone());
            // Tokio's timer would send the requests of each millisecond together.
            thread::sleep(due.duration_since(Instant::now()));
            member.runtime.spawn(async move { answers.send(sample.await) });
            for sample in answered.try_iter() {
                self.samples.push(sample?);
            }
        }
        while self.samples.len() < self.keys.len() {
            self.samples.push(answered.recv_timeout(PATIENCE).context("a request hangs")??);
        }

        let of_kind = |kind| move |sample: &Sample| (sample.kind == kind).then_some(sample.latency);
        Ok(Latencies {
            lag: self.times(|sample| Some(sample.lag)),
            all: self.times(|sample| Some(sample.latency)),
            at_once: self.times(of_kind(Kind::AtOnce)),
            first: self.times(of_kind(Kind::First)),
            other: self.times(of_kind(Kind::Other)),
        })
    }

    fn times(&self, pick: impl Fn(&Sample) -> Option<Duration>) -> Times {
        let picked = self.samples.iter().filter_map(pick);
        let mut times = Vec::from_iter(picked.map(|time| time.as_secs_f64() * 1e6));
        times.sort_unstable_by(f64::total_cmp);
        let count = times.len();
        let percentile = |percent: usize| times.get(count * percent / 100).map_or(0.0, |&it| it);
        let mean = times.iter().sum::<f64>() / count.max(1) as f64;
        Times { count, mean, median: percentile(50), p99: percentile(99) }
    }
}

/// Makes one request, which is of the kind `wait` unless it is answered at once.
fn time(
    instance: &Instance,
    key: usize,
    due: Instant,
    wait: Kind,
) -> impl Future<Output = Result<Sample>> + use<> {
    let (mut request, origin) = (instance.request(key), instance.origin.clone());
    async move {
        let start = Instant::now();
        let mut polls = 0;
        let counted = poll_fn(|context| {
            polls += 1;
            request.as_mut().poll(context)
        });
        let body = counted.await;
        let latency = start.elapsed();
        origin.verify(key, &body?)?;
        let kind = if polls == 1 { Kind::AtOnce } else { wait };
        Ok(Sample { lag: start.duration_since(due), latency, kind })
    }
}
