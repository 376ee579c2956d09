//! One live connection as the engine uses it: whole entries, on this instance's clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::contract::*;
use super::control::Control;
use super::fault::Fault;
use super::format::{self, Blank, Record};
use super::message::{Announcement, MemberId, Outcome, Position};
use crate::config::Config;
use crate::model::{Entry, EntryMeta, Key, KeyName, PurgeKind, Tag, Tokens};
use crate::runtime::{AtomicTime, Time};

/// Tokens are set before their entry, and must still outlive it.
const TOKEN_SLACK: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    remote: Box<dyn Remote>,
    /// Whether every server has told its id, so that a change of server does not go unnoticed.
    knows_servers: AtomicBool,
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

impl Session {
    pub fn new(remote: Box<dyn Remote>, config: Arc<Config>) -> Self {
        Self {
            remote,
            knows_servers: AtomicBool::new(false),
            lease_waiters: Mutex::default(),
            heartbeat_wanted: Notify::new(),
            longest_membership: Mutex::new(config.membership().max(Config::MEMORY_TTL_WITH_REDIS)),
            config,
            least_offset: AtomicTime::new(Time(0)),
            most_offset: AtomicTime::new(Time(0)),
        }
    }

    /// Takes one step. If that fails for another cause than a full server, the connection is checked.
    pub fn send<'a, T>(
        &'a self,
        step: impl FnOnce(&'a dyn Remote) -> Step<'a, T>,
    ) -> impl Future<Output = Result<T, Fault>> {
        step(&*self.remote).inspect_err(|fault| {
            if !fault.has_code("OOM") {
                self.want_heartbeat();
            }
        })
    }

    /// Brings the next heartbeat forward.
    pub fn want_heartbeat(&self) {
        self.heartbeat_wanted.notify_one();
    }

    pub async fn heartbeat_wanted(&self) {
        self.heartbeat_wanted.notified().await;
    }

    /// See [`Remote::get_many`]. It fails if all its reads do.
    pub async fn get_many(&self, asks: &[Ask]) -> Result<Vec<Option<Fetched>>, Fault> {
        let all = self.remote.get_many(asks).await;
        if all.iter().any(Option::is_none) {
            self.want_heartbeat();
            all.iter().find(|it| it.is_some()).ok_or_else(Fault::read_failed)?;
        }
        Ok(all)
    }

    pub async fn has_token(&self, tag: Tag) -> Result<bool, Fault> {
        let fetched = self.send(|remote| remote.get(&[tag], None)).await?;
        Ok(fetched.tokens.iter().any(|tokens| tokens.current.is_some()))
    }

    /// The bytes of `entry`, with the payload that `payload` appends. No purge that was announced up to
    /// `checked` may concern it.
    pub fn encode(
        &self,
        entry: &Entry,
        checked: Position,
        payload: impl FnOnce(&mut Vec<u8>),
    ) -> Blank {
        let meta = EntryMeta { loaded_at: self.to_fleet_clock(entry.loaded_at()), ..entry.meta() };
        format::encode(entry.key(), &meta, checked, entry.weight() as usize, payload, &self.config)
    }

    /// Reads such bytes, and puts the time of their load on this instance's clock.
    pub fn decode(&self, key: &Key, value: &Bytes) -> Option<Record> {
        let mut record = format::decode(key, value, &self.config)?;
        record.meta.loaded_at = self.to_own_clock(record.meta.loaded_at);
        Some(record)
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
        Announcement { kind: announcement.kind.map_time(|it| self.to_own_past(it)), ..announcement }
    }

    /// A time that has passed on the fleet's clock, on this instance's.
    pub fn to_own_past(&self, time: Time) -> Time {
        self.to_own_clock(time).min(self.config.clock.now())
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
        let servers = self.remote.servers().await?;
        self.knows_servers.store(servers.iter().all(|server| server.id.is_some()), Relaxed);
        Ok(servers)
    }

    pub fn knows_servers(&self) -> bool {
        self.knows_servers.load(Relaxed)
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
