//! Noticing a Sentinel failover.
//!
//! fred asks the sentinels only when it connects, and a demoted primary goes on taking writes
//! for about ten seconds before it drops its clients. All those writes are lost.

use std::time::Duration;

use bytes::Bytes;
use fred::types::ClusterHash;
use fred::types::config::{Config, Server, ServerConfig};

use super::client::{connect, send};
use super::endpoint::Endpoint;
use super::reply::Reply;
use crate::remote::Fault;

/// Ends when a sentinel names a primary that is not among `connected`. Without Sentinel, never.
pub(super) async fn failover(
    endpoint: &Endpoint,
    config: &Config,
    connected: &[Server],
    cache: &crate::config::Config,
) {
    let (timeout, poll) = (cache.redis_timeout, cache.heartbeat);
    if let ServerConfig::Sentinel { hosts, service_name, username, password } = &config.server {
        for host in hosts.iter().cycle() {
            let server = ServerConfig::Centralized { server: host.clone() };
            let (username, password) = (username.clone(), password.clone());
            let sentinel = Config { server, username, password, database: None, ..config.clone() };
            match watch(&endpoint.client(sentinel, timeout), service_name, connected, poll).await {
                Ok(()) => return,
                Err(_) => tokio::time::sleep(poll).await,
            }
        }
    }
    std::future::pending().await
}

async fn watch(
    sentinel: &fred::clients::Client,
    service: &str,
    connected: &[Server],
    poll: Duration,
) -> Result<(), Fault> {
    let _router = connect(sentinel).await?;
    let question = [Bytes::from("GET-MASTER-ADDR-BY-NAME"), service.to_owned().into()];
    loop {
        let address =
            send(sentinel, "SENTINEL", ClusterHash::Random, &question).await?.into_array(2)?;
        let [Reply::Bytes(host), Reply::Bytes(port)] = &address[..] else {
            return Err(Fault::unexpected());
        };
        let is_named = |it: &Server| host == it.host.as_bytes() && port == &it.port.to_string();
        if !connected.iter().any(is_named) {
            return Ok(());
        }
        tokio::time::sleep(poll).await;
    }
}
