//! The model or real Redis, and what a test can do to either.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use levee_simulator::model::{Disturbance, Lanes, Link, Model};
use levee_testkit::{Links, PATIENCE, Proxy};
use levee_tests::checker::{Deployment, Topology};
use tokio::time::sleep;
use tower_levee::Cache;
use tower_levee::simulation::{self, Connection, Connector, Fault, MemberId};

use crate::client::{Client, LONG, announcement};

/// No [`Tier::client`] has this id.
pub const SPARE_ID: MemberId = 1;

#[allow(clippy::large_enum_variant)]
pub enum Tier {
    Model { model: Model, link: Link, shards: usize },
    Real { redis: Deployment, proxy: Proxy },
}

impl Tier {
    pub fn model(shards: usize) -> Self {
        let model = Model::new(shards, 1);
        tokio::spawn(model.clone().run());
        Self::Model { link: model.link(Duration::from_millis(2)), model, shards }
    }

    pub async fn real(topology: Topology) -> Self {
        let redis = Deployment::start(topology).await;
        Self::Real { proxy: redis.proxy().await, redis }
    }

    pub fn is_sharded(&self) -> bool {
        match self {
            Self::Model { shards, .. } => *shards > 1,
            Self::Real { redis, .. } => matches!(redis, Deployment::Cluster(_)),
        }
    }

    /// A subscribed client, whose steps a busy machine does not make time out.
    pub async fn client(&self) -> Client {
        static NEXT_ID: AtomicU64 = AtomicU64::new(SPARE_ID + 1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Client::subscribed(id, self.connector(PATIENCE).connect(id).await.unwrap()).await
    }

    /// The model's timeout is always 250 ms of virtual time.
    pub async fn connect(&self, redis_timeout: Duration) -> Result<Connection, Fault> {
        self.connector(redis_timeout).connect(SPARE_ID).await
    }

    pub fn connector(&self, redis_timeout: Duration) -> Box<dyn Connector> {
        match self {
            Self::Model { link, .. } => Box::new(link.clone()),
            Self::Real { proxy, .. } => {
                let builder = Cache::builder("contract").redis(proxy.url());
                simulation::redis(&builder.redis_timeout(redis_timeout)).unwrap().unwrap()
            }
        }
    }

    pub fn connections(&self) -> usize {
        match self {
            Self::Model { model, .. } => model.connections(),
            Self::Real { proxy, .. } => proxy.connections(Links::All),
        }
    }

    /// Closes every connection, and lets no other be made.
    pub fn partition(&self) {
        match self {
            Self::Model { link, .. } => {
                link.disturb(Disturbance::Refuse, LONG);
                link.cut();
            }
            Self::Real { proxy, .. } => {
                proxy.refuse();
                proxy.cut(Links::All);
            }
        }
    }

    /// Holds all traffic back while `meanwhile` runs, which must take under a second on the model.
    pub async fn stalled<T>(&self, meanwhile: impl Future<Output = T>) -> T {
        const STALL: Duration = Duration::from_secs(1);
        match self {
            Self::Model { link, .. } => link.disturb(Disturbance::Stall(Lanes::All), STALL),
            Self::Real { proxy, .. } => proxy.stall(Links::All),
        }
        let result = meanwhile.await;
        match self {
            Self::Model { .. } => sleep(STALL).await,
            Self::Real { proxy, .. } => proxy.resume(),
        }
        result
    }

    pub async fn evict_everything(&self) {
        match self {
            Self::Model { model, shards, .. } => {
                (0..*shards).for_each(|shard| _ = model.evict(shard, 100));
            }
            Self::Real { redis, .. } => redis.command(&["FLUSHALL"]).await,
        }
    }

    /// Makes every server full, under `noeviction`.
    pub async fn fill(&self) {
        match self {
            Self::Model { model, shards, .. } => {
                (0..*shards).for_each(|shard| model.fill(shard, LONG));
            }
            Self::Real { redis, .. } => redis.command(&["CONFIG", "SET", "maxmemory", "1"]).await,
        }
    }

    /// Has an announcement reach `client` that cannot be read.
    pub async fn garble(&self, client: &Client) {
        match self {
            Self::Model { link, .. } => {
                link.disturb(Disturbance::GarbleAnnouncements(100), LONG);
                client.announce(&[], &announcement(&[])).await.unwrap();
            }
            Self::Real { redis, .. } => {
                redis.owner("").await.command(&["PUBLISH", "levee:contract:bus:0", "junk"]).await;
            }
        }
    }
}
