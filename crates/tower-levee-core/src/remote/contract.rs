//! What the engine needs of a shared tier. Redis provides it, and so does the simulator's model.
//!
//! Each method is one step on the server. The order of the steps is the engine's business.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use smallvec::SmallVec;

use super::fault::Fault;
use super::format::Stamp;
use super::message::{Announcement, Message, Outcome, Position};
use crate::model::{KeyName, Tag, Token, Tokens};
use crate::runtime::Time;

/// The result of one step. It comes within the Redis timeout, or else the step fails.
pub type Step<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// The way to a shared tier.
pub trait Connector: Send + Sync {
    /// Connects and subscribes. Only the arrival of an echo proves that the subscription works.
    fn connect(&self) -> Step<'_, Connection>;

    /// Logs any advice that a lost or failed connection calls for, and gives its cause without
    /// secrets.
    fn explain(&self, fault: Fault) -> String {
        fault.to_string()
    }
}

/// One connection to a shared tier.
pub struct Connection {
    /// Takes commands.
    pub remote: Box<dyn Remote>,
    /// What the subscription delivers, in the order in which it was published.
    pub messages: BoxStream<'static, Message>,
    /// Ends when the connection is lost. Dropping it closes the connection, and no step that was
    /// still unsent is ever carried out.
    pub driver: BoxFuture<'static, Fault>,
}

/// The commands of a shared tier, for one namespace. Any key may be evicted at any time.
pub trait Remote: Send + Sync {
    /// Whether keys live on several servers. A step is then atomic only for one tag's token, for
    /// one key's entry and lease, or for the bus counter.
    fn is_sharded(&self) -> bool;

    /// Reads the tokens of `tags`, of which the first is the namespace, and the entry of `key`.
    fn get(&self, tags: &[Tag], key: Option<KeyName>) -> Step<'_, Fetched>;

    /// Reads only the stamp of an entry.
    fn stamp(&self, key: KeyName) -> Step<'_, Stamp>;

    /// Takes the lease for `length`, unless the key has an entry whose stamp is not `seen`.
    fn acquire(&self, key: KeyName, seen: Stamp, holder: u64, length: Duration) -> Step<'_, Grant>;

    /// Makes the lease last `length` from now. Returns whether `holder` still had it.
    fn renew(&self, key: KeyName, holder: u64, length: Duration) -> Step<'_, bool>;

    /// Ends a load. If the fence holds, this changes the entry and returns true. If the fence is a
    /// lease, it also releases that and publishes `outcome` if anyone was refused the lease.
    fn finish(
        &self,
        key: KeyName,
        fence: Fence,
        change: Change,
        outcome: Outcome,
    ) -> Step<'_, bool>;

    /// Reads the token of each tag, creates those that are missing, and makes all last for at
    /// least `life`. The entry of `key` is noted under each of `named`, so that a purge can free
    /// its memory. Gives the tokens of `implicit`, then those of `named`.
    fn take_tokens<'a>(
        &'a self,
        key: KeyName,
        implicit: &'a [Tag],
        named: &'a [Tag],
        life: Duration,
    ) -> Step<'a, Tokens>;

    /// Removes the tokens of `tags`. Then, if there is an announcement, raises the bus counter and
    /// publishes both. On a sharded tier, one call does only one of the two.
    fn purge<'a>(&'a self, tags: &'a [Tag], announce: Option<&'a Announcement>) -> Step<'a, ()>;

    /// Reads the bus counter. `None` if it is missing or malformed.
    fn counter(&self) -> Step<'_, Option<Position>>;

    /// Reads the bus counter and its server's clock, and publishes an echo that only this
    /// connection hears. Like an announcement, it starts a new epoch if the counter is missing.
    fn heartbeat(&self, number: u64) -> Step<'_, (Position, Time)>;

    /// Checks that every shard answers.
    fn ping(&self) -> Step<'_, ()>;

    /// Ends when the memory of all entries that this instance has purged has been freed.
    fn swept(&self) -> BoxFuture<'_, ()>;
}

/// What [`Remote::get`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fetched {
    /// For each tag, its token if it has one.
    pub tokens: SmallVec<[Option<Token>; 3]>,
    /// The encoded entry. It may be a slice of a larger buffer, so copy what is kept.
    pub entry: Option<Bytes>,
}

/// The answer to a request for a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// The caller has it.
    Granted,
    /// Another instance has it.
    HeldElsewhere,
    /// The entry is no longer the one that the caller saw.
    EntryChanged,
}

/// What must still be true for a load to change its entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fence {
    /// This holder has the lease.
    Lease(u64),
    /// The key has no entry, or the one with this stamp.
    Unchanged(Stamp),
    /// Nothing.
    None,
}

/// What the end of a load does to its entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Stores these bytes for this long.
    Set(Bytes, Duration),
    /// Removes it.
    Remove,
    /// Leaves it as it is.
    Keep,
}
