//! Starting tasks, and keeping those in the background alive.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::task::TaskTracker;

const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// Runs tasks in place of `tokio::spawn`.
pub type Executor = Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>;

/// A group of tasks that can be waited for. Clones are the same group.
#[derive(Clone)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    executor: Option<Executor>,
}

impl Tasks {
    pub fn new(executor: Option<Executor>) -> Self {
        let tracker = TaskTracker::new();
        // A closed tracker still takes tasks, and waiting for it means waiting until it is idle.
        tracker.close();
        Self { tracker, executor }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // tokio aligns its tasks, and glibc cannot put a new aligned block where one of the same size
        // was. Unboxed, each load would leave a hole of several kilobytes between the entries.
        let task = Box::pin(self.tracker.track_future(task));
        match &self.executor {
            Some(executor) => executor(task),
            None => drop(tokio::spawn(task)),
        }
    }

    /// Waits until none of the tasks is running.
    pub async fn idle(&self) {
        self.tracker.wait().await;
    }
}

/// Runs `job`, and starts it anew each time that it panics. Background work calls code that is not
/// ours, such as the program's log subscriber, and a fault there must not end it for good.
pub(crate) async fn supervise<F: Future<Output = ()>>(job: impl Fn() -> F) {
    while AssertUnwindSafe(job()).catch_unwind().await.is_err() {
        // Nothing is logged: the panic hook has reported it, and logging may be what panics.
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}
