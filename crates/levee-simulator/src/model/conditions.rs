//! How well one instance's link to Redis works.

use std::time::Duration;

use tokio::time::Instant;
use tower_levee::simulation::Message;

use crate::random::Random;

/// One direction of one socket. What enters a lane leaves it in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// To this shard.
    Commands(usize),
    /// From this shard.
    Replies(usize),
    Messages,
}

/// A part of a link's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// All of it.
    All,
    /// What the subscription delivers.
    Messages,
    /// The commands to this shard, and its replies.
    Shard(usize),
}

impl Lanes {
    fn include(self, lane: Lane) -> bool {
        match (self, lane) {
            (Self::All, _) | (Self::Messages, Lane::Messages) => true,
            (Self::Shard(ours), Lane::Commands(shard) | Lane::Replies(shard)) => ours == shard,
            _ => false,
        }
    }
}

/// What can be wrong with a link for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    /// Each trip takes up to this much longer.
    Delay(Lanes, Duration),
    /// Nothing passes until the end, and then all that has waited does.
    Stall(Lanes),
    /// This many in a hundred messages are lost.
    LoseMessages(u32),
    /// This many in a hundred announcements are lost.
    LoseAnnouncements(u32),
    /// This many in a hundred announcements arrive unreadable.
    GarbleAnnouncements(u32),
    /// No connection can be made.
    Refuse,
}

#[derive(Debug)]
pub(super) struct Conditions {
    /// The longest that a trip in one direction takes while nothing disturbs it.
    latency: Duration,
    /// Each with the time at which it ends.
    disturbances: Vec<(Disturbance, Instant)>,
}

impl Conditions {
    pub fn new(latency: Duration) -> Self {
        Self { latency, disturbances: Vec::new() }
    }

    pub fn disturb(&mut self, disturbance: Disturbance, until: Instant) {
        self.disturbances.push((disturbance, until));
    }

    fn current(&self, now: Instant) -> impl Iterator<Item = (Disturbance, Instant)> {
        self.disturbances.iter().copied().filter(move |&(_, until)| now < until)
    }

    pub fn refuses_connections(&self) -> bool {
        self.current(Instant::now()).any(|(disturbance, _)| disturbance == Disturbance::Refuse)
    }

    /// When something that enters `lane` now comes out, unless it has to queue.
    pub fn arrival(&self, lane: Lane, random: &mut Random) -> Instant {
        let now = Instant::now();
        let mut arrival = now + random.up_to(self.latency);
        for (disturbance, until) in self.current(now) {
            match disturbance {
                Disturbance::Delay(lanes, most) if lanes.include(lane) => {
                    arrival += random.up_to(most);
                }
                Disturbance::Stall(lanes) if lanes.include(lane) => arrival = arrival.max(until),
                _ => {}
            }
        }
        arrival
    }

    /// What arrives of `message`.
    pub fn carry(&self, message: &Message, random: &mut Random) -> Option<Message> {
        let is_announcement = matches!(message, Message::Announcement(..));
        for (disturbance, _) in self.current(Instant::now()) {
            match disturbance {
                Disturbance::LoseMessages(share) if random.chance(share) => return None,
                Disturbance::LoseAnnouncements(share)
                    if is_announcement && random.chance(share) =>
                {
                    return None;
                }
                Disturbance::GarbleAnnouncements(share)
                    if is_announcement && random.chance(share) =>
                {
                    return Some(Message::Garbled);
                }
                _ => {}
            }
        }
        Some(message.clone())
    }
}
