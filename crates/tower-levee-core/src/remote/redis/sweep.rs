//! Freeing memory in Redis, in small steps. Nothing is served wrongly if this never runs: all that
//! it removes is invalid already and expires by itself.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::Client;
use super::reply::Reply;
use super::scripts::{PRUNE, SWEEP, number};
use crate::model::Token;
use crate::remote::Fault;
use crate::remote::format::HEAD_LEN;

const MOST_CHORES: usize = 10_000;
const SWEEP_STEP: usize = 128;
const PRUNE_STEP: i64 = 512;
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Chore {
    /// Unlink the entries in `list` that carry `token`.
    Sweep { list: Bytes, token: Token },
    /// Drop the expired members of a tag's set.
    Prune { set: Bytes },
}

/// The chores that are left to do. They outlive a connection.
#[derive(Default)]
pub(super) struct Sweeper {
    /// The order in which they take turns, and the same chores as a set.
    chores: Mutex<(VecDeque<Chore>, HashSet<Chore>)>,
    added: Notify,
    emptied: Notify,
}

impl Sweeper {
    pub fn add(&self, chore: Chore) {
        let (order, queued) = &mut *self.chores.lock();
        if order.len() < MOST_CHORES && queued.insert(chore.clone()) {
            order.push_back(chore);
            self.added.notify_one();
        }
    }

    /// Takes one step of each chore in turn, so that a large one holds up no other.
    pub async fn run(&self, client: &Client) -> Fault {
        loop {
            let Some(chore) = self.chores.lock().0.front().cloned() else {
                self.emptied.notify_waiters();
                self.added.notified().await;
                continue;
            };
            let has_more = match chore.step(client).await {
                Ok(has_more) => has_more,
                // A chore that Redis rejects is given up.
                Err(fault) if fault.was_answered() => false,
                Err(_) => {
                    tokio::time::sleep(RETRY).await;
                    true
                }
            };
            let (order, queued) = &mut *self.chores.lock();
            order.rotate_left(1);
            if !has_more {
                order.pop_back();
                queued.remove(&chore);
            }
        }
    }

    pub async fn idle(&self) {
        let emptied = self.emptied.notified();
        if !self.chores.lock().0.is_empty() {
            emptied.await;
        }
    }
}

impl Chore {
    /// Returns whether more steps are needed.
    async fn step(&self, client: &Client) -> Result<bool, Fault> {
        match self {
            Self::Prune { set } => {
                let pruned =
                    client.eval(&PRUNE, std::slice::from_ref(set), &[number(PRUNE_STEP)]).await?;
                Ok(pruned.into_integer()? == PRUNE_STEP)
            }
            Self::Sweep { list, token } => {
                let popped = client.call("ZPOPMIN", &[list.clone(), number(SWEEP_STEP)]).await?;
                // Members alternate with their scores.
                let entries: Vec<_> = popped
                    .into_list()?
                    .into_iter()
                    .step_by(2)
                    .filter_map(Reply::into_bytes)
                    .collect();
                let has_more = entries.len() == SWEEP_STEP;
                let args = &[token.to_vec().into(), number(HEAD_LEN - 1)];
                let sweep = |keys: Vec<Bytes>| async move {
                    client.eval(&SWEEP, &keys, args).await.map(|_| Vec::<()>::new())
                };
                client.per_slot(entries, Bytes::clone, sweep).await?;
                Ok(has_more)
            }
        }
    }
}
