//! Freeing memory in Redis, in small steps. Nothing is served wrongly if this never runs: all that
//! it removes is invalid already and expires by itself.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::format::HEAD_LEN;
use super::link::Link;
use super::scripts::{PRUNE, SWEEP, number};
use crate::redis::{Fault, Reply};
use crate::tag::Tag;

const MOST_CHORES: usize = 10_000;
const SWEEP_STEP: usize = 128;
const PRUNE_STEP: i64 = 512;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Chore {
    /// Unlink the entries in `list` that carry `token`.
    Sweep { list: Bytes, token: Bytes },
    /// Drop the expired members of a tag's set.
    Prune(Tag),
}

#[derive(Default)]
pub(super) struct Chores {
    queue: Mutex<(VecDeque<Chore>, HashSet<Chore>)>,
    added: Notify,
    idle: Notify,
}

impl Chores {
    pub fn add(&self, chore: Chore) {
        let (order, queued) = &mut *self.queue.lock();
        if order.len() < MOST_CHORES && queued.insert(chore.clone()) {
            order.push_back(chore);
            self.added.notify_one();
        }
    }

    /// Takes one step of each chore in turn, so that a large one holds up no other.
    pub async fn run(&self, link: &Link) -> Fault {
        loop {
            let Some(chore) = self.next() else {
                self.idle.notify_waiters();
                self.added.notified().await;
                continue;
            };
            // A chore outlives a connection, but one that Redis rejects is given up.
            self.add(chore.clone());
            match chore.step(link).await {
                Ok(Step::More) => {}
                Err(fault) if !fault.was_answered() => {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await
                }
                Ok(Step::Done) | Err(_) => drop(self.queue.lock().1.remove(&chore)),
            }
        }
    }

    pub async fn emptied(&self) {
        let idle = self.idle.notified();
        if !self.queue.lock().1.is_empty() {
            idle.await;
        }
    }

    fn next(&self) -> Option<Chore> {
        let (order, queued) = &mut *self.queue.lock();
        std::iter::from_fn(|| order.pop_front()).find(|chore| queued.remove(chore))
    }
}

enum Step {
    More,
    Done,
}

impl Chore {
    async fn step(&self, link: &Link) -> Result<Step, Fault> {
        let more = match self {
            Self::Prune(tag) => {
                let pruned = link
                    .client
                    .eval(&PRUNE, &[link.names.set(*tag)], &[number(PRUNE_STEP)])
                    .await?;
                pruned.into_integer()? == PRUNE_STEP
            }
            Self::Sweep { list, token } => {
                let Reply::Array(popped) =
                    link.client.call("ZPOPMIN", &[list.clone(), number(SWEEP_STEP)]).await?
                else {
                    return Err(Fault::unexpected());
                };
                // Members alternate with their scores.
                let entries: Vec<_> =
                    popped.into_iter().step_by(2).filter_map(Reply::into_bytes).collect();
                let (count, args) = (entries.len(), &[token.clone(), number(HEAD_LEN - 1)]);
                let sweep = |keys: Vec<Bytes>| async move {
                    link.client.eval(&SWEEP, &keys, args).await.map(|_| vec![()])
                };
                link.slots.each(entries, Bytes::clone, sweep).await?;
                count == SWEEP_STEP
            }
        };
        Ok(if more { Step::More } else { Step::Done })
    }
}
