//! Purges that Redis has carried out, and that wait for the other members to apply them.
//!
//! A purge waits for each member that was registered when it was announced, until that member
//! acknowledges it or its membership runs out. One that is slow to answer gets a *roll call*, which
//! reminds it, and which cuts its membership short if Redis finds that it is no longer subscribed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::unsent::Tags;
use crate::remote::{Fault, MemberId, Position, Roster, Session, UNKNOWN_MEMBERS};
use crate::runtime::{Clock, Time};

/// How long members have to acknowledge by themselves.
const FIRST_CALL: Duration = Duration::from_millis(50);

/// The time between roll calls. They start closer together while the register is being rebuilt.
const CALL_INTERVAL: Duration = Duration::from_millis(150);
const LEAST_INTERVAL: Duration = Duration::from_millis(10);

/// How a batch's wait stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Waiting,
    Acknowledged,
    /// The connection was lost, so the batch is sent again.
    Queued,
}

#[derive(Default)]
pub(super) struct AwaitedAcks {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// In the order of their announcements.
    waits: VecDeque<Wait>,
    /// The last position from each member. It can arrive before the reply to the purge does.
    acked: HashMap<MemberId, Position>,
}

struct Wait {
    position: Position,
    since: Time,
    /// Who has not acknowledged, and when their membership ends at the latest.
    missing: BTreeMap<MemberId, Time>,
    tags: Tags,
    progress: watch::Sender<Progress>,
}

impl AwaitedAcks {
    /// Waits for the members of `roster`, which came with the reply to the batch's announcement.
    pub fn add(&self, roster: &Roster, now: Time, tags: Tags, progress: watch::Sender<Progress>) {
        let missing = roster.members.iter().map(|(&id, &left)| (id, now + left)).collect();
        let mut state = self.state.lock();
        state.waits.push_back(Wait {
            position: roster.position,
            since: now,
            missing,
            tags,
            progress,
        });
        state.finish_waits();
        if !state.waits.is_empty() {
            self.added.notify_one();
        }
    }

    pub fn hear(&self, member: MemberId, position: Position) {
        let mut state = self.state.lock();
        state.acked.insert(member, position);
        state.finish_waits();
    }

    /// Forgets the positions of instances that are not members, unless a purge may need them.
    pub fn forget_others(&self, roster: &Roster) {
        let State { waits, acked } = &mut *self.state.lock();
        let is_awaited = |id: &MemberId| waits.iter().any(|wait| wait.missing.contains_key(id));
        acked.retain(|id, _| roster.members.contains_key(id) || is_awaited(id));
    }

    /// The connection is lost, and the next may lead to a server that lacks these purges. Tells
    /// their callers, and gives their tags.
    pub fn give_up(&self) -> impl Iterator<Item = Tags> {
        std::mem::take(&mut *self.state.lock()).waits.into_iter().map(|wait| {
            wait.progress.send_replace(Progress::Queued);
            wait.tags
        })
    }

    /// Waits until no caller waits for acknowledgements.
    pub async fn idle(&self) {
        let last = self.state.lock().waits.back().map(|wait| wait.progress.subscribe());
        if let Some(mut last) = last {
            let _ = last.wait_for(|&progress| progress != Progress::Waiting).await;
        }
    }

    /// Calls the roll whenever a purge has waited too long.
    pub async fn call_roll_continually(
        &self,
        session: &Session,
        own_id: MemberId,
        clock: &Clock,
    ) -> Fault {
        let mut last_call = Time(i64::MIN);
        loop {
            let due = self.state.lock().next_call(last_call);
            match due.map(|due| due - clock.unmoved()) {
                None => self.added.notified().await,
                Some(Duration::ZERO) => {
                    last_call = clock.unmoved();
                    let asked = self.state.lock().laggards();
                    if let Ok(mut roster) = session.roll_call(&asked).await {
                        roster.members.remove(&own_id);
                        self.state.lock().note_roll_call(&roster, last_call, clock.unmoved());
                    }
                }
                Some(pause) => _ = timeout(pause, self.added.notified()).await,
            }
        }
    }
}

impl State {
    /// Ends the waits that nobody holds up, and those whose callers have all gone.
    fn finish_waits(&mut self) {
        while let Some(wait) = self.waits.front_mut() {
            let has_acked =
                |id: &MemberId| self.acked.get(id).is_some_and(|it| it.has_reached(wait.position));
            wait.missing.retain(|id, _| !has_acked(id));
            if wait.missing.is_empty() {
                wait.progress.send_replace(Progress::Acknowledged);
            } else if !wait.progress.is_closed() {
                return;
            }
            self.waits.pop_front();
        }
    }

    /// When the next roll call is due, if any purge waits.
    fn next_call(&mut self, last_call: Time) -> Option<Time> {
        self.finish_waits();
        let oldest = self.waits.front()?;
        let reminder = if oldest.missing.contains_key(&UNKNOWN_MEMBERS) {
            last_call + (last_call - oldest.since).clamp(LEAST_INTERVAL, CALL_INTERVAL)
        } else {
            (oldest.since + FIRST_CALL).max(last_call + CALL_INTERVAL)
        };
        // The end of a membership counts only once Redis is known to have been there until then.
        let first_end = oldest.missing.values().min()?;
        Some(reminder.min(*first_end.max(&(last_call + LEAST_INTERVAL))))
    }

    /// The members that hold up the oldest purge. Their answers will cover the later ones too.
    fn laggards(&self) -> Vec<MemberId> {
        let missing = self.waits.iter().take(1).flat_map(|wait| wait.missing.keys());
        missing.copied().filter(|&id| id != UNKNOWN_MEMBERS).collect()
    }

    /// Takes in the answer to a roll call that was sent at `sent`.
    fn note_roll_call(&mut self, roster: &Roster, sent: Time, now: Time) {
        let is_whole = !roster.members.contains_key(&UNKNOWN_MEMBERS);
        // A purge that was answered after the roll call was sent may have been announced after it.
        for wait in self.waits.iter_mut().filter(|wait| wait.since <= sent) {
            if !roster.position.has_reached(wait.position) {
                // The counter has started again. Whoever has followed it has dropped their memory.
                wait.position = roster.position;
            }
            if let Some(&end) = wait.missing.get(&UNKNOWN_MEMBERS) {
                roster.members.keys().for_each(|&id| _ = wait.missing.entry(id).or_insert(end));
            }
            // A member is still awaited if its membership had not ended when the call was sent. One
            // that is not listed has left, unless the register is being rebuilt.
            wait.missing.retain(|id, end| match roster.members.get(id) {
                Some(&left) => {
                    *end = (now + left).min(*end);
                    sent < *end
                }
                None => !is_whole && sent < *end,
            });
        }
        self.finish_waits();
    }
}
