//! The values of one type under one name.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cached::Cached;
use super::codec::{Codec, MessagePack};
use super::error::{LoadError, SetError, Unset};
use super::load::{Judge, Reason, TypedLoad};
use crate::cache::Cache;
use crate::engine::Engine;
use crate::entry::AnyValue;
use crate::error::InvalidateError;
use crate::front_end::{
    Answer, Audience, Claim, FrontEnd, Key, KeyBuf, Load, LoadContext, Refusal, Resident, Tag,
};
use crate::policy::CachePolicy;
use crate::telemetry::Meter;

type Validate<T> = Arc<dyn Fn(&T) -> bool + Send + Sync>;

/// The values of one type under one name, with their own codec, version and validation.
///
/// [`Cache::get_or_load`] is this with the defaults. Keep one in your state: clones are cheap.
/// The name of `T` is part of each key, so values of two types never mix, and renaming or moving
/// the type makes its entries misses.
///
/// ```
/// # use tower_levee_core::{Cache, TypedCache};
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::{convert::Infallible, time::Duration};
///
/// let cache = Cache::builder("shop").build()?;
/// let stock = TypedCache::<i64>::new(&cache, "stock").version(2).validate(|count| *count >= 0);
///
/// let count = || async { Ok::<_, Infallible>(7) };
/// assert_eq!(*stock.get_or_load("sku-1", Duration::from_secs(60), count).await?, 7);
/// # Ok(()) }
/// ```
pub struct TypedCache<T> {
    front: FrontEnd,
    name: Arc<str>,
    version: u32,
    codec: Arc<dyn Codec<T>>,
    validate: Validate<T>,
}

impl<T: Send + Sync + 'static> TypedCache<T> {
    /// `name` keeps these keys apart from others, and labels their statistics.
    pub fn new(cache: &Cache, name: &str) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(cache, name, MessagePack)
    }

    /// Like [`new`](Self::new), with another codec. `T` need not use serde.
    pub fn with_codec(cache: &Cache, name: &str, codec: impl Codec<T>) -> Self {
        Self::assemble(cache, name.into(), 0, Arc::new(codec), Arc::new(|_| true))
    }

    /// Retires the entries of every other version. Raise it when the meaning of a value changes
    /// but its shape does not. Invalidation reaches all versions.
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Makes a miss of each value from Redis for which `validate` is false.
    #[must_use]
    pub fn validate(self, validate: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        Self::assemble(self.front.cache(), self.name, self.version, self.codec, Arc::new(validate))
    }

    fn assemble(
        cache: &Cache,
        name: Arc<str>,
        version: u32,
        codec: Arc<dyn Codec<T>>,
        validate: Validate<T>,
    ) -> Self {
        let (decoder, accepts) = (codec.clone(), validate.clone());
        let meter = cache.engine.telemetry.meter(&name, Reason::NAMES);
        let decode = move |bytes: &[u8]| {
            let reason = match decoder.decode(bytes) {
                Ok(value) if accepts(&value) => {
                    return Some((Arc::new(value) as AnyValue, bytes.len()));
                }
                Ok(_) => Reason::Invalid,
                // The error is not logged, because it may quote the value.
                Err(_) => Reason::Decoding,
            };
            tracing::debug!(reason = reason.name(), "a value from Redis is a miss");
            meter.count_reason(reason as usize);
            None
        };
        Self {
            front: FrontEnd::new(cache, &name, Reason::NAMES, Arc::new(decode)),
            name,
            version,
            codec,
            validate,
        }
    }

    /// See [`Cache::get_or_load`].
    pub async fn get_or_load<E, F, Fut>(
        &self,
        key: impl AsRef<str>,
        policy: impl Into<CachePolicy>,
        load: F,
    ) -> Result<Cached<T>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let policy = policy.into();
        self.get_or_load_with(key, |_| policy, load).await
    }

    /// See [`Cache::get_or_load_with`].
    pub async fn get_or_load_with<E, P, F, Fut>(
        &self,
        key: impl AsRef<str>,
        policy: P,
        load: F,
    ) -> Result<Cached<T>, LoadError<E>>
    where
        E: Send + Sync + 'static,
        P: FnOnce(&T) -> CachePolicy + Send + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        match self.peek(key.as_ref(), || (policy, load)) {
            Ok(value) => Ok(value),
            Err(unused) => {
                let (policy, load) = unused();
                self.fetch(key.as_ref(), policy, load).await
            }
        }
    }

    /// See [`Cache::get`].
    pub async fn get(&self, key: impl AsRef<str>) -> Option<Cached<T>> {
        let hit = self.front.get(self.key(key.as_ref())).await?;
        Some(Cached::<T>::of(hit.value())?.marked(hit.stale))
    }

    /// See [`Cache::set`].
    pub async fn set(
        &self,
        key: impl AsRef<str>,
        policy: impl Into<CachePolicy>,
        value: T,
    ) -> Result<(), SetError> {
        let (verdict, reason) = self.judge().judge(&Arc::new(value), &policy.into());
        let set = self.front.cache().engine.set(&self.key(key.as_ref()), verdict).await;
        match (set, reason) {
            (Err(error), _) => Err(SetError(Unset::Fleet(error))),
            (_, Some(reason)) => Err(SetError(Unset::Value(reason.name()))),
            (Ok(false), None) => {
                Err(SetError(Unset::Value("Redis refused it, or a purge overtook it")))
            }
            (Ok(true), None) => Ok(()),
        }
    }

    /// See [`Cache::invalidate_key`].
    pub async fn invalidate(&self, key: impl AsRef<str>) -> Result<(), InvalidateError> {
        self.front.cache().invalidate_key_in(&self.name, key).await
    }

    /// The first half of `get_or_load_with`: a memory hit. `work` gives the policy and the load,
    /// and is called only for a refresh. A miss hands it back.
    #[doc(hidden)]
    #[inline]
    pub fn peek<W, E, P, F, Fut>(&self, key: &str, work: W) -> Result<Cached<T>, W>
    where
        W: FnOnce() -> (P, F),
        E: Send + Sync + 'static,
        P: FnOnce(&T) -> CachePolicy + Send + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let Some((value, claim)) =
            peek(&self.front.cache().engine, self.front.meter(), &self.name, self.version, key)
        else {
            return Err(work);
        };
        if let Some(claim) = claim {
            let (policy, load) = work();
            self.front.refresh(claim, self.load(policy, load));
        }
        Ok(value)
    }

    /// The second half of `get_or_load_with`: all but a memory hit.
    #[doc(hidden)]
    pub fn fetch<E, P, F, Fut>(
        &self,
        key: &str,
        policy: P,
        load: F,
    ) -> BoxFuture<'static, Result<Cached<T>, LoadError<E>>>
    where
        E: Send + Sync + 'static,
        P: FnOnce(&T) -> CachePolicy + Send + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        let (front, key, load) = (self.front.clone(), self.key(key), self.load(policy, load));
        Box::pin(async move {
            match front.fetch(key, load).await {
                Answer::Hit(hit) => {
                    let value = Cached::<T>::of(hit.value())
                        .ok_or_else(|| LoadError::of(Refusal::Failed(None)))?;
                    Ok(value.marked(hit.stale))
                }
                Answer::Own(reply) => reply,
                // Another type of the same name has the key.
                Answer::Mismatch(_, load) => {
                    front.terms().count_bypass(Reason::Decoding as usize);
                    load.run(LoadContext { audience: Audience::Alone, held: None }).await.0
                }
                Answer::Refused(refusal) => Err(LoadError::of(refusal)),
            }
        })
    }

    /// Counts a request that has no key.
    #[doc(hidden)]
    pub fn count_declined(&self) {
        self.front.terms().count_bypass(Reason::Declined as usize);
    }

    pub(super) fn refresh<L: Load>(&self, claim: Claim, load: L) {
        self.front.refresh(claim, load);
    }

    pub(super) fn load<P, F>(&self, policy: P, load: F) -> TypedLoad<T, P, F> {
        TypedLoad { judge: self.judge(), policy, load }
    }

    fn judge(&self) -> Judge<T> {
        Judge { terms: self.front.terms().clone(), codec: self.codec.clone() }
    }

    fn key(&self, key: &str) -> Key {
        let mut buf = KeyBuf::new();
        write_key::<T>(&mut buf, &self.name, self.version, key);
        Key::new(buf.as_bytes(), Tag::key(&self.name, key))
    }
}

/// A memory hit, and the refresh that it must start.
#[inline]
pub(super) fn peek<T>(
    engine: &Engine,
    meter: &Meter,
    name: &str,
    version: u32,
    key: &str,
) -> Option<(Cached<T>, Option<Claim>)>
where
    T: Send + Sync + 'static,
{
    let mut buf = KeyBuf::new();
    write_key::<T>(&mut buf, name, version, key);
    Resident::visit(engine, meter, buf.as_bytes(), |resident| {
        Some((Cached::<T>::of(resident.value())?.marked(resident.serve()?), resident.claim()))
    })
}

#[inline]
fn write_key<T>(buf: &mut KeyBuf, name: &str, version: u32, key: &str) {
    buf.mark(b'v');
    buf.field(name.as_bytes());
    buf.field(&version.to_le_bytes());
    buf.field(std::any::type_name::<T>().as_bytes());
    buf.field(key.as_bytes());
}

impl<T> Clone for TypedCache<T> {
    fn clone(&self) -> Self {
        let Self { front, name, version, codec, validate } = self;
        Self {
            front: front.clone(),
            name: name.clone(),
            version: *version,
            codec: codec.clone(),
            validate: validate.clone(),
        }
    }
}

impl<T> fmt::Debug for TypedCache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedCache")
            .field("name", &self.name)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
