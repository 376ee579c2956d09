//! Listening to the bus, and proving again and again that it can be heard.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::advice::{Mistake, SILENT};
use super::breaker::Breaker;
use super::bus::{Announcement, Position};
use super::link::Link;
use super::scripts::{HEARTBEAT, nonce};
use super::state::Fleet;
use crate::clock::Time;
use crate::redis::{Fault, Message, Messages, Reply};

/// However many commands fail, probes are at least this far apart.
const LEAST_INTERVAL: Duration = Duration::from_millis(20);

/// The channel on which one connection hears its own heartbeats.
pub(super) struct Echo {
    pub channel: String,
    /// The number of the last heartbeat heard.
    heard: watch::Sender<u64>,
}

impl Echo {
    pub fn new(channel: String) -> Self {
        Self { channel, heard: watch::Sender::new(0) }
    }
}

impl Fleet {
    /// Waits for the first echo. It is in line with the announcements, so the position that it
    /// carries is the one from which this connection hears them all.
    pub(super) async fn first_echo(
        &self,
        link: &Link,
        echo: &Echo,
        messages: &mut Messages,
    ) -> Result<Position, Fault> {
        let mut heard = std::pin::pin!(async {
            while let Some(message) = messages.next().await {
                if let Message::Published { channel, payload } = message
                    && channel == echo.channel
                {
                    return Announcement::parse(&payload).map(|echo| echo.position);
                }
            }
            None
        });
        // Redis does not say when a subscription has begun, so the first beats may go unheard.
        let mut patience = Duration::from_millis(2);
        while patience <= self.config.redis_timeout.max(LEAST_INTERVAL) * 2 {
            self.beat(link, echo, 0).await?;
            if let Ok(position) = timeout(patience, &mut heard).await {
                return position.ok_or_else(Fault::unexpected);
            }
            patience *= 3;
        }
        Err(Fault::unreachable(SILENT))
    }

    pub(super) async fn listen(&self, echo: &Echo, mut messages: Messages) -> Fault {
        while let Some(message) = messages.next().await {
            match message {
                Message::Published { channel, payload } if channel == self.names.bus_channel => {
                    self.bus.hear(&payload)
                }
                Message::Published { channel, payload } if channel == self.names.wake_channel => {
                    self.wakes.hear(&payload)
                }
                Message::Published { payload, .. } => {
                    if let Some(beat) = Announcement::parse(&payload) {
                        echo.heard.send_replace(beat.sender);
                    }
                }
                Message::Lagged => self.bus.gap(),
            }
        }
        Fault::unreachable("the subscription ended")
    }

    /// Probes at each heartbeat and after each failed command, until the breaker opens.
    pub(super) async fn probe_continually(
        &self,
        link: &Link,
        echo: &Echo,
        breaker: &mut Breaker,
    ) -> Fault {
        let (mut number, mut pause) = (0, self.config.heartbeat);
        let mut proven_until = self.config.clock.now();
        loop {
            let early =
                async { tokio::join!(link.client.trouble(), tokio::time::sleep(LEAST_INTERVAL)) };
            let _ = timeout(pause, early).await;
            self.advise(link.client.take_refusal().as_ref().and_then(Mistake::behind));
            number += 1;
            let probed =
                tokio::try_join!(self.probe_bus(link, echo, number), link.client.ping_cluster());
            self.bus_live.store(probed.is_ok(), Relaxed);
            pause = match probed {
                Ok(_) => {
                    breaker.succeeded();
                    let now = self.config.clock.now();
                    self.backlog.age(now - std::mem::replace(&mut proven_until, now));
                    self.config.heartbeat
                }
                Err(fault) if breaker.failed() => return fault,
                Err(_) => LEAST_INTERVAL,
            };
        }
    }

    async fn probe_bus(&self, link: &Link, echo: &Echo, number: u64) -> Result<(), Fault> {
        let before = self.bus.heard();
        let counter = self.beat(link, echo, number).await?;
        let patience = self.config.redis_timeout;
        let echoed = async {
            timeout(patience, echo.heard.subscribe().wait_for(|&heard| heard >= number))
                .await
                .is_ok()
        };
        let (history, echoed) = tokio::join!(self.bus.catch_up(before, counter, patience), echoed);
        self.heed(history);
        if echoed { Ok(()) } else { Err(Fault::unreachable(SILENT)) }
    }

    /// Sends an echo, sets the link's clock, and gives the bus counter.
    async fn beat(&self, link: &Link, echo: &Echo, number: u64) -> Result<Position, Fault> {
        let args =
            [nonce().into(), echo.channel.clone().into(), Announcement::body(number, false, &[])];
        let sent = self.config.clock.unmoved();
        let reply = link
            .client
            .eval(&HEARTBEAT, std::slice::from_ref(&self.names.counter), &args)
            .await?
            .into_array(2)?;
        let [Reply::Bytes(counter), Reply::Integer(micros)] = &reply[..] else {
            return Err(Fault::unexpected());
        };
        link.redis_clock.set(Time(micros.saturating_mul(1000)), sent, self.config.clock.unmoved());
        Position::parse(counter).ok_or_else(Fault::unexpected)
    }
}
