//! Redis servers, alone and in each topology.

mod builder;
mod cluster;
mod migration;
mod process;
mod replication;
mod sentinel;
mod server;
mod tls;

pub use builder::RedisBuilder;
pub use cluster::Cluster;
pub use migration::Migration;
pub use process::server_version;
pub use sentinel::Sentinel;
pub use server::Redis;
pub use tls::Certificates;

use std::net::SocketAddr;

/// How a client is told to find a set of servers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topology {
    Standalone,
    Sentinel { sentinels: usize },
    Cluster,
}

impl Topology {
    /// The URL in fred's form. Any sentinels come first in `servers`.
    pub(crate) fn url(self, servers: impl IntoIterator<Item = SocketAddr>) -> String {
        let servers: Vec<_> = servers.into_iter().collect();
        let first = servers[0];
        let nodes = |count: usize| servers[1..count].iter().map(|addr| format!("node={addr}"));
        match self {
            Self::Standalone => format!("redis://{first}"),
            Self::Cluster => {
                let query: Vec<_> = nodes(servers.len()).collect();
                format!("redis-cluster://{first}?{}", query.join("&"))
            }
            Self::Sentinel { sentinels } => {
                let service = format!("sentinelServiceName={}", Sentinel::SERVICE);
                let query: Vec<_> = nodes(sentinels).chain([service]).collect();
                format!("redis-sentinel://{first}?{}", query.join("&"))
            }
        }
    }
}
