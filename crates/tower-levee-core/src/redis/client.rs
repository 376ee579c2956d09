//! Sending commands, with a bound on how many are in flight.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fred::interfaces::ClientLike;
use fred::types::config::Options;
use fred::types::{ClusterHash, CustomCommand, Value};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use super::reply::{Fault, Reply};
use super::script::Script;
use crate::telemetry::Telemetry;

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

pub(crate) struct Client {
    pub(super) fred: fred::clients::Client,
    pub(super) in_flight: Semaphore,
    pub timeout: Duration,
    trouble: Notify,
    refusal: Mutex<Option<Fault>>,
    telemetry: Arc<Telemetry>,
}

impl Client {
    pub(super) fn new(
        fred: fred::clients::Client,
        timeout: Duration,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        Self {
            fred,
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            timeout,
            trouble: Notify::new(),
            refusal: Mutex::default(),
            telemetry,
        }
    }

    pub fn is_clustered(&self) -> bool {
        self.fred.is_clustered()
    }

    /// Sends a command whose first argument is a key, or stands in for one.
    pub async fn call(&self, name: &'static str, args: &[Bytes]) -> Result<Reply, Fault> {
        self.noting(self.route(name, 0, args).await)
    }

    /// Runs a script on the node that has `keys`, which must share a slot.
    pub async fn eval(
        &self,
        script: &Script,
        keys: &[Bytes],
        args: &[Bytes],
    ) -> Result<Reply, Fault> {
        let mut all = [&[script.digest(), keys.len().to_string().into()], keys, args].concat();
        let mut result = self.route("EVALSHA", 2, &all).await;
        if result.as_ref().is_err_and(|fault| fault.is("NOSCRIPT")) {
            all[0] = script.source();
            result = self.route("EVAL", 2, &all).await;
        }
        self.noting(result)
    }

    /// Whether the server takes keys of different slots in one script. Some that pose as a single
    /// server do not.
    pub async fn mixes_slots(&self, keys: [Bytes; 2]) -> Result<bool, Fault> {
        let [first, second] = keys;
        match self.route("EVAL", 2, &["return 1".into(), "2".into(), first, second]).await {
            Err(fault) if fault.mentions("CROSSSLOT") => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// The server's `INFO memory`, if it tells.
    pub async fn memory_info(&self) -> Option<Bytes> {
        self.route("INFO", 0, &["memory".into()]).await.ok()?.into_bytes()
    }

    /// Checks that every primary of a cluster answers. A frozen one fails nothing but its own keys.
    pub async fn ping_cluster(&self) -> Result<(), Fault> {
        let nodes = if self.is_clustered() { self.fred.active_connections() } else { Vec::new() };
        let pings = nodes.into_iter().map(async |node| {
            let node =
                self.fred.with_options(&Options { cluster_node: Some(node), ..Options::default() });
            send(&node, "PING", ClusterHash::Random, &[]).await
        });
        try_join_all(pings).await.map(drop)
    }

    /// Asks for the connection to be checked now.
    pub fn report_trouble(&self) {
        self.trouble.notify_one();
    }

    /// Ends when a command has failed since this last ended.
    pub async fn trouble(&self) {
        self.trouble.notified().await;
    }

    /// The last error that Redis has answered a command with, since this was last asked.
    pub fn take_refusal(&self) -> Option<Fault> {
        self.refusal.lock().take()
    }

    fn noting(&self, result: Result<Reply, Fault>) -> Result<Reply, Fault> {
        if let Err(fault) = &result {
            tracing::debug!(%fault, "a Redis command failed");
            self.telemetry.redis_errors.add(1);
            if fault.was_answered() {
                *self.refusal.lock() = Some(fault.clone());
            }
            if !fault.is("OOM") {
                self.report_trouble();
            }
        }
        result
    }

    async fn route(
        &self,
        name: &'static str,
        key_at: usize,
        args: &[Bytes],
    ) -> Result<Reply, Fault> {
        let _permit = match self.in_flight.try_acquire() {
            Ok(permit) => permit,
            Err(_) => tokio::time::timeout(self.timeout, self.in_flight.acquire())
                .await
                .map_err(|_| Fault::unreachable("too many commands are in flight"))?
                .map_err(|_| Fault::unreachable("the connection is closed"))?,
        };
        // For a custom command fred heeds only a slot given by number.
        let slot = if self.is_clustered() { super::slot(&args[key_at]) } else { 0 };
        let mut pauses = REDIRECTIONS.into_iter();
        loop {
            let began = Instant::now();
            let result = send(&self.fred, name, ClusterHash::Custom(slot), args).await;
            self.telemetry.time_redis(began.elapsed());
            match (result, pauses.next()) {
                (Err(fault), Some(pause)) if fault.is_redirection() => {
                    tokio::time::sleep(pause).await
                }
                (result, _) => return result,
            }
        }
    }
}
