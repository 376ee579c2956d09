//! Finding the entries of a URL or a key in both tiers, without changing either.
//!
//! Redis knows an entry only by the digest of its whole key, of which an operator gives a part. So
//! memory is searched, and Redis is asked for the keys found there, and for those that the subject
//! would have in requests like the others in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::merge::{MOST_NAMES, MOST_ROWS, merge_entries};
use super::overview::key_info;
use super::reports::EntryInfo;
use crate::instance::Parts;
use crate::invalidation::{Validity, Wanted};
use crate::model::{Entry, EntryMeta, Key, Tag};
use crate::runtime::Time;
use crate::telemetry::Subject;

/// How many entries in memory serve as examples of keys.
const MOST_EXAMPLES: usize = 4096;

/// Each read can bring a whole entry, and must leave requests their share of the link.
const READS_AT_ONCE: usize = 4;

/// An entry in one tier.
struct Sighting {
    key: Key,
    meta: EntryMeta,
    fresh_until: Time,
    memory_bytes: Option<u64>,
    redis_bytes: Option<u64>,
}

pub(crate) async fn inspect(parts: &Arc<Parts>, subject: Subject) -> Vec<EntryInfo> {
    let search = move |parts: &Parts| {
        let vocabularies = parts.config.telemetry.layers.vocabularies();
        let (mut copies, mut guesses) = (Vec::new(), BTreeMap::new());
        for (seen, entry) in parts.memory.entries().enumerate() {
            let key = entry.key().as_bytes();
            if seen < MOST_EXAMPLES && guesses.len() < MOST_ROWS {
                let alike = vocabularies.iter().flat_map(|it| it.keys_like(key, &subject));
                guesses.extend(alike.map(|key| (key.name(), key)));
            }
            if copies.len() < MOST_ROWS && vocabularies.iter().any(|it| it.is_for(key, &subject)) {
                copies.extend(usable(parts, entry));
            }
        }
        (copies, Vec::from_iter(guesses.into_values()))
    };
    let (copies, guesses) = off_the_runtime(parts, search).await;
    describe(parts, copies, guesses).await
}

/// The entry under `key`, and those in memory whose keys go on with `variant_mark`.
pub(crate) async fn inspect_exactly(
    parts: &Arc<Parts>,
    key: Key,
    variant_mark: Option<u8>,
) -> Vec<EntryInfo> {
    let mut copies =
        Vec::from_iter(parts.memory.get(key.as_bytes()).and_then(|it| usable(parts, it)));
    if let Some(mark) = variant_mark {
        let prefix = [key.as_bytes(), &[mark]].concat();
        let search = move |parts: &Parts| {
            let variants =
                parts.memory.entries().filter(|it| it.key().as_bytes().starts_with(&prefix));
            Vec::from_iter(variants.filter_map(|it| usable(parts, it)).take(MOST_ROWS))
        };
        copies.extend(off_the_runtime(parts, search).await);
    }
    describe(parts, copies, vec![key]).await
}

/// A search takes longer the more that memory holds, and no request or heartbeat may wait for it.
async fn off_the_runtime<T: Default + Send + 'static>(
    parts: &Arc<Parts>,
    search: impl FnOnce(&Parts) -> T + Send + 'static,
) -> T {
    let parts = parts.clone();
    tokio::task::spawn_blocking(move || search(&parts)).await.unwrap_or_default()
}

/// Memory keeps purged and expired entries until something displaces them.
fn usable(parts: &Parts, entry: Arc<Entry>) -> Option<Sighting> {
    let is_purged = entry.is_retired() || parts.ledger.has_purged(&entry);
    let sighting = Sighting {
        key: entry.key().clone(),
        meta: entry.meta(),
        fresh_until: entry.fresh_until(),
        memory_bytes: Some(entry.weight().into()),
        redis_bytes: None,
    };
    (!is_purged && parts.config.clock.now() < sighting.kept_until()).then_some(sighting)
}

async fn in_redis(parts: &Parts, key: Key) -> Option<Sighting> {
    let key = key.for_release(parts.config.release.as_deref());
    let wanted = Wanted { key: &key, copy: None, likely_tags: &[] };
    let session = parts.purges.usable_session()?;
    let (record, validity) = parts.validator.read(&session).one(&wanted).await.ok()?.record?;
    let mut fresh_until = record.meta.loaded_at + record.meta.lifetime.fresh;
    if let Validity::Expired(time) = validity {
        fresh_until = fresh_until.min(time);
    }
    let redis_bytes = Some(record.payload.len() as u64);
    let sighting =
        Sighting { key, meta: record.meta, fresh_until, memory_bytes: None, redis_bytes };
    (parts.config.clock.now() < sighting.kept_until()).then_some(sighting)
}

/// Adds what Redis has under the keys of `copies` and under `guesses`, and puts it all into words.
async fn describe(parts: &Arc<Parts>, copies: Vec<Sighting>, guesses: Vec<Key>) -> Vec<EntryInfo> {
    let keys = copies.iter().map(|copy| copy.key.clone()).chain(guesses);
    let keys: foldhash::HashSet<_> = keys.collect();
    parts.link.first_attempt().await;
    let reads = stream::iter(keys).map(|key| in_redis(parts, key)).buffer_unordered(READS_AT_ONCE);
    let shared: Vec<_> = reads.collect().await;
    let sightings = Vec::from_iter(copies.into_iter().chain(shared.into_iter().flatten()));
    if sightings.is_empty() {
        return Vec::new();
    }
    let put_into_words = move |parts: &Parts| {
        let tags = parts.config.telemetry.tag_names().by_digest();
        let unnamed = sightings.iter().flat_map(Sighting::tags).filter(|it| !tags.contains_key(it));
        let subjects = subjects_in_memory(parts, unnamed.collect());
        merge_entries(sightings.iter().map(|it| it.info(parts, &tags, &subjects)).collect())
    };
    off_the_runtime(parts, put_into_words).await
}

/// An entry has the key of each of its parts among its tags. This names those of them that are `wanted`.
fn subjects_in_memory(parts: &Parts, mut wanted: BTreeSet<Tag>) -> BTreeMap<Tag, String> {
    let (count, entries) = (wanted.len(), parts.memory.entries());
    let name = |entry: Arc<Entry>| {
        let key = key_info(parts, entry.key(), None);
        let layer = key.layer.map(|layer| layer + " ").unwrap_or_default();
        (entry.key().subject(), layer + &key.name)
    };
    entries.filter(|entry| wanted.remove(&entry.key().subject())).take(count).map(name).collect()
}

impl Sighting {
    fn tags(&self) -> impl Iterator<Item = Tag> {
        self.meta.tags.iter().copied().skip(self.key.implicit_tags().len())
    }

    fn kept_until(&self) -> Time {
        let lifetime = self.meta.lifetime;
        if self.fresh_until < self.meta.loaded_at + lifetime.fresh {
            // A soft purge leaves only the stale windows.
            return self.fresh_until + lifetime.stale_while_revalidate.max(lifetime.stale_if_error);
        }
        self.meta.loaded_at + lifetime.retention()
    }

    fn info(
        &self,
        parts: &Parts,
        tags: &BTreeMap<Tag, String>,
        subjects: &BTreeMap<Tag, String>,
    ) -> EntryInfo {
        let now = parts.config.clock.now();
        let named = |names: &BTreeMap<Tag, String>| {
            self.tags().filter_map(|tag| names.get(&tag)).take(MOST_NAMES).cloned().collect()
        };
        EntryInfo {
            key: key_info(parts, &self.key, None),
            load_id: format!("{:016x}", self.meta.id),
            release: parts.config.release.clone(),
            copies_in_memory: self.memory_bytes.is_some().into(),
            memory_bytes: self.memory_bytes,
            redis_bytes: self.redis_bytes,
            age: now - self.meta.loaded_at,
            fresh_for: self.fresh_until - now,
            kept_for: self.kept_until() - now,
            tag_count: self.tags().count(),
            tags: named(tags),
            made_from: named(subjects),
        }
    }
}
