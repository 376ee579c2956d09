//! How long an entry lives and when it is refreshed. Time and chance are arguments here.

use std::time::Duration;

/// No part of a lifetime is longer, so that sums of them overflow neither here nor in Redis.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// The entry format has three bytes for its milliseconds.
const LONGEST_SOFT_TIMEOUT: Duration = Duration::from_secs(3600);

/// `−ln U` is below this for every `U` that 53 random bits can give.
const LARGEST_DRAW: f64 = 37.0;

/// The spans of an entry's life. The three windows all start when freshness ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifetime {
    /// From the end of the load until the entry is stale.
    pub fresh: Duration,
    /// Served at once while it is refreshed.
    pub stale_while_revalidate: Duration,
    /// Served in place of a failed load.
    pub stale_if_error: Duration,
    /// Never served, but kept in Redis for the origin to confirm.
    pub revalidation: Duration,
    /// How long a request waits for a load before the entry stands in for it.
    pub soft_timeout: Option<Duration>,
}

impl Lifetime {
    pub(crate) fn capped(self) -> Self {
        Self {
            fresh: self.fresh.min(LONGEST),
            stale_while_revalidate: self.stale_while_revalidate.min(LONGEST),
            stale_if_error: self.stale_if_error.min(LONGEST),
            revalidation: self.revalidation.min(LONGEST),
            soft_timeout: self.soft_timeout.map(|it| it.min(LONGEST_SOFT_TIMEOUT)),
        }
    }

    /// Whether the entry can ever answer a request without a load.
    pub fn is_reusable(&self) -> bool {
        !self.fresh.is_zero() || !self.stale_while_revalidate.is_zero()
    }

    /// How long the entry is of any use.
    pub fn retention(&self) -> Duration {
        let window = self.stale_while_revalidate.max(self.stale_if_error).max(self.revalidation);
        self.fresh.saturating_add(window)
    }
}

/// Takes up to `jitter` of `ttl` off, as `draw` in `0..1` says.
pub(crate) fn jittered(ttl: Duration, jitter: f64, draw: f64) -> Duration {
    let ttl = ttl.min(LONGEST);
    ttl.saturating_sub(ttl.mul_f64(jitter * draw))
}

/// Probabilistic early refresh (Vattani, Chierichetti and Lowenstein), with two bounds: never in
/// the first half of a life, and always in its last moments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct XFetch {
    pub life: Duration,
    pub load_time: Duration,
    pub beta: f64,
}

impl XFetch {
    /// While an entry has more time left than this, no draw can fire, so hits need not make one.
    pub fn horizon(&self) -> Duration {
        let reach = Duration::from_nanos((self.scale() * LARGEST_DRAW * 1e9) as u64);
        reach.max(self.certain()).min(part(self.life, 2))
    }

    /// Whether a hit with `left` to live refreshes, given `draw` in `0..1`.
    pub fn fires(&self, left: Duration, draw: f64) -> bool {
        let drawn = self.scale() * -(1.0 - draw).ln();
        left <= self.horizon() && (left <= self.certain() || drawn >= left.as_secs_f64())
    }

    fn scale(&self) -> f64 {
        self.load_time.as_secs_f64() * self.beta
    }

    /// The window in which every hit refreshes. With the draw alone, an entry that loads quickly
    /// would usually expire before it is refreshed.
    fn certain(&self) -> Duration {
        (self.load_time * 3).max(part(self.life, 10))
    }
}

/// How often a copy that is being read looks in on Redis: about ten times in its life at most.
pub(crate) fn visit_interval(life: Duration, memory_ttl: Duration) -> Duration {
    part(life, 10).max(memory_ttl - part(memory_ttl, 4))
}

/// Unlike `Duration`'s own division, this is inlined, and so needs no division instruction.
#[inline]
fn part(whole: Duration, parts: u64) -> Duration {
    Duration::from_nanos(u64::try_from(whole.as_nanos()).unwrap_or(u64::MAX) / parts)
}

/// While Redis is away, a copy is reloaded this long before its memory TTL ends.
pub(crate) fn reload_lead(memory_ttl: Duration, load_time: Duration) -> Duration {
    (load_time * 3).clamp(memory_ttl / 4, memory_ttl / 2)
}

/// The pause after `failures` failures in a row: it doubles from `first` up to `longest`, and
/// `draw` in `0..1` takes up to half of it off.
pub(crate) fn backoff(first: Duration, longest: Duration, failures: u32, draw: f64) -> Duration {
    jittered(first.saturating_mul(1 << failures.min(16)).min(longest), 0.5, draw)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(n: u64) -> Duration {
        Duration::from_millis(n)
    }

    const LUCKIEST: f64 = 1.0 - f64::EPSILON / 2.0;

    #[test]
    fn jitter_only_shortens() {
        assert_eq!(jittered(ms(1000), 0.1, 0.0), ms(1000));
        assert_eq!(jittered(ms(1000), 0.1, 0.5), ms(950));
        assert!(jittered(ms(1000), 0.1, LUCKIEST) >= ms(900));
        assert!(jittered(Duration::MAX, 0.1, 0.5) <= LONGEST);
    }

    #[test]
    fn no_refresh_in_the_first_half_however_slow_the_load() {
        let xfetch = XFetch { life: ms(2000), load_time: ms(60_000), beta: 1.0 };
        assert!(!xfetch.fires(ms(1001), LUCKIEST));
        assert!(xfetch.fires(ms(1000), 0.0));
    }

    #[test]
    fn a_hit_in_the_last_window_always_refreshes() {
        let quick = XFetch { life: ms(2000), load_time: ms(5), beta: 1.0 };
        assert!(quick.fires(ms(200), 0.0));
        assert!(!quick.fires(ms(201), 0.0));
        let slow = XFetch { load_time: ms(100), ..quick };
        assert!(slow.fires(ms(300), 0.0));
        assert!(!slow.fires(ms(301), 0.0));
    }

    #[test]
    fn between_the_bounds_the_draw_decides() {
        let xfetch = XFetch { life: ms(10_000), load_time: ms(400), beta: 1.0 };
        let threshold = 1.0 - (-5.0_f64).exp();
        assert!(xfetch.fires(ms(2000), threshold + 1e-6));
        assert!(!xfetch.fires(ms(2000), threshold - 1e-6));
    }

    #[test]
    fn the_horizon_hides_no_draw_that_would_fire() {
        assert!(-(1.0 - LUCKIEST).ln() < LARGEST_DRAW);
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        let pauses = [0, 1, 2, 99].map(|failures| backoff(ms(100), ms(500), failures, 0.0));
        assert_eq!(pauses, [ms(100), ms(200), ms(400), ms(500)]);
    }
}
