//! The TTL is an upper bound in every tier.

use std::time::Duration;

use levee_testkit::eventually;
use levee_tests::fleet::connected;
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, LOADED, Rig, Site, version};
use levee_tests::web::Answer;

/// Whether its `Age` is `seconds`, plus what a busy machine may have added.
fn is_aged(answer: &Answer, seconds: u64) -> bool {
    (seconds..seconds + 3).contains(&answer.header("age").unwrap().parse().unwrap())
}

#[tokio::test]
async fn an_entry_ends_at_its_ttl() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        site.visit("/item").await;
        rig.advance(57);
        assert!(site.has("/item").await);
        rig.advance(3);
        assert_eq!(site.visit("/item").await.label(), LOADED);
    }
}

#[tokio::test]
async fn an_entry_promoted_late_has_its_age_and_expires_on_time() {
    let rig = Rig::start().await;
    rig.site().await.visit("/item").await;
    rig.advance(45);
    let late = rig.site_from(rig.builder().memory_ttl(Duration::from_secs(100))).await;
    for label in [FROM_REDIS, FROM_MEMORY] {
        let answer = late.visit("/item").await;
        assert!(answer.label() == label && is_aged(&answer, 45), "{answer:?}");
    }
    rig.advance(15);
    assert_eq!(late.visit("/item").await.label(), LOADED);
}

#[tokio::test]
async fn a_replaced_entry_has_the_age_and_life_of_its_own_load() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        rig.origin.set_cache_control("max-age=600");
        site.visit("/item").await;
        rig.advance(590);
        rig.origin.set_cache_control("max-age=20");
        let new = rig.origin.bump();
        site.visit("/item").await;
        rig.advance(5);
        let answer = site.visit("/item").await;
        assert!(version(&answer) == new && is_aged(&answer, 5), "{answer:?}");
        rig.advance(15);
        assert!(!site.has("/item").await);
    }
}

#[tokio::test]
async fn all_that_is_in_redis_expires_by_itself() {
    let rig = Rig::start().await;
    let cache = connected(rig.builder()).await;
    let site = Site::with_layer(cache, &rig.origin, |it| it.ttl(Duration::from_millis(500)));
    assert_eq!(site.visit("/item?tags=a").await.label(), LOADED);
    site.invalidate_tag("unrelated").await.unwrap();
    let bus = ["", "-log{levee:test:bus}", "-members{levee:test:bus}", "-seal{0}"];
    let mut bus = bus.map(|name| format!("levee:test:bus{name}")).to_vec();
    bus.push(format!("levee:test:new:{{{:032}}}", 0));
    eventually("only the bus is left", async || rig.redis.keys("*").await == bus).await;
    for key in bus {
        assert!(rig.redis.command(&["PTTL", &key]).await.int() > 0, "{key}");
    }
}

#[tokio::test]
async fn jitter_spreads_a_configured_ttl_downward_and_leaves_max_age_exact() {
    let rig = Rig::start().await;
    let [_, site] = rig.with_and_without_redis(|builder| builder.jitter(0.5)).await;
    let alive = async |kind: &str| {
        let mut alive = 0;
        for id in 0..100 {
            alive += usize::from(site.has(&format!("/{kind}/{id}")).await);
        }
        alive
    };
    for (kind, directives) in [("configured", "public"), ("declared", "max-age=60")] {
        rig.origin.set_cache_control(directives);
        for id in 0..100 {
            site.get(&format!("/{kind}/{id}")).await;
        }
    }
    rig.advance(25);
    assert_eq!(alive("configured").await, 100);
    rig.advance(20);
    assert!((10..90).contains(&alive("configured").await));
    rig.advance(8);
    assert_eq!(alive("declared").await, 100);
    rig.advance(7);
    assert_eq!((alive("configured").await, alive("declared").await), (0, 0));
}
