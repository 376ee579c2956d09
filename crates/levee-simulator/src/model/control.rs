//! The handles by which a run sets the model up and does things to it.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower_levee::simulation::{Connection, Connector, MemberId, Step};

use super::conditions::{Conditions, Disturbance};
use super::network::Network;
use super::remote;
use super::server::{Server, Snapshot};
use crate::random::Random;

/// What the clocks of the first servers show at the start.
const FIRST_CLOCK: Duration = Duration::from_secs(1_800_000_000);

/// One Redis server, or a cluster. Nothing moves unless [`Model::run`] is being polled.
#[derive(Clone)]
pub struct Model(Arc<Mutex<Network>>);

/// One instance's way to a [`Model`].
#[derive(Clone, Debug)]
pub struct Link {
    model: Model,
    id: usize,
}

/// The server that takes a primary's place: the same one restarted, or a replica.
#[derive(Debug, Default)]
pub struct Successor {
    /// What it starts with.
    pub data: Snapshot,
    /// How far its clock is ahead of the old primary's, in milliseconds.
    pub clock_ahead: i64,
    /// For how long no connection can be made.
    pub downtime: Duration,
    /// Whether an attempt in that time finds a closed port, or else no machine.
    pub is_port_closed: bool,
    /// The old primary goes on serving each of its connections for up to this long.
    pub overlap: Duration,
}

impl Model {
    /// A cluster, or one server if `shards` is 1. The seed decides delays and tokens.
    pub fn new(shards: usize, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let mut server = |shard| {
            let clock = FIRST_CLOCK + Duration::from_secs(shard as u64);
            Server::new(Snapshot::default(), clock, random.number())
        };
        let servers = (0..shards).map(&mut server).collect();
        Self(Arc::new(Mutex::new(Network::new(servers, random))))
    }

    /// Carries commands, replies and messages, for ever.
    pub async fn run(self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|context| {
            let mut network = self.0.lock();
            let Some(due) = network.next_due(context.waker()) else { return Poll::Pending };
            if due > Instant::now() {
                timer.as_mut().reset(due);
                if timer.as_mut().poll(context).is_pending() {
                    return Poll::Pending;
                }
            }
            // One event at a time, so that other tasks can come between any two.
            network.run_next_event();
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    /// A new link, on which each trip takes up to `latency`.
    pub fn link(&self, latency: Duration) -> Link {
        let links = &mut self.0.lock().links;
        links.push(Conditions::new(latency));
        Link { model: self.clone(), id: links.len() - 1 }
    }

    /// The number of keys that have not expired.
    pub fn keys(&self) -> usize {
        let shards = self.0.lock().primaries.len();
        (0..shards).map(|shard| self.evict(shard, 0)).sum()
    }

    /// The number of open connections.
    pub fn connections(&self) -> usize {
        self.0.lock().open_connections().count()
    }

    /// Evicts about `percent` in a hundred keys of a shard, of any type. Gives how many are left.
    pub fn evict(&self, shard: usize, percent: u32) -> usize {
        let Network { servers, primaries, random, .. } = &mut *self.0.lock();
        servers[primaries[shard]].evict(|| percent > 0 && random.chance(percent))
    }

    /// Makes a shard full under `noeviction`, for `length` from now.
    pub fn fill(&self, shard: usize, length: Duration) {
        let Network { servers, primaries, .. } = &mut *self.0.lock();
        servers[primaries[shard]].fill_until(Instant::now() + length);
    }

    /// What a shard has now.
    pub fn snapshot(&self, shard: usize) -> Snapshot {
        let network = self.0.lock();
        network.servers[network.primaries[shard]].snapshot()
    }

    /// Gives a shard another primary. Every connection is lost, at the end of the overlap at last.
    pub fn replace(&self, shard: usize, successor: Successor) {
        let Successor { data, clock_ahead, downtime, is_port_closed, overlap } = successor;
        let (network, now) = (&mut *self.0.lock(), Instant::now());
        let old_clock = network.servers[network.primaries[shard]].now();
        let skew = Duration::from_millis(clock_ahead.unsigned_abs());
        let clock = if clock_ahead < 0 { old_clock - skew } else { old_clock + skew };
        network.primaries[shard] = network.servers.len();
        network.servers.push(Server::new(data, clock, network.random.number()));
        network.down_until = network.down_until.max(now + downtime);
        network.is_port_closed = is_port_closed;
        for connection in network.open_connections().map(|(id, ..)| id).collect::<Vec<_>>() {
            match network.random.up_to(overlap) {
                Duration::ZERO => network.close(connection),
                delay => network.plan(now + delay, move |network| network.close(connection)),
            }
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").finish_non_exhaustive()
    }
}

impl Link {
    /// Disturbs it for `length` from now.
    pub fn disturb(&self, disturbance: Disturbance, length: Duration) {
        self.model.0.lock().links[self.id].disturb(disturbance, Instant::now() + length);
    }

    /// Closes its connections.
    pub fn cut(&self) {
        let mut network = self.model.0.lock();
        let ours = network.open_connections().filter(|&(_, link, _)| link == self.id);
        for connection in ours.map(|(id, ..)| id).collect::<Vec<_>>() {
            network.close(connection);
        }
    }

    /// The number of its connection to the servers that are the primaries now, if it has one.
    pub fn connection(&self) -> Option<usize> {
        let network = self.model.0.lock();
        let mut connections = network.open_connections();
        let ours =
            connections.find(|&(_, link, servers)| link == self.id && servers == network.primaries);
        ours.map(|(number, ..)| number)
    }
}

impl Connector for Link {
    fn connect(&self, member: MemberId) -> Step<'_, Connection> {
        Box::pin(remote::connect(&self.model.0, self.id, member))
    }
}
