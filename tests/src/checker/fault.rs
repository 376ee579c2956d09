//! What can go wrong between a fleet and Redis.

use std::time::Duration;

use levee_testkit::{Links, Proxy, eventually};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::{Checker, Deployment};

const COUNTER: &str = "levee:check:bus";
const BUS_CHANNEL: &str = "levee:check:bus:0";
const NAMESPACE_TOKEN: &str = "levee:check:t:{00000000000000000000000000000000}";

/// Long enough for the breaker to open and for copies to pass their memory TTL.
const OUTAGE: Duration = Duration::from_millis(1500);
const MOMENT: Duration = Duration::from_millis(300);

/// One fault. Those of the network hit one instance, unless they say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Round trips take up to 30 ms.
    Delay,
    /// Round trips of all instances take 200 ms.
    Latency,
    /// Connections close.
    Cut(Links),
    /// Connections lose everything, silently and for good.
    BlackHole(Links),
    /// Connections pass nothing for a moment, and then all that waited.
    Stall(Links),
    /// Redis cannot be reached.
    Partition,
    /// A third of all messages are lost.
    DropMessages,
    /// Tokens, sets, leases and the counter are deleted or overwritten at random.
    DeleteMetadata,
    /// `FLUSHALL`.
    FlushAll,
    /// `SCRIPT FLUSH`.
    FlushScripts,
    /// Redis is full, under `noeviction`.
    OutOfMemory,
    /// A primary is killed. Its replica takes over, or else it starts again, empty.
    Kill,
    /// A primary is frozen. Its replica takes over, or else it thaws.
    Freeze,
    /// A replica is promoted while its primary lives. Under Sentinel, it has missed purges.
    Failover,
    /// The slots of the counter, the namespace's token and other keys move, one after another.
    Reshard,
}

impl Fault {
    /// The faults that leave the servers running.
    pub const LIGHT: [Self; 9] = [
        Self::DropMessages,
        Self::DeleteMetadata,
        Self::Delay,
        Self::Cut(Links::Subscribers),
        Self::Stall(Links::Subscribers),
        Self::Partition,
        Self::Cut(Links::All),
        Self::Stall(Links::All),
        Self::BlackHole(Links::Subscribers),
    ];

    /// An endless sequence of all the faults that `deployment` can have, most of them light.
    pub fn sequence(deployment: &Deployment, seed: u64) -> impl Iterator<Item = Self> + use<> {
        use Fault::*;
        let mut all = Self::LIGHT.repeat(3);
        all.extend([Latency, BlackHole(Links::All), FlushAll, FlushScripts, OutOfMemory]);
        all.extend([Kill, Freeze]);
        all.extend(deployment.has_replicas().then_some(Failover));
        all.extend(matches!(deployment, Deployment::Cluster(_)).then_some(Reshard));
        let mut rng = StdRng::seed_from_u64(seed);
        let round = move || {
            all.shuffle(&mut rng);
            all.clone()
        };
        std::iter::repeat_with(round).flatten()
    }
}

impl Checker<'_> {
    /// Lets `fault` run its course, then waits until the fleet shares loads again. Returns how long
    /// that took from the moment that Redis was ready.
    pub async fn inflict(&mut self, fault: Fault) -> Duration {
        let member = self.members.choose(&mut self.rng).expect("a fleet").clone();
        let (proxy, redis) = (&member.proxy, self.deployment);
        match fault {
            Fault::Kill | Fault::Freeze | Fault::Failover if redis.has_replicas() => {
                return self.replace_primary(fault).await;
            }
            Fault::Failover => panic!("a failover needs a replica"),
            Fault::Kill | Fault::Freeze => self.interrupt_primary(fault).await,
            Fault::DeleteMetadata => self.delete_metadata().await,
            Fault::Reshard => self.reshard().await,
            Fault::FlushAll => redis.command(&["FLUSHALL"]).await,
            Fault::FlushScripts => redis.command(&["SCRIPT", "FLUSH"]).await,
            Fault::OutOfMemory => {
                redis.command(&["CONFIG", "SET", "maxmemory", "1"]).await;
                sleep(OUTAGE).await;
                redis.command(&["CONFIG", "SET", "maxmemory", "0"]).await;
            }
            _ => self.disturb(proxy, fault).await,
        }
        let ready = self.run.now();
        self.await_sharing(fault).await;
        self.run.now() - ready
    }

    async fn disturb(&mut self, proxy: &Proxy, fault: Fault) {
        let mut lasts = MOMENT;
        match fault {
            Fault::Delay => proxy.set_latency(MOMENT / self.rng.random_range(10..100)),
            Fault::Latency => {
                let latency = Duration::from_millis(200);
                self.members.iter().for_each(|member| member.proxy.set_latency(latency));
                lasts = OUTAGE * 2;
            }
            Fault::Cut(links) => return proxy.cut(links),
            Fault::BlackHole(links) => return proxy.black_hole(links),
            Fault::Stall(links) => proxy.stall(links),
            Fault::Partition => {
                proxy.refuse();
                proxy.cut(Links::All);
                lasts = OUTAGE;
            }
            _ => {
                let mut rng = StdRng::from_rng(&mut self.rng);
                proxy.drop_messages(move |_| rng.random_ratio(1, 3));
                lasts = MOMENT * 2;
            }
        }
        sleep(lasts).await;
        self.members.iter().for_each(|member| member.proxy.heal());
    }

    async fn delete_metadata(&mut self) {
        for _ in 0..10 {
            for primary in self.deployment.primaries().await {
                for key in primary.keys("levee:check:[^e]*").await {
                    match self.rng.random_range(0..20) {
                        0..3 => primary.command(&["DEL", &key]).await,
                        3 => primary.command(&["SET", &key, "junk", "PX", "2000"]).await,
                        _ => continue,
                    };
                }
            }
            sleep(MOMENT / 10).await;
        }
    }

    async fn reshard(&mut self) {
        let Deployment::Cluster(cluster) = self.deployment else {
            panic!("resharding needs a cluster");
        };
        let all = cluster.keys("levee:check:*").await;
        let others: Vec<_> = all.sample(&mut self.rng, 6).map(String::as_str).collect();
        for key in others.into_iter().chain([NAMESPACE_TOKEN, COUNTER]) {
            let migration = cluster.begin_migration(key).await;
            sleep(MOMENT / 4).await;
            migration.move_keys().await;
            sleep(MOMENT / 4).await;
            migration.finish().await;
        }
    }

    /// A key on the primary that is to fail. On a cluster, the two are on different shards.
    fn victim(&mut self) -> &'static str {
        if self.rng.random() { COUNTER } else { NAMESPACE_TOKEN }
    }

    async fn interrupt_primary(&mut self, fault: Fault) {
        let key = self.victim();
        let primary = self.deployment.owner(key).await;
        if fault == Fault::Kill {
            primary.kill();
            sleep(OUTAGE).await;
            primary.restart().await;
        } else {
            primary.freeze();
            sleep(OUTAGE).await;
            primary.thaw();
        }
        self.deployment.owner(key).await;
    }

    /// Purged data may come back only if there can be two primaries at once, and only until every
    /// instance has left the old one.
    async fn replace_primary(&mut self, fault: Fault) -> Duration {
        let (key, redis) = (self.victim(), self.deployment);
        let old = redis.owner(key).await;
        if let (Fault::Failover, Deployment::Sentinel(sentinel)) = (fault, redis) {
            sentinel.detach_replica().await;
            self.await_operations(300).await;
        }
        let from = self.run.now();
        match (fault, redis) {
            (Fault::Kill, _) => old.kill(),
            (Fault::Freeze, _) => old.freeze(),
            (_, Deployment::Sentinel(sentinel)) => _ = sentinel.fail_over().await,
            (_, Deployment::Cluster(cluster)) => _ = cluster.fail_over(key).await,
            (_, Deployment::Standalone(_)) => unreachable!("it has no replica"),
        }
        let new = redis.owner(key).await;
        let ready = self.run.now();
        if let Deployment::Sentinel(_) = redis {
            // A primary that Sentinel has replaced goes on answering.
            eventually("all instances and the witness use the new primary", async || {
                let listeners = new.try_command(&["PUBSUB", "NUMSUB", BUS_CHANNEL]).await;
                listeners.is_ok_and(|reply| reply.list()[1].int() > self.members.len() as i64)
            })
            .await;
        }
        self.await_sharing(fault).await;
        let recovered = self.run.now();
        // Only Sentinel promotes a replica while the old primary goes on taking writes.
        if let (Fault::Failover, Deployment::Sentinel(_)) = (fault, redis) {
            self.run.history().postpone(from, recovered);
        }
        recovered - ready
    }
}
