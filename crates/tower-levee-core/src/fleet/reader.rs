//! Joins the reads that are wanted at one moment into one `MGET`.
//!
//! What a read costs, in fred and in Redis, depends on the number of commands far more than on the
//! number of keys.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};

use super::slots::Slots;
use crate::redis::{Client, Fault, Reply};

const MOST_PER_BATCH: usize = 128;
const MOST_BATCHES: usize = 32;

pub(super) type Keys = SmallVec<[Bytes; 2]>;
pub(super) type Values = SmallVec<[Option<Bytes>; 3]>;

/// A wish for the namespace's token and then the values of `keys`. It is dropped if that fails.
pub(super) struct Get {
    pub keys: Keys,
    pub reply: oneshot::Sender<Values>,
}

pub(super) struct Reader {
    pub client: Arc<Client>,
    pub slots: Slots,
    pub namespace_token: Bytes,
}

impl Reader {
    pub async fn run(self, mut gets: mpsc::UnboundedReceiver<Get>) -> Fault {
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
                    if !batches.is_empty() {
                        // Under load, the tasks that are ready to run have more to ask for.
                        tokio::task::yield_now().await;
                        batch.extend(std::iter::from_fn(|| gets.try_recv().ok()).take(MOST_PER_BATCH - count));
                    }
                    batches.push(self.answer(batch));
                }
            }
        }
    }

    /// Returns whether Redis answered.
    async fn answer(&self, mut batch: Vec<Get>) -> bool {
        let namespace = vec![self.namespace_token.clone()];
        if self.slots == Slots::Apart {
            // Separately, so that a slot in trouble fails only the reads that need it.
            let each = join_all(batch.iter().map(|get| self.mget(get.keys.to_vec())));
            let (Ok(namespace), each) = tokio::join!(self.mget(namespace), each) else {
                return false;
            };
            for (get, values) in batch.into_iter().zip(each) {
                if let Ok(values) = values {
                    let _ = get.reply.send(
                        namespace.iter().cloned().chain(values).map(Reply::into_bytes).collect(),
                    );
                }
            }
            return true;
        }
        let mut keys = namespace;
        keys.extend(batch.iter_mut().flat_map(|get| get.keys.iter_mut().map(std::mem::take)));
        let Ok(values) = self.mget(keys).await else {
            return false;
        };
        let mut values = values.into_iter().map(Reply::into_bytes);
        let namespace = values.next().flatten();
        for get in batch {
            let own = values.by_ref().take(get.keys.len());
            let _ = get.reply.send(std::iter::once(namespace.clone()).chain(own).collect());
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
