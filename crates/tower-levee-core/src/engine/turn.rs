//! A leader's wait for its turn to load: first the lease, then an origin slot.

use std::sync::Arc;
use std::time::Duration;

use super::state::{Engine, Outcome, Query};
use crate::entry::{Entry, Standing};
use crate::fleet::{Attempt, Ending, Fence, Link, Stamp};
use crate::load::{Audience, Refusal, Source};
use crate::origin::Slot;

/// After this many entries from other instances that were of no use here, a leader stops waiting.
const MOST_DISAPPOINTMENTS: u32 = 2;

/// Where a load will be stored, and on what condition. A load with none stays in memory.
pub(super) type Destination = Option<(Arc<Link>, Fence)>;

pub(super) struct Turn {
    pub destination: Destination,
    pub slot: Option<Slot>,
}

/// What a leader knows when it takes off.
pub(super) struct Plan {
    pub audience: Audience,
    pub nested: bool,
    /// The entry that the load would replace.
    pub held: Option<Arc<Entry>>,
    pub seen: Option<Stamp>,
}

impl Engine {
    /// The error is how the flight ends without a load.
    pub(super) async fn take_turn(&self, query: &Query, plan: &Plan) -> Result<Turn, Outcome> {
        // Another flight may have landed between this request's read and its joining.
        let is_new = |entry: &Arc<Entry>| {
            plan.held.as_ref().is_none_or(|held| held.facts.id != entry.facts.id)
        };
        if let Some(entry) = self.copy(query).filter(is_new)
            && entry.standing(self.now()) == Standing::Fresh
        {
            return Err(Outcome::Entry(entry, Source::Memory));
        }

        let lease =
            tokio::time::timeout(self.config.load_timeout, self.lease(query, plan.seen.clone()));
        let destination = lease.await.map_err(|_| Outcome::Refused(Refusal::TimedOut))??;
        let slot = match plan.audience {
            // Requests that have joined a refresh may wait for a slot, so they start again.
            Audience::Refresh => {
                Some(self.origin.slot(Duration::ZERO).await.ok_or(Outcome::Again)?)
            }
            _ => self.slot_for_request(plan.nested).await.map_err(Outcome::Refused)?,
        };
        Ok(Turn { destination, slot })
    }

    /// Waits for the origin slot of a load that has a caller. A nested load needs none.
    pub(super) async fn slot_for_request(&self, nested: bool) -> Result<Option<Slot>, Refusal> {
        if nested {
            return Ok(None);
        }
        self.origin.slot(self.config.origin_wait).await.map(Some).ok_or(Refusal::Overloaded)
    }

    /// Takes the lease, or waits until its holder's load settles the matter. If Redis fails, the
    /// load goes ahead without it.
    async fn lease(&self, query: &Query, mut seen: Option<Stamp>) -> Result<Destination, Outcome> {
        let (began, mut disappointments) = (self.now(), 0);
        while let Some(((fleet, link), stamp)) = self.link().zip(seen.clone()) {
            let attempt = match disappointments {
                MOST_DISAPPOINTMENTS => Ok(Attempt::Waited(Some(Ending::NotStored))),
                _ => fleet.try_lease(&link, &query.key, &stamp).await,
            };
            match attempt {
                Ok(Attempt::Taken(lease)) => return Ok(Some((link, Fence::Lease(lease)))),
                Ok(Attempt::Waited(None | Some(Ending::Failed))) => {}
                Ok(Attempt::Waited(Some(Ending::NotStored | Ending::TooLarge))) => {
                    return Ok(Some((link, Fence::Unchanged(stamp))));
                }
                Ok(Attempt::Waited(Some(Ending::Uncacheable))) => {
                    self.give_up(&query.key, began);
                    return Err(Outcome::Again);
                }
                Ok(Attempt::Changed | Attempt::Waited(Some(Ending::Stored))) => {
                    let found = self.read_redis(query, None).await;
                    let now = self.now();
                    let is_new = found.seen != seen;
                    match found.entry.filter(|entry| {
                        is_new && (entry.is_fresh(now) || entry.may_revalidate_later(now))
                    }) {
                        Some(entry) => return Err(Outcome::Entry(entry, Source::Redis)),
                        None => (seen, disappointments) = (found.seen, disappointments + 1),
                    }
                }
                Err(_) => break,
            }
        }
        Ok(None)
    }
}
