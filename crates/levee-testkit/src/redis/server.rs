//! One server: its life, and commands to it.

use std::fs;
use std::net::SocketAddr;
use std::sync::Mutex;

use tempfile::TempDir;
use tokio::net::UnixStream;

use super::process::{LOG_FILE, Process, server_version};
use super::{RedisBuilder, Topology};
use crate::port::Port;
use crate::wait::poll_for;
use crate::{Connection, Reply, lock};

pub(super) const ADMIN: &str = "testkit";
pub(super) const SOCKET_FILE: &str = "redis.sock";

/// A Redis server on a loopback port, killed when dropped.
///
/// The kit reaches it over a Unix socket in its own directory, as a user of its own. So whatever
/// answers is this server, and passwords, ACLs and TLS set for the test do not lock the kit out.
#[derive(Debug)]
pub struct Redis {
    // First, so that the process ends before its ports and directory are given up.
    pub(super) process: Mutex<Option<Process>>,
    pub(super) args: Vec<String>,
    pub(super) tls: bool,
    pub(super) port: Port,
    pub(super) _cluster_port: Option<Port>,
    pub(super) dir: TempDir,
}

impl Redis {
    /// Starts a server that takes no snapshots unless told to `SAVE`.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// For a server with settings or TLS, or one that starts later.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// `redis://127.0.0.1:PORT`, or `rediss://` with TLS.
    pub fn url(&self) -> String {
        self.url_of(Topology::Standalone, [self])
    }

    /// The URL of `servers`, which speak TLS if this one does.
    pub(super) fn url_of<'a>(
        &self,
        topology: Topology,
        servers: impl IntoIterator<Item = &'a Self>,
    ) -> String {
        let url = topology.url(servers.into_iter().map(Self::addr));
        if self.tls { url.replacen("redis", "rediss", 1) } else { url }
    }

    /// The URL with credentials, which must need no escaping. `user` may be empty.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        self.url().replace("://", &format!("://{user}:{password}@"))
    }

    /// Ends the process with `SIGKILL`. Its port and directory stay reserved.
    pub fn kill(&self) {
        *lock(&self.process) = None;
    }

    /// Kills the server if it runs, and starts it on the same port with its last snapshot, if any.
    pub async fn restart(&self) {
        if let Err(log) = self.launch().await {
            panic!("Redis did not start on {}:\n{log}", self.addr());
        }
    }

    /// Stops the process with `SIGSTOP`: connections open and stay open, and nothing answers.
    pub fn freeze(&self) {
        self.with_process(Process::freeze);
    }

    /// Lets a frozen server go on, starting with what it was sent meanwhile.
    pub fn thaw(&self) {
        self.with_process(Process::thaw);
    }

    /// Whether it is started, and neither killed nor frozen.
    pub fn is_up(&self) -> bool {
        let mut process = lock(&self.process);
        (process.as_mut()).is_some_and(|process| !process.is_frozen() && !process.has_exited())
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join(LOG_FILE)).unwrap_or_default()
    }

    /// Runs a command on a connection of its own, and panics if the reply is an error.
    pub async fn command(&self, command: &[impl AsRef<[u8]>]) -> Reply {
        self.try_command(command).await.unwrap_or_else(|error| {
            let name = command[0].as_ref().escape_ascii();
            panic!("{name} failed on {}: {error}", self.addr())
        })
    }

    /// Runs a command, and returns the text of an error reply, or why there was no reply.
    pub async fn try_command(&self, command: &[impl AsRef<[u8]>]) -> Result<Reply, String> {
        let stream = UnixStream::connect(self.dir.path().join(SOCKET_FILE)).await;
        let mut connection = Connection::over(stream.map_err(|error| error.to_string())?);
        connection.command(&["AUTH", ADMIN, "any"]).await;
        match connection.command(command).await {
            Some(Reply::Error(error)) => Err(error),
            Some(reply) => Ok(reply),
            None => Err("the connection closed".to_owned()),
        }
    }

    /// The keys that match a glob pattern, sorted. They must be UTF-8.
    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let reply = self.repeatable(&["KEYS", pattern]).await;
        let mut keys: Vec<_> = reply.list().iter().map(|key| key.text().into()).collect();
        keys.sort();
        keys
    }

    /// One field of `INFO`, such as `used_memory` or `cmdstat_get`.
    pub async fn info(&self, field: &str) -> Option<String> {
        // A sentinel of Redis 6.2 does not know `everything`.
        let is_sentinel = self.args.iter().any(|arg| arg == "--sentinel");
        let sections = if is_sentinel { "default" } else { "everything" };
        let reply = self.repeatable(&["INFO", sections]).await;
        let mut fields = reply.text().lines().filter_map(|line| line.split_once(':'));
        fields.find_map(|(name, value)| (name == field).then(|| value.to_owned()))
    }

    /// Whether `command` has run, as in `client|id`. Redis 6.2 does not tell subcommands apart.
    pub async fn has_run(&self, command: &str) -> bool {
        let parent = command.split('|').next().filter(|_| server_version() < (7, 0));
        self.info(&format!("cmdstat_{}", parent.unwrap_or(command))).await.is_some()
    }

    /// Makes a snapshot fail, after which the server refuses writes with `MISCONF`.
    pub async fn fail_to_save(&self) {
        fs::create_dir(self.dir.path().join("dump.rdb")).expect("it has saved already");
        self.command(&["CONFIG", "SET", "save", "3600 1"]).await;
        self.command(&["BGSAVE"]).await;
        poll_for("the snapshot fails", || async {
            self.info("rdb_last_bgsave_status").await.filter(|status| status == "err")
        })
        .await;
    }

    /// Runs a command that is safe to run twice, since a sentinel that changes a server's role
    /// also closes every connection to it.
    pub(super) async fn repeatable(&self, command: &[&str]) -> Reply {
        match self.try_command(command).await {
            Ok(reply) => reply,
            Err(_) => self.command(command).await,
        }
    }

    /// Starts the process and waits until it has loaded its data. The error is its log.
    pub(super) async fn launch(&self) -> Result<(), String> {
        self.kill();
        *lock(&self.process) = Some(Process::spawn(self.dir.path(), &self.args));
        poll_for("Redis starts", || async {
            if self.with_process(Process::has_exited) {
                return Some(Err(self.log()));
            }
            self.try_command(&["PING"]).await.ok().map(|_| Ok(()))
        })
        .await
    }

    fn with_process<T>(&self, action: impl FnOnce(&mut Process) -> T) -> T {
        let mut process = lock(&self.process);
        action(process.as_mut().expect("the server is not running"))
    }
}
