//! Every instance gets the same value. One that would come back from Redis as another is not shared.

use std::any::type_name;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use levee_testkit::{Logs, Origin};
use levee_tests::fleet::{MINUTE, settle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tower_levee::{BoxError, Codec, MessagePack, TypedCache};

use crate::support::{fleet, local, ok, pass, tagged};

const HOME: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

trait Value: Clone + Debug + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Debug + Send + Sync + Serialize + DeserializeOwned + 'static> Value for T {}

/// What two instances give over 15 seconds, and how many loads and warnings that takes.
async fn read<T: Value>(value: &T, codec: impl Codec<T> + Clone) -> (Vec<Arc<T>>, [usize; 2]) {
    let ((rig, caches), origin) = (fleet::<2>().await, Origin::with_value(value.clone()));
    let (logs, mut values) = (Logs::capture(), Vec::new());
    for _ in 0..4 {
        for cache in &caches {
            let (typed, load) = (TypedCache::with_codec(cache, "it", codec.clone()), origin.call());
            values.push(ok(typed.get_or_load("key", MINUTE, || load)).await.into_arc());
            settle(&caches).await;
        }
        pass(&rig, &caches, 5).await;
    }
    (values, [origin.calls(), logs.count(&format!("`{}` does not read back", type_name::<T>()))])
}

const SHARED: [usize; 2] = [1, 0];
const KEPT_LOCAL: [usize; 2] = [2, 1];

async fn assert_reads<T: Value + PartialEq>(value: T, expected: &T, counts: [usize; 2]) {
    let (values, found) = read(&value, MessagePack).await;
    assert!(values.iter().all(|it| **it == *expected), "{expected:?} became {values:?}");
    assert_eq!(found, counts, "the loads and warnings of {value:?}");
}

async fn assert_shared(value: impl Value + PartialEq) {
    assert_reads(value.clone(), &value, SHARED).await;
}

/// A process warns once for each type, so each call needs a type of its own.
async fn assert_kept_local(value: impl Value + PartialEq) {
    assert_reads(value.clone(), &value, KEPT_LOCAL).await;
}

/// Derives all that a value needs.
macro_rules! values {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*};
}

values! {
    struct Nested<T> { inner: T }
    struct Flat<T> { id: u8, #[serde(flatten)] rest: T }
    enum Variant<T> { Newtype(T), Tuple(u8, T), Struct { inner: T } }
    #[serde(tag = "kind")]
    enum Internal<T> { One(T), Empty }
    #[serde(tag = "kind", content = "is")]
    enum Adjacent<T> { One(T), Empty }
}

/// `value` alone, and inside each container that serde does not buffer.
async fn assert_kept_local_anywhere(value: impl Value + PartialEq) {
    let it = || value.clone();
    assert_kept_local(it()).await;
    assert_kept_local(Nested { inner: vec![it(), it()] }).await;
    assert_kept_local((1_u8, BTreeMap::from([(1_u8, Nested { inner: it() })]))).await;
    assert_kept_local(Some(Variant::Struct { inner: it() })).await;
    assert_kept_local(Adjacent::One(Variant::Tuple(1, it()))).await;
}

#[tokio::test]
async fn a_field_that_is_written_under_another_name_than_it_is_read_keeps_its_value() {
    values! {
        #[serde(rename_all(serialize = "camelCase"))]
        struct User { nick_name: Option<String> }
    }
    let user = User { nick_name: Some("ada".into()) };
    assert_kept_local_anywhere(user.clone()).await;
    assert_kept_local(Flat { id: 1, rest: user.clone() }).await;
    assert_kept_local(Internal::One(user)).await;
}

#[tokio::test]
async fn an_option_that_is_never_written_keeps_its_value() {
    values! {
        struct User { id: u8, #[serde(skip_serializing)] hash: Option<String> }
        enum Event { Login { id: u8, #[serde(skip_serializing, default)] token: u8 } }
    }
    assert_kept_local_anywhere(User { id: 1, hash: Some("x".into()) }).await;
    assert_kept_local(Event::Login { id: 1, token: 7 }).await;
}

/// serde buffers these, which hides the field. The instance that loads must then lose it too.
#[tokio::test]
async fn an_unwritten_field_under_flatten_or_an_internal_tag_is_the_same_on_all() {
    values! {
        struct User { name: u8, #[serde(skip_serializing)] hash: Option<u8> }
    }
    let user = |hash| User { name: 1, hash };
    let flat = |hash| Flat { id: 1, rest: user(hash) };
    assert_reads(flat(Some(7)), &flat(None), SHARED).await;
    assert_reads(Internal::One(user(Some(7))), &Internal::One(user(None)), SHARED).await;
}

#[tokio::test]
async fn some_none_stays_some_none() {
    assert_kept_local_anywhere(Some(None::<u8>)).await;
    assert_kept_local(Some(())).await;
    assert_kept_local(Some(json!(null))).await;
    assert_shared([Some(Some(1_u16)), None]).await;
}

#[tokio::test]
async fn an_untagged_enum_keeps_its_variant() {
    values! {
        #[serde(untagged)]
        enum Host { Address(IpAddr), Other(BTreeMap<String, Vec<u8>>) }
        #[serde(untagged)]
        enum Number { Small(u8), Large(u64) }
    }
    assert_kept_local_anywhere(Host::Address(HOME)).await;
    assert_kept_local(Number::Large(1)).await;
    assert_shared([Number::Small(1), Number::Large(1000)]).await;
}

#[tokio::test]
async fn with_redis_a_skipped_field_is_its_default_on_all() {
    values! {
        struct User { id: u8, #[serde(skip)] is_admin: bool }
    }
    let user = |is_admin| User { id: 1, is_admin };
    assert_reads(user(true), &user(false), SHARED).await;
    assert_reads(vec![Some(user(true))], &vec![Some(user(false))], SHARED).await;

    let (_rig, [cache]) = fleet().await;
    let rows = async move |_| Ok::<_, ()>([(1, user(true))]);
    assert!(!ok(cache.get_or_load_many([1], MINUTE, rows)).await[&1].is_admin);
    let load = async move || Ok::<_, ()>(user(true));
    assert!(!ok(cache.get_or_load_inline("inline", MINUTE, load)).await.is_admin);
    cache.set("set", MINUTE, user(true)).await.unwrap();
    assert!(!cache.get::<User>("set").await.unwrap().is_admin);
    assert!(ok(local().build().unwrap().get_or_load("alone", MINUTE, load)).await.is_admin);
}

#[tokio::test]
async fn a_value_that_never_decodes_is_one_load_an_instance_and_one_warning() {
    values! {
        struct List { #[serde(skip_serializing_if = "Vec::is_empty")] items: Vec<u8> }
    }
    assert_kept_local_anywhere(List { items: vec![] }).await;
    assert_kept_local(Flat { id: 1, rest: Nested { inner: HOME } }).await;
    assert_kept_local(Internal::One(Nested { inner: HOME })).await;

    let raw = RawValue::from_string("[1, 2]".into()).unwrap();
    let (values, counts) = read(&raw, MessagePack).await;
    assert!(values.iter().all(|value| value.get() == "[1, 2]"));
    assert_eq!(counts, KEPT_LOCAL);
}

#[tokio::test]
async fn setting_a_value_that_does_not_read_back_is_an_error_and_ends_the_old_one() {
    let (_rig, [cache, other]) = fleet().await;
    cache.set("key", MINUTE, Some(Some(1_i8))).await.unwrap();
    assert!(other.get::<Option<Option<i8>>>("key").await.is_some());
    let error = cache.set("key", MINUTE, Some(None::<i8>)).await.unwrap_err();
    assert!(error.to_string().contains("read-back"), "{error}");
    assert!(other.get::<Option<Option<i8>>>("key").await.is_none());
}

#[tokio::test]
async fn a_value_that_is_kept_local_still_goes_with_a_purge_on_another_instance() {
    let ((_rig, caches), origin) = (fleet::<2>().await, Origin::with_value(Some(None::<i16>)));
    for calls in [1, 2] {
        let (policy, load) = (tagged("tea"), origin.call());
        ok(caches[0].get_or_load("key", policy, || load)).await;
        settle(&caches).await;
        assert_eq!(origin.calls(), calls);
        caches[1].invalidate_tag("tea").await.unwrap();
    }
}

#[tokio::test]
async fn attributes_that_lose_nothing_are_shared() {
    values! {
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Strict { #[serde(alias = "nick", alias = "handle")] nick_name: Option<String> }
        struct Sparse {
            #[serde(default, skip_serializing_if = "Option::is_none", alias = "remark")]
            note: Option<u8>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            items: Vec<u8>,
        }
        enum Event { Login { #[serde(alias = "user")] id: u8 }, Logout }
    }
    let strict = Strict { nick_name: Some("ada".into()) };
    let sparse = Sparse { note: None, items: vec![] };
    assert_shared((strict, HOME, [Event::Login { id: 1 }, Event::Logout])).await;
    assert_shared(sparse.clone()).await;
    assert_shared([sparse.clone(), Sparse { note: Some(1), items: vec![1] }]).await;
    assert_shared(Flat { id: 1, rest: sparse.clone() }).await;
    assert_shared([Internal::One(sparse.clone()), Internal::Empty]).await;
    assert_shared([Adjacent::One(Variant::Newtype(sparse)), Adjacent::Empty]).await;
}

#[tokio::test]
async fn the_order_of_a_map_or_a_set_does_not_count() {
    let map = HashMap::<_, _>::from_iter((0..50_u32).map(|n| (format!("key {n}"), n)));
    let set = HashSet::<_>::from_iter(0..50_u64);
    assert_shared((map.clone(), HashMap::from([((1_u8, 2_u8), set)]))).await;
    assert_shared(Flat { id: 1, rest: map }).await;
}

#[tokio::test]
async fn json_and_odd_numbers_are_shared() {
    assert_shared(json!({"a": [1, -1, 0.5, u64::MAX, null, true], "b": {"c": ""}})).await;
    assert_shared((u128::MAX, i128::MIN, 'é', MINUTE, std::time::UNIX_EPOCH, ())).await;

    let floats = [f64::NAN, -0.0, f64::INFINITY];
    let (values, counts) = read(&(floats, f32::NAN), MessagePack).await;
    let bits = floats.map(f64::to_bits);
    assert!(values.iter().all(|it| it.0.map(f64::to_bits) == bits && it.1.is_nan()));
    assert_eq!(counts, SHARED);
}

/// Keeps only the whole part of a number, and refuses to read a negative one.
#[derive(Clone)]
struct Truncating {
    compares: bool,
}

impl<T: Copy + Into<f64> + From<u8>> Codec<Nested<T>> for Truncating {
    fn encode(&self, value: &Nested<T>) -> Result<Vec<u8>, BoxError> {
        Ok(value.inner.into().trunc().to_string().into())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Nested<T>, BoxError> {
        Ok(Nested { inner: str::from_utf8(bytes)?.parse::<u8>()?.into() })
    }

    fn reads_back(&self, value: &Nested<T>, copy: &Nested<T>) -> bool {
        !self.compares || value.inner.into() == copy.inner.into()
    }
}

#[tokio::test]
async fn a_custom_codec_gives_everybody_its_copy_unless_it_refuses_that() {
    async fn check<T>(inner: T, compares: bool, expected: f64, counts: [usize; 2])
    where
        T: Value + Copy + Into<f64> + From<u8>,
    {
        let (values, found) = read(&Nested { inner }, Truncating { compares }).await;
        assert!(values.iter().all(|value| value.inner.into() == expected), "{values:?}");
        assert_eq!(found, counts);
    }
    check(1.5_f64, false, 1.0, SHARED).await;
    check(1.5_f32, true, 1.5, KEPT_LOCAL).await;
    check(-1_i32, false, -1.0, KEPT_LOCAL).await;
}

#[tokio::test]
async fn a_unit_variant_of_an_adjacently_tagged_enum_is_shared() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "detail")]
    enum Stock {
        SoldOut,
        Left(u32),
    }
    assert_shared(Stock::SoldOut).await;
}
