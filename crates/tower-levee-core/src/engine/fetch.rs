//! A request's way, once its thread's look into memory has found nothing to serve.

use std::sync::Arc;

use super::lead::Led;
use super::state::{Engine, Found, Outcome, Query};
use crate::entry::Standing;
use crate::flight::Role;
use crate::load::{Answer, Audience, Hit, Load, LoadContext, Refusal, Source};
use crate::telemetry::{Event, Meter};

impl Engine {
    pub async fn fetch<L: Load>(self: &Arc<Self>, query: &Query, mut load: L) -> Answer<L> {
        self.start();
        if self.origin.is_loading(query.key.as_bytes()) {
            // It would wait for the flight that it is part of.
            query.meter.count(Event::Miss);
            return Answer::Own(
                Box::pin(load.run(LoadContext { audience: Audience::Alone, held: None })).await.0,
            );
        }
        let arrived = self.ledger.position();
        let mut ask_redis = true;
        let answer = loop {
            // Memory, then Redis.
            let skips_queue = self.passes.contains(&query.key, || self.now());
            let found = self.read(query, arrived, ask_redis && !skips_queue).await;
            ask_redis = found.seen.is_some();
            if let Some(hit) = self.servable(&found) {
                break self.serve(query, hit, load);
            }
            let held = found.entry.clone().filter(|entry| load.accepts(&*entry.value));
            if skips_queue {
                break Box::pin(self.load_alone(query, load, held, found.seen)).await;
            }

            // The flight. Its leader goes on to the lease, an origin slot, the load and the store.
            let outcome;
            (load, outcome) = match self.loads.join(&query.key) {
                Role::Waiter(landing) => (load, Box::pin(self.wait(landing)).await),
                Role::Leader(flight) => {
                    match Box::pin(self.lead(query, flight, load, held.clone(), found.seen.clone()))
                        .await
                    {
                        Led::Loaded(reply) => break self.own(reply, held),
                        Led::Spared(load, outcome) => (load, outcome),
                    }
                }
            };

            match outcome {
                // A purge that came before this request rules the entry out. The next flight begins
                // after the request, so no number of purges can starve it.
                Outcome::Entry(entry, _) if !entry.held_at(arrived, &self.ledger) => {}
                Outcome::Entry(entry, source) => {
                    break self.serve(query, self.hit(entry, source), load);
                }
                // The leader waited for a slot, and this request needs none.
                Outcome::Refused(Refusal::Overloaded) if self.is_nested(&load) => {}
                Outcome::Refused(Refusal::Failed(Some(failure))) if !load.accepts(&*failure) => {
                    break Box::pin(self.load_after_failure(query, load, held, found.seen)).await;
                }
                Outcome::Refused(refusal) => break self.refuse(refusal, held),
                Outcome::Again => {}
            }
        };
        count(&query.meter, &answer);
        answer
    }

    /// The way of a request that must not share a load: it takes an entry if `read` allows and
    /// there is one, and else loads by itself.
    pub async fn fetch_alone<L: Load>(
        self: &Arc<Self>,
        query: &Query,
        load: L,
        read: bool,
    ) -> Answer<L> {
        self.start();
        let mut found = self.read(query, self.ledger.position(), true).await;
        if !read && found.source == Source::Memory && found.seen.is_some() {
            // A load replaces only the entry in Redis that it has seen.
            found = Box::pin(self.read_redis(query, found.entry)).await;
        }
        let held = found.entry.clone().filter(|entry| load.accepts(&*entry.value));
        let answer = match self.servable(&found) {
            Some(hit) if read || held.is_none() => self.serve(query, hit, load),
            _ => self.load_alone(query, load, held, found.seen).await,
        };
        count(&query.meter, &answer);
        answer
    }

    /// Reads both tiers, and never loads.
    pub async fn get(self: &Arc<Self>, query: &Query) -> Option<Hit> {
        self.start();
        self.servable(&self.read(query, self.ledger.position(), true).await)
    }

    fn servable(&self, found: &Found) -> Option<Hit> {
        let entry = found.entry.as_ref()?;
        let mut hit = self.hit(entry.clone(), found.source);
        // What Redis has just confirmed needs no memory TTL, however short that is.
        let confirmed = found.source == Source::Redis && !hit.stale;
        if !confirmed && entry.standing(hit.now) != Standing::Fresh {
            hit.stale = true;
            return entry.may_revalidate_later(hit.now).then_some(hit);
        }
        Some(hit)
    }

    fn serve<L: Load>(self: &Arc<Self>, query: &Query, hit: Hit, load: L) -> Answer<L> {
        if !load.accepts(&**hit.value()) {
            return Answer::Mismatch(hit, load);
        }
        if hit.source != Source::Flight
            && load.can_refresh()
            && let Some(upkeep) = hit.entry.claim_upkeep(hit.now, &self.config)
        {
            self.refresh(query.clone(), hit.entry.clone(), upkeep, load);
        }
        Answer::Hit(hit)
    }
}

fn count<L: Load>(meter: &Meter, answer: &Answer<L>) {
    meter.count(match answer {
        Answer::Hit(hit) => event(hit),
        Answer::Own(_) => Event::Miss,
        Answer::Refused(Refusal::Failed(_)) => Event::Failed,
        Answer::Refused(Refusal::Overloaded) => Event::Overloaded,
        Answer::Refused(Refusal::TimedOut) => Event::TimedOut,
        // The request goes on under another key.
        Answer::Mismatch(..) => return,
    });
}

pub(crate) fn event(hit: &Hit) -> Event {
    match hit.source {
        _ if hit.stale => Event::Stale,
        Source::Memory | Source::StandIn => Event::MemoryHit,
        Source::Redis => Event::RedisHit,
        Source::Flight => Event::Collapsed,
    }
}
