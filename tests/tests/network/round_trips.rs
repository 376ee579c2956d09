//! How often a request has to wait for Redis.

use std::convert::Infallible;
use std::time::Duration;

use levee_testkit::{Command, Proxy, Redis, eventually};
use levee_tests::fleet::{MINUTE, connected, patient};
use tower_levee::{Cache, CachePolicy};

/// Long enough for a pipeline to be sent whole on a busy machine.
const LATENCY: Duration = Duration::from_millis(150);

/// An instance behind a slow link, whose scripts Redis knows, and one beside Redis.
async fn start() -> (Redis, Proxy, Cache, Cache) {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    let quiet =
        |url| connected(patient(url).memory_ttl(10 * MINUTE).heartbeat(MINUTE).lease(MINUTE));
    let (far, near) = (quiet(proxy.url()).await, quiet(redis.url()).await);
    batch(&near, 1000..1010).await;
    proxy.set_latency(LATENCY);
    proxy.reset_record();
    (redis, proxy, far, near)
}

async fn batch(cache: &Cache, ids: std::ops::Range<u32>) {
    let policy = |id: &u32, _: Option<&u32>| CachePolicy::from(MINUTE).tag(format!("row:{id}"));
    let load = async |ids: Vec<u32>| Ok::<_, Infallible>(ids.into_iter().map(|id| (id, id)));
    let found = cache.get_or_load_many_with(ids.clone(), policy, load).await.unwrap();
    assert!(ids.into_iter().all(|id| *found[&id] == id));
    cache.settle().await;
}

#[tokio::test]
async fn a_miss_takes_three_round_trips_and_three_commands() {
    let (_redis, proxy, far, near) = start().await;
    let policy = CachePolicy::from(MINUTE).tags(["a", "b"]);
    far.get_or_load("key", policy, async || Ok::<_, Infallible>(7_u32)).await.unwrap();
    far.settle().await;
    assert_eq!((proxy.round_trips(|_| true), proxy.count(|_| true)), (3, 3));
    assert_eq!(near.get::<u32>("key").await.as_deref(), Some(&7));
}

#[tokio::test]
async fn where_misses_are_common_the_read_and_the_lease_take_one_round_trip() {
    let (_redis, proxy, far, near) = start().await;
    let get = async |cache: &Cache, key: u32, value: u32| {
        proxy.reset_record();
        let found = cache
            .get_or_load(format!("single {key}"), MINUTE, async move || Ok::<_, Infallible>(value))
            .await;
        cache.settle().await;
        *found.unwrap()
    };
    batch(&far, 1..101).await;
    assert_eq!((get(&far, 1, 7).await, proxy.round_trips(|_| true)), (7, 2));
    assert_eq!(get(&near, 1, 0).await, 7);

    get(&near, 2, 8).await;
    assert_eq!((get(&far, 2, 0).await, proxy.round_trips(|_| true)), (8, 1));
    assert_eq!(far.stats().total.redis_hits, 1);
}

#[tokio::test]
async fn a_hundred_cold_keys_take_three_round_trips() {
    let (_redis, proxy, far, near) = start().await;
    batch(&far, 1..101).await;
    assert_eq!(proxy.round_trips(|_| true), 3);
    batch(&near, 1..101).await;
    assert_eq!(near.stats().total.redis_hits, 100);
}

#[tokio::test]
async fn a_hundred_tagged_keys_that_redis_has_take_one_command() {
    let (_redis, proxy, far, near) = start().await;
    batch(&near, 1..101).await;
    batch(&far, 1..101).await;
    assert_eq!((proxy.count(|_| true), far.stats().total.redis_hits), (1, 100));
}

#[tokio::test]
async fn so_they_do_for_a_part_and_a_small_batch_while_their_load_holds_its_slot() {
    let (_redis, proxy, far, _near) = start().await;
    batch(&far, 1..101).await;
    let page = async || {
        let is_read_or_lease = |command: &Command| command.is("MGET") || command.mentions(":l1:");
        let trips = async || Ok::<_, Infallible>(proxy.round_trips(is_read_or_lease));
        proxy.reset_record();
        let alone = far.get_or_load_inline("part", MINUTE, trips).await.unwrap();
        Ok::<_, Infallible>(*alone)
    };
    assert_eq!(*far.get_or_load_inline("page", MINUTE, page).await.unwrap(), 1);
    far.settle().await;
    proxy.reset_record();
    batch(&far, 200..204).await;
    assert_eq!(proxy.round_trips(|_| true), 2);
}

#[tokio::test]
async fn a_wrong_guess_leaves_no_lease_behind() {
    let (redis, proxy, far, near) = start().await;
    let get = async |cache: &Cache, value: u32| {
        *cache.get_or_load("key", MINUTE, async move || Ok::<_, Infallible>(value)).await.unwrap()
    };
    let entries = async || redis.keys("*:e1:*").await;
    let others = entries().await;
    get(&near, 1).await;
    near.settle().await;
    let entry = entries().await.into_iter().find(|name| !others.contains(name)).unwrap();
    batch(&far, 1..101).await;

    // The entry arrives after Redis has granted the lease, and before the read.
    redis.command(&["RENAME", &entry, "aside"]).await;
    let read = proxy.hold_command(|command| command.is("MGET"));
    let store = async {
        read.reached().await;
        eventually("the lease is granted", async || redis.keys("*:l1:*").await.len() == 1).await;
        redis.command(&["RENAME", "aside", &entry]).await;
        read.release();
    };
    assert_eq!(tokio::join!(get(&far, 2), store).0, 1);
    let is_free = async || redis.keys("*:l1:*").await.is_empty();
    eventually("the lease is released", is_free).await;
}

#[tokio::test]
async fn a_hit_with_known_tags_takes_one_round_trip_and_a_purged_key_three() {
    let (_redis, proxy, far, _near) = start().await;
    let trips = async |id: u32| {
        proxy.reset_record();
        let policy = CachePolicy::from(MINUTE).tag(format!("row:{id}"));
        let load = async move || Ok::<_, Infallible>(id);
        assert_eq!(*far.get_or_load(id.to_string(), policy, load).await.unwrap(), id);
        far.settle().await;
        proxy.round_trips(|_| true)
    };
    // The second time, misses are common.
    for first in [1000, 1005] {
        assert_eq!(trips(first).await, 1);
        proxy.reset_record();
        batch(&far, first + 1..first + 4).await;
        assert_eq!(proxy.round_trips(|_| true), 1);

        far.invalidate_key((first + 4).to_string()).await.unwrap();
        assert_eq!(trips(first + 4).await, 3);
        batch(&far, 1..101).await;
    }
}
