//! What a layer needs of the engine. Programs that use the layers never meet this module, and it
//! may change in any release.

mod resident;
mod terms;

use std::fmt;
use std::sync::Arc;

pub use self::resident::{Claim, Resident};
pub use self::terms::Terms;
use crate::cache::Cache;
use crate::engine::{Query, event};
pub use crate::entry::AnyValue;
use crate::error::InvalidateError;
pub use crate::key::{Key, KeyBuf};
pub use crate::lifetime::Lifetime;
pub use crate::load::{
    Answer, Audience, Decode, Encode, Fill, Hit, Load, LoadContext, Refusal, Source, Verdict,
};
pub use crate::tag::Tag;
use crate::telemetry::Meter;

/// One layer's access to a cache.
#[derive(Clone)]
pub struct FrontEnd {
    cache: Cache,
    terms: Arc<Terms>,
    decode: Arc<Decode>,
}

impl FrontEnd {
    /// Statistics go under `name`. `reasons` are the layer's reasons for not caching.
    pub fn new(
        cache: &Cache,
        name: &str,
        reasons: &'static [&'static str],
        decode: Arc<Decode>,
    ) -> Self {
        let terms = Arc::new(Terms::new(&cache.engine, name, reasons));
        Self { cache: cache.clone(), terms, decode }
    }

    /// The cache behind it.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// What the layer's loads may know of the cache.
    #[inline]
    pub fn terms(&self) -> &Arc<Terms> {
        &self.terms
    }

    /// Shows `visit` the entry that memory has under `key`, without waiting or allocating.
    /// `visit` must be quick, and must not call the cache.
    #[inline]
    pub fn visit<R>(&self, key: &[u8], visit: impl FnOnce(Resident<'_>) -> Option<R>) -> Option<R> {
        Resident::visit(&self.cache.engine, &self.terms.meter, key, visit)
    }

    /// Starts the background work that a memory hit has claimed.
    pub fn refresh<L: Load>(&self, claim: Claim, load: L) {
        let query = self.query(claim.entry.key.clone());
        self.cache.engine.refresh(query, claim.entry, claim.upkeep, load);
    }

    /// Answers a request from either tier, from another request's load, or from its own.
    pub async fn fetch<L: Load>(&self, key: Key, load: L) -> Answer<L> {
        self.cache.engine.fetch(&self.query(key), load).await
    }

    /// Like [`fetch`](Self::fetch), but a miss loads by itself, as a bypass would.
    pub async fn fetch_alone<L: Load>(&self, key: Key, load: L) -> Answer<L> {
        self.cache.engine.fetch_alone(&self.query(key), load, true).await
    }

    /// Loads by itself, even if there is an entry that the request accepts.
    pub async fn reload<L: Load>(&self, key: Key, load: L) -> Answer<L> {
        self.cache.engine.fetch_alone(&self.query(key), load, false).await
    }

    /// Reads both tiers, and never loads.
    pub(crate) async fn get(&self, key: Key) -> Option<Hit> {
        self.cache
            .engine
            .get(&self.query(key))
            .await
            .inspect(|hit| self.terms.meter.count(event(hit)))
    }

    /// Invalidates at once. The future tells when the fleet has it, and may be dropped.
    pub fn invalidate(
        &self,
        tags: Vec<Tag>,
    ) -> impl Future<Output = Result<(), InvalidateError>> + Send + use<> {
        self.cache.engine.invalidate(tags)
    }

    #[inline]
    pub(crate) fn meter(&self) -> &Meter {
        &self.terms.meter
    }

    fn query(&self, key: Key) -> Query {
        Query { key, decode: self.decode.clone(), meter: self.terms.meter.clone() }
    }
}

impl fmt::Debug for FrontEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FrontEnd")
            .field("cache", &self.cache)
            .field("name", &self.terms.meter.name())
            .finish()
    }
}
