//! Telling the instances that wait for a lease how its load ended.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::names::{KeyName, key_name};
use crate::key::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Read it.
    Stored,
    /// Try the lease again.
    Failed,
    /// Do not queue for this key.
    Uncacheable,
    /// A purge overtook it, or Redis refused it. Load once, without the lease.
    NotStored,
    /// The old entry is gone, and the new one does not fit. Load once, without the lease.
    TooLarge,
}

impl Ending {
    const ALL: [Self; 5] =
        [Self::Stored, Self::Failed, Self::Uncacheable, Self::NotStored, Self::TooLarge];

    fn word(self) -> &'static str {
        match self {
            Self::Stored => "stored",
            Self::Failed => "failed",
            Self::Uncacheable => "uncacheable",
            Self::NotStored => "not-stored",
            Self::TooLarge => "too-large",
        }
    }

    /// `<key name in hex> <word>`
    pub(super) fn message(self, key: &Key) -> String {
        format!("{} {}", hex::encode(key_name(key)), self.word())
    }

    pub(super) fn parse(message: &[u8]) -> Option<(KeyName, Self)> {
        let (name, word) = str::from_utf8(message).ok()?.split_once(' ')?;
        Some((
            hex::FromHex::from_hex(name).ok()?,
            Self::ALL.into_iter().find(|ending| ending.word() == word)?,
        ))
    }
}

/// A key has one flight per instance, and so one waiter here.
#[derive(Default)]
pub(super) struct Wakes(Mutex<HashMap<KeyName, oneshot::Sender<Ending>>>);

pub(super) struct Wake<'a> {
    wakes: &'a Wakes,
    name: KeyName,
    ending: oneshot::Receiver<Ending>,
}

impl Wakes {
    pub fn listen(&self, key: &Key) -> Wake<'_> {
        let (sender, ending) = oneshot::channel();
        let name = key_name(key);
        self.0.lock().insert(name, sender);
        Wake { wakes: self, name, ending }
    }

    pub fn hear(&self, message: &[u8]) {
        if let Some((name, ending)) = Ending::parse(message)
            && let Some(waiter) = self.0.lock().remove(&name)
        {
            let _ = waiter.send(ending);
        }
    }
}

impl Wake<'_> {
    pub async fn ending(mut self) -> Option<Ending> {
        (&mut self.ending).await.ok()
    }
}

impl Drop for Wake<'_> {
    fn drop(&mut self) {
        self.wakes.0.lock().remove(&self.name);
    }
}
