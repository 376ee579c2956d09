//! What one step of the pipeline hands to the next.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Encode, Fill, Load, Refusal, Slot, Verdict, WritePermit};
use crate::config::Config;
use crate::model::{Entry, EntryMeta, Key, Source, Start};
use crate::remote::Stamp;
use crate::runtime::Time;

/// What the two tiers have under a key.
#[derive(Clone)]
pub(crate) struct Found {
    /// It may be past serving.
    pub entry: Option<Arc<Entry>>,
    pub source: Source,
    /// The stamp of what Redis has. `None` if Redis is away or has failed, and then the request
    /// does not ask it again.
    pub stamp: Option<Stamp>,
}

/// What a flight gives its waiters. With `None` they start again.
pub(crate) type Landing = Option<Result<(Arc<Entry>, Source), Refusal>>;

/// What a flight gives its leader: the reply, or else the load back, unused.
pub(crate) type Led<L> = Result<OwnReply<L>, (L, Landing)>;

/// What a flight needs in order to load, or else how it lands without a load.
pub(crate) type Turn = Result<(Option<WritePermit>, Option<Slot>), Landing>;

/// What a load gives the request that ran it, and what it means for the key.
pub(crate) type Ran<L> = (OwnReply<L>, Verdict);

pub(crate) struct OwnReply<L: Load> {
    /// The error is a panic.
    pub reply: std::thread::Result<L::Reply>,
    pub failed: bool,
}

/// What a verdict gives the waiters, and what is left to store when they have it.
pub(crate) type Kept = (Landing, Option<PendingStore>);

pub(crate) enum PendingStore {
    Entry(Arc<Entry>, Encode, WritePermit),
    /// A body that is still arriving. Its caller sets the pace, so the load counts as ended then.
    Body(oneshot::Receiver<Box<Fill>>, Start, Time, Option<WritePermit>),
}

/// The entry of a load that ran from `start` to `end`, and the way to encode its value.
pub(crate) fn make_entry(
    key: &Key,
    fill: Fill,
    start: Start,
    end: Time,
    config: &Config,
) -> (Arc<Entry>, Encode) {
    let meta = EntryMeta {
        id: config.random.draw(),
        tags: key.implicit_tags().into_iter().chain(fill.tags).collect(),
        loaded_at: end,
        lifetime: fill.lifetime.capped(),
        load_time: end - start.time,
    };
    // Without a fleet, there is no purge that the load could have missed.
    let start = Start { time: if config.has_redis { start.time } else { end }, ..start };
    (Entry::new(key.clone(), fill.value, fill.size, meta, start, config), fill.encode)
}
