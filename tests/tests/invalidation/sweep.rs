//! Purges and expiry give Redis its memory back.

use std::time::Duration;

use futures_util::future::join_all;
use levee_testkit::eventually;
use levee_tests::site::{FROM_REDIS, Rig, Site, version};
use tower_levee::Cache;

use crate::TAGGED;

async fn fill(site: &Site, count: usize) {
    for first in (0..count).step_by(100) {
        join_all((first..first + 100).map(|id| site.get(&format!("{TAGGED}&{id}")))).await;
    }
    site.settled().await;
}

async fn members(rig: &Rig) -> i64 {
    rig.redis.command(&["ZCARD", &rig.key('s').await]).await.int()
}

#[tokio::test]
async fn a_purge_returns_before_its_sweep_which_goes_in_small_steps() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    fill(&site, 600).await;
    site.visit("/spared").await;
    proxy.reset_record();
    let sweep =
        proxy.hold_command(|command| command.mentions("levee:test:d:") && !command.is_script());
    site.invalidate_tag("a").await.unwrap();
    sweep.reached().await;
    assert_eq!(rig.keys('e').await.len(), 601);
    sweep.release();

    eventually("the entries are gone", async || rig.keys('e').await.len() == 1).await;
    assert_eq!([rig.keys('s').await, rig.keys('d').await].concat(), [""; 0]);
    assert_eq!(proxy.count(|command| command.script_keys().len() > 200), 0);
    assert_eq!(rig.redis.info("cmdstat_del").await, None);
}

#[tokio::test]
async fn a_sweep_spares_an_entry_that_was_loaded_since() {
    let rig = Rig::start().await;
    let (loader, (purger, proxy)) = (rig.site().await, rig.proxied(rig.builder()).await);
    purger.visit(TAGGED).await;
    purger.visit("/other?tags=a").await;
    let sweep = proxy.hold_command(|command| command.is_script() && command.mentions(":e1:"));
    rig.origin.bump();
    purger.invalidate_tag("a").await.unwrap();
    sweep.reached().await;
    eventually("it is stored again", async || {
        loader.visit(TAGGED).await;
        rig.site().await.has(TAGGED).await
    })
    .await;
    sweep.release();

    eventually("the other entry is gone", async || rig.keys('e').await.len() == 1).await;
    let answer = purger.get(TAGGED).await;
    assert_eq!((version(&answer), answer.label()), (2, FROM_REDIS));
}

#[tokio::test]
async fn a_tags_set_shrinks_when_its_entries_have_expired() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    site.visit("/lasting?tags=a").await;
    let brief = |layer: tower_levee::HttpCacheLayer| layer.ttl(Duration::from_millis(300));
    fill(&Site::with_layer(Cache::clone(&site), &rig.origin, brief), 100).await;
    assert!(members(&rig).await > 1);

    // As 100,000 more would be listed, had they expired long ago.
    let list = "for id = 1, 100000 do redis.call('ZADD', KEYS[1], id, id) end";
    rig.redis.command(&["EVAL", list, "1", &rig.key('s').await]).await;
    eventually("only the lasting entries are listed", async || {
        site.invalidate_path("/next").await.unwrap();
        site.visit("/next?tags=a").await;
        members(&rig).await == 2
    })
    .await;
}

#[tokio::test]
async fn shutdown_finishes_the_sweep() {
    let rig = Rig::start().await;
    let site = rig.site().await;
    fill(&site, 1000).await;
    site.invalidate_tag("a").await.unwrap();
    site.shutdown(Duration::from_secs(30)).await.unwrap();
    assert_eq!(rig.keys('e').await.len(), 0);
}
