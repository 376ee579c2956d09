//! The numbered announcements of a fleet, and noticing when one was missed.
//!
//! A message is `<epoch> <number> <sender> <tag>...`, all in hex but the number. A `+` after the
//! sender marks the first of two. Every release must read it, because purges cross a rolling deploy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use super::underway::Underway;
use crate::ledger::Ledger;
use crate::tag::Tag;
use crate::telemetry::Telemetry;

/// A value of the bus counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    epoch: u64,
    number: u64,
}

impl Position {
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::from_words(&mut str::from_utf8(text).ok()?.split(' '))
    }

    fn from_words<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        Some(Self {
            epoch: u64::from_str_radix(words.next()?, 16).ok()?,
            number: words.next()?.parse().ok()?,
        })
    }

    fn has_reached(self, other: Self) -> bool {
        self.epoch == other.epoch && self.number >= other.number
    }

    fn follows(self, other: Self) -> bool {
        self.epoch == other.epoch && self.number.checked_sub(1) == Some(other.number)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Announcement {
    pub position: Position,
    pub sender: u64,
    /// The tokens are still to be unlinked, and the same tags will then be announced again.
    is_first: bool,
    tags: Vec<Tag>,
}

impl Announcement {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(message).ok()?.split(' ');
        let position = Position::from_words(&mut words)?;
        let sender = words.next()?;
        let is_first = sender.ends_with('+');
        let sender = u64::from_str_radix(sender.trim_end_matches('+'), 16).ok()?;
        let tags =
            words.map(|word| hex::FromHex::from_hex(word).ok().map(Tag)).collect::<Option<_>>()?;
        Some(Self { position, sender, is_first, tags })
    }

    /// A message without its position, which Redis adds.
    pub fn body(sender: u64, is_first: bool, tags: &[Tag]) -> Bytes {
        let mark = if is_first { "+" } else { "" };
        let words = std::iter::once(format!("{sender:x}{mark}"))
            .chain(tags.iter().map(|tag| hex::encode(tag.0)));
        words.collect::<Vec<_>>().join(" ").into()
    }
}

/// Whether Redis still has all the purges that this instance has heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum History {
    Kept,
    /// A failover, or a restart from a snapshot, has undone some.
    Undone,
}

pub(super) struct Bus {
    /// This instance signs its batches of announcements with this number and those after it.
    first_sender: u64,
    /// How many of those batches are complete and in the ledger.
    completed: AtomicU64,
    pub underway: Underway,
    heard: watch::Sender<Option<Position>>,
    ledger: Arc<Ledger>,
    telemetry: Arc<Telemetry>,
}

impl Bus {
    /// `patience` is the longest that a purge can take and still succeed.
    pub fn new(ledger: Arc<Ledger>, telemetry: Arc<Telemetry>, patience: Duration) -> Self {
        let (first_sender, completed) = (rand::random(), AtomicU64::new(0));
        Self {
            first_sender,
            completed,
            underway: Underway::new(patience),
            heard: watch::Sender::new(None),
            ledger,
            telemetry,
        }
    }

    /// The signature of the batch that this instance is sending.
    pub fn sender(&self) -> u64 {
        self.first_sender.wrapping_add(self.completed.load(SeqCst))
    }

    /// Redis has carried out that batch. Until now a read could still find the old entries.
    pub fn complete(&self, tags: &[Tag]) {
        self.ledger.record(tags);
        self.completed.fetch_add(1, SeqCst);
    }

    /// Every announcement up to here is in the ledger, by its tags or as a gap.
    pub fn heard(&self) -> Option<Position> {
        *self.heard.borrow()
    }

    pub fn hear(&self, message: &[u8]) {
        let Some(Announcement { position, sender, is_first, tags }) = Announcement::parse(message)
        else {
            return self.gap();
        };
        self.heard.send_modify(|heard| {
            if !heard.is_some_and(|heard| position.follows(heard)) {
                self.gap();
            } else if sender.wrapping_sub(self.first_sender) >= self.completed.load(SeqCst) {
                // A completed batch of ours is left out: it would end loads that began after it.
                self.ledger.record(&tags);
            }
            self.underway.note(sender, &tags, is_first);
            *heard = Some(position);
        });
    }

    /// Takes up the bus at `position` on a new connection.
    pub fn resume(&self, position: Position) -> History {
        let before = self.heard();
        match before {
            Some(_) => self.skip_to(position),
            None => {
                // Nothing was missed, but whatever was loaded so far was loaded deaf.
                self.ledger.record(&[Tag::NAMESPACE]);
                self.heard.send_replace(Some(position));
            }
        }
        if before.is_none_or(|before| position.has_reached(before)) {
            History::Kept
        } else {
            History::Undone
        }
    }

    /// Returns once the ledger covers every announcement up to `counter`. `before` is what
    /// [`heard`](Self::heard) gave before the counter was read.
    pub async fn catch_up(
        &self,
        before: Option<Position>,
        counter: Position,
        timeout: Duration,
    ) -> History {
        let same_epoch = before.filter(|before| before.epoch == counter.epoch);
        if same_epoch.is_some_and(|before| !counter.has_reached(before)) {
            self.skip_to(counter);
            return History::Undone;
        }
        let arrived =
            |heard: &Option<Position>| heard.is_some_and(|heard| heard.has_reached(counter));
        if same_epoch.is_some() && !arrived(&self.heard()) {
            let _ = tokio::time::timeout(timeout, self.heard.subscribe().wait_for(arrived)).await;
        }
        if !arrived(&self.heard()) {
            self.skip_to(counter);
        }
        History::Kept
    }

    /// Any tag may have been purged unheard, so all of memory and all work in flight ends.
    pub fn gap(&self) {
        tracing::debug!("a gap on the bus drops this instance's memory");
        self.telemetry.gaps.add(1);
        self.ledger.record(&[Tag::NAMESPACE]);
    }

    fn skip_to(&self, position: Position) {
        self.heard.send_modify(|heard| {
            self.gap();
            *heard = Some(position);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAG: Tag = Tag([1; 16]);

    fn at(epoch: u64, number: u64) -> Position {
        Position { epoch, number }
    }

    fn bus_at_five() -> Bus {
        let bus =
            Bus::new(Arc::new(Ledger::new()), Arc::new(Telemetry::new("test")), Duration::ZERO);
        assert_eq!(bus.resume(at(10, 5)), History::Kept);
        bus
    }

    fn message(position: &str, sender: u64) -> Vec<u8> {
        [position.as_bytes(), b" ", &Announcement::body(sender, false, &[TAG])].concat()
    }

    #[test]
    fn the_next_number_ends_only_its_tags() {
        let bus = bus_at_five();
        let since = bus.ledger.position();
        bus.hear(&message("a 6", 1));
        assert!(bus.ledger.names_any(&[TAG], since));
        assert!(!bus.ledger.names_any(&[Tag::NAMESPACE], since));
    }

    #[test]
    fn an_own_announcement_counts_until_its_batch_is_complete() {
        let bus = bus_at_five();
        let (sender, since) = (bus.sender(), bus.ledger.position());
        bus.hear(&message("a 6", sender));
        assert!(bus.ledger.names_any(&[TAG], since));

        bus.complete(&[TAG]);
        let since = bus.ledger.position();
        bus.hear(&message("a 7", sender));
        assert!(!bus.ledger.names_any(&[TAG], since));
    }

    #[test]
    fn anything_but_the_next_number_is_a_gap() {
        for position in ["a 7", "a 5", "a 0", "b 6", "a x", ""] {
            let bus = bus_at_five();
            let since = bus.ledger.position();
            bus.hear(&message(position, bus.sender()));
            assert!(bus.ledger.names_any(&[Tag::NAMESPACE], since), "{position}");
        }
    }

    #[tokio::test]
    async fn a_counter_that_cannot_be_reached_is_a_gap() {
        for (counter, history, gaps) in [
            (at(10, 5), History::Kept, 0),
            (at(10, 6), History::Kept, 1),
            (at(11, 5), History::Kept, 1),
            (at(10, 4), History::Undone, 1),
        ] {
            let bus = bus_at_five();
            assert_eq!(bus.catch_up(bus.heard(), counter, Duration::ZERO).await, history);
            assert_eq!((bus.telemetry.gaps.get(), bus.heard()), (gaps, Some(counter)));
        }
    }

    #[test]
    fn a_reconnect_tells_whether_redis_lost_purges() {
        assert_eq!(bus_at_five().resume(at(10, 9)), History::Kept);
        assert_eq!(bus_at_five().resume(at(10, 4)), History::Undone);
        assert_eq!(bus_at_five().resume(at(11, 9)), History::Undone);
    }
}
