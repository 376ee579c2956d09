//! An instance's start and end.

use std::time::Duration;

use levee_testkit::{Links, Mode, PATIENCE, Redis, eventually, within};
use levee_tests::site::{Backend, FROM_REDIS, LOADED, Rig, Site};
use tokio::runtime::{Builder, Handle, Runtime};
use tower_levee::{Cache, Connection};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn tasks_fall_to(count: usize) {
    eventually("the tasks end", async || Handle::current().metrics().num_alive_tasks() <= count)
        .await;
}

#[tokio::test]
async fn dropping_the_last_handle_ends_tasks_loads_leases_and_connections() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder.load_timeout(2 * PATIENCE)).await {
        rig.origin.set_mode(Mode::Answer);
        site.visit("/hot").await;
        rig.advance(55);
        rig.origin.set_mode(Mode::Hang);
        site.get("/hot").await;
        site.herd("/cold", 3).await.hang_up().await;
        eventually("both loads run", async || rig.origin.running() == 2).await;
        drop(site);
        rig.origin.idle().await;
    }
    tasks_fall_to(0).await;
    assert_eq!(rig.keys('l').await, [""; 0]);
    let clients = async || rig.redis.info("connected_clients").await.unwrap();
    eventually("only the test is connected", async || clients().await == "1").await;
}

#[tokio::test]
async fn dropping_the_last_handle_ends_the_attempts_to_reach_redis() {
    let rig = Rig::start().await;
    rig.redis.freeze();
    let absent = Redis::builder().reserve();
    for url in [rig.redis.url(), absent.url()] {
        let cache = Cache::builder("test").redis(url).build().unwrap();
        assert!(cache.invalidate_tag("a").await.is_err());
    }
    tasks_fall_to(0).await;
}

#[tokio::test]
async fn a_store_under_way_outlives_the_last_handle() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.get("/item").await;
    drop(site);
    eventually("it disconnects", async || proxy.connections(Links::All) == 0).await;
    assert_eq!(rig.site().await.get("/item").await.label(), FROM_REDIS);
}

#[test]
fn a_cache_built_outside_a_runtime_starts_with_its_first_request() {
    let runtime = runtime();
    let rig = runtime.block_on(Rig::start());
    let site = Site::new(rig.builder().build().unwrap(), &rig.origin);
    runtime.block_on(async {
        assert_eq!(site.visit("/item").await.label(), LOADED);
        assert_eq!(rig.site().await.get("/item").await.label(), FROM_REDIS);
    });
    drop(runtime);
    drop(site);
}

#[test]
fn a_cache_that_outlives_its_runtime_goes_on_as_one_that_was_shut_down() {
    let redis = Redis::builder().reserve();
    let builder = Cache::builder("test").redis(redis.url());
    let cache = runtime().block_on(async { builder.build().unwrap() });
    assert_eq!(cache.health().connection, Connection::Closed);
    runtime().block_on(async {
        assert_eq!(Site::new(cache.clone(), &Backend::default()).get("/a").await.label(), LOADED);
        within("shutdown ends", cache.shutdown(Duration::ZERO)).await.unwrap();
    });
}

#[tokio::test]
async fn a_short_job_builds_purges_and_exits() {
    let rig = Rig::start().await;
    rig.site().await.visit("/item?tags=a").await;
    let builder = rig.builder();
    let job = move || runtime().block_on(builder.build().unwrap().invalidate_tag("a"));
    tokio::task::spawn_blocking(job).await.unwrap().unwrap();
    assert!(!rig.site().await.has("/item?tags=a").await);
}
