//! A request's whole way, from top to bottom: memory, Redis, flight, lease, slot, load, store.
//!
//! This is the only code that joins those parts. [`Pipeline::fetch`] is the outline, and the steps
//! follow in their order.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{Instrument, Span, info_span};

use crate::instance::Parts;
use crate::load::*;
use crate::memory::{MemoryEntry, RefreshClaim};
use crate::model::{Entry, Key, PurgeKind, Source, Start, Trust, Upkeep, may_serve};
use crate::remote::{Fence, Outcome, Record, Stamp, Validity};
use crate::runtime::Time;
use crate::telemetry::{Event, Meter, contain_panic};

/// After this many entries from other instances that were of no use here, a leader stops waiting
/// for the lease.
const MOST_USELESS_ENTRIES: u32 = 2;

/// How long requests wait for the end of an open body that they cannot follow.
const OPEN_BODY_WAIT: Duration = Duration::from_secs(5);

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
    route: Arc<Route>,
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
    pub fn new(
        parts: Arc<Parts>,
        key: Key,
        route: Arc<Route>,
        decode: Arc<Decode>,
        meter: Arc<Meter>,
    ) -> Self {
        let time = parts.config.clock.now();
        let was_confirmed = time < parts.link.trust().confirmed_until;
        let arrival = Start { position: parts.ledger.position(), time };
        Self { parts, key, route, decode, meter, arrival, was_confirmed, redis_has_failed: false }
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
            if let Some(hit) = hit.filter(|_| is_shared || found.entry.is_none()) {
                return self.serve(hit, load);
            }
            // A copy that Redis cannot confirm is reloaded only if that makes nobody wait for a slot
            // or for another request. Otherwise it is served, marked stale.
            let unconfirmed = self.hit(found.entry.as_ref(), Source::Outage).filter(|_| is_shared);
            let need = self.slot_need(&load, &found, unconfirmed.is_some());
            let can_reload =
                || need != SlotNeed::Reload || self.parts.slots.has_room_for_reload(&self.route);
            let role = match unconfirmed {
                Some(copy) if !can_reload() => return Answer::Hit(copy),
                None if is_pass || !is_shared => None,
                _ => Some(self.parts.loads.join(&self.key)),
            };
            if let (Some(Role::Waiter(_)), Some(copy)) = (&role, unconfirmed) {
                return Answer::Hit(copy);
            }

            let loading = self.unless_stand_in(&found, self.take_part(role, load, &found, need));
            let landing;
            (landing, load) = match Box::pin(loading).await {
                Ok(Attempt::Loaded(reply)) => return self.own_answer(reply, &found),
                Ok(Attempt::Landed(landing, unused)) => (landing, unused),
                Ok(Attempt::Cancelled) => return self.refuse(Refusal::TimedOut, &found),
                Err(stand_in) => return Answer::Hit(stand_in),
            };
            match landing {
                // If a purge before this request's arrival rules the entry out, the request starts
                // again. The next flight begins after it, so no number of purges can starve it.
                Landing::Entry(entry, source) => {
                    if let Some(hit) = self.hit(Some(&entry), source) {
                        return self.serve(hit, load);
                    }
                }
                // The leader found no slot, but this request needs none.
                Landing::Refused(Refusal::Overloaded) if need == SlotNeed::Nested => {}
                Landing::Refused(refusal) => return self.refuse(refusal, &found),
                Landing::Head(_) | Landing::LoadAlone | Landing::StartAgain => {}
            }
        }
    }

    /// Reads both tiers, and never loads.
    pub async fn get(mut self) -> Option<Hit> {
        let found = self.read(true, FetchMode::Shared).await;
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
        let (key, known) = (&self.key, copy.as_deref());
        let read = purges.on_session(|session| async move { session.read(key, known).await });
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
        self.route.note_stored();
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

    /// Leads a flight or waits for it. Loads alone if there is none, or it has nothing to share.
    async fn take_part<L: Load>(
        &self,
        role: Option<Role<Landing>>,
        load: L,
        found: &Found,
        need: SlotNeed,
    ) -> Attempt<L> {
        let outcome = match role {
            Some(Role::Leader(flight)) => self.lead(Some(flight), load, found, need).await,
            Some(Role::Waiter(flight)) => {
                Attempt::Landed(self.wait(flight, load.can_follow()).await, load)
            }
            None => Attempt::Landed(Landing::LoadAlone, load),
        };
        let load = match outcome {
            Attempt::Landed(Landing::LoadAlone, load) => load,
            Attempt::Landed(Landing::Refused(Refusal::Failed(Some(failure))), load)
                if !load.accepts(&*failure) =>
            {
                load
            }
            outcome => return outcome,
        };
        self.lead(None, load, found, need).await
    }

    async fn wait(&self, mut flight: oneshot::Receiver<Landing>, can_follow: bool) -> Landing {
        // A flight can use up the load timeout twice: on another instance's lease, then on its own
        // load. A waiter allows it once, plus the other waits, so that a hung load times out first.
        let config = &self.parts.config;
        let mut patience = config.load_timeout + config.origin_wait + config.redis_timeout;
        let mut otherwise = Landing::Refused(Refusal::TimedOut);
        loop {
            let head = match timeout(patience, flight).await {
                Ok(Ok(Landing::Head(head))) => head,
                Ok(landing) => return landing.unwrap_or(Landing::StartAgain),
                Err(_) => return otherwise,
            };
            if !head.meta().lifetime.is_reusable() {
                return Landing::LoadAlone;
            } else if can_follow && self.hit(Some(&head), Source::Flight).is_some() {
                return Landing::Entry(head, Source::Flight);
            }
            // The request needs the whole entry, or a purge has ruled this one out.
            let Some(rest) = self.parts.loads.rejoin(&self.key) else { return Landing::StartAgain };
            patience = head.meta().loaded_at + OPEN_BODY_WAIT - self.now();
            (flight, otherwise) = (rest, Landing::LoadAlone);
        }
    }

    /// Runs the load in a task of its own, which can outlive this request.
    async fn lead<L: Load>(
        &self,
        flight: Option<Flight<Landing>>,
        load: L,
        found: &Found,
        need: SlotNeed,
    ) -> Attempt<L> {
        let (caller, outcome) = oneshot::channel();
        let span = info_span!("levee.load", layer = self.meter.name(), key = ?self.key);
        let (this, party, found) = (self.clone(), Party::new(flight, Some(caller)), found.clone());
        let task = async move { this.run(party, load, found, need).await };
        self.parts.tasks.spawn(Scope::current().carry(task).instrument(span.or_current()));
        outcome.await.unwrap_or(Attempt::Cancelled)
    }

    /// Takes the lease and a slot, loads, answers everyone, and then stores.
    async fn run<L: Load>(&self, mut party: Party<L>, load: L, found: Found, need: SlotNeed) {
        let Parts { lifecycle, slots, config, .. } = &*self.parts;
        let audience = party.audience();
        // Any other load is of use to later requests, even if its caller hangs up.
        let ends_with_caller = audience == Audience::Alone && self.stand_in(&found).is_none();
        let turn = tokio::select! {
            biased;
            () = party.caller_gone(), if ends_with_caller => None,
            turn = lifecycle.unless_abandoned(self.take_turn(audience, &found, need)) => turn,
        };
        let (mut permit, slot) = match turn {
            Some(Ok(turn)) => turn,
            Some(Err(landing)) => {
                party.land(&landing);
                return party.answer_caller(Some(Attempt::Landed(landing, load)));
            }
            None => return,
        };

        let (start, deadline) = (self.start(), Instant::now() + config.load_timeout);
        let has_slot = matches!(need, SlotNeed::Nested | SlotNeed::LayerOnly) || !slot.is_empty();
        let scope = Scope::of_load(slots, &self.key, &self.route, has_slot);
        let previous = self.hit_now(found.entry.as_ref(), Source::Flight);
        let sharing = Sharing::default();
        let context = LoadContext { audience, previous, has_slot, sharing: sharing.clone() };
        let running = self.run_load(load, context);
        let mut running = Box::pin(lifecycle.unless_abandoned(scope.clone().carry(running)));
        let (reply, mut verdict) = loop {
            tokio::select! {
                biased;
                ran = &mut running => match ran { Some(ran) => break ran, None => return },
                () = party.caller_gone(), if ends_with_caller => return,
                () = sharing.ruled_out(), if party.audience() != Audience::Alone => {
                    party.land(&Landing::LoadAlone);
                    release(permit.take(), Outcome::Uncacheable);
                }
                () = sleep_until(deadline) => {
                    release(permit, Outcome::Failed);
                    return self.run_overdue(party, slot.until_needed(running), start).await;
                }
            }
        };

        // A load that has ended is in memory before its caller is answered. One that goes on is not.
        let (mut dated, mut reply) = (self.now(), Some(Attempt::Loaded(reply)));
        while let Verdict::Unfinished(Unfinished { head, rest }) = verdict {
            party.answer_caller(reply.take());
            let is_open_body = head.is_some();
            if let Some(head) = head {
                let (head, ..) = make_entry(&self.key, *head, start, dated, config);
                // It never goes into memory, so a soft purge rules it out like any other.
                head.retire();
                party.publish(head);
            }
            let rest = self.read_rest(scope.clone().carry(rest), start, deadline, permit.as_mut());
            verdict = lifecycle.unless_abandoned(rest).await.unwrap_or(Verdict::Partial);
            if !is_open_body {
                // The rest was another call to the origin, whose answer is only now beginning to age.
                dated = self.now();
            }
        }

        // Another load may have ended since the caller's answer, and its entry may be the newer one.
        let is_outdated = || self.copy().is_some_and(|copy| copy.meta().loaded_at > start.time);
        if reply.is_none() && is_outdated() {
            release(permit, Outcome::NotStored);
            drop(slot);
            return party.land(&Landing::StartAgain);
        }

        let retires_entry = matches!(verdict, Verdict::Uncacheable(..) | Verdict::TooLarge(_));
        let had_lease = permit.is_some() && audience != Audience::Alone;
        let (landing, store) = self.apply_verdict(verdict, start, dated, permit);
        drop(slot);
        party.land(&landing);
        party.answer_caller(reply);
        drop(landing);
        if self.store(store).await || retires_entry && had_lease {
            self.announce_early_change(&found, start);
        }
    }

    /// A load has passed its timeout. It goes on for its own caller only, and is not stored.
    async fn run_overdue<L: Load>(
        &self,
        mut party: Party<L>,
        running: impl Future<Output = Option<Option<LoadEnd<L>>>>,
        start: Start,
    ) {
        if party.audience() != Audience::Alone {
            party.land(&Landing::Refused(Refusal::TimedOut));
            self.meter.count(Event::LoadFailed);
            contain_panic(|| tracing::warn!("a load timed out"));
        }
        let ran = tokio::select! {
            biased;
            () = party.caller_gone() => None,
            ran = running => ran.flatten(),
        };
        if let Some((reply, verdict)) = ran {
            if matches!(verdict, Verdict::Uncacheable(..)) {
                self.apply_verdict(verdict, start, self.now(), None);
            }
            party.answer_caller(Some(Attempt::Loaded(reply)));
        }
    }

    // The lease, then the slot.

    /// Waits for the load's turn. The error is how its flight lands without it.
    async fn take_turn(&self, audience: Audience, found: &Found, need: SlotNeed) -> Turn {
        let Parts { slots, config, .. } = &*self.parts;
        let permit = if audience == Audience::Alone {
            self.permit_without_lease(Fence::Unchanged(found.stamp.clone().unwrap_or_default()))
        } else {
            self.check_for_newer(found)?;
            let lease = timeout(config.load_timeout, self.take_lease(audience, found)).await;
            lease.map_err(|_| Landing::Refused(Refusal::TimedOut))??
        };
        let slot = slots.take(&self.route, need, config.origin_wait).await;
        if audience == Audience::Alone {
            self.check_for_newer(found)?;
        }
        match slot {
            Ok(slot) => Ok((permit, slot)),
            Err(refusal)
                if matches!(need, SlotNeed::Wait | SlotNeed::Expired | SlotNeed::LayerOnly) =>
            {
                Err(Landing::Refused(refusal))
            }
            // This load had no need to wait longer. Requests that joined it start again, and may.
            Err(_) => Err(Landing::StartAgain),
        }
    }

    /// Another load may have ended since this request read memory.
    fn check_for_newer(&self, found: &Found) -> Result<(), Landing> {
        let seen_id = found.entry.as_ref().map(|entry| entry.meta().id);
        let is_newer = |copy: &Arc<Entry>| {
            Some(copy.meta().id) != seen_id
                && self.hit(Some(copy), Source::Memory).is_some_and(|hit| !hit.is_stale())
        };
        self.copy()
            .filter(is_newer)
            .map_or(Ok(()), |copy| Err(Landing::Entry(copy, Source::Memory)))
    }

    /// Takes the lease, or waits until its holder's load settles the matter. If Redis fails, the
    /// load goes ahead without a permit, and stays in memory.
    async fn take_lease(
        &self,
        audience: Audience,
        found: &Found,
    ) -> Result<Option<WritePermit>, Landing> {
        let (start, mut seen) = (self.start(), found.stamp.clone());
        let (mut useless_entries, mut is_polling) = (0, false);
        while let Some((session, stamp)) = self.parts.purges.usable_session().zip(seen.clone()) {
            if useless_entries == MOST_USELESS_ENTRIES {
                return Ok(self.permit_without_lease(Fence::Unchanged(stamp)));
            }
            let outcome = match self
                .parts
                .leases
                .attempt(&session, self.key.name(), stamp.clone(), is_polling)
                .await
            {
                Ok(LeaseAttempt::Granted(permit)) => return Ok(Some(permit)),
                Ok(LeaseAttempt::Waited(outcome)) => {
                    is_polling = outcome.is_none();
                    outcome.unwrap_or(Outcome::Released)
                }
                Ok(LeaseAttempt::EntryChanged) => Outcome::Stored,
                Err(_) => break,
            };
            match outcome {
                Outcome::Released => {}
                Outcome::Stored => {
                    let Found { entry, stamp, .. } = self.read_redis(None).await;
                    let is_useful =
                        stamp != seen && self.hit(entry.as_ref(), Source::Redis).is_some();
                    if let Some(entry) = entry.filter(|_| is_useful) {
                        return Err(Landing::Entry(entry, Source::Redis));
                    }
                    seen = stamp;
                    useless_entries += 1;
                }
                // A failure is waited for once. After it, nobody queues for the lease in turn.
                Outcome::Failed if self.stand_in(found).is_some() => {
                    return Err(Landing::Refused(Refusal::Failed(None)));
                }
                Outcome::Failed if audience == Audience::Refresh => {
                    return Err(Landing::StartAgain);
                }
                Outcome::Failed | Outcome::NotStored | Outcome::Removed => {
                    return Ok(self.permit_without_lease(Fence::Unchanged(stamp)));
                }
                Outcome::Uncacheable => {
                    self.parts.memory.remove_key(&self.key);
                    self.parts.hit_for_pass.mark(&self.key, &[], start, self.now());
                    return Err(Landing::LoadAlone);
                }
            }
        }
        Ok(None)
    }

    fn permit_without_lease(&self, fence: Fence) -> Option<WritePermit> {
        self.parts.purges.usable_session().map(|_| WritePermit::without_lease(fence))
    }

    fn slot_need(&self, load: &impl Load, found: &Found, can_stand_in: bool) -> SlotNeed {
        if load.is_nested() || Scope::has_slot(&self.parts.slots) {
            let is_counted =
                load.shares_outer_limit() || Scope::covers_limit(&self.parts.slots, &self.route);
            if is_counted { SlotNeed::Nested } else { SlotNeed::LayerOnly }
        } else if can_stand_in {
            SlotNeed::Reload
        } else if found.entry.is_some() {
            SlotNeed::Expired
        } else {
            SlotNeed::Wait
        }
    }

    // The load.

    /// Calls the origin. A panic is a failure.
    async fn run_load<L: Load>(&self, load: L, context: LoadContext) -> LoadEnd<L> {
        let (began, is_refresh) = (self.now(), context.audience == Audience::Refresh);
        self.parts.config.telemetry.count_load(&self.meter, &self.key, is_refresh);
        let (reply, verdict) = match AssertUnwindSafe(load.run(context)).catch_unwind().await {
            Ok((reply, verdict)) => (Ok(reply), verdict),
            Err(panic) => (Err(panic), Verdict::Failed(None)),
        };
        self.count_end(&verdict, began);
        (OwnReply { reply, failed: matches!(verdict, Verdict::Failed(_)) }, verdict)
    }

    /// Waits for the end of a load whose caller has its reply.
    async fn read_rest(
        &self,
        rest: impl Future<Output = Verdict>,
        start: Start,
        deadline: Instant,
        permit: Option<&mut WritePermit>,
    ) -> Verdict {
        let mut rest = pin!(timeout_at(deadline, rest));
        let ended = match timeout(OPEN_BODY_WAIT, &mut rest).await {
            Ok(ended) => ended,
            Err(_) => {
                if let Some(permit) = permit {
                    permit.give_up_lease();
                }
                rest.await
            }
        };
        let Ok(verdict) = ended else {
            // It is a stream, which flows on for those who are reading it.
            self.parts.slots.note_unstored(&self.route);
            return Verdict::Partial;
        };
        self.count_end(&verdict, start.time);
        verdict
    }

    fn count_end(&self, verdict: &Verdict, began: Time) {
        if matches!(verdict, Verdict::Failed(_)) {
            self.meter.count(Event::LoadFailed);
        }
        if !matches!(verdict, Verdict::Unfinished(_)) {
            self.parts.config.telemetry.time_load(&self.meter, self.now() - began);
        }
    }

    // The store: in memory at once, and in Redis after the callers have their answers.

    /// Carries out a verdict in memory. Gives what the waiters get, and what is left to store.
    fn apply_verdict(
        &self,
        verdict: Verdict,
        start: Start,
        dated: Time,
        permit: Option<WritePermit>,
    ) -> (Landing, Option<PendingStore>) {
        let Parts { memory, ledger, hit_for_pass, slots, config, .. } = &*self.parts;
        let (landing, outcome) = match verdict {
            Verdict::Store(fill) => {
                let size = fill.size;
                let (entry, encode, mut room) = make_entry(&self.key, *fill, start, dated, config);
                if ledger.admit(&entry) {
                    memory.insert(&entry, |_| true);
                } else {
                    self.meter.count(Event::Invalidated);
                }
                if entry.meta().lifetime.is_reusable() {
                    self.route.note_stored();
                    hit_for_pass.unmark(&self.key);
                    let landing = Landing::Entry(entry.clone(), Source::Flight);
                    if permit.is_some() && room.try_grow_to(size) {
                        let store =
                            permit.map(|permit| PendingStore { entry, encode, permit, room });
                        return (landing, store);
                    }
                    (landing, Outcome::NotStored)
                } else {
                    // Every request must ask the origin, so there is nothing to share or to queue
                    // for. The copy in memory lets them ask conditionally.
                    slots.note_unstored(&self.route);
                    hit_for_pass.mark(&self.key, entry.named_tags(), start, self.now());
                    (Landing::LoadAlone, Outcome::Uncacheable)
                }
            }
            Verdict::TooLarge(fill) => {
                memory.remove_key(&self.key);
                let (entry, ..) = make_entry(&self.key, *fill, start, dated, config);
                (Landing::Entry(entry, Source::Flight), Outcome::Removed)
            }
            Verdict::Uncacheable(Uncacheable::Rejected, _) => {
                memory.remove_key(&self.key);
                (Landing::LoadAlone, Outcome::Removed)
            }
            Verdict::Uncacheable(why, tags) => {
                memory.remove_key(&self.key);
                hit_for_pass.mark(&self.key, &tags, start, self.now());
                if why == Uncacheable::Forbidden {
                    slots.note_unstored(&self.route);
                }
                (Landing::LoadAlone, Outcome::Uncacheable)
            }
            Verdict::Partial | Verdict::Unfinished(_) => (Landing::LoadAlone, Outcome::NotStored),
            Verdict::Failed(shared) => (Landing::Refused(Refusal::Failed(shared)), Outcome::Failed),
        };
        release(permit, outcome);
        (landing, None)
    }

    /// Returns whether Redis has got the entry.
    async fn store(&self, pending: Option<PendingStore>) -> bool {
        let Some(PendingStore { entry, encode, permit, room }) = pending else { return false };
        let began = self.now();
        let fence_held = self.write(&entry, encode, &permit).await;
        drop(room);
        match fence_held {
            Some(true) => entry.confirm(began, &self.parts.config),
            // Another load of the key has come between, and its data may be newer.
            Some(false) => self.parts.memory.remove(&entry),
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
    fn announce_early_change(&self, found: &Found, start: Start) {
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
        let (_, store) = self.apply_verdict(verdict, start, self.now(), permit);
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

    /// Waits for `loading`, but only until the soft timeout, or else the load timeout, if an entry
    /// can stand in for it.
    async fn unless_stand_in<T>(
        &self,
        found: &Found,
        loading: impl Future<Output = T>,
    ) -> Result<T, Hit> {
        let mut loading = pin!(loading);
        if let Some(stand_in) = self.stand_in(found) {
            let longest = self.parts.config.load_timeout;
            let patience = stand_in.lifetime().soft_timeout.map_or(longest, |it| it.min(longest));
            let left = self.arrival.time + patience - self.now();
            if let Ok(loaded) = timeout(left, &mut loading).await {
                return Ok(loaded);
            }
            self.stand_in(found).map_or(Ok(()), Err)?;
        }
        Ok(loading.await)
    }

    /// The entry that may take the place of a load which gave nothing.
    fn stand_in(&self, found: &Found) -> Option<Hit> {
        let entry = found.entry.as_ref();
        // A copy that was not confirmed when the request came may have been since.
        let if_unconfirmed = |source| self.hit_now(entry.filter(|_| !self.was_confirmed), source);
        let within_ttl =
            || if_unconfirmed(Source::Memory).or_else(|| if_unconfirmed(Source::Outage));
        self.hit_now(entry, Source::IfError).or_else(within_ttl)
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
            if !self.do_upkeep(&claim, load).await {
                claim.give_back(&self.parts.config);
            }
        };
        parts.tasks.spawn(task.instrument(span.or_current()));
    }

    /// Returns whether Redis has confirmed the claimed entry. Otherwise the claim is given back,
    /// which does no harm if another entry has taken its place.
    async fn do_upkeep<L: Load>(&self, claim: &RefreshClaim, load: L) -> bool {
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
            Upkeep::Visit | Upkeep::Refresh => SlotNeed::Refresh,
        };
        if let Role::Leader(flight) = self.parts.loads.join(&self.key) {
            found.entry.take_if(|entry| !load.accepts(&**entry.value()));
            Box::pin(self.run(Party::new(Some(flight), None), load, found, need)).await;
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

fn release(permit: Option<WritePermit>, outcome: Outcome) {
    if let Some(permit) = permit {
        permit.release(Some(outcome));
    }
}
