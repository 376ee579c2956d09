//! What code inside a load knows of the loads around it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::Either;
use tokio_util::sync::CancellationToken;

use super::inheritance::{Flaw, Inheritance};
use super::loan::SharedSlot;
use super::routes::Route;
use crate::instance::Parts;
use crate::memory::Receipt;
use crate::model::{Entry, Key, Tag};

/// How long a read inside a batch waits for another's load. Two batches can each need a key that
/// the other is loading, though no key depends on itself.
const PATIENCE_IN_A_BATCH: Duration = Duration::from_secs(5);

tokio::task_local! {
    static CURRENT: Scope;
}

/// The load that a task is part of, if any. Every cached read inside it is reported here, and its
/// entry inherits from them all.
#[derive(Clone, Default)]
#[allow(missing_debug_implementations, reason = "users never meet this type")]
pub struct Scope(Option<Arc<Enclosing>>);

/// What a scope needs to know of its load.
pub(crate) struct LoadFacts {
    pub parts: Arc<Parts>,
    /// One key, or those of a batch.
    pub keys: HashSet<Key>,
    pub route: Arc<Route>,
    pub slot: Weak<SharedSlot>,
    /// See [`Scope::wanted_life`].
    pub wanted_life: Option<Duration>,
}

struct Enclosing {
    load: LoadFacts,
    outer: Scope,
    inheritance: Arc<Inheritance>,
    kept_apart: CancellationToken,
}

/// Makes `task` part of the load that calls this, wherever it runs.
///
/// A cached value or response inherits from the cached calls that its load awaits. Those in a task
/// that the load spawns count only if that task is wrapped in this. Outside a load it does nothing.
///
/// ```
/// # use tower_levee_core::{BoxError, Cache, in_current_load};
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
///
/// let (cache, minute) = (Cache::builder("shop").build()?, Duration::from_secs(60));
/// let prices = cache.clone();
/// let price = async move { prices.get_or_load("price", minute, async || Ok::<_, BoxError>(450)).await };
/// let page = async || Ok::<_, BoxError>(tokio::spawn(in_current_load(price)).await??.to_string());
/// cache.get_or_load("page", minute, page).await?;
///
/// cache.invalidate_key("price").await?;
/// assert!(cache.get::<String>("page").await.is_none());
/// # Ok(()) }
/// ```
pub fn in_current_load<F: Future>(task: F) -> impl Future<Output = F::Output> {
    Scope::current().carry(task)
}

impl Scope {
    /// That of the current task.
    #[inline]
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The scope of a load that begins inside this one.
    pub(crate) fn open(&self, load: LoadFacts) -> Self {
        let inheritance = Arc::new(Inheritance::new(load.parts.config.clone()));
        let kept_apart = CancellationToken::new();
        Self(Some(Arc::new(Enclosing { load, outer: self.clone(), inheritance, kept_apart })))
    }

    /// Runs `task` inside this scope. A new task would otherwise start outside any.
    pub fn carry<F: Future>(self, task: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, task)
    }

    /// The same for a request that has changed tasks, unless it is now part of some other load.
    pub async fn resume<F: Future>(self, task: F) -> F::Output {
        match Self::current().is_load() {
            true => Either::Left(task),
            false => Either::Right(self.carry(task)),
        }
        .await
    }

    #[inline]
    pub(crate) fn is_load(&self) -> bool {
        self.0.is_some()
    }

    // What reads report.

    /// An entry of the instance with these `parts` has answered a read.
    pub(crate) fn note_hit(&self, parts: &Parts, entry: &Entry, is_stale: bool) {
        self.note_entry(parts, entry, is_stale, entry.load_time());
    }

    /// The same for an entry that was loaded just now, and whose load time is thus in this load's.
    pub(crate) fn note_loaded(&self, parts: &Parts, entry: &Entry) {
        self.note_entry(parts, entry, false, Duration::ZERO);
    }

    fn note_entry(&self, parts: &Parts, entry: &Entry, is_stale: bool, load_time: Duration) {
        if let Some(inheritance) = self.inheritance() {
            inheritance.add_entry(&parts.config, entry, parts.link.trust(), is_stale, load_time);
        }
    }

    /// A read concerns these tags, whether or not it finds an entry.
    pub(crate) fn note_tags(&self, parts: &Parts, tags: &[Tag]) {
        if let Some(inheritance) = self.inheritance() {
            inheritance.add_tags(&parts.config, tags);
        }
    }

    /// Reports a memory hit that was made in another task, such as the worker of a `Buffer`.
    #[inline]
    pub fn note_receipt(receipt: &Receipt) {
        if let Some(scope) = &Self::current().0 {
            scope.redeem(receipt);
        }
    }

    pub(crate) fn inheritance(&self) -> Option<&Arc<Inheritance>> {
        self.0.as_ref().map(|scope| &scope.inheritance)
    }

    /// Why the load's entry cannot be stored, if what it has read so far rules that out.
    pub fn flaw(&self) -> Option<Flaw> {
        self.inheritance()?.flaw()
    }

    /// Says that the load's reply is for its own request alone, so that its waiters need not wait.
    pub fn keep_apart(&self) {
        self.0.iter().for_each(|scope| scope.kept_apart.cancel());
    }

    /// Whether [`keep_apart`](Self::keep_apart) has been called.
    pub fn is_kept_apart(&self) -> bool {
        self.0.as_ref().is_some_and(|scope| scope.kept_apart.is_cancelled())
    }

    pub(crate) async fn kept_apart(&self) {
        match &self.0 {
            Some(scope) => scope.kept_apart.cancelled().await,
            None => std::future::pending().await,
        }
    }

    // What reads ask.

    /// Inside a refresh, how long an entry must still live to be of use. One that ends with the entry
    /// which is being refreshed would give the new entry a tiny life, again and again.
    #[inline]
    pub(crate) fn wanted_life(&self) -> Option<Duration> {
        self.0.as_ref()?.load.wanted_life
    }

    /// Whether this is inside the load of `key`, and so must not wait for that load.
    pub(crate) fn is_loading(&self, parts: &Parts, key: &[u8]) -> bool {
        self.loads_of(parts).any(|load| load.keys.contains(key))
    }

    /// Whether `key` is one of this load's own, rather than of a load around it.
    pub(crate) fn is_making(&self, parts: &Parts, key: &[u8]) -> bool {
        let own = self.0.as_ref().map(|scope| &scope.load);
        own.is_some_and(|load| std::ptr::eq(&*load.parts, parts) && load.keys.contains(key))
    }

    /// The slot of the nearest load that has one.
    pub(crate) fn lender(&self, parts: &Parts) -> Option<Arc<SharedSlot>> {
        self.loads_of(parts).find_map(|load| load.slot.upgrade().filter(|slot| slot.can_lend()))
    }

    /// Whether the layer of `route` has no limit, or one that a load around this counts towards.
    pub(crate) fn covers_limit(&self, parts: &Parts, route: &Route) -> bool {
        let Some(limit) = route.limit() else { return true };
        self.loads_of(parts).any(|load| load.route.limit().is_some_and(|it| Arc::ptr_eq(it, limit)))
    }

    /// How long a read of `route` may wait for another's load before it loads by itself.
    pub(crate) fn patience(&self, parts: &Parts, route: &Arc<Route>) -> Option<Duration> {
        // Batches that read their own kind, as those of a tree do, would often wait for each other.
        let patience = |load: &LoadFacts| match Arc::ptr_eq(&load.route, route) {
            true => Duration::ZERO,
            false => PATIENCE_IN_A_BATCH,
        };
        self.loads_of(parts).filter(|load| load.keys.len() > 1).map(patience).min()
    }

    /// The loads around this that belong to one instance, the nearest first.
    fn loads_of(&self, parts: &Parts) -> impl Iterator<Item = &LoadFacts> {
        let scopes = std::iter::successors(self.0.as_deref(), |scope| scope.outer.0.as_deref());
        scopes.map(|scope| &scope.load).filter(move |load| std::ptr::eq(&*load.parts, parts))
    }
}

impl Enclosing {
    #[cold]
    fn redeem(&self, receipt: &Receipt) {
        let Parts { memory, link, config, .. } = &*self.load.parts;
        let Some(left) = receipt.life_left() else { return };
        if !memory.has_issued(receipt) {
            return self.inheritance.end_within(left);
        }
        match memory.redeem(receipt) {
            Some(entry) => {
                let load_time = entry.load_time();
                self.inheritance.add_entry(config, &entry, link.trust(), left.is_zero(), load_time);
            }
            None => self.inheritance.lose_track(),
        }
    }
}
