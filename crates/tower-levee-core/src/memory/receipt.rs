//! What a memory hit leaves with its future.

use std::time::Duration;

use crate::runtime::Time;

/// Where an entry is: in which memory tier, and under which hash. The default is nowhere.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(super) hash: u64,
    pub(super) tier: u32,
}

/// Finds the entry of a memory hit again, should the hit's future be awaited inside a load. Holding
/// the entry itself would make every hit write to its reference count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    hash: u64,
    /// The tier in the high half, which is zero if there is nothing to report. The low half tells
    /// the entry from a later one under the same key. As one word they are quicker to move.
    tier_and_mark: u64,
    nanos_left: i64,
}

impl Receipt {
    #[inline]
    pub(super) fn new(
        Place { hash, tier }: Place,
        fresh_until: Time,
        now: Time,
        is_stale: bool,
    ) -> Self {
        let nanos_left = if is_stale { 0 } else { fresh_until.0.wrapping_sub(now.0) };
        let tier_and_mark = u64::from(tier) << 32 | u64::from(fresh_until.0 as u32);
        Self { hash, tier_and_mark, nanos_left }
    }

    /// How long the entry had left to be fresh. `None` if there is nothing to report.
    pub(crate) fn life_left(&self) -> Option<Duration> {
        (self.place().tier != 0).then(|| Time(self.nanos_left) - Time(0))
    }

    pub(super) fn place(&self) -> Place {
        Place { hash: self.hash, tier: (self.tier_and_mark >> 32) as u32 }
    }

    pub(super) fn is_for(&self, fresh_until: Time) -> bool {
        self.tier_and_mark as u32 == fresh_until.0 as u32
    }
}
