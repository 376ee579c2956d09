//! Adding up what several windows, layers or members have found, within the bounds of one answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::reports::{EntryInfo, KeyCount, Top, Uncached};

/// The longest list of keys, entries or reasons.
pub(super) const MOST_ROWS: usize = 100;

/// The longest list of tags, parts or inputs in one of those.
pub(super) const MOST_NAMES: usize = 32;

/// Folds the rows with one `identity` into the first of them, and keeps those of the lowest `rank`.
fn merge<T, I: Ord, R: Ord>(
    rows: impl IntoIterator<Item = T>,
    identity: impl Fn(&T) -> I,
    add: impl Fn(&mut T, T),
    rank: impl Fn(&T) -> R,
) -> Vec<T> {
    let mut merged = BTreeMap::new();
    for row in rows {
        match merged.get_mut(&identity(&row)) {
            Some(sum) => add(sum, row),
            None => _ = merged.insert(identity(&row), row),
        }
    }
    let mut rows = Vec::from_iter(merged.into_values());
    rows.sort_by_cached_key(rank);
    rows.truncate(MOST_ROWS);
    rows
}

pub(super) fn merge_keys(keys: Vec<KeyCount>) -> Vec<KeyCount> {
    merge(
        keys,
        |row| (row.key.id.clone(), row.key.layer.clone()),
        |sum, row| sum.count = sum.count.saturating_add(row.count),
        |row| (Reverse(row.count), row.key.layer.clone(), row.key.name.clone()),
    )
}

pub(crate) fn merge_top(tops: Vec<Top>) -> Top {
    let (hot, missed): (Vec<_>, Vec<_>) =
        tops.into_iter().map(|top| (top.hottest, top.most_missed)).unzip();
    Top { hottest: merge_keys(hot.concat()), most_missed: merge_keys(missed.concat()) }
}

pub(crate) fn merge_uncached(rows: Vec<Uncached>) -> Vec<Uncached> {
    merge(
        rows,
        |row| [&row.layer, &row.route, &row.reason].map(String::clone),
        |sum, row| sum.count = sum.count.saturating_add(row.count),
        |row| Reverse(row.count),
    )
}

pub(crate) fn merge_entries(entries: Vec<EntryInfo>) -> Vec<EntryInfo> {
    let add = |sum: &mut EntryInfo, entry: EntryInfo| {
        sum.copies_in_memory = sum.copies_in_memory.saturating_add(entry.copies_in_memory);
        sum.memory_bytes = sum.memory_bytes.or(entry.memory_bytes);
        sum.redis_bytes = sum.redis_bytes.or(entry.redis_bytes);
        for (ours, theirs) in [(&mut sum.tags, entry.tags), (&mut sum.made_from, entry.made_from)] {
            *ours = ours.union(&theirs).take(MOST_NAMES).cloned().collect();
        }
    };
    merge(
        entries,
        |entry| (entry.key.id.clone(), entry.load_id.clone()),
        add,
        |entry| (entry.key.name.clone(), entry.key.inputs.clone(), entry.age),
    )
}
