//! Whatever Redis evicts, nothing purged comes back.

use levee_testkit::Redis;
use levee_tests::site::{FROM_REDIS, LOADED, Rig, Site, version};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::TAGGED;

#[tokio::test]
async fn an_entry_that_the_bus_cannot_vouch_for_is_a_miss_once_any_of_its_tokens_is_evicted() {
    let rig = Rig::start().await;
    let purger = rig.site().await;
    purger.visit(TAGGED).await;
    let tokens = rig.keys('t').await;
    assert_eq!(tokens.len(), 3, "of the namespace, the path and the tag");
    for token in tokens {
        // The instances that start after this cannot find out what it named.
        purger.invalidate_tag("unrelated").await.unwrap();
        rig.redis.command(&["DEL", "levee:test:bus-log{levee:test:bus}"]).await;
        assert!(rig.site().await.has(TAGGED).await);
        rig.redis.command(&["DEL", &token]).await;
        assert_eq!(rig.site().await.visit(TAGGED).await.label(), LOADED);
    }
}

#[tokio::test]
async fn any_other_needs_only_the_token_of_the_namespace_and_can_still_be_purged() {
    let rig = Rig::start().await;
    let [writer, reader] = rig.sites(rig.builder()).await;
    writer.visit(TAGGED).await;
    let namespace = format!("levee:test:t:{{{:032}}}", 0);
    for token in rig.keys('t').await.iter().filter(|&token| *token != namespace) {
        rig.redis.command(&["DEL", token]).await;
    }
    assert_eq!(reader.visit(TAGGED).await.label(), FROM_REDIS);

    writer.invalidate_tag("a").await.unwrap();
    assert_eq!(rig.keys('e').await.len(), 1, "without its token, it is not swept");
    assert_eq!(reader.visit(TAGGED).await.label(), LOADED);

    rig.redis.command(&["DEL", &namespace]).await;
    assert_eq!(rig.site().await.visit(TAGGED).await.label(), LOADED);
}

#[tokio::test]
async fn an_entry_that_escapes_the_sweep_stays_purged_when_its_tag_is_used_again() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    site.visit(TAGGED).await;
    rig.redis.command(&["DEL", &rig.key('s').await]).await;
    site.invalidate_tag("a").await.unwrap();
    site.visit("/other?tags=a").await;

    assert_eq!(rig.keys('e').await.len(), 2);
    assert!(!site.has(TAGGED).await);
    assert!(!rig.site().await.has(TAGGED).await);
}

#[tokio::test]
async fn a_token_lives_as_long_as_its_longest_entry() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    for (query, directives) in [("b", "max-age=10"), ("c", "max-age=1000"), ("d", "max-age=10")] {
        rig.origin.set_cache_control(directives);
        site.visit(&format!("{TAGGED}&{query}")).await;
    }
    for key in [rig.keys('t').await, rig.keys('s').await].concat() {
        assert!((950..=1005).contains(&rig.redis.command(&["TTL", &key]).await.int()), "{key}");
    }
}

#[tokio::test]
async fn under_constant_lru_eviction_nothing_purged_is_served() {
    let redis = Redis::builder().config("maxmemory-policy allkeys-lru").start().await;
    let rig = Rig::around(redis);
    let sites: [Site; 2] = rig.sites(rig.builder()).await;
    let used: u64 = rig.redis.info("used_memory").await.unwrap().parse().unwrap();
    rig.redis.command(&["CONFIG", "SET", "maxmemory", &(used + 500_000).to_string()]).await;

    let (mut random, mut purged_at, mut shared) = (StdRng::seed_from_u64(3), [0; 8], 0);
    for _ in 0..400 {
        let (site, id) = (&sites[random.random_range(0..2)], random.random_range(0..60));
        let tag = id % purged_at.len();
        if random.random_ratio(1, 20) {
            purged_at[tag] = rig.origin.bump();
            site.invalidate_tag(tag.to_string()).await.unwrap();
        }
        // Past the memory TTL, so that Redis decides.
        rig.advance(3);
        rig.origin.set_cache_control("max-age=100000");
        let answer = site.visit(&format!("/{id}?tags={tag}&pad=20000")).await;
        assert!(version(&answer) >= purged_at[tag]);
        shared += usize::from(answer.label() == FROM_REDIS);
    }
    let evicted: usize = rig.redis.info("evicted_keys").await.unwrap().parse().unwrap();
    assert!(evicted > 50 && shared > 5, "{evicted} evicted, {shared} from Redis");
}
