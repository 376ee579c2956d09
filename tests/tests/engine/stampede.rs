//! A cold key costs the fleet one load.

use std::time::Duration;

use levee_testkit::{Command, eventually};
use levee_tests::site::{Backend, FROM_MEMORY, Herd, Rig, Site, version};
use tower_levee::Cache;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_requests_on_four_instances_cost_one_load() {
    let rig = Rig::start().await;
    let sites: [Site; 4] = rig.sites(rig.builder()).await;
    let load = rig.origin.hold_all();
    let herd = Herd::across(&sites, "/item", 250).await;
    load.reached().await;
    load.release();
    assert_eq!(herd.versions().await, [1]);
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn requests_that_arrive_as_a_load_ends_cost_no_second_one() {
    let rig = Rig::start().await;
    let sites: [Site; 4] = rig.sites(rig.builder()).await;
    for round in 1..=100 {
        assert_eq!(Herd::across(&sites, &format!("/{round}"), 5).await.versions().await, [1]);
        assert_eq!(rig.origin.calls(), round);
    }
}

#[tokio::test]
async fn without_redis_a_herd_costs_one_load() {
    let origin = Backend::default();
    let site = Site::new(Cache::builder("test").build().unwrap(), &origin);
    let load = origin.hold_all();
    let herd = site.herd("/item", 1000).await;
    load.release();
    assert_eq!(herd.versions().await, [1]);
    assert_eq!((origin.calls(), site.stats().total.collapsed), (1, 999));
}

#[tokio::test]
async fn a_load_that_outlasts_its_lease_keeps_it() {
    let rig = Rig::start().await;
    let lease = Duration::from_millis(1200);
    let sites: [Site; 4] = rig.sites(rig.builder().lease(lease)).await;
    rig.origin.set_delay(2 * lease);
    assert_eq!(Herd::across(&sites, "/item", 250).await.versions().await, [1]);
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test]
async fn a_leader_that_hangs_up_still_loads_for_the_fleet() {
    let rig = Rig::start().await;
    let sites: [Site; 4] = rig.sites(rig.builder()).await;
    let load = rig.origin.hold_all();
    let leader = sites[0].herd("/item", 1).await;
    load.reached().await;
    let herd = Herd::across(&sites, "/item", 250).await;
    leader.hang_up().await;
    load.release();
    assert_eq!(herd.versions().await, [1]);
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test]
async fn a_load_whose_callers_have_all_hung_up_is_stored() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        let load = rig.origin.hold_all();
        let herd = site.herd("/item", 3).await;
        load.reached().await;
        herd.hang_up().await;
        load.release();
        site.settled().await;
        assert_eq!(site.get("/item").await.label(), FROM_MEMORY);
    }
}

#[tokio::test]
async fn a_request_that_hangs_up_in_a_shared_read_strands_nobody() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    let read = proxy.hold_reply(|command| command.is("MGET"));
    let first = tokio::spawn(site.get("/item"));
    read.reached().await;
    let mut second = Box::pin(site.get("/item"));
    assert!(futures_util::poll!(&mut second).is_pending());
    first.abort();
    read.release();
    assert_eq!(version(&second.await), 1);
}

#[tokio::test]
async fn an_instance_asks_for_a_lease_once_for_all_its_requests() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    proxy.reset_record();
    let load = rig.origin.hold_all();
    let herd = site.herd("/item", 200).await;
    load.reached().await;
    assert_eq!(proxy.count(|command| command.is("EVALSHA") && asks_for_lease(command)), 1);
    assert_eq!(proxy.count(|command| command.is("MGET")), 3, "the herd's and its two barriers");
    load.release();
    assert_eq!(herd.versions().await, [1]);
}

#[tokio::test]
async fn a_waiter_whose_message_is_lost_still_finishes() {
    let rig = Rig::start().await;
    let (leader, (waiter, proxy)) = (rig.site().await, rig.proxied(rig.builder()).await);
    proxy.drop_messages(|message| message.mentions("stored"));
    let load = rig.origin.hold_all();
    let _leading = leader.herd("/item", 1).await;
    load.reached().await;
    let refused = proxy.hold_reply(asks_for_lease);
    let waiting = tokio::spawn(waiter.get("/item"));
    refused.reached().await;
    drop((refused, load));

    assert_eq!(version(&waiting.await.unwrap()), 1);
    eventually("the wake-up is lost", async || proxy.messages_dropped() == 1).await;
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test]
async fn an_entry_stored_between_a_read_and_the_lease_is_not_loaded_again() {
    let rig = Rig::start().await;
    let (first, (second, proxy)) = (rig.site().await, rig.proxied(rig.builder()).await);
    let asking = proxy.hold_command(asks_for_lease);
    let late = tokio::spawn(second.get("/item"));
    asking.reached().await;
    first.visit("/item").await;
    asking.release();
    assert_eq!(version(&late.await.unwrap()), 1);
    assert_eq!(rig.origin.calls(), 1);
}

/// Until a load ends, the only script with an entry among its keys.
pub fn asks_for_lease(command: &Command) -> bool {
    command.script_keys().first().is_some_and(|key| key.starts_with(b"levee:test:e"))
}
