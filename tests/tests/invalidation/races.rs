//! A purge that lands in the middle of other work.

use std::time::Duration;

use futures_util::poll;
use http::StatusCode;
use levee_testkit::{Command, Links, Mode};
use levee_tests::fleet::MINUTE;
use levee_tests::site::{FROM_MEMORY, FROM_REDIS, Herd, Rig, Site, version};

use crate::{TAGGED, follows, is_purge};

#[tokio::test]
async fn a_load_that_a_purge_overtakes_goes_to_no_later_request() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        let (old, load) = (rig.origin.value(), rig.origin.hold_next(1));
        let earlier = site.herd(TAGGED, 5).await;
        load.reached().await;
        let new = rig.origin.bump();
        site.invalidate_tag("a").await.unwrap();
        let later = site.herd(TAGGED, 5).await;
        load.release();

        assert_eq!(earlier.versions().await, [old]);
        assert_eq!(later.versions().await, [new]);
        assert_eq!(version(&site.visit(TAGGED).await), new);
        assert_eq!(site.stats().total.loads, 2);
    }
}

#[tokio::test]
async fn a_load_is_not_stored_after_a_purge_that_its_instance_has_not_heard() {
    let rig = Rig::start().await;
    let deaf = rig.builder().redis_timeout(Duration::from_secs(1)).heartbeat(MINUTE);
    let (purger, (loader, proxy)) = (rig.site().await, rig.proxied(deaf).await);
    let load = rig.origin.hold_next(1);
    let earlier = loader.herd(TAGGED, 1).await;
    load.reached().await;
    proxy.drop_messages(|message| message.mentions("levee:test:bus"));
    rig.origin.bump();
    purger.without_waiting().invalidate_tag("a").await.unwrap();
    load.release();
    earlier.answers().await;
    loader.settled().await;

    assert_eq!(rig.keys('e').await, [""; 0]);
    assert_eq!(version(&loader.get(TAGGED).await), 2);
}

#[tokio::test]
async fn a_purge_before_any_step_of_a_store_holds() {
    let tokens: fn(&Command) -> bool =
        |command| command.is_script() && command.mentions("levee:test:t:");
    let finish: fn(&Command) -> bool =
        |command| command.mentions("stored") && !command.mentions("levee:test:t:");
    // A small entry is stored in the step that takes its tokens.
    let large = &format!("{TAGGED}&pad=20000");
    for (uri, step) in [(TAGGED, tokens), (large, tokens), (large, finish)] {
        let rig = Rig::start().await;
        let purger = rig.site().await;
        let (loader, proxy) = rig.proxied(rig.builder().memory_ttl(MINUTE)).await;
        let held = proxy.hold_command(step);
        loader.get(uri).await;
        held.reached().await;
        rig.origin.bump();
        // The loader's acknowledgement would be behind the held command.
        purger.without_waiting().invalidate_tag("a").await.unwrap();
        held.release();
        loader.settled().await;

        assert_eq!(version(&purger.visit(uri).await), 2);
        follows(&loader, uri, 2).await;
    }
}

#[tokio::test]
async fn a_refresh_that_a_purge_overtakes_brings_nothing_back() {
    let rig = Rig::start().await;
    for site in rig.with_and_without_redis(|builder| builder).await {
        site.visit(TAGGED).await;
        rig.advance(55);
        let refresh = rig.origin.hold_next(1);
        site.get(TAGGED).await;
        refresh.reached().await;
        let new = rig.origin.bump();
        site.invalidate_tag("a").await.unwrap();
        let later = site.herd(TAGGED, 5).await;
        refresh.release();

        assert_eq!(later.versions().await, [new]);
        assert_eq!(version(&site.visit(TAGGED).await), new);
    }
}

#[tokio::test]
async fn a_redis_read_that_a_purge_overtakes_goes_to_no_later_request() {
    for has_lapsed_copy in [false, true] {
        let rig = Rig::start().await;
        let (writer, (reader, proxy)) = (rig.site().await, rig.proxied(rig.builder()).await);
        writer.visit("/item").await;
        if has_lapsed_copy {
            reader.visit("/item").await;
            rig.advance(3);
        }
        let read = proxy.hold_reply(|command| command.is("MGET"));
        let earlier = tokio::spawn(reader.get("/item"));
        read.reached().await;

        rig.origin.bump();
        writer.invalidate_path("/item").await.unwrap();
        let mut later = Box::pin(reader.get("/item"));
        assert!(poll!(&mut later).is_pending());
        read.release();

        assert_eq!(version(&later.await), 2);
        assert_eq!(earlier.await.unwrap().status, StatusCode::OK);
        assert_eq!(version(&reader.get("/item").await), 2);
    }
}

#[tokio::test]
async fn what_is_read_while_a_purge_is_on_its_way_ends_with_it() {
    let rig = Rig::start().await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    site.visit("/item").await;
    // The path's purge waits for this one, so a read gets to Redis first.
    let ahead = proxy.hold_command(is_purge);
    let mut first = Box::pin(site.invalidate_tag("other"));
    assert!(poll!(&mut first).is_pending());
    ahead.reached().await;
    rig.origin.bump();
    let (mut purge, mut read) =
        (Box::pin(site.invalidate_path("/item")), Box::pin(site.get("/item")));
    assert!(poll!(&mut purge).is_pending() && poll!(&mut read).is_pending());
    ahead.release();

    assert_eq!(read.await.label(), FROM_REDIS);
    purge.await.unwrap();
    assert_eq!(version(&site.get("/item").await), 2);
}

#[tokio::test]
async fn after_a_purge_no_stale_window_serves_the_old_body() {
    let rig = Rig::start().await;
    rig.origin.set_cache_control("max-age=60, stale-while-revalidate=60, stale-if-error=600");
    for site in rig.with_and_without_redis(|builder| builder).await {
        for age in [0, 70, 200] {
            rig.origin.set_mode(Mode::Answer);
            site.visit(TAGGED).await;
            rig.advance(age);
            site.invalidate_tag("a").await.unwrap();
            rig.origin.set_mode(Mode::Fail);
            assert_eq!(site.visit(TAGGED).await.status, StatusCode::INTERNAL_SERVER_ERROR);
        }
    }
}

#[tokio::test]
async fn a_purge_during_a_failing_load_leaves_it_no_stand_in() {
    let rig = Rig::start().await;
    rig.origin.set_cache_control("max-age=60, stale-if-error=600");
    for site in rig.with_and_without_redis(|builder| builder).await {
        rig.origin.set_mode(Mode::Answer);
        site.visit(TAGGED).await;
        rig.advance(70);
        rig.origin.set_mode(Mode::Fail);
        let load = rig.origin.hold_next(1);
        let herd = site.herd(TAGGED, 5).await;
        load.reached().await;
        site.invalidate_tag("a").await.unwrap();
        load.release();
        for answer in herd.answers().await {
            assert_eq!(answer.status, StatusCode::INTERNAL_SERVER_ERROR);
        }
    }
}

#[tokio::test]
async fn redis_rules_out_a_stand_in_whose_purge_was_not_heard() {
    let rig = Rig::start().await;
    let (purger, (deaf, proxy)) = (rig.site().await, rig.proxied(rig.builder()).await);
    rig.origin.set_cache_control("max-age=60, stale-if-error=600");
    deaf.visit(TAGGED).await;
    proxy.stall(Links::Subscribers);
    purger.invalidate_tag("a").await.unwrap();
    rig.advance(70);
    rig.origin.set_mode(Mode::Fail);
    assert_eq!(deaf.get(TAGGED).await.status, StatusCode::INTERNAL_SERVER_ERROR);
}

#[tokio::test]
async fn purges_of_unrelated_tags_discard_no_load() {
    let rig = Rig::start().await;
    let [loader, purger] = rig.sites(rig.builder().memory_ttl(MINUTE)).await;
    let load = rig.origin.hold_next(1);
    let herd = loader.herd(TAGGED, 5).await;
    load.reached().await;
    for round in 0..50 {
        for site in [&loader, &purger] {
            site.invalidate_tags((0..200).map(|n| format!("{round}:{n}"))).await.unwrap();
        }
    }
    load.release();
    herd.answers().await;
    assert_eq!(loader.visit(TAGGED).await.label(), FROM_MEMORY);
    assert_eq!(purger.visit(TAGGED).await.label(), FROM_REDIS);
    assert_eq!(rig.origin.calls(), 1);
}

#[tokio::test]
async fn a_tag_that_is_purged_during_every_load_starves_nobody() {
    let rig = Rig::start().await;
    let sites: [Site; 3] = rig.sites(rig.builder()).await;
    rig.origin.set_delay(Duration::from_millis(100));
    let purging = async {
        for _ in 0..3000 {
            rig.origin.bump();
            sites[0].invalidate_tag("a").await.unwrap();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let asking = async {
        let mut herds = Vec::new();
        for _ in 0..20 {
            herds.push(Herd::across(&sites, TAGGED, 3).await);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        for herd in herds {
            assert!(herd.answers().await.iter().all(|answer| answer.status == StatusCode::OK));
        }
    };
    tokio::select! {
        () = purging => panic!("requests were still waiting when the purges ended"),
        () = asking => assert!(rig.origin.calls() < 90, "{} loads", rig.origin.calls()),
    }
}
