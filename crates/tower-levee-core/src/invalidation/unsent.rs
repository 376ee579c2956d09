//! Purges on their way to Redis.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::awaited_acks::Progress;
use crate::model::{PurgeKind, Tag};

/// Past this many distinct tags, the queue turns into clearing the namespace.
const MOST_TAGS: usize = 100_000;

/// Tags, each with the strongest purge that has been asked for.
pub(super) type Tags = BTreeMap<Tag, PurgeKind>;

/// Gets the progress of its batch once Redis has that, or an error if the batch stays queued.
pub(super) type Sent = oneshot::Receiver<watch::Receiver<Progress>>;

#[derive(Default)]
pub(crate) struct Unsent {
    queue: Mutex<Queue>,
    /// A caller has been told that its purge is queued. Until that is sent, Redis has data which
    /// this instance must not read.
    overdue: AtomicBool,
    added: Notify,
    sent: Notify,
}

#[derive(Default)]
struct Queue {
    tags: Tags,
    callers: Vec<oneshot::Sender<watch::Receiver<Progress>>>,
    wants_acks: bool,
    /// The batch that is being sent.
    sending: Arc<Tags>,
    /// The last attempt failed and no other has begun, so callers need not wait.
    stalled: bool,
}

/// Tags that are being sent. Dropping this before it is [`sent`](Self::sent) queues them again.
pub(super) struct Batch<'a> {
    unsent: &'a Unsent,
    tags: Arc<Tags>,
    callers: Vec<oneshot::Sender<watch::Receiver<Progress>>>,
    wants_acks: bool,
}

impl Unsent {
    pub(super) fn add(
        &self,
        tags: impl IntoIterator<Item = (Tag, PurgeKind)>,
        wants_acks: bool,
    ) -> Sent {
        let (caller, sent) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.extend(tags);
        if queue.stalled {
            self.overdue.fetch_or(!queue.tags.is_empty(), SeqCst);
        } else {
            queue.callers.push(caller);
            queue.wants_acks |= wants_acks;
        }
        self.added.notify_one();
        sent
    }

    /// Takes all that is queued. One batch is out at a time, and what comes meanwhile makes the
    /// next one, so a service that writes a lot sends few, large announcements.
    pub(super) fn take(&self) -> Option<Batch<'_>> {
        let mut queue = self.queue.lock();
        let Queue { tags, callers, wants_acks, .. } = std::mem::take(&mut *queue);
        let tags = Arc::new(tags);
        queue.sending = tags.clone();
        (!tags.is_empty()).then(|| Batch { unsent: self, tags, callers, wants_acks })
    }

    pub async fn added(&self) {
        self.added.notified().await;
    }

    /// Tells every caller who waits that Redis cannot be reached.
    pub fn stall(&self) {
        let mut queue = self.queue.lock();
        queue.stalled = true;
        if !queue.tags.is_empty() || !queue.sending.is_empty() {
            self.overdue.store(true, SeqCst);
        }
        queue.callers.clear();
        queue.wants_acks = false;
    }

    /// Lets new callers wait again, because a new connection is expected at once.
    pub fn expect_connection(&self) {
        self.queue.lock().stalled = false;
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue.load(SeqCst)
    }

    /// While purges are overdue, the indexes of those `tags` that are among them.
    pub fn find_overdue(&self, tags: &[Tag]) -> Vec<usize> {
        if !self.is_overdue() {
            return Vec::new();
        }
        let queue = self.queue.lock();
        let is_unsent = |tag| queue.tags.contains_key(tag) || queue.sending.contains_key(tag);
        (0..tags.len()).filter(|&index| is_unsent(&tags[index])).collect()
    }

    /// The number of tags that Redis has not got yet.
    pub fn len(&self) -> usize {
        let queue = self.queue.lock();
        queue.tags.len() + queue.sending.len()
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
}

impl Queue {
    fn extend(&mut self, tags: impl IntoIterator<Item = (Tag, PurgeKind)>) {
        for (tag, kind) in tags {
            self.tags.entry(tag).and_modify(|queued| *queued = kind.min(*queued)).or_insert(kind);
        }
        let clears_all_anyway = self.stalled && self.tags.contains_key(&Tag::NAMESPACE);
        if self.tags.len() > MOST_TAGS || clears_all_anyway {
            self.tags = Tags::from([(Tag::NAMESPACE, PurgeKind::Remove)]);
        }
    }
}

impl Batch<'_> {
    pub fn tags(&self) -> &Tags {
        &self.tags
    }

    /// Whether a caller waits for the other members to acknowledge it.
    pub fn wants_acks(&self) -> bool {
        self.wants_acks
    }

    /// Redis has the tags, so their callers are told. Gives the tags, and the way to tell more.
    pub fn sent(mut self) -> (Tags, watch::Sender<Progress>) {
        let mut queue = self.unsent.queue.lock();
        queue.sending = Arc::default();
        if !queue.stalled || queue.tags.is_empty() {
            // A caller may have given up on this batch, but Redis has proved to be there.
            queue.stalled = false;
            self.unsent.overdue.store(false, SeqCst);
        }
        let progress = watch::Sender::new(Progress::Waiting);
        self.callers.drain(..).for_each(|caller| _ = caller.send(progress.subscribe()));
        self.unsent.sent.notify_waiters();
        (Arc::unwrap_or_clone(std::mem::take(&mut self.tags)), progress)
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if !self.tags.is_empty() {
            let mut queue = self.unsent.queue.lock();
            queue.sending = Arc::default();
            queue.extend(Arc::unwrap_or_clone(std::mem::take(&mut self.tags)));
            drop(queue);
            self.unsent.stall();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Time;

    fn tags(range: std::ops::Range<usize>, kind: PurgeKind) -> Tags {
        range.map(|n| (Tag((n as u128 + 1).to_le_bytes()), kind)).collect()
    }

    #[test]
    fn a_failed_batch_is_queued_and_bars_reads_until_it_is_sent() {
        let unsent = Unsent::default();
        let mut sent = unsent.add(tags(0..2, PurgeKind::Remove), true);
        drop(unsent.take());
        assert_eq!(sent.try_recv().unwrap_err(), oneshot::error::TryRecvError::Closed);
        let batch = unsent.take().unwrap();
        assert!(unsent.is_overdue());
        assert_eq!(batch.tags.len(), 2);
        batch.sent();
        assert!(!unsent.is_overdue());
    }

    #[test]
    fn too_many_tags_turn_into_clearing_the_namespace() {
        let unsent = Unsent::default();
        unsent.add(tags(0..MOST_TAGS, PurgeKind::Remove), false);
        assert_eq!(unsent.len(), MOST_TAGS);
        unsent.add(tags(MOST_TAGS..MOST_TAGS + 1, PurgeKind::Remove), false);
        assert_eq!(unsent.take().unwrap().tags(), &[(Tag::NAMESPACE, PurgeKind::Remove)].into());
    }

    #[test]
    fn of_two_purges_of_one_tag_the_stronger_is_sent() {
        let (early, late) = (PurgeKind::Expire(Time(1)), PurgeKind::Expire(Time(2)));
        for (first, second, sent) in
            [(late, early, early), (PurgeKind::Remove, early, PurgeKind::Remove)]
        {
            let unsent = Unsent::default();
            unsent.add(tags(0..1, first), false);
            unsent.add(tags(0..1, second), false);
            assert_eq!(unsent.take().unwrap().tags(), &tags(0..1, sent));
        }
    }
}
