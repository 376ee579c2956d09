//! A request's whole way, from top to bottom: memory, Redis, flight, lease, slot, load, store.
//!
//! This is the only code that joins those parts. [`Pipeline::fetch`] is the outline, and the steps
//! follow in their order.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{Instrument, Span, info_span};

use crate::instance::Parts;
use crate::load::*;
use crate::memory::{MemoryEntry, RefreshClaim};
use crate::model::{Entry, Key, PurgeKind, Source, Start, Trust, Upkeep, may_serve};
use crate::remote::{Fence, Outcome, Record, Stamp, Validity};
use crate::runtime::Time;
use crate::telemetry::{Event, Meter};

/// After this many entries from other instances that were of no use here, a leader stops waiting
/// for the lease.
const MOST_USELESS_ENTRIES: u32 = 2;

/// Shows `visit` the entry in memory. A hit ends here, without waiting or allocating.
#[inline]
pub(crate) fn visit_memory<R>(
    parts: &Parts,
    meter: &Meter,
    key: &[u8],
    visit: impl FnOnce(MemoryEntry<'_>) -> Option<R>,
) -> Option<R> {
    // A refresh that reads its own key must not get the old value.
    if Scope::is_loading(&parts.slots, key) {
        return None;
    }
    // The clock comes first, because reading it makes the CPU wait for all earlier reads.
    let now = parts.config.clock.now();
    let trust = parts.link.trust();
    parts.memory.visit(key, |entry, scratch| {
        let is_purged = parts.ledger.has_purged(entry);
        let freshness = may_serve(entry, Source::Memory, is_purged, trust, (now, now));
        visit(MemoryEntry::new(entry, scratch, freshness, (trust, now), &parts.config, meter))
    })
}

/// The way of one request that needs more than a look into memory.
#[derive(Clone)]
pub(crate) struct Pipeline {
    parts: Arc<Parts>,
    key: Key,
    decode: Arc<Decode>,
    meter: Arc<Meter>,
    /// Purges that return after this do not concern the request.
    arrival: Start,
    /// Whether the ledger then had every purge that had returned.
    was_confirmed: bool,
    /// After one failure, the request does not ask Redis again.
    redis_has_failed: bool,
}

impl Pipeline {
    pub fn new(parts: Arc<Parts>, key: Key, decode: Arc<Decode>, meter: Arc<Meter>) -> Self {
        let time = parts.config.clock.now();
        let was_confirmed = time < parts.link.trust().confirmed_until;
        let arrival = Start { position: parts.ledger.position(), time };
        Self { parts, key, decode, meter, arrival, was_confirmed, redis_has_failed: false }
    }

    /// Answers from either tier, from another request's load, or from the request's own.
    pub async fn fetch<L: Load>(mut self, mut load: L, mode: FetchMode) -> Answer<L> {
        if Scope::is_loading(&self.parts.slots, self.key.as_bytes()) {
            // It would wait for the flight that it is part of.
            return Answer::Own(run_uncached(load).await);
        }
        let is_shared = mode == FetchMode::Shared;
        loop {
            let is_pass = is_shared && self.parts.hit_for_pass.is_marked(&self.key, || self.now());
            let mut found = self.read(!is_pass, mode).await;
            let hit = self.hit(found.entry.as_ref(), found.source);
            // An entry that does not suit the request can neither stand in nor be revalidated.
            found.entry.take_if(|entry| !load.accepts(&**entry.value()));
            if let Some(hit) = hit.filter(|_| mode != FetchMode::Reload || found.entry.is_none()) {
                return self.serve(hit, load);
            }
            // A copy that Redis cannot confirm is reloaded only if that makes nobody wait for a slot
            // or for another request. Otherwise it is served, marked stale.
            let unconfirmed = self
                .hit(found.entry.as_ref(), Source::Outage)
                .filter(|_| mode != FetchMode::Reload);
            let need = self.slot_need(&load, unconfirmed.is_some());
            let can_reload =
                is_shared && (need == SlotNeed::Nested || self.parts.slots.has_room_for_reload());
            let role = match unconfirmed {
                Some(copy) if !can_reload => return Answer::Hit(copy),
                None if is_pass || !is_shared => {
                    return Box::pin(self.load_alone(load, &found)).await;
                }
                _ => self.parts.loads.join(&self.key),
            };

            let landing;
            (load, landing) = match (role, unconfirmed) {
                (Role::Waiter(_), Some(copy)) => return Answer::Hit(copy),
                (Role::Waiter(flight), None) => (load, Box::pin(self.wait(flight)).await),
                (Role::Leader(flight), _) => {
                    match Box::pin(self.lead(flight, load, &found, need)).await {
                        Ok(reply) => return self.own_answer(reply, &found),
                        Err(unused) => unused,
                    }
                }
            };
            match landing {
                // If a purge before this request's arrival rules the entry out, the request starts
                // again. The next flight begins after it, so no number of purges can starve it.
                Some(Ok((entry, source))) => match self.hit(Some(&entry), source) {
                    Some(hit) => return self.serve(hit, load),
                    None => continue,
                },
                // The leader found no slot, but this request needs none.
                Some(Err(Refusal::Overloaded)) if need == SlotNeed::Nested => {}
                Some(Err(Refusal::Failed(Some(failure)))) if !load.accepts(&*failure) => {
                    return Box::pin(self.load_after_failure(load, &found, need)).await;
                }
                Some(Err(refusal)) => return self.refuse(refusal, &found),
                None => {}
            }
        }
    }

    /// Reads both tiers, and never loads.
    pub async fn get(mut self) -> Option<Hit> {
        let found = self.read(true, FetchMode::Alone).await;
        let hit = self.hit(found.entry.as_ref(), found.source);
        hit.or_else(|| self.hit(found.entry.as_ref(), Source::Outage))
    }

    // Memory, then Redis.

    async fn read(&mut self, may_ask_redis: bool, mode: FetchMode) -> Found {
        let copy = self.copy();
        // A reload must know what Redis has, because it replaces only what it has seen.
        let is_enough =
            mode != FetchMode::Reload && self.hit(copy.as_ref(), Source::Memory).is_some();
        if is_enough || !may_ask_redis || self.redis_has_failed {
            // Should the copy lapse before it is served, the lease finds out what Redis has.
            let stamp = (may_ask_redis && !self.redis_has_failed).then(Stamp::default);
            return Found { entry: copy, source: Source::Memory, stamp };
        }
        let found = if self.parts.link.first_attempt().await {
            self.share_read().await
        } else {
            Found { entry: self.copy(), source: Source::Memory, stamp: None }
        };
        self.redis_has_failed = found.stamp.is_none();
        found
    }

    /// Requests for one key share one read of Redis.
    async fn share_read(&self) -> Found {
        if !self.was_confirmed {
            // A read under way may have begun before a purge that we have yet to hear of.
            self.parts.link.session().inspect(|session| session.want_heartbeat());
            return Box::pin(self.read_redis(self.copy())).await;
        }
        loop {
            let found = match self.parts.reads.join(&self.key) {
                Role::Leader(flight) => flight.land(self.read_redis(self.copy()).await),
                Role::Waiter(flight) => match flight.await {
                    Ok(found) => found,
                    Err(_) => continue,
                },
            };
            if !found.entry.as_ref().is_some_and(|entry| self.is_purged(entry)) {
                return found;
            }
        }
    }

    /// The entry in memory, unless it is purged.
    fn copy(&self) -> Option<Arc<Entry>> {
        let copy = self.parts.memory.get(self.key.as_bytes())?;
        self.discard_if(self.parts.ledger.has_purged(&copy), copy)
    }

    fn discard_if(&self, is_purged: bool, copy: Arc<Entry>) -> Option<Arc<Entry>> {
        if is_purged {
            self.meter.count(Event::Invalidated);
            self.parts.memory.remove(&copy);
        }
        (!is_purged).then_some(copy)
    }

    /// Reads Redis, and brings memory up to date with it.
    async fn read_redis(&self, copy: Option<Arc<Entry>>) -> Found {
        let (Parts { ledger, purges, config, .. }, start) = (&*self.parts, self.start());
        let read = async { purges.usable_session()?.read(&self.key, copy.as_deref()).await.ok() };
        let Some(reading) = read.await else {
            return Found { entry: copy, source: Source::Memory, stamp: None };
        };
        // A member hears of every purge, so for its copies a missing token only means eviction.
        let is_member = start.time < self.parts.link.trust().confirmed_until;
        let is_purged = |copy: &Entry| {
            let is_lost = match reading.copy_tokens {
                Validity::Valid => false,
                Validity::Expired(time) => !copy.expire(time),
                Validity::Gone => !is_member,
            };
            is_lost || ledger.had_purged(copy, start.position)
        };
        let copy = copy.and_then(|copy| self.discard_if(is_purged(&copy), copy));
        // A later load here may not have reached Redis, yet or at all.
        let is_outdated =
            |theirs: &Record| copy.as_ref().is_some_and(|ours| ours.replaces(&theirs.meta));
        let confirmed = match reading.record {
            Some((record, validity)) if !is_outdated(&record) => {
                self.promote(record, validity, start)
            }
            _ if reading.confirms_copy => {
                copy.clone().inspect(|copy| copy.confirm(start.time, config))
            }
            _ => None,
        };
        let source = if confirmed.is_some() { Source::Redis } else { Source::Memory };
        Found { entry: confirmed.or(copy), source, stamp: Some(reading.stamp) }
    }

    /// Decodes what a read found, and copies it into memory.
    fn promote(&self, record: Record, validity: Validity, start: Start) -> Option<Arc<Entry>> {
        let Record { mut meta, tokens, payload } = record;
        // A codec that panics on these bytes would fail every request until they expire.
        let (value, size) = catch_unwind(AssertUnwindSafe(|| (self.decode)(&payload))).ok()??;
        // Redis's clock can step back.
        meta.loaded_at = meta.loaded_at.min(self.now());
        let entry = Entry::new(self.key.clone(), value, size, meta, start, &self.parts.config);
        let _ = entry.tokens().set(tokens);
        if matches!(validity, Validity::Expired(time) if !entry.expire(time)) {
            return None;
        }
        if self.parts.ledger.admit(&entry) {
            // A load here may have ended during the read, and not be in Redis yet.
            self.parts.memory.insert(&entry, |resident| resident.meta().loaded_at < start.time);
        }
        Some(entry)
    }

    // The flight.

    async fn wait(&self, flight: oneshot::Receiver<Landing>) -> Landing {
        // A flight can use up the load timeout twice: on another instance's lease, then on its own
        // load. A waiter allows it once, plus the other waits, so that a hung load times out first.
        let config = &self.parts.config;
        let landed =
            timeout(config.load_timeout + config.origin_wait + config.redis_timeout, flight);
        landed.await.map_or(Some(Err(Refusal::TimedOut)), |landed| landed.ok()?)
    }

    /// Runs the flight in a task of its own, which outlives a leader who hangs up.
    async fn lead<L: Load>(
        &self,
        flight: Flight<Landing>,
        load: L,
        found: &Found,
        need: SlotNeed,
    ) -> Led<L> {
        let (leader, led) = oneshot::channel();
        let span = info_span!("levee.load", layer = self.meter.name(), key = ?self.key);
        let (this, found) = (self.clone(), found.clone());
        let task = async move { this.run_flight(flight, load, found, need, Some(leader)).await };
        self.parts.tasks.spawn(Scope::current().carry(task).instrument(span.or_current()));
        let stopped = || Err(Box::new("the runtime stopped during a load") as _);
        led.await.unwrap_or_else(|_| Ok(OwnReply { reply: stopped(), failed: true }))
    }

    /// Takes the lease and a slot, loads, answers everyone, and then stores. A flight without a
    /// leader is a refresh.
    async fn run_flight<L: Load>(
        &self,
        flight: Flight<Landing>,
        load: L,
        found: Found,
        need: SlotNeed,
        leader: Option<oneshot::Sender<Led<L>>>,
    ) {
        let Parts { lifecycle, slots, ledger, config, .. } = &*self.parts;
        let audience = if leader.is_some() { Audience::Flight } else { Audience::Refresh };
        let mut leader = leader.unwrap_or_else(|| oneshot::channel().0);
        let turn = self.take_turn(&found, need);
        let (permit, slot) = match lifecycle.unless_abandoned(turn).await {
            Some(Ok(turn)) => turn,
            Some(Err(landing)) => return drop(leader.send(Err((load, flight.land(landing))))),
            None => return,
        };

        let start = self.start();
        let running = Scope::enter(slots, &self.key, self.run_load(load, audience, &found));
        let mut running = Box::pin(lifecycle.unless_abandoned(running));
        let Ok(ended) = timeout(config.load_timeout, &mut running).await else {
            tracing::warn!("a load timed out");
            self.meter.count(Event::LoadFailed);
            drop(permit);
            flight.land(Some(Err(Refusal::TimedOut)));
            // The leader's own request goes on, with its slot, for as long as it has a caller.
            return tokio::select! {
                biased;
                Some((reply, verdict)) = running => {
                    if matches!(verdict, Verdict::Uncacheable) {
                        self.mark_uncacheable(start.time);
                    }
                    drop(leader.send(Ok(reply)));
                }
                () = leader.closed() => {}
            };
        };
        let Some((reply, verdict)) = ended else { return };
        drop(slot);

        let changes_redis = permit.is_some() && !reply.failed;
        let (landing, store) = self.keep(verdict, start, self.now(), permit);
        if matches!(flight.land(landing), Some(Ok((entry, _))) if ledger.has_purged(&entry)) {
            self.meter.count(Event::Invalidated);
        }
        drop(leader.send(Ok(reply)));
        self.store(store).await;
        if changes_redis {
            self.announce_if_early(&found, start);
        }
    }

    // The lease, then the slot.

    /// Waits for the flight's turn to load. The error is how it lands without a load.
    async fn take_turn(&self, found: &Found, need: SlotNeed) -> Turn {
        // Another flight may have landed between this request's read and its joining.
        let seen_id = found.entry.as_ref().map(|entry| entry.meta().id);
        let newer = self.copy().filter(|copy| Some(copy.meta().id) != seen_id);
        if self.hit(newer.as_ref(), Source::Memory).is_some_and(|hit| !hit.is_stale()) {
            return Err(newer.map(|entry| Ok((entry, Source::Memory))));
        }

        let lease = timeout(self.parts.config.load_timeout, self.take_lease(found.stamp.clone()));
        let permit = lease.await.map_err(|_| Some(Err(Refusal::TimedOut)))??;
        match self.parts.slots.take(need, self.parts.config.origin_wait).await {
            Ok(slot) => Ok((permit, slot)),
            Err(refusal) if need == SlotNeed::Wait => Err(Some(Err(refusal))),
            // This load would not wait for a slot. Requests that joined it start again, and may.
            Err(_) => Err(None),
        }
    }

    /// Takes the lease, or waits until its holder's load settles the matter. If Redis fails, the
    /// load goes ahead without a permit, and stays in memory.
    async fn take_lease(&self, mut seen: Option<Stamp>) -> Result<Option<WritePermit>, Landing> {
        let began = self.now();
        let mut useless_entries = 0;
        while let Some((session, stamp)) = self.parts.purges.usable_session().zip(seen.clone()) {
            if useless_entries == MOST_USELESS_ENTRIES {
                return Ok(self.permit_without_lease(Fence::Unchanged(stamp)));
            }
            match self.parts.leases.attempt(&session, self.key.name(), stamp.clone()).await {
                Ok(LeaseAttempt::Granted(permit)) => return Ok(Some(permit)),
                Ok(LeaseAttempt::Waited(None | Some(Outcome::Failed))) => {}
                Ok(LeaseAttempt::Waited(Some(Outcome::NotStored | Outcome::TooLarge))) => {
                    return Ok(self.permit_without_lease(Fence::Unchanged(stamp)));
                }
                Ok(LeaseAttempt::Waited(Some(Outcome::Uncacheable))) => {
                    self.mark_uncacheable(began);
                    return Err(None);
                }
                Ok(LeaseAttempt::EntryChanged | LeaseAttempt::Waited(Some(Outcome::Stored))) => {
                    let Found { entry, stamp, .. } = self.read_redis(None).await;
                    if stamp != seen && self.hit(entry.as_ref(), Source::Redis).is_some() {
                        return Err(entry.map(|entry| Ok((entry, Source::Redis))));
                    }
                    seen = stamp;
                    useless_entries += 1;
                }
                Err(_) => break,
            }
        }
        Ok(None)
    }

    fn permit_without_lease(&self, fence: Fence) -> Option<WritePermit> {
        self.parts.purges.usable_session().map(|_| WritePermit::without_lease(fence))
    }

    fn slot_need(&self, load: &impl Load, has_copy: bool) -> SlotNeed {
        match (load.is_nested() || Scope::has_slot(&self.parts.slots), has_copy) {
            (true, _) => SlotNeed::Nested,
            (false, true) => SlotNeed::Reload,
            (false, false) => SlotNeed::Wait,
        }
    }

    // The load.

    /// Calls the origin, and counts and times that. A panic is a failure.
    async fn run_load<L: Load>(&self, load: L, audience: Audience, found: &Found) -> Ran<L> {
        let (telemetry, began) = (&self.parts.config.telemetry, self.now());
        telemetry.count_load(&self.meter, &self.key, audience == Audience::Refresh);
        let previous = self.hit_now(found.entry.as_ref(), Source::Flight);
        let running = AssertUnwindSafe(load.run(LoadContext { audience, previous }));
        let (reply, verdict) = match running.catch_unwind().await {
            Ok((reply, verdict)) => (Ok(reply), verdict),
            Err(panic) => (Err(panic), Verdict::Failed(None)),
        };
        telemetry.time_load(&self.meter, self.now() - began);
        let failed = matches!(verdict, Verdict::Failed(_));
        if failed {
            self.meter.count(Event::LoadFailed);
        }
        (OwnReply { reply, failed }, verdict)
    }

    /// Loads in the caller's own task, with no flight, lease or slot. It may still be stored.
    async fn load_alone<L: Load>(&self, load: L, found: &Found) -> Answer<L> {
        let (start, seen) = (self.start(), found.stamp.clone().unwrap_or_default());
        let permit = self.permit_without_lease(Fence::Unchanged(seen));
        let (reply, verdict) = self.run_load(load, Audience::Alone, found).await;
        if let (_, store @ Some(_)) = self.keep(verdict, start, self.now(), permit) {
            let (this, found) = (self.clone(), found.clone());
            let task = async move {
                if this.store(store).await {
                    this.announce_if_early(&found, start);
                }
            };
            self.parts.tasks.spawn(task.in_current_span());
        }
        self.own_answer(reply, found)
    }

    /// Loads for a waiter whom the flight's failure does not suit. The origin is in trouble, so
    /// this takes a slot.
    async fn load_after_failure<L: Load>(
        &self,
        load: L,
        found: &Found,
        need: SlotNeed,
    ) -> Answer<L> {
        match self.parts.slots.take(need, self.parts.config.origin_wait).await {
            Ok(_slot) => {
                Scope::enter(&self.parts.slots, &self.key, self.load_alone(load, found)).await
            }
            Err(refusal) => self.refuse(refusal, found),
        }
    }

    // The store: in memory at once, and in Redis after the callers have their answers.

    /// Carries out a verdict in memory. Gives what the waiters get, and what is left to store.
    fn keep(&self, verdict: Verdict, start: Start, end: Time, permit: Option<WritePermit>) -> Kept {
        let Parts { memory, ledger, hit_for_pass, config, .. } = &*self.parts;
        let (landing, outcome, store) = match verdict {
            Verdict::Store(fill) => {
                let (entry, encode) = make_entry(&self.key, *fill, start, end, config);
                if ledger.admit(&entry) {
                    memory.insert(&entry, |_| true);
                }
                if entry.meta().lifetime.is_reusable() {
                    hit_for_pass.unmark(&self.key);
                    let store =
                        permit.map(|permit| PendingStore::Entry(entry.clone(), encode, permit));
                    return (Some(Ok((entry, Source::Flight))), store);
                }
                // Every request must ask the origin, so there is nothing to share or to queue for.
                // The copy in memory lets them ask conditionally.
                hit_for_pass.mark(&self.key, self.now());
                (None, Outcome::Uncacheable, None)
            }
            Verdict::TooLarge(fill) => {
                memory.remove_key(&self.key);
                let (entry, _) = make_entry(&self.key, *fill, start, end, config);
                (Some(Ok((entry, Source::Flight))), Outcome::TooLarge, None)
            }
            Verdict::Uncacheable => {
                self.mark_uncacheable(start.time);
                (None, Outcome::Uncacheable, None)
            }
            Verdict::Streaming(rest) => {
                self.mark_uncacheable(start.time);
                // The lease ends now, and takes the old entry with it.
                let if_absent = Fence::Unchanged(Stamp::default());
                let later = permit.as_ref().and(self.permit_without_lease(if_absent));
                (None, Outcome::Uncacheable, Some(PendingStore::Body(rest, start, end, later)))
            }
            Verdict::Partial => (None, Outcome::Failed, None),
            Verdict::Failed(shared) => (Some(Err(Refusal::Failed(shared))), Outcome::Failed, None),
        };
        if let Some(permit) = permit {
            permit.release(Some(outcome));
        }
        (landing, store)
    }

    /// Drops the copy of a key whose load was not cacheable, and lets its requests skip the queue.
    fn mark_uncacheable(&self, load_began: Time) {
        self.parts.memory.remove_key(&self.key);
        // Extend the mark by the load time, so that it cannot expire while the next load runs.
        let now = self.now();
        self.parts.hit_for_pass.mark(&self.key, now + (now - load_began));
    }

    /// Returns whether Redis has got the entry.
    async fn store(&self, mut pending: Option<PendingStore>) -> bool {
        let Parts { lifecycle, memory, config, .. } = &*self.parts;
        if let Some(PendingStore::Body(rest, start, end, permit)) = pending {
            let rest = timeout(config.load_timeout, lifecycle.unless_abandoned(rest));
            let Ok(Some(Ok(fill))) = rest.await else { return false };
            // A load that began later may have ended meanwhile.
            let is_later = |copy: Arc<Entry>| copy.meta().loaded_at > start.time;
            if memory.get(self.key.as_bytes()).is_some_and(is_later) {
                return false;
            }
            pending = self.keep(Verdict::Store(fill), start, end, permit).1;
        }
        let Some(PendingStore::Entry(entry, encode, permit)) = pending else { return false };
        let began = self.now();
        let fence_held = self.write(&entry, encode, &permit).await;
        match fence_held {
            Some(true) => entry.confirm(began, config),
            // Another load of the key has come between, and its data may be newer.
            Some(false) => memory.remove(&entry),
            None => {}
        }
        permit.release(fence_held.is_none().then_some(Outcome::NotStored));
        fence_held == Some(true)
    }

    /// Writes an entry to Redis without undoing a purge, and returns whether the fence held. `None`
    /// if a purge has overtaken the load, or Redis has failed.
    ///
    /// The tokens are taken *before* the bus counter is read. A purge that removes a token after
    /// that ends the entry. One that removed it earlier has announced itself earlier still, so
    /// catching up with the counter brings it into the ledger.
    async fn write(&self, entry: &Entry, encode: Encode, permit: &WritePermit) -> Option<bool> {
        let Parts { purges, ledger, .. } = &*self.parts;
        let session = purges.usable_session()?;
        let tokens = session.take_tokens(entry).await.ok()?;
        purges.catch_up(&session).await.ok()?;
        let is_overtaken = ledger.has_purged(entry) || entry.is_expired_early();
        if is_overtaken || purges.bus().is_purging(&entry.meta().tags) {
            return None;
        }
        session.write(entry, tokens, encode, permit.fence()).await.ok()
    }

    /// Other instances keep their copies until a refresh is due. So they are told of a load that
    /// has replaced or retired the entry before that.
    fn announce_if_early(&self, found: &Found, start: Start) {
        if found
            .entry
            .as_ref()
            .is_some_and(|old| !old.is_near_its_end(start.time, &self.parts.config))
        {
            drop(self.parts.purges.submit(vec![self.key.own_tag()], PurgeKind::Supersede, false));
        }
    }

    /// Stores a value that no load has made, unless a purge has come since the call began. Returns
    /// whether the fleet has it.
    pub async fn set(&self, verdict: Verdict) -> bool {
        let (start, permit) = (self.start(), self.permit_without_lease(Fence::None));
        let named = if let Verdict::Store(fill) = &verdict { &fill.tags[..] } else { &[] };
        let tags = [&self.key.implicit_tags(), named].concat();
        if self.parts.ledger.has_any_since(&tags, self.arrival.position) {
            return false;
        }
        let (_, store) = self.keep(verdict, start, self.now(), permit);
        self.store(store).await || !self.parts.link.is_configured()
    }

    // The answer.

    /// `entry` as a hit, if this request may have it.
    fn hit(&self, entry: Option<&Arc<Entry>>, source: Source) -> Option<Hit> {
        let (entry, trust, now) = (entry?, self.trust(), self.now());
        let freshness =
            may_serve(entry, source, self.is_purged(entry), trust, (self.arrival.time, now))?;
        Some(Hit::new(entry.clone(), source, freshness, now))
    }

    fn is_purged(&self, entry: &Entry) -> bool {
        // An instance that was not confirmed may hear only now of purges that had returned before
        // the request came. They cannot concern a load or a read that began after that.
        if self.was_confirmed || self.arrival.time <= entry.known_at() {
            self.parts.ledger.had_purged(entry, self.arrival.position)
        } else {
            self.parts.ledger.has_purged(entry)
        }
    }

    fn trust(&self) -> Trust {
        Trust { has_failed: self.redis_has_failed, ..self.parts.link.trust() }
    }

    /// Like [`hit`](Self::hit), but a purge since the request's arrival counts too.
    fn hit_now(&self, entry: Option<&Arc<Entry>>, source: Source) -> Option<Hit> {
        self.hit(entry.filter(|entry| !self.parts.ledger.has_purged(entry)), source)
    }

    /// Answers with a hit, and hands the request's load to a refresh if one is due.
    fn serve<L: Load>(&self, hit: Hit, load: L) -> Answer<L> {
        if !load.accepts(&**hit.value()) {
            return Answer::Mismatch(hit, load);
        }
        if hit.source() != Source::Flight
            && load.can_refresh()
            && let Some(claim) = hit.claim(self.trust(), &self.parts.config)
        {
            self.clone().refresh(claim, load);
        }
        Answer::Hit(hit)
    }

    /// The answer to the request that loaded. A panic reaches it as it would without a cache.
    fn own_answer<L: Load>(&self, own: OwnReply<L>, found: &Found) -> Answer<L> {
        match own.failed.then(|| self.stand_in(found)).flatten() {
            Some(stand_in) => Answer::Hit(stand_in),
            None => Answer::Own(own.reply.unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    fn refuse<L: Load>(&self, refusal: Refusal, found: &Found) -> Answer<L> {
        self.stand_in(found).map_or(Answer::Refused(refusal), Answer::Hit)
    }

    /// The entry that may take the place of a load which gave nothing.
    fn stand_in(&self, found: &Found) -> Option<Hit> {
        let entry = found.entry.as_ref();
        // A copy that was not confirmed when the request came may have been since.
        let if_unconfirmed = |source| self.hit_now(entry.filter(|_| !self.was_confirmed), source);
        let within_ttl =
            || if_unconfirmed(Source::Memory).or_else(|| if_unconfirmed(Source::Outage));
        self.hit_now(entry, Source::StandIn).or_else(within_ttl)
    }

    // The refresh: the same way in the background, with the load of a request that hit.

    pub fn refresh<L: Load>(self, claim: RefreshClaim, load: L) {
        // A service can be called on a thread that has no runtime.
        if tokio::runtime::Handle::try_current().is_err() || self.parts.lifecycle.is_stopping() {
            return claim.give_back(&self.parts.config);
        }
        let span = info_span!("levee.refresh", layer = self.meter.name(), key = ?self.key);
        span.follows_from(Span::current());
        let parts = self.parts.clone();
        let task = async move {
            if !self.keep_alive(&claim, load).await {
                claim.give_back(&self.parts.config);
            }
        };
        parts.tasks.spawn(task.instrument(span.or_current()));
    }

    /// Returns whether Redis has confirmed the claimed entry. Otherwise the claim is given back,
    /// which does no harm if another entry has taken its place.
    async fn keep_alive<L: Load>(&self, claim: &RefreshClaim, load: L) -> bool {
        let mut found = self.read_redis(Some(claim.entry().clone())).await;
        let in_redis = found.entry.as_ref().filter(|_| found.source == Source::Redis);
        if self.hit(in_redis, Source::Redis).is_some_and(|hit| !hit.is_stale()) {
            let is_same = in_redis.is_some_and(|entry| entry.meta().id == claim.entry().meta().id);
            if !is_same || claim.upkeep() != Upkeep::Refresh {
                return is_same;
            }
        }
        let need = match claim.upkeep() {
            // The heartbeat decides when copies can no longer be trusted.
            Upkeep::Visit if found.stamp.is_none() => return false,
            Upkeep::Reload => SlotNeed::Reload,
            Upkeep::Visit | Upkeep::Refresh => SlotNeed::IfFree,
        };
        if let Role::Leader(flight) = self.parts.loads.join(&self.key) {
            found.entry.take_if(|entry| !load.accepts(&**entry.value()));
            Box::pin(self.run_flight(flight, load, found, need, None)).await;
        }
        false
    }

    fn start(&self) -> Start {
        Start { position: self.parts.ledger.position(), time: self.now() }
    }

    fn now(&self) -> Time {
        self.parts.config.clock.now()
    }
}
