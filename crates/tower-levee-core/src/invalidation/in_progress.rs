//! Purges on a cluster of which the first announcement has been heard, and the second not yet.
//!
//! A load that begins between the two looks newer than the purge. But it may read another cached
//! value whose token is not removed yet, and then take a new token for its own entry. So nothing
//! with such a tag is stored.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::model::Tag;
use crate::remote::Announcement;
use crate::runtime::Time;

/// Each batch that is purging a tag, and the time by which it has ended or failed.
type Batches = SmallVec<[(u64, Time); 1]>;

#[derive(Default)]
pub(super) struct PurgesInProgress(Mutex<HashMap<Tag, Batches>>);

impl PurgesInProgress {
    /// A purge whose second announcement never comes is forgotten after `timeout`.
    pub fn note(&self, announcement: &Announcement, now: Time, timeout: Duration) {
        let mut purges = self.0.lock();
        if purges.is_empty() && !announcement.is_first {
            return;
        }
        for &tag in &announcement.tags {
            let batches = purges.entry(tag).or_default();
            batches.retain(|&mut (batch, _)| batch != announcement.batch);
            batches.extend(announcement.is_first.then_some((announcement.batch, now + timeout)));
        }
        purges.retain(|_, batches| {
            batches.retain(|&mut (_, deadline)| now < deadline);
            !batches.is_empty()
        });
    }

    pub fn has_any(&self, tags: &[Tag], now: Time) -> bool {
        let purges = self.0.lock();
        let mut batches = tags.iter().filter_map(|tag| purges.get(tag)).flatten();
        batches.any(|&(_, deadline)| now < deadline)
    }
}
