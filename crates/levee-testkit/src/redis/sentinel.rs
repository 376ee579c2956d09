//! A primary and a replica, watched by three sentinels.

use futures_util::future::join_all;

use super::builder::Role;
use super::{Redis, RedisBuilder, Topology};
use crate::Proxy;
use crate::wait::poll_for;

const SENTINELS: usize = 3;
const TOPOLOGY: Topology = Topology::Sentinel { sentinels: SENTINELS };

/// A primary, a replica and three sentinels, which replace a primary that is silent for a second.
#[derive(Debug)]
pub struct Sentinel {
    sentinels: Vec<Redis>,
    servers: [Redis; 2],
}

impl Sentinel {
    /// The name under which the sentinels know the primary.
    pub const SERVICE: &str = "levee";

    /// Starts all five, and waits until they could fail over.
    pub async fn start() -> Self {
        Self::start_from(Redis::builder()).await
    }

    /// Like [`start`](Self::start), with these settings on all five.
    pub async fn start_from(builder: RedisBuilder) -> Self {
        let service = Self::SERVICE;
        let primary = builder.clone().start().await;
        let port = primary.port_text();
        let replica = builder.clone().config(format!("replicaof 127.0.0.1 {port}"));
        let replica = replica.start().await;
        replica.catch_up_with(&primary).await;

        let mut builder = builder
            .config(format!("sentinel monitor {service} 127.0.0.1 {port} 2"))
            .config(format!("sentinel down-after-milliseconds {service} 1000"))
            .config(format!("sentinel failover-timeout {service} 3000"));
        builder.role = Role::Sentinel;
        let sentinels = join_all((0..SENTINELS).map(|_| builder.clone().start())).await;
        for sentinel in &sentinels {
            poll_for("the sentinels find each other and the replica", || async {
                let status = sentinel.info("master0").await?;
                let found = status.ends_with(&format!("slaves=1,sentinels={SENTINELS}"));
                found.then_some(())
            })
            .await;
        }
        let servers = [primary, replica];
        Self { sentinels, servers }
    }

    /// A `redis-sentinel://` URL that lists every sentinel.
    pub fn url(&self) -> String {
        self.sentinels[0].url_of(TOPOLOGY, &self.sentinels)
    }

    /// A new proxy in front of the sentinels and both servers.
    pub async fn proxy(&self) -> Proxy {
        Proxy::in_front_of(TOPOLOGY, self.sentinels.iter().chain(&self.servers))
    }

    /// The sentinel processes.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The primary, once the sentinels agree on one that is up.
    ///
    /// After the primary is killed or frozen, this waits out the failover.
    pub async fn primary(&self) -> &Redis {
        poll_for("the sentinels agree on a primary", || self.agreed_primary()).await
    }

    /// The server that is not the primary, whether or not it is up or knows its role yet.
    pub async fn replica(&self) -> &Redis {
        let first_leads = self.primary().await.addr() == self.servers[0].addr();
        &self.servers[usize::from(first_leads)]
    }

    /// Lets the replica catch up, then makes it miss every later write: see [`Redis::detach`].
    pub async fn detach_replica(&self) {
        let replica = self.replica().await;
        replica.catch_up_with(self.primary().await).await;
        replica.detach().await;
    }

    /// Promotes the replica with `SENTINEL FAILOVER`, and returns it.
    ///
    /// As in production, the old primary keeps its clients and takes their writes for about ten
    /// more seconds. [`settle`](Self::settle) waits for that to end.
    pub async fn fail_over(&self) -> &Redis {
        let replica = self.replica().await;
        let leader = self.sentinels.iter().find(|sentinel| sentinel.is_up());
        let leader = leader.expect("no sentinel is up");
        poll_for("the replica is promoted", || async {
            // Refused while one is under way or no replica is fit, and abandoned if it is slow.
            if !replica.is_primary().await {
                let failover = ["SENTINEL", "FAILOVER", Self::SERVICE];
                let _ = leader.try_command(&failover).await;
            }
            (self.agreed_primary().await?.addr() == replica.addr()).then_some(())
        })
        .await;
        replica
    }

    /// Waits until the other server, which must be up, replicates the primary again.
    pub async fn settle(&self) {
        let replica = self.replica().await;
        replica.reattach().await;
        replica.catch_up_with(self.primary().await).await;
    }

    async fn agreed_primary(&self) -> Option<&Redis> {
        let mut ports = Vec::new();
        for sentinel in self.sentinels.iter().filter(|sentinel| sentinel.is_up()) {
            let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE];
            ports.push(sentinel.command(&ask).await.list()[1].text().to_owned());
        }
        assert!(!ports.is_empty(), "no sentinel is up");
        let named = |server: &&Redis| ports.iter().all(|port| *port == server.port_text());
        let primary = self.servers.iter().find(named)?;
        (primary.is_up() && primary.is_primary().await).then_some(primary)
    }
}
