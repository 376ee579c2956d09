//! What becomes of a load's verdict: in memory at once, and in Redis after the callers have theirs.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::state::{Engine, Outcome};
use super::turn::Destination;
use crate::clock::Time;
use crate::entry::{Entry, Facts};
use crate::error::InvalidateError;
use crate::fleet::{Ending, Fence, Link, Stamp, Stored};
use crate::key::Key;
use crate::load::{Encode, Fill, Refusal, Source, Verdict};

/// What is noted just before a load.
pub(super) struct Basis {
    /// The ledger's position.
    since: u64,
    pub began: Time,
    /// When a reply that was still arriving was handed to its caller, who then set the pace.
    ended: Option<Time>,
    destination: Destination,
}

/// What is left to do when the callers have their answers.
pub(super) enum Sequel {
    Store { entry: Arc<Entry>, encode: Encode, link: Arc<Link>, fence: Fence },
    AwaitRest(oneshot::Receiver<Box<Fill>>, Basis),
}

impl Engine {
    pub(super) fn basis(&self, destination: Destination) -> Basis {
        Basis { since: self.ledger.position(), began: self.now(), ended: None, destination }
    }

    pub(super) fn conclude(
        &self,
        key: &Key,
        verdict: Verdict,
        mut basis: Basis,
    ) -> (Outcome, Option<Sequel>) {
        let (outcome, ending, sequel) = match verdict {
            Verdict::Store(fill) if fill.lifetime.is_reusable() => {
                let (entry, encode) = self.keep(key, *fill, &basis);
                self.passes.forget(key);
                let outcome = Outcome::Entry(entry.clone(), Source::Flight);
                return (
                    outcome,
                    basis.destination.map(|(link, fence)| Sequel::Store {
                        entry,
                        encode,
                        link,
                        fence,
                    }),
                );
            }
            // Every request must ask the origin, so there is nothing to share or to queue for.
            // The copy in memory lets them ask conditionally.
            Verdict::Store(fill) => {
                drop(self.keep(key, *fill, &basis));
                self.passes.remember(key, self.now());
                (Outcome::Again, Ending::Uncacheable, None)
            }
            Verdict::Share(fill) => {
                self.drop_copy(key);
                (
                    Outcome::Entry(self.entry(key, *fill, &basis).0, Source::Flight),
                    Ending::TooLarge,
                    None,
                )
            }
            Verdict::Uncacheable => {
                self.give_up(key, basis.began);
                (Outcome::Again, Ending::Uncacheable, None)
            }
            Verdict::Open(rest) => {
                self.give_up(key, basis.began);
                let unfenced = |(link, _): &(Arc<Link>, Fence)| {
                    (link.clone(), Fence::Unchanged(Stamp::default()))
                };
                let destination = basis.destination.as_ref().map(unfenced);
                let later = Basis { ended: Some(self.now()), destination, ..basis };
                (Outcome::Again, Ending::Uncacheable, Some(Sequel::AwaitRest(rest, later)))
            }
            Verdict::Aside => (Outcome::Again, Ending::Failed, None),
            Verdict::Failed(shared) => {
                (Outcome::Refused(Refusal::Failed(shared)), Ending::Failed, None)
            }
        };
        if let Some((_, fence)) = basis.destination.take() {
            fence.end(ending);
        }
        (outcome, sequel)
    }

    /// Returns whether Redis has got the entry.
    pub(super) async fn follow_up(&self, key: &Key, mut sequel: Option<Sequel>) -> bool {
        if let Some(Sequel::AwaitRest(rest, basis)) = sequel {
            let rest = tokio::time::timeout(
                self.config.load_timeout,
                self.abandoned.run_until_cancelled(rest),
            );
            let Ok(Some(Ok(fill))) = rest.await else {
                return false;
            };
            // Loads that began later may have ended meanwhile.
            if self.memory.get(key.as_bytes()).is_some_and(|copy| copy.facts.born > basis.began) {
                return false;
            }
            sequel = self.conclude(key, Verdict::Store(fill), basis).1;
        }
        let (Some(Sequel::Store { entry, encode, link, fence }), Some(fleet)) =
            (sequel, &self.fleet)
        else {
            return false;
        };
        let began = self.now();
        let stored = fleet.store(&link, &entry, encode, fence).await;
        match stored {
            Stored::Yes => entry.trust(began, &self.config),
            Stored::Fenced => self.memory.remove(&entry),
            Stored::No => {}
        }
        stored == Stored::Yes
    }

    /// Replaces the entry of `key` across the fleet. Returns whether the fleet has the new one.
    pub async fn set(
        self: &Arc<Self>,
        key: &Key,
        verdict: Verdict,
    ) -> Result<bool, InvalidateError> {
        let invalidated = self.invalidate(vec![key.subject()]).await;
        let basis = self.basis(self.link().map(|(_, link)| (link, Fence::None)));
        let stored = self.follow_up(key, self.conclude(key, verdict, basis).1).await;
        invalidated.map(|()| stored || self.fleet.is_none())
    }

    /// A load that `began` then was not cacheable: the copy goes, and requests stop queueing. For
    /// a slow load that lasts longer, so that the next one can end and renew it.
    pub(super) fn give_up(&self, key: &Key, began: Time) {
        self.drop_copy(key);
        let now = self.now();
        self.passes.remember(key, now + (now - began));
    }

    fn drop_copy(&self, key: &Key) {
        if let Some(copy) = self.memory.get(key.as_bytes()) {
            self.memory.remove(&copy);
        }
    }

    /// Makes the entry and, unless a purge has overtaken its load, puts it in memory.
    fn keep(&self, key: &Key, fill: Fill, basis: &Basis) -> (Arc<Entry>, Encode) {
        let (entry, encode) = self.entry(key, fill, basis);
        if entry.holds(&self.ledger) {
            self.memory.insert(&entry, |_| true);
        }
        (entry, encode)
    }

    fn entry(&self, key: &Key, fill: Fill, basis: &Basis) -> (Arc<Entry>, Encode) {
        let born = basis.ended.unwrap_or_else(|| self.now());
        let facts = Facts {
            id: rand::random(),
            tags: key.implicit_tags().into_iter().chain(fill.tags).collect(),
            born,
            lifetime: fill.lifetime.capped(),
            load_time: born - basis.began,
        };
        let entry =
            Entry::new(key.clone(), fill.value, fill.size, facts, basis.since, &self.config);
        // Until Redis confirms it, the data is as old as the load's start. But a load slower than
        // the memory TTL must still be worth something while Redis is away.
        let half = self.config.memory_ttl.unwrap_or_default() / 2;
        entry.trust(basis.began.max(born - half), &self.config);
        (Arc::new(entry), fill.encode)
    }
}
