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
use tokio_util::task::AbortOnDropHandle;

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
    last: Arc<Mutex<Option<(Login, Instant)>>>,
    /// A task of its own, because a slow source can outlast an attempt to connect.
    asking: tokio::sync::Mutex<Option<AbortOnDropHandle<Result<Login, BoxError>>>>,
}

impl Credentials {
    pub fn new(source: Source) -> Self {
        Self { source, last: Arc::default(), asking: Default::default() }
    }

    /// Puts the current credentials into `config`. The last ones stand in for a source that fails or
    /// is slow, and then this returns true.
    pub async fn apply(&self, config: &mut Config, redis_timeout: Duration) -> Result<bool, Fault> {
        let last = self.last.lock().clone();
        let ((user, password), is_old) = match last {
            Some((last, asked)) if asked.elapsed() < REUSE_FOR => (last, true),
            // Requests may be waiting for this connection, for one Redis timeout.
            Some((last, _)) => {
                self.ask(redis_timeout / 4).await.map_or((last, true), |new| (new, false))
            }
            None => (self.ask(redis_timeout * 8).await?, false),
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
            let _ = self.ask(REFRESH_INTERVAL).await;
        }
    }

    async fn ask(&self, patience: Duration) -> Result<Login, Fault> {
        let mut asking = self.asking.lock().await;
        asking.take_if(|task| task.is_finished());
        let task = asking.get_or_insert_with(|| {
            let (source, last) = (self.source.clone(), self.last.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                let login = timeout(REFRESH_INTERVAL, source()).await??;
                *last.lock() = Some((login.clone(), Instant::now()));
                Ok(login)
            }))
        });
        let cause = match timeout(patience, task).await {
            Ok(Ok(Ok(login))) => return Ok(login),
            Ok(Ok(Err(error))) => format!("failed: {error}"),
            Ok(Err(_)) => "panicked".to_owned(),
            Err(_) => "has not answered yet".to_owned(),
        };
        Err(Fault::unreachable(format!("`redis_credentials` {cause}")))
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
