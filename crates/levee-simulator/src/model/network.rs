//! The servers, the connections to them, and all that is on its way in between.

use std::collections::BTreeMap;
use std::task::Waker;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tower_levee::simulation::{Fault, MemberId, Message};

use super::conditions::{Conditions, Lane};
use super::server::{Audience, Server};
use crate::random::Random;

type Event = Box<dyn FnOnce(&mut Network) + Send>;

pub(super) struct Network {
    /// Every server that has ever been a primary.
    pub servers: Vec<Server>,
    /// For each shard, its primary's place in `servers`.
    pub primaries: Vec<usize>,
    /// No connection can be made until then.
    pub down_until: Instant,
    /// Whether an attempt before then finds a closed port, or else no machine.
    pub is_port_closed: bool,
    pub links: Vec<Conditions>,
    pub random: Random,
    connections: Vec<Connection>,
    /// What is to happen, by time and then in the order in which it was planned.
    agenda: BTreeMap<(Instant, u64), Event>,
    planned: u64,
    /// Wakes the task that works through the agenda.
    clerk: Option<Waker>,
}

struct Connection {
    link: usize,
    member: MemberId,
    /// The primaries as they were when it was made.
    servers: Vec<usize>,
    /// `None` once it is closed.
    subscriber: Option<mpsc::UnboundedSender<Message>>,
    /// Dropping this tells the instance that the connection is lost.
    lifeline: Option<oneshot::Sender<()>>,
    subscribed_from: Instant,
    /// Whether commands that are on their way still reach their server.
    delivers_commands: bool,
    /// When the last thing to enter each lane comes out.
    last_arrivals: BTreeMap<Lane, Instant>,
}

impl Connection {
    fn is_subscribed_to(&self, server: usize) -> bool {
        self.subscriber.is_some()
            && self.servers.contains(&server)
            && self.subscribed_from <= Instant::now()
    }
}

/// The instance's end of a connection.
pub(super) struct Socket {
    pub connection: usize,
    pub messages: mpsc::UnboundedReceiver<Message>,
    /// Ends when the connection is closed.
    pub closed: oneshot::Receiver<()>,
}

impl Network {
    pub fn new(servers: Vec<Server>, random: Random) -> Self {
        Self {
            primaries: (0..servers.len()).collect(),
            servers,
            down_until: Instant::now(),
            is_port_closed: false,
            links: Vec::new(),
            random,
            connections: Vec::new(),
            agenda: BTreeMap::new(),
            planned: 0,
            clerk: None,
        }
    }

    pub fn plan(&mut self, due: Instant, event: impl FnOnce(&mut Self) + Send + 'static) {
        self.planned += 1;
        self.agenda.insert((due, self.planned), Box::new(event));
        if let Some(clerk) = self.clerk.take() {
            clerk.wake();
        }
    }

    /// When the next event is due. `clerk` is woken if another is planned.
    pub fn next_due(&mut self, clerk: &Waker) -> Option<Instant> {
        self.clerk = Some(clerk.clone());
        self.agenda.first_key_value().map(|(&(due, _), _)| due)
    }

    pub fn run_next_event(&mut self) {
        if let Some((_, event)) = self.agenda.pop_first() {
            event(self);
        }
    }

    pub fn open(&mut self, link: usize, member: MemberId) -> Result<Socket, Fault> {
        let is_down = Instant::now() < self.down_until;
        if self.links[link].refuses_connections() || is_down && !self.is_port_closed {
            return Err(Fault::unreachable("no route to the host"));
        } else if is_down {
            return Err(Fault::port_closed());
        }
        let ((subscriber, messages), (lifeline, closed)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        self.connections.push(Connection {
            link,
            member,
            servers: self.primaries.clone(),
            subscriber: Some(subscriber),
            lifeline: Some(lifeline),
            subscribed_from: self.links[link].arrival(Lane::Messages, &mut self.random),
            delivers_commands: true,
            last_arrivals: BTreeMap::new(),
        });
        Ok(Socket { connection: self.connections.len() - 1, messages, closed })
    }

    /// Commands that have been sent may or may not get through.
    pub fn close(&mut self, connection: usize) {
        let connection = &mut self.connections[connection];
        if connection.lifeline.take().is_some() {
            connection.subscriber = None;
            connection.delivers_commands = self.random.chance(50);
        }
    }

    /// The open connections, each with its link and its servers.
    pub fn open_connections(&self) -> impl Iterator<Item = (usize, usize, &[usize])> {
        let all = self.connections.iter().enumerate();
        let open = all.filter(|(_, connection)| connection.lifeline.is_some());
        open.map(|(id, connection)| (id, connection.link, &connection.servers[..]))
    }

    /// Sends `command` to a shard. The receiver fails if the connection is closed first.
    pub fn send<T: Send + 'static>(
        &mut self,
        connection: usize,
        shard: usize,
        command: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply_to, reply) = oneshot::channel();
        self.transmit(connection, Lane::Commands(shard), move |network| {
            let Connection { delivers_commands, ref servers, .. } = network.connections[connection];
            if !delivers_commands {
                return;
            }
            let server = servers[shard];
            let subscribers = network.connections.iter().filter(|it| it.is_subscribed_to(server));
            let subscribers = subscribers.map(|connection| connection.member).collect();
            let (result, published) = network.servers[server].run(subscribers, command);
            for (audience, message) in published {
                network.publish(server, audience, message);
            }
            network.transmit(connection, Lane::Replies(shard), move |network| {
                if network.connections[connection].lifeline.is_some() {
                    let _ = reply_to.send(result);
                }
            });
        });
        reply
    }

    fn publish(&mut self, server: usize, audience: Audience, message: Message) {
        for id in 0..self.connections.len() {
            let connection = &self.connections[id];
            if [Audience::Fleet, Audience::Member(connection.member)].contains(&audience)
                && connection.is_subscribed_to(server)
                && let Some(message) = self.links[connection.link].carry(&message, &mut self.random)
            {
                self.transmit(id, Lane::Messages, move |network| {
                    if let Some(subscriber) = &network.connections[id].subscriber {
                        let _ = subscriber.send(message);
                    }
                });
            }
        }
    }

    /// Plans `arrive` for when something that enters `lane` now comes out. Nothing enters a lane of
    /// a closed connection.
    fn transmit(
        &mut self,
        connection: usize,
        lane: Lane,
        arrive: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let connection = &mut self.connections[connection];
        if connection.lifeline.is_some() {
            let earliest = self.links[connection.link].arrival(lane, &mut self.random);
            let arrival = connection.last_arrivals.entry(lane).or_insert(earliest);
            *arrival = earliest.max(*arrival);
            let due = *arrival;
            self.plan(due, arrive);
        }
    }
}
