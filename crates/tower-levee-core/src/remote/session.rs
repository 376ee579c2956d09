//! One live connection as the engine uses it: whole entries, on this instance's clock.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::contract::{Change, Fence, Fetched, Remote, Step};
use super::fault::Fault;
use super::format::{self, Record, Stamp};
use super::message::{Outcome, Position};
use crate::model::{Entry, EntryMeta, Key, KeyName, Tag, Token, Tokens};
use crate::runtime::{AtomicTime, Clock, Time};

/// For a copy heavier than this, asking for the stamp alone is worth a command of its own.
const STAMP_FIRST_ABOVE: u32 = 8 << 10;

/// Tokens are set before their entry, and must still outlive it.
const TOKEN_SLACK: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    remote: Box<dyn Remote>,
    /// A key has one flight on an instance, and so at most one waiter here.
    lease_waiters: Mutex<HashMap<KeyName, oneshot::Sender<Outcome>>>,
    trouble: Notify,
    clock: Clock,
    /// The fleet's one clock is that of the server with the bus counter. A heartbeat finds how far
    /// it is ahead of ours only to within a round trip, so these are the two bounds. Each
    /// conversion takes the one that makes an entry older, and no entry outlives its TTL.
    least_offset: AtomicTime,
    most_offset: AtomicTime,
}

/// What Redis has under a key.
#[derive(Default)]
pub(crate) struct Reading {
    /// The stamp of whatever is there, usable or not.
    pub stamp: Stamp,
    /// It is the entry of which this instance has a copy, and its tokens still match.
    pub confirms_copy: bool,
    /// A token of this instance's copy is gone.
    pub copy_is_purged: bool,
    /// Another entry, whose tokens all match. Its `loaded_at` is on this instance's clock.
    pub record: Option<Record>,
}

impl Session {
    pub fn new(remote: Box<dyn Remote>, clock: Clock) -> Self {
        Self {
            remote,
            lease_waiters: Mutex::default(),
            trouble: Notify::new(),
            clock,
            least_offset: AtomicTime::new(Time(0)),
            most_offset: AtomicTime::new(Time(0)),
        }
    }

    /// Takes one step. If it fails for another cause than a full server, that is
    /// [`trouble`](Self::trouble).
    pub async fn send<'a, T>(
        &'a self,
        step: impl FnOnce(&'a dyn Remote) -> Step<'a, T>,
    ) -> Result<T, Fault> {
        let result = step(&*self.remote).await;
        if result.as_ref().is_err_and(|fault| !fault.has_code("OOM")) {
            self.trouble.notify_one();
        }
        result
    }

    /// Ends when the connection should be checked, because a step has failed since the last call.
    pub async fn trouble(&self) {
        self.trouble.notified().await;
    }

    /// Takes one round trip, and one more for an entry with tags that `copy` does not have.
    pub async fn read(&self, key: &Key, copy: Option<&Entry>) -> Result<Reading, Fault> {
        // A copy that never reached Redis has no tokens, and nothing there can confirm it.
        let copy = copy.and_then(|copy| Some((copy, copy.tokens().get()?)));
        let implicit_tags = key.implicit_tags();
        let tags = copy.map_or(&implicit_tags[..], |(copy, _)| &copy.meta().tags);
        let copy_stamp = copy.map(|(copy, _)| Stamp::of_id(copy.meta().id));

        let (stamp, fetched) = if copy.is_some_and(|(copy, _)| copy.weight() > STAMP_FIRST_ABOVE) {
            Box::pin(self.get_if_changed(key, tags, copy_stamp.as_ref())).await?
        } else {
            let fetched = self.send(|remote| remote.get(tags, Some(key.name()))).await?;
            (fetched.entry.as_deref().map(Stamp::of_value).unwrap_or_default(), fetched)
        };

        let copy_is_purged = copy.is_some_and(|(_, tokens)| !all_match(tokens, &fetched.tokens));
        let confirms_copy = !copy_is_purged && copy_stamp.as_ref() == Some(&stamp);
        let record = match &fetched.entry {
            Some(value) if !confirms_copy => {
                self.validate(key, value, tags, &fetched.tokens).await?
            }
            _ => None,
        };
        Ok(Reading { stamp, confirms_copy, copy_is_purged, record })
    }

    /// Reads the tokens of `tags`, and the entry only if its stamp is not `known`.
    async fn get_if_changed(
        &self,
        key: &Key,
        tags: &[Tag],
        known: Option<&Stamp>,
    ) -> Result<(Stamp, Fetched), Fault> {
        let (mut stamp, mut fetched) = tokio::try_join!(
            self.send(|remote| remote.stamp(key.name())),
            self.send(|remote| remote.get(tags, None)),
        )?;
        if Some(&stamp) != known && stamp != Stamp::default() {
            fetched.entry =
                self.send(|remote| remote.get(&tags[..1], Some(key.name()))).await?.entry;
            stamp = fetched.entry.as_deref().map(Stamp::of_value).unwrap_or_default();
        }
        Ok((stamp, fetched))
    }

    /// Decodes `value` if its tokens match. Those of `known_tags` were read together with it.
    async fn validate(
        &self,
        key: &Key,
        value: &Bytes,
        known_tags: &[Tag],
        known_tokens: &[Option<Token>],
    ) -> Result<Option<Record>, Fault> {
        let has_implicit_tags =
            |record: &Record| record.meta.tags.starts_with(&key.implicit_tags());
        let Some(mut record) = format::decode(key.digest(), value).filter(has_implicit_tags) else {
            return Ok(None);
        };
        // On a cluster, a token that was read beside the entry can be older than the entry. So a
        // mismatch counts only if the token is read again, after the entry.
        if record.meta.tags[..] != *known_tags || !all_match(&record.tokens, known_tokens) {
            let current = self.send(|remote| remote.get(&record.meta.tags, None)).await?;
            if !all_match(&record.tokens, &current.tokens) {
                return Ok(None);
            }
        }
        record.meta.loaded_at =
            Time(record.meta.loaded_at.0.saturating_sub(self.most_offset.get().0));
        Ok(Some(record))
    }

    pub async fn take_tokens(&self, entry: &Entry) -> Result<Tokens, Fault> {
        let (key, implicit_tags) = (entry.key().name(), entry.key().implicit_tags());
        let life = entry.retention_left(self.clock.now()) + TOKEN_SLACK;
        self.send(|remote| remote.take_tokens(key, &implicit_tags, entry.named_tags(), life)).await
    }

    /// Writes `entry` with the payload that `encode` appends. Returns whether the fence held.
    pub async fn write(
        &self,
        entry: &Entry,
        tokens: Tokens,
        encode: impl FnOnce(&mut Vec<u8>),
        fence: Fence,
    ) -> Result<bool, Fault> {
        let loaded_at = Time(entry.meta().loaded_at.0.saturating_add(self.least_offset.get().0));
        let meta = EntryMeta { loaded_at, ..entry.meta().clone() };
        let value =
            format::encode(entry.key().digest(), &meta, &tokens, entry.weight() as usize, encode);
        let _ = entry.tokens().set(tokens);
        let change = Change::Set(value, entry.retention_left(self.clock.now()));
        self.send(|remote| remote.finish(entry.key().name(), fence, change, Outcome::Stored)).await
    }

    pub async fn counter(&self) -> Result<Position, Fault> {
        self.send(|remote| remote.counter()).await?.ok_or_else(|| {
            // This brings the next heartbeat forward, which starts a new epoch.
            self.trouble.notify_one();
            Fault::refused("the bus counter is gone")
        })
    }

    /// Asks for an echo, relates the fleet's clock to ours, and gives the bus counter.
    pub async fn heartbeat(&self, number: u64) -> Result<Position, Fault> {
        let sent = self.clock.unmoved();
        let (counter, fleet_time) = self.send(|remote| remote.heartbeat(number)).await?;
        self.least_offset.set(Time(fleet_time.0.saturating_sub(self.clock.unmoved().0)));
        self.most_offset.set(Time(fleet_time.0.saturating_sub(sent.0)));
        Ok(counter)
    }

    pub async fn ping(&self) -> Result<(), Fault> {
        self.remote.ping().await
    }

    pub async fn swept(&self) {
        self.remote.swept().await;
    }

    pub fn is_sharded(&self) -> bool {
        self.remote.is_sharded()
    }

    /// Gets the outcome of the next load of `key` that ends on another instance.
    pub fn wait_for_lease(&self, key: KeyName) -> oneshot::Receiver<Outcome> {
        let (waiter, outcome) = oneshot::channel();
        let mut waiters = self.lease_waiters.lock();
        if waiters.len() == waiters.capacity() {
            waiters.retain(|_, waiter| !waiter.is_closed());
            let left = waiters.len();
            waiters.reserve(left);
        }
        waiters.insert(key, waiter);
        outcome
    }

    pub fn wake_lease_waiter(&self, key: KeyName, outcome: Outcome) {
        let _ = self.lease_waiters.lock().remove(&key).map(|waiter| waiter.send(outcome));
    }
}

/// A missing token matches nothing, so eviction can only cause misses.
fn all_match(expected: &[Token], found: &[Option<Token>]) -> bool {
    found.iter().copied().eq(expected.iter().copied().map(Some))
}
