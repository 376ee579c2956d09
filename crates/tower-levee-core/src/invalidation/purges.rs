//! A purge's way from its caller to Redis.
//!
//! On one server, a single step removes the tokens and announces that. On a cluster there are
//! three: announce, remove, announce again. The first announcement stops a load that takes a new
//! token just after the removal. The second reaches an instance that read the old entry just
//! before it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;

use super::bus::{Bus, History};
use super::ledger::Ledger;
use super::unsent::Unsent;
use crate::api::InvalidateError;
use crate::config::Config;
use crate::model::Tag;
use crate::remote::{Announcement, Fault, Link, Position, Session};
use crate::telemetry::Counter;

/// Few enough to keep one script under a millisecond.
const TAGS_PER_ANNOUNCEMENT: usize = 128;

/// Several go out together, so that a long replay does not take a round trip for each.
const ANNOUNCEMENTS_AT_ONCE: usize = 8;

const RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Purges {
    unsent: Unsent,
    bus: Bus,
    ledger: Arc<Ledger>,
    link: Arc<Link>,
    config: Arc<Config>,
}

impl Purges {
    pub fn new(ledger: Arc<Ledger>, link: Arc<Link>, config: Arc<Config>) -> Self {
        let bus = Bus::new(ledger.clone(), config.clone());
        Self { unsent: Unsent::default(), bus, ledger, link, config }
    }

    /// Purges `tags` on this instance and queues them for the fleet, both at once. The future only
    /// tells how it went, and may be dropped.
    pub fn submit(
        self: &Arc<Self>,
        tags: Vec<Tag>,
    ) -> impl Future<Output = Result<(), InvalidateError>> + use<> {
        self.config.telemetry.add(Counter::Invalidations, tags.len() as u64);
        self.ledger.record(&tags);
        let sent = (self.link.is_configured() && !tags.is_empty()).then(|| self.unsent.add(&tags));
        let purges = self.clone();
        async move {
            let Some(sent) = sent else { return Ok(()) };
            if purges.wait_until_sent(sent).await {
                return Ok(());
            }
            // While we tried, a read may have found the old entries in Redis.
            purges.ledger.record(&tags);
            Err(InvalidateError::new(!purges.link.is_closed()))
        }
    }

    /// Returns false if the purge stays queued.
    async fn wait_until_sent(&self, sent: oneshot::Receiver<()>) -> bool {
        // Without a session, the sender is at best busy with a replay, and that can be long.
        let is_connected = self.link.first_attempt().await && self.link.session().is_some();
        let answer = if is_connected {
            tokio::time::timeout(self.config.purge_timeout(), sent).await.ok()
        } else {
            sent.now_or_never()
        };
        if answer.is_none() {
            self.unsent.stall();
        }
        answer == Some(Ok(()))
    }

    /// Sends purges as they come. It is the heartbeat that decides when a session is beyond use.
    pub(super) async fn send_continually(&self, session: &Session) -> Fault {
        loop {
            match self.send_pending(session).await {
                Ok(()) => self.unsent.added().await,
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    pub(super) async fn send_pending(&self, session: &Session) -> Result<(), Fault> {
        let Some(batch) = self.unsent.take() else { return Ok(()) };
        for wave in batch.tags().chunks(TAGS_PER_ANNOUNCEMENT * ANNOUNCEMENTS_AT_ONCE) {
            let chunks = wave.chunks(TAGS_PER_ANNOUNCEMENT);
            try_join_all(chunks.map(|tags| self.send(session, tags))).await?;
        }
        self.bus.complete_batch(batch.tags());
        batch.sent();
        Ok(())
    }

    async fn send(&self, session: &Session, tags: &[Tag]) -> Result<(), Fault> {
        let batch = self.bus.current_batch();
        let last = Announcement { batch, is_first: false, tags: tags.to_vec() };
        if !session.is_sharded() {
            return session.send(|remote| remote.purge(tags, Some(&last))).await;
        }
        let first = Announcement { is_first: true, ..last.clone() };
        session.send(|remote| remote.purge(&[], Some(&first))).await?;
        session.send(|remote| remote.purge(tags, None)).await?;
        session.send(|remote| remote.purge(&[], Some(&last))).await
    }

    /// The session, if requests may use it. They may not while Redis still has data that a caller
    /// was told is purged here.
    ///
    /// Note the ledger's position *before* asking. A purge that is queued later then ends whatever
    /// the session goes on to read.
    pub fn usable_session(&self) -> Option<Arc<Session>> {
        self.link.session().filter(|_| !self.unsent.is_overdue())
    }

    /// Returns once the ledger covers every announcement made so far.
    pub async fn catch_up(&self, session: &Session) -> Result<(), Fault> {
        let before = self.bus.heard();
        self.catch_up_to(before, session.counter().await?).await;
        Ok(())
    }

    pub(super) async fn catch_up_to(&self, before: Option<Position>, counter: Position) {
        self.clear_if_history_lost(self.bus.catch_up(before, counter).await);
    }

    /// Takes up the bus on a new connection, which may lead to a server that lacks recent purges.
    pub(super) fn resume(&self, position: Position) {
        self.clear_if_history_lost(self.bus.resume(position));
        self.unsent.replay_recent();
    }

    /// Nobody knows which purges Redis has lost, so all that it holds is suspect.
    fn clear_if_history_lost(&self, history: History) {
        if history == History::Lost {
            self.unsent.add(&[Tag::NAMESPACE]);
            let cache = &self.config.namespace;
            tracing::warn!(cache, "Redis has lost writes, so the namespace is cleared");
        }
    }

    /// Waits until Redis has every purge and, while it is reachable, has freed their entries.
    pub async fn flushed(&self) {
        self.unsent.emptied().await;
        if let Some(session) = self.usable_session() {
            session.swept().await;
        }
    }

    pub(super) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    pub fn unsent(&self) -> &Unsent {
        &self.unsent
    }
}
