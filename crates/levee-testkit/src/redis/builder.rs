//! A server's configuration, and its first start.

use std::fs;

use super::process::{CONFIG_FILE, server_version};
use super::server::{ADMIN, SOCKET_FILE};
use super::{Certificates, Redis};
use crate::port::Port;

const START_ATTEMPTS: usize = 5;

/// Configures a [`Redis`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RedisBuilder {
    lines: Vec<String>,
    tls: Option<Certificates>,
    pub(super) role: Role,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Data,
    ClusterNode,
    Sentinel,
}

impl RedisBuilder {
    /// Adds a line of `redis.conf`, such as `maxmemory 4mb` or `requirepass secret`.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Speaks only TLS, as the server of `certificates`.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.clone());
        self
    }

    /// Speaks only TLS, and turns away clients without a certificate from the same authority.
    pub fn mutual_tls(self, certificates: &Certificates) -> Self {
        self.tls(certificates).config("tls-auth-clients yes")
    }

    /// Starts the server and waits until it answers.
    pub async fn start(self) -> Redis {
        for _ in 1..START_ATTEMPTS {
            let redis = self.clone().reserve();
            match redis.launch().await {
                Ok(()) => return redis,
                // Another program took the port after it was probed.
                Err(log) if log.contains("already in use") => {}
                Err(log) => panic!("Redis did not start:\n{log}"),
            }
        }
        let redis = self.reserve();
        redis.restart().await;
        redis
    }

    /// Gives the server an address that refuses connections until [`Redis::restart`].
    pub fn reserve(self) -> Redis {
        let dir = tempfile::Builder::new().prefix("levee-").tempdir();
        let dir = dir.expect("cannot create the server's directory");
        let (port, cluster_port) = match self.role {
            Role::ClusterNode => {
                let (port, gossip) = Port::reserve_for_cluster();
                (port, Some(gossip))
            }
            Role::Data | Role::Sentinel => (Port::reserve(), None),
        };

        let mut lines = vec![
            "bind 127.0.0.1".to_owned(),
            format!("dir {:?}", dir.path()),
            format!("unixsocket {:?}", dir.path().join(SOCKET_FILE)),
            format!("user {ADMIN} on nopass ~* &* +@all"),
            "save \"\"".to_owned(),
            "repl-diskless-sync-delay 0".to_owned(),
        ];
        if server_version() >= (7, 0) {
            lines.push("enable-debug-command local".to_owned());
        }
        match &self.tls {
            Some(certificates) => lines.extend(certificates.install(dir.path(), port.number())),
            None => lines.push(format!("port {}", port.number())),
        }
        if cluster_port.is_some() {
            lines.push("cluster-enabled yes".to_owned());
        }
        lines.extend(self.lines);
        fs::write(dir.path().join(CONFIG_FILE), lines.join("\n") + "\n")
            .expect("cannot write the server's configuration");

        Redis {
            process: Default::default(),
            args: Vec::from_iter((self.role == Role::Sentinel).then(|| "--sentinel".to_owned())),
            tls: self.tls.is_some(),
            port,
            _cluster_port: cluster_port,
            dir,
        }
    }
}
