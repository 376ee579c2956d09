//! Keeps an instance connected: builds a connection, runs it until it fails, and builds another.
//!
//! While there is none the breaker is open, and each attempt to connect is its probe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio_util::task::AbortOnDropHandle;

use super::advice::Mistake;
use super::breaker::Breaker;
use super::heartbeat::Echo;
use super::link::{Link, RedisClock};
use super::reader::Gets;
use super::slots::Slots;
use super::state::{Fleet, State};
use crate::redis::{Connection, Endpoint, Fault, Messages};
use crate::tag::Tag;

/// An attempt to connect may take this many Redis timeouts, whatever hangs in it.
const ATTEMPT_TIMEOUTS: u32 = 16;

/// All that lives exactly as long as one connection.
struct Session {
    connection: Connection,
    link: Arc<Link>,
    reader: AbortOnDropHandle<Fault>,
    echo: Echo,
    messages: Messages,
}

impl Fleet {
    /// Runs until it is dropped.
    pub async fn supervise(&self, mut endpoint: Endpoint) {
        let mut breaker = Breaker::default();
        let patience = self.config.redis_timeout * ATTEMPT_TIMEOUTS;
        loop {
            let fault = match tokio::time::timeout(patience, self.connect(&mut endpoint)).await {
                Ok(Ok(session)) => self.run(session, &endpoint, &mut breaker).await,
                Ok(Err(fault)) => self.explain(fault),
                Err(_) => Fault::unreachable("connecting timed out"),
            };
            self.open_breaker(&endpoint.redact(fault));
            tokio::time::sleep(breaker.disconnected(rand::random())).await;
        }
    }

    async fn connect(&self, endpoint: &mut Endpoint) -> Result<Session, Fault> {
        let connection =
            Connection::open(endpoint, self.config.redis_timeout, self.telemetry.clone()).await?;
        let (client, names) = (connection.client.clone(), self.names.clone());
        let echo = Echo::new(names.new_echo_channel());

        // The two names are in different slots.
        let probe_keys = [Tag::NAMESPACE, Tag([1; 16])].map(|tag| names.token(tag));
        let (mixes_slots, info) =
            tokio::join!(client.mixes_slots(probe_keys), client.memory_info());
        self.advise(info.as_deref().and_then(Mistake::in_memory_info));
        let slots =
            if mixes_slots? && !client.is_clustered() { Slots::Mixed } else { Slots::Apart };

        let (gets, reader) = Gets::new(client.clone(), names.clone(), slots);
        let reader = AbortOnDropHandle::new(tokio::spawn(reader));
        let channels =
            vec![names.bus_channel.clone(), names.wake_channel.clone(), echo.channel.clone()];
        let link = Arc::new(Link { client, names, gets, slots, redis_clock: RedisClock::new() });

        let mut messages = connection.subscribe(channels).await?;
        let position = self.first_echo(&link, &echo, &mut messages).await;
        if position.is_err() {
            // A full Redis 8 refuses subscriptions. An instance that cannot hear can still purge.
            let _ = self.purge_pending(&link).await;
        }
        self.heed(self.bus.resume(position?));
        self.backlog.replay_recent();
        Ok(Session { connection, link, reader, echo, messages })
    }

    async fn run(&self, session: Session, endpoint: &Endpoint, breaker: &mut Breaker) -> Fault {
        let Session { mut connection, link, reader, echo, messages } = session;
        let serve = async {
            // Requests get the link only when Redis has all that this instance invalidated.
            if let Err(fault) = self.purge_pending(&link).await {
                return self.explain(fault);
            }
            self.close_breaker(link.clone());
            self.purge_continually(&link).await
        };
        tokio::select! {
            fault = connection.lost(endpoint, self.config.heartbeat) => fault,
            fault = self.listen(&echo, messages) => fault,
            fault = self.probe_continually(&link, &echo, breaker) => fault,
            fault = serve => fault,
            fault = self.chores.run(&link) => fault,
            fault = reader => fault.unwrap_or_else(|error| Fault::unreachable(error.to_string())),
        }
    }

    /// Gives any advice that a failed attempt to connect calls for.
    fn explain(&self, fault: Fault) -> Fault {
        self.advise(Mistake::behind(&fault));
        fault
    }

    fn close_breaker(&self, link: Arc<Link>) {
        self.bus_live.store(true, Relaxed);
        self.telemetry.connections.add(1);
        self.state.send_replace(State::Up(link));
        tracing::info!(cache = self.config.namespace, "connected to Redis");
    }

    fn open_breaker(&self, fault: &Fault) {
        let before = self.state.send_replace(State::Down(fault.to_string()));
        self.backlog.stall();
        if !matches!(before, State::Down(_)) {
            tracing::warn!(cache = self.config.namespace, %fault, "Redis is unavailable; serving from memory and the origin");
        }
    }
}
