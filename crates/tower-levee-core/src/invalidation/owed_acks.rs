//! Telling the members that wait for a purge how far this instance has applied the bus.
//!
//! An acknowledgement names a position, not a purge, so one answers all that came before it.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::remote::{MemberId, OBSERVER_BITS};

/// Up to this many members acknowledge as fast as they can.
const SMALL_FLEET: usize = 8;

/// In a larger fleet, each pauses this long for each member after it has acknowledged. So the whole
/// fleet sends about 1,300 a second, however many purges there are.
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(750);

/// Short enough that no roll call asks for an acknowledgement which is only being held back.
const LONGEST_PAUSE: Duration = Duration::from_millis(35);

/// Any more ask again with a roll call.
const MOST_OBSERVERS: usize = 64;

#[derive(Default)]
pub(super) struct OwedAcks {
    owed: Mutex<OwedTo>,
    /// These do not hear what is sent to all members, so each gets an acknowledgement of its own.
    observers: Mutex<BTreeSet<MemberId>>,
    added: Notify,
}

#[derive(Clone, Copy, Default)]
enum OwedTo {
    #[default]
    Nobody,
    One(MemberId),
    /// One message to everybody answers them all.
    Several,
}

impl OwedAcks {
    pub fn add(&self, asker: MemberId) {
        if asker & OBSERVER_BITS == OBSERVER_BITS {
            let mut observers = self.observers.lock();
            if observers.len() < MOST_OBSERVERS {
                observers.insert(asker);
            }
            return self.added.notify_one();
        }
        let mut owed = self.owed.lock();
        *owed = match *owed {
            OwedTo::Nobody => OwedTo::One(asker),
            OwedTo::One(member) if member == asker => OwedTo::One(asker),
            _ => OwedTo::Several,
        };
        self.added.notify_one();
    }

    /// Waits until an acknowledgement is owed, and gives its member, or `None` for all of them.
    pub async fn next(&self) -> Option<MemberId> {
        loop {
            if let Some(observer) = self.observers.lock().pop_first() {
                return Some(observer);
            }
            let owed = std::mem::take(&mut *self.owed.lock());
            match owed {
                OwedTo::Nobody => self.added.notified().await,
                OwedTo::One(member) => return Some(member),
                OwedTo::Several => return None,
            }
        }
    }
}

/// How long a member of a fleet of this size waits between two acknowledgements.
pub(super) fn pause(members: usize) -> Option<Duration> {
    (members > SMALL_FLEET)
        .then(|| PAUSE_PER_MEMBER.saturating_mul(members as u32).min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_observer_is_not_left_to_the_acknowledgement_for_all() {
        let owed = OwedAcks::default();
        [1, OBSERVER_BITS | 2, 3].into_iter().for_each(|asker| owed.add(asker));
        assert_eq!([owed.next().await, owed.next().await], [Some(OBSERVER_BITS | 2), None]);
    }
}
