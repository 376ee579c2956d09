//! The bus vouches for an entry in Redis that no announcement has named since it was stored. Such a read
//! needs none of its tags' tokens.

use std::time::Duration;

use levee_testkit::{Command, Proxy, Restriction};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{MINUTE, connected, patient};
use levee_tests::site::{Backend, FROM_REDIS, LOADED, Rig, Site, version};

use crate::stage::{COUNTER, LOG};
use crate::{SPARED, TAGGED, on_both_topologies};

on_both_topologies! {
    a_purge_that_the_reader_has_not_heard_of_holds,
}

/// Long enough for commands that are sent together to be in flight together.
const LATENCY: Duration = Duration::from_millis(100);

/// An instance with no heartbeat during the test.
async fn site(url: String, origin: &Backend) -> Site {
    Site::new(connected(patient(url).memory_ttl(10 * MINUTE).heartbeat(MINUTE)).await, origin)
}

async fn proxied(redis: &Deployment, origin: &Backend) -> (Site, Proxy) {
    let proxy = redis.proxy().await;
    (site(proxy.url(), origin).await, proxy)
}

fn is_read(command: &Command) -> bool {
    command.is("MGET")
}

/// Asserts that Redis answers, and gives the round trips that this took.
async fn round_trips((reader, proxy): &(Site, Proxy), uri: &str) -> usize {
    proxy.set_latency(LATENCY);
    proxy.reset_record();
    assert_eq!(reader.get(uri).await.label(), FROM_REDIS);
    proxy.set_latency(Duration::ZERO);
    proxy.round_trips(is_read)
}

/// Has the reader find enough entries in Redis to stop asking for tokens.
async fn warm_up(writer: &Site, reader: &Site) {
    for id in 0..32 {
        writer.visit(&format!("/warm/{id}")).await;
        assert_eq!(reader.get(&format!("/warm/{id}")).await.label(), FROM_REDIS);
    }
}

#[tokio::test]
async fn a_tagged_hit_takes_one_round_trip_among_other_purges() {
    let (redis, origin) = (Deployment::start(Topology::Standalone).await, Backend::default());
    let (writer, reader) = (site(redis.url(), &origin).await, proxied(&redis, &origin).await);
    for uri in [TAGGED, SPARED] {
        writer.visit(uri).await;
    }
    writer.invalidate_tag("a").await.unwrap();
    assert_eq!(writer.visit(TAGGED).await.label(), LOADED);
    writer.expire_tag("unrelated").await.unwrap();
    for uri in [TAGGED, SPARED] {
        assert_eq!(round_trips(&reader, uri).await, 1, "{uri}");
    }
}

async fn a_purge_that_the_reader_has_not_heard_of_holds(topology: Topology) {
    let (redis, origin) = (Deployment::start(topology).await, Backend::default());
    let writer = site(redis.url(), &origin).await;
    let (reader, proxy) = proxied(&redis, &origin).await;
    warm_up(&writer, &reader).await;
    for uri in ["/heard", "/unheard"] {
        writer.visit(uri).await;
    }
    // Unlike that of a tag, the purge of a path leaves its entries in Redis.
    let new = origin.bump();
    writer.invalidate_path("/heard").await.unwrap();
    let announcement = proxy.hold_message(|message| message.mentions("levee:test:bus"));
    writer.without_waiting().invalidate_path("/unheard").await.unwrap();
    announcement.reached().await;
    for uri in ["/unheard", "/heard"] {
        assert_eq!(version(&reader.get(uri).await), new, "{uri}");
    }
}

/// Stores some pages, and purges `/purged` among so many tags that the log has several pages.
async fn store_and_purge(writer: &Site, origin: &Backend) -> u64 {
    for uri in ["/purged", "/plain", SPARED, "/renewed?tags=c"] {
        writer.visit(uri).await;
    }
    let new = origin.bump();
    writer.invalidate_path("/purged").await.unwrap();
    for number in 0..300 {
        writer.invalidate_tag(number.to_string()).await.unwrap();
    }
    writer.invalidate_tag("c").await.unwrap();
    writer.visit("/renewed?tags=c").await;
    writer.invalidate_tag("last").await.unwrap();
    new
}

#[tokio::test]
async fn a_newcomer_learns_from_the_log_what_was_purged_before_its_time() {
    let (redis, origin) = (Deployment::start(Topology::Standalone).await, Backend::default());
    let writer = site(redis.url(), &origin).await;
    let new = store_and_purge(&writer, &origin).await;

    let newcomer = proxied(&redis, &origin).await;
    let last_page = newcomer.1.hold_reply(|it| it.is("ZRANGE") && !it.mentions("(0"));
    assert_eq!(newcomer.0.get("/plain").await.label(), FROM_REDIS);
    last_page.reached().await;
    last_page.release();
    warm_up(&writer, &newcomer.0).await;
    writer.invalidate_tag("later").await.unwrap();
    for uri in [SPARED, "/renewed?tags=c"] {
        assert_eq!(round_trips(&newcomer, uri).await, 1, "{uri}");
    }
    assert_eq!(version(&newcomer.0.get("/purged").await), new);
}

#[tokio::test]
async fn without_the_log_it_reads_the_tokens() {
    let (redis, origin) = (Deployment::start(Topology::Standalone).await, Backend::default());
    let writer = site(redis.url(), &origin).await;
    let new = store_and_purge(&writer, &origin).await;
    // As for a purge by the first release, the log lacks that of the path.
    redis.owner(LOG).await.command(&["ZREMRANGEBYSCORE", LOG, "1", "2"]).await;

    let newcomer = proxied(&redis, &origin).await;
    assert_eq!(round_trips(&newcomer, "/plain").await, 1);
    warm_up(&writer, &newcomer.0).await;
    assert_eq!(round_trips(&newcomer, SPARED).await, 2);
    assert_eq!(version(&newcomer.0.get("/purged").await), new);
}

#[tokio::test]
async fn reads_ask_for_tokens_only_while_the_bus_fails_to_vouch_or_for_what_was_purged() {
    let rig = Rig::start().await;
    let writer = site(rig.redis.url(), &rig.origin).await;
    writer.visit("/early").await;
    writer.invalidate_tag("unrelated").await.unwrap();
    rig.redis.command(&["DEL", LOG]).await;
    let proxy = Proxy::start(&rig.redis).await;
    let reader = site(proxy.url(), &rig.origin).await;
    let has_path_token = |command: &Command| {
        let tokens = command.args().iter().filter(|arg| arg.starts_with(b"levee:test:t:"));
        is_read(command) && tokens.count() > 1
    };
    let asks_for_token = async |uri: &str| {
        writer.visit(uri).await;
        proxy.reset_record();
        assert_eq!(reader.get(uri).await.label(), FROM_REDIS);
        proxy.count(has_path_token) > 0
    };
    assert!(asks_for_token("/first").await);
    warm_up(&writer, &reader).await;
    assert!(!asks_for_token("/second").await);
    writer.invalidate_path("/purged").await.unwrap();
    assert!(asks_for_token("/purged").await);
    assert!(!asks_for_token("/third").await);
    assert!(asks_for_token("/early").await && asks_for_token("/fourth").await);
}

#[tokio::test]
async fn the_bus_of_a_server_that_hides_its_identity_vouches_for_nothing() {
    let rig = Rig::start().await;
    let proxy = Proxy::start(&rig.redis).await;
    proxy.restrict(&[Restriction::NoAdministration]);
    site(proxy.url(), &rig.origin).await.visit(TAGGED).await;
    let reader = (site(proxy.url(), &rig.origin).await, proxy);
    assert_eq!(round_trips(&reader, TAGGED).await, 2);
}

#[tokio::test]
async fn on_a_cluster_a_counter_that_is_out_of_date_hides_no_purge() {
    let (redis, origin) = (Deployment::start(Topology::Cluster).await, Backend::default());
    let writer = site(redis.url(), &origin).await;
    let (reader, proxy) = proxied(&redis, &origin).await;
    writer.visit("/purged").await;
    let bus = redis.owner(COUNTER).await;
    let counter = bus.command(&["GET", COUNTER]).await;

    // This is what the reader sees if its node has been replaced, and does not know it yet.
    proxy.drop_messages(|message| message.mentions("levee:test:bus"));
    let new = origin.bump();
    writer.without_waiting().invalidate_path("/purged").await.unwrap();
    bus.command(&["SET", COUNTER, counter.text()]).await;
    assert_eq!(version(&reader.get("/purged").await), new);
}
