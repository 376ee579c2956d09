//! A primary's successor that lacks recent writes, and exactly what the manual excuses then.
//! "When purged data can come back" in `docs/redis.md` has the cases.

use std::time::Duration;

use super::fleet::Fleet;
use crate::checks::{NEVER, Rollback};
use crate::model::{BUS_SHARD, Successor};
use crate::random::ms;

/// Puts `successor` in the place of a primary that it followed until `kept_until`.
pub(super) fn inflict(fleet: &Fleet, shard: usize, kept_until: Duration, successor: Successor) {
    let run = fleet.run();
    run.may_lose_memory();
    let (began, overlap, mut history) = (run.now(), successor.overlap, run.history());
    if successor.clock_ahead < 0 && shard == BUS_SHARD {
        history.clock_setbacks.push((began, ms(successor.clock_ahead.unsigned_abs())));
    }
    fleet.model().replace(shard, successor);
    if overlap.is_zero() {
        return;
    }

    // Until the old primary is out of use, a purge reaches only one of the two.
    history.postpone(began, began + overlap + ms(1));
    for (id, instance) in fleet.roll().into_iter().enumerate() {
        // One that went to the old primary is lost until its own instance has replayed it.
        let index = history.rollbacks.len();
        history.rollbacks.push(Rollback { instance: Some(id), kept_until, began, replayed: NEVER });
        if let Some(instance) = instance {
            let run = run.clone();
            instance.callers().clone().spawn(async move {
                instance.reconnected().await;
                let now = run.now();
                run.history().rollbacks[index].replayed = now;
            });
        }
    }
}
