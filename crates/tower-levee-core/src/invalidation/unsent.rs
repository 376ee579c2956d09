//! Purges on their way to Redis, and those that may have to be sent again.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::model::Tag;

/// Past this many distinct tags, a list turns into clearing the namespace.
const MOST_TAGS: usize = 100_000;

/// An invalidation is replayed on every reconnect, until the instance has been connected for this
/// long since. A replay does not start the window again, or a connection that keeps breaking would
/// repeat its purges for ever.
const REPLAY_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Unsent {
    lists: Mutex<Lists>,
    /// A caller has been told that its invalidation is queued. Until that is sent, Redis has data
    /// which this instance must not read.
    overdue: AtomicBool,
    added: Notify,
    sent: Notify,
}

#[derive(Default)]
struct Lists {
    pending: BTreeSet<Tag>,
    waiters: Vec<oneshot::Sender<()>>,
    /// The number of tags in the batch that is being sent.
    sending: usize,
    /// The last attempt failed and no other has begun, so callers need not wait.
    stalled: bool,
    /// How long the instance has been connected, in all.
    uptime: Duration,
    /// The uptime at which each tag was last invalidated.
    recent: HashMap<Tag, Duration>,
}

/// Tags that are being sent. Dropping this before it is [`sent`](Self::sent) queues them again.
pub(crate) struct Batch<'a> {
    unsent: &'a Unsent,
    tags: Vec<Tag>,
    waiters: Vec<oneshot::Sender<()>>,
}

impl Unsent {
    /// The receiver gets a value once Redis has the tags, or an error if they stay queued.
    pub fn add(&self, tags: &[Tag]) -> oneshot::Receiver<()> {
        let (waiter, sent) = oneshot::channel();
        let mut lists = self.lists.lock();
        lists.enqueue(tags.iter().copied());
        lists.remember(tags);
        if lists.stalled {
            self.overdue.store(true, SeqCst);
        } else {
            lists.waiters.push(waiter);
        }
        self.added.notify_one();
        sent
    }

    /// Takes all that is pending. One batch is out at a time, and what comes meanwhile makes the
    /// next one, so a service that writes a lot sends few, large announcements.
    pub fn take(&self) -> Option<Batch<'_>> {
        let mut lists = self.lists.lock();
        lists.stalled = false;
        lists.sending = lists.pending.len();
        let tags: Vec<_> = std::mem::take(&mut lists.pending).into_iter().collect();
        (!tags.is_empty()).then(|| Batch {
            unsent: self,
            tags,
            waiters: std::mem::take(&mut lists.waiters),
        })
    }

    pub async fn added(&self) {
        self.added.notified().await;
    }

    /// Tells every caller who waits that Redis cannot be reached.
    pub fn stall(&self) {
        let mut lists = self.lists.lock();
        lists.stalled = true;
        if !lists.pending.is_empty() || lists.sending > 0 {
            self.overdue.store(true, SeqCst);
        }
        lists.waiters.clear();
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue.load(SeqCst)
    }

    /// The number of tags that Redis has not got yet.
    pub fn len(&self) -> usize {
        let lists = self.lists.lock();
        lists.pending.len() + lists.sending
    }

    pub async fn emptied(&self) {
        loop {
            let sent = self.sent.notified();
            if self.len() == 0 {
                return;
            }
            sent.await;
        }
    }

    /// Queues the recent invalidations again, since a new connection may lead to a server that
    /// never had them.
    pub fn replay_recent(&self) {
        let mut lists = self.lists.lock();
        let recent: Vec<_> = lists.recent.keys().copied().collect();
        lists.enqueue(recent.into_iter());
    }

    /// The connection has worked for `time` more. The window does not run during an outage.
    pub fn age(&self, time: Duration) {
        let Lists { uptime, recent, .. } = &mut *self.lists.lock();
        *uptime += time;
        recent.retain(|_, added| *uptime < *added + REPLAY_WINDOW);
    }
}

impl Lists {
    fn remember(&mut self, tags: &[Tag]) {
        self.recent.extend(tags.iter().map(|&tag| (tag, self.uptime)));
        if self.recent.len() > MOST_TAGS {
            self.recent = HashMap::from_iter([(Tag::NAMESPACE, self.uptime)]);
        }
    }

    fn enqueue(&mut self, tags: impl Iterator<Item = Tag>) {
        self.pending.extend(tags);
        let clears_all_anyway = self.stalled && self.pending.contains(&Tag::NAMESPACE);
        if self.pending.len() > MOST_TAGS || clears_all_anyway {
            self.pending = BTreeSet::from_iter([Tag::NAMESPACE]);
        }
    }
}

impl Batch<'_> {
    pub fn tags(&self) -> &[Tag] {
        &self.tags
    }

    /// Redis has the tags, so their callers are told.
    pub fn sent(mut self) {
        let mut lists = self.unsent.lists.lock();
        lists.sending = 0;
        self.tags.clear();
        if !lists.stalled || lists.pending.is_empty() {
            self.unsent.overdue.store(false, SeqCst);
        }
        for waiter in self.waiters.drain(..) {
            let _ = waiter.send(());
        }
        self.unsent.sent.notify_waiters();
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if !self.tags.is_empty() {
            let mut lists = self.unsent.lists.lock();
            lists.sending = 0;
            lists.enqueue(self.tags.drain(..));
            drop(lists);
            self.unsent.stall();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(range: std::ops::Range<usize>) -> Vec<Tag> {
        range.map(|n| Tag((n as u128 + 1).to_le_bytes())).collect()
    }

    #[test]
    fn a_failed_batch_is_queued_and_bars_reads_until_it_is_sent() {
        let unsent = Unsent::default();
        let mut sent = unsent.add(&tags(0..2));
        drop(unsent.take());
        assert_eq!(sent.try_recv(), Err(oneshot::error::TryRecvError::Closed));
        let batch = unsent.take().unwrap();
        assert!(unsent.is_overdue());
        assert_eq!(batch.tags.len(), 2);
        batch.sent();
        assert!(!unsent.is_overdue());
    }

    #[test]
    fn too_many_tags_turn_into_clearing_the_namespace() {
        let unsent = Unsent::default();
        unsent.add(&tags(0..MOST_TAGS));
        assert_eq!(unsent.len(), MOST_TAGS);
        unsent.add(&tags(MOST_TAGS..MOST_TAGS + 1));
        assert_eq!(unsent.take().unwrap().tags, [Tag::NAMESPACE]);
    }

    #[test]
    fn only_recent_invalidations_are_replayed_however_often_the_connection_breaks() {
        let unsent = Unsent::default();
        for tags in [tags(0..1), tags(1..2)] {
            unsent.add(&tags);
            unsent.replay_recent();
            unsent.take().unwrap().sent();
            unsent.age(REPLAY_WINDOW / 2);
        }
        unsent.replay_recent();
        assert_eq!(unsent.take().unwrap().tags, tags(1..2));
    }
}
