//! Purges on a cluster of which the first announcement has been heard, and the second not yet.
//!
//! A load that begins between the two looks newer than the purge. But it may read another cached
//! value whose token is not unlinked yet, and then take a new token for its own entry. So nothing
//! with such a tag is stored.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::tag::Tag;

/// The sender of each purge of a tag, and when it began.
type Senders = SmallVec<[(u64, Instant); 1]>;

pub(super) struct Underway {
    purges: Mutex<HashMap<Tag, Senders>>,
    /// After this long its caller has been told that it failed.
    patience: Duration,
}

impl Underway {
    pub fn new(patience: Duration) -> Self {
        Self { purges: Mutex::default(), patience }
    }

    pub fn note(&self, sender: u64, tags: &[Tag], is_first: bool) {
        let mut purges = self.purges.lock();
        if purges.is_empty() && !is_first {
            return;
        }
        let now = Instant::now();
        for &tag in tags {
            let senders = purges.entry(tag).or_default();
            senders.retain(|&mut (other, _)| other != sender);
            senders.extend(is_first.then_some((sender, now)));
        }
        purges.retain(|_, senders| {
            senders.retain(|&mut (_, began)| now - began < self.patience);
            !senders.is_empty()
        });
    }

    pub fn names_any(&self, tags: &[Tag]) -> bool {
        let purges = self.purges.lock();
        tags.iter()
            .filter_map(|tag| purges.get(tag))
            .flatten()
            .any(|(_, began)| began.elapsed() < self.patience)
    }
}
