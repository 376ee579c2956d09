//! Whether an instance is connected, across one session after another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::session::Session;
use crate::config::Config;
use crate::telemetry::{Connection, Counter, Health, contain_panic};

pub(crate) struct Link {
    state: watch::Sender<State>,
    bus_live: AtomicBool,
    config: Arc<Config>,
}

enum State {
    NotConfigured,
    Connecting,
    Up(Arc<Session>),
    /// The breaker is open, for this cause.
    Down(String),
    Closed,
}

impl Link {
    pub fn new(has_redis: bool, config: Arc<Config>) -> Self {
        let state = if has_redis { State::Connecting } else { State::NotConfigured };
        Self { state: watch::Sender::new(state), bus_live: AtomicBool::new(false), config }
    }

    pub fn is_configured(&self) -> bool {
        !matches!(*self.state.borrow(), State::NotConfigured)
    }

    pub fn is_closed(&self) -> bool {
        matches!(*self.state.borrow(), State::Closed)
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        match &*self.state.borrow() {
            State::Up(session) => Some(session.clone()),
            _ => None,
        }
    }

    /// Waits for the first attempt to connect, up to the Redis timeout. Returns whether it ended.
    pub async fn first_attempt(&self) -> bool {
        match *self.state.borrow() {
            State::Connecting => {}
            ref state => return !matches!(state, State::NotConfigured),
        }
        let mut state = self.state.subscribe();
        let ended = state.wait_for(|state| !matches!(state, State::Connecting));
        timeout(self.config.redis_timeout, ended).await.is_ok()
    }

    /// Waits until there is a session, or there never will be one.
    pub async fn ready(&self) {
        let is_settled = |state: &State| !matches!(state, State::Connecting | State::Down(_));
        let _ = self.state.subscribe().wait_for(is_settled).await;
    }

    pub async fn session_within(&self, wait: Duration) -> Option<Arc<Session>> {
        timeout(wait, self.ready()).await.ok()?;
        self.session()
    }

    pub fn set_up(&self, session: Arc<Session>) {
        self.set_bus_live(true);
        self.config.telemetry.add(Counter::Connections, 1);
        self.state.send_replace(State::Up(session));
        contain_panic(|| tracing::info!(cache = self.config.namespace, "connected to Redis"));
    }

    pub fn set_down(&self, fault: String) {
        if !matches!(self.state.send_replace(State::Down(fault.clone())), State::Down(_)) {
            let cache = &self.config.namespace;
            tracing::warn!(cache, %fault, "Redis is unavailable; serving from memory and the origin");
        }
    }

    pub fn set_bus_live(&self, is_live: bool) {
        self.bus_live.store(is_live, Relaxed);
    }

    pub fn close(&self) {
        if self.is_configured() {
            self.state.send_replace(State::Closed);
        }
    }

    pub fn health(&self, queued_invalidations: usize) -> Health {
        let (connection, cause) = match &*self.state.borrow() {
            State::NotConfigured => (Connection::NotConfigured, None),
            State::Connecting => (Connection::Connecting, None),
            State::Up(_) => (Connection::Connected, None),
            State::Down(cause) => (Connection::Disconnected, Some(cause.clone())),
            State::Closed => (Connection::Closed, None),
        };
        let bus_live = connection == Connection::Connected && self.bus_live.load(Relaxed);
        Health { connection, breaker_open: cause.is_some(), bus_live, queued_invalidations, cause }
    }
}
