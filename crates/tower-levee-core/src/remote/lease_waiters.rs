//! The flights that wait for another instance's lease.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::message::Outcome;
use crate::model::KeyName;

/// A key has one flight on an instance, and so at most one waiter here.
#[derive(Default)]
pub(crate) struct LeaseWaiters(Mutex<HashMap<KeyName, oneshot::Sender<Outcome>>>);

pub(crate) struct LeaseWaiter<'a> {
    all: &'a LeaseWaiters,
    key: KeyName,
    outcome: oneshot::Receiver<Outcome>,
}

impl LeaseWaiters {
    pub fn listen(&self, key: KeyName) -> LeaseWaiter<'_> {
        let (sender, outcome) = oneshot::channel();
        self.0.lock().insert(key, sender);
        LeaseWaiter { all: self, key, outcome }
    }

    pub fn wake(&self, key: KeyName, outcome: Outcome) {
        if let Some(waiter) = self.0.lock().remove(&key) {
            let _ = waiter.send(outcome);
        }
    }
}

impl LeaseWaiter<'_> {
    pub async fn outcome(mut self) -> Option<Outcome> {
        (&mut self.outcome).await.ok()
    }
}

impl Drop for LeaseWaiter<'_> {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
