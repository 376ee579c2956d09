//! Looking for an entry in memory, then in Redis.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::state::{Engine, Found, Query};
use crate::clock::Time;
use crate::entry::{Entry, Standing};
use crate::fleet::{Reading, Record, Remote, Stamp};
use crate::flight::Role;
use crate::load::Source;
use crate::telemetry::Event;

impl Engine {
    /// What a request that arrived at the ledger position `arrived` finds. Requests for one key
    /// share one read of Redis.
    pub(super) async fn read(&self, query: &Query, arrived: u64, ask_redis: bool) -> Found {
        let ask_redis = match &self.fleet {
            Some(fleet) if ask_redis => fleet.first_attempt().await,
            _ => false,
        };
        loop {
            let copy = self.copy(query);
            if !ask_redis
                || copy.as_ref().is_some_and(|copy| copy.standing(self.now()) != Standing::Lapsed)
            {
                // Should the copy lapse before it is served, the lease finds out what Redis has.
                let seen = ask_redis.then(Stamp::default);
                return Found { entry: copy, source: Source::Memory, seen };
            }
            let found = match self.reads.join(&query.key) {
                Role::Leader(flight) => {
                    let found = self.read_redis(query, copy).await;
                    flight.land(&found);
                    found
                }
                Role::Waiter(landing) => match landing.await {
                    Ok(found) => found,
                    Err(_) => continue,
                },
            };
            if found.entry.as_ref().is_none_or(|entry| entry.held_at(arrived, &self.ledger)) {
                return found;
            }
        }
    }

    /// The entry in memory, in whatever standing, unless it has been invalidated.
    pub(super) fn copy(&self, query: &Query) -> Option<Arc<Entry>> {
        let copy = self.memory.get(query.key.as_bytes());
        copy.filter(|copy| self.keep_if(copy.holds(&self.ledger), query, copy))
    }

    /// Returns `is_current`. A copy that is not has been invalidated, and leaves memory.
    fn keep_if(&self, is_current: bool, query: &Query, copy: &Entry) -> bool {
        if !is_current {
            query.meter.count(Event::Invalidated);
            self.memory.remove(copy);
        }
        is_current
    }

    /// Reads Redis and brings memory up to date with it.
    pub(super) async fn read_redis(&self, query: &Query, copy: Option<Arc<Entry>>) -> Found {
        let (since, began) = (self.ledger.position(), self.now());
        let reading = match self.link() {
            Some((_, link)) => link.read(&query.key, copy.as_deref()).await.ok(),
            None => None,
        };
        let Some(Reading { remote, copy_purged }) = reading else {
            return Found { entry: copy, source: Source::Memory, seen: None };
        };
        let copy = copy.filter(|copy| {
            self.keep_if(!copy_purged && copy.held_at(since, &self.ledger), query, copy)
        });
        let (confirmed, seen) = match remote {
            Remote::Same(stamp) => {
                (copy.clone().inspect(|copy| copy.trust(began, &self.config)), stamp)
            }
            Remote::Other(record) => {
                let stamp = Stamp::of_id(record.facts.id);
                // A later load here may not have reached Redis, yet or at all.
                let is_outdated = copy.as_ref().is_some_and(|copy| {
                    copy.facts.id != record.facts.id && copy.facts.born > record.facts.born
                });
                (if is_outdated { None } else { self.promote(query, record, since, began) }, stamp)
            }
            Remote::Missing(stamp) => (None, stamp),
        };
        let source = if confirmed.is_some() { Source::Redis } else { Source::Memory };
        Found { entry: confirmed.or(copy), source, seen: Some(seen) }
    }

    fn promote(
        &self,
        query: &Query,
        record: Record,
        since: u64,
        began: Time,
    ) -> Option<Arc<Entry>> {
        let Record { mut facts, tokens, payload } = record;
        // A codec that panics on these bytes would fail every request until they expire.
        let (value, size) = catch_unwind(AssertUnwindSafe(|| (query.decode)(&payload))).ok()??;
        // Redis's clock can step back.
        facts.born = facts.born.min(self.now());
        let entry =
            Arc::new(Entry::new(query.key.clone(), value, size, facts, since, &self.config));
        entry.trust(began, &self.config);
        let _ = entry.tokens.set(tokens);

        // A load here may have ended during the read, and not be in Redis yet.
        if entry.holds(&self.ledger) {
            self.memory.insert(&entry, |resident| resident.facts.born < began);
        }
        Some(entry)
    }
}
