//! An entry that another version of its type has stored is a miss.

use std::any::type_name_of_val;
use std::collections::BTreeMap;

use levee_tests::fleet::{MINUTE, settle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower_levee::Cache;

use crate::support::{fleet, ok};

/// Whether the second instance reads what the first has stored. If not, it must load its own.
async fn is_read<Old, New>(caches: &[Cache; 2], old: Old, new: New) -> bool
where
    Old: Serialize + DeserializeOwned + Send + Sync + 'static,
    New: Serialize + DeserializeOwned + Send + Sync + Clone + PartialEq + 'static,
{
    assert_eq!(type_name_of_val(&old), type_name_of_val(&new));
    caches[0].set("key", MINUTE, old).await.unwrap();
    let is_read = caches[1].get::<New>("key").await.is_some();
    let loaded = new.clone();
    assert!(*ok(caches[1].get_or_load("key", MINUTE, async || Ok::<_, ()>(loaded))).await == new);
    settle(caches).await;
    is_read
}

/// A value of a struct `Item` with these fields. Those in one function all have the same type name.
macro_rules! item {
    ($($(#[$attribute:meta])* $field:ident: $kind:ty = $value:expr),*) => {{
        #[derive(Clone, PartialEq, Serialize, Deserialize)]
        struct Item { $($(#[$attribute])* $field: $kind),* }
        Item { $($field: $value),* }
    }};
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Flat<T> {
    #[serde(flatten)]
    rest: T,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal<T> {
    One(T),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    One(T),
}

#[tokio::test]
async fn a_new_optional_or_defaulted_field_makes_a_miss() {
    let (_rig, caches) = fleet().await;
    let old = item!(id: u8 = 1);
    assert!(!is_read(&caches, old.clone(), item!(id: u8 = 1, note: Option<u8> = Some(2))).await);
    assert!(!is_read(&caches, old.clone(), item!(id: u8 = 1, #[serde(default)] n: u8 = 2)).await);
    let sparse = item!(
        id: u8 = 1,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<u8> = Some(2)
    );
    assert!(!is_read(&caches, old, sparse).await);
}

#[tokio::test]
async fn a_new_field_makes_a_miss_however_deep_it_is() {
    let (_rig, caches) = fleet().await;
    let (old, new) = (item!(id: u8 = 1), item!(id: u8 = 1, note: Option<u8> = Some(2)));
    macro_rules! assert_missed_in {
        ($($wrap:expr),*) => {$(
            let is_hit = is_read(&caches, $wrap(old.clone()), $wrap(new.clone())).await;
            assert!(!is_hit, "{}", stringify!($wrap));
        )*};
    }
    assert_missed_in!(
        Some,
        Ok::<_, ()>,
        Internal::One,
        Untagged::One,
        |rest| Flat { rest },
        |it| vec![(1_u8, Box::new(it))],
        |it| BTreeMap::from([(1_u8, it)])
    );
}

#[tokio::test]
async fn a_field_that_is_lost_renamed_or_of_another_kind_makes_a_miss() {
    let (_rig, caches) = fleet().await;
    let old = item!(id: u8 = 1, note: Option<u8> = Some(2));
    assert!(!is_read(&caches, old.clone(), item!(id: u8 = 1)).await);
    assert!(!is_read(&caches, old.clone(), item!(id: u8 = 1, text: Option<u8> = Some(2))).await);
    assert!(!is_read(&caches, old.clone(), item!(id: f64 = 1.5, note: Option<u8> = None)).await);
    assert!(!is_read(&caches, old, item!(id: bool = true, note: Option<u8> = None)).await);
}

#[tokio::test]
async fn the_same_fields_in_another_order_or_with_an_alias_are_read() {
    let (_rig, caches) = fleet().await;
    let old = item!(width: u8 = 1, height: u8 = 2);
    assert!(is_read(&caches, old.clone(), item!(height: u8 = 2, width: u8 = 1)).await);
    assert!(
        is_read(&caches, old, item!(#[serde(alias = "w")] width: u8 = 1, height: u8 = 2)).await
    );
}

#[tokio::test]
async fn during_a_deploy_each_version_gets_its_own_rows_from_a_batch() {
    let (rig, caches) = fleet::<2>().await;
    let (old, new) = (item!(id: u8 = 1), item!(id: u8 = 1, note: Option<u8> = Some(2)));
    for _ in 0..4 {
        let (old, new) = (old.clone(), new.clone());
        let load = async move |_| Ok::<_, ()>([(1, old.clone()), (2, old)]);
        assert_eq!(ok(caches[0].get_or_load_many([1, 2], MINUTE, load)).await.len(), 2);
        settle(&caches).await;
        let load = async move |_| Ok::<_, ()>([(1, new.clone()), (2, new)]);
        assert_eq!(ok(caches[1].get_or_load_many([1, 2], MINUTE, load)).await[&2].note, Some(2));
        settle(&caches).await;
        // Long enough for the next hits to visit Redis.
        rig.advance(7);
        settle(&caches).await;
    }
    assert_eq!(caches.each_ref().map(|cache| cache.stats().total.loads), [2, 2]);
}
