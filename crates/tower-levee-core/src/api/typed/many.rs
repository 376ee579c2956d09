//! A batch of typed values: its hits in memory, and the one call of its loader for the rest.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::fmt::{Display, Write};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::cache::TypedCache;
use super::cached::Cached;
use super::encoder::{Absent, Encoder, tags_of};
use super::error::LoadError;
use super::load::{failed, route};
use crate::api::CachePolicy;
use crate::front_end::{
    Answer, AnyValue, Jitter, KeyBuf, LayerLimit, Load, LoadContext, MemoryEntry, RefreshClaim,
    Refusal, RouteName, Verdict,
};
use crate::load::Missed;
use crate::model::Upkeep;

/// The most keys that one call of a batch's loader gets. A larger batch is split into parts, which
/// are read and loaded one after the other.
pub const MAX_BATCH: usize = 1000;

/// A key of a batch.
pub(in crate::api) trait BatchKey:
    Display + Hash + Eq + Clone + Send + 'static
{
}

impl<K: Display + Hash + Eq + Clone + Send + 'static> BatchKey for K {}

/// A batch's policy and loader.
pub(in crate::api) trait BatchLoader<K, T>: Send + Sync + 'static {
    type Error: Send + Sync + 'static;

    fn policy(&self, key: &K, value: Option<&T>) -> CachePolicy;

    fn load(&self, keys: Vec<K>)
    -> impl Future<Output = Result<HashMap<K, T>, Self::Error>> + Send;
}

impl<K, T, E, I, P, F, Fut> BatchLoader<K, T> for (P, Mutex<F>)
where
    K: BatchKey,
    E: Send + Sync + 'static,
    I: IntoIterator<Item = (K, T)>,
    P: Fn(&K, Option<&T>) -> CachePolicy + Send + Sync + 'static,
    F: FnOnce(Vec<K>) -> Fut + Clone + Send + 'static,
    Fut: Future<Output = Result<I, E>> + Send,
{
    type Error = E;

    fn policy(&self, key: &K, value: Option<&T>) -> CachePolicy {
        self.0(key, value)
    }

    async fn load(&self, keys: Vec<K>) -> Result<HashMap<K, T>, E> {
        let load = self.1.lock().clone();
        Ok(load(keys).await?.into_iter().collect())
    }
}

pub(super) async fn get_or_load_many<
    K: BatchKey,
    T: Send + Sync + 'static,
    B: BatchLoader<K, T>,
>(
    values: &TypedCache<T>,
    mut keys: Vec<K>,
    loader: B,
) -> Result<HashMap<K, Cached<T>>, LoadError<B::Error>> {
    let mut batch =
        Batch { values, loader: Arc::new(loader), found: HashMap::with_capacity(keys.len()) };
    if keys.len() > MAX_BATCH {
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
    }
    let mut keys = keys.into_iter();
    while keys.len() > 0 {
        let (keys_missed, missed) = batch.look_in_memory(keys.by_ref().take(MAX_BATCH).collect());
        if !keys_missed.is_empty() {
            Box::pin(batch.fetch(keys_missed, missed)).await?;
        }
    }
    Ok(batch.found)
}

struct Batch<'a, K, T, B> {
    values: &'a TypedCache<T>,
    loader: Arc<B>,
    found: HashMap<K, Cached<T>>,
}

impl<K: BatchKey, T: Send + Sync + 'static, B: BatchLoader<K, T>> Batch<'_, K, T, B> {
    /// Takes what memory has, starts the refreshes that are due, and gives the other keys, each once.
    fn look_in_memory(&mut self, keys: Vec<K>) -> (Vec<K>, Vec<Missed>) {
        let (mut text, mut claims, mut missing) =
            (String::new(), Vec::new(), (Vec::new(), Vec::new()));
        let mut is_missing = foldhash::HashSet::default();
        for key in &keys {
            let mut has_copy = false;
            let hit = self.visit(key, &mut text, |entry| {
                has_copy = true;
                let value = Cached::<T>::downcast(entry.value());
                let is_stale =
                    (value.is_some() || entry.value().is::<Absent>()).then(|| entry.serve())??;
                claims.extend(entry.claim().map(|claim| (key.clone(), claim)));
                Some(value.map(|value| value.marked(is_stale)))
            });
            match hit {
                Some(value) => self.found.extend(value.map(|value| (key.clone(), value))),
                None if is_missing.insert(key) => {
                    let likely_tags = tags_of(&self.loader.policy(key, None)).unwrap_or_default();
                    let name = self.values.name_of(&text).to_key::<T>();
                    missing.extend([(key.clone(), Missed { key: name, has_copy, likely_tags })]);
                }
                None => {}
            }
        }
        self.refresh(claims, &keys);
        missing
    }

    async fn fetch(
        &mut self,
        keys: Vec<K>,
        missed: Vec<Missed>,
    ) -> Result<(), LoadError<B::Error>> {
        let (front_end, loads) = (self.values.front_end(), self.loads(keys.clone()));
        let answers = front_end.fetch_many(missed, self.values.route(), loads).await;

        let (mut claims, mut first_error) = (Vec::new(), None);
        for (key, answer) in keys.iter().zip(answers) {
            let value = match answer {
                Answer::Hit(hit) | Answer::Mismatch(hit, _) => {
                    claims.extend(front_end.claim(&hit).map(|claim| (key.clone(), claim)));
                    Ok(Cached::of(&hit))
                }
                Answer::Own(reply) => reply,
                Answer::Refused(refusal) => Err(LoadError::of(refusal)),
            };
            match value {
                Ok(value) => self.found.extend(value.map(|value| (key.clone(), value))),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        self.refresh(claims, &keys);
        first_error.map_or(Ok(()), Err)
    }

    /// Starts the work that hits have claimed. A refresh takes along those of `keys` that are nearly due.
    fn refresh(&self, mut claims: Vec<(K, RefreshClaim)>, keys: &[K]) {
        if claims.iter().any(|(_, claim)| claim.upkeep() == Upkeep::Refresh) {
            let mut text = String::new();
            for key in keys {
                // This reads nothing, so it answers nothing.
                self.visit(key, &mut text, |entry| {
                    claims.extend(entry.claim_early().map(|claim| (key.clone(), claim)));
                    None::<()>
                });
            }
        }
        if !claims.is_empty() {
            let (keys, claims) = claims.into_iter().unzip();
            self.values.front_end().refresh_many(claims, self.values.route(), self.loads(keys));
        }
    }

    fn visit<R>(
        &self,
        key: &K,
        text: &mut String,
        look: impl FnOnce(MemoryEntry) -> Option<R>,
    ) -> Option<R> {
        let mut bytes = KeyBuf::new();
        self.values.name_of(write(key, text)).write::<T>(&mut bytes);
        self.values.front_end().visit(bytes.as_bytes(), look)
    }

    /// Gives the load of the key at an index.
    fn loads(&self, keys: Vec<K>) -> impl Fn(usize) -> KeyLoad<K, T, B> + use<K, T, B> {
        let (encoder, limit) = (self.values.encoder(), self.values.route().limit.cloned());
        let shared =
            Arc::new(Shared { keys: keys.into(), loader: self.loader.clone(), encoder, limit });
        move |index| KeyLoad { shared: shared.clone(), index }
    }
}

fn write<'a>(key: &impl Display, text: &'a mut String) -> &'a str {
    text.clear();
    write!(text, "{key}").expect("a key can be displayed");
    text
}

/// One key's load.
struct KeyLoad<K, T, B> {
    shared: Arc<Shared<K, T, B>>,
    index: usize,
}

struct Shared<K, T, B> {
    /// Behind a lock only so that keys need not be `Sync`.
    keys: Mutex<Vec<K>>,
    loader: Arc<B>,
    encoder: Encoder<T>,
    limit: Option<Arc<LayerLimit>>,
}

/// What one call of the loader has given. Each key takes its part.
enum Loaded<K, T, E> {
    /// They all get the same jitter, so that they are due for refresh together.
    Values(HashMap<K, T>, Jitter),
    Failed(LoadError<E>),
    Panicked(Option<Box<dyn Any + Send>>),
}

impl<K: BatchKey, T: Send + Sync + 'static, B: BatchLoader<K, T>> Shared<K, T, B> {
    async fn call(&self, keys: Vec<K>) -> AnyValue {
        Arc::new(Mutex::new(match AssertUnwindSafe(self.loader.load(keys)).catch_unwind().await {
            Ok(Ok(values)) => Loaded::Values(values, self.encoder.jitter()),
            Ok(Err(error)) => Loaded::Failed(error.into()),
            Err(panic) => Loaded::Panicked(Some(panic)),
        }))
    }
}

impl<K: BatchKey, T: Send + Sync + 'static, B: BatchLoader<K, T>> Load for KeyLoad<K, T, B> {
    /// `None` if the key is absent.
    type Reply = Result<Option<Cached<T>>, LoadError<B::Error>>;

    fn accepts(&self, value: &(dyn Any + Send + Sync)) -> bool {
        value.is::<T>() || value.is::<Absent>() || value.is::<LoadError<B::Error>>()
    }

    fn route(&self) -> RouteName<'_> {
        route(&self.shared.limit)
    }

    /// Another type of the same name has the key.
    fn is_miss(value: &AnyValue) -> bool {
        !value.is::<T>() && !value.is::<Absent>()
    }

    async fn run(self, context: LoadContext) -> (Self::Reply, Verdict) {
        let (shared, call) = (&*self.shared, context.call.expect("a batch's load has a call"));
        let make = |indexes: &[usize]| {
            let keys = shared.keys.lock();
            shared.call(indexes.iter().map(|&index| keys[index].clone()).collect())
        };
        let loaded = call.make(make).await;
        let Some(loaded) =
            loaded.as_ref().and_then(|it| it.downcast_ref::<Mutex<Loaded<K, T, B::Error>>>())
        else {
            return (Err(LoadError::called_off()), Verdict::Abandoned);
        };
        let key = shared.keys.lock()[self.index].clone();
        let (value, jitter) = match &mut *loaded.lock() {
            Loaded::Values(values, jitter) => (values.remove(&key), *jitter),
            Loaded::Failed(error) => return failed(error.clone()),
            Loaded::Panicked(panic) => match panic.take() {
                Some(panic) => resume_unwind(panic),
                None => return failed(LoadError::of(Refusal::Failed(None))),
            },
        };
        let policy = shared.loader.policy(&key, value.as_ref());
        match value {
            Some(value) => {
                let (value, verdict) = shared.encoder.judge_loaded(value, &policy, jitter);
                (Ok(Some(value)), verdict)
            }
            None => (Ok(None), shared.encoder.judge_absent(&policy, jitter)),
        }
    }
}
