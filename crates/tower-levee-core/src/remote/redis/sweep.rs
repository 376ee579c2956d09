//! Freeing memory in Redis, in small steps. Nothing is served wrongly if this never runs: all that
//! it removes is invalid already and expires by itself.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::Client;
use super::monitor::Work;
use super::names::Names;
use super::reply::Reply;
use super::scripts::{PRUNE, SWEEP, number};
use super::stub::LARGEST_INLINE;
use crate::config::Config;
use crate::model::Token;
use crate::remote::Fault;
use crate::remote::format::HEAD_LEN;

const MOST_CHORES: usize = 10_000;
const SWEEP_STEP: usize = 96;
const PRUNE_STEP: i64 = 512;
const TRIM_STEP: i64 = 128;
const RETRY: Duration = Duration::from_millis(100);

/// A smaller set is not worth trimming.
const SMALL_SET: i64 = 16;

/// How many members are added to sets, on average, between two trims. The fewest applies while trims
/// find evicted entries, so a Redis that evicts nothing is seldom asked.
const FEWEST_PER_TRIM: u32 = 16;
const MOST_PER_TRIM: u32 = 512;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Chore {
    /// Unlink the entries in `list` that carry `token`.
    Sweep { list: Bytes, token: Token },
    /// Drop the expired members of a tag's set.
    Prune { set: Bytes },
    /// Drop those whose entries Redis has evicted. It does not say which, so this takes samples.
    Trim { set: Bytes },
}

/// The chores that are left to do. They outlive a connection.
#[derive(Default)]
pub(super) struct Sweeper {
    /// The order in which they take turns, and the same chores as a set.
    chores: Mutex<(VecDeque<Chore>, HashSet<Chore>)>,
    added: Notify,
    emptied: Notify,
    trims: Mutex<Trims>,
}

struct Trims {
    members_per_trim: u32,
    members_left: u32,
}

impl Default for Trims {
    fn default() -> Self {
        Self { members_per_trim: MOST_PER_TRIM, members_left: MOST_PER_TRIM }
    }
}

impl Sweeper {
    pub fn add(&self, chore: Chore) {
        let (order, queued) = &mut *self.chores.lock();
        if order.len() < MOST_CHORES && queued.insert(chore.clone()) {
            order.push_back(chore);
            self.added.notify_one();
        }
    }

    /// A set has got a member. Now and then it is trimmed, so the sets that grow most are trimmed most.
    pub fn note_growth(&self, set: impl FnOnce() -> Bytes, config: &Config) {
        let mut trims = self.trims.lock();
        trims.members_left -= 1;
        if trims.members_left == 0 {
            // At a fixed interval, it could be the same one of an entry's tags each time.
            trims.members_left = 1 + config.random.draw::<u32>() % (2 * trims.members_per_trim);
            self.add(Chore::Trim { set: set() });
        }
    }

    /// Takes one step of each chore in turn, so that a large one holds up no other.
    pub async fn run(&self, client: &Client, names: &Names) -> Fault {
        loop {
            let Some(chore) = self.chores.lock().0.front().cloned() else {
                self.emptied.notify_waiters();
                self.added.notified().await;
                continue;
            };
            let has_more = match self.step(&chore, client, names).await {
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

    /// Returns whether more steps are needed.
    async fn step(&self, chore: &Chore, client: &Client, names: &Names) -> Result<bool, Fault> {
        match chore {
            Chore::Sweep { list, token } => sweep(client, names, list, token).await,
            Chore::Prune { set } => Ok(prune(client, set, Vec::new()).await? == PRUNE_STEP),
            Chore::Trim { set } => self.trim(client, names, set).await,
        }
    }

    async fn trim(&self, client: &Client, names: &Names, set: &Bytes) -> Result<bool, Fault> {
        let all = [set.clone(), "-inf".into(), "+inf".into()];
        let size = client.call(Work::Chore, "ZCOUNT", &all).await?.into_integer()?;
        if size < SMALL_SET {
            return Ok(false);
        }
        // The oldest entries are the first to be evicted, but hot ones can fill the start of a set.
        let anywhere = (size > TRIM_STEP).then(|| (client.nonce() % size as u64) as i64);
        for start in [0].into_iter().chain(anywhere) {
            let dropped = drop_evicted(client, names, set, start).await?;
            if dropped >= size.min(TRIM_STEP) / 8 {
                let mut trims = self.trims.lock();
                trims.members_per_trim = FEWEST_PER_TRIM;
                trims.members_left = trims.members_left.min(2 * FEWEST_PER_TRIM);
                return Ok(true);
            }
        }
        let mut trims = self.trims.lock();
        trims.members_per_trim = (2 * trims.members_per_trim).min(MOST_PER_TRIM);
        Ok(false)
    }
}

async fn sweep(client: &Client, names: &Names, list: &Bytes, token: &Token) -> Result<bool, Fault> {
    let popped = client.call(Work::Chore, "ZPOPMIN", &[list.clone(), number(SWEEP_STEP)]).await?;
    // Members alternate with their scores.
    let entries: Vec<_> =
        popped.into_list()?.into_iter().step_by(2).filter_map(Reply::into_bytes).collect();
    let has_more = entries.len() == SWEEP_STEP;
    let args = &[token.to_vec().into(), number(HEAD_LEN - 1), number(LARGEST_INLINE - 1)];
    let sweep = |entries: Vec<Bytes>| async move {
        let keys: Vec<_> = entries.iter().flat_map(|it| [it.clone(), names.body_of(it)]).collect();
        client.eval(&SWEEP, &keys, args).await.map(|_| Vec::<()>::new())
    };
    client.per_slot(entries, Bytes::clone, sweep).await?;
    Ok(has_more)
}

/// Looks at the members of `set` from the rank `start` on. Returns how many it has dropped.
async fn drop_evicted(
    client: &Client,
    names: &Names,
    set: &Bytes,
    start: i64,
) -> Result<i64, Fault> {
    let range = [set.clone(), number(start), number(start + TRIM_STEP - 1)];
    let members = client.call(Work::Chore, "ZRANGE", &range).await?.into_list()?;
    let if_evicted = |entry: Bytes| async move {
        // An entry is listed before it is written, while its load has the lease. Unlike a read,
        // EXISTS does not keep an entry from being evicted.
        let keys = [entry.clone(), names.lease_of(&entry)];
        let found = client.call(Work::Chore, "EXISTS", &keys).await?.into_integer()?;
        Ok::<_, Fault>((found == 0).then_some(entry))
    };
    let evicted = try_join_all(members.into_iter().filter_map(Reply::into_bytes).map(if_evicted));
    let evicted: Vec<_> = evicted.await?.into_iter().flatten().collect();
    if evicted.is_empty() { Ok(0) } else { prune(client, set, evicted).await }
}

/// Drops `members` and expired ones from `set`. Returns how many that were.
async fn prune(client: &Client, set: &Bytes, mut members: Vec<Bytes>) -> Result<i64, Fault> {
    members.insert(0, number(PRUNE_STEP));
    client.eval(&PRUNE, std::slice::from_ref(set), &members).await?.into_integer()
}
