//! A request's whole way, from top to bottom: memory, Redis, flight, lease, slot, load, store.
//!
//! This is the only code that joins those parts. [`Pipeline::fetch`] is the outline, and the steps
//! follow in their order.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{Instrument, Span};

use crate::config::Config;
use crate::instance::Parts;
use crate::load::{
    self, Answer, Audience, Encode, Flight, Flights, Hit, HitForPass, LeaseAttempt, Load,
    LoadContext, LoadStart, Loaded, OwnReply, PendingStore, Query, Refusal, Role, Scope, Slot,
    Verdict, WritePermit,
};
use crate::memory::{MemoryEntry, RefreshClaim};
use crate::model::{Entry, Key, Source, Upkeep, may_serve};
use crate::remote::{Fence, Outcome, Record, Stamp};
use crate::runtime::Time;
use crate::telemetry::{Event, Meter};

/// After this many entries from other instances that were of no use here, a leader stops waiting
/// for the lease.
const MOST_USELESS_ENTRIES: u32 = 2;

pub(crate) struct Pipeline {
    parts: Parts,
    /// Reads and loads have flights of their own, so that a request which Redis can answer never
    /// waits for a slow refresh.
    reads: Flights<Found>,
    loads: Flights<Landing>,
    hit_for_pass: HitForPass,
}

/// What the two tiers have under a key.
#[derive(Clone)]
struct Found {
    /// It may be past serving.
    entry: Option<Arc<Entry>>,
    source: Source,
    /// The stamp of what Redis has. `None` if Redis is away or has failed, and then the request
    /// does not ask it again.
    stamp: Option<Stamp>,
}

/// What a flight gives its waiters. With `None` they start again.
type Landing = Option<Result<(Arc<Entry>, Source), Refusal>>;

/// What a flight gives its leader: the reply, or else the load back, unused.
type Led<L> = Result<OwnReply<L>, (L, Landing)>;

impl Pipeline {
    pub fn new(parts: Parts) -> Self {
        Self {
            parts,
            reads: Flights::new(),
            loads: Flights::new(),
            hit_for_pass: HitForPass::new(),
        }
    }

    #[inline]
    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Shows `visit` the entry in memory. A hit ends here, without waiting or allocating.
    #[inline]
    pub fn visit<R>(
        &self,
        meter: &Meter,
        key: &[u8],
        visit: impl FnOnce(MemoryEntry<'_>) -> Option<R>,
    ) -> Option<R> {
        let Parts { memory, ledger, slots, config, .. } = &self.parts;
        // A refresh that reads its own key must not get the old value.
        if Scope::is_loading(slots, key) {
            return None;
        }
        // The clock comes first, because reading it makes the CPU wait for all earlier reads.
        let now = config.clock.now();
        memory.visit(key, |entry, scratch| {
            let freshness = may_serve(entry, Source::Memory, ledger.has_purged(entry), now);
            visit(MemoryEntry::new(entry, scratch, freshness, now, config, meter))
        })
    }

    /// Answers a request from either tier, from another request's load, or from its own.
    pub async fn fetch<L: Load>(self: &Arc<Self>, query: &Query, mut load: L) -> Answer<L> {
        if Scope::is_loading(&self.parts.slots, query.key.as_bytes()) {
            // It would wait for the flight that it is part of.
            return Answer::Own(load::run_uncached(load).await);
        }
        let arrived = self.parts.ledger.position();
        let mut asks_redis = true;
        loop {
            let skips_queue = self.hit_for_pass.is_marked(&query.key, || self.now());
            let found = self.read(query, arrived, asks_redis && !skips_queue).await;
            asks_redis = found.stamp.is_some();
            if let Some(hit) = self.hit(found.entry.as_ref(), found.source, arrived) {
                return self.serve(query, hit, load);
            }
            let found = found.accepted_by(&load);
            if skips_queue {
                return Box::pin(self.load_alone(query, load, &found)).await;
            }

            let landing;
            (load, landing) = match self.loads.join(&query.key) {
                Role::Waiter(flight) => (load, Box::pin(self.wait(flight)).await),
                Role::Leader(flight) => {
                    match Box::pin(self.lead(query, flight, load, &found)).await {
                        Ok(reply) => return self.own_answer(reply, &found),
                        Err(unused) => unused,
                    }
                }
            };
            match landing {
                // If a purge before this request's arrival rules the entry out, the request starts
                // again. The next flight begins after it, so no number of purges can starve it.
                Some(Ok((entry, source))) => {
                    if let Some(hit) = self.hit(Some(&entry), source, arrived) {
                        return self.serve(query, hit, load);
                    }
                }
                // The leader found no slot, but this request needs none.
                Some(Err(Refusal::Overloaded)) if self.is_nested(&load) => {}
                Some(Err(Refusal::Failed(Some(failure)))) if !load.accepts(&*failure) => {
                    return Box::pin(self.load_after_failure(query, load, &found)).await;
                }
                Some(Err(refusal)) => return self.refuse(refusal, &found),
                None => {}
            }
        }
    }

    /// The way of a request that must not share a load. With `reloads`, it loads even if there is
    /// an entry that suits it.
    pub async fn fetch_alone<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        load: L,
        reloads: bool,
    ) -> Answer<L> {
        let arrived = self.parts.ledger.position();
        let mut found = self.read(query, arrived, true).await;
        if reloads && found.source != Source::Redis && found.stamp.is_some() {
            // A load replaces only the entry in Redis that it has seen.
            found = Box::pin(self.read_redis(query, found.entry)).await;
        }
        let hit = self.hit(found.entry.as_ref(), found.source, arrived);
        let found = found.accepted_by(&load);
        match hit {
            Some(hit) if !reloads || found.entry.is_none() => self.serve(query, hit, load),
            _ => self.load_alone(query, load, &found).await,
        }
    }

    /// Reads both tiers, and never loads.
    pub async fn get(&self, query: &Query) -> Option<Hit> {
        let arrived = self.parts.ledger.position();
        let found = self.read(query, arrived, true).await;
        self.hit(found.entry.as_ref(), found.source, arrived)
    }

    // Memory, then Redis.

    /// What a request that arrived at this position of the ledger finds. Requests for one key share
    /// one read of Redis.
    async fn read(&self, query: &Query, arrived: u64, asks_redis: bool) -> Found {
        let asks_redis = asks_redis && self.parts.link.first_attempt().await;
        loop {
            let copy = self.copy(query);
            if !asks_redis || self.hit(copy.as_ref(), Source::Memory, arrived).is_some() {
                // Should the copy lapse before it is served, the lease finds out what Redis has.
                let stamp = asks_redis.then(Stamp::default);
                return Found { entry: copy, source: Source::Unconfirmed, stamp };
            }
            let found = match self.reads.join(&query.key) {
                Role::Leader(flight) => {
                    let found = self.read_redis(query, copy).await;
                    flight.land(&found);
                    found
                }
                Role::Waiter(flight) => match flight.await {
                    Ok(found) => found,
                    Err(_) => continue,
                },
            };
            // A shared read may have begun before a purge that came before this request.
            if !found
                .entry
                .as_ref()
                .is_some_and(|entry| self.parts.ledger.had_purged(entry, arrived))
            {
                return found;
            }
        }
    }

    /// The entry in memory, unless it is purged.
    fn copy(&self, query: &Query) -> Option<Arc<Entry>> {
        let copy = self.parts.memory.get(query.key.as_bytes())?;
        let is_purged = self.parts.ledger.has_purged(&copy);
        self.discard_if(is_purged, query, copy)
    }

    fn discard_if(&self, is_purged: bool, query: &Query, copy: Arc<Entry>) -> Option<Arc<Entry>> {
        if is_purged {
            query.meter.count(Event::Invalidated);
            self.parts.memory.remove(&copy);
        }
        (!is_purged).then_some(copy)
    }

    /// Reads Redis, and brings memory up to date with it.
    async fn read_redis(&self, query: &Query, copy: Option<Arc<Entry>>) -> Found {
        let (position, began) = (self.parts.ledger.position(), self.now());
        let reading = match self.parts.purges.usable_session() {
            Some(session) => session.read(&query.key, copy.as_deref()).await.ok(),
            None => None,
        };
        let Some(reading) = reading else {
            return Found { entry: copy, source: Source::Unconfirmed, stamp: None };
        };
        let copy = copy.and_then(|copy| {
            let is_purged = reading.copy_is_purged || self.parts.ledger.had_purged(&copy, position);
            self.discard_if(is_purged, query, copy)
        });
        // A later load here may not have reached Redis, yet or at all.
        let is_outdated = |record: &Record| {
            let copy = copy.as_ref().map(|copy| copy.meta());
            copy.is_some_and(|copy| {
                copy.id != record.meta.id && copy.loaded_at > record.meta.loaded_at
            })
        };
        let confirmed = match reading.record {
            Some(record) if !is_outdated(&record) => self.promote(query, record, position, began),
            _ if reading.confirms_copy => {
                copy.clone().inspect(|copy| copy.confirm(began, self.config().memory_ttl))
            }
            _ => None,
        };
        let source = if confirmed.is_some() { Source::Redis } else { Source::Unconfirmed };
        Found { entry: confirmed.or(copy), source, stamp: Some(reading.stamp) }
    }

    /// Decodes what a read found, and copies it into memory.
    fn promote(
        &self,
        query: &Query,
        record: Record,
        position: u64,
        began: Time,
    ) -> Option<Arc<Entry>> {
        let Record { mut meta, tokens, payload } = record;
        // A codec that panics on these bytes would fail every request until they expire.
        let (value, size) = catch_unwind(AssertUnwindSafe(|| (query.decode)(&payload))).ok()??;
        // Redis's clock can step back.
        meta.loaded_at = meta.loaded_at.min(self.now());
        let entry = Entry::new(query.key.clone(), value, size, meta, position, self.config().beta);
        entry.confirm(began, self.config().memory_ttl);
        let _ = entry.tokens().set(tokens);
        let entry = Arc::new(entry);
        if !self.parts.ledger.has_purged(&entry) {
            // A load here may have ended during the read, and not be in Redis yet.
            self.parts.memory.insert(&entry, |resident| resident.meta().loaded_at < began);
        }
        Some(entry)
    }

    // The flight.

    async fn wait(&self, flight: oneshot::Receiver<Landing>) -> Landing {
        // A flight can use up the load timeout twice: on another instance's lease, then on its own
        // load. A waiter allows it once, plus the other waits, so that a hung load times out first.
        let config = self.config();
        let patience = config.load_timeout + config.origin_wait + config.redis_timeout;
        timeout(patience, flight)
            .await
            .map_or(Some(Err(Refusal::TimedOut)), |landed| landed.ok()?)
    }

    /// Runs the flight in a task of its own, which outlives a leader who hangs up.
    async fn lead<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        flight: Flight<Landing>,
        load: L,
        found: &Found,
    ) -> Led<L> {
        let (leader, led) = oneshot::channel();
        let span = tracing::info_span!("levee.load", layer = query.meter.name(), key = ?query.key);
        let (pipeline, query, found) = (self.clone(), query.clone(), found.clone());
        let task = Scope::current().carry(async move {
            pipeline.run_flight(&query, flight, load, found, Some(leader)).await;
        });
        self.parts.tasks.spawn(task.instrument(span.or_current()));
        led.await.unwrap_or_else(|_| {
            Ok(OwnReply { reply: Err(Box::new("the runtime stopped during a load")), failed: true })
        })
    }

    /// Takes the lease and a slot, loads, answers everyone, and then stores. A flight without a
    /// leader is a refresh.
    async fn run_flight<L: Load>(
        &self,
        query: &Query,
        flight: Flight<Landing>,
        load: L,
        found: Found,
        leader: Option<oneshot::Sender<Led<L>>>,
    ) {
        let Parts { lifecycle, slots, ledger, .. } = &self.parts;
        let audience = if leader.is_some() { Audience::Flight } else { Audience::Refresh };
        let mut leader = leader.unwrap_or_else(|| oneshot::channel().0);
        let turn = self.take_turn(query, &found, audience, self.is_nested(&load));
        let (permit, slot) = match lifecycle.unless_abandoned(turn).await {
            Some(Ok(turn)) => turn,
            Some(Err(landing)) => {
                flight.land(&landing);
                return drop(leader.send(Err((load, landing))));
            }
            None => return,
        };

        let start = self.load_start();
        let running = Scope::enter(slots, &query.key, self.run_load(query, load, audience, &found));
        let mut running = Box::pin(lifecycle.unless_abandoned(running));
        let Ok(ended) = timeout(self.config().load_timeout, &mut running).await else {
            tracing::warn!("a load timed out");
            query.meter.count(Event::LoadFailed);
            drop(permit);
            flight.land(&Some(Err(Refusal::TimedOut)));
            // The leader's own request goes on, with its slot, for as long as it has a caller.
            return tokio::select! {
                biased;
                Some((reply, verdict)) = running => {
                    if matches!(verdict, Verdict::Uncacheable) {
                        self.mark_uncacheable(&query.key, start.time());
                    }
                    drop(leader.send(Ok(reply)));
                }
                () = leader.closed() => {}
            };
        };
        let Some((reply, verdict)) = ended else { return };
        drop(slot);

        let (landing, store) =
            self.keep(&query.key, Loaded { verdict, start, ended: self.now(), permit });
        if matches!(&landing, Some(Ok((entry, _))) if ledger.has_purged(entry)) {
            query.meter.count(Event::Invalidated);
        }
        flight.land(&landing);
        drop((landing, leader.send(Ok(reply))));
        self.store(&query.key, store).await;
    }

    // The lease, then the slot.

    /// Waits for the flight's turn to load. The error is how it lands without a load.
    async fn take_turn(
        &self,
        query: &Query,
        found: &Found,
        audience: Audience,
        is_nested: bool,
    ) -> Result<(Option<WritePermit>, Option<Slot>), Landing> {
        // Another flight may have landed between this request's read and its joining.
        let seen_id = found.entry.as_ref().map(|entry| entry.meta().id);
        let newer = self.copy(query).filter(|copy| Some(copy.meta().id) != seen_id);
        if let Some(hit) =
            self.current_hit(newer.as_ref(), Source::Memory).filter(|hit| !hit.is_stale())
        {
            return Err(Some(Ok((hit.entry().clone(), Source::Memory))));
        }

        let lease =
            timeout(self.config().load_timeout, self.take_lease(query, found.stamp.clone()));
        let permit = lease.await.map_err(|_| Some(Err(Refusal::TimedOut)))??;
        let slot = match audience {
            // A refresh takes only a free slot. Requests that joined it start again, and may wait.
            Audience::Refresh => Some(self.parts.slots.take(Duration::ZERO).await.ok_or(None)?),
            _ => self.take_slot(is_nested).await.map_err(|refusal| Some(Err(refusal)))?,
        };
        Ok((permit, slot))
    }

    /// Takes the lease, or waits until its holder's load settles the matter. If Redis fails, the
    /// load goes ahead without a permit, and stays in memory.
    async fn take_lease(
        &self,
        query: &Query,
        mut seen: Option<Stamp>,
    ) -> Result<Option<WritePermit>, Landing> {
        let began = self.now();
        let mut useless_entries = 0;
        while let Some((session, stamp)) = self.parts.purges.usable_session().zip(seen.clone()) {
            let unleased = || {
                Ok(Some(WritePermit::without_lease(
                    session.clone(),
                    Fence::Unchanged(stamp.clone()),
                )))
            };
            if useless_entries == MOST_USELESS_ENTRIES {
                return unleased();
            }
            match self.parts.leases.attempt(&session, query.key.name(), stamp.clone()).await {
                Ok(LeaseAttempt::Granted(permit)) => return Ok(Some(permit)),
                Ok(LeaseAttempt::Waited(None | Some(Outcome::Failed))) => {}
                Ok(LeaseAttempt::Waited(Some(Outcome::NotStored | Outcome::TooLarge))) => {
                    return unleased();
                }
                Ok(LeaseAttempt::Waited(Some(Outcome::Uncacheable))) => {
                    self.mark_uncacheable(&query.key, began);
                    return Err(None);
                }
                Ok(LeaseAttempt::EntryChanged | LeaseAttempt::Waited(Some(Outcome::Stored))) => {
                    let position = self.parts.ledger.position();
                    let found = self.read_redis(query, None).await;
                    let new_entry = found.entry.filter(|_| found.stamp != seen);
                    if let Some(hit) = self.hit(new_entry.as_ref(), Source::Redis, position) {
                        return Err(Some(Ok((hit.entry().clone(), Source::Redis))));
                    }
                    seen = found.stamp;
                    useless_entries += 1;
                }
                Err(_) => break,
            }
        }
        Ok(None)
    }

    /// Waits for the origin slot of a load that has a caller. A nested load needs none.
    async fn take_slot(&self, is_nested: bool) -> Result<Option<Slot>, Refusal> {
        if is_nested {
            return Ok(None);
        }
        self.parts.slots.take(self.config().origin_wait).await.map(Some).ok_or(Refusal::Overloaded)
    }

    fn is_nested(&self, load: &impl Load) -> bool {
        load.is_nested() || Scope::has_slot(&self.parts.slots)
    }

    // The load.

    fn load_start(&self) -> LoadStart {
        LoadStart::new(self.parts.ledger.position(), self.now())
    }

    async fn run_load<L: Load>(
        &self,
        query: &Query,
        load: L,
        audience: Audience,
        found: &Found,
    ) -> (OwnReply<L>, Verdict) {
        let previous = self.current_hit(found.entry.as_ref(), Source::Flight);
        let context = LoadContext { audience, previous };
        load::run(load, context, query, &self.parts.telemetry, &self.config().clock).await
    }

    /// Loads in the caller's own task, with no flight, lease or slot. The result may still be stored.
    async fn load_alone<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        load: L,
        found: &Found,
    ) -> Answer<L> {
        let start = self.load_start();
        let permit =
            self.permit_without_lease(Fence::Unchanged(found.stamp.clone().unwrap_or_default()));
        let (reply, verdict) = self.run_load(query, load, Audience::Alone, found).await;
        if let (_, store @ Some(_)) =
            self.keep(&query.key, Loaded { verdict, start, ended: self.now(), permit })
        {
            let (pipeline, key) = (self.clone(), query.key.clone());
            let task = async move { _ = pipeline.store(&key, store).await };
            self.parts.tasks.spawn(task.instrument(Span::current()));
        }
        self.own_answer(reply, found)
    }

    /// Loads for a waiter whom the flight's failure does not suit. The origin is in trouble, so
    /// this takes a slot.
    async fn load_after_failure<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        load: L,
        found: &Found,
    ) -> Answer<L> {
        match self.take_slot(self.is_nested(&load)).await {
            Ok(_slot) => {
                Scope::enter(&self.parts.slots, &query.key, self.load_alone(query, load, found))
                    .await
            }
            Err(refusal) => self.refuse(refusal, found),
        }
    }

    fn permit_without_lease(&self, fence: Fence) -> Option<WritePermit> {
        Some(WritePermit::without_lease(self.parts.purges.usable_session()?, fence))
    }

    // The store: in memory at once, and in Redis after the callers have their answers.

    /// Carries out a load's verdict in memory. Gives what the waiters get, and what is left to store.
    fn keep(&self, key: &Key, loaded: Loaded) -> (Landing, Option<PendingStore>) {
        let Loaded { verdict, start, ended, permit } = loaded;
        let (landing, outcome, store) = match verdict {
            Verdict::Store(fill) => {
                let (entry, encode) = start.entry(key, *fill, ended, self.config());
                if !self.parts.ledger.has_purged(&entry) {
                    self.parts.memory.insert(&entry, |_| true);
                }
                if entry.meta().lifetime.is_reusable() {
                    self.hit_for_pass.unmark(key);
                    let landing = Some(Ok((entry.clone(), Source::Flight)));
                    return (
                        landing,
                        permit.map(|permit| PendingStore::Entry(entry, encode, permit)),
                    );
                }
                // Every request must ask the origin, so there is nothing to share or to queue for.
                // The copy in memory lets them ask conditionally.
                self.hit_for_pass.mark(key, ended);
                (None, Outcome::Uncacheable, None)
            }
            Verdict::TooLarge(fill) => {
                self.parts.memory.remove_key(key);
                let (entry, _) = start.entry(key, *fill, ended, self.config());
                (Some(Ok((entry, Source::Flight))), Outcome::TooLarge, None)
            }
            Verdict::Uncacheable => {
                self.mark_uncacheable(key, start.time());
                (None, Outcome::Uncacheable, None)
            }
            Verdict::Streaming(rest) => {
                self.mark_uncacheable(key, start.time());
                // The lease ends now, and takes the old entry with it.
                let if_absent = Fence::Unchanged(Stamp::default());
                let permit = permit
                    .as_ref()
                    .map(|permit| WritePermit::without_lease(permit.session().clone(), if_absent));
                (
                    None,
                    Outcome::Uncacheable,
                    Some(PendingStore::Body { rest, start, ended, permit }),
                )
            }
            Verdict::Partial => (None, Outcome::Failed, None),
            Verdict::Failed(shared) => (Some(Err(Refusal::Failed(shared))), Outcome::Failed, None),
        };
        if let Some(permit) = permit {
            permit.release(outcome);
        }
        (landing, store)
    }

    /// Drops the copy of a key whose load was not cacheable, and lets its requests skip the queue.
    fn mark_uncacheable(&self, key: &Key, load_began: Time) {
        self.parts.memory.remove_key(key);
        // Extend the mark by the load time, so that it cannot expire while the next load runs.
        let now = self.now();
        self.hit_for_pass.mark(key, now + (now - load_began));
    }

    /// Returns whether Redis has got the entry.
    async fn store(&self, key: &Key, mut pending: Option<PendingStore>) -> bool {
        let Parts { lifecycle, memory, .. } = &self.parts;
        if let Some(PendingStore::Body { rest, start, ended, permit }) = pending {
            let rest = timeout(self.config().load_timeout, lifecycle.unless_abandoned(rest));
            let Ok(Some(Ok(fill))) = rest.await else { return false };
            // A load that began later may have ended meanwhile.
            if memory.get(key.as_bytes()).is_some_and(|copy| copy.meta().loaded_at > start.time()) {
                return false;
            }
            pending =
                self.keep(key, Loaded { verdict: Verdict::Store(fill), start, ended, permit }).1;
        }
        let Some(PendingStore::Entry(entry, encode, permit)) = pending else { return false };
        let began = self.now();
        let Some(fence_held) = self.write(&entry, encode, &permit).await else {
            permit.release(Outcome::NotStored);
            return false;
        };
        permit.mark_used();
        if fence_held {
            entry.confirm(began, self.config().memory_ttl);
        } else {
            // Another load of the key has come between, and its data may be newer.
            memory.remove(&entry);
        }
        fence_held
    }

    /// Writes an entry to Redis without undoing a purge, and returns whether the fence held. `None`
    /// if a purge has overtaken the load, or Redis has failed.
    ///
    /// The tokens are taken *before* the bus counter is read. A purge that removes a token after
    /// that ends the entry. One that removed it earlier has announced itself earlier still, so
    /// catching up with the counter brings it into the ledger.
    async fn write(&self, entry: &Entry, encode: Encode, permit: &WritePermit) -> Option<bool> {
        let (Parts { purges, ledger, .. }, session) = (&self.parts, permit.session());
        let tokens = session.take_tokens(entry).await.ok()?;
        purges.catch_up(session).await.ok()?;
        if purges.bus().is_purging(&entry.meta().tags) || ledger.has_purged(entry) {
            return None;
        }
        session.write(entry, tokens, encode, permit.fence()).await.ok()
    }

    /// Stores a value that no load has made. Returns whether the fleet has it.
    pub async fn set(&self, key: &Key, verdict: Verdict) -> bool {
        let (start, permit) = (self.load_start(), self.permit_without_lease(Fence::None));
        let (_, store) = self.keep(key, Loaded { verdict, start, ended: self.now(), permit });
        self.store(key, store).await || !self.parts.link.is_configured()
    }

    // The answer.

    /// `entry` as a hit, if a request that arrived at this position of the ledger may have it.
    fn hit(&self, entry: Option<&Arc<Entry>>, source: Source, arrived: u64) -> Option<Hit> {
        let (entry, now) = (entry?, self.now());
        let freshness =
            may_serve(entry, source, self.parts.ledger.had_purged(entry, arrived), now)?;
        Some(Hit::new(entry.clone(), source, freshness, now))
    }

    /// `entry` as a hit, if a request that arrived now could have it.
    fn current_hit(&self, entry: Option<&Arc<Entry>>, source: Source) -> Option<Hit> {
        self.hit(entry, source, self.parts.ledger.position())
    }

    /// Answers with a hit, and hands the request's load to a refresh if one is due.
    fn serve<L: Load>(self: &Arc<Self>, query: &Query, hit: Hit, load: L) -> Answer<L> {
        if !load.accepts(&**hit.value()) {
            return Answer::Mismatch(hit, load);
        }
        if hit.source() != Source::Flight
            && load.can_refresh()
            && let Some(claim) = RefreshClaim::of(hit.entry(), hit.time(), self.config())
        {
            self.refresh(query.clone(), claim, load);
        }
        Answer::Hit(hit)
    }

    /// The answer to the request that loaded. A panic reaches it as it would without a cache.
    fn own_answer<L: Load>(&self, own: OwnReply<L>, found: &Found) -> Answer<L> {
        match self.current_hit(found.entry.as_ref().filter(|_| own.failed), Source::StandIn) {
            Some(stand_in) => Answer::Hit(stand_in),
            None => Answer::Own(own.reply.unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    fn refuse<L: Load>(&self, refusal: Refusal, found: &Found) -> Answer<L> {
        let stand_in = self.current_hit(found.entry.as_ref(), Source::StandIn);
        stand_in.map_or(Answer::Refused(refusal), Answer::Hit)
    }

    // The refresh: the same way in the background, with the load of a request that hit.

    pub fn refresh<L: Load>(self: &Arc<Self>, query: Query, claim: RefreshClaim, load: L) {
        // A service can be called on a thread that has no runtime.
        if tokio::runtime::Handle::try_current().is_err() || self.parts.lifecycle.is_stopping() {
            return claim.give_back(self.config());
        }
        let span =
            tracing::info_span!("levee.refresh", layer = query.meter.name(), key = ?query.key);
        span.follows_from(Span::current());
        let pipeline = self.clone();
        let task = async move {
            if !pipeline.keep_alive(&query, &claim, load).await {
                claim.give_back(pipeline.config());
            }
        };
        self.parts.tasks.spawn(task.instrument(span.or_current()));
    }

    /// Returns whether Redis has renewed the claimed entry. Otherwise the claim is given back, which
    /// does no harm if another entry has taken its place.
    async fn keep_alive<L: Load>(&self, query: &Query, claim: &RefreshClaim, load: L) -> bool {
        let position = self.parts.ledger.position();
        let found = self.read_redis(query, Some(claim.entry().clone())).await;
        let in_redis = found.entry.as_ref().filter(|_| found.source == Source::Redis);
        if let Some(hit) = self.hit(in_redis, Source::Redis, position).filter(|hit| !hit.is_stale())
        {
            let is_same = hit.entry().meta().id == claim.entry().meta().id;
            if !is_same || claim.upkeep() == Upkeep::Renew {
                return is_same;
            }
        }
        if let Role::Leader(flight) = self.loads.join(&query.key) {
            let found = found.accepted_by(&load);
            Box::pin(self.run_flight(query, flight, load, found, None)).await;
        }
        false
    }

    fn config(&self) -> &Config {
        &self.parts.config
    }

    fn now(&self) -> Time {
        self.parts.config.clock.now()
    }
}

impl Found {
    /// Without an entry that does not suit the request, which can neither stand in nor be revalidated.
    fn accepted_by(mut self, load: &impl Load) -> Self {
        self.entry.take_if(|entry| !load.accepts(&**entry.value()));
        self
    }
}
