//! Redis in any topology, behind one interface.

use levee_testkit::{Cluster, Proxy, Redis, Sentinel, eventually};

/// A way to run Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Topology {
    /// One server.
    Standalone,
    /// A primary, a replica and three sentinels.
    Sentinel,
    /// Three primaries.
    Cluster,
    /// Three primaries with a replica each.
    ReplicatedCluster,
}

/// The servers of a [`Topology`].
#[derive(Debug)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Deployment {
    Standalone(Redis),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    /// Starts the servers.
    pub async fn start(topology: Topology) -> Self {
        match topology {
            Topology::Standalone => Self::Standalone(Redis::start().await),
            Topology::Sentinel => Self::Sentinel(Sentinel::start().await),
            Topology::Cluster => Self::Cluster(Cluster::start().await),
            Topology::ReplicatedCluster => Self::Cluster(Cluster::start_with_replicas().await),
        }
    }

    /// The URL that leads straight to the servers.
    pub fn url(&self) -> String {
        match self {
            Self::Standalone(redis) => redis.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    /// A new proxy in front of all the servers.
    pub async fn proxy(&self) -> Proxy {
        match self {
            Self::Standalone(redis) => Proxy::start(redis).await,
            Self::Sentinel(sentinel) => sentinel.proxy().await,
            Self::Cluster(cluster) => cluster.proxy().await,
        }
    }

    /// The primary that serves `key`. This waits out a failover.
    pub async fn owner(&self, key: &str) -> &Redis {
        match self {
            Self::Standalone(redis) => redis,
            Self::Sentinel(sentinel) => sentinel.primary().await,
            Self::Cluster(cluster) => cluster.owner(key).await,
        }
    }

    /// Every primary.
    pub async fn primaries(&self) -> Vec<&Redis> {
        match self {
            Self::Cluster(cluster) => cluster.primaries().await,
            _ => vec![self.owner("").await],
        }
    }

    /// Runs a command on every primary.
    pub async fn command(&self, command: &[&str]) {
        for primary in self.primaries().await {
            primary.command(command).await;
        }
    }

    /// Whether a replica takes over from a primary that fails.
    pub fn has_replicas(&self) -> bool {
        match self {
            Self::Standalone(_) => false,
            Self::Sentinel(_) => true,
            Self::Cluster(cluster) => cluster.nodes().len() > 3,
        }
    }

    /// Brings back what a failover left behind, and waits until another could follow.
    pub async fn repair(&self) {
        match self {
            Self::Standalone(_) => {}
            Self::Sentinel(sentinel) => {
                revive(sentinel.replica().await).await;
                sentinel.settle().await;
            }
            Self::Cluster(cluster) => {
                for node in cluster.nodes() {
                    revive(node).await;
                }
                eventually("each shard has one primary, and its replica is linked", async || {
                    let mut ready = cluster.primaries().await.len() == 3;
                    for node in cluster.nodes() {
                        ready &= node.info("master_link_status").await.is_none_or(|s| s == "up");
                    }
                    ready
                })
                .await;
            }
        }
    }
}

async fn revive(server: &Redis) {
    if !server.is_up() {
        server.restart().await;
    }
}
