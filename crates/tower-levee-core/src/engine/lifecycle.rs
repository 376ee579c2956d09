//! The background task of an instance, from its start to its end.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::instrument::WithSubscriber;

use super::state::Engine;
use crate::error::InvalidateError;

/// What the last handle's drop allows for stores and invalidations that are under way.
const GRACE: Duration = Duration::from_secs(1);

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_FRONT: u32 = 10;

impl Engine {
    /// Starts the background task, unless it has been started. This needs a runtime.
    #[inline]
    pub fn start(self: &Arc<Self>) {
        self.started.call_once(|| {
            // A runtime that shuts down drops the task at any point, even before its first poll.
            let stopped = Stopped(self.clone());
            tokio::spawn(async move { stopped.0.run().await }.with_current_subscriber());
        });
    }

    pub async fn ready(self: &Arc<Self>) {
        self.start();
        if let Some(fleet) = &self.fleet {
            fleet.ready().await;
        }
    }

    /// Waits until no load, store or refresh is running and no lease is held.
    pub async fn settle(&self) {
        self.tasks.wait().await;
        if let Some(fleet) = &self.fleet {
            fleet.leases.wait().await;
        }
    }

    pub async fn shutdown(self: &Arc<Self>, within: Duration) -> Result<(), InvalidateError> {
        self.start();
        self.stop_within(within);
        self.stopped.cancelled().await;
        if self.fleet.as_ref().is_some_and(|fleet| fleet.unsent() > 0) {
            Err(InvalidateError::SHUT_DOWN)
        } else {
            Ok(())
        }
    }

    pub fn abandon(&self) {
        self.abandoned.cancel();
        self.stop_within(GRACE);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.deadline.borrow().is_some()
    }

    fn stop_within(&self, within: Duration) {
        let deadline = Instant::now() + within.min(Duration::from_secs(u32::MAX.into()));
        self.deadline.send_modify(|first| *first = first.or(Some(deadline)));
    }

    async fn run(&self) {
        let endpoint = self.endpoint.lock().take();
        let supervise = async {
            match self.fleet.as_ref().zip(endpoint) {
                Some((fleet, endpoint)) => fleet.supervise(endpoint).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = supervise => {}
            () = self.tidy() => {}
            () = self.wind_down() => {}
        }
    }

    /// moka has no thread of its own, and an idle cache would keep what it has evicted.
    async fn tidy(&self) {
        loop {
            for _ in 0..TICKS_PER_FRONT {
                tokio::time::sleep(TICK).await;
                self.memory.usage();
                self.publish_metrics();
            }
            self.memory.empty_fronts();
        }
    }

    async fn wind_down(&self) {
        let asked =
            self.deadline.subscribe().wait_for(Option::is_some).await.map(|deadline| *deadline);
        let (Ok(Some(deadline)), Some(fleet)) = (asked, &self.fleet) else {
            return;
        };
        // Loads may finish and store, but time must be left to release the leases of the rest.
        let for_releasing = self.config.redis_timeout.min((deadline - Instant::now()) / 2);
        let _ = timeout_at(deadline - for_releasing, self.tasks.wait()).await;
        fleet.releasing.cancel();
        let _ = timeout_at(deadline, async { tokio::join!(fleet.leases.wait(), fleet.flushed()) })
            .await;
    }
}

struct Stopped(Arc<Engine>);

impl Drop for Stopped {
    fn drop(&mut self) {
        if let Some(fleet) = &self.0.fleet {
            fleet.close();
        }
        self.0.publish_metrics();
        self.0.stopped.cancel();
    }
}
