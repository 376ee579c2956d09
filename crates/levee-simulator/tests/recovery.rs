//! A fleet shares loads and purges again within 5 s of the end of any outage, in virtual time.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use levee_simulator::model::{BUS_SHARD, Disturbance, Lanes, Link, Model, Snapshot, Successor};
use tokio::time::{Instant, sleep};
use tower_levee::simulation::{self, World};
use tower_levee::{Cache, CachePolicy};

const BOUND: Duration = Duration::from_secs(5);
const INSTANCES: u64 = 3;

#[derive(Clone, Copy, Debug)]
enum Outage {
    Partition,
    BlackHole,
    DeafSubscription,
    FrozenShard,
    FullRedis,
    /// Meanwhile its port is closed.
    RestartEmpty,
    /// Meanwhile its machine does not answer.
    Failover,
}

struct Fleet {
    model: Model,
    shards: usize,
    links: Vec<Link>,
    caches: Vec<Cache>,
    keys: AtomicU32,
}

impl Fleet {
    async fn start(shards: usize, latency: Duration, seed: u64) -> Self {
        let model = Model::new(shards, seed);
        tokio::spawn(model.clone().run());
        let links: Vec<_> = (0..INSTANCES).map(|_| model.link(latency)).collect();
        let build = |(link, index): (&Link, u64)| {
            let world = World {
                connector: Box::new(link.clone()),
                seed: seed * INSTANCES + index,
                skew: Duration::from_secs(index),
                executor: Arc::new(|task| drop(tokio::spawn(task))),
            };
            simulation::build(Cache::builder("recovery"), world).expect("valid settings")
        };
        let caches: Vec<_> = links.iter().zip(0..).map(build).collect();
        join_all(caches.iter().map(Cache::ready)).await;
        Self { model, shards, links, caches, keys: AtomicU32::new(0) }
    }

    fn suffer(&self, outage: Outage, length: Duration) {
        let disturb =
            |disturbance| self.links.iter().for_each(|it| it.disturb(disturbance, length));
        let replace = |data, is_port_closed| {
            let successor =
                Successor { data, downtime: length, is_port_closed, ..Successor::default() };
            self.model.replace(BUS_SHARD, successor);
        };
        match outage {
            Outage::Partition => {
                disturb(Disturbance::Refuse);
                self.links.iter().for_each(Link::cut);
            }
            Outage::BlackHole => disturb(Disturbance::Stall(Lanes::All)),
            Outage::DeafSubscription => disturb(Disturbance::LoseMessages(100)),
            Outage::FrozenShard => disturb(Disturbance::Stall(Lanes::Shard(self.shards - 1))),
            Outage::FullRedis => (0..self.shards).for_each(|shard| self.model.fill(shard, length)),
            Outage::RestartEmpty => replace(Snapshot::default(), true),
            Outage::Failover => replace(self.model.snapshot(BUS_SHARD), false),
        }
    }

    /// Whether all are healthy, a cold key costs them one load, and its purge reaches them all.
    async fn shares(&self) -> bool {
        let (key, loads) =
            (self.keys.fetch_add(1, SeqCst).to_string(), Arc::new(AtomicU32::new(0)));
        let read = |cache: &Cache| {
            let (cache, key, loads) = (cache.clone(), key.clone(), loads.clone());
            let policy = CachePolicy::new().ttl(Duration::from_secs(60)).tag(key.clone());
            let load = move || async move { Ok::<_, Infallible>(loads.fetch_add(1, SeqCst)) };
            async move { *cache.get_or_load(key, policy, load).await.expect("no request fails") }
        };
        let all_read = async |value| {
            join_all(self.caches.iter().map(read)).await.iter().all(|&it| it == value)
        };
        self.caches.iter().all(|cache| cache.health().is_healthy())
            && all_read(0).await
            && self.caches[0].invalidate_tag(key.clone()).await.is_ok()
            && join_all(self.caches.iter().map(|it| it.get::<u32>(key.clone())))
                .await
                .iter()
                .all(Option::is_none)
    }
}

/// The time from the end of the outage until the fleet has shown that it shares again.
async fn recovery(
    outage: Outage,
    length: Duration,
    shards: usize,
    latency: Duration,
    seed: u64,
) -> Duration {
    let fleet = Fleet::start(shards, latency, seed).await;
    assert!(fleet.shares().await, "it must share before the outage");
    fleet.suffer(outage, length);
    let end = Instant::now() + length;
    // Each instance has a purge to deliver when Redis is back.
    let purges = fleet.caches.iter().map(|cache| cache.invalidate_tag("meanwhile"));
    let _ = tokio::join!(tokio::time::timeout_at(end, join_all(purges)), sleep(length));
    while !fleet.shares().await && end.elapsed() <= BOUND {
        sleep(Duration::from_millis(50)).await;
    }
    end.elapsed()
}

#[test]
fn a_fleet_shares_again_within_five_seconds_of_the_end_of_any_outage() {
    use Outage::*;
    let (mut seed, mut slowest) = (0, Duration::ZERO);
    for outage in
        [Partition, BlackHole, DeafSubscription, FrozenShard, FullRedis, RestartEmpty, Failover]
    {
        for length in [100, 700, 2000, 5000, 30_000, 130_000].map(Duration::from_millis) {
            for (shards, latency) in [(1, 1), (1, 30), (3, 1), (3, 30)] {
                seed += 1;
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_time().start_paused(true).build().unwrap();
                let latency = Duration::from_millis(latency);
                let took = runtime.block_on(recovery(outage, length, shards, latency, seed));
                assert!(
                    took <= BOUND,
                    "{outage:?} of {length:?}, {shards} shards, {latency:?} away"
                );
                slowest = slowest.max(took);
            }
        }
    }
    println!("the slowest of {seed} recoveries took {slowest:?}");
}
