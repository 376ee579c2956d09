//! A typed request's way: a hit in memory, or else the engine.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::cache::TypedCache;
use super::cached::Cached;
use super::error::LoadError;
use super::load::Loader;
use super::reason::Reason;
use crate::api::{Cache, CachePolicy};
use crate::front_end::{Answer, FetchMode, Key, KeyBuf, Receipt, Refusal, Scope, Tag};
use crate::load::run_uncached;
use crate::pipeline::visit_memory;
use crate::telemetry::Meter;

/// All that is in a value's key besides its type.
#[derive(Clone, Copy)]
pub(in crate::api) struct ValueName<'a> {
    pub name: &'a str,
    pub version: u32,
    pub key: &'a str,
}

impl ValueName<'_> {
    pub(super) const MARK: u8 = b'v';

    #[inline]
    pub(super) fn write<T>(self, buf: &mut KeyBuf) {
        self.write_for(std::any::type_name::<T>(), buf);
    }

    #[inline(always)]
    fn write_for(self, value_type: &str, buf: &mut KeyBuf) {
        buf.mark(Self::MARK);
        buf.field(self.name.as_bytes());
        buf.field(&self.version.to_le_bytes());
        buf.field(value_type.as_bytes());
        buf.field(self.key.as_bytes());
    }

    pub(super) fn to_key<T>(self) -> Key {
        self.to_key_of(std::any::type_name::<T>())
    }

    pub(super) fn to_key_of(self, value_type: &str) -> Key {
        let mut buf = KeyBuf::new();
        self.write_for(value_type, &mut buf);
        Key::new(buf.as_bytes(), Tag::key(self.name, self.key))
    }
}

/// The future of a typed value. That of a memory hit is ready, and has allocated nothing.
pub struct Lookup<T, E>(State<T, E>);

enum State<T, E> {
    Hit(Option<Cached<T>>, Receipt),
    Miss(BoxFuture<'static, Result<Cached<T>, LoadError<E>>>),
}

/// The policy of a read that has nothing to add to its defaults.
pub(in crate::api) fn by_defaults<T>(_: &T) -> CachePolicy {
    CachePolicy::new()
}

/// `values` and `work` are called only for a miss or a refresh. `work` gives the part of the policy that
/// is known without the value, the part that is not, and the load.
#[inline]
pub(in crate::api) fn look_up<T, V, P, F>(
    cache: &Cache,
    meter: &Meter,
    name: ValueName<'_>,
    values: impl FnOnce() -> V,
    work: impl FnOnce() -> (CachePolicy, P, F),
) -> Lookup<T, F::Error>
where
    T: Send + Sync + 'static,
    V: Borrow<TypedCache<T>>,
    P: FnOnce(&T) -> CachePolicy + Send + 'static,
    F: Loader<T>,
{
    let prepare_load = || {
        let (values, (defaults, policy, load)) = (values(), work());
        let values = values.borrow();
        (values.front_end().clone(), values.load(defaults, policy, load))
    };
    let mut key = KeyBuf::new();
    name.write::<T>(&mut key);
    let hit = visit_memory(cache.parts(), meter, key.as_bytes(), |entry| {
        let value = Cached::<T>::downcast(entry.value())?.marked(entry.serve()?);
        Some((value, entry.receipt(), entry.claim()))
    });
    if let Some((value, receipt, claim)) = hit {
        if let Some(claim) = claim {
            let (front_end, load) = prepare_load();
            front_end.refresh(claim, load);
        }
        return Lookup(State::Hit(Some(value), receipt));
    }

    let (key, (front_end, load)) = (name.to_key::<T>(), prepare_load());
    Lookup(State::Miss(Box::pin(async move {
        match front_end.fetch(key, load, FetchMode::Shared).await {
            Answer::Hit(hit) => {
                Cached::of(&hit).ok_or_else(|| LoadError::of(Refusal::Failed(None)))
            }
            Answer::Own(reply) => reply,
            // Another type of the same name has the key.
            Answer::Mismatch(_, load) => {
                front_end
                    .context()
                    .meter()
                    .count_bypass(Reason::Decoding as usize, Default::default);
                run_uncached(load).await
            }
            Answer::Refused(refusal) => Err(LoadError::of(refusal)),
        }
    })))
}

impl<T, E> Future for Lookup<T, E> {
    type Output = Result<Cached<T>, LoadError<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.get_mut().0 {
            State::Hit(value, receipt) => {
                Scope::note_receipt(receipt);
                Poll::Ready(Ok(value.take().expect("polled after completion")))
            }
            State::Miss(future) => future.as_mut().poll(cx),
        }
    }
}
