//! Runs every task of a simulation on one thread, in an order that the seed decides.
//!
//! tokio wakes some waiters in a random order, so its own scheduler cannot repeat a run. This one
//! ignores the order of wakes, and draws the next task from the set of those that are ready.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tracing::Instrument;

use crate::random::Random;

/// Virtual time moves only when no task is ready, so tasks that never rest would stop it for ever.
const MOST_POLLS_AT_ONE_INSTANT: u32 = 1_000_000;

type TaskId = u64;

#[derive(Clone)]
pub(crate) struct Scheduler(Arc<Mutex<State>>);

/// A group of tasks that freeze and crash together.
#[derive(Clone)]
pub(crate) struct Process {
    scheduler: Scheduler,
    id: usize,
    span: tracing::Span,
}

struct State {
    random: Random,
    tasks: BTreeMap<TaskId, Task>,
    next_task: TaskId,
    /// In ascending order.
    ready: Vec<TaskId>,
    processes: Vec<ProcessState>,
    /// Wakes [`Scheduler::run`], while it is idle.
    runner: Option<Waker>,
}

struct Task {
    process: usize,
    future: BoxFuture<'static, ()>,
    waker: Waker,
}

#[derive(Default)]
struct ProcessState {
    tasks: usize,
    /// Freezes can overlap, so they are counted.
    freezes: usize,
    /// The tasks that became ready while it was frozen.
    held: Vec<TaskId>,
    is_killed: bool,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Random::new(seed),
            tasks: BTreeMap::new(),
            next_task: 0,
            ready: Vec::new(),
            processes: Vec::new(),
            runner: None,
        })))
    }

    /// A new process, whose tasks log inside `span`.
    pub fn process(&self, span: tracing::Span) -> Process {
        let mut state = self.0.lock();
        state.processes.push(ProcessState::default());
        Process { scheduler: self.clone(), id: state.processes.len() - 1, span }
    }

    /// Runs the tasks until `main` ends. It is polled whenever none of them is ready.
    pub async fn run<T>(&self, main: impl Future<Output = T>) -> T {
        let mut main = pin!(main);
        let run = poll_fn(|context| {
            for _ in 0..MOST_POLLS_AT_ONE_INSTANT {
                if self.poll_one() {
                    continue;
                }
                let polled = main.as_mut().poll(context);
                let mut state = self.0.lock();
                if polled.is_ready() || state.ready.is_empty() {
                    state.runner = Some(context.waker().clone());
                    return polled;
                }
            }
            panic!("some tasks keep each other busy, so no time passes");
        });
        // tokio would otherwise make all tasks share the budget of one.
        tokio::task::unconstrained(run).await
    }

    /// Returns whether a task was ready.
    fn poll_one(&self) -> bool {
        let Some((id, mut task)) = self.0.lock().take_ready() else {
            return false;
        };
        let polled = task.future.as_mut().poll(&mut Context::from_waker(&task.waker));
        let mut state = self.0.lock();
        match polled {
            Poll::Pending => drop(state.tasks.insert(id, task)),
            Poll::Ready(()) => state.processes[task.process].tasks -= 1,
        }
        true
    }

    /// Drops every task. Tasks hold the scheduler, so they would otherwise never be freed.
    pub fn kill_all(&self) {
        let processes = self.0.lock().processes.len();
        (0..processes).for_each(|process| self.kill(process));
    }

    fn kill(&self, process: usize) {
        let mut state = self.0.lock();
        state.processes[process] = ProcessState { is_killed: true, ..ProcessState::default() };
        let (killed, others): (BTreeMap<_, _>, _) = std::mem::take(&mut state.tasks)
            .into_iter()
            .partition(|(_, task)| task.process == process);
        state.tasks = others;
        // Dropping a task can wake or spawn another, which takes the lock.
        drop(state);
        drop(killed);
    }
}

impl State {
    fn wake(&mut self, id: TaskId) {
        if let Err(place) = self.ready.binary_search(&id) {
            self.ready.insert(place, id);
        }
        if let Some(runner) = self.runner.take() {
            runner.wake();
        }
    }

    fn take_ready(&mut self) -> Option<(TaskId, Task)> {
        while !self.ready.is_empty() {
            let id = self.ready.remove(self.random.below(self.ready.len()));
            let Some(task) = self.tasks.get(&id) else { continue };
            let process = &mut self.processes[task.process];
            if process.freezes == 0 {
                return self.tasks.remove_entry(&id);
            }
            process.held.push(id);
        }
        None
    }
}

impl Process {
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        let future = Box::pin(future.instrument(self.span.clone()));
        let mut state = self.scheduler.0.lock();
        if state.processes[self.id].is_killed {
            return;
        }
        let id = state.next_task;
        let waker = Arc::new(TaskWaker { state: Arc::downgrade(&self.scheduler.0), id }).into();
        state.next_task += 1;
        state.processes[self.id].tasks += 1;
        state.tasks.insert(id, Task { process: self.id, future, waker });
        state.wake(id);
    }

    /// The number of its tasks that have not ended.
    pub fn tasks(&self) -> usize {
        self.scheduler.0.lock().processes[self.id].tasks
    }

    /// None of its tasks runs until it is thawed. Their timers go on.
    pub fn freeze(&self) {
        self.scheduler.0.lock().processes[self.id].freezes += 1;
    }

    pub fn thaw(&self) {
        let mut state = self.scheduler.0.lock();
        let process = &mut state.processes[self.id];
        process.freezes = process.freezes.saturating_sub(1);
        for id in std::mem::take(&mut process.held) {
            state.wake(id);
        }
    }

    /// Waits until its tasks can run.
    pub async fn thawed(&self) {
        let (sender, has_run) = tokio::sync::oneshot::channel::<()>();
        self.spawn(async { drop(sender) });
        let _ = has_run.await;
    }

    /// Drops its tasks, and any that it spawns later. One of its own tasks must not call this.
    pub fn kill(&self) {
        self.scheduler.kill(self.id);
    }
}

struct TaskWaker {
    state: Weak<Mutex<State>>,
    id: TaskId,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(state) = self.state.upgrade() {
            state.lock().wake(self.id);
        }
    }
}
