//! Joins the reads that are wanted at one moment into one `MGET`.
//!
//! What a read costs, in fred and in Redis, depends on the number of commands far more than on the
//! number of keys. A read that finds the connection idle goes out at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Notify, mpsc, oneshot};

use super::client::Client;
use super::names::Names;
use super::reply::Reply;
use crate::model::{KeyName, Tag, Tags};
use crate::remote::{Fault, Fetched, TagTokens};
use crate::runtime::Time;

/// With this many reads a batch leaves, so that Redis works on it while the next one is made.
const FULL_BATCH: usize = 32;
const MOST_PER_BATCH: usize = 128;
const MOST_BATCHES: usize = 32;
const MOST_WAITING: usize = 1 << 16;

/// Where reads are handed in.
pub(super) struct Reader {
    queue: mpsc::Sender<Read>,
    batcher: Arc<Batcher>,
}

/// A read that fails is dropped.
struct Read {
    /// The first is the namespace, which a batch asks for once.
    tags: Tags,
    entry: Option<KeyName>,
    deadline: Time,
    reply: oneshot::Sender<Fetched>,
}

struct Batcher {
    client: Arc<Client>,
    names: Arc<Names>,
    /// The reads handed in since the last batch left.
    waiting: AtomicUsize,
    full: Notify,
}

impl Reader {
    /// The future does the reading, for as long as it runs.
    pub fn new(client: Arc<Client>, names: Arc<Names>) -> (Self, impl Future<Output = ()>) {
        let (queue, reads) = mpsc::channel(MOST_WAITING);
        let batcher = Arc::new(Batcher { client, names, waiting: 0.into(), full: Notify::new() });
        (Self { queue, batcher: batcher.clone() }, async move { batcher.run(reads).await })
    }

    pub fn get(&self, tags: &[Tag], entry: Option<KeyName>) -> oneshot::Receiver<Fetched> {
        let (reply, fetched) = oneshot::channel();
        let config = self.batcher.client.config();
        let deadline = config.clock.unmoved() + config.redis_timeout;
        let _ = self.queue.try_send(Read { tags: Tags::from_slice(tags), entry, deadline, reply });
        if self.batcher.waiting.fetch_add(1, Relaxed) + 1 == FULL_BATCH {
            self.batcher.full.notify_one();
        }
        fetched
    }
}

impl Read {
    /// The keys that it needs besides the namespace's token.
    fn key_count(&self) -> usize {
        self.tags.len() - 1 + usize::from(self.entry.is_some())
    }

    /// Takes the values of those keys from `values`.
    fn answer(self, namespace: &TagTokens, values: &mut impl Iterator<Item = Reply>) {
        let own_tokens = values.take(self.tags.len() - 1).map(Reply::into_tokens);
        let tokens = std::iter::once(namespace.clone()).chain(own_tokens).collect();
        let entry = self.entry.and_then(|_| values.next()?.into_bytes());
        let _ = self.reply.send(Fetched { tokens, entry });
    }
}

impl Batcher {
    async fn run(&self, mut reads: mpsc::Receiver<Read>) {
        let mut batches = FuturesUnordered::new();
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                biased;
                Some(answered) = batches.next() => {
                    // Those behind a failed batch have waited long enough.
                    while Result::is_err(&answered) && reads.try_recv().is_ok() {}
                }
                count = reads.recv_many(&mut batch, MOST_PER_BATCH), if batches.len() < MOST_BATCHES => {
                    if count == 0 {
                        return;
                    }
                    if !batches.is_empty() && count < FULL_BATCH {
                        // Under load, the tasks that are ready to run have more to ask for.
                        tokio::select! {
                            biased;
                            () = self.full.notified() => {}
                            () = tokio::task::yield_now() => {}
                        }
                        let more = std::iter::from_fn(|| reads.try_recv().ok());
                        batch.extend(more.take(MOST_PER_BATCH - count));
                    }
                    self.waiting.store(0, Relaxed);
                    batches.push(self.answer(batch));
                }
            }
        }
    }

    async fn answer(&self, mut batch: Vec<Read>) -> Result<(), Fault> {
        // A Redis that is merely slow fails no command, so the time in the queue has to count too.
        let now = self.client.config().clock.unmoved();
        batch.retain(|read| now < read.deadline && !read.reply.is_closed());
        if batch.is_empty() {
            return Ok(());
        }
        let count = 1 + batch.iter().map(Read::key_count).sum::<usize>();
        let mut buffer = self.names.buffer(count);
        let mut keys = Vec::with_capacity(count);
        keys.push(self.names.token_in(&mut buffer, Tag::NAMESPACE));
        for read in &batch {
            keys.extend(read.tags[1..].iter().map(|&tag| self.names.token_in(&mut buffer, tag)));
            keys.extend(read.entry.map(|entry| self.names.entry_in(&mut buffer, entry)));
        }
        if self.client.is_sharded() {
            return Box::pin(self.answer_each(batch, keys)).await;
        }
        let mut values = self.mget(keys).await?.into_iter();
        let namespace = values.next().map(Reply::into_tokens).unwrap_or_default();
        batch.into_iter().for_each(|read| read.answer(&namespace, &mut values));
        Ok(())
    }

    /// Asks for each read by itself, so that a slot in trouble fails only those that need it.
    async fn answer_each(&self, batch: Vec<Read>, keys: Vec<Bytes>) -> Result<(), Fault> {
        let mut keys = keys.into_iter();
        let mut mget = |count| self.mget(keys.by_ref().take(count).collect());
        let namespace = mget(1);
        let each = join_all(batch.iter().map(Read::key_count).map(mget));
        let (namespace, each) = tokio::join!(namespace, each);
        let namespace = namespace?.pop().map(Reply::into_tokens).unwrap_or_default();
        for (read, values) in batch.into_iter().zip(each) {
            if let Ok(values) = values {
                read.answer(&namespace, &mut values.into_iter());
            }
        }
        Ok(())
    }

    async fn mget(&self, keys: Vec<Bytes>) -> Result<Vec<Reply>, Fault> {
        // Unlike GET, MGET takes a key of the wrong type for a missing one.
        let mget = |keys: Vec<Bytes>| async move {
            self.client.call("MGET", &keys).await?.into_array(keys.len())
        };
        self.client.per_slot(keys, Bytes::clone, mget).await
    }
}
