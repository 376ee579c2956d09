//! The lease that lets one instance of the fleet load a key.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{oneshot, watch};

use super::format::Stamp;
use super::link::Link;
use super::scripts::{ACQUIRE, FINISH, RENEW, millis, nonce};
use super::state::{Fleet, State};
use super::wakes::Ending;
use crate::key::Key;
use crate::lifetime::jittered;
use crate::redis::Fault;

/// A waiter asks again after at most this long, in case the holder died or its message was lost.
const POLL: Duration = Duration::from_millis(200);

/// A lease that this instance holds. A task of its own renews it, so that a load which hogs its
/// thread keeps it. Dropping this releases it as failed.
pub(crate) struct Lease {
    token: Bytes,
    /// `None` says that the lease has been released already.
    ended: oneshot::Sender<Option<Ending>>,
}

/// What comes of asking for a lease.
pub(crate) enum Attempt {
    Taken(Lease),
    /// The entry is no longer the one that was seen.
    Changed,
    /// Another instance had it, and this is how that ended, if it has.
    Waited(Option<Ending>),
}

/// What must still be true in Redis for a load to be stored.
pub(crate) enum Fence {
    /// The lease is ours.
    Lease(Lease),
    /// Nobody has stored another entry since this one was seen.
    Unchanged(Stamp),
    None,
}

/// What to do to the entry when a load ends.
pub(super) enum Change {
    Set { value: Bytes, lifetime: Duration },
    Unlink,
    Keep,
}

impl Fleet {
    /// Takes the lease of `key`, or else waits a while for its holder.
    pub async fn try_lease(&self, link: &Link, key: &Key, seen: &Stamp) -> Result<Attempt, Fault> {
        // Listen first: the holder can finish right after Redis has refused us.
        let wake = self.wakes.listen(key);
        let token = Bytes::from(nonce());
        let args = [seen.0.clone(), token.clone(), millis(self.config.lease)];
        let reply = link.client.eval(&ACQUIRE, &link.entry_and_lease(key), &args).await?;
        Ok(match reply.into_integer()? {
            1 => Attempt::Taken(self.hold(key.clone(), token)),
            2 => Attempt::Changed,
            _ => {
                let woken =
                    tokio::time::timeout(jittered(POLL, 0.5, rand::random()), wake.ending());
                Attempt::Waited(woken.await.ok().flatten())
            }
        })
    }

    fn hold(&self, key: Key, token: Bytes) -> Lease {
        let (ended, ending) = oneshot::channel();
        let lease = Lease { token: token.clone(), ended };
        let (length, releasing, state) =
            (self.config.lease, self.releasing.clone(), self.state.subscribe());
        self.leases.spawn(async move {
            let ending = tokio::select! {
                biased;
                ending = ending => ending.unwrap_or(Some(Ending::Failed)),
                () = releasing.cancelled() => Some(Ending::Failed),
                () = renew(&state, &key, &token, length) => None,
            };
            if let Some(ending) = ending
                && let Some(link) = current_link(&state, POLL).await
            {
                let change = if matches!(ending, Ending::Uncacheable | Ending::TooLarge) {
                    Change::Unlink
                } else {
                    Change::Keep
                };
                let _ = link.finish(&key, ("lease", token), ending, change).await;
            }
        });
        lease
    }
}

impl Fence {
    /// Ends a load that stores nothing. If there is a lease, its waiters learn why.
    pub fn end(self, ending: Ending) {
        if let Self::Lease(lease) = self {
            let _ = lease.ended.send(Some(ending));
        }
    }

    /// Ends a load whose store has released the lease, or found it lost.
    pub(super) fn spent(self) {
        if let Self::Lease(lease) = self {
            let _ = lease.ended.send(None);
        }
    }

    pub(super) fn condition(&self) -> (&'static str, Bytes) {
        match self {
            Self::Lease(lease) => ("lease", lease.token.clone()),
            Self::Unchanged(stamp) => ("stamp", stamp.0.clone()),
            Self::None => ("none", Bytes::new()),
        }
    }
}

/// Ends when the lease is found to be lost.
async fn renew(state: &watch::Receiver<State>, key: &Key, token: &Bytes, length: Duration) {
    loop {
        tokio::time::sleep(length / 3).await;
        let Some(link) = current_link(state, length / 3).await else { continue };
        let (keys, args) = ([link.names.lease(key)], [token.clone(), millis(length)]);
        let renewed = link.client.eval(&RENEW, &keys, &args).await;
        if matches!(renewed.and_then(|reply| reply.into_integer()), Ok(0)) {
            return;
        }
    }
}

/// A lease outlives the connection that took it, if another is made within `wait`.
async fn current_link(state: &watch::Receiver<State>, wait: Duration) -> Option<Arc<Link>> {
    let mut state = state.clone();
    let is_settled = |state: &State| matches!(state, State::Up(_) | State::Closed);
    tokio::time::timeout(wait, state.wait_for(is_settled)).await.ok()?.ok()?.link()
}

impl Link {
    /// Returns whether the fence held.
    pub(super) async fn finish(
        &self,
        key: &Key,
        fence: (&'static str, Bytes),
        ending: Ending,
        change: Change,
    ) -> Result<bool, Fault> {
        let mut args = vec![
            fence.0.into(),
            fence.1,
            self.names.wake_channel.clone().into(),
            ending.message(key).into(),
        ];
        match change {
            Change::Set { value, lifetime } => args.extend(["set".into(), value, millis(lifetime)]),
            Change::Unlink => args.push("unlink".into()),
            Change::Keep => args.push("keep".into()),
        }
        Ok(self.client.eval(&FINISH, &self.entry_and_lease(key), &args).await?.into_integer()? == 1)
    }

    fn entry_and_lease(&self, key: &Key) -> [Bytes; 2] {
        [self.names.entry(key), self.names.lease(key)]
    }
}
