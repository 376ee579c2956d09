//! The contract between a front end and the engine: what a load is, and how it can end.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::clock::Time;
use crate::entry::{AnyValue, Entry};
use crate::lifetime::Lifetime;
use crate::tag::Tag;

/// One request's way of calling the origin.
pub trait Load: Send + 'static {
    /// What the request gets if it is the one that loads.
    type Reply: Send + 'static;

    /// Whether an entry's value, or the failure of another request's load, suits this request.
    fn accepts(&self, value: &(dyn Any + Send + Sync)) -> bool;

    /// Whether the request is part of a load that has an origin slot. The engine sees that by
    /// itself unless the request has changed tasks since.
    fn is_nested(&self) -> bool {
        false
    }

    /// Whether the request can be sent to the origin to refresh the entry that answers it.
    fn can_refresh(&self) -> bool {
        true
    }

    /// Calls the origin.
    fn run(self, context: LoadContext) -> impl Future<Output = (Self::Reply, Verdict)> + Send;
}

/// Whom a load serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Its own request and any that wait for it.
    Flight,
    /// Later requests. The one that started it has its answer.
    Refresh,
    /// Its own request. It has neither a lease nor an origin slot.
    Alone,
}

/// What the engine tells a load.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoadContext {
    /// Whom it serves.
    pub audience: Audience,
    /// The entry that it would replace, if the request accepts that.
    pub held: Option<Hit>,
}

/// What a load means for its key.
#[derive(Debug)]
pub enum Verdict {
    /// Waiters get the value, and it is stored.
    Store(Box<Fill>),
    /// Waiters get the value, but it is too large to store.
    Share(Box<Fill>),
    /// Nobody else may have the reply. The old entry goes, and the key skips the queue for a while.
    Uncacheable,
    /// Like `Uncacheable` for now, but the reply is still arriving and may yet be stored.
    Open(oneshot::Receiver<Box<Fill>>),
    /// The reply says nothing about the key.
    Aside,
    /// The origin failed. Waiters get this, if anything. The old entry stays.
    Failed(Option<AnyValue>),
}

/// Appends a value's form in Redis to a buffer.
pub type Encode = Box<dyn FnOnce(&mut Vec<u8>) + Send>;

/// Reads a value from its form in Redis, and gives it with its size. `None` is a miss.
pub type Decode = dyn Fn(&[u8]) -> Option<(AnyValue, usize)> + Send + Sync;

/// A loaded value and the terms on which it is kept.
pub struct Fill {
    /// The value.
    pub value: AnyValue,
    /// Its size in bytes.
    pub size: usize,
    /// Called only if the value goes to Redis.
    pub encode: Encode,
    /// How long it lives, from now.
    pub lifetime: Lifetime,
    /// From [`Tag::collect`].
    pub tags: Vec<Tag>,
}

impl fmt::Debug for Fill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fill")
            .field("size", &self.size)
            .field("lifetime", &self.lifetime)
            .finish_non_exhaustive()
    }
}

/// How an entry came to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It was in memory.
    Memory,
    /// It was in Redis, or another instance put it there meanwhile.
    Redis,
    /// Another request on this instance loaded it meanwhile.
    Flight,
    /// It stands in for a load that gave nothing.
    StandIn,
}

/// An entry in the hands of one request.
pub struct Hit {
    pub(crate) entry: Arc<Entry>,
    pub(crate) now: Time,
    /// Where it came from.
    pub source: Source,
    /// Whether it is served under a stale window.
    pub stale: bool,
}

impl Hit {
    /// The front end's value.
    pub fn value(&self) -> &AnyValue {
        &self.entry.value
    }

    /// The time since its load ended.
    pub fn age(&self) -> Duration {
        self.now - self.entry.facts.born
    }

    /// The tags that its load named.
    pub fn tags(&self) -> &[Tag] {
        &self.entry.facts.tags[self.entry.key.implicit_tags().len()..]
    }
}

impl fmt::Debug for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hit")
            .field("source", &self.source)
            .field("stale", &self.stale)
            .finish_non_exhaustive()
    }
}

/// How a request that memory could not answer ends.
#[derive(Debug)]
pub enum Answer<L: Load> {
    /// With an entry that it accepts.
    Hit(Hit),
    /// With the reply of its own load.
    Own(L::Reply),
    /// With an entry that it does not accept. It has its load back.
    Mismatch(Hit, L),
    /// With nothing.
    Refused(Refusal),
}

/// Why a request has neither an entry nor a reply of its own.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The load that it waited for failed, and left this to share.
    Failed(Option<AnyValue>),
    /// No origin slot came free.
    Overloaded,
    /// The load that it waited for took too long.
    TimedOut,
}
