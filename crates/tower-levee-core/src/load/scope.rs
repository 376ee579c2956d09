//! What code inside a load knows of the loads around it.

use std::sync::Arc;

use super::slots::OriginSlots;
use crate::model::Key;

tokio::task_local! {
    static CURRENT: Scope;
}

/// The loads that a task is part of: the key of each, and the slots of its instance.
#[derive(Clone, Default)]
pub(crate) struct Scope(Vec<(Arc<OriginSlots>, Key)>);

impl Scope {
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `task` inside these loads. A new task would otherwise start outside them.
    pub fn carry<F: Future>(self, task: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, task)
    }

    /// Runs `load` as a load of `key` that is covered by one of `slots`.
    pub fn enter<F: Future>(
        slots: &Arc<OriginSlots>,
        key: &Key,
        load: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let mut scope = Self::current();
        scope.0.push((slots.clone(), key.clone()));
        scope.carry(load)
    }

    /// Whether the current task is inside a load that has one of `slots`. Such a task must not wait
    /// for a slot, because the one that it waits for may be its own.
    pub fn has_slot(slots: &Arc<OriginSlots>) -> bool {
        Self::any(slots, |_| true)
    }

    /// Whether the current task is inside the load of `key`, and so must not wait for that load.
    #[inline]
    pub fn is_loading(slots: &Arc<OriginSlots>, key: &[u8]) -> bool {
        Self::any(slots, |loading| loading.as_bytes() == key)
    }

    #[inline]
    fn any(slots: &Arc<OriginSlots>, matches: impl Fn(&Key) -> bool) -> bool {
        let is_match = |(theirs, key): &(_, Key)| Arc::ptr_eq(theirs, slots) && matches(key);
        CURRENT.try_with(|scope| scope.0.iter().any(is_match)).unwrap_or(false)
    }
}
