//! Waiters follow a body of unknown length as it arrives.

use std::io;

use levee_testkit::Redis;
use levee_tests::fleet::{MINUTE, instances, patient};
use levee_tests::site::FROM_MEMORY;
use tokio::time::Instant;
use tower_levee::Clock;

use crate::support::{SECOND, Tap, chunk, done, layer, local, open, quiet, rest, settled, start};

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_each_chunk_before_the_next_is_fed() {
    let (mut tap, cache) = (Tap::new(), local().build().unwrap());
    let app = tap.behind(layer(&cache));
    let (leader, waiter) = (open(&app), open(&app));
    let mut feed = tap.load("a").await;
    let (leader, mut waiter) = (done(leader).await, done(waiter).await);
    for [sent, next] in [["a", "b"], ["b", "c"], ["c", "d"]] {
        assert_eq!(chunk(&mut waiter).await, sent);
        feed.send_data(next.into()).await.unwrap();
    }
    let late = done(open(&app)).await;
    drop(feed);
    assert_eq!(rest(waiter).await.unwrap(), "d");
    for response in [leader, late] {
        assert_eq!(rest(response).await.unwrap(), "abcd");
    }
    assert!(!tap.has_another_load());
}

#[tokio::test(start_paused = true)]
async fn a_leader_or_follower_that_stalls_or_hangs_up_slows_nobody() {
    for (quitter, hangs_up) in [(0, false), (0, true), (1, false), (1, true)] {
        let (mut tap, cache) = (Tap::new(), local().build().unwrap());
        let app = tap.behind(layer(&cache));
        let requests = [open(&app), open(&app)];
        let mut feed = tap.load("a").await;
        let mut responses = crate::support::all_done(requests).await;
        let stalled = Some(responses.remove(quitter)).filter(|_| !hangs_up);

        let began = Instant::now();
        assert_eq!(chunk(&mut responses[0]).await, "a");
        for _ in 0..16 {
            feed.send_data(vec![0; 1 << 16].into()).await.unwrap();
            assert_eq!(chunk(&mut responses[0]).await.len(), 1 << 16);
        }
        drop(feed);
        settled(&cache).await;
        let hit = done(start(&app, "GET", "/", &[])).await;
        assert_eq!((hit.label(), hit.body.len()), (FROM_MEMORY, 1 + (1 << 20)));
        assert!(began.elapsed().is_zero());
        if let Some(stalled) = stalled {
            assert_eq!(rest(stalled).await.unwrap(), hit.body);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_while_it_flows_is_whole_for_nobody() {
    let (mut tap, cache) = (Tap::new(), local().build().unwrap());
    let app = tap.behind(layer(&cache));
    let (leader, waiter) = (open(&app), open(&app));
    let feed = tap.load("half").await;
    let (leader, waiter, late) = (done(leader).await, done(waiter).await, done(open(&app)).await);
    feed.abort(io::Error::other("cut"));
    assert_eq!(rest(leader).await.unwrap_err().to_string(), "cut");
    assert!(rest(waiter).await.is_err() && rest(late).await.is_err());
    settled(&cache).await;
    assert_eq!(cache.stats().memory_entries, 0);
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_breaks_off_leaves_the_stale_copy() {
    let (mut tap, clock) = (Tap::new(), Clock::new());
    let cache = local().clock(clock.clone()).build().unwrap();
    let app = tap.behind(layer(&cache).stale_if_error(10 * MINUTE));
    let first = start(&app, "GET", "/", &[]);
    drop(tap.load("old").await);
    done(first).await;
    clock.advance(2 * MINUTE);

    let reload = open(&app);
    let feed = tap.load("new").await;
    let reload = done(reload).await;
    feed.abort(io::Error::other("cut"));
    assert!(rest(reload).await.is_err());
    settled(&cache).await;

    let next = start(&app, "GET", "/", &[]);
    tap.load("new").await.abort(io::Error::other("cut"));
    assert_eq!(done(next).await.text(), "old");
}

#[tokio::test(start_paused = true)]
async fn requests_after_a_purge_do_not_join_the_old_body_and_share_one_new_load() {
    let (mut tap, cache) = (Tap::new(), local().build().unwrap());
    let app = tap.behind(layer(&cache));
    let early = open(&app);
    let old = tap.load("old").await;
    let early = done(early).await;
    cache.invalidate_path("/").await.unwrap();
    let late = [(); 20].map(|()| start(&app, "GET", "/", &[]));
    quiet().await;
    drop(old);
    let new = tap.load("new").await;
    quiet().await;
    drop(new);
    assert_eq!(rest(early).await.unwrap(), "old");
    for late in late {
        assert_eq!(done(late).await.text(), "new");
    }
    assert!(!tap.has_another_load());
}

#[tokio::test(start_paused = true)]
async fn a_request_after_a_purge_waits_five_seconds_at_most_and_the_old_body_is_not_stored() {
    let (mut tap, cache) = (Tap::new(), local().build().unwrap());
    let (app, began) = (tap.behind(layer(&cache)), Instant::now());
    let early = open(&app);
    let old = tap.load("old").await;
    let early = done(early).await;
    cache.invalidate_path("/").await.unwrap();
    let late = start(&app, "GET", "/", &[]);
    drop(tap.load("new").await);
    assert_eq!(done(late).await.text(), "new");
    assert!(began.elapsed() < 6 * SECOND);
    drop(old);
    assert_eq!(rest(early).await.unwrap(), "old");
    settled(&cache).await;
    assert_eq!(done(start(&app, "GET", "/", &[])).await.text(), "new");
}

#[tokio::test]
async fn another_instance_waits_five_seconds_for_an_open_body_and_then_loads() {
    let (mut tap, redis) = (Tap::new(), Redis::start().await);
    let caches = instances(2, patient(redis.url()).load_timeout(10 * MINUTE)).await;
    let began = Instant::now();
    let here = open(&tap.behind(layer(&caches[0])));
    let mut endless = tap.load("here").await;
    let mut here = done(here).await;
    let elsewhere = start(&tap.behind(layer(&caches[1])), "GET", "/", &[]);
    drop(tap.load("elsewhere").await);
    assert!(began.elapsed() >= 5 * SECOND);
    assert_eq!(done(elsewhere).await.text(), "elsewhere");
    endless.send_data("still".into()).await.unwrap();
    assert_eq!([chunk(&mut here).await, chunk(&mut here).await], ["here", "still"]);
}
