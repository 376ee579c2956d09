//! What instances tell each other through the shared tier.

use crate::model::{KeyName, PurgeKind, Tag};

/// The random number by which an instance is known to its fleet.
pub type MemberId = u64;

/// The id of an observer has all these bits. A member's seldom has, and that does no harm.
pub(crate) const OBSERVER_BITS: MemberId = 0xffff_ffff << 32;

/// What a subscription delivers. Any message may be lost without notice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// A purge, at its position on the bus.
    Announcement(Position, Announcement),
    /// This member has applied every announcement up to this position.
    Ack(Position, MemberId),
    /// This member is waiting for ours to acknowledge the bus up to this position.
    RollCall(Position, MemberId),
    /// The same, but sent to all because the register is not whole. Each member renews its entry.
    RollCallOfAll(Position, MemberId),
    /// The load that held the lease of this key has ended.
    LoadEnded(KeyName, Outcome),
    /// Our heartbeat with this number found the bus counter at this position.
    Echo(Position, u64),
    /// An operator's question, or the answer to ours.
    Letter(Letter),
    /// An announcement could not be read, or the listener fell behind and lost some.
    Garbled,
}

/// A question for one member, or its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Letter {
    /// Which of the two it is.
    pub is_answer: bool,
    /// Who has sent it.
    pub from: MemberId,
    /// An answer has the number of its question.
    pub number: u64,
    /// The shared tier does not look inside.
    pub content: Vec<u8>,
}

/// A value of the bus counter, which numbers the announcements. The default is on no bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Random, and new each time that the counter is created.
    pub epoch: u64,
    /// The number of announcements in this epoch.
    pub number: u64,
}

impl Position {
    pub(crate) fn has_reached(self, other: Self) -> bool {
        self.epoch == other.epoch && self.number >= other.number
    }

    pub(crate) fn follows(self, other: Self) -> bool {
        self.epoch == other.epoch && self.number.checked_sub(1) == Some(other.number)
    }
}

/// Tells the fleet that some tags are purged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    /// Identifies the batch of purges that this is part of.
    pub batch: u64,
    /// The tokens are still to be removed, and the same tags will then be announced again.
    pub is_first: bool,
    /// In Redis, its time is on the fleet's clock.
    pub kind: PurgeKind,
    /// The member that waits for everyone to acknowledge it.
    pub reply_to: Option<MemberId>,
    /// The purged tags.
    pub tags: Vec<Tag>,
}

/// How a load ended, as far as the instances that wait for its lease need to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its entry is in Redis, so they read it.
    Stored,
    /// The origin failed. They use their stale copies, or else load side by side.
    Failed,
    /// It never got as far as an answer from the origin. They try for the lease again.
    Released,
    /// They stop queueing for this key.
    Uncacheable,
    /// A purge overtook it, or Redis refused it. They load once, without the lease.
    NotStored,
    /// The old entry is gone and there is no new one. They load once, without the lease.
    Removed,
}
