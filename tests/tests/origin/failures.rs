//! A fleet waits for a failing load once, and not once for each instance.

use levee_testkit::{Hold, Mode};
use levee_tests::site::{Herd, Rig, Site, await_waiters, without_polling};

/// Sends a GET to each site, and fails the load once the others wait for it. Gives the requests,
/// and the hold on every later load.
async fn fail_first_load(rig: &Rig, sites: &[Site]) -> (Herd, Hold<usize>) {
    rig.origin.set_mode(Mode::Fail);
    let (first, rest) = (rig.origin.hold_next(1), rig.origin.hold_all());
    let herd = Herd::across(sites, "/page", 1).await;
    first.reached().await;
    await_waiters(sites).await;
    first.release();
    (herd, rest)
}

#[tokio::test]
async fn without_a_copy_twenty_instances_load_side_by_side() {
    let rig = Rig::start().await;
    let sites: [Site; 20] = rig.sites(rig.builder()).await;
    let herd = without_polling(async {
        let (herd, rest) = fail_first_load(&rig, &sites).await;
        rest.reached_by(19).await;
        herd
    });
    assert!(herd.await.answers().await.iter().all(|answer| answer.status == 500));
    assert_eq!(rig.origin.calls(), 20);
}

#[tokio::test]
async fn with_a_stale_copy_twenty_instances_serve_it_after_the_first_failure() {
    let rig = Rig::start().await;
    let sites: [Site; 20] = rig.sites(rig.builder()).await;
    rig.origin.set_cache_control("max-age=60, stale-if-error=600");
    for site in &sites {
        site.visit("/page").await;
    }
    rig.advance(120);
    without_polling(async {
        let (herd, _rest) = fail_first_load(&rig, &sites).await;
        assert_eq!(herd.versions().await, [1]);
    })
    .await;
    assert_eq!(rig.origin.calls(), 2);
}
