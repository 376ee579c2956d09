//! When to give a connection up, and when to try another.
//!
//! Only heartbeats count. A failed command brings the next heartbeat forward, but it is not counted
//! itself, because one slow moment fails every command in flight at once.

use std::time::Duration;

use crate::model::backoff;

/// Failed heartbeats in a row that open the breaker.
const OPENS_AFTER: u32 = 2;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Breaker {
    /// Failed heartbeats on this connection.
    failures: u32,
    /// Connections tried since a heartbeat last succeeded.
    attempts: u32,
}

impl Breaker {
    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    pub fn last_beat_succeeded(&self) -> bool {
        self.failures == 0 && self.attempts == 0
    }

    /// Returns whether the breaker is open.
    pub fn failed(&mut self) -> bool {
        self.failures += 1;
        self.failures >= OPENS_AFTER
    }

    /// A connection is lost or was never made. Gives the pause before the next attempt, as `draw`
    /// in `0..1` says.
    pub fn disconnected(&mut self, draw: f64) -> Duration {
        let pause = backoff(FIRST_PAUSE, LONGEST_PAUSE, self.attempts, draw);
        *self = Self { failures: 0, attempts: self.attempts.saturating_add(1) };
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_in_a_row_open_it() {
        let mut breaker = Breaker::default();
        assert!(!breaker.failed());
        breaker.succeeded();
        assert!(!breaker.failed());
        assert!(breaker.failed());
    }

    #[test]
    fn pauses_grow_to_a_second() {
        let mut breaker = Breaker::default();
        let pauses = [(); 7].map(|()| breaker.disconnected(0.0).as_millis());
        assert_eq!(pauses, [50, 100, 200, 400, 800, 1000, 1000]);
        breaker.succeeded();
        assert_eq!(breaker.disconnected(0.0), FIRST_PAUSE);
    }
}
