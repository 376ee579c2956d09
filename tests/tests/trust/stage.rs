//! Instances behind proxies of their own, on any topology.

use std::ops::Deref;

use levee_testkit::{Links, Proxy, Redis, Reply, eventually};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{MINUTE, connected, patient};
use levee_tests::site::{Backend, Site};
use tower_levee::{Cache, CacheBuilder, Clock};

pub const COUNTER: &str = "levee:test:bus";
pub const REGISTER: &str = "levee:test:bus-members{levee:test:bus}";
pub const LOG: &str = "levee:test:bus-log{levee:test:bus}";

pub struct Stage {
    pub redis: Deployment,
    pub origin: Backend,
    pub clock: Clock,
}

impl Stage {
    pub async fn start(topology: Topology) -> Self {
        let redis = Deployment::start(topology).await;
        Self { redis, origin: Backend::default(), clock: Clock::new() }
    }

    /// An instance whose membership outlasts the test, so that no lapse comes to the rescue.
    pub async fn actor(&self) -> Actor {
        self.actor_with(|builder| builder).await
    }

    pub async fn actor_with(&self, configure: impl FnOnce(CacheBuilder) -> CacheBuilder) -> Actor {
        let proxy = self.redis.proxy().await;
        let builder = patient(proxy.url()).clock(self.clock.clone()).memory_ttl(10 * MINUTE);
        Actor { site: Site::new(connected(configure(builder)).await, &self.origin), proxy }
    }

    /// The server that has the counter, the register and the log.
    pub async fn bus(&self) -> &Redis {
        self.redis.owner(COUNTER).await
    }

    pub async fn command(&self, command: &[&str]) -> Reply {
        self.bus().await.command(command).await
    }
}

pub struct Actor {
    pub site: Site,
    pub proxy: Proxy,
}

impl Actor {
    /// Its id as Redis has it.
    pub fn id(&self) -> String {
        let own = self.health().members.into_iter().find(|member| member.is_this_instance);
        format!("{:016x}", own.expect("it is a member").id)
    }

    /// The typed value under `key`, from either tier.
    pub async fn get_value(&self, key: &str) -> Option<u64> {
        Cache::get::<u64>(self, key).await.map(|value| *value)
    }

    /// Closes its connections, and lets it make no others until [`Self::let_back`].
    pub async fn cut_off(&self) {
        self.proxy.refuse();
        self.proxy.cut(Links::All);
        eventually("the breaker opens", async || self.health().breaker_open).await;
    }

    pub async fn let_back(&self) {
        reconnects(self, async { self.proxy.accept() }).await;
    }

    /// Closes these connections, and waits until it has new ones.
    pub async fn reconnect(&self, links: Links) {
        reconnects(self, async { self.proxy.cut(links) }).await;
    }
}

impl Deref for Actor {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// Runs `cause`, and waits until `site` is healthy on a new connection.
pub async fn reconnects(site: &Site, cause: impl Future) {
    let before = site.stats().connections;
    cause.await;
    let is_back = async || site.stats().connections > before && site.health().is_healthy();
    eventually("the instance is back", is_back).await;
}
