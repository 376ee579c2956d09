//! Running a load, and making an entry of what it brings.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::contract::{Audience, Decode, Encode, Fill, Load, LoadContext, Verdict};
use super::lease::WritePermit;
use crate::config::Config;
use crate::model::{Entry, EntryMeta, Key};
use crate::runtime::{Clock, Time};
use crate::telemetry::{Event, Meter, Telemetry};

/// A key, with what the engine needs of the front end that asks for it.
#[derive(Clone)]
pub(crate) struct Query {
    pub key: Key,
    pub decode: Arc<Decode>,
    pub meter: Arc<Meter>,
}

/// What a load gives the request that ran it.
pub(crate) struct OwnReply<L: Load> {
    /// The error is a panic.
    pub reply: std::thread::Result<L::Reply>,
    pub failed: bool,
}

/// Calls the origin, and counts and times that. A panic is a failure.
pub(crate) async fn run<L: Load>(
    load: L,
    context: LoadContext,
    query: &Query,
    telemetry: &Telemetry,
    clock: &Clock,
) -> (OwnReply<L>, Verdict) {
    telemetry.count_load(&query.meter, &query.key, context.audience == Audience::Refresh);
    let began = clock.now();
    let (reply, verdict) = match AssertUnwindSafe(load.run(context)).catch_unwind().await {
        Ok((reply, verdict)) => (Ok(reply), verdict),
        Err(panic) => (Err(panic), Verdict::Failed(None)),
    };
    telemetry.time_load(&query.meter, clock.now() - began);
    let failed = matches!(verdict, Verdict::Failed(_));
    if failed {
        query.meter.count(Event::LoadFailed);
    }
    (OwnReply { reply, failed }, verdict)
}

/// Calls the origin as if there were no cache.
pub(crate) async fn run_uncached<L: Load>(load: L) -> L::Reply {
    Box::pin(load.run(LoadContext { audience: Audience::Alone, previous: None })).await.0
}

/// A load that has ended, on its way to the two tiers.
pub(crate) struct Loaded {
    pub verdict: Verdict,
    pub start: LoadStart,
    pub ended: Time,
    /// Without one, the entry stays in memory.
    pub permit: Option<WritePermit>,
}

/// What is left to store when the callers have their answers.
pub(crate) enum PendingStore {
    Entry(Arc<Entry>, Encode, WritePermit),
    /// A body that is still arriving. Its caller sets the pace, so the load counts as `ended`.
    Body {
        rest: oneshot::Receiver<Box<Fill>>,
        start: LoadStart,
        ended: Time,
        permit: Option<WritePermit>,
    },
}

/// What is noted just before a load.
#[derive(Clone, Copy)]
pub(crate) struct LoadStart {
    /// A purge after this position in the ledger has overtaken the load.
    position: u64,
    time: Time,
}

impl LoadStart {
    pub fn new(position: u64, time: Time) -> Self {
        Self { position, time }
    }

    pub fn time(self) -> Time {
        self.time
    }

    /// The entry of a load that began here and ended at `ended`, and the way to encode its value.
    pub fn entry(
        self,
        key: &Key,
        fill: Fill,
        ended: Time,
        config: &Config,
    ) -> (Arc<Entry>, Encode) {
        let meta = EntryMeta {
            id: config.random.draw(),
            tags: key.implicit_tags().into_iter().chain(fill.tags).collect(),
            loaded_at: ended,
            lifetime: fill.lifetime.capped(),
            load_time: ended - self.time,
        };
        let entry =
            Entry::new(key.clone(), fill.value, fill.size, meta, self.position, config.beta);
        // Until Redis confirms it, the data is as old as the load's start. But while Redis is away,
        // a load that is slower than the memory TTL must still be served for a while.
        let at_least = ended - config.memory_ttl.unwrap_or_default() / 2;
        entry.confirm(self.time.max(at_least), config.memory_ttl);
        (Arc::new(entry), fill.encode)
    }
}
