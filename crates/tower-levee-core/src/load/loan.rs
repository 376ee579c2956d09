//! A load lends its origin slot to one of the loads inside it at a time. So nested loads can always
//! go on, however full the origin is, and a hundred of them at once still keep the limit.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::contract::Refusal;
use super::routes::Route;
use super::slots::{OriginSlots, Slot, SlotNeed};

/// What a load runs on: a slot of its own, or a borrowed one.
pub(crate) struct SharedSlot {
    own: Slot,
    /// It keeps the lender's slot taken, even if the lender ends first.
    loan: Option<(OwnedMutexGuard<()>, Arc<SharedSlot>)>,
    to_lend: Arc<Mutex<()>>,
    /// Each load inside this one that has a slot of its own holds a clone.
    inside: Arc<()>,
    _around: Option<Arc<()>>,
}

/// What a load inside another asks for.
pub(crate) struct Borrower<'a> {
    pub slots: &'a Arc<OriginSlots>,
    pub route: &'a Arc<Route>,
    /// Whether its layer has a limit that no load around it counts towards.
    pub has_own_limit: bool,
    pub origin_wait: Duration,
}

impl SharedSlot {
    pub fn new(own: Slot) -> Self {
        Self { own, loan: None, to_lend: Arc::default(), inside: Arc::default(), _around: None }
    }

    pub fn own(&self) -> &Slot {
        &self.own
    }

    /// The slot that counts towards the origin limit: its own, or the first lender's.
    pub fn root(&self) -> &Slot {
        self.loan.as_ref().map_or(&self.own, |(_, lender)| lender.root())
    }

    pub fn can_lend(&self) -> bool {
        self.root().is_held()
    }

    /// Whether no load inside this one has borrowed it, or waits to.
    pub fn is_idle(&self) -> bool {
        self.to_lend.try_lock().is_ok()
    }

    /// Runs `load`. On a borrowed slot, it is cancelled with the slot's holder.
    pub async fn unless_recalled<F: Future>(self: Arc<Self>, load: F) -> Option<F::Output> {
        match self.loan {
            Some(_) => self.root().unless_needed(Box::pin(load)).await,
            None => Some(load.await),
        }
    }

    /// Gives this slot when the borrower's turn comes, or one of its own if that is free sooner.
    pub async fn lend(self: Arc<Self>, to: Borrower<'_>) -> Result<Self, Refusal> {
        let Borrower { slots, route, has_own_limit, origin_wait } = to;
        let borrow = async {
            let turn = self.to_lend.clone().lock_owned().await;
            if !self.can_lend() {
                // The lender has lost its slot meanwhile, so the borrower waits like any other load.
                return slots.take(route, SlotNeed::Wait, origin_wait).await.map(Self::new);
            }
            let own = match has_own_limit {
                true => slots.take(route, SlotNeed::LayerOnly, origin_wait).await,
                false => Ok(Slot::NONE),
            };
            match own {
                Ok(own) => Ok(Self { loan: Some((turn, self.clone())), ..Self::new(own) }),
                // Its siblings are what fills the layer's limit, so its turn will come.
                Err(_) if Arc::strong_count(&self.inside) > 1 => std::future::pending().await,
                Err(refusal) => Err(refusal),
            }
        };
        tokio::select! {
            biased;
            borrowed = borrow => borrowed,
            own = slots.take(route, SlotNeed::Sibling, Duration::MAX) => {
                Ok(Self { _around: Some(self.inside.clone()), ..Self::new(own?) })
            }
        }
    }
}
