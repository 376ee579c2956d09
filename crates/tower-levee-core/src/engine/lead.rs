//! Running a load, for a flight or for one request alone.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

use super::state::{Engine, Outcome, Query};
use super::turn::{Plan, Turn};
use crate::entry::Entry;
use crate::fleet::{Fence, Stamp};
use crate::flight::Flight;
use crate::load::{Answer, Audience, Hit, Load, LoadContext, Refusal, Source, Verdict};
use crate::origin::Enclosing;
use crate::telemetry::Event;

/// What a leader's caller gets.
pub(super) enum Led<L: Load> {
    Loaded(Reply<L>),
    /// The flight ended without a load.
    Spared(L, Outcome),
}

pub(super) struct Reply<L: Load> {
    /// The error is a panic.
    reply: std::thread::Result<L::Reply>,
    failed: bool,
}

impl Engine {
    /// Leads a flight from a task of its own, which outlives a caller who hangs up.
    pub(super) async fn lead<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        flight: Flight<Outcome>,
        load: L,
        held: Option<Arc<Entry>>,
        seen: Option<Stamp>,
    ) -> Led<L> {
        let plan = Plan { audience: Audience::Flight, nested: self.is_nested(&load), held, seen };
        let (caller, led) = oneshot::channel();
        let span = tracing::info_span!("levee.load", layer = query.meter.name(), key = ?query.key)
            .or_current();
        let fly = self.clone().fly(query.clone(), flight, load, plan, Enclosing::current(), caller);
        self.tasks.spawn(fly.instrument(span));
        let stopped =
            || Reply { reply: Err(Box::new("the runtime stopped during a load")), failed: true };
        led.await.unwrap_or_else(|_| Led::Loaded(stopped()))
    }

    pub(super) async fn fly<L: Load>(
        self: Arc<Self>,
        query: Query,
        flight: Flight<Outcome>,
        load: L,
        plan: Plan,
        enclosing: Enclosing,
        mut caller: oneshot::Sender<Led<L>>,
    ) {
        let Turn { destination, slot } =
            match self.abandoned.run_until_cancelled(self.take_turn(&query, &plan)).await {
                Some(Ok(turn)) => turn,
                Some(Err(outcome)) => {
                    flight.land(&outcome);
                    return drop(caller.send(Led::Spared(load, outcome)));
                }
                None => return,
            };

        let basis = self.basis(destination);
        let run = self.origin.enclose(
            enclosing,
            &query.key,
            self.run_load(&query, load, plan.audience, plan.held),
        );
        let mut run = Box::pin(self.abandoned.run_until_cancelled(run));
        match tokio::time::timeout(self.config.load_timeout, &mut run).await {
            Ok(Some((reply, verdict))) => {
                drop(slot);
                let (outcome, sequel) = self.conclude(&query.key, verdict, basis);
                if matches!(&outcome, Outcome::Entry(entry, _) if !entry.holds(&self.ledger)) {
                    query.meter.count(Event::Invalidated);
                }
                flight.land(&outcome);
                drop((outcome, caller.send(Led::Loaded(reply))));
                self.follow_up(&query.key, sequel).await;
            }
            Ok(None) => {}
            Err(_) => {
                tracing::warn!("a load timed out");
                query.meter.count(Event::LoadFailed);
                let began = basis.began;
                drop(basis);
                flight.land(&Outcome::Refused(Refusal::TimedOut));
                // The leader's own request goes on, with its slot, for as long as it has a caller.
                tokio::select! {
                    Some((reply, verdict)) = run => {
                        if matches!(verdict, Verdict::Uncacheable) {
                            self.give_up(&query.key, began);
                        }
                        drop(caller.send(Led::Loaded(reply)));
                    }
                    () = caller.closed() => {}
                }
            }
        }
    }

    /// Waits for a flight that another request leads.
    pub(super) async fn wait(&self, landing: oneshot::Receiver<Outcome>) -> Outcome {
        // A flight can spend the load timeout twice, on another instance's lease and then on its
        // load. A waiter spends it once, with the other waits added so that a hung load times out first.
        let patience =
            self.config.load_timeout + self.config.origin_wait + self.config.redis_timeout;
        match tokio::time::timeout(patience, landing).await {
            Ok(landed) => landed.unwrap_or(Outcome::Again),
            Err(_) => Outcome::Refused(Refusal::TimedOut),
        }
    }

    /// Loads in the caller's own task, with no flight, lease or slot. The result may still be stored.
    pub(super) async fn load_alone<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        load: L,
        held: Option<Arc<Entry>>,
        seen: Option<Stamp>,
    ) -> Answer<L> {
        let basis = self
            .basis(self.link().map(|(_, link)| (link, Fence::Unchanged(seen.unwrap_or_default()))));
        let (reply, verdict) = self.run_load(query, load, Audience::Alone, held.clone()).await;
        if let (_, sequel @ Some(_)) = self.conclude(&query.key, verdict, basis) {
            let (engine, key) = (self.clone(), query.key.clone());
            self.tasks.spawn(
                async move { engine.follow_up(&key, sequel).await }.instrument(Span::current()),
            );
        }
        self.own(reply, held)
    }

    /// Loads for a waiter whom the flight's failure does not suit. The origin is in trouble, so
    /// this takes a slot.
    pub(super) async fn load_after_failure<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        load: L,
        held: Option<Arc<Entry>>,
        seen: Option<Stamp>,
    ) -> Answer<L> {
        let nested = self.is_nested(&load);
        let _slot = match self.slot_for_request(nested).await {
            Ok(slot) => slot,
            Err(refusal) => return self.refuse(refusal, held),
        };
        self.origin
            .enclose(Enclosing::current(), &query.key, self.load_alone(query, load, held, seen))
            .await
    }

    pub(super) fn is_nested(&self, load: &impl Load) -> bool {
        load.is_nested() || self.origin.is_nested()
    }

    pub(super) fn refuse<L: Load>(&self, refusal: Refusal, held: Option<Arc<Entry>>) -> Answer<L> {
        self.stand_in(held).map_or(Answer::Refused(refusal), Answer::Hit)
    }

    /// The entry that may take the place of a load which gave nothing.
    fn stand_in(&self, held: Option<Arc<Entry>>) -> Option<Hit> {
        let entry =
            held.filter(|entry| entry.may_stand_in(self.now()) && entry.holds(&self.ledger))?;
        Some(self.hit(entry, Source::StandIn))
    }

    /// The answer to the request that loaded. A panic reaches it as it would without a cache.
    pub(super) fn own<L: Load>(
        &self,
        Reply { reply, failed }: Reply<L>,
        held: Option<Arc<Entry>>,
    ) -> Answer<L> {
        match self.stand_in(held.filter(|_| failed)) {
            Some(hit) => Answer::Hit(hit),
            None => Answer::Own(reply.unwrap_or_else(|panic| resume_unwind(panic))),
        }
    }

    async fn run_load<L: Load>(
        &self,
        query: &Query,
        load: L,
        audience: Audience,
        held: Option<Arc<Entry>>,
    ) -> (Reply<L>, Verdict) {
        self.telemetry.count_load(&query.meter, &query.key, audience == Audience::Refresh);
        let held = held
            .filter(|entry| entry.holds(&self.ledger))
            .map(|entry| self.hit(entry, Source::Memory));
        let began = self.now();
        let (reply, verdict) =
            match AssertUnwindSafe(load.run(LoadContext { audience, held })).catch_unwind().await {
                Ok((reply, verdict)) => (Ok(reply), verdict),
                Err(panic) => (Err(panic), Verdict::Failed(None)),
            };
        self.telemetry.time_load(&query.meter, self.now() - began);
        let failed = matches!(verdict, Verdict::Failed(_));
        if failed {
            query.meter.count(Event::LoadFailed);
        }
        (Reply { reply, failed }, verdict)
    }
}
