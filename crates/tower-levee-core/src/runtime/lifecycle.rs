//! The signals by which an instance stops.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// What dropping the last handle allows for stores and invalidations that are under way.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Lifecycle {
    deadline: watch::Sender<Option<Instant>>,
    abandoned: CancellationToken,
}

impl Lifecycle {
    /// Asks the instance to stop. Of several deadlines, the first one asked for counts.
    pub fn stop_within(&self, within: Duration) {
        let deadline = Instant::now() + within.min(Duration::from_secs(u32::MAX.into()));
        self.deadline.send_modify(|first| *first = first.or(Some(deadline)));
    }

    /// The last handle is gone, so no load has a caller any more.
    pub fn abandon(&self) {
        self.abandoned.cancel();
        self.stop_within(GRACE);
    }

    pub fn is_stopping(&self) -> bool {
        self.deadline.borrow().is_some()
    }

    /// Waits until the instance is asked to stop, and gives the time by which it must have.
    pub async fn deadline(&self) -> Instant {
        let _ = self.deadline.subscribe().wait_for(Option::is_some).await;
        self.deadline.borrow().unwrap_or_else(Instant::now)
    }

    /// Runs `work`, but drops it and gives `None` if the instance is abandoned.
    pub fn unless_abandoned<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> {
        self.abandoned.run_until_cancelled(work)
    }
}
