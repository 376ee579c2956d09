//! A value that came through the cache.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::load::Hit;
use crate::model::AnyValue;

/// A value that came through the cache. It is shared, and dereferences to `T`.
pub struct Cached<T> {
    value: Arc<T>,
    stale: bool,
}

impl<T> Cached<T> {
    /// Whether the value may be out of date: it is served under a stale window that was granted for
    /// it, or Redis has been away for longer than the memory TTL.
    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// The shared value.
    pub fn into_arc(self) -> Arc<T> {
        self.value
    }

    #[inline]
    pub(super) fn marked(self, stale: bool) -> Self {
        Self { stale, ..self }
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    /// `None` if `value` is of another type.
    #[inline]
    pub(super) fn downcast(value: &AnyValue) -> Option<Self> {
        value.clone().downcast::<T>().ok().map(Self::from)
    }

    pub(super) fn of(hit: &Hit) -> Option<Self> {
        Some(Self::downcast(hit.value())?.marked(hit.is_stale()))
    }
}

impl<T> From<Arc<T>> for Cached<T> {
    /// A fresh value.
    fn from(value: Arc<T>) -> Self {
        Self { value, stale: false }
    }
}

impl<T> Deref for Cached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> AsRef<T> for Cached<T> {
    fn as_ref(&self) -> &T {
        self
    }
}

impl<T> Clone for Cached<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), stale: self.stale }
    }
}

impl<T: fmt::Debug> fmt::Debug for Cached<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cached").field("value", &self.value).field("stale", &self.stale).finish()
    }
}

impl<T: fmt::Display> fmt::Display for Cached<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: Serialize> Serialize for Cached<T> {
    /// As the value alone, so that a handler can return `Json(cached)`.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}
