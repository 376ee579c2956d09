//! A primary's successor that lacks recent writes, and exactly what the manual excuses then.
//! "When purged data can come back" in `docs/redis.md` has the cases.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tower_levee::simulation::Position;

use super::fleet::Fleet;
use super::instance::Instance;
use crate::checks::{NEVER, Purge, Rollback, Target};
use crate::model::{BUS_SHARD, Snapshot, Successor};
use crate::random::ms;

/// What the successor of a shard will not have.
pub(super) struct Loss {
    fleet: Arc<Fleet>,
    shard: usize,
    /// When the successor stopped following the primary.
    kept_until: Duration,
    /// The bus counter at the end, and the instances that had surely heard all up to it.
    heard: Option<(Position, Vec<usize>)>,
}

impl Loss {
    /// Takes a snapshot, and lets the primary go on for `lag`.
    pub async fn build_up(fleet: &Arc<Fleet>, shard: usize, lag: Duration) -> (Self, Snapshot) {
        let (run, model) = (fleet.run(), fleet.model());
        let (kept_until, data) = (run.now(), model.snapshot(shard));
        sleep(lag).await;

        let (counter, counted) = (model.counter(), run.now());
        sleep(run.plan.latency + ms(1)).await;
        let troubles = &run.history().troubles;
        let has_heard = |&id: &usize| {
            !troubles.iter().any(|trouble| trouble.hits(id) && trouble.mended > counted)
        };
        let hearers = fleet.instances().iter().map(|one| one.id()).filter(has_heard).collect();
        let heard = counter.map(|counter| (counter, hearers));
        (Self { fleet: fleet.clone(), shard, kept_until, heard }, data)
    }

    /// Puts `successor` in the primary's place.
    pub fn inflict(self, successor: Successor) {
        let loss = Arc::new(self);
        let run = loss.fleet.run();
        let (kept_until, began) = (loss.kept_until, run.now());
        let mut history = run.history();
        if successor.clock_ahead < 0 && loss.shard == BUS_SHARD {
            history.clock_setbacks.push((began, ms(successor.clock_ahead.unsigned_abs())));
        }
        if !successor.overlap.is_zero() {
            // Until the old primary is out of use, a purge reaches only one of the two.
            history.postpone(began, began + successor.overlap + ms(1));
        }
        loss.fleet.model().replace(loss.shard, successor);

        for (id, instance) in loss.fleet.roll().into_iter().enumerate() {
            // A purge that was lost stays lost until its own instance has replayed it.
            let index = history.rollbacks.len();
            history.rollbacks.push(Rollback {
                instance: Some(id),
                kept_until,
                began,
                replayed: NEVER,
            });
            if let Some(instance) = instance {
                instance.callers().clone().spawn(loss.clone().await_replay(instance, index));
            }
        }
    }

    /// Ends the excuse that is at `index` of the history's rollbacks, once `instance` is back.
    async fn await_replay(self: Arc<Self>, instance: Arc<Instance>, index: usize) {
        instance.reconnected().await;
        let (run, id) = (self.fleet.run(), instance.id());
        let (returned, mut history) = (run.now(), run.history());
        history.rollbacks[index].replayed = returned;
        if self.is_shown_by_counter(id) {
            run.count("rollbacks that the counter showed", 1);
            let (target, began) = (Target::Namespace, history.rollbacks[index].began);
            history.add_purge(Purge { instance: id, target, began, returned, acknowledged: None });
        }
    }

    /// An instance that finds the counter below what it has heard must clear the namespace.
    fn is_shown_by_counter(&self, instance: usize) -> bool {
        let (Some((heard, hearers)), Some(counter)) = (&self.heard, self.fleet.model().counter())
        else {
            return false;
        };
        hearers.contains(&instance) && counter.epoch == heard.epoch && counter.number < heard.number
    }
}
