//! A table that is queried by many ids at once, and remembers each query.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use levee_testkit::{Origin, OriginError};
use tower_levee::{Cache, CachePolicy, Cached};

use crate::support::{Read, tagged};

/// No row has this id, or a higher one.
pub const MISSING: u32 = 1_000_000;

/// An id, and the origin's version when it was read.
pub type Row = (u32, u64);
pub type Rows = HashMap<u32, Cached<Row>>;

#[derive(Clone, Default)]
pub struct Table {
    origin: Origin,
    queries: Arc<Mutex<Vec<Vec<u32>>>>,
}

impl Table {
    pub async fn query(self, ids: Vec<u32>) -> Result<Vec<(u32, Row)>, OriginError> {
        self.queries.lock().unwrap().push(sorted(ids.clone()));
        let version = self.origin.call().await?;
        Ok(ids.into_iter().filter(|&id| id < MISSING).map(|id| (id, (id, version))).collect())
    }

    /// Reads rows that live for a minute, and are tagged `rows` and `row:{id}`.
    pub fn read(&self, cache: &Cache, ids: impl IntoIterator<Item = u32>) -> Read<Rows> {
        self.read_with(cache, ids, tagged("rows"))
    }

    /// Reads rows with this policy, and the tag `row:{id}`.
    pub fn read_with(
        &self,
        cache: &Cache,
        ids: impl IntoIterator<Item = u32>,
        policy: CachePolicy,
    ) -> Read<Rows> {
        let (cache, table, ids) = (cache.clone(), self.clone(), Vec::from_iter(ids));
        let policy = move |id: &u32, _: Option<&Row>| policy.clone().tag(format!("row:{id}"));
        async move { cache.get_or_load_many_with(ids, policy, |ids| table.query(ids)).await }
            .boxed()
    }

    /// The ids of each query since this was last called.
    pub fn take_queries(&self) -> Vec<Vec<u32>> {
        std::mem::take(&mut self.queries.lock().unwrap())
    }
}

impl Deref for Table {
    type Target = Origin;

    fn deref(&self) -> &Origin {
        &self.origin
    }
}

pub fn sorted(ids: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    ids
}

/// Checks that these are the rows of exactly these ids, and gives their distinct versions.
#[track_caller]
pub fn versions(rows: &Rows, ids: impl IntoIterator<Item = u32>) -> Vec<u64> {
    assert_eq!(sorted(rows.keys().copied()), sorted(ids));
    assert!(rows.iter().all(|(&id, row)| row.0 == id), "a row is under another's id");
    rows.values().map(|row| row.1).collect::<BTreeSet<_>>().into_iter().collect()
}
