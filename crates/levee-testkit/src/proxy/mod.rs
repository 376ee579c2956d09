//! A proxy that understands RESP2 and misbehaves on request.

mod link;
mod restriction;
mod routes;
mod traffic;

pub use restriction::Restriction;
pub use traffic::{Command, Message};

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::link::Link;
use self::routes::Route;
use crate::hold::{Checkpoint, Hold, Predicate};
use crate::port::Port;
use crate::redis::Topology;
use crate::{Redis, lock};

/// Which of a proxy's connections a fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// Every connection.
    All,
    /// Those that have sent a `SUBSCRIBE` of any kind.
    Subscribers,
}

/// The network between one instance and Redis. Give each instance its own.
///
/// A proxy from [`Cluster::proxy`](crate::Cluster::proxy) or
/// [`Sentinel::proxy`](crate::Sentinel::proxy) has a port for each server, and rewrites discovery
/// replies and redirections so that its client never goes around it. Its faults, holds and record
/// span all of those ports.
///
/// Like TCP, a connection keeps its order: **whatever is behind a held frame on the same
/// connection waits too.** A client's own timeouts keep running meanwhile.
///
/// It runs on the runtime that started it. Dropping it closes every connection.
pub struct Proxy {
    topology: Topology,
    shared: Arc<Shared>,
    _listeners: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    routes: Vec<Route>,
    faults: watch::Sender<Faults>,
    links: Mutex<Vec<Weak<Link>>>,
    /// For each [`Direction`], when the link will have carried all that it has been given.
    busy_until: [Mutex<Option<Instant>>; 2],
    restrictions: Mutex<Vec<Restriction>>,
    commands: Checkpoint<Command>,
    replies: Checkpoint<Command>,
    messages: Checkpoint<Message>,
    message_filter: Mutex<Option<Predicate<Message>>>,
    record: Mutex<Record>,
}

#[derive(Clone, Copy)]
enum Direction {
    ToServer,
    ToClient,
}

#[derive(Default)]
struct Faults {
    latency: Duration,
    bytes_per_second: Option<u64>,
    stalled: Option<Links>,
    refusing: bool,
}

#[derive(Default)]
struct Record {
    /// `None` while commands are not recorded.
    commands: Option<Vec<Command>>,
    bytes_returned: usize,
    messages_dropped: usize,
}

impl Proxy {
    /// Starts a proxy in front of one server, which need not be up and must not use TLS.
    pub async fn start(redis: &Redis) -> Self {
        Self::in_front_of(Topology::Standalone, [redis])
    }

    pub(crate) fn in_front_of<'a>(
        topology: Topology,
        servers: impl IntoIterator<Item = &'a Redis>,
    ) -> Self {
        let route = |server: &Redis| Route { front: Port::reserve(), server: server.addr() };
        let shared = Arc::new(Shared {
            routes: servers.into_iter().map(route).collect(),
            ..Shared::default()
        });
        let listeners = shared.routes.iter().map(|route| {
            let listener = route.front.listen().expect("cannot listen on a reserved port");
            Arc::clone(&shared).serve(listener, route.server)
        });
        let proxy = Self { topology, _listeners: listeners.collect(), shared };
        proxy.reset_record();
        proxy
    }

    /// The URL that leads a client through this proxy, with the scheme of what is behind it.
    pub fn url(&self) -> String {
        let fronts = self.shared.routes.iter().map(|route| route.front.addr());
        self.topology.url(fronts)
    }

    /// The first address in the URL.
    pub fn addr(&self) -> SocketAddr {
        self.shared.routes[0].front.addr()
    }

    /// Adds `latency` to every round trip, half in each direction, without limiting throughput.
    pub fn set_latency(&self, latency: Duration) {
        self.change(|faults| faults.latency = latency);
    }

    /// Carries at most this much in each direction. All connections share one queue that never
    /// drops anything, so even the smallest frame waits for every byte that came before it.
    pub fn set_bandwidth(&self, bytes_per_second: u64) {
        self.change(|faults| faults.bytes_per_second = Some(bytes_per_second));
    }

    /// Behaves as a service with these restrictions and no others, on open connections too.
    pub fn restrict(&self, restrictions: &[Restriction]) {
        *lock(&self.shared.restrictions) = restrictions.to_vec();
    }

    /// Closes the connections that are open now, and loses what they still carried.
    pub fn cut(&self, links: Links) {
        self.open(links).iter().for_each(|link| link.cut());
    }

    /// Makes the connections that are open now lose everything, silently and for good.
    /// New ones work.
    pub fn black_hole(&self, links: Links) {
        self.open(links).iter().for_each(|link| link.black_hole());
    }

    /// Makes open and new connections pass nothing until [`resume`](Self::resume).
    pub fn stall(&self, links: Links) {
        self.change(|faults| faults.stalled = Some(links));
    }

    /// Ends a stall. What waited is delivered, unless its connection was cut meanwhile.
    pub fn resume(&self) {
        self.change(|faults| faults.stalled = None);
    }

    /// Closes new connections at once, until [`accept`](Self::accept). Open ones go on.
    pub fn refuse(&self) {
        self.change(|faults| faults.refusing = true);
    }

    /// Takes new connections again.
    pub fn accept(&self) {
        self.change(|faults| faults.refusing = false);
    }

    /// Loses each pub/sub message that matches, until the next call or [`heal`](Self::heal).
    pub fn drop_messages(&self, matches: impl FnMut(&Message) -> bool + Send + 'static) {
        *lock(&self.shared.message_filter) = Some(Box::new(matches));
    }

    /// Ends latency, throttling, stalls, refusal and the loss of messages. Holds, black holes and
    /// restrictions stay.
    pub fn heal(&self) {
        *lock(&self.shared.message_filter) = None;
        self.change(|faults| *faults = Faults::default());
    }

    /// Holds the next command that matches, before the server sees it.
    pub fn hold_command(
        &self,
        matches: impl FnMut(&Command) -> bool + Send + 'static,
    ) -> Hold<Command> {
        self.shared.commands.hold(1, matches)
    }

    /// Holds the next reply to a command that matches, which has run by then.
    ///
    /// `NOSCRIPT` passes, so a hold on a script catches the call that really ran it.
    pub fn hold_reply(
        &self,
        matches: impl FnMut(&Command) -> bool + Send + 'static,
    ) -> Hold<Command> {
        self.shared.replies.hold(1, matches)
    }

    /// Holds the next pub/sub message that matches, and so every later one on its connection.
    pub fn hold_message(
        &self,
        matches: impl FnMut(&Message) -> bool + Send + 'static,
    ) -> Hold<Message> {
        self.shared.messages.hold(1, matches)
    }

    /// How many connections are open.
    pub fn connections(&self, links: Links) -> usize {
        self.open(links).len()
    }

    /// The commands that clients have sent, in order, including held and lost ones.
    pub fn commands(&self) -> Vec<Command> {
        let commands = lock(&self.shared.record).commands.clone();
        commands.expect("this proxy has stopped recording commands")
    }

    /// How many of [`commands`](Self::commands) match.
    pub fn count(&self, matches: impl Fn(&Command) -> bool) -> usize {
        self.commands().into_iter().filter(matches).count()
    }

    /// How many round trips the answered [`commands`](Self::commands) that match took, one after
    /// another. Those that were in flight together count once, so set a latency in which a
    /// pipeline is sent whole.
    pub fn round_trips(&self, matches: impl Fn(&Command) -> bool) -> usize {
        Command::longest_chain(self.commands().into_iter().filter(matches))
    }

    /// How many bytes clients have been sent.
    pub fn bytes_returned(&self) -> usize {
        lock(&self.shared.record).bytes_returned
    }

    /// How many messages [`drop_messages`](Self::drop_messages) has lost.
    pub fn messages_dropped(&self) -> usize {
        lock(&self.shared.record).messages_dropped
    }

    /// Forgets the commands and counts so far, and records from here on.
    pub fn reset_record(&self) {
        *lock(&self.shared.record) = Record { commands: Some(Vec::new()), ..Record::default() };
    }

    /// Stops keeping commands, which a long run has no memory for.
    pub fn stop_recording(&self) {
        lock(&self.shared.record).commands = None;
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.faults.send_modify(change);
    }

    fn open(&self, among: Links) -> Vec<Arc<Link>> {
        let links = lock(&self.shared.links);
        let open = links.iter().filter_map(Weak::upgrade);
        open.filter(|link| link.is_among(among) && !link.is_cut()).collect()
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proxy").field(&self.url()).finish()
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, listener: TcpListener, server: SocketAddr) {
        let mut relays = JoinSet::new();
        loop {
            let (client, _) = listener.accept().await.expect("the proxy cannot accept");
            while relays.try_join_next().is_some() {}
            // Checked under the lock, so that no connection slips past `refuse` and then `cut`.
            let mut links = lock(&self.links);
            if self.faults.borrow().refusing {
                continue;
            }
            let (shared, link) = (Arc::clone(&self), Arc::new(Link::default()));
            links.retain(|link| link.strong_count() > 0);
            links.push(Arc::downgrade(&link));
            relays.spawn(async move { link.run(&shared, client, server).await });
        }
    }

    /// When a frame of `len` bytes that enters the link now comes out. `None` is at once.
    fn due(&self, direction: Direction, len: usize) -> Option<Instant> {
        let Faults { latency, bytes_per_second, .. } = *self.faults.borrow();
        let carried = bytes_per_second.map(|rate| {
            let mut busy_until = lock(&self.busy_until[direction as usize]);
            let start = busy_until.map_or_else(Instant::now, |busy| busy.max(Instant::now()));
            *busy_until.insert(start + Duration::from_secs_f64(len as f64 / rate as f64))
        });
        carried.or_else(|| (!latency.is_zero()).then(Instant::now)).map(|it| it + latency / 2)
    }

    fn drops(&self, message: &Message) -> bool {
        let mut filter = lock(&self.message_filter);
        let dropped = filter.as_mut().is_some_and(|matches| matches(message));
        lock(&self.record).messages_dropped += usize::from(dropped);
        dropped
    }
}
