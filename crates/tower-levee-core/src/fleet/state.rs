//! What an instance knows of its fleet, across connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashSet;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::advice::Mistake;
use super::backlog::Backlog;
use super::bus::{Bus, History};
use super::link::Link;
use super::names::Names;
use super::sweep::Chores;
use super::wakes::Wakes;
use crate::config::Config;
use crate::error::InvalidateError;
use crate::ledger::Ledger;
use crate::tag::Tag;
use crate::telemetry::{Connection, Health, Telemetry};

/// On a cluster a purge is three round trips, and it may have to wait for the one before it.
const PURGE_TIMEOUTS: u32 = 6;

pub(crate) struct Fleet {
    pub(super) config: Config,
    pub(super) names: Arc<Names>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) telemetry: Arc<Telemetry>,
    pub(super) state: watch::Sender<State>,
    pub(super) bus: Bus,
    pub(super) bus_live: AtomicBool,
    pub(super) backlog: Backlog,
    pub(super) wakes: Wakes,
    pub(super) chores: Chores,
    pub(super) advised: Mutex<HashSet<Mistake>>,
    /// The tasks that renew and release leases.
    pub leases: TaskTracker,
    /// Makes those tasks release at once.
    pub releasing: CancellationToken,
}

pub(super) enum State {
    Connecting,
    Up(Arc<Link>),
    /// The breaker is open, for this cause.
    Down(String),
    Closed,
}

impl State {
    pub fn link(&self) -> Option<Arc<Link>> {
        match self {
            Self::Up(link) => Some(link.clone()),
            _ => None,
        }
    }
}

impl Fleet {
    pub fn new(
        config: Config,
        database: u8,
        ledger: Arc<Ledger>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let leases = TaskTracker::new();
        // Closed, a tracker still takes tasks, and waiting for it means waiting until it is idle.
        leases.close();
        Self {
            names: Arc::new(Names::new(&config.namespace, database)),
            bus: Bus::new(ledger.clone(), telemetry.clone(), config.redis_timeout * PURGE_TIMEOUTS),
            config,
            ledger,
            telemetry,
            state: watch::Sender::new(State::Connecting),
            bus_live: AtomicBool::new(false),
            backlog: Backlog::default(),
            wakes: Wakes::default(),
            chores: Chores::default(),
            advised: Mutex::default(),
            leases,
            releasing: CancellationToken::new(),
        }
    }

    /// Waits for the first attempt to connect, up to the Redis timeout. Returns whether it ended.
    pub async fn first_attempt(&self) -> bool {
        let ended = |state: &State| !matches!(state, State::Connecting);
        if ended(&self.state.borrow()) {
            return true;
        }
        tokio::time::timeout(self.config.redis_timeout, self.state.subscribe().wait_for(ended))
            .await
            .is_ok()
    }

    /// Waits until there is a connection, or there never will be one again.
    pub async fn ready(&self) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| matches!(state, State::Up(_) | State::Closed))
            .await;
    }

    /// The connection, if requests may use it. Note the ledger's position *before* asking: an
    /// invalidation that is queued later then ends whatever this link goes on to read.
    pub fn link(&self) -> Option<Arc<Link>> {
        self.state.borrow().link().filter(|_| !self.backlog.is_overdue())
    }

    /// Queues an invalidation that is already in the ledger. It goes on without the receiver.
    pub fn submit(&self, tags: &[Tag]) -> oneshot::Receiver<()> {
        self.backlog.add(tags)
    }

    /// Waits for what [`submit`](Self::submit) returned.
    pub async fn confirm(
        &self,
        tags: &[Tag],
        sent: oneshot::Receiver<()>,
    ) -> Result<(), InvalidateError> {
        // Until the breaker closes, what is being sent is a replay, and that can be long.
        let is_up = self.first_attempt().await && self.state.borrow().link().is_some();
        let answer = if is_up {
            tokio::time::timeout(self.config.redis_timeout * PURGE_TIMEOUTS, sent).await.ok()
        } else {
            sent.now_or_never()
        };
        match answer {
            Some(Ok(())) => return Ok(()),
            Some(Err(_)) => {}
            None => self.backlog.stall(),
        }
        // A read may have found the old entries while we tried.
        self.ledger.record(tags);
        Err(if matches!(*self.state.borrow(), State::Closed) {
            InvalidateError::SHUT_DOWN
        } else {
            InvalidateError::QUEUED
        })
    }

    /// The number of invalidations that Redis has not acknowledged.
    pub fn unsent(&self) -> usize {
        self.backlog.len()
    }

    /// Waits until there are none and, while Redis is there, until their entries have been swept.
    pub async fn flushed(&self) {
        self.backlog.emptied().await;
        if self.link().is_some() {
            self.chores.emptied().await;
        }
    }

    pub(super) fn advise(&self, mistake: Option<Mistake>) {
        if let Some(mistake) = mistake.filter(|&mistake| self.advised.lock().insert(mistake)) {
            tracing::warn!(cache = self.config.namespace, "{}", mistake.remedy(&self.names.prefix));
        }
    }

    /// Nobody knows which purges Redis has lost, so all that it holds is suspect.
    pub(super) fn heed(&self, history: History) {
        if history == History::Undone {
            tracing::warn!(
                cache = self.config.namespace,
                "Redis has lost writes, so the namespace is cleared"
            );
            self.backlog.add(&[Tag::NAMESPACE]);
        }
    }

    pub fn close(&self) {
        self.state.send_replace(State::Closed);
        self.backlog.stall();
    }

    pub fn health(&self) -> Health {
        let mut health = match &*self.state.borrow() {
            State::Connecting => Health::new(Connection::Connecting),
            State::Up(_) => Health {
                bus_live: self.bus_live.load(Relaxed),
                ..Health::new(Connection::Connected)
            },
            State::Down(cause) => Health {
                breaker_open: true,
                cause: Some(cause.clone()),
                ..Health::new(Connection::Disconnected)
            },
            State::Closed => Health::new(Connection::Closed),
        };
        if self.backlog.is_overdue() {
            health.queued_invalidations = self.backlog.len();
        }
        health
    }
}
