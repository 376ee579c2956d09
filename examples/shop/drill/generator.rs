//! Sends a plan open-loop: on time, whether or not earlier requests were answered.
//!
//! The pacing thread sleeps on the kernel's timer, which is finer than an async runtime's 1 ms,
//! and writes to the socket itself. Each connection has a thread that blocks on its response. So
//! a request costs one sleep, one write and one read, and is never handed between threads.

use std::{
    collections::VecDeque,
    mem,
    sync::{Condvar, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};

use crate::{
    traffic::{Call, Planned},
    wire::{Buffer, Connection},
};

/// How long a request waits for a free connection before it is dropped.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// How long the last responses may take. The cache gives up on a load after 30 s.
const DRAIN: Duration = Duration::from_secs(40);

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Answered,
    /// Answered with an entry that was marked stale.
    Stale,
    /// Any status but a success.
    Rejected,
    /// Never sent, since every connection stayed busy.
    Dropped,
}

/// What became of one request.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub write: bool,
    pub end: End,
    /// When it ended, from the start of the run.
    pub at: Duration,
    /// From the time it was due, however much later it was sent.
    pub latency: Duration,
}

/// What a run of the generator saw.
pub struct Log {
    pub outcomes: Vec<Outcome>,
    /// How far behind the plan the pacing thread was, for each request.
    pub lateness: Vec<Duration>,
}

/// Sends the plan to the instances in turn, given the connections to each.
pub fn run(
    instances: &[Vec<Connection>],
    plan: impl Iterator<Item = Planned>,
    start: Instant,
) -> Result<Log> {
    let lanes: Vec<_> = instances.iter().map(|to| Lane::new(to, start)).collect();
    let lateness = thread::scope(|scope| {
        for lane in &lanes {
            for index in 0..lane.connections.len() {
                scope.spawn(move || lane.listen(index));
            }
        }
        let lateness = pace(&lanes, plan, start);
        instances.iter().flatten().for_each(Connection::close);
        lateness
    })?;
    let outcomes = lanes.iter().flat_map(|lane| mem::take(&mut lane.state().outcomes)).collect();
    Ok(Log { outcomes, lateness })
}

/// Sleeps until the given time, if it is still to come.
pub fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

fn pace(
    lanes: &[Lane],
    plan: impl Iterator<Item = Planned>,
    start: Instant,
) -> Result<Vec<Duration>> {
    let mut lateness = Vec::new();
    for (request, lane) in plan.zip(lanes.iter().cycle()) {
        sleep_until(start + request.due);
        lateness.push((start + request.due).elapsed());
        lane.offer(request)?;
    }
    lanes.iter().try_for_each(Lane::drain)?;
    Ok(lateness)
}

/// The connections to one instance, and the requests that wait for one.
struct Lane<'a> {
    connections: &'a [Connection],
    start: Instant,
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    /// A stack, so that few connections and their threads stay hot.
    idle: Vec<usize>,
    /// The request that each connection carries.
    sent: Vec<Option<Planned>>,
    backlog: VecDeque<Planned>,
    outcomes: Vec<Outcome>,
    failure: Option<anyhow::Error>,
    draining: bool,
}

impl<'a> Lane<'a> {
    fn new(connections: &'a [Connection], start: Instant) -> Self {
        let state = Mutex::new(State {
            idle: (0..connections.len()).collect(),
            sent: vec![None; connections.len()],
            ..State::default()
        });
        Self { connections, start, state, settled: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a thread of the generator panicked")
    }

    /// Sends a request now, or queues it for the next free connection.
    fn offer(&self, request: Planned) -> Result<()> {
        let mut state = self.state();
        if let Some(failure) = state.failure.take() {
            return Err(failure);
        }
        let Some(index) = state.idle.pop() else {
            state.backlog.push_back(request);
            return Ok(());
        };
        state.sent[index] = Some(request);
        drop(state);
        self.connections[index].send(request.call)
    }

    /// Serves one connection until it closes. That is a failure unless the run is over, and then
    /// nothing looks at it.
    fn listen(&self, index: usize) {
        let mut buffer = [0; size_of::<Buffer>()];
        let failure = loop {
            if let Err(failure) = self.complete(index, &mut buffer) {
                break failure;
            }
        };
        self.state().failure.get_or_insert(failure);
        self.settled.notify_one();
    }

    /// Records the next response on a connection, then gives it a waiting request or frees it.
    fn complete(&self, index: usize, buffer: &mut Buffer) -> Result<()> {
        let reply = self.connections[index].receive(buffer)?;
        let now = self.start.elapsed();
        let end = match reply.status {
            200..300 if reply.stale => End::Stale,
            200..300 => End::Answered,
            _ => End::Rejected,
        };

        let mut state = self.state();
        let Some(request) = state.sent[index].take() else {
            bail!("a response came without a request");
        };
        state.record(request, end, now);
        while let Some(next) = state.backlog.pop_front() {
            if now > next.due + PATIENCE {
                state.record(next, End::Dropped, now);
            } else {
                state.sent[index] = Some(next);
                drop(state);
                return self.connections[index].send(next.call);
            }
        }
        state.idle.push(index);
        if state.draining {
            self.settled.notify_one();
        }
        Ok(())
    }

    /// Waits until every request has ended.
    fn drain(&self) -> Result<()> {
        let mut state = self.state();
        state.draining = true;
        let busy =
            |state: &mut State| state.failure.is_none() && state.idle.len() < state.sent.len();
        let (mut state, wait) = (self.settled.wait_timeout_while(state, DRAIN, busy))
            .expect("a thread of the generator panicked");
        ensure!(!wait.timed_out(), "the shop left a request unanswered for {DRAIN:?}");
        state.failure.take().map_or(Ok(()), Err)
    }
}

impl State {
    fn record(&mut self, request: Planned, end: End, at: Duration) {
        let write = matches!(request.call, Call::SetPrice { .. });
        let latency = at.saturating_sub(request.due);
        self.outcomes.push(Outcome { write, end, at, latency });
    }
}

#[cfg(test)]
mod tests;
