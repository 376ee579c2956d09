//! Joins the loads of a batch's keys into one call of the origin.
//!
//! Each key goes its own way through the flight and the lease. A key that may be loaded here then
//! waits until every other key has either come as far, or is known to be somebody else's to load.
//! It never waits for such a load, so overlapping batches cannot hold each other up. A key that comes
//! back during the call waits for the next one, without its flight and its lease.
#![allow(missing_debug_implementations, reason = "users never meet these types")]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{self, OnceCell, OwnedRwLockWriteGuard, RwLock, watch};

use super::contract::Refusal;
use super::loan::SharedSlot;
use super::slots::SlotNeed;
use super::stages::Launch;
use crate::model::{AnyValue, Key};

/// When another's load gives nothing, its keys come back one by one. This waits for the rest.
const LINGER: Duration = Duration::from_millis(5);

/// One key's place in a batch. Clones are the same place.
#[derive(Clone)]
pub(crate) struct Seat(Arc<Place>);

struct Place {
    batch: Arc<Batch>,
    index: usize,
    is_decided: AtomicBool,
}

struct Batch {
    /// How many keys may still join the first call.
    undecided: watch::Sender<usize>,
    next_call: Mutex<Option<Arc<Gathering>>>,
    /// Written for the length of a call, and says whether there has been one. Keys that wait for a
    /// call's end only read it, so that none of them is taken for a call.
    calling: Arc<RwLock<bool>>,
    /// Inside another load, the slot that all keys share.
    nested_slot: sync::Mutex<Result<Weak<SharedSlot>, Refusal>>,
}

#[derive(Default)]
struct Gathering {
    members: Mutex<Vec<(usize, Key, SlotNeed)>>,
    launch: OnceCell<Result<Launch, Refusal>>,
}

/// One call of the origin for several keys of a batch.
pub struct BatchCall {
    /// The places of its keys in the batch.
    indexes: Vec<usize>,
    is_made: AtomicBool,
    result: OnceCell<Option<AnyValue>>,
    _calling: Option<OwnedRwLockWriteGuard<bool>>,
}

impl Seat {
    /// The seats of a new batch, for the keys at these `indexes`.
    pub fn all(indexes: Vec<usize>) -> impl Iterator<Item = Self> {
        let batch = Arc::new(Batch {
            undecided: watch::Sender::new(indexes.len()),
            next_call: Mutex::default(),
            calling: Arc::default(),
            nested_slot: sync::Mutex::new(Ok(Weak::new())),
        });
        let place = move |index| Place { batch: batch.clone(), index, is_decided: false.into() };
        indexes.into_iter().map(place).map(Arc::new).map(Self)
    }

    /// Lets the others go ahead without this key, which waits for another's load.
    pub fn stand_aside(&self) {
        self.0.decide();
    }

    /// Waits until this key can join a call.
    pub async fn wait_for_call(&self) {
        let batch = &self.0.batch;
        if batch.next_call.lock().is_none() {
            drop(batch.calling.read().await);
        }
    }

    /// Joins the next call. One of its keys runs `launch` for all, with the most urgent of their needs.
    /// `None` while an earlier call is under way, whose loader may be waiting for this very key.
    pub async fn gather<F: Future<Output = Result<Launch, Refusal>>>(
        &self,
        key: &Key,
        need: SlotNeed,
        launch: impl FnOnce(Vec<Key>, SlotNeed) -> F,
    ) -> Option<Result<Launch, Refusal>> {
        let Place { batch, index, .. } = &*self.0;
        let gathering = {
            let mut next_call = batch.next_call.lock();
            if next_call.is_none() && batch.calling.try_read().is_err() {
                return None;
            }
            let gathering = next_call.get_or_insert_default();
            gathering.members.lock().push((*index, key.clone(), need));
            gathering.clone()
        };
        self.0.decide();
        let launch_all = async || {
            let _ = batch.undecided.subscribe().wait_for(|&undecided| undecided == 0).await;
            let mut calling = batch.calling.clone().write_owned().await;
            if std::mem::replace(&mut *calling, true) {
                tokio::time::sleep(LINGER).await;
            }
            batch.next_call.lock().take_if(|next| Arc::ptr_eq(next, &gathering));
            let mut members = gathering.members.lock().clone();
            members.sort_unstable_by_key(|&(index, ..)| index);
            let need = members.iter().fold(need, |most, &(.., need)| most.min(need));
            let (indexes, keys) = members.into_iter().map(|(index, key, _)| (index, key)).unzip();
            let call = BatchCall { _calling: Some(calling), ..BatchCall::new(indexes) };
            Ok(Launch { call: Some(Arc::new(call)), ..launch(keys, need).await? })
        };
        Some(gathering.launch.get_or_init(launch_all).await.clone())
    }

    /// The slot that another key of the batch holds, or else the one that `take` gives.
    pub async fn share_slot(
        &self,
        take: impl Future<Output = Result<Arc<SharedSlot>, Refusal>>,
    ) -> Result<Arc<SharedSlot>, Refusal> {
        let mut shared = self.0.batch.nested_slot.lock().await;
        if let Some(slot) = shared.clone()?.upgrade() {
            return Ok(slot);
        }
        let slot = take.await;
        *shared = slot.as_ref().map(Arc::downgrade).map_err(Refusal::clone);
        slot
    }
}

impl Place {
    fn decide(&self) {
        if !self.is_decided.swap(true, Relaxed) {
            self.batch.undecided.send_if_modified(|undecided| {
                *undecided -= 1;
                *undecided == 0
            });
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.decide();
    }
}

impl BatchCall {
    pub(crate) fn new(indexes: Vec<usize>) -> Self {
        Self { indexes, is_made: false.into(), result: OnceCell::new(), _calling: None }
    }

    /// The first key to come here makes the `call`, and all get its result. `None` if that key's load
    /// was cancelled.
    pub(crate) async fn make<F: Future<Output = AnyValue>>(
        &self,
        call: impl FnOnce(&[usize]) -> F,
    ) -> Option<AnyValue> {
        let make_once = async || match self.is_made.swap(true, Relaxed) {
            false => Some(call(&self.indexes).await),
            true => None,
        };
        self.result.get_or_init(make_once).await.clone()
    }
}
