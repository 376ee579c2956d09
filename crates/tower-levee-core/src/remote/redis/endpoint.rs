//! Where Redis is, and the settings under which fred is safe to use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use fred::types::Builder as FredBuilder;
use fred::types::RespVersion;
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, Server, ServerConfig};
use parking_lot::Mutex;

use crate::api::BuildError;

/// Announcements and wake-ups that may wait for the listener before it counts as lagging.
const MESSAGE_BUFFER: usize = 1024;

/// Turns TLS on in a configuration.
pub(crate) type UseTls = Arc<dyn Fn(&mut Config) -> Result<(), BuildError> + Send + Sync>;

/// It holds passwords, and fred's `Debug` would print them, so this has no `Debug`.
pub(crate) struct Endpoint {
    config: Config,
    connection: ConnectionConfig,
    /// Cluster primaries seen on the last connection, to try when the seeds are dead.
    discovered: Mutex<Vec<Server>>,
    attempts: AtomicUsize,
}

impl Endpoint {
    pub fn from_url(url: &str, tls: Option<&UseTls>) -> Result<Self, BuildError> {
        let bad = |problem: String| BuildError::new("redis", problem);
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (name, topology) = scheme.split_at(scheme.find('-').unwrap_or(scheme.len()));
        let wants_tls = match (name, topology) {
            ("redis" | "valkey", "" | "-cluster" | "-sentinel") => false,
            ("rediss" | "valkeys", "" | "-cluster" | "-sentinel") => true,
            _ => {
                let schemes = "redis://, rediss://, redis-sentinel:// or redis-cluster://";
                return Err(bad(format!("the URL must start with a scheme such as {schemes}")));
            }
        };
        // fred quotes the part that it dislikes after a colon, and that part could be a password.
        let mut config = Config::from_url(&format!("redis{topology}://{rest}")).map_err(|error| {
            let cause = error.details().split(':').next().unwrap_or_default().trim_end_matches('.');
            bad(format!("the URL is malformed ({cause}); percent-encode any `/`, `?` or `#` in a password"))
        })?;
        for seed in seeds(&mut config.server) {
            // A URL brackets an IPv6 address, and a resolver does not.
            seed.host = seed.host.trim_matches(['[', ']']).to_owned().into();
        }
        match (wants_tls, tls) {
            (true, Some(tls)) => tls(&mut config)?,
            #[cfg(feature = "tls")]
            (true, None) => super::RedisTls::new().apply(&mut config)?,
            // fred would only warn, and connect in plaintext.
            #[cfg(not(feature = "tls"))]
            (true, None) => return Err(bad("TLS needs tower-levee's `tls` feature".into())),
            (false, Some(_)) => {
                return Err(BuildError::new("redis_tls", "the URL is plaintext; use rediss://"));
            }
            (false, None) => {}
        }
        Ok(Self::new(config, ConnectionConfig::default()))
    }

    pub fn from_fred(builder: &FredBuilder, tls: Option<&UseTls>) -> Result<Self, BuildError> {
        let missing = || BuildError::new("redis_config", "the fred builder has no `Config`");
        let mut config = builder.get_config().ok_or_else(missing)?.clone();
        if let Some(tls) = tls {
            tls(&mut config)?;
        }
        Ok(Self::new(config, builder.get_connection_config().clone()))
    }

    fn new(config: Config, connection: ConnectionConfig) -> Self {
        Self { config, connection, discovered: Mutex::default(), attempts: 0.into() }
    }

    /// Channels are shared by all databases, so their names carry this.
    pub fn database(&self) -> u8 {
        self.config.database.unwrap_or(0)
    }

    /// The configuration for the next attempt to connect. Each starts at another seed, because
    /// one that is frozen uses up the attempt.
    pub(super) fn next_config(&self) -> Config {
        let mut config = self.config.clone();
        if let ServerConfig::Clustered { hosts, .. } = &mut config.server {
            let new: Vec<_> = self
                .discovered
                .lock()
                .iter()
                .filter(|node| !hosts.contains(node))
                .cloned()
                .collect();
            hosts.extend(new);
        }
        let seeds = seeds(&mut config.server);
        seeds.rotate_left(self.attempts.fetch_add(1, Relaxed) % seeds.len().max(1));
        config
    }

    pub(super) fn remember(&self, primaries: Vec<Server>) {
        *self.discovered.lock() = primaries;
    }

    pub(super) fn client(&self, mut config: Config, timeout: Duration) -> fred::clients::Client {
        config.fail_fast = true;
        config.version = RespVersion::RESP2;
        let mut connection = ConnectionConfig {
            // Setting up a connection takes several round trips.
            connection_timeout: timeout * 6,
            internal_command_timeout: timeout * 6,
            // fred's retries ignore idempotency, and its handling of ASK can end the client.
            max_command_attempts: 1,
            max_redirections: 0,
            // A full buffer ends the client too. `Client` bounds the commands instead.
            max_command_buffer_len: 0,
            ..self.connection.clone()
        };
        connection.tcp.nodelay.get_or_insert(true);
        // What is still unsent when a connection is given up must never arrive.
        connection.tcp.linger = Some(Duration::ZERO);
        let performance = PerformanceConfig {
            // Only fred's own timeout keeps it from sending a command that nobody waits for.
            default_command_timeout: timeout,
            broadcast_channel_capacity: MESSAGE_BUFFER,
            ..PerformanceConfig::default()
        };
        fred::clients::Client::new(config, Some(performance), Some(connection), None)
    }

    /// Hides the passwords, which a server may quote when it rejects `AUTH`.
    pub(super) fn redact(&self, error: String) -> String {
        let for_sentinels = match &self.config.server {
            ServerConfig::Sentinel { password, .. } => password,
            _ => &None,
        };
        if !error.contains("with args beginning with") {
            return error;
        }
        let secrets = self.config.password.iter().chain(for_sentinels);
        secrets.fold(error, |error, secret| error.replace(secret, "***"))
    }
}

fn seeds(server: &mut ServerConfig) -> &mut [Server] {
    #[allow(unreachable_patterns, reason = "another crate can turn on fred's Unix sockets")]
    match server {
        ServerConfig::Centralized { server } => std::slice::from_mut(server),
        ServerConfig::Clustered { hosts, .. } | ServerConfig::Sentinel { hosts, .. } => hosts,
        _ => &mut [],
    }
}
