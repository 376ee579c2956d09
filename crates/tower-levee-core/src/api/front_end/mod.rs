//! What a layer needs of the engine. Programs that use the layers never meet this module, and it
//! may change in any release.

mod context;

use std::fmt;
use std::sync::Arc;

pub use self::context::LayerContext;
pub use super::typed::Lookup;
use super::{Cache, InvalidateError};
use crate::load::Query;
pub use crate::load::{
    Answer, Audience, Decode, Encode, Fill, Hit, Load, LoadContext, Refusal, Verdict,
};
pub use crate::memory::{MemoryEntry, RefreshClaim};
pub use crate::model::{AnyValue, Key, KeyBuf, Lifetime, Source, Tag};
pub use crate::runtime::Time;

/// One layer's access to a cache.
#[derive(Clone)]
pub struct FrontEnd {
    cache: Cache,
    context: Arc<LayerContext>,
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
        let context = Arc::new(LayerContext::new(cache, name, reasons));
        Self { cache: cache.clone(), context, decode }
    }

    /// The cache behind it.
    #[inline]
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// What the layer's loads may know of the cache.
    #[inline]
    pub fn context(&self) -> &Arc<LayerContext> {
        &self.context
    }

    /// Shows `visit` the entry that memory has under `key`, without waiting or allocating.
    /// `visit` must be quick, and must not call the cache.
    #[inline]
    pub fn visit<R>(
        &self,
        key: &[u8],
        visit: impl FnOnce(MemoryEntry<'_>) -> Option<R>,
    ) -> Option<R> {
        self.cache.pipeline().visit(self.context.meter(), key, visit)
    }

    /// Starts the background work that a memory hit has claimed.
    pub fn refresh<L: Load>(&self, claim: RefreshClaim, load: L) {
        self.cache.pipeline().refresh(self.query(claim.entry().key().clone()), claim, load);
    }

    /// Answers a request from either tier, from another request's load, or from its own.
    pub async fn fetch<L: Load>(&self, key: Key, load: L) -> Answer<L> {
        self.counted(self.cache.instance().started().fetch(&self.query(key), load).await)
    }

    /// Like [`fetch`](Self::fetch), but a miss loads by itself, as a bypass would.
    pub async fn fetch_alone<L: Load>(&self, key: Key, load: L) -> Answer<L> {
        self.counted(
            self.cache.instance().started().fetch_alone(&self.query(key), load, false).await,
        )
    }

    /// Loads by itself, even if there is an entry that the request accepts.
    pub async fn reload<L: Load>(&self, key: Key, load: L) -> Answer<L> {
        self.counted(
            self.cache.instance().started().fetch_alone(&self.query(key), load, true).await,
        )
    }

    /// Reads both tiers, and never loads.
    pub(crate) async fn get(&self, key: Key) -> Option<Hit> {
        let hit = self.cache.instance().started().get(&self.query(key)).await;
        hit.inspect(|hit| self.context.meter().count(hit.event()))
    }

    /// Invalidates at once. The future tells when the fleet has it, and may be dropped.
    pub fn invalidate(
        &self,
        tags: Vec<Tag>,
    ) -> impl Future<Output = Result<(), InvalidateError>> + Send + use<> {
        self.cache.instance().purge(tags)
    }

    fn query(&self, key: Key) -> Query {
        Query { key, decode: self.decode.clone(), meter: self.context.meter().clone() }
    }

    fn counted<L: Load>(&self, answer: Answer<L>) -> Answer<L> {
        if let Some(event) = answer.event() {
            self.context.meter().count(event);
        }
        answer
    }
}

impl fmt::Debug for FrontEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FrontEnd").field(&self.cache).field(&self.context).finish()
    }
}
