//! Timing a request, and checking by the cache's own counts that it went the way its name says.

use std::rc::Rc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use levee_benches::HOUR;
use levee_testkit::{Redis, within};
use tokio::runtime::{Builder, Runtime};
use tower_levee::{Cache, CacheBuilder, Stats};

/// The count that each timed request must raise by one.
pub type Count = fn(&Stats) -> u64;

pub const MEMORY_HITS: Count = |stats| stats.total.memory_hits;
pub const REDIS_HITS: Count = |stats| stats.total.redis_hits;
pub const MISSES: Count = |stats| stats.total.misses;

pub struct Rig<'a> {
    pub criterion: &'a mut Criterion,
    pub runtime: Rc<Runtime>,
    redis: Redis,
}

impl<'a> Rig<'a> {
    pub fn new(criterion: &'a mut Criterion) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        let redis = runtime.block_on(async {
            let redis = Redis::start().await;
            redis.command(&["CONFIG", "SET", "maxmemory", "512mb"]).await;
            redis.command(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]).await;
            redis
        });
        Self { criterion, runtime: runtime.into(), redis }
    }

    /// The settings of a new fleet. No renewal and no timeout comes between its requests.
    pub fn fleet(&self) -> CacheBuilder {
        self.runtime.block_on(self.redis.command(&["FLUSHALL"]));
        Cache::builder("bench").redis(self.redis.url()).memory_ttl(HOUR).redis_timeout(HOUR)
    }

    pub fn instance(&self) -> Cache {
        self.runtime.block_on(connect(self.fleet()))
    }

    /// Times `request`, which `cache` must count under `count` each time.
    pub fn time(
        &mut self,
        name: &str,
        cache: &Cache,
        count: Count,
        mut request: impl AsyncFnMut(),
    ) {
        self.time_runs(name, async |times| run(cache, count, times, &mut request).await);
    }

    /// Like [`time`](Self::time), for a request that hits once it has been made.
    pub fn time_hit(&mut self, name: &str, cache: &Cache, mut request: impl AsyncFnMut()) {
        self.runtime.block_on(async {
            request().await;
            cache.settle().await;
        });
        self.time(name, cache, MEMORY_HITS, request);
    }

    /// Times `work`, which checks its own result.
    pub fn time_plain(&mut self, name: &str, mut work: impl AsyncFnMut()) {
        self.time_runs(name, async |times| {
            let began = Instant::now();
            for _ in 0..times {
                work().await;
            }
            began.elapsed()
        });
    }

    /// `runs` makes as many requests as it is told, and gives the time that they took.
    pub fn time_runs(&mut self, name: &str, mut runs: impl AsyncFnMut(u64) -> Duration) {
        self.criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|times| self.runtime.block_on(runs(times)));
        });
    }
}

pub async fn connect(builder: CacheBuilder) -> Cache {
    let cache = builder.build().expect("valid settings");
    within("the instance connects", cache.ready()).await;
    cache
}

pub async fn run(
    cache: &Cache,
    count: Count,
    times: u64,
    request: &mut impl AsyncFnMut(),
) -> Duration {
    let (before, began) = (count(&cache.stats()), Instant::now());
    for _ in 0..times {
        request().await;
    }
    let (took, stats) = (began.elapsed(), cache.stats());
    assert_eq!(count(&stats) - before, times, "a request went another way: {stats:?}");
    assert_eq!(stats.redis_errors, 0);
    took
}
