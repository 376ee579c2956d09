//! Joins the reads that are wanted at one moment into one `MGET`.
//!
//! What a read costs, in fred and in Redis, depends on the number of commands far more than on the
//! number of keys. A read that finds the connection idle goes out at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use smallvec::SmallVec;
use tokio::sync::{Notify, mpsc, oneshot};

use super::names::{KeyName, Names};
use super::slots::Slots;
use crate::entry::Tags;
use crate::redis::{Client, Fault, Reply};
use crate::tag::Tag;

/// With this many reads a batch leaves, so that Redis works on it while the next one is made.
const FULL_BATCH: usize = 32;
const MOST_PER_BATCH: usize = 128;
const MOST_BATCHES: usize = 32;
const MOST_WAITING: usize = 1 << 16;

/// The tokens of the tags, then the entry if it was asked for.
pub(super) type Values = SmallVec<[Option<Bytes>; 3]>;

/// It is dropped if it fails.
struct Get {
    /// The first is the namespace, which a batch asks for once.
    tags: Tags,
    entry: Option<KeyName>,
    asked: Instant,
    reply: oneshot::Sender<Values>,
}

#[derive(Default)]
struct Gauge {
    waiting: AtomicUsize,
    full: Notify,
}

/// Where reads are handed in.
pub(super) struct Gets {
    queue: mpsc::Sender<Get>,
    gauge: Arc<Gauge>,
}

struct Reader {
    client: Arc<Client>,
    names: Arc<Names>,
    slots: Slots,
}

impl Gets {
    /// The future does the reading, for as long as it runs.
    pub fn new(
        client: Arc<Client>,
        names: Arc<Names>,
        slots: Slots,
    ) -> (Self, impl Future<Output = Fault>) {
        let (queue, wanted) = mpsc::channel(MOST_WAITING);
        let gauge = Arc::<Gauge>::default();
        (Self { queue, gauge: gauge.clone() }, Reader { client, names, slots }.run(wanted, gauge))
    }

    pub fn get(&self, tags: &[Tag], entry: Option<KeyName>) -> oneshot::Receiver<Values> {
        let (reply, values) = oneshot::channel();
        let _ = self.queue.try_send(Get {
            tags: Tags::from_slice(tags),
            entry,
            asked: Instant::now(),
            reply,
        });
        if self.gauge.waiting.fetch_add(1, Relaxed) + 1 == FULL_BATCH {
            self.gauge.full.notify_one();
        }
        values
    }
}

impl Get {
    fn key_count(&self) -> usize {
        self.tags.len() - 1 + usize::from(self.entry.is_some())
    }

    /// Its keys but the namespace's. Their names are cut from `buffer`.
    fn keys(&self, names: &Names, buffer: &mut BytesMut, keys: &mut Vec<Bytes>) {
        keys.extend(self.tags[1..].iter().map(|&tag| names.token_in(buffer, tag)));
        keys.extend(self.entry.map(|entry| names.entry_in(buffer, entry)));
    }
}

impl Reader {
    async fn run(self, mut gets: mpsc::Receiver<Get>, gauge: Arc<Gauge>) -> Fault {
        let mut batches = FuturesUnordered::new();
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                biased;
                Some(answered) = batches.next() => {
                    // Those behind a failed batch have waited long enough.
                    let answered: bool = answered;
                    while !answered && gets.try_recv().is_ok() {}
                }
                count = gets.recv_many(&mut batch, MOST_PER_BATCH), if batches.len() < MOST_BATCHES => {
                    if count == 0 {
                        return Fault::unreachable("the link is gone");
                    }
                    if !batches.is_empty() && count < FULL_BATCH {
                        // Under load, the tasks that are ready to run have more to ask for.
                        tokio::select! {
                            biased;
                            () = gauge.full.notified() => {}
                            () = tokio::task::yield_now() => {}
                        }
                        batch.extend(std::iter::from_fn(|| gets.try_recv().ok()).take(MOST_PER_BATCH - count));
                    }
                    gauge.waiting.store(0, Relaxed);
                    batches.push(self.answer(batch));
                }
            }
        }
    }

    /// Returns whether Redis answered.
    async fn answer(&self, mut batch: Vec<Get>) -> bool {
        // A slow Redis fails no command, so the time in the queue has to count too.
        let now = Instant::now();
        batch.retain(|get| {
            now.duration_since(get.asked) < self.client.timeout && !get.reply.is_closed()
        });
        if batch.is_empty() {
            return true;
        }
        let count = 1 + batch.iter().map(Get::key_count).sum::<usize>();
        let mut buffer = self.names.buffer(count);
        let mut keys = Vec::with_capacity(count);
        keys.push(self.names.token_in(&mut buffer, Tag::NAMESPACE));
        for get in &batch {
            get.keys(&self.names, &mut buffer, &mut keys);
        }
        if self.slots == Slots::Apart {
            return Box::pin(self.answer_apart(batch, keys)).await;
        }
        let Ok(values) = self.mget(keys).await else { return false };
        let mut values = values.into_iter();
        let namespace = values.next().and_then(Reply::into_bytes);
        for get in batch {
            let own = values.by_ref().take(get.key_count());
            reply(get, &namespace, own);
        }
        true
    }

    /// Asks for each read by itself, so that a slot in trouble fails only those that need it.
    async fn answer_apart(&self, batch: Vec<Get>, keys: Vec<Bytes>) -> bool {
        let mut keys = keys.into_iter();
        let mut mget = |count| self.mget(keys.by_ref().take(count).collect());
        let namespace = mget(1);
        let each = join_all(batch.iter().map(Get::key_count).map(mget));
        let (Ok(namespace), each) = tokio::join!(namespace, each) else { return false };
        let namespace = namespace.into_iter().next().and_then(Reply::into_bytes);
        for (get, values) in batch.into_iter().zip(each) {
            if let Ok(values) = values {
                reply(get, &namespace, values.into_iter());
            }
        }
        true
    }

    async fn mget(&self, keys: Vec<Bytes>) -> Result<Vec<Reply>, Fault> {
        // Unlike GET, MGET takes a key of the wrong type for a missing one.
        let mget = |keys: Vec<Bytes>| async move {
            self.client.call("MGET", &keys).await?.into_array(keys.len())
        };
        self.slots.each(keys, Bytes::clone, mget).await
    }
}

fn reply(get: Get, namespace: &Option<Bytes>, own: impl Iterator<Item = Reply>) {
    let _ = get
        .reply
        .send(std::iter::once(namespace.clone()).chain(own.map(Reply::into_bytes)).collect());
}
