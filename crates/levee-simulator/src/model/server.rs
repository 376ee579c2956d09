//! One Redis server. Each command here is atomic, like the script that it stands for.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use tower_levee::simulation::{
    Announcement, Change, Fault, Fence, Grant, KeyName, Message, Outcome, Position, Stamp, Tag,
    Time, Token,
};

use super::table::{AnyTable, Table};
use crate::random::Random;

const COUNTER_TTL: Duration = Duration::from_secs(3600);

/// All the keys of one server. The default is an empty one.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    entries: Table<KeyName, Bytes>,
    leases: Table<KeyName, Lease>,
    tokens: Table<Tag, Token>,
    /// The entries that have each named tag.
    sets: Table<Tag, BTreeSet<KeyName>>,
    counter: Table<(), Position>,
}

#[derive(Clone, Debug)]
struct Lease {
    holder: u64,
    length: Duration,
    is_awaited: bool,
}

/// Who hears a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audience {
    Fleet,
    /// Only the connection that sent the command.
    Sender,
}

#[derive(Debug)]
pub(super) struct Server {
    data: Snapshot,
    /// Its clock showed this much at that instant.
    clock: (Duration, Instant),
    full_until: Instant,
    /// Whether the command that is running has written anything.
    has_written: bool,
    published: Vec<(Audience, Message)>,
    random: Random,
}

impl Server {
    pub fn new(data: Snapshot, clock: Duration, seed: u64) -> Self {
        let now = Instant::now();
        Self {
            data,
            clock: (clock, now),
            full_until: now,
            has_written: false,
            published: Vec::new(),
            random: Random::new(seed),
        }
    }

    pub fn now(&self) -> Duration {
        self.clock.0 + self.clock.1.elapsed()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.data.clone()
    }

    pub fn fill_until(&mut self, until: Instant) {
        self.full_until = until;
    }

    /// Drops each key for which `evicts` says so. Gives how many are left.
    pub fn evict(&mut self, mut evicts: impl FnMut() -> bool) -> usize {
        let now = self.now();
        let Snapshot { entries, leases, tokens, sets, counter } = &mut self.data;
        let tables: [&mut dyn AnyTable; _] = [entries, leases, tokens, sets, counter];
        tables.into_iter().map(|table| table.evict(now, &mut evicts)).sum()
    }

    /// Runs one command, and gives its result with the messages that it published.
    pub fn run<T>(
        &mut self,
        command: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<(Audience, Message)>) {
        self.has_written = false;
        (command(self), std::mem::take(&mut self.published))
    }

    /// Comes before each write that takes memory. A full Redis refuses such a write only if it is
    /// the first write of its script.
    fn allocate(&mut self) -> Result<(), Fault> {
        if !self.has_written && Instant::now() < self.full_until {
            return Err(Fault::refused("OOM command not allowed when used memory > 'maxmemory'"));
        }
        self.has_written = true;
        Ok(())
    }

    pub fn token(&mut self, tag: Tag) -> Option<Token> {
        self.data.tokens.get(&tag, self.now()).copied()
    }

    pub fn entry(&mut self, key: KeyName) -> Option<Bytes> {
        self.data.entries.get(&key, self.now()).cloned()
    }

    pub fn stamp(&mut self, key: KeyName) -> Stamp {
        self.entry(key).map(|value| Stamp::of_value(&value)).unwrap_or_default()
    }

    fn has_other_entry(&mut self, key: KeyName, seen: &Stamp) -> bool {
        let stamp = self.stamp(key);
        stamp != Stamp::default() && stamp != *seen
    }

    fn holds_lease(&mut self, key: KeyName, holder: u64) -> bool {
        self.data.leases.get(&key, self.now()).is_some_and(|lease| lease.holder == holder)
    }

    pub fn acquire(
        &mut self,
        key: KeyName,
        seen: &Stamp,
        holder: u64,
        length: Duration,
    ) -> Result<Grant, Fault> {
        if self.has_other_entry(key, seen) {
            return Ok(Grant::EntryChanged);
        }
        self.allocate()?;
        let now = self.now();
        let left = self.data.leases.time_left(&key, now);
        match self.data.leases.get(&key, now) {
            // After a failover to a clock that is behind, a lease can have more time than it was
            // given. That is no lease.
            Some(lease) if left <= Some(lease.length) => {
                lease.is_awaited = true;
                Ok(Grant::HeldElsewhere)
            }
            _ => {
                let lease = Lease { holder, length, is_awaited: false };
                self.data.leases.set(key, lease, now + length);
                Ok(Grant::Granted)
            }
        }
    }

    pub fn renew(&mut self, key: KeyName, holder: u64, length: Duration) -> bool {
        let is_held = self.holds_lease(key, holder);
        if is_held {
            self.data.leases.expire_at(&key, self.now() + length);
        }
        is_held
    }

    pub fn finish(
        &mut self,
        key: KeyName,
        fence: &Fence,
        change: Change,
        outcome: Outcome,
    ) -> Result<bool, Fault> {
        let fence_holds = match fence {
            Fence::Lease(holder) => self.holds_lease(key, *holder),
            Fence::Unchanged(seen) => !self.has_other_entry(key, seen),
            Fence::None => true,
        };
        if !fence_holds {
            return Ok(false);
        }
        let now = self.now();
        match change {
            Change::Set(value, life) => {
                self.allocate()?;
                self.data.entries.set(key, value, now + life);
            }
            Change::Remove => drop(self.data.entries.remove(&key, now)),
            Change::Keep => {}
        }
        if matches!(fence, Fence::Lease(_))
            && self.data.leases.remove(&key, now).is_some_and(|lease| lease.is_awaited)
        {
            self.published.push((Audience::Fleet, Message::LoadEnded(key, outcome)));
        }
        Ok(true)
    }

    /// Reads or creates the token of `tag`, and adds `member` to its set.
    pub fn take_token(
        &mut self,
        tag: Tag,
        member: Option<KeyName>,
        life: Duration,
    ) -> Result<Token, Fault> {
        let now = self.now();
        let token = if let Some(token) = self.token(tag) {
            self.has_written |= self.data.tokens.extend(&tag, now + life);
            token
        } else {
            self.allocate()?;
            let token = self.random.number().to_le_bytes();
            self.data.tokens.set(tag, token, now + life);
            token
        };
        if let Some(member) = member {
            self.allocate()?;
            match self.data.sets.get(&tag, now) {
                Some(set) => drop(set.insert(member)),
                None => self.data.sets.set(tag, BTreeSet::from([member]), now),
            }
            self.data.sets.extend(&tag, now + life);
        }
        Ok(token)
    }

    /// Removes the token and the set of `tag`. Gives the entries to sweep, each with that token.
    pub fn purge(&mut self, tag: Tag) -> Vec<(KeyName, Token)> {
        let now = self.now();
        let (token, set) = (self.data.tokens.remove(&tag, now), self.data.sets.remove(&tag, now));
        set.into_iter().flatten().filter_map(|key| Some((key, token?))).collect()
    }

    /// Removes the entry of `key` if it still carries `token`, and gives it.
    pub fn sweep(&mut self, key: KeyName, token: Token) -> Option<Bytes> {
        let carries_token = self.entry(key)?.windows(token.len()).any(|bytes| bytes == token);
        carries_token.then(|| self.data.entries.remove(&key, self.now()))?
    }

    /// This and the heartbeat work even on a full server.
    pub fn announce(&mut self, announcement: Announcement) {
        let mut position = self.counter_or_new_epoch();
        position.number += 1;
        self.set_counter(position);
        self.published.push((Audience::Fleet, Message::Announcement(position, announcement)));
    }

    pub fn heartbeat(&mut self, number: u64) -> (Position, Time) {
        let position = self.counter_or_new_epoch();
        self.set_counter(position);
        self.published.push((Audience::Sender, Message::Echo(position, number)));
        (position, Time(self.now().as_nanos() as i64))
    }

    pub fn counter(&mut self) -> Option<Position> {
        self.data.counter.get(&(), self.now()).copied()
    }

    fn counter_or_new_epoch(&mut self) -> Position {
        self.counter().unwrap_or_else(|| Position { epoch: self.random.number(), number: 0 })
    }

    fn set_counter(&mut self, position: Position) {
        self.data.counter.set((), position, self.now() + COUNTER_TTL);
    }
}
