//! Durations in four bytes, for the several that each entry in memory has.

use std::time::Duration;

use super::lifetime::Lifetime;

const COUNT_BITS: u32 = 30;
const MOST: u32 = (1 << COUNT_BITS) - 1;

/// In nanoseconds.
const UNITS: [u64; 4] = [1, 1_000, 1_000_000, 1_000_000_000];

/// A duration, rounded down to the finest unit in which it fits: microseconds up to 17 minutes,
/// milliseconds up to 12 days. So a round figure stays exact, and no entry lives longer for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span(u32);

impl Span {
    /// Longer than any part of a lifetime.
    const NONE: Self = Self(u32::MAX);

    pub fn new(duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let in_unit = |(index, unit): (u32, u64)| {
            let count = u32::try_from(nanos / unit).ok().filter(|&count| count <= MOST)?;
            Some(Self(index << COUNT_BITS | count))
        };
        (0..).zip(UNITS).find_map(in_unit).unwrap_or(Self::NONE)
    }

    pub fn get(self) -> Duration {
        Duration::from_nanos(u64::from(self.0 & MOST) * UNITS[(self.0 >> COUNT_BITS) as usize])
    }
}

/// A [`Lifetime`] in a quarter of the room.
#[derive(Clone, Copy)]
pub(super) struct PackedLifetime {
    fresh: Span,
    stale_while_revalidate: Span,
    stale_if_error: Span,
    revalidation: Span,
    soft_timeout: Span,
}

impl PackedLifetime {
    pub fn new(lifetime: Lifetime) -> Self {
        Self {
            fresh: Span::new(lifetime.fresh),
            stale_while_revalidate: Span::new(lifetime.stale_while_revalidate),
            stale_if_error: Span::new(lifetime.stale_if_error),
            revalidation: Span::new(lifetime.revalidation),
            soft_timeout: lifetime.soft_timeout.map_or(Span::NONE, Span::new),
        }
    }

    #[inline]
    pub fn get(self) -> Lifetime {
        Lifetime {
            fresh: self.fresh.get(),
            stale_while_revalidate: self.stale_while_revalidate.get(),
            stale_if_error: self.stale_if_error.get(),
            revalidation: self.revalidation.get(),
            soft_timeout: (self.soft_timeout != Span::NONE).then(|| self.soft_timeout.get()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_never_longer_and_at_most_a_millionth_shorter() {
        for duration in (0..35).map(|power| Duration::from_nanos(3_u64.pow(power))) {
            let lost = duration.checked_sub(Span::new(duration).get()).unwrap();
            assert!(lost <= duration / 1_000_000, "{duration:?}");
        }
        for round in [0, 1, 200, 60_001, 86_400_001, 365 * 86_400_000].map(Duration::from_millis) {
            assert_eq!(Span::new(round).get(), round);
        }
    }
}
