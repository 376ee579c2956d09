//! One instance of a cache: building its parts, their background work, and shutting them down.

use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::instrument::WithSubscriber;

use crate::api::InvalidateError;
use crate::config::Config;
use crate::invalidation::{Ledger, Membership, Purges};
use crate::load::{Leases, OriginSlots};
use crate::memory::Memory;
use crate::model::Tag;
use crate::pipeline::Pipeline;
use crate::remote::{Connector, Link};
use crate::runtime::{Lifecycle, Tasks, supervise};
use crate::telemetry::{Health, Stats, Telemetry};

const TICK: Duration = Duration::from_secs(1);

/// The hot indexes are emptied this often, so that they follow what is hot now.
const TICKS_PER_INDEX: u32 = 10;

/// The parts that a request passes through.
pub(crate) struct Parts {
    pub config: Arc<Config>,
    pub memory: Memory,
    pub ledger: Arc<Ledger>,
    pub purges: Arc<Purges>,
    pub link: Arc<Link>,
    pub leases: Leases,
    pub slots: Arc<OriginSlots>,
    /// Loads, stores and refreshes.
    pub tasks: Tasks,
    pub lifecycle: Lifecycle,
    pub telemetry: Arc<Telemetry>,
}

/// What the handles of a cache share. Tasks hold the pipeline but not this, so it is dropped with
/// the last handle.
pub(crate) struct Instance {
    pipeline: Arc<Pipeline>,
    membership: Option<Arc<Membership>>,
    started: Once,
    background: Tasks,
}

impl Instance {
    pub fn new(
        config: Arc<Config>,
        telemetry: Arc<Telemetry>,
        connector: Option<Box<dyn Connector>>,
    ) -> Self {
        let ledger = Arc::new(Ledger::new());
        let link = Arc::new(Link::new(connector.is_some(), config.clone(), telemetry.clone()));
        let purges =
            Arc::new(Purges::new(ledger.clone(), link.clone(), config.clone(), telemetry.clone()));
        let membership = connector.map(|connector| {
            Arc::new(Membership::new(connector, link.clone(), purges.clone(), config.clone()))
        });
        let background = Tasks::new(config.executor.clone());
        let pipeline = Arc::new(Pipeline::new(Parts {
            memory: Memory::new(config.memory_capacity),
            leases: Leases::new(link.clone(), config.clone()),
            slots: Arc::new(OriginSlots::new(config.max_loads)),
            tasks: Tasks::new(config.executor.clone()),
            lifecycle: Lifecycle::default(),
            config,
            ledger,
            purges,
            link,
            telemetry,
        }));
        Self { pipeline, membership, started: Once::new(), background }
    }

    /// The pipeline, for what needs no runtime.
    #[inline]
    pub fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    /// The pipeline, with the background task running. This needs a runtime.
    #[inline]
    pub fn started(&self) -> &Arc<Pipeline> {
        self.started.call_once(|| {
            // A runtime that shuts down drops the task at any point, even before its first poll.
            let background = Background(self.pipeline.clone());
            let membership = self.membership.clone();
            let task = async move { background.run(membership.as_deref()).await };
            self.background.spawn(task.with_current_subscriber());
        });
        &self.pipeline
    }

    /// Purges at once. The future tells when the fleet has the purge, and may be dropped.
    pub fn purge(
        self: &Arc<Self>,
        tags: Vec<Tag>,
    ) -> impl Future<Output = Result<(), InvalidateError>> + use<> {
        let (sent, instance) = (self.pipeline.parts().purges.submit(tags), self.clone());
        async move {
            instance.started();
            sent.await
        }
    }

    pub async fn settle(&self) {
        self.pipeline.parts().tasks.idle().await;
        self.pipeline.parts().leases.idle().await;
    }

    pub async fn shutdown(&self, within: Duration) -> Result<(), InvalidateError> {
        let parts = self.started().parts();
        parts.lifecycle.stop_within(within);
        self.background.idle().await;
        if parts.purges.unsent().len() > 0 { Err(InvalidateError::new(false)) } else { Ok(()) }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.pipeline.parts().lifecycle.abandon();
    }
}

impl Parts {
    pub fn stats(&self) -> Stats {
        let (memory_entries, memory_bytes) = self.memory.usage();
        Stats {
            memory_entries,
            memory_bytes,
            loads_in_flight: self.slots.in_use(),
            peak_loads_in_flight: self.slots.peak(),
            ..self.telemetry.stats()
        }
    }

    pub fn health(&self) -> Health {
        let unsent = self.purges.unsent();
        self.link.health(if unsent.is_overdue() { unsent.len() } else { 0 })
    }

    pub fn publish_metrics(&self) {
        self.telemetry.publish(|| (self.stats(), self.health()));
    }
}

/// The background task of an instance. However it ends, the instance leaves its fleet.
struct Background(Arc<Pipeline>);

impl Background {
    async fn run(&self, membership: Option<&Membership>) {
        let stay_connected = async {
            match membership {
                Some(membership) => supervise(|| membership.run()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.wind_down() => {}
            () = supervise(|| self.tidy()) => {}
            () = stay_connected => {}
        }
    }

    /// moka has no thread of its own, and an idle cache would keep what it has evicted.
    async fn tidy(&self) {
        let parts = self.0.parts();
        loop {
            for _ in 0..TICKS_PER_INDEX {
                sleep(TICK).await;
                parts.memory.usage();
                parts.publish_metrics();
            }
            parts.memory.empty_indexes();
        }
    }

    /// Ends when the instance has been asked to stop, and has finished what it can.
    async fn wind_down(&self) {
        let Parts { lifecycle, link, tasks, leases, purges, config, .. } = self.0.parts();
        let deadline = lifecycle.deadline().await;
        if !link.is_configured() {
            return;
        }
        // Loads may finish and store, but time must be left to release the leases of the rest.
        let for_releasing = config.redis_timeout.min((deadline - Instant::now()) / 2);
        let _ = timeout_at(deadline - for_releasing, tasks.idle()).await;
        leases.release_all();
        let _ = timeout_at(deadline, async { tokio::join!(leases.idle(), purges.flushed()) }).await;
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let parts = self.0.parts();
        parts.link.close();
        parts.purges.unsent().stall();
        parts.publish_metrics();
    }
}
