//! Keeps an instance in its fleet: connects, listens to the bus, proves with heartbeats that it can
//! hear, and connects again when that fails.
//!
//! While there is no session the breaker is open, and each attempt to connect is its probe.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::purges::Purges;
use crate::config::Config;
use crate::remote::{Breaker, Connection, Connector, Fault, Link, Message, Position, Session};

/// An attempt to connect may take this many Redis timeouts, whatever hangs in it.
const ATTEMPT_TIMEOUTS: u32 = 16;

/// However many commands fail, heartbeats are at least this far apart.
const LEAST_INTERVAL: Duration = Duration::from_millis(20);

type Messages = BoxStream<'static, Message>;

pub(crate) struct Membership {
    connector: Box<dyn Connector>,
    link: Arc<Link>,
    purges: Arc<Purges>,
    config: Arc<Config>,
}

impl Membership {
    pub fn new(connector: Box<dyn Connector>, purges: Arc<Purges>, config: Arc<Config>) -> Self {
        Self { connector, link: purges.link().clone(), purges, config }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        if self.link.session().is_some() {
            self.open_breaker(Fault::unreachable("a background task panicked"));
        }
        let mut breaker = Breaker::default();
        loop {
            let Err(fault) = self.connect_and_serve(&mut breaker).await;
            self.open_breaker(fault);
            sleep(breaker.disconnected(self.config.random.draw())).await;
        }
    }

    fn open_breaker(&self, fault: Fault) {
        self.purges.unsent().stall();
        self.link.set_down(self.connector.explain(fault));
    }

    async fn connect_and_serve(&self, breaker: &mut Breaker) -> Result<Infallible, Fault> {
        let patience = self.config.redis_timeout * ATTEMPT_TIMEOUTS;
        let attempt = async {
            let Connection { remote, mut messages, driver } = self.connector.connect().await?;
            let session = Arc::new(Session::new(remote, self.config.clock.clone()));
            let position = self.first_echo(&session, &mut messages).await;
            if position.is_err() {
                // A full Redis 8 refuses subscriptions. An instance that cannot hear can still purge.
                let _ = self.purges.send_pending(&session).await;
            }
            self.purges.resume(position?);
            Ok::<_, Fault>((session, messages, driver))
        };
        let timed_out = |_| Fault::unreachable("connecting timed out");
        let (session, messages, driver) = timeout(patience, attempt).await.map_err(timed_out)??;

        let last_echo = watch::Sender::new(0);
        Err(tokio::select! {
            biased;
            fault = driver => fault,
            fault = self.send_purges(&session) => fault,
            fault = self.listen(&session, messages, &last_echo) => fault,
            fault = self.beat_continually(&session, &last_echo, breaker) => fault,
        })
    }

    /// Waits for the first echo. It is in line with the announcements, so the position that it
    /// carries is the one from which this connection hears them all.
    async fn first_echo(
        &self,
        session: &Session,
        messages: &mut Messages,
    ) -> Result<Position, Fault> {
        let mut echoes = messages.filter_map(|message| match message {
            Message::Echo(position, _) => std::future::ready(Some(position)),
            _ => std::future::ready(None),
        });
        // Redis does not say when a subscription has begun, so the first heartbeats may go unheard.
        let mut patience = Duration::from_millis(2);
        while patience <= self.config.redis_timeout.max(LEAST_INTERVAL) * 2 {
            session.heartbeat(0).await?;
            if let Ok(position) = timeout(patience, echoes.next()).await {
                return position.ok_or_else(Fault::silent);
            }
            patience *= 3;
        }
        Err(Fault::silent())
    }

    /// Requests get the session only when Redis has all that this instance has purged.
    async fn send_purges(&self, session: &Arc<Session>) -> Fault {
        if let Err(fault) = self.purges.send_pending(session).await {
            return fault;
        }
        self.link.set_up(session.clone());
        self.purges.send_continually(session).await
    }

    async fn listen(
        &self,
        session: &Session,
        mut messages: Messages,
        last_echo: &watch::Sender<u64>,
    ) -> Fault {
        let bus = self.purges.bus();
        while let Some(message) = messages.next().await {
            match message {
                Message::Announcement(position, announcement) => bus.hear(position, &announcement),
                Message::Garbled => bus.note_gap(),
                Message::LoadEnded(key, outcome) => session.wake_lease_waiter(key, outcome),
                Message::Echo(_, number) => _ = last_echo.send_replace(number),
            }
        }
        Fault::unreachable("the subscription ended")
    }

    /// Sends a heartbeat at each interval and after each failed command, until the breaker opens.
    async fn beat_continually(
        &self,
        session: &Session,
        last_echo: &watch::Sender<u64>,
        breaker: &mut Breaker,
    ) -> Fault {
        let mut number = 0;
        let mut pause = self.config.heartbeat;
        let mut proven_at = self.config.clock.now();
        loop {
            let trouble = async { tokio::join!(session.trouble(), sleep(LEAST_INTERVAL)) };
            let _ = timeout(pause, trouble).await;
            number += 1;
            let probed = tokio::try_join!(self.beat(session, last_echo, number), session.ping());
            self.link.set_bus_live(probed.is_ok());
            pause = match probed {
                Ok(_) => {
                    breaker.succeeded();
                    let now = self.config.clock.now();
                    self.purges.unsent().age(now - std::mem::replace(&mut proven_at, now));
                    self.config.heartbeat
                }
                Err(fault) if breaker.failed() => return fault,
                Err(_) => LEAST_INTERVAL,
            };
        }
    }

    /// Catches up with the bus, and fails unless this heartbeat's echo comes back.
    async fn beat(
        &self,
        session: &Session,
        last_echo: &watch::Sender<u64>,
        number: u64,
    ) -> Result<(), Fault> {
        let before = self.purges.bus().heard();
        let counter = session.heartbeat(number).await?;
        let echoed = async {
            let mut last_echo = last_echo.subscribe();
            let echo = last_echo.wait_for(|&last| last >= number);
            let missing = |_| Fault::unreachable("a heartbeat did not come back over the bus");
            timeout(self.config.redis_timeout, echo).await.map(drop).map_err(missing)
        };
        tokio::join!(self.purges.catch_up_to(before, counter), echoed).1
    }
}
