//! Sending commands, with a bound on how many are in flight.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::interfaces::ClientLike;
use fred::interfaces::ClusterInterface;
use fred::types::config::Options;
use fred::types::{ClusterHash, CustomCommand, Value};
use fred::util::redis_keyslot;
use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::advice::Adviser;
use super::names::Names;
use super::reply::Reply;
use super::scripts::{Script, number};
use crate::config::Config;
use crate::model::Tag;
use crate::remote::{Fault, Server};
use crate::telemetry::Counter;

const MOST_IN_FLIGHT: usize = 4096;

/// How often a command is sent again while its slot moves, and the pause before each time.
const REDIRECTIONS: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(5), Duration::from_millis(20)];

/// The task that owns a fred client's sockets. It holds the client alive, so it has to be aborted.
pub(super) type Router = AbortOnDropHandle<Result<(), fred::error::Error>>;

/// Connects `client`. Dropping this future, or what it returns, closes the sockets.
pub(super) async fn connect(client: &fred::clients::Client) -> Result<Router, Fault> {
    let mut connected = std::pin::pin!(client.wait_for_connect());
    // Listen first, or the outcome could be announced to nobody.
    let _ = futures_util::poll!(&mut connected);
    let router = AbortOnDropHandle::new(client.connect());
    connected.await?;
    Ok(router)
}

pub(super) async fn send(
    client: &impl ClientLike,
    name: &'static str,
    hash: ClusterHash,
    args: &[Bytes],
) -> Result<Reply, Fault> {
    let args: Vec<Value> = args.iter().cloned().map(Value::Bytes).collect();
    Reply::from_frame(client.custom_raw(CustomCommand::new_static(name, hash, false), args).await?)
}

pub(super) struct Client {
    fred: fred::clients::Client,
    is_sharded: bool,
    in_flight: Semaphore,
    adviser: Arc<Adviser>,
    config: Arc<Config>,
}

/// Fails the commands that wait for their turn when it is dropped.
pub(super) struct CloseOnDrop(Arc<Client>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.in_flight.close();
    }
}

impl Client {
    /// Finds out what kind of server `fred` is connected to.
    pub async fn open(
        fred: fred::clients::Client,
        names: &Names,
        adviser: Arc<Adviser>,
        config: Arc<Config>,
    ) -> Result<Self, Fault> {
        let in_flight = Semaphore::new(MOST_IN_FLIGHT);
        let client = Self { fred, is_sharded: true, in_flight, adviser, config };
        // Some services pose as one server, but refuse a script whose keys are in two slots.
        let [first, second] = [Tag::NAMESPACE, Tag([1; 16])].map(|tag| names.token(tag));
        let two_slots = client
            .route("EVAL", &first, &["return 1".into(), number(2), first.clone(), second])
            .await;
        let is_sharded = match two_slots {
            Err(fault) if fault.mentions("CROSSSLOT") => true,
            other => other.map(|_| client.fred.is_clustered())?,
        };
        Ok(Self { is_sharded, ..client })
    }

    pub fn close_on_drop(self: &Arc<Self>) -> CloseOnDrop {
        CloseOnDrop(self.clone())
    }

    /// Whether the keys of one command must share a cluster slot.
    pub fn is_sharded(&self) -> bool {
        self.is_sharded
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A random number, for a token, an epoch or part of a name.
    pub fn nonce(&self) -> u64 {
        self.config.random.draw()
    }

    /// Splits `items` into groups whose keys one command may name, runs `command` for all groups
    /// at once, and gives its results in the order of the items.
    pub async fn per_slot<T, R, F: Future<Output = Result<Vec<R>, Fault>>>(
        &self,
        items: Vec<T>,
        key: impl Fn(&T) -> Bytes,
        command: impl Fn(Vec<T>) -> F,
    ) -> Result<Vec<R>, Fault> {
        if !items.is_empty() && !self.is_sharded {
            return command(items).await;
        }
        let mut groups = BTreeMap::<u16, (Vec<usize>, Vec<T>)>::new();
        for (place, item) in items.into_iter().enumerate() {
            groups.entry(redis_keyslot(&key(&item))).or_default().extend([(place, item)]);
        }
        let (places, commands): (Vec<_>, Vec<_>) =
            groups.into_values().map(|(places, group)| (places, command(group))).unzip();
        let results = try_join_all(commands).await?.into_iter().flatten();
        let in_order: BTreeMap<_, _> = places.into_iter().flatten().zip(results).collect();
        Ok(in_order.into_values().collect())
    }

    /// Sends a command whose first argument is a key, or stands in for one.
    pub async fn call(&self, name: &'static str, args: &[Bytes]) -> Result<Reply, Fault> {
        self.call_near(&args[0], name, args).await
    }

    /// Sends a command to the node that has `key`.
    pub async fn call_near(
        &self,
        key: &[u8],
        name: &'static str,
        args: &[Bytes],
    ) -> Result<Reply, Fault> {
        self.route(name, key, args).await.inspect_err(|fault| self.report(fault))
    }

    /// What the server that has `key` says of itself, which is nothing if it denies `INFO`.
    pub async fn identify(&self, key: &[u8]) -> Result<Server, Fault> {
        let info = match self.route("INFO", key, &[]).await {
            Err(fault) if fault.was_answered() && !fault.shows_server_down() => Bytes::new(),
            reply => reply?.into_bytes().unwrap_or_default(),
        };
        self.adviser.on_info(&info);
        let info = String::from_utf8_lossy(&info);
        let field = |name: &str| info.lines().find_map(|line| line.strip_prefix(name));
        let id = |name: &str| u64::from_str_radix(field(name)?.get(..16)?, 16).ok();
        // A server that is promoted a second time keeps its run id, but has another history.
        let id = id("run_id:").map(|run| run ^ id("master_replid2:").unwrap_or(0));
        Ok(Server { id, has_evicted: field("evicted_keys:") != Some("0"), seal: None })
    }

    pub fn is_cluster(&self) -> bool {
        self.fred.is_clustered()
    }

    /// For each primary, the first of `names` that it has, starting with the primary that has `first`.
    pub fn one_per_primary(&self, first: &[u8], names: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
        let Some(cluster) = self.fred.cached_cluster_state() else {
            return names.take(1).collect();
        };
        let (owner, count) = (
            |key: &[u8]| cluster.get_server(redis_keyslot(key)),
            cluster.unique_primary_nodes().len(),
        );
        let mut chosen = BTreeMap::new();
        for name in names {
            chosen.entry((owner(&name) != owner(first), owner(&name))).or_insert(name);
            if chosen.len() >= count {
                break;
            }
        }
        chosen.into_values().collect()
    }

    /// Runs a script on the node that has `keys`, which must share a slot.
    pub async fn eval(
        &self,
        script: &Script,
        keys: &[Bytes],
        args: &[Bytes],
    ) -> Result<Reply, Fault> {
        let mut all = [&[script.digest(), number(keys.len())], keys, args].concat();
        let mut result = self.route("EVALSHA", &keys[0], &all).await;
        if result.as_ref().is_err_and(|fault| fault.has_code("NOSCRIPT")) {
            all[0] = script.source();
            result = self.route("EVAL", &keys[0], &all).await;
        }
        result.inspect_err(|fault| self.report(fault))
    }

    /// Checks that every primary of a cluster answers. A frozen one fails nothing but its own keys.
    pub async fn ping_cluster(&self) -> Result<(), Fault> {
        let nodes =
            if self.fred.is_clustered() { self.fred.active_connections() } else { Vec::new() };
        let pings = nodes.into_iter().map(async |node| {
            let node =
                self.fred.with_options(&Options { cluster_node: Some(node), ..Options::default() });
            send(&node, "PING", ClusterHash::Random, &[]).await
        });
        try_join_all(pings).await.map(drop)
    }

    fn report(&self, fault: &Fault) {
        tracing::debug!(%fault, "a Redis command failed");
        self.config.telemetry.add(Counter::RedisErrors, 1);
        self.adviser.on_fault(fault);
    }

    async fn route(&self, name: &'static str, key: &[u8], args: &[Bytes]) -> Result<Reply, Fault> {
        let _permit = match self.in_flight.try_acquire() {
            Ok(permit) => permit,
            Err(_) => tokio::time::timeout(self.config.redis_timeout, self.in_flight.acquire())
                .await
                .map_err(|_| Fault::unreachable("too many commands are in flight"))?
                .map_err(|_| Fault::unreachable("the connection is closed"))?,
        };
        // For a custom command fred heeds only a slot given by number.
        let slot = if self.fred.is_clustered() { redis_keyslot(key) } else { 0 };
        let mut pauses = REDIRECTIONS.into_iter();
        loop {
            let began = self.config.clock.unmoved();
            let result = send(&self.fred, name, ClusterHash::Custom(slot), args).await;
            self.config.telemetry.time_redis(self.config.clock.unmoved() - began);
            match (result, pauses.next()) {
                (Err(fault), Some(pause)) if is_redirection(&fault) => {
                    tokio::time::sleep(pause).await
                }
                (result, _) => return result,
            }
        }
    }
}

/// Whether a slot has moved or is moving, so that the command did not run and may be sent again.
fn is_redirection(fault: &Fault) -> bool {
    fault.has_code("TRYAGAIN") || fault.mentions("Too many redirections")
}
