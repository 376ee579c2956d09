//! A live connection as the rest of the instance sees it.

use std::sync::Arc;

use super::names::Names;
use super::reader::Gets;
use super::slots::Slots;
use crate::clock::{AtomicTime, Time};
use crate::redis::Client;

pub(crate) struct Link {
    pub(super) client: Arc<Client>,
    pub(super) names: Arc<Names>,
    pub(super) gets: Gets,
    pub(super) slots: Slots,
    pub(super) redis_clock: RedisClock,
}

/// The offset from this instance's monotonic clock to that of the server with the bus counter,
/// which is the fleet's one clock.
///
/// A heartbeat knows the offset only to within its round trip. Both conversions take the end of
/// that range which makes an entry older, so no entry outlives its TTL.
pub(super) struct RedisClock {
    least: AtomicTime,
    most: AtomicTime,
}

impl RedisClock {
    pub fn new() -> Self {
        Self { least: AtomicTime::new(Time(0)), most: AtomicTime::new(Time(0)) }
    }

    /// Redis showed `there` at some moment between `sent` and `received`.
    pub fn set(&self, there: Time, sent: Time, received: Time) {
        self.least.set(Time(there.0.saturating_sub(received.0)));
        self.most.set(Time(there.0.saturating_sub(sent.0)));
    }

    pub fn export(&self, here: Time) -> Time {
        Time(here.0.saturating_add(self.least.get().0))
    }

    pub fn import(&self, there: Time) -> Time {
        Time(there.0.saturating_sub(self.most.get().0))
    }
}
