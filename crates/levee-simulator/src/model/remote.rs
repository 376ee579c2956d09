//! The model's side of the engine's contract: which commands each step sends, and to which shards.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join, try_join_all};
use futures_util::stream;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tower_levee::simulation::{
    self, Announcement, Change, Connection, Fault, Fence, Fetched, Grant, KeyName, Listing,
    MemberId, NewEntry, Outcome, Position, PurgeKind, Remote, Roster, Seal, Stamp, Step, Stored,
    Tag, Token, Tokens,
};

use super::network::{Network, Socket};
use super::server::Server;

/// The default Redis timeout. A command that takes longer fails, but may still run.
const TIMEOUT: Duration = Duration::from_millis(250);

/// The shard with the bus counter. Its clock is the fleet's.
pub const BUS_SHARD: usize = 0;

pub(super) async fn connect(
    network: &Arc<Mutex<Network>>,
    link: usize,
    member: MemberId,
) -> Result<Connection, Fault> {
    let Socket { connection, mut messages, closed } = network.lock().open(link, member)?;
    let shards = network.lock().primaries.len();
    let (sweeps, mut to_sweep) = mpsc::unbounded_channel();
    let wire = Wire { network: network.clone(), connection, shards };
    let client = Client { wire: wire.clone(), member, sweeps, unswept: watch::Sender::new(0) };
    let (closer, unswept) = (Closer(wire), client.unswept.clone());
    client.wire.ping().await?;

    let driver = async move {
        let sweep = async {
            while let Some((key, token)) = to_sweep.recv().await {
                let _ = closer.0.on_entry(key, move |server| Ok(server.sweep(key, token))).await;
                unswept.send_modify(|unswept| *unswept -= 1);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = closed => lost(),
            never = sweep => never,
        }
    };
    Ok(Connection {
        remote: Box::new(client),
        messages: Box::pin(stream::poll_fn(move |context| messages.poll_recv(context))),
        driver: Box::pin(driver),
    })
}

fn lost() -> Fault {
    Fault::unreachable("the connection is closed")
}

/// Sends commands over one connection.
#[derive(Clone)]
struct Wire {
    network: Arc<Mutex<Network>>,
    connection: usize,
    shards: usize,
}

/// What a server runs for a step.
trait Command<T>: FnOnce(&mut Server) -> Result<T, Fault> + Send + 'static {}

impl<T, F: FnOnce(&mut Server) -> Result<T, Fault> + Send + 'static> Command<T> for F {}

impl Wire {
    fn on_shard<T: Send + 'static>(&self, shard: usize, command: impl Command<T>) -> Step<'_, T> {
        Box::pin(async move {
            let reply = self.network.lock().send(self.connection, shard, command);
            let reply = timeout(TIMEOUT, reply).await;
            reply.map_err(|_| Fault::unreachable("a command timed out"))?.map_err(|_| lost())?
        })
    }

    async fn ping(&self) -> Result<(), Fault> {
        try_join_all((0..self.shards).map(|shard| self.on_shard(shard, |_| Ok(())))).await.map(drop)
    }

    fn on_entry<T: Send + 'static>(&self, key: KeyName, command: impl Command<T>) -> Step<'_, T> {
        self.on_shard(usize::from(key[0]) % self.shards, command)
    }

    fn on_token<T: Send + 'static>(&self, tag: Tag, command: impl Command<T>) -> Step<'_, T> {
        // On a real cluster the namespace's token is not beside the counter either.
        let slot = tag.fingerprint().wrapping_add(1);
        self.on_shard((slot % self.shards as u64) as usize, command)
    }
}

/// Closes its connection when it is dropped.
struct Closer(Wire);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.network.lock().close(self.0.connection);
    }
}

struct Client {
    wire: Wire,
    member: MemberId,
    /// Hands the driver the entries of purged tags, each with the token that it must still carry.
    sweeps: mpsc::UnboundedSender<(KeyName, Token)>,
    unswept: watch::Sender<usize>,
}

impl Client {
    fn sweep(&self, purged: Vec<Vec<(KeyName, Token)>>) {
        for entry in purged.into_iter().flatten() {
            self.unswept.send_modify(|unswept| *unswept += 1);
            let _ = self.sweeps.send(entry);
        }
    }

    fn on_bus<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Step<'_, T> {
        self.wire.on_shard(BUS_SHARD, |server| Ok(command(server)))
    }
}

/// Each tag, and the key to add to its set.
fn members(listing: Listing<'_>) -> Vec<(Tag, Option<KeyName>)> {
    listing.tags().map(|(tag, has_set)| (tag, has_set.then_some(listing.key))).collect()
}

impl Remote for Client {
    fn is_sharded(&self) -> bool {
        self.wire.shards > 1
    }

    fn get(&self, tags: &[Tag], key: Option<KeyName>) -> Step<'_, Fetched> {
        let (wire, tags) = (&self.wire, tags.to_vec());
        if !self.is_sharded() {
            return wire.on_shard(0, move |server| {
                let tokens = tags.into_iter().map(|tag| server.tokens(tag)).collect();
                let (entry, counter) = (key.and_then(|key| server.entry(key)), server.counter());
                Ok(Fetched { tokens, entry, counter })
            });
        }
        let token = |tag| wire.on_token(tag, move |server| Ok(server.tokens(tag)));
        let entry = async move {
            let Some(key) = key else { return Ok(None) };
            wire.on_entry(key, move |server| Ok(server.entry(key))).await
        };
        let both = try_join(try_join_all(tags.into_iter().map(token)), entry);
        Box::pin(async move {
            let (tokens, entry) = both.await?;
            Ok(Fetched { tokens: tokens.into(), entry, counter: None })
        })
    }

    fn stamp(&self, key: KeyName) -> Step<'_, Stamp> {
        self.wire.on_entry(key, move |server| Ok(server.stamp(key)))
    }

    fn acquire(&self, key: KeyName, seen: Stamp, holder: u64, length: Duration) -> Step<'_, Grant> {
        self.wire.on_entry(key, move |server| server.acquire(key, &seen, holder, length))
    }

    fn renew(&self, key: KeyName, holder: u64, length: Duration) -> Step<'_, bool> {
        self.wire.on_entry(key, move |server| Ok(server.renew(key, holder, length)))
    }

    fn finish(
        &self,
        key: KeyName,
        fence: Fence,
        change: Change,
        outcome: Outcome,
    ) -> Step<'_, bool> {
        self.wire.on_entry(key, move |server| server.finish(key, &fence, change, outcome))
    }

    fn take_tokens<'a>(&'a self, listing: Listing<'a>) -> Step<'a, Tokens> {
        let (tags, life) = (members(listing), listing.life);
        if !self.is_sharded() {
            return self.wire.on_shard(0, move |server| {
                tags.into_iter().map(|(tag, member)| server.take_token(tag, member, life)).collect()
            });
        }
        let take = |(tag, member)| {
            self.wire.on_token(tag, move |server| server.take_token(tag, member, life))
        };
        let tokens = try_join_all(tags.into_iter().map(take));
        Box::pin(async move { tokens.await.map(Tokens::from) })
    }

    fn store<'a>(&'a self, entry: NewEntry<'a>, heard: Position) -> Step<'a, (Tokens, Stored)> {
        assert!(!self.is_sharded(), "shards cannot do it all at once");
        let (tags, Listing { key, life: token_life, .. }) = (members(entry.listing), entry.listing);
        let (value, life, fence) = (entry.value.clone(), entry.life, entry.fence.clone());
        self.wire.on_shard(0, move |server| {
            let take = |(tag, member)| server.take_token(tag, member, token_life);
            let tokens: Tokens = tags.into_iter().map(take).collect::<Result<_, _>>()?;
            let stored = match server.counter() {
                Some(counter) if counter == heard => {
                    let change = Change::Set(value.with_tokens(&tokens), life);
                    Stored::Done(server.finish(key, &fence, change, Outcome::Stored)?)
                }
                counter => Stored::NotYet(counter),
            };
            Ok((tokens, stored))
        })
    }

    fn purge<'a>(&'a self, tags: &'a [Tag], kind: PurgeKind) -> Step<'a, ()> {
        let purge = move |&tag| self.wire.on_token(tag, move |server| Ok(server.purge(tag, kind)));
        let purged = try_join_all(tags.iter().map(purge));
        Box::pin(async { purged.await.map(|purged| self.sweep(purged)) })
    }

    fn announce<'a>(&'a self, tags: &'a [Tag], announcement: &'a Announcement) -> Step<'a, Roster> {
        assert!(!self.is_sharded() || tags.is_empty(), "shards cannot do both at once");
        let (tags, announcement) = (tags.to_vec(), announcement.clone());
        let announced = self.on_bus(move |server| {
            let purged = tags.into_iter().map(|tag| server.purge(tag, announcement.kind)).collect();
            (purged, server.announce(announcement))
        });
        Box::pin(async {
            let (purged, roster) = announced.await?;
            self.sweep(purged);
            Ok(roster)
        })
    }

    fn log_after(&self, position: Position) -> Step<'_, Vec<(Position, Announcement)>> {
        self.on_bus(move |server| server.log_after(position))
    }

    fn counter(&self) -> Step<'_, Option<Position>> {
        self.on_bus(Server::counter)
    }

    fn heartbeat(
        &self,
        number: u64,
        length: Option<Duration>,
        unknown_for: Duration,
    ) -> Step<'_, Roster> {
        let member = self.member;
        self.on_bus(move |server| server.heartbeat(member, number, length, unknown_for))
    }

    fn roll_call<'a>(&'a self, members: &'a [MemberId], unknown_for: Duration) -> Step<'a, Roster> {
        let (caller, members) = (self.member, members.to_vec());
        self.on_bus(move |server| server.roll_call(caller, &members, unknown_for))
    }

    fn acknowledge(&self, position: Position, to: Option<MemberId>) -> Step<'_, ()> {
        let member = self.member;
        self.on_bus(move |server| server.acknowledge(member, position, to))
    }

    fn servers(&self) -> Step<'_, Vec<simulation::Server>> {
        let identify = |shard| self.wire.on_shard(shard, |server| Ok(server.identify()));
        Box::pin(try_join_all((0..self.wire.shards).map(identify)))
    }

    fn seal(&self, index: usize, seal: Seal) -> Step<'_, ()> {
        self.wire.on_shard(index, move |server| {
            server.seal(seal);
            Ok(())
        })
    }

    fn ping(&self) -> Step<'_, ()> {
        // The heartbeat already tells whether a single server answers.
        Box::pin(async { if self.is_sharded() { self.wire.ping().await } else { Ok(()) } })
    }

    fn swept(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let _ = self.unswept.subscribe().wait_for(|&unswept| unswept == 0).await;
        })
    }
}
