//! What is made of a stale part is marked stale, and is not stored.

use futures_util::FutureExt;
use levee_testkit::{Mode, Origin};
use levee_tests::fleet::{MINUTE, settle};
use levee_tests::site::version;
use tower_levee::CachePolicy;

use crate::support::{
    HOUR, SECOND, clocked, fleet, joined, local, ok, page_of_part, part, quiet, shown, tagged,
    visit, whole,
};

#[tokio::test(start_paused = true)]
async fn a_page_of_a_stale_fragment_is_marked_and_not_stored() {
    let ((cache, clock), origin) = (clocked(local()), Origin::new());
    let caches = [cache];
    let app = page_of_part(&caches[0], tagged("tea").stale_if_error(HOUR), &origin);
    visit(&app, &caches).await;
    clock.advance(MINUTE + SECOND);
    origin.set_mode(Mode::Fail);
    let answer = visit(&app, &caches).await;
    assert_eq!(version(&answer), 1);
    assert!(answer.label().contains("detail=stale-part"), "{answer:?}");

    origin.set_mode(Mode::Answer);
    origin.bump();
    assert_eq!(shown(&app, &caches).await, (2, false));
    assert_eq!(shown(&app, &caches).await, (2, true));
}

#[tokio::test(start_paused = true)]
async fn a_part_that_expires_during_the_load_makes_the_value_stale_for_all_its_waiters() {
    let ((cache, clock), origin, rest) = (clocked(local()), Origin::new(), Origin::new());
    let read = || {
        let (tea, rest) = (part(&cache, "part", SECOND, &origin), rest.call());
        whole(&cache, "whole", HOUR, tea.then(|tea| rest.map(|_| tea)).boxed())
    };
    let rendering = rest.hold_next(1);
    let reads = [(); 5].map(|()| tokio::spawn(read()));
    quiet().await;
    clock.advance(2 * SECOND);
    rendering.release();
    for read in reads {
        assert!(joined(read).await.is_stale());
    }
    assert_eq!(rest.calls(), 1);
    assert!(cache.get::<u64>("whole").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_mark_passes_through_every_level() {
    let ((cache, clock), origin) = (clocked(local()), Origin::new());
    let read = || {
        let tea = part(&cache, "part", tagged("tea").stale_while_revalidate(HOUR), &origin);
        ok(whole(&cache, "outer", HOUR, whole(&cache, "middle", HOUR, tea)))
    };
    read().await;
    clock.advance(MINUTE + SECOND);
    origin.bump();
    let refresh = origin.hold_next(1);
    let stale = read().await;
    assert_eq!((*stale, stale.is_stale()), (1, true));
    refresh.release();
    cache.settle().await;
    let fresh = read().await;
    assert_eq!((*fresh, fresh.is_stale(), origin.calls()), (2, false, 2));
}

#[tokio::test(start_paused = true)]
async fn an_entry_keeps_its_own_stale_window_after_its_part_has_ended() {
    let ((cache, clock), origin) = (clocked(local()), Origin::new());
    let policy = CachePolicy::from(HOUR).stale_if_error(MINUTE);
    let read = || whole(&cache, "whole", policy.clone(), part(&cache, "part", MINUTE, &origin));
    ok(read()).await;
    origin.set_mode(Mode::Fail);
    clock.advance(90 * SECOND);
    assert!(ok(read()).await.is_stale());
    clock.advance(31 * SECOND);
    assert!(read().await.is_err());
}

#[tokio::test]
async fn a_soft_purge_of_a_part_ends_the_freshness_of_the_whole_on_every_instance() {
    let ((_rig, caches), origin) = (fleet::<2>().await, Origin::new());
    let plain = tagged("tea");
    let lenient = plain.clone().stale_while_revalidate(MINUTE);
    let own_window = CachePolicy::from(HOUR).stale_while_revalidate(MINUTE);
    for (inner, outer, may_be_stale) in [
        (&plain, HOUR.into(), false),
        (&lenient, HOUR.into(), true),
        (&plain, own_window.clone(), true),
        (&lenient, own_window, true),
    ] {
        let read = async |cache| {
            let tea = part(cache, "part", inner.clone(), &origin);
            let value = ok(whole(cache, "whole", CachePolicy::clone(&outer), tea)).await;
            (*value, value.is_stale())
        };
        caches[0].clear().await.unwrap();
        let (old, _) = read(&caches[0]).await;
        settle(&caches).await;
        read(&caches[1]).await;
        let (new, calls) = (origin.bump(), origin.calls());
        caches[1].expire_tag("tea").await.unwrap();

        let expected = if may_be_stale { (old, true) } else { (new, false) };
        assert_eq!(read(&caches[0]).await, expected, "{inner:?} in {outer:?}");
        settle(&caches).await;
        assert_eq!(read(&caches[0]).await, (new, false), "{inner:?} in {outer:?}");
        settle(&caches).await;
        assert_ne!(read(&caches[1]).await, (old, false));
        settle(&caches).await;
        assert_eq!((read(&caches[1]).await, origin.calls()), ((new, false), calls + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_part_that_is_made_from_the_old_value_of_its_whole_ends_with_that() {
    let ((cache, clock), origin) = (clocked(local().xfetch_beta(0.0)), Origin::new());
    ok(part(&cache, "whole", MINUTE, &origin)).await;
    clock.advance(56 * SECOND);
    let inner = cache.clone();
    let old = async move { Ok(inner.get::<u64>("whole").await.unwrap()) }.boxed();
    ok(whole(&cache, "whole", MINUTE, whole(&cache, "part", HOUR, old))).await;
    quiet().await;
    assert!(cache.get::<u64>("part").await.is_some());
    clock.advance(5 * SECOND);
    assert!(cache.get::<u64>("part").await.is_none());
}
