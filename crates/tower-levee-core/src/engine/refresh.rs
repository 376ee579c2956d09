//! Keeping a hot entry alive in the background, with the request that hit it.

use std::sync::Arc;

use tokio::sync::oneshot;
use tracing::{Instrument, Span};

use super::state::{Engine, Query};
use super::turn::Plan;
use crate::entry::{Entry, Upkeep};
use crate::flight::Role;
use crate::load::{Audience, Load, Source};
use crate::origin::Enclosing;

impl Engine {
    /// Starts the upkeep that a hit on `entry` has claimed.
    pub fn refresh<L: Load>(
        self: &Arc<Self>,
        query: Query,
        entry: Arc<Entry>,
        upkeep: Upkeep,
        load: L,
    ) {
        // A service can be called on a thread that has no runtime.
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| !self.is_stopping());
        let Some(runtime) = runtime else {
            return entry.give_back(upkeep, self.now());
        };
        let span =
            tracing::info_span!("levee.refresh", layer = query.meter.name(), key = ?query.key);
        span.follows_from(Span::current());
        let engine = self.clone();
        let task = async move {
            if !engine.keep_alive(query, &entry, upkeep, load).await {
                entry.give_back(upkeep, engine.now());
            }
        };
        self.tasks.spawn_on(task.instrument(span.or_current()), &runtime);
    }

    /// Returns whether `entry` has been renewed. If another has taken its place, its next attempt
    /// never comes.
    async fn keep_alive<L: Load>(
        self: &Arc<Self>,
        query: Query,
        entry: &Arc<Entry>,
        upkeep: Upkeep,
        load: L,
    ) -> bool {
        let found = self.read_redis(&query, Some(entry.clone())).await;
        if let Some(current) = found.entry.as_ref().filter(|_| found.source == Source::Redis) {
            let is_newer = current.facts.id != entry.facts.id;
            if current.is_fresh(self.now()) && (is_newer || upkeep == Upkeep::Renew) {
                // If a purge has kept the newer one out of memory, `entry` still needs its upkeep.
                return !is_newer;
            }
        }
        if let Role::Leader(flight) = self.loads.join(&query.key) {
            let held = found.entry.filter(|held| load.accepts(&*held.value));
            let plan = Plan { audience: Audience::Refresh, nested: false, held, seen: found.seen };
            let (nobody, _) = oneshot::channel();
            Box::pin(self.clone().fly(query, flight, load, plan, Enclosing::default(), nobody))
                .await;
        }

        false
    }
}
