//! A fleet in the middle of a deploy: this build beside the real first release.

mod first_release;

use levee_testkit::{Origin, eventually};
use levee_tests::checker::{Deployment, Topology};
use levee_tests::fleet::{MINUTE, connected, patient};
use levee_tests::site::{Backend, FROM_REDIS, Site, version};
use tower_levee::CachePolicy;

use self::first_release::OldInstance;

/// Both builds tag both with `a`.
#[derive(Clone, Copy, Debug)]
enum Item {
    Page,
    Value,
}

/// Each kind of purge as an order to the old build, and the items that it ends.
const PURGES: [(&str, &[Item]); 4] = [
    ("tag a", &[Item::Page, Item::Value]),
    ("key item", &[Item::Value]),
    ("path /item", &[Item::Page]),
    ("clear", &[Item::Page, Item::Value]),
];

/// One instance of each build. No memory TTL ends during a test.
struct Fleet {
    old: OldInstance,
    new: Site,
    origin: Backend,
    redis: Deployment,
}

impl Fleet {
    async fn start(topology: Topology) -> Self {
        let (redis, origin) = (Deployment::start(topology).await, Backend::default());
        let old = OldInstance::start(&redis.url()).await;
        Self { old, new: new_instance(&redis, &origin).await, origin, redis }
    }

    /// Has both instances hold the current version of `item`, which one of them has stored.
    async fn warm(&mut self, item: Item, is_old_first: bool) {
        let current = self.origin.value();
        if is_old_first {
            assert_eq!(read_old(&mut self.old, item, &self.origin).await, current);
        }
        assert_eq!(read_new(&self.new, item, &self.origin).await, current);
        assert_eq!(read_old(&mut self.old, item, &self.origin).await, current);
    }
}

async fn new_instance(redis: &Deployment, origin: &Backend) -> Site {
    Site::new(connected(patient(redis.url()).memory_ttl(10 * MINUTE)).await, origin)
}

async fn read_old(old: &mut OldInstance, item: Item, origin: &Origin) -> u64 {
    let order = match item {
        Item::Page => "page /item?tags=a",
        Item::Value => "value item",
    };
    old.ask(&format!("{order} {}", origin.value())).await.parse().unwrap()
}

async fn read_new(new: &Site, item: Item, origin: &Origin) -> u64 {
    if let Item::Page = item {
        return version(&new.visit("/item?tags=a").await);
    }
    let (policy, load) = (CachePolicy::new().ttl(MINUTE).tag("a"), origin.call());
    let value = new.get_or_load("item", policy.stale_while_revalidate(MINUTE), || load).await;
    new.settled().await;
    *value.unwrap()
}

async fn assert_old_purges_reach_the_new_build(topology: Topology) {
    let mut fleet = Fleet::start(topology).await;
    for (order, items) in PURGES {
        for (&item, is_old_first) in items.iter().flat_map(|item| [(item, true), (item, false)]) {
            fleet.warm(item, is_old_first).await;
            let current = fleet.origin.bump();
            assert_eq!(fleet.old.ask(order).await, "Ok(())");

            let newcomer = new_instance(&fleet.redis, &fleet.origin).await;
            assert_eq!(read_new(&newcomer, item, &fleet.origin).await, current, "{order} {item:?}");
            let follows = async || read_new(&fleet.new, item, &fleet.origin).await == current;
            eventually(&format!("`{order}` ends the {item:?} in memory"), follows).await;
            assert_eq!(fleet.old.ask("clear").await, "Ok(())");
            fleet.new.clear().await.unwrap();
        }
    }
    assert_eq!(fleet.new.stats().gaps, 0);
}

async fn assert_new_purges_reach_the_old_build(topology: Topology) {
    let mut fleet = Fleet::start(topology).await;
    let soft = ("expire a", &[Item::Page, Item::Value][..]);
    for (order, items) in PURGES.into_iter().chain([soft]) {
        for (&item, is_old_first) in items.iter().flat_map(|item| [(item, true), (item, false)]) {
            fleet.warm(item, is_old_first).await;
            let (current, new) = (fleet.origin.bump(), &fleet.new);
            let purged = match order {
                "tag a" => new.invalidate_tag("a").await,
                "key item" => new.invalidate_key("item").await,
                "path /item" => new.invalidate_path("/item").await,
                "expire a" => new.expire_tag("a").await,
                _ => new.clear().await,
            };
            purged.unwrap();

            let mut newcomer = OldInstance::start(&fleet.redis.url()).await;
            let from_redis = read_old(&mut newcomer, item, &fleet.origin).await;
            assert_eq!(from_redis, current, "{order} {item:?}");
            let follows = async || read_old(&mut fleet.old, item, &fleet.origin).await == current;
            eventually(&format!("`{order}` ends the {item:?} in memory"), follows).await;
            fleet.new.clear().await.unwrap();
            assert_eq!(fleet.old.ask("clear").await, "Ok(())");
        }
    }
    assert_eq!(fleet.old.ask("gaps").await, "0");
}

#[tokio::test]
async fn purges_by_the_first_release_reach_this_build() {
    assert_old_purges_reach_the_new_build(Topology::Standalone).await;
}

#[tokio::test]
async fn purges_by_the_first_release_reach_this_build_on_a_cluster() {
    assert_old_purges_reach_the_new_build(Topology::Cluster).await;
}

#[tokio::test]
async fn purges_by_this_build_reach_the_first_release() {
    assert_new_purges_reach_the_old_build(Topology::Standalone).await;
}

#[tokio::test]
async fn purges_by_this_build_reach_the_first_release_on_a_cluster() {
    assert_new_purges_reach_the_old_build(Topology::Cluster).await;
}

#[tokio::test]
async fn a_value_that_this_build_sets_replaces_the_copy_in_the_first_release() {
    let mut fleet = Fleet::start(Topology::Standalone).await;
    fleet.warm(Item::Value, true).await;
    fleet.new.set("item", MINUTE, 7_u64).await.unwrap();
    // It cannot read the new entry, so it asks the origin, which is where the value has come from.
    fleet.origin.set_value(7);
    let follows = async || read_old(&mut fleet.old, Item::Value, &fleet.origin).await == 7;
    eventually("the first release has the new value", follows).await;
}

#[tokio::test]
async fn the_first_release_takes_no_notice_of_an_operator_but_for_purges() {
    let mut fleet = Fleet::start(Topology::Standalone).await;
    fleet.warm(Item::Value, true).await;
    let operator = connected(patient(fleet.redis.url()).observer()).await;
    operator.turn_off().await.unwrap();
    assert_eq!(operator.fleet().members().await.unwrap().answered, 1);
    assert_eq!(operator.fleet().inspect_key(None, "item").await.unwrap().found.len(), 1);

    let current = fleet.origin.bump();
    assert_eq!(read_old(&mut fleet.old, Item::Value, &fleet.origin).await, 1);
    operator.invalidate_tag("a").await.unwrap();
    let follows = async || read_old(&mut fleet.old, Item::Value, &fleet.origin).await == current;
    eventually("the purge arrives", follows).await;
    assert_eq!(fleet.old.ask("gaps").await, "0");
}

#[tokio::test]
async fn the_first_instance_of_this_build_reads_what_the_first_release_left() {
    for topology in [Topology::Standalone, Topology::Cluster] {
        let (redis, origin) = (Deployment::start(topology).await, Backend::default());
        let mut old = OldInstance::start(&redis.url()).await;
        assert_eq!(old.ask("tag earlier").await, "Ok(())");
        for item in [Item::Page, Item::Value] {
            read_old(&mut old, item, &origin).await;
        }
        drop(old);
        origin.bump();

        let new = new_instance(&redis, &origin).await;
        let page = new.visit("/item?tags=a").await;
        assert_eq!((version(&page), page.label()), (1, FROM_REDIS));
        assert_eq!(read_new(&new, Item::Value, &origin).await, 1);
        assert_eq!(origin.calls(), 0);
    }
}

#[tokio::test]
async fn large_entries_and_their_purges_cross_the_two_builds() {
    const LARGE: &str = "/item?tags=a&pad=1000000";
    let Fleet { mut old, new, origin, redis } = Fleet::start(Topology::Standalone).await;
    assert_eq!(old.ask(&format!("page {LARGE} 7")).await, "7");
    let page = new.visit(LARGE).await;
    assert_eq!((version(&page), page.label(), page.body.len()), (7, FROM_REDIS, 1_000_001));

    new.invalidate_tag("a").await.unwrap();
    assert_eq!(version(&new.visit(LARGE).await), origin.value());
    assert_eq!(old.ask("tag a").await, "Ok(())");
    let current = origin.bump();
    assert_eq!(version(&new_instance(&redis, &origin).await.visit(LARGE).await), current);

    // To the first release, an entry in pieces is a miss, and its own load replaces that.
    assert_eq!(old.ask(&format!("page {LARGE} 8")).await, "8");
    assert_eq!(version(&new_instance(&redis, &origin).await.visit(LARGE).await), 8);
}
