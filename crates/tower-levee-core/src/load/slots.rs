//! The origin limit: each load takes one of a fixed number of slots, which routes share fairly.
//!
//! A route may take a slot while it holds fewer than seven times as many as it would leave free. So
//! one route alone gets seven eighths of them, routes that compete end up with equal shares, and the
//! last slot is always for a route that has none.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::contract::Refusal;
use super::routes::Route;
use crate::runtime::{AtomicTime, Time};

const HELD_PER_FREE: usize = 7;

/// A refresh keeps no caller waiting, but it holds the key's lease.
const REFRESH_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct OriginSlots(Mutex<State>);

/// What a load asks of the origin limit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SlotNeed {
    /// It has borrowed a slot, but its own layer has a limit that it must keep.
    LayerOnly,
    /// Its key is being read, so it comes before the loads that wait.
    Refresh,
    /// Its key has been read before and has expired, so it comes before the keys that are new.
    Expired,
    /// It has a caller and nothing else to answer with, so it waits for a slot.
    Wait,
    /// It reloads a copy that could stand in. Those take only free slots, and half of all at most.
    Reload,
    /// It can borrow a slot once its siblings are done with that, so it comes last.
    Sibling,
}

/// A load's place in the queue, and then its slot. A load that needs none has an empty one.
pub(crate) struct Slot(Option<Place>);

struct Place {
    slots: Arc<OriginSlots>,
    route: Arc<Route>,
    ticket: Ticket,
    /// Once the load is past its timeout, tells it that another needs its slot.
    is_needed: OnceLock<watch::Sender<bool>>,
    /// The end of the last wait for Redis that has been counted.
    counted_until: AtomicTime,
}

/// Tickets are served in their order.
type Ticket = (SlotNeed, u64);

#[derive(Default)]
struct State {
    limit: usize,
    /// The routes that have loads, by id.
    lanes: BTreeMap<u64, Lane>,
    /// Loads past their timeout, which go on only until their slot is needed.
    overdue: BTreeMap<Ticket, (Arc<Route>, watch::Sender<bool>)>,
    running: usize,
    waiting: usize,
    reloads: usize,
    peak: usize,
    tickets: u64,
    /// How long the average slot has waited for Redis, in all, for the reads inside its load.
    spent_on_redis: Duration,
}

struct Lane {
    route: Arc<Route>,
    running: BTreeSet<Ticket>,
    waiting: BTreeMap<Ticket, oneshot::Sender<()>>,
}

impl OriginSlots {
    pub fn new(limit: usize) -> Self {
        Self(Mutex::new(State { limit, ..State::default() }))
    }

    /// Gives the slot that the load needs. An error says that none came free in time.
    pub async fn take(
        self: &Arc<Self>,
        route: &Arc<Route>,
        need: SlotNeed,
        origin_wait: Duration,
    ) -> Result<Slot, Refusal> {
        let (slot, turn) = {
            let mut state = self.0.lock();
            if route.is_never_stored() {
                return Ok(Slot::NONE);
            } else if need == SlotNeed::Reload && !state.has_room_for_reload(route) {
                return Err(Refusal::Overloaded);
            }
            let (ticket, turn) = state.enter(route, need);
            let (slots, route) = (self.clone(), route.clone());
            let (is_needed, counted_until) = (OnceLock::new(), AtomicTime::new(Time(i64::MIN)));
            (Slot(Some(Place { slots, route, ticket, is_needed, counted_until })), turn)
        };
        if let Some(turn) = turn {
            let is_called = match need {
                SlotNeed::Refresh => timeout(REFRESH_WAIT, turn).await.is_ok(),
                _ => !origin_wait.is_zero() && self.is_called_within(origin_wait, turn).await,
            };
            is_called.then_some(()).ok_or(Refusal::Overloaded)?;
            // Its whole queue was let go without slots, so the loads inside it need their own.
            if route.is_never_stored() {
                return Ok(Slot::NONE);
            }
        }
        let overdue = self.0.lock().take_overdue_in_the_way(route);
        if let Some(overdue) = overdue {
            overdue.send_replace(true);
            overdue.closed().await;
        }
        Ok(slot)
    }

    /// A slow Redis is not a busy origin. So the wait grows by the time that the slots have spent on
    /// Redis during it, which at most doubles it.
    async fn is_called_within(&self, wait: Duration, mut turn: oneshot::Receiver<()>) -> bool {
        let before = self.0.lock().spent_on_redis;
        if timeout(wait, &mut turn).await.is_ok() {
            return true;
        }
        let more = wait.min(self.0.lock().spent_on_redis - before);
        !more.is_zero() && timeout(more, turn).await.is_ok()
    }

    /// A successful response of `route` could not be stored. If that shows the route never to be,
    /// its loads leave their slots and the queue.
    pub fn note_unstored(&self, route: &Route) {
        route.note_unstored();
        if route.is_never_stored() {
            let mut state = self.0.lock();
            state.overdue.retain(|_, (theirs, _)| theirs.id() != route.id());
            if let Some(lane) = state.lanes.remove(&route.id()) {
                state.waiting -= lane.waiting.len();
                state.release(route, lane.running);
            }
        }
    }

    pub fn has_room_for_reload(&self, route: &Route) -> bool {
        self.0.lock().has_room_for_reload(route)
    }

    /// The slots that are in use, and the most that ever were.
    pub fn usage(&self) -> (usize, usize) {
        let state = self.0.lock();
        (state.running, state.peak)
    }
}

impl State {
    fn admits(&self, route: &Route, need: SlotNeed) -> bool {
        let layer_has_room = route.limit().is_none_or(|it| it.free() > 0);
        if need == SlotNeed::LayerOnly {
            return layer_has_room;
        }
        let held = self.lanes.get(&route.id()).map_or(0, |lane| lane.running.len());
        let Some(left) = (self.limit - self.running).checked_sub(1) else { return false };
        (held == 0 || held < HELD_PER_FREE * left) && layer_has_room
    }

    fn has_room_for_reload(&self, route: &Route) -> bool {
        self.reloads < (self.limit / 2).max(1) && self.admits(route, SlotNeed::Reload)
    }

    /// Gives the load's ticket, and what tells it of its turn if it has to wait.
    fn enter(
        &mut self,
        route: &Arc<Route>,
        need: SlotNeed,
    ) -> (Ticket, Option<oneshot::Receiver<()>>) {
        self.tickets += 1;
        self.reloads += usize::from(need == SlotNeed::Reload);
        // Nobody who waits could be admitted, so a load that can be jumps no queue.
        let (ticket, is_admitted) = ((need, self.tickets), self.admits(route, need));
        let lane = self.lanes.entry(route.id()).or_insert_with(|| Lane {
            route: route.clone(),
            running: BTreeSet::new(),
            waiting: BTreeMap::new(),
        });
        if is_admitted {
            self.start(route.id(), ticket);
            return (ticket, None);
        }
        let (call, turn) = oneshot::channel();
        lane.waiting.insert(ticket, call);
        self.waiting += 1;
        (ticket, Some(turn))
    }

    fn start(&mut self, route: u64, ticket: Ticket) {
        let lane = self.lanes.get_mut(&route).expect("a ticket has a lane");
        // Dropping its sender calls a load that waits.
        self.waiting -= usize::from(lane.waiting.remove(&ticket).is_some());
        lane.running.insert(ticket);
        lane.route.limit().inspect(|limit| limit.add(1));
        self.running += usize::from(ticket.0 != SlotNeed::LayerOnly);
        self.peak = self.peak.max(self.running);
    }

    /// Returns whether the ticket had a slot.
    fn leave(&mut self, route: &Route, ticket: Ticket) -> bool {
        let Some(lane) = self.lanes.get_mut(&route.id()) else { return false };
        self.waiting -= usize::from(lane.waiting.remove(&ticket).is_some());
        let had_slot = lane.running.remove(&ticket);
        if lane.running.is_empty() && lane.waiting.is_empty() {
            self.lanes.remove(&route.id());
        }
        if had_slot {
            self.release(route, [ticket]);
        }
        had_slot
    }

    /// Hands slots on: to refreshes first, and then to the route that holds the fewest.
    fn release(&mut self, route: &Route, ended: impl IntoIterator<Item = Ticket>) {
        for (need, _) in ended {
            self.running -= usize::from(need != SlotNeed::LayerOnly);
            route.limit().inspect(|limit| limit.remove(1));
        }
        while self.waiting > 0 {
            let candidates = self.lanes.iter().filter_map(|(&id, lane)| {
                let (&(need, number), _) = lane.waiting.first_key_value()?;
                self.admits(&lane.route, need).then_some((need, lane.running.len(), number, id))
            });
            let Some((need, _, number, id)) = candidates.min() else { return };
            self.start(id, (need, number));
        }
    }

    /// The oldest overdue load, if a load of `route` that starts now would pass a limit beside it.
    fn take_overdue_in_the_way(&mut self, route: &Route) -> Option<watch::Sender<bool>> {
        let address = |route: &Route| route.limit().map(Arc::as_ptr);
        let mut of_layer = self.overdue.iter().filter(|(_, (it, _))| address(it) == address(route));
        let (&ticket, _) = match route.limit() {
            Some(limit) if of_layer.clone().count() > limit.free() => of_layer.next()?,
            _ if self.running + self.overdue.len() > self.limit => self.overdue.iter().next()?,
            _ => return None,
        };
        Some(self.overdue.remove(&ticket)?.1)
    }
}

impl Slot {
    pub const NONE: Self = Self(None);

    /// A load loses its slot when it passes its timeout, or its route proves never to be stored.
    pub fn is_held(&self) -> bool {
        self.0.as_ref().is_some_and(|Place { slots, route, ticket, .. }| {
            slots.0.lock().lanes.get(&route.id()).is_some_and(|lane| lane.running.contains(ticket))
        })
    }

    /// A read inside this slot's load has waited for Redis. Waits that overlap count once.
    pub fn note_redis_wait(&self, wait: Range<Time>) {
        let Some(Place { slots, counted_until, .. }) = &self.0 else { return };
        let mut state = slots.0.lock();
        let new = wait.end - wait.start.max(counted_until.get());
        counted_until.raise_to(wait.end);
        let running = state.running.max(1) as u32;
        state.spent_on_redis += new / running;
    }

    /// Lets `load` go on without its slot, and cancels it once another load needs that. The keys of
    /// a batch share a slot, and each calls this.
    pub async fn until_needed<F: Future + Unpin>(&self, load: F) -> Option<F::Output> {
        if let Some(Place { slots, route, ticket, is_needed, .. }) = &self.0 {
            let mut state = slots.0.lock();
            if state.leave(route, *ticket) {
                let cancel = is_needed.get_or_init(watch::Sender::default);
                state.overdue.insert(*ticket, (route.clone(), cancel.clone()));
            }
        }
        self.unless_needed(load).await
    }

    /// Cancels `load` if this slot's holder is past its timeout, and another load needs the slot.
    pub async fn unless_needed<F: Future + Unpin>(&self, mut load: F) -> Option<F::Output> {
        let Some(Place { is_needed, .. }) = &self.0 else { return Some(load.await) };
        let mut cancelled = is_needed.get_or_init(watch::Sender::default).subscribe();
        let output = tokio::select! {
            biased;
            _ = cancelled.wait_for(|&is_needed| is_needed) => None,
            output = &mut load => Some(output),
        };
        // The next load starts when the receiver is dropped, so this one must be gone by then.
        drop(load);
        output
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(Place { slots, route, ticket, .. }) = &self.0 {
            let mut state = slots.0.lock();
            state.reloads -= usize::from(ticket.0 == SlotNeed::Reload);
            state.overdue.remove(ticket);
            state.leave(route, *ticket);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::super::routes::{RouteName, Routes};
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_a_slot_grows_by_what_its_holder_spends_on_redis_and_at_most_doubles() {
        let millis = |millis: i64| Time(millis * 1_000_000);
        for (on_redis, waited) in
            [(vec![], 1000), (vec![(0, 300), (100, 400)], 1400), (vec![(0, 9000)], 2000)]
        {
            let slots = Arc::new(OriginSlots::new(1));
            let route = Routes::default().get("http", RouteName::default());
            let take = || slots.take(&route, SlotNeed::Wait, Duration::from_secs(1));
            let (Ok(held), began) = (take().await, Instant::now()) else { panic!("no slot") };
            let note = |&(from, to): &_| held.note_redis_wait(millis(from)..millis(to));
            let (refused, ()) = tokio::join!(take(), async { on_redis.iter().for_each(note) });
            assert_eq!((refused.is_err(), began.elapsed().as_millis()), (true, waited));
        }
    }
}
