//! One live connection as the engine uses it: whole entries, on this instance's clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::contract::*;
use super::fault::Fault;
use super::format::{self, Record, Stamp};
use super::message::{Announcement, MemberId, Outcome, Position};
use crate::config::Config;
use crate::model::{Entry, EntryMeta, Key, KeyName, PurgeKind, Tag, Token, Tokens};
use crate::runtime::{AtomicTime, Time};

/// For a copy heavier than this, asking for the stamp alone is worth a command of its own.
const STAMP_FIRST_ABOVE: u32 = 8 << 10;

/// Tokens are set before their entry, and must still outlive it.
const TOKEN_SLACK: Duration = Duration::from_secs(1);

/// Gives the indexes of those tags whose purge a caller was told is queued on this instance.
pub(crate) type FindQueued = Box<dyn Fn(&[Tag]) -> Vec<usize> + Send + Sync>;

pub(crate) struct Session {
    remote: Box<dyn Remote>,
    find_queued: FindQueued,
    /// A key has one flight on an instance, and so at most one waiter here.
    lease_waiters: Mutex<HashMap<KeyName, oneshot::Sender<Outcome>>>,
    heartbeat_wanted: Notify,
    /// The longest membership that any member has been seen to have.
    longest_membership: Mutex<Duration>,
    config: Arc<Config>,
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
    /// It is the entry of which this instance has a copy, and none of its tokens is gone.
    pub confirms_copy: bool,
    pub copy_tokens: Validity,
    /// Another entry, none of whose tokens is gone. Its `loaded_at` is on this instance's clock.
    pub record: Option<(Record, Validity)>,
}

/// What the tokens in Redis say of an entry.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Validity {
    /// A token was purged or evicted.
    Gone,
    /// A soft purge ended its freshness at this time.
    Expired(Time),
    #[default]
    Valid,
}

impl Session {
    pub fn new(remote: Box<dyn Remote>, find_queued: FindQueued, config: Arc<Config>) -> Self {
        Self {
            remote,
            find_queued,
            lease_waiters: Mutex::default(),
            heartbeat_wanted: Notify::new(),
            longest_membership: Mutex::new(config.membership()),
            config,
            least_offset: AtomicTime::new(Time(0)),
            most_offset: AtomicTime::new(Time(0)),
        }
    }

    /// Takes one step. If that fails for another cause than a full server, the connection is checked.
    pub async fn send<'a, T>(
        &'a self,
        step: impl FnOnce(&'a dyn Remote) -> Step<'a, T>,
    ) -> Result<T, Fault> {
        let result = step(&*self.remote).await;
        if result.as_ref().is_err_and(|fault| !fault.has_code("OOM")) {
            self.want_heartbeat();
        }
        result
    }

    /// Brings the next heartbeat forward.
    pub fn want_heartbeat(&self) {
        self.heartbeat_wanted.notify_one();
    }

    pub async fn heartbeat_wanted(&self) {
        self.heartbeat_wanted.notified().await;
    }

    /// Takes one round trip, and one more for an entry with tags that `copy` does not have.
    pub async fn read(&self, key: &Key, copy: Option<&Entry>) -> Result<Reading, Fault> {
        // A copy that never reached Redis has no tokens, and nothing there can confirm it.
        let copy = copy.and_then(|copy| Some((copy, copy.tokens().get()?)));
        let tags = &copy.map_or(key.implicit_tags().into(), |(copy, _)| copy.tags())[..];
        let copy_stamp = copy.map(|(copy, _)| Stamp::of_id(copy.id()));

        let (stamp, fetched) = if copy.is_some_and(|(copy, _)| copy.weight() > STAMP_FIRST_ABOVE) {
            Box::pin(self.get_if_changed(key, tags, copy_stamp.as_ref())).await?
        } else {
            let fetched = self.get(tags, Some(key.name())).await?;
            (fetched.entry.as_deref().map(Stamp::of_value).unwrap_or_default(), fetched)
        };

        let copy_tokens =
            copy.map_or(Validity::Valid, |(_, tokens)| self.compare(tokens, &fetched.tokens));
        let confirms_copy = copy_tokens != Validity::Gone && copy_stamp.as_ref() == Some(&stamp);
        let record = match &fetched.entry {
            Some(value) if !confirms_copy => {
                self.validate(key, value, tags, &fetched.tokens).await?
            }
            _ => None,
        };
        Ok(Reading { stamp, confirms_copy, copy_tokens, record })
    }

    /// The same for several keys, with `None` for each that could not be read. It fails if all do.
    pub async fn read_many(
        &self,
        keys: Vec<(&Key, Option<&Entry>)>,
    ) -> Result<Vec<Option<Reading>>, Fault> {
        let reads: Vec<_> = keys.into_iter().map(|(key, copy)| self.read(key, copy)).collect();
        let readings = join_all(reads).await;
        match readings.first() {
            Some(Err(fault)) if readings.iter().all(Result::is_err) => Err(fault.clone()),
            _ => Ok(readings.into_iter().map(Result::ok).collect()),
        }
    }

    /// Like [`Remote::get`], but as if Redis had the purges that are queued here.
    async fn get(&self, tags: &[Tag], key: Option<KeyName>) -> Result<Fetched, Fault> {
        // Asked first, because a purge can leave the queue after Redis has answered.
        let queued = (self.find_queued)(tags);
        let mut fetched = self.send(|remote| remote.get(tags, key)).await?;
        queued.into_iter().for_each(|index| fetched.tokens[index] = TagTokens::default());
        Ok(fetched)
    }

    /// Reads the tokens of `tags`, and the entry only if its stamp is not `known`.
    async fn get_if_changed(
        &self,
        key: &Key,
        tags: &[Tag],
        known: Option<&Stamp>,
    ) -> Result<(Stamp, Fetched), Fault> {
        let (mut stamp, mut fetched) =
            tokio::try_join!(self.send(|remote| remote.stamp(key.name())), self.get(tags, None),)?;
        if Some(&stamp) != known && stamp != Stamp::default() {
            fetched.entry =
                self.send(|remote| remote.get(&tags[..1], Some(key.name()))).await?.entry;
            stamp = fetched.entry.as_deref().map(Stamp::of_value).unwrap_or_default();
        }
        Ok((stamp, fetched))
    }

    /// Decodes `value` unless a token is gone. Those of `known_tags` were read together with it.
    async fn validate(
        &self,
        key: &Key,
        value: &Bytes,
        known_tags: &[Tag],
        known_tokens: &[TagTokens],
    ) -> Result<Option<(Record, Validity)>, Fault> {
        let has_implicit_tags =
            |record: &Record| record.meta.tags.starts_with(&key.implicit_tags());
        let Some(mut record) = format::decode(key.digest(), value).filter(has_implicit_tags) else {
            return Ok(None);
        };
        // On a cluster, a token that was read beside the entry can be older than the entry. So a
        // mismatch counts only if the token is read again, after the entry.
        let is_known = record.meta.tags[..] == *known_tags;
        let mut validity =
            if is_known { self.compare(&record.tokens, known_tokens) } else { Validity::Gone };
        if validity == Validity::Gone {
            let current = self.get(&record.meta.tags, None).await?;
            validity = self.compare(&record.tokens, &current.tokens);
        }
        record.meta.loaded_at = self.to_own_clock(record.meta.loaded_at);
        Ok((validity != Validity::Gone).then_some((record, validity)))
    }

    /// A missing token matches nothing, so eviction can only cause misses.
    fn compare(&self, expected: &[Token], found: &[TagTokens]) -> Validity {
        let compare = |(expected, found): (&Token, &TagTokens)| {
            let expired = found.expired.iter().find(|(token, _)| token == expected);
            match expired {
                _ if found.current == Some(*expected) => Validity::Valid,
                Some(&(_, time)) => {
                    Validity::Expired(self.to_own_clock(time).min(self.config.clock.now()))
                }
                None => Validity::Gone,
            }
        };
        expected.iter().zip(found).map(compare).min().unwrap_or(Validity::Gone)
    }

    pub async fn has_token(&self, tag: Tag) -> Result<bool, Fault> {
        let fetched = self.send(|remote| remote.get(&[tag], None)).await?;
        Ok(fetched.tokens.iter().any(|tokens| tokens.current.is_some()))
    }

    pub async fn take_tokens(&self, entry: &Entry) -> Result<Tokens, Fault> {
        let (key, implicit_tags) = (entry.key().name(), entry.key().implicit_tags());
        let life = entry.retention_left(self.config.clock.now()) + TOKEN_SLACK;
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
        let loaded_at = self.to_fleet_clock(entry.loaded_at());
        let meta = EntryMeta { loaded_at, ..entry.meta() };
        let value =
            format::encode(entry.key().digest(), &meta, &tokens, entry.weight() as usize, encode);
        let _ = entry.tokens().set(tokens);
        let change = Change::Set(value, entry.retention_left(self.config.clock.now()));
        self.send(|remote| remote.finish(entry.key().name(), fence, change, Outcome::Stored)).await
    }

    pub async fn counter(&self) -> Result<Position, Fault> {
        self.send(|remote| remote.counter()).await?.ok_or_else(|| {
            // This brings the next heartbeat forward, which starts a new epoch.
            self.want_heartbeat();
            Fault::refused("the bus counter is gone")
        })
    }

    pub async fn purge(&self, tags: &[Tag], kind: PurgeKind) -> Result<(), Fault> {
        let kind = kind.map_time(|time| self.to_fleet_clock(time));
        self.send(|remote| remote.purge(tags, kind)).await
    }

    pub async fn announce(
        &self,
        tags: &[Tag],
        announcement: &Announcement,
    ) -> Result<Roster, Fault> {
        let kind = announcement.kind.map_time(|time| self.to_fleet_clock(time));
        let announcement = Announcement { kind, ..announcement.clone() };
        self.send(|remote| remote.announce(tags, &announcement)).await
    }

    pub async fn log_after(
        &self,
        position: Position,
    ) -> Result<Vec<(Position, Announcement)>, Fault> {
        let log = self.send(|remote| remote.log_after(position)).await?;
        Ok(log
            .into_iter()
            .map(|(position, purge)| (position, self.with_own_clock(purge)))
            .collect())
    }

    /// Puts the time of a soft purge on this instance's clock.
    pub fn with_own_clock(&self, announcement: Announcement) -> Announcement {
        let convert = |time| self.to_own_clock(time).min(self.config.clock.now());
        Announcement { kind: announcement.kind.map_time(convert), ..announcement }
    }

    /// See [`Remote::heartbeat`]. It also relates the fleet's clock to ours.
    pub async fn heartbeat(&self, number: u64, length: Option<Duration>) -> Result<Roster, Fault> {
        let (sent, unknown_for) = (self.config.clock.unmoved(), self.longest_membership());
        let roster = self.send(|remote| remote.heartbeat(number, length, unknown_for)).await?;
        self.least_offset.set(Time(roster.time.0.saturating_sub(self.config.clock.unmoved().0)));
        self.most_offset.set(Time(roster.time.0.saturating_sub(sent.0)));
        let known = roster.members.iter().filter(|&(&id, _)| id != UNKNOWN_MEMBERS);
        *self.longest_membership.lock() =
            known.fold(unknown_for, |longest, (_, &left)| longest.max(left));
        Ok(roster)
    }

    pub async fn roll_call(&self, members: &[MemberId]) -> Result<Roster, Fault> {
        self.send(|remote| remote.roll_call(members, self.longest_membership())).await
    }

    /// How long a member that the register has lost may still take itself for confirmed.
    pub fn longest_membership(&self) -> Duration {
        *self.longest_membership.lock()
    }

    pub async fn servers(&self) -> Result<Vec<Server>, Fault> {
        self.remote.servers().await
    }

    /// Seals each of `servers` that has an id, as having every purge up to `position`.
    pub async fn seal(&self, servers: &[Server], position: Option<Position>) -> Result<(), Fault> {
        let seal = |(index, server): (usize, &Server)| {
            Some(self.remote.seal(index, Seal { server: server.id?, position: position? }))
        };
        try_join_all(servers.iter().enumerate().filter_map(seal)).await.map(drop)
    }

    fn to_fleet_clock(&self, time: Time) -> Time {
        Time(time.0.saturating_add(self.least_offset.get().0))
    }

    fn to_own_clock(&self, time: Time) -> Time {
        Time(time.0.saturating_sub(self.most_offset.get().0))
    }

    pub async fn ping(&self) -> Result<(), Fault> {
        self.remote.ping().await
    }

    pub async fn swept(&self) {
        self.remote.swept().await;
    }

    pub fn trouble(&self) -> Option<Fault> {
        self.remote.trouble()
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
