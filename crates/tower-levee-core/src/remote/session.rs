//! One live connection as the engine uses it: whole entries, on this instance's clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::contract::*;
use super::control::Control;
use super::fault::Fault;
use super::format::{self, Blank, Record, Stamp};
use super::message::{Announcement, MemberId, Outcome, Position};
use crate::config::Config;
use crate::model::{Entry, EntryMeta, Key, KeyName, PurgeKind, Tag, Tags, Token, Tokens};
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
    /// The longest membership that any member has been seen to have. It is the default at least,
    /// because a session that finds the register gone has seen none.
    longest_membership: Mutex<Duration>,
    config: Arc<Config>,
    /// The fleet's one clock is that of the server with the bus counter. A heartbeat finds how far
    /// it is ahead of ours only to within a round trip, so these are the two bounds. Each
    /// conversion takes the one that makes an entry older, and no entry outlives its TTL.
    least_offset: AtomicTime,
    most_offset: AtomicTime,
}

/// A key to read.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub key: &'a Key,
    /// The entry in memory, whose tags that in Redis most likely has too.
    pub copy: Option<&'a Entry>,
    /// Failing that, the named tags to expect.
    pub likely_tags: &'a [Tag],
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

impl Wanted<'_> {
    /// A copy that never reached Redis has no tokens, and nothing there can confirm it.
    fn stored_copy(&self) -> Option<(&Entry, &Tokens)> {
        Some((self.copy?, self.copy?.tokens().get()?))
    }

    /// The tags whose tokens are read together with the entry.
    fn tags(&self) -> Tags {
        if let Some((copy, _)) = self.stored_copy() {
            return copy.tags();
        }
        let mut tags = Tags::from(self.key.implicit_tags());
        tags.extend_from_slice(self.likely_tags);
        tags
    }
}

impl Reading {
    /// Those of a record whose tokens were not read, or did not match. A token that was not read in one
    /// step with the entry can be older than the entry, so only its second mismatch counts.
    fn tags_to_check(&self) -> Option<&[Tag]> {
        let (record, validity) = self.record.as_ref()?;
        (*validity == Validity::Gone).then_some(&record.meta.tags)
    }
}

fn stamp_of(fetched: &Fetched) -> Stamp {
    fetched.entry.as_deref().map(Stamp::of_value).unwrap_or_default()
}

/// `fetched` as if the tags at these `indexes` had been purged.
fn without_tokens(mut fetched: Fetched, indexes: Vec<usize>) -> Fetched {
    indexes.into_iter().for_each(|index| fetched.tokens[index] = TagTokens::default());
    fetched
}

impl Session {
    pub fn new(remote: Box<dyn Remote>, find_queued: FindQueued, config: Arc<Config>) -> Self {
        Self {
            remote,
            find_queued,
            lease_waiters: Mutex::default(),
            heartbeat_wanted: Notify::new(),
            longest_membership: Mutex::new(config.membership().max(Config::MEMORY_TTL_WITH_REDIS)),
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

    /// Takes one round trip, and one more for an entry with other tags than are expected.
    pub async fn read(&self, wanted: Wanted<'_>) -> Result<Reading, Fault> {
        let (key, tags) = (wanted.key, wanted.tags());
        let mut reading = match wanted.stored_copy() {
            Some((copy, _)) if copy.weight() > STAMP_FIRST_ABOVE => {
                let (stamp, fetched) = Box::pin(self.get_if_changed(key, &tags, copy.id())).await?;
                self.examine(wanted, &tags, fetched, Some(stamp))
            }
            _ => self.examine(wanted, &tags, self.get(&tags, Some(key.name())).await?, None),
        };
        if let Some(tags) = reading.tags_to_check() {
            let tokens = self.get(tags, None).await?;
            self.check(&mut reading, &tokens);
        }
        Ok(reading)
    }

    /// The same for several keys, with `None` for each that could not be read. It fails if all do.
    pub async fn read_many(&self, keys: &[Wanted<'_>]) -> Result<Vec<Option<Reading>>, Fault> {
        let asks: Vec<_> =
            keys.iter().map(|it| Ask { tags: it.tags(), key: Some(it.key.name()) }).collect();
        let all = self.get_many(&asks).await?.into_iter().zip(keys).zip(&asks);
        let examine = |((fetched, &wanted), ask): ((Option<_>, _), &Ask)| {
            Some(self.examine(wanted, &ask.tags, fetched?, None))
        };
        let mut readings: Vec<_> = all.map(examine).collect();

        let (mut unchecked, mut asks) = (Vec::new(), Vec::new());
        for reading in &mut readings {
            if let Some(tags) = reading.as_ref().and_then(Reading::tags_to_check) {
                asks.push(Ask { tags: tags.into(), key: None });
                unchecked.push(reading);
            }
        }
        for (reading, tokens) in unchecked.into_iter().zip(self.get_many(&asks).await?) {
            match reading.as_mut().zip(tokens) {
                Some((reading, tokens)) => self.check(reading, &tokens),
                None => *reading = None,
            }
        }
        Ok(readings)
    }

    /// Like [`Remote::get`], but as if Redis had the purges that are queued here.
    async fn get(&self, tags: &[Tag], key: Option<KeyName>) -> Result<Fetched, Fault> {
        // Asked first, because a purge can leave the queue after Redis has answered.
        let queued = (self.find_queued)(tags);
        Ok(without_tokens(self.send(|remote| remote.get(tags, key)).await?, queued))
    }

    /// The same for [`Remote::get_many`].
    async fn get_many(&self, asks: &[Ask]) -> Result<Vec<Option<Fetched>>, Fault> {
        let queued: Vec<_> = asks.iter().map(|ask| (self.find_queued)(&ask.tags)).collect();
        let all = self.remote.get_many(asks).await;
        if all.contains(&None) {
            self.want_heartbeat();
            all.iter().find(|it| it.is_some()).ok_or_else(Fault::read_failed)?;
        }
        Ok(all
            .into_iter()
            .zip(queued)
            .map(|(fetched, queued)| Some(without_tokens(fetched?, queued)))
            .collect())
    }

    /// Reads the tokens of `tags`, and the entry only if its id is not `known`.
    async fn get_if_changed(
        &self,
        key: &Key,
        tags: &[Tag],
        known: u64,
    ) -> Result<(Stamp, Fetched), Fault> {
        let (mut stamp, mut fetched) =
            tokio::try_join!(self.send(|remote| remote.stamp(key.name())), self.get(tags, None))?;
        if !stamp.is_of(known) && stamp != Stamp::default() {
            fetched.entry =
                self.send(|remote| remote.get(&tags[..1], Some(key.name()))).await?.entry;
            stamp = stamp_of(&fetched);
        }
        Ok((stamp, fetched))
    }

    /// Makes sense of an entry and the tokens of `tags`, which were read together. The entry's `stamp`
    /// is given if it was read by itself.
    fn examine(
        &self,
        wanted: Wanted<'_>,
        tags: &[Tag],
        fetched: Fetched,
        stamp: Option<Stamp>,
    ) -> Reading {
        let is_one_step = stamp.is_none() && !self.is_sharded();
        let (copy, stamp) = (wanted.stored_copy(), stamp.unwrap_or_else(|| stamp_of(&fetched)));
        let copy_tokens =
            copy.map_or(Validity::Valid, |(_, tokens)| self.compare(tokens, &fetched.tokens));
        let confirms_copy =
            copy_tokens != Validity::Gone && copy.is_some_and(|(copy, _)| stamp.is_of(copy.id()));
        let value = fetched.entry.as_ref().filter(|_| !confirms_copy);
        let record = value.and_then(|value| format::decode(wanted.key, value, &self.config));
        let record = record.and_then(|mut record| {
            record.meta.loaded_at = self.to_own_clock(record.meta.loaded_at);
            let known = record.meta.tags.iter().zip(tags).take_while(|(a, b)| a == b).count();
            let validity = match self.compare(&record.tokens[..known], &fetched.tokens) {
                Validity::Gone if is_one_step => return None,
                validity if known == record.tokens.len() => validity,
                _ => Validity::Gone,
            };
            Some((record, validity))
        });
        Reading { stamp, confirms_copy, copy_tokens, record }
    }

    /// Keeps the record of `reading` unless one of its tokens is gone from those that were read after it.
    fn check(&self, reading: &mut Reading, current: &Fetched) {
        reading.record.take_if(|(record, validity)| {
            *validity = self.compare(&record.tokens, &current.tokens);
            *validity == Validity::Gone
        });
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

    /// The bytes of `entry`, with the payload that `payload` appends.
    pub fn encode(&self, entry: &Entry, payload: impl FnOnce(&mut Vec<u8>)) -> Blank {
        let loaded_at = self.to_fleet_clock(entry.loaded_at());
        let meta = EntryMeta { loaded_at, ..entry.meta() };
        format::encode(entry.key(), &meta, entry.weight() as usize, payload, &self.config)
    }

    /// Takes the entry's tokens and *then* reads the bus counter. See [`Remote::store`].
    pub async fn store(
        &self,
        entry: &Entry,
        value: &Blank,
        fence: &Fence,
        heard: Position,
    ) -> Result<(Tokens, Stored), Fault> {
        let (implicit, life) =
            (entry.key().implicit_tags(), entry.retention_left(self.config.clock.now()));
        let (key, named) = (entry.key().name(), entry.named_tags());
        let listing = Listing { key, implicit: &implicit, named, life: life + TOKEN_SLACK };
        if !self.is_sharded() {
            return self
                .send(|remote| remote.store(NewEntry { listing, value, life, fence }, heard))
                .await;
        }
        let tokens = self.send(|remote| remote.take_tokens(listing)).await?;
        Ok((tokens, Stored::NotYet(self.send(|remote| remote.counter()).await?)))
    }

    /// Finishes a store that got no further than its tokens. Returns whether the fence held.
    pub async fn write(&self, entry: &Entry, value: Bytes, fence: Fence) -> Result<bool, Fault> {
        let change = Change::Set(value, entry.retention_left(self.config.clock.now()));
        self.send(|remote| remote.finish(entry.key().name(), fence, change, Outcome::Stored)).await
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

    pub fn control(&self) -> Result<&dyn Control, Fault> {
        self.remote.control().ok_or_else(|| Fault::refused("the tier takes no operator's steps"))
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
