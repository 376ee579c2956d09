//! The bound on the bytes that are in flight in one direction of a connection.
//!
//! Bytes that the link cannot carry at once wait in a queue, in Redis or on the way. There they
//! delay every command behind them, and count against `maxmemory`. So commands wait here instead.
//! The window grows while replies come as quickly as on an idle link, and shrinks when they are late.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::config::Config;
use crate::remote::Fault;
use crate::runtime::Time;

const LARGEST: usize = 4 << 20;

/// With less than this ahead of it, a command measures the idle link.
const NEGLIGIBLE: usize = 16 << 10;

/// How a window behaves.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    smallest: usize,
    initial: usize,
    /// The delay that its bytes may add to a round trip.
    delay: Duration,
    /// After this many Redis timeouts without a reply, the link counts as dead.
    timeouts: u32,
}

impl Limits {
    /// For small entries. It starts wide, so that a batch of them takes one round trip.
    pub const SMALL: Self = Self {
        smallest: 512 << 10,
        initial: 2 << 20,
        delay: Duration::from_millis(10),
        timeouts: 1,
    };

    /// For the pieces of large entries. It accepts less delay, and so gives way to the other.
    pub const BULK: Self = Self {
        smallest: 128 << 10,
        initial: 128 << 10,
        delay: Duration::from_millis(4),
        timeouts: 2,
    };
}

pub(super) struct Window {
    state: Mutex<State>,
    limits: Limits,
    config: Arc<Config>,
}

/// A rank, and then a number that rises with each command.
type Place = (u32, u64);

struct State {
    size: usize,
    in_flight: usize,
    queue: BTreeMap<Place, (usize, oneshot::Sender<()>)>,
    queued_so_far: u64,
    idle_round_trip: Duration,
    last_reply: Time,
}

/// One command's share of a window, which is given back when this is dropped.
pub(super) struct Share {
    window: Arc<Window>,
    bytes: usize,
    place: Option<Place>,
    found_link_idle: bool,
    sent: Time,
}

impl Window {
    pub fn new(limits: Limits, config: Arc<Config>) -> Self {
        let state = State {
            size: limits.initial,
            in_flight: 0,
            queue: BTreeMap::new(),
            queued_so_far: 0,
            idle_round_trip: Duration::MAX,
            last_reply: config.clock.unmoved(),
        };
        Self { state: Mutex::new(state), limits, config }
    }

    /// Waits for room for `bytes`. Lower ranks go first.
    pub async fn enter(self: &Arc<Self>, bytes: usize, rank: u32) -> Share {
        let sent = self.config.clock.unmoved();
        let mut share =
            Share { window: self.clone(), bytes, place: None, found_link_idle: false, sent };
        let admitted = {
            let mut state = self.state.lock();
            if state.queue.is_empty() && state.has_room_for(bytes) {
                share.found_link_idle = state.in_flight < NEGLIGIBLE;
                state.in_flight += bytes;
                return share;
            }
            let ((admit, admitted), place) = (oneshot::channel(), (rank, state.queued_so_far));
            state.queued_so_far += 1;
            state.queue.insert(place, (bytes, admit));
            share.place = Some(place);
            admitted
        };
        let _ = admitted.await;
        share.sent = self.config.clock.unmoved();
        share
    }

    /// Waits for `work` for as long as replies keep coming, to it or to any other command. A busy
    /// link is not a dead one. Still, no request waits longer than it would for a load.
    pub async fn while_flowing<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let (clock, mut work) = (&self.config.clock, pin!(work));
        // Most commands find room at once, and need no timer.
        if let Poll::Ready(done) = futures_util::poll!(&mut work) {
            return Ok(done);
        }
        let (began, silence) = (clock.unmoved(), self.config.redis_timeout * self.limits.timeouts);
        let mut patience = silence;
        loop {
            if let Ok(done) = timeout(patience, &mut work).await {
                return Ok(done);
            }
            patience = self.state.lock().last_reply + silence - clock.unmoved();
            if patience.is_zero() {
                return Err(Fault::unreachable("no data gets through"));
            } else if clock.unmoved() - began >= self.config.load_timeout {
                return Err(Fault::saturated());
            }
        }
    }

    pub fn in_flight(&self) -> usize {
        self.state.lock().in_flight
    }

    /// Whether any command waits for room.
    pub fn is_full(&self) -> bool {
        !self.state.lock().queue.is_empty()
    }
}

impl State {
    fn has_room_for(&self, bytes: usize) -> bool {
        self.in_flight == 0 || self.in_flight + bytes <= self.size
    }

    fn admit_waiting(&mut self) {
        while self.queue.first_key_value().is_some_and(|(_, (bytes, _))| self.has_room_for(*bytes))
            && let Some((_, (bytes, admit))) = self.queue.pop_first()
        {
            self.in_flight += bytes;
            let _ = admit.send(());
        }
    }

    /// Over a whole window of replies, this scales it by how far they were from being just in time,
    /// and at most doubles it.
    fn resize(&mut self, limits: Limits, bytes: usize, round_trip: Duration) {
        let allowed = self.idle_round_trip.mul_f64(1.25) + limits.delay;
        let factor = allowed.div_duration_f64(round_trip).min(2.0);
        // A window that holds nothing back has not shown that the link can carry more.
        let largest = if self.queue.is_empty() { self.size.max(limits.initial) } else { LARGEST };
        let size = self.size as f64 + bytes as f64 * (factor - 1.0);
        self.size = (size as usize).clamp(limits.smallest, largest);
    }
}

impl Share {
    /// The command has been answered, and has moved this many bytes.
    pub fn answered(self, bytes: usize) {
        let now = self.window.config.clock.unmoved();
        let (mut state, round_trip) = (self.window.state.lock(), now - self.sent);
        // The route to Redis can change, so a new measure of the idle link replaces a shorter one.
        if self.found_link_idle || round_trip < state.idle_round_trip {
            state.idle_round_trip = round_trip;
        }
        state.last_reply = now;
        state.resize(self.window.limits, bytes, round_trip);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = self.window.state.lock();
        let was_waiting = self.place.is_some_and(|place| state.queue.remove(&place).is_some());
        if !was_waiting {
            state.in_flight -= self.bytes;
        }
        state.admit_waiting();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const PIECE: usize = 64 << 10;

    fn window() -> Arc<Window> {
        Window::new(Limits::BULK, Arc::default()).into()
    }

    #[test]
    fn the_lowest_rank_gets_the_room_and_a_command_that_leaves_takes_none() {
        let window = window();
        let whole = window.enter(2 * PIECE, 0).now_or_never().unwrap();
        let mut waiting = [2, 1, 0].map(|rank| Some(Box::pin(window.enter(2 * PIECE, rank))));
        assert!(waiting.iter_mut().flatten().all(|it| it.now_or_never().is_none()));
        waiting[2] = None;
        drop(whole);
        let admitted = waiting.each_mut().map(|it| it.as_mut()?.now_or_never());
        assert_eq!(admitted.each_ref().map(Option::is_some), [false, true, false]);
        drop((admitted, waiting));
        assert_eq!((window.in_flight(), window.is_full()), (0, false));
    }

    #[test]
    fn a_full_window_settles_at_what_the_link_carries_with_little_delay() {
        for (idle, bytes_per_second) in [(0.001, 50e6), (0.020, 50e6), (0.020, 125e6)] {
            let window = window();
            let mut state = window.state.lock();
            state.idle_round_trip = Duration::from_secs_f64(idle);
            state.queue.insert((0, 0), (PIECE, oneshot::channel().0));
            let round_trip = |size: usize| f64::max(idle, size as f64 / bytes_per_second);
            for _ in 0..1000 {
                let round_trip = Duration::from_secs_f64(round_trip(state.size));
                state.resize(Limits::BULK, PIECE, round_trip);
            }
            let delay = round_trip(state.size) - idle;
            assert!((0.001..0.010).contains(&delay), "{delay} s with {} bytes", state.size);
        }
    }
}
