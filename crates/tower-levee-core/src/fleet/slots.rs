//! Keeping each command within one cluster slot.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::redis::{self, Fault};

/// Which keys one command may name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slots {
    /// Any: this is one server.
    Mixed,
    /// Those of one cluster slot.
    Apart,
}

impl Slots {
    /// Splits `items` into groups whose keys one command may name, runs `command` for all groups
    /// at once, and gives its results in the order of the items.
    pub async fn each<T, R, F>(
        self,
        items: Vec<T>,
        key: impl Fn(&T) -> Bytes,
        command: impl Fn(Vec<T>) -> F,
    ) -> Result<Vec<R>, Fault>
    where
        F: Future<Output = Result<Vec<R>, Fault>>,
    {
        if items.is_empty() {
            return Ok(Vec::new());
        } else if self == Self::Mixed {
            return command(items).await;
        }
        let mut groups = BTreeMap::<u16, (Vec<usize>, Vec<T>)>::new();
        for (place, item) in items.into_iter().enumerate() {
            groups.entry(redis::slot(&key(&item))).or_default().extend([(place, item)]);
        }
        let (places, commands): (Vec<_>, Vec<_>) =
            groups.into_values().map(|(places, group)| (places, command(group))).unzip();
        let results = try_join_all(commands).await?;
        let mut placed: Vec<_> =
            places.into_iter().flatten().zip(results.into_iter().flatten()).collect();
        placed.sort_unstable_by_key(|&(place, _)| place);
        Ok(placed.into_iter().map(|(_, result)| result).collect())
    }
}
