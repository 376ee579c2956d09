//! Health, the supervised connection, and shutting down.

use std::time::Duration;

use futures_util::future::join_all;
use levee_testkit::{Command, Links, Origin, PATIENCE, Proxy, Redis, eventually, within};
use levee_tests::fleet::{MINUTE, connected, patient};
use tower_levee::{Cache, CachePolicy, Clock, Connection};

use crate::{TAG, read};

async fn behind_proxy() -> (Redis, Proxy, Origin) {
    let redis = Redis::start().await;
    let proxy = Proxy::start(&redis).await;
    (redis, proxy, Origin::new())
}

async fn cut_off(cache: &Cache, proxy: &Proxy) {
    proxy.refuse();
    proxy.cut(Links::All);
    eventually("the breaker opens", async || cache.health().breaker_open).await;
}

#[tokio::test]
async fn health_follows_the_connection_the_breaker_and_the_queue() {
    assert!(Cache::builder("test").build().unwrap().health().is_healthy());
    let (_redis, proxy, _) = behind_proxy().await;
    let cache = patient(proxy.url()).build().unwrap();
    let state = || {
        let health = cache.health();
        (health.connection, health.bus_live, health.queued_invalidations, health.is_healthy())
    };
    assert_eq!(state(), (Connection::Connecting, false, 0, false));
    within("it connects", cache.ready()).await;
    assert_eq!(state(), (Connection::Connected, true, 0, true));

    cut_off(&cache, &proxy).await;
    assert!(cache.invalidate_tags(["a", "b"]).await.unwrap_err().is_queued());
    assert_eq!(state(), (Connection::Disconnected, false, 2, false));
    assert!(cache.health().cause.is_some());

    proxy.accept();
    within("it reconnects", cache.ready()).await;
    assert_eq!(state(), (Connection::Connected, true, 0, true));
    cache.shutdown(MINUTE).await.unwrap();
    assert_eq!(state(), (Connection::Closed, false, 0, false));
}

#[tokio::test]
async fn a_silent_bus_is_unhealthy_although_commands_work() {
    let (_redis, proxy, _) = behind_proxy().await;
    let cache = connected(Cache::builder("test").redis(proxy.url())).await;
    proxy.drop_messages(|_| true);
    eventually("the bus is found dead", async || !cache.health().bus_live).await;
    assert!(!cache.health().is_healthy());
    proxy.heal();
    eventually("it recovers", async || cache.health().is_healthy()).await;
}

#[tokio::test]
async fn an_instance_that_cannot_hear_the_bus_still_delivers_its_purges() {
    let (redis, proxy, origin) = behind_proxy().await;
    let other = connected(patient(redis.url()).memory_ttl(MINUTE)).await;
    read(&other, "key", &origin).await;
    other.settle().await;
    proxy.drop_messages(|_| true);
    let deaf = Cache::builder("test").redis(proxy.url()).build().unwrap();
    let _ = deaf.invalidate_tag(TAG).await;
    eventually("the purge arrives", async || other.get::<u64>("key").await.is_none()).await;
}

#[tokio::test]
async fn no_command_that_timed_out_is_sent_again() {
    let (redis, proxy, origin) = behind_proxy().await;
    let builder = patient(proxy.url()).redis_timeout(Duration::from_secs(1)).lease(MINUTE);
    let cache = connected(builder).await;
    let hold = origin.hold_next(1);
    let storing = tokio::spawn(read(&cache, "store", &origin));
    hold.reached().await;

    proxy.reset_record();
    proxy.black_hole(Links::All);
    hold.release();
    assert_eq!((read(&cache, "read", &origin).await, storing.await.unwrap()), (1, 1));
    eventually("it reconnects", async || cache.stats().connections > 1).await;
    cache.invalidate_tag("behind all that was queued").await.unwrap();

    let commands = proxy.commands();
    let reconnect = commands.iter().position(|command| command.is("CLIENT")).unwrap();
    let about_entries =
        |some: &[Command]| some.iter().filter(|command| command.mentions("levee:test:e1")).count();
    assert!(about_entries(&commands[..reconnect]) >= 2);
    assert_eq!(about_entries(&commands[reconnect..]), 0);
    assert!(redis.keys("levee:test:[est]*").await.is_empty());
}

#[tokio::test]
async fn commands_in_flight_are_bounded() {
    const BOUND: usize = 4096;
    let (redis, proxy, origin) = behind_proxy().await;
    let long = 10 * MINUTE;
    let builder = patient(proxy.url()).redis_timeout(long).lease(long).heartbeat(long);
    let cache = connected(builder.max_loads(2 * BOUND).load_timeout(long)).await;
    let hold = origin.hold_all();
    // Stores would meet the bound on bytes first. These loads only release their leases.
    let reads = join_all((0..BOUND + 100).map(|n| {
        let (cache, load, policy) = (cache.clone(), origin.call(), CachePolicy::new().no_store());
        tokio::spawn(async move { cache.get_or_load(n.to_string(), policy, || load).await })
    }));
    hold.reached_by(BOUND + 100).await;

    redis.freeze();
    proxy.reset_record();
    hold.release();
    reads.await;
    // A few heartbeats and probes may be among the commands in flight.
    let releases = || proxy.count(|command| command.mentions("levee:test:l1"));
    eventually("the releases begin", async || releases() >= BOUND - 10).await;
    drop(cache);
    eventually("all that was sent is read", async || proxy.connections(Links::All) == 0).await;
    assert!(releases() <= BOUND, "{}", releases());
}

#[tokio::test]
async fn a_connection_that_keeps_breaking_repeats_no_purge() {
    let ((redis, proxy, origin), clock) = (behind_proxy().await, Clock::new());
    let builder = patient(proxy.url()).heartbeat(Duration::from_millis(20));
    let cache = connected(builder.clock(clock.clone())).await;
    cache.clear().await.unwrap();
    for _ in 0..2 {
        read(&cache, "key", &origin).await;
        cache.settle().await;
        clock.advance(MINUTE * 2 / 3);
        proxy.reset_record();
        eventually("heartbeats pass", async || proxy.count(|c| c.mentions(":echo:")) > 2).await;
        cut_off(&cache, &proxy).await;
        clock.advance(2 * MINUTE);
        proxy.accept();
        within("it reconnects", cache.ready()).await;
        let namespace_token = redis.keys("levee:test:t:{0000000000*").await;
        assert_eq!(namespace_token.len(), 1);
    }
}

#[tokio::test]
async fn shutdown_lets_a_load_finish_and_store_and_closes_the_connections() {
    let (redis, proxy, origin) = behind_proxy().await;
    let cache = connected(patient(proxy.url())).await;
    let hold = origin.hold_next(1);
    let reading = tokio::spawn(read(&cache, "key", &origin));
    hold.reached().await;
    let (stopped, ()) = tokio::join!(cache.shutdown(PATIENCE), async { hold.release() });
    stopped.unwrap();
    assert_eq!(redis.keys("levee:test:e*").await.len(), 1);
    assert_eq!(reading.await.unwrap(), 1);
    eventually("the connections close", async || proxy.connections(Links::All) == 0).await;

    assert_eq!(read(&cache, "another", &origin).await, 1);
    assert!(!cache.invalidate_tag(TAG).await.unwrap_err().is_queued());
}

#[tokio::test]
async fn shutdown_releases_the_lease_of_a_load_that_outlasts_it() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let cache = connected(patient(redis.url()).lease(MINUTE)).await;
    let hold = origin.hold_next(1);
    let reading = tokio::spawn(read(&cache, "key", &origin));
    hold.reached().await;
    assert_eq!(redis.keys("levee:test:l*").await.len(), 1);
    cache.shutdown(Duration::from_secs(2)).await.unwrap();
    assert!(redis.keys("levee:test:l*").await.is_empty());
    hold.release();
    assert_eq!(reading.await.unwrap(), 1);
}

#[tokio::test]
async fn shutdown_sends_queued_invalidations_or_says_that_they_are_lost() {
    for is_back in [true, false] {
        let (redis, proxy, origin) = behind_proxy().await;
        let cache = connected(patient(proxy.url())).await;
        read(&cache, "key", &origin).await;
        cache.settle().await;
        cut_off(&cache, &proxy).await;
        cache.invalidate_tag(TAG).await.unwrap_err();
        if is_back {
            proxy.accept();
        }
        let deadline = if is_back { PATIENCE } else { Duration::from_millis(100) };
        assert_eq!(within("it stops", cache.shutdown(deadline)).await.is_ok(), is_back);
        let other = connected(patient(redis.url())).await;
        assert_eq!(other.get::<u64>("key").await.is_none(), is_back);
    }
}
