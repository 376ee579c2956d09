//! What code inside a load knows of the loads around it.

use std::sync::Arc;

use super::routes::{LayerLimit, Route};
use super::slots::OriginSlots;
use crate::model::Key;

tokio::task_local! {
    static CURRENT: Scope;
}

/// The loads that a task is part of.
#[derive(Clone, Default)]
pub(crate) struct Scope(Vec<Enclosing>);

#[derive(Clone)]
struct Enclosing {
    /// Those of its instance.
    slots: Arc<OriginSlots>,
    key: Key,
    has_slot: bool,
    limit: Option<Arc<LayerLimit>>,
}

impl Scope {
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The current loads, and inside them one of `key`.
    pub fn of_load(slots: &Arc<OriginSlots>, key: &Key, route: &Route, has_slot: bool) -> Self {
        let limit = route.limit().filter(|_| has_slot).cloned();
        let mut scope = Self::current();
        scope.0.push(Enclosing { slots: slots.clone(), key: key.clone(), has_slot, limit });
        scope
    }

    /// Runs `task` inside these loads. A new task would otherwise start outside them.
    pub fn carry<F: Future>(self, task: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, task)
    }

    /// Whether the current task is inside a load that has one of `slots`. Such a task must not wait
    /// for a slot, because the one that it waits for may be its own.
    pub fn has_slot(slots: &Arc<OriginSlots>) -> bool {
        Self::any(slots, |load| load.has_slot)
    }

    /// Whether the layer of `route` has no limit, or one that a load around this task counts towards.
    pub fn covers_limit(slots: &Arc<OriginSlots>, route: &Route) -> bool {
        let Some(limit) = route.limit() else { return true };
        Self::any(slots, |load| load.limit.as_ref().is_some_and(|it| Arc::ptr_eq(it, limit)))
    }

    /// Whether the current task is inside the load of `key`, and so must not wait for that load.
    #[inline]
    pub fn is_loading(slots: &Arc<OriginSlots>, key: &[u8]) -> bool {
        Self::any(slots, |load| load.key.as_bytes() == key)
    }

    #[inline]
    fn any(slots: &Arc<OriginSlots>, matches: impl Fn(&Enclosing) -> bool) -> bool {
        let is_match = |load: &Enclosing| Arc::ptr_eq(&load.slots, slots) && matches(load);
        CURRENT.try_with(|scope| scope.0.iter().any(is_match)).unwrap_or(false)
    }
}
