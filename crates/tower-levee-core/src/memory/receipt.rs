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
    /// Zero if there is nothing to report.
    tier: u32,
    /// Tells the entry from a later one under the same key.
    mark: u32,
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
        Self { hash, tier, mark: fresh_until.0 as u32, nanos_left }
    }

    /// How long the entry had left to be fresh. `None` if there is nothing to report.
    pub(crate) fn life_left(&self) -> Option<Duration> {
        (self.tier != 0).then(|| Time(self.nanos_left) - Time(0))
    }

    pub(super) fn place(&self) -> Place {
        Place { hash: self.hash, tier: self.tier }
    }

    pub(super) fn is_for(&self, fresh_until: Time) -> bool {
        self.mark == fresh_until.0 as u32
    }
}
