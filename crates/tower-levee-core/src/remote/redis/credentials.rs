//! A user name and password that change while the program runs.
//!
//! Each new connection asks for them. One that is open is left alone: a subscribed connection cannot
//! authenticate again, so a server that minds closes it, and the instance connects again at once.

use std::sync::Arc;
use std::time::Duration;

use fred::types::config::{Config, CredentialProvider, Server};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::api::BoxError;
use crate::remote::Fault;

/// While Redis is away, attempts to connect come too fast to ask for each.
const REUSE_FOR: Duration = Duration::from_secs(1);

/// They are also asked for this often, so that a reconnect need not wait for a slow source.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// A user name, which may be empty, and a password.
pub(crate) type Login = (String, String);

/// The function that was given to `redis_credentials`.
pub(crate) type Source = Arc<dyn Fn() -> BoxFuture<'static, Result<Login, BoxError>> + Send + Sync>;

pub(super) struct Credentials {
    source: Source,
    last: Mutex<Option<(Login, Instant)>>,
}

impl Credentials {
    pub fn new(source: Source) -> Self {
        Self { source, last: Mutex::default() }
    }

    /// Puts the current credentials into `config`. The last ones stand in for a source that fails or
    /// takes longer than `patience`, and then this returns true.
    pub async fn apply(&self, config: &mut Config, patience: Duration) -> Result<bool, Fault> {
        let last = self.last.lock().clone();
        let ((user, password), is_old) = match last {
            Some((last, asked)) if asked.elapsed() < REUSE_FOR => (last, true),
            Some((last, _)) => match timeout(patience, self.ask()).await {
                Ok(Ok(new)) => (new, false),
                _ => (last, true),
            },
            None => (self.ask().await?, false),
        };
        (config.username, config.password) = ((!user.is_empty()).then_some(user), Some(password));
        Ok(is_old)
    }

    /// Redis has rejected the last credentials, so they can stand in for nothing.
    pub fn forget(&self) {
        *self.last.lock() = None;
    }

    pub async fn refresh_continually(&self) -> Fault {
        loop {
            sleep(REFRESH_INTERVAL).await;
            let _ = timeout(REFRESH_INTERVAL, self.ask()).await;
        }
    }

    async fn ask(&self) -> Result<Login, Fault> {
        let failed = |error| Fault::unreachable(format!("`redis_credentials` failed: {error}"));
        let login = (self.source)().await.map_err(failed)?;
        *self.last.lock() = Some((login.clone(), Instant::now()));
        Ok(login)
    }
}

/// A provider from a fred configuration, without its refresh interval. fred's task for that would
/// outlive the connection, and its `AUTH` would fail on the subscribed one.
#[derive(Debug)]
pub(super) struct WithoutRefresh(pub Arc<dyn CredentialProvider>);

#[async_trait::async_trait]
impl CredentialProvider for WithoutRefresh {
    async fn fetch(
        &self,
        server: Option<&Server>,
    ) -> Result<(Option<String>, Option<String>), fred::error::Error> {
        self.0.fetch(server).await
    }
}
