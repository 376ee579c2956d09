//! Joins the reads that are wanted at one moment into one `MGET`.
//!
//! What a read costs, in fred and in Redis, depends on the number of commands far more than on the
//! number of keys. A read that finds no other under way is sent by its own task. A large value
//! comes as a stub, which the caller follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, mpsc, oneshot};

use super::bulk::PIECE;
use super::client::Client;
use super::monitor::Work;
use super::names::Names;
use super::reply::Reply;
use super::scripts::{READ, number};
use super::sizes::{Sizes, Sizing};
use super::stub::LARGEST_INLINE;
use super::window::Share;
use super::wire;
use crate::remote::{Ask, Fault, Fetched, Position, TagTokens};
use crate::runtime::Time;

/// With this many reads a batch leaves, so that Redis works on it while the next one is made.
const FULL_BATCH: usize = 32;
const MOST_PER_BATCH: usize = 128;
const MOST_BATCHES: usize = 32;
const MOST_WAITING: usize = 1 << 16;

/// tokio ends a yield when it has nothing else to run, but also every 61 tasks, which can be at once.
const MOST_YIELDS: usize = 2;

/// A batch has no more reads than are expected to bring this many bytes.
const BYTES_PER_BATCH: usize = 256 << 10;

/// About what a key's name takes on the wire.
const BYTES_PER_KEY: usize = 64;

/// Where reads are handed in.
pub(super) struct Reader {
    queue: mpsc::Sender<Read>,
    batcher: Arc<Batcher>,
    /// The single reads that have no answer yet.
    under_way: AtomicUsize,
}

/// Counts a read as ended when it is dropped.
struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// A read that fails is dropped.
struct Read {
    ask: Ask,
    deadline: Time,
    reply: oneshot::Sender<Fetched>,
}

struct Batcher {
    client: Arc<Client>,
    names: Arc<Names>,
    /// The reads handed in since the last batch left.
    waiting: AtomicUsize,
    full: Notify,
    sizes: Mutex<Sizes>,
}

impl Reader {
    /// The future does the reading, for as long as it runs.
    pub fn new(client: Arc<Client>, names: Arc<Names>) -> (Self, impl Future<Output = ()>) {
        let (queue, reads) = mpsc::channel(MOST_WAITING);
        let (waiting, full, sizes) = (0.into(), Notify::new(), Mutex::new(Sizes::new()));
        let batcher = Arc::new(Batcher { client, names, waiting, full, sizes });
        let reader = Self { queue, batcher: batcher.clone(), under_way: 0.into() };
        (reader, async move { batcher.run(reads).await })
    }

    /// `None` if the read fails.
    pub async fn get(&self, ask: &Ask) -> Option<Fetched> {
        let is_alone = self.under_way.fetch_add(1, Relaxed) == 0;
        let _under_way = UnderWay(&self.under_way);
        if is_alone && self.batcher.client.reads().in_flight() == 0 {
            return Box::pin(self.fetch_at_once(std::slice::from_ref(ask))).await.ok()?.pop()?;
        }
        self.enqueue(ask.clone()).await.ok()
    }

    fn enqueue(&self, ask: Ask) -> oneshot::Receiver<Fetched> {
        let (reply, fetched) = oneshot::channel();
        let config = self.batcher.client.config();
        let deadline = config.clock.unmoved() + config.redis_timeout;
        let _ = self.queue.try_send(Read { ask, deadline, reply });
        if self.batcher.waiting.fetch_add(1, Relaxed) + 1 == FULL_BATCH {
            self.batcher.full.notify_waiters();
        }
        fetched
    }

    /// The same for reads that come together already, and so need not queue.
    pub async fn get_many(&self, asks: &[Ask]) -> Vec<Option<Fetched>> {
        let fetch = |asks| async move {
            let fetched = self.fetch_at_once(asks).await;
            fetched.unwrap_or_else(|_| vec![None; asks.len()])
        };
        join_all(asks.chunks(self.batcher.most_per_batch()).map(fetch)).await.concat()
    }

    /// Sends a batch from the caller's own task.
    async fn fetch_at_once(&self, asks: &[Ask]) -> Result<Vec<Option<Fetched>>, Fault> {
        let share = self.batcher.wait_for_room(asks).await?;
        let (batcher, asks) = (self.batcher.clone(), asks.to_vec());
        self.batcher.client.keep_share(async move { batcher.fetch(&asks, share).await }).await
    }
}

/// The keys that a read needs besides the [`Common`] ones.
fn key_count(ask: &Ask) -> usize {
    ask.tags.len() - 1 + usize::from(ask.key.is_some())
}

fn entry_count(asks: &[Ask]) -> usize {
    asks.iter().filter(|ask| ask.key.is_some()).count()
}

fn names_len(asks: &[Ask]) -> usize {
    (Common::MOST_KEYS + asks.iter().map(key_count).sum::<usize>()) * BYTES_PER_KEY
}

/// What every read needs, and a batch asks for once.
struct Common {
    namespace: TagTokens,
    counter: Option<Position>,
}

impl Common {
    const MOST_KEYS: usize = 2;

    fn take(values: &mut impl Iterator<Item = Reply>) -> Self {
        let namespace = values.next().map(Reply::into_tokens).unwrap_or_default();
        let counter = values.next().and_then(|it| wire::parse_position(&it.into_bytes()?));
        Self { namespace, counter }
    }

    /// Adds the values of one read's own keys.
    fn with_own(&self, ask: &Ask, values: &mut impl Iterator<Item = Reply>) -> Fetched {
        let mut tokens = SmallVec::with_capacity(ask.tags.len());
        tokens.push(self.namespace.clone());
        values.take(ask.tags.len() - 1).for_each(|value| tokens.push(value.into_tokens()));
        let entry = ask.key.and_then(|_| values.next()?.into_bytes());
        Fetched { tokens, entry, counter: self.counter }
    }
}

impl Batcher {
    async fn run(&self, mut reads: mpsc::Receiver<Read>) {
        let mut batches = FuturesUnordered::new();
        loop {
            let mut batch = Vec::with_capacity(FULL_BATCH);
            let most = self.most_per_batch();
            tokio::select! {
                biased;
                Some(answered) = batches.next() => {
                    // Those behind a failed batch have waited long enough.
                    while Result::is_err(&answered) && reads.try_recv().is_ok() {}
                }
                count = reads.recv_many(&mut batch, most), if batches.len() < MOST_BATCHES => {
                    if count == 0 {
                        return;
                    }
                    self.gather(&mut batch, &mut reads, most).await;
                    self.waiting.store(0, Relaxed);
                    batches.push(self.answer(batch));
                }
            }
        }
    }

    /// Reads queue only under load, when the tasks that are ready to run have more to ask for. So this
    /// lets them run, until the batch is full or they add nothing.
    async fn gather(&self, batch: &mut Vec<Read>, reads: &mut mpsc::Receiver<Read>, most: usize) {
        for _ in 0..MOST_YIELDS {
            let count = batch.len();
            if count >= FULL_BATCH.min(most) {
                return;
            }
            tokio::select! {
                biased;
                () = self.full.notified() => {}
                () = tokio::task::yield_now() => {}
            }
            batch.extend(std::iter::from_fn(|| reads.try_recv().ok()).take(most - count));
            if batch.len() == count {
                return;
            }
        }
    }

    async fn answer(&self, mut batch: Vec<Read>) -> Result<(), Fault> {
        // A Redis that is merely slow fails no command, so the time in the queue has to count too.
        // It does not while the reads wait for bytes that are flowing.
        let (now, window) = (self.client.config().clock.unmoved(), self.client.reads());
        batch.retain(|read| (now < read.deadline || window.is_full()) && !read.reply.is_closed());
        if batch.is_empty() {
            return Ok(());
        }
        let (asks, replies): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|read| (read.ask, read.reply)).unzip();
        let share = self.wait_for_room(&asks).await?;
        for (fetched, reply) in self.fetch(&asks, share).await?.into_iter().zip(replies) {
            if let Some(fetched) = fetched {
                let _ = reply.send(fetched);
            }
        }
        Ok(())
    }

    fn most_per_batch(&self) -> usize {
        (BYTES_PER_BATCH / self.sizes.lock().expected().max(1)).min(MOST_PER_BATCH)
    }

    /// Waits until there is room for the reply to a batch.
    async fn wait_for_room(&self, asks: &[Ask]) -> Result<Share, Fault> {
        let expected = names_len(asks) + entry_count(asks) * self.sizes.lock().expected();
        let window = self.client.reads();
        window.while_flowing(window.enter(expected, 0)).await
    }

    async fn fetch(&self, asks: &[Ask], share: Share) -> Result<Vec<Option<Fetched>>, Fault> {
        let (keys, entries) = (self.keys_of(asks), entry_count(asks));
        let mut sizing = Sizing::begin(&self.sizes, entries);
        let fetched = if self.client.is_sharded() {
            Box::pin(self.fetch_each(asks, keys, sizing.bound().map(|bound| bound / entries)))
                .await?
        } else {
            let mut values = self.mget(keys, sizing.bound()).await?.into_iter();
            let common = Common::take(&mut values);
            asks.iter().map(|ask| Some(common.with_own(ask, &mut values))).collect()
        };
        for (_, fetched) in asks.iter().zip(&fetched).filter(|(ask, _)| ask.key.is_some()) {
            fetched
                .iter()
                .for_each(|fetched| sizing.add(fetched.entry.as_deref().unwrap_or_default()));
        }
        share.answered(names_len(asks) + sizing.bytes());
        Ok(fetched)
    }

    /// The common keys, and then those of each read.
    fn keys_of(&self, asks: &[Ask]) -> Vec<Bytes> {
        let count = asks.iter().map(key_count).sum::<usize>();
        let mut buffer = self.names.buffer(count);
        let mut keys = Vec::with_capacity(Common::MOST_KEYS + count);
        keys.push(self.names.namespace_token());
        keys.extend((!self.client.is_sharded()).then(|| self.names.counter()));
        for ask in asks {
            keys.extend(ask.tags[1..].iter().map(|&tag| self.names.token_in(&mut buffer, tag)));
            keys.extend(ask.key.map(|entry| self.names.entry_in(&mut buffer, entry)));
        }
        keys
    }

    /// Asks for each read by itself, so that a slot in trouble fails only those that need it.
    async fn fetch_each(
        &self,
        asks: &[Ask],
        keys: Vec<Bytes>,
        bound: Option<usize>,
    ) -> Result<Vec<Option<Fetched>>, Fault> {
        let mut keys = keys.into_iter();
        let mut mget = |count| self.mget(keys.by_ref().take(count).collect(), bound);
        let common = mget(1);
        let each = join_all(asks.iter().map(key_count).map(mget));
        let (common, each) = tokio::join!(common, each);
        let common = Common::take(&mut common?.into_iter());
        let take = |(ask, values): (_, Result<Vec<_>, _>)| {
            Some(common.with_own(ask, &mut values.ok()?.into_iter()))
        };
        Ok(asks.iter().zip(each).map(take).collect())
    }

    /// With a `bound`, the values of one command that come to more than that are stubs.
    async fn mget(&self, keys: Vec<Bytes>, bound: Option<usize>) -> Result<Vec<Reply>, Fault> {
        let mget = |keys: Vec<Bytes>| async move {
            let reply = match bound.filter(|_| keys.iter().any(|key| self.names.is_entry(key))) {
                Some(bound) => {
                    let args = [bound, LARGEST_INLINE, PIECE].map(number);
                    Box::pin(self.client.eval(&READ, &keys, &args)).await
                }
                // Unlike GET, MGET takes a key of the wrong type for a missing one.
                None => self.client.call(Work::Read, "MGET", &keys).await,
            };
            reply?.into_array(keys.len())
        };
        self.client.per_slot(keys, Bytes::clone, mget).await
    }
}
