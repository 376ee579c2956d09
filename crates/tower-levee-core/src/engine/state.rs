//! The parts of an instance.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::Time;
use crate::config::Config;
use crate::entry::Entry;
use crate::fleet::{Fleet, Link, Stamp};
use crate::flight::Flights;
use crate::key::Key;
use crate::ledger::Ledger;
use crate::load::{Decode, Hit, Refusal, Source};
use crate::memory::Memory;
use crate::origin::Origin;
use crate::passes::Passes;
use crate::redis::Endpoint;
use crate::telemetry::{Connection, Health, Meter, Stats, Telemetry};

pub(crate) struct Engine {
    pub config: Config,
    pub ledger: Arc<Ledger>,
    pub memory: Memory,
    pub origin: Origin,
    pub telemetry: Arc<Telemetry>,
    pub(super) fleet: Option<Fleet>,
    /// Reads and loads fly apart, so that a request which Redis can answer never waits for a refresh.
    pub(super) reads: Flights<Found>,
    pub(super) loads: Flights<Outcome>,
    pub(super) passes: Passes,
    /// Loads, stores and refreshes.
    pub(super) tasks: TaskTracker,
    pub(super) started: std::sync::Once,
    /// Taken by the background task when that starts.
    pub(super) endpoint: Mutex<Option<Endpoint>>,
    /// By when the background task must have wound down, once it has been asked to.
    pub(super) deadline: watch::Sender<Option<Instant>>,
    /// The last handle is gone, so no load has a caller.
    pub(super) abandoned: CancellationToken,
    /// The background task has ended.
    pub(super) stopped: CancellationToken,
}

/// A key, with what the engine needs of the front end that asks for it.
#[derive(Clone)]
pub(crate) struct Query {
    pub key: Key,
    pub decode: Arc<Decode>,
    pub meter: Arc<Meter>,
}

/// What the two tiers have under a key.
#[derive(Clone)]
pub(super) struct Found {
    /// In whatever standing.
    pub entry: Option<Arc<Entry>>,
    pub source: Source,
    /// What Redis is taken to have. `None` if it is away or has failed, and then it is not asked again.
    pub seen: Option<Stamp>,
}

/// How a load's flight ends.
#[derive(Clone)]
pub(super) enum Outcome {
    Entry(Arc<Entry>, Source),
    Refused(Refusal),
    /// There is nothing to share. Start again, which skips the queue if the key is uncacheable.
    Again,
}

impl Engine {
    pub fn new(config: Config, endpoint: Option<Endpoint>) -> Self {
        let ledger = Arc::new(Ledger::new());
        let telemetry = Arc::new(Telemetry::new(&config.namespace));
        let fleet = |endpoint: &Endpoint| {
            Fleet::new(config.clone(), endpoint.database(), ledger.clone(), telemetry.clone())
        };
        let tasks = TaskTracker::new();
        // Closed, a tracker still takes tasks, and waiting for it means waiting until it is idle.
        tasks.close();
        Self {
            fleet: endpoint.as_ref().map(fleet),
            memory: Memory::new(config.memory_capacity),
            origin: Origin::new(config.max_loads),
            config,
            ledger,
            telemetry,
            reads: Flights::new(),
            loads: Flights::new(),
            passes: Passes::new(),
            tasks,
            started: std::sync::Once::new(),
            endpoint: Mutex::new(endpoint),
            deadline: watch::Sender::new(None),
            abandoned: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.config.clock.now()
    }

    /// The fleet and its connection, if requests may use it.
    pub(super) fn link(&self) -> Option<(&Fleet, Arc<Link>)> {
        let fleet = self.fleet.as_ref()?;
        Some((fleet, fleet.link()?))
    }

    pub(super) fn hit(&self, entry: Arc<Entry>, source: Source) -> Hit {
        let now = self.now();
        Hit { stale: source == Source::StandIn || !entry.is_fresh(now), entry, now, source }
    }

    pub fn stats(&self) -> Stats {
        let (memory_entries, memory_bytes) = self.memory.usage();
        Stats {
            memory_entries,
            memory_bytes,
            loads_in_flight: self.origin.in_use(),
            peak_loads_in_flight: self.origin.peak(),
            ..self.telemetry.stats()
        }
    }

    pub fn health(&self) -> Health {
        self.fleet.as_ref().map_or(Health::new(Connection::NotConfigured), Fleet::health)
    }

    pub fn publish_metrics(&self) {
        self.telemetry.publish(|| (self.stats(), self.health()));
    }
}
