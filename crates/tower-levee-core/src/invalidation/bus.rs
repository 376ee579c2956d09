//! The numbered announcements of a fleet, and noticing when one was missed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::watch;
use tokio::time::timeout;

use super::in_progress::PurgesInProgress;
use super::ledger::Ledger;
use crate::config::Config;
use crate::model::Tag;
use crate::remote::{Announcement, Position};
use crate::telemetry::{Counter, contain_panic};

/// Whether Redis still has all the purges that this instance has heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum History {
    Kept,
    /// A failover, or a restart from a snapshot, has undone some.
    Lost,
}

pub(crate) struct Bus {
    /// Every announcement up to here is in the ledger, by its tags or as a gap.
    heard: watch::Sender<Option<Position>>,
    /// This instance numbers its batches of purges from here. It is random, so others' are far away.
    first_batch: u64,
    /// How many of those batches Redis has carried out.
    completed_batches: AtomicU64,
    in_progress: PurgesInProgress,
    ledger: Arc<Ledger>,
    config: Arc<Config>,
}

impl Bus {
    pub fn new(ledger: Arc<Ledger>, config: Arc<Config>) -> Self {
        Self {
            heard: watch::Sender::new(None),
            first_batch: config.random.draw(),
            completed_batches: AtomicU64::new(0),
            in_progress: PurgesInProgress::default(),
            ledger,
            config,
        }
    }

    /// The number of the batch that this instance is sending.
    pub fn current_batch(&self) -> u64 {
        self.first_batch.wrapping_add(self.completed_batches.load(SeqCst))
    }

    /// Redis has carried out the current batch. Until now a read could still find the old entries
    /// there, so the tags go into the ledger once more.
    pub fn complete_batch(&self, tags: &[Tag]) {
        self.ledger.record(tags);
        self.completed_batches.fetch_add(1, SeqCst);
    }

    pub fn heard(&self) -> Option<Position> {
        *self.heard.borrow()
    }

    pub fn hear(&self, position: Position, announcement: &Announcement) {
        self.heard.send_modify(|heard| {
            // Recording our own completed batch again would end the loads that began after it.
            let own_index = announcement.batch.wrapping_sub(self.first_batch);
            let is_recorded = own_index < self.completed_batches.load(SeqCst);
            if !heard.is_some_and(|heard| position.follows(heard)) {
                self.note_gap();
            } else if !is_recorded {
                self.ledger.record(&announcement.tags);
            }
            let now = self.config.clock.unmoved();
            self.in_progress.note(announcement, now, self.config.purge_timeout());
            *heard = Some(position);
        });
    }

    /// Whether a purge of one of `tags` is between its two announcements.
    pub fn is_purging(&self, tags: &[Tag]) -> bool {
        self.in_progress.has_any(tags, self.config.clock.unmoved())
    }

    /// Takes up the bus at `position` on a new connection.
    pub fn resume(&self, position: Position) -> History {
        let Some(before) = self.heard() else {
            // Entries loaded before the first subscription may have missed a purge, so drop them.
            self.ledger.record(&[Tag::NAMESPACE]);
            self.heard.send_replace(Some(position));
            return History::Kept;
        };
        self.skip_to(position);
        if position.has_reached(before) { History::Kept } else { History::Lost }
    }

    /// Returns once the ledger covers every announcement up to `counter`. `before` is what
    /// [`heard`](Self::heard) gave before the counter was read.
    pub async fn catch_up(&self, before: Option<Position>, counter: Position) -> History {
        let same_epoch = before.filter(|before| before.epoch == counter.epoch);
        if same_epoch.is_some_and(|before| !counter.has_reached(before)) {
            self.skip_to(counter);
            return History::Lost;
        }
        let arrived =
            |heard: &Option<Position>| heard.is_some_and(|heard| heard.has_reached(counter));
        if same_epoch.is_some() && !arrived(&self.heard()) {
            let mut heard = self.heard.subscribe();
            let _ = timeout(self.config.redis_timeout, heard.wait_for(arrived)).await;
        }
        if !arrived(&self.heard()) {
            self.skip_to(counter);
        }
        History::Kept
    }

    /// Announcements were missed, and any tag may be among them. So all of memory and all work in
    /// flight counts as purged.
    pub fn note_gap(&self) {
        self.ledger.record(&[Tag::NAMESPACE]);
        self.config.telemetry.add(Counter::Gaps, 1);
        contain_panic(|| tracing::debug!("a gap on the bus drops this instance's memory"));
    }

    fn skip_to(&self, position: Position) {
        self.heard.send_modify(|heard| {
            self.note_gap();
            *heard = Some(position);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TAG: Tag = Tag([1; 16]);

    fn at(epoch: u64, number: u64) -> Position {
        Position { epoch, number }
    }

    fn bus_at_five() -> Bus {
        let config = Config { redis_timeout: Duration::ZERO, ..Config::default() };
        let bus = Bus::new(Arc::new(Ledger::new()), Arc::new(config));
        assert_eq!(bus.resume(at(10, 5)), History::Kept);
        bus
    }

    fn purge(batch: u64) -> Announcement {
        Announcement { batch, is_first: false, tags: vec![TAG] }
    }

    #[test]
    fn the_next_number_ends_only_its_tags() {
        let bus = bus_at_five();
        let since = bus.ledger.position();
        bus.hear(at(10, 6), &purge(1));
        assert!(bus.ledger.has_any_since(&[TAG], since));
        assert!(!bus.ledger.has_any_since(&[Tag::NAMESPACE], since));
    }

    #[test]
    fn an_own_announcement_counts_until_its_batch_is_complete() {
        let bus = bus_at_five();
        let (batch, since) = (bus.current_batch(), bus.ledger.position());
        bus.hear(at(10, 6), &purge(batch));
        assert!(bus.ledger.has_any_since(&[TAG], since));

        bus.complete_batch(&[TAG]);
        let since = bus.ledger.position();
        bus.hear(at(10, 7), &purge(batch));
        assert!(!bus.ledger.has_any_since(&[TAG], since));
    }

    #[test]
    fn anything_but_the_next_number_is_a_gap() {
        for position in [at(10, 7), at(10, 5), at(10, 0), at(11, 6)] {
            let bus = bus_at_five();
            let since = bus.ledger.position();
            bus.hear(position, &purge(bus.current_batch()));
            assert!(bus.ledger.has_any_since(&[Tag::NAMESPACE], since), "{position:?}");
        }
    }

    #[tokio::test]
    async fn a_counter_that_cannot_be_reached_is_a_gap() {
        for (counter, history, gaps) in [
            (at(10, 5), History::Kept, 0),
            (at(10, 6), History::Kept, 1),
            (at(11, 5), History::Kept, 1),
            (at(10, 4), History::Lost, 1),
        ] {
            let bus = bus_at_five();
            assert_eq!(bus.catch_up(bus.heard(), counter).await, history);
            assert_eq!((bus.config.telemetry.stats().gaps, bus.heard()), (gaps, Some(counter)));
        }
    }

    #[test]
    fn a_reconnect_tells_whether_redis_lost_purges() {
        assert_eq!(bus_at_five().resume(at(10, 9)), History::Kept);
        assert_eq!(bus_at_five().resume(at(10, 4)), History::Lost);
        assert_eq!(bus_at_five().resume(at(11, 9)), History::Lost);
    }
}
