//! A link that carries less than is asked of it.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use levee_testkit::{Command, eventually};
use levee_tests::fleet::MINUTE;
use levee_tests::site::{FROM_REDIS, Rig};

use crate::{MIB, fill, page};

/// Longer than the default, for a busy machine. Each link here takes several times as long.
const TIMEOUT: Duration = Duration::from_secs(1);
const BYTES_PER_SECOND: u64 = 6_000_000;

async fn assert_fills_from_redis(sizes: &[(usize, usize)], is_whole: bool) {
    let rig = Rig::start().await;
    let pages = sizes.iter().flat_map(|&(count, size)| (0..count).map(move |id| page(id, size)));
    let (uris, other) = (pages.collect::<Vec<_>>(), rig.site().await);
    fill(&other, &uris).await;
    if is_whole {
        crate::large_entries::store_whole(&rig).await;
    }
    let (site, proxy) = rig.proxied(rig.builder().redis_timeout(TIMEOUT)).await;
    proxy.set_bandwidth(BYTES_PER_SECOND);
    let purges = async {
        for _ in 0..5 {
            site.invalidate_tag("ours").await.unwrap();
            other.invalidate_tag("theirs").await.unwrap();
        }
        proxy.bytes_returned()
    };
    let (answers, read_meanwhile) =
        tokio::join!(join_all(uris.iter().map(|it| site.get(it))), purges);

    assert!(answers.iter().all(|answer| answer.label() == FROM_REDIS));
    assert_eq!(rig.origin.calls(), uris.len());
    assert_eq!((site.stats().connections, site.stats().redis_errors), (1, 0));
    assert!(read_meanwhile < proxy.bytes_returned(), "the purges waited for all reads");
}

#[tokio::test]
async fn a_new_instance_fills_from_redis_over_a_narrow_link_without_a_load_or_a_reconnect() {
    assert_fills_from_redis(&[(24, MIB), (100, 1000)], false).await;
}

#[tokio::test]
async fn so_it_does_with_many_entries_of_middling_size() {
    assert_fills_from_redis(&[(1200, 15_000), (100, 60_000)], false).await;
}

#[tokio::test]
async fn so_it_does_with_the_large_entries_of_the_first_release() {
    assert_fills_from_redis(&[(24, MIB), (100, 1000)], true).await;
}

#[tokio::test]
async fn large_stores_all_arrive_over_a_narrow_link_and_keep_their_leases() {
    let rig = Rig::start().await;
    let builder = rig.builder().redis_timeout(TIMEOUT).lease(2 * TIMEOUT);
    let (site, proxy) = rig.proxied(builder).await;
    proxy.set_bandwidth(BYTES_PER_SECOND);
    join_all((0..20).map(|id| site.get(&page(id, MIB)))).await;
    site.invalidate_tag("another").await.unwrap();
    assert!(rig.keys('b').await.len() < 20, "the purge waited for all stores");
    site.settled().await;
    assert_eq!(rig.keys('b').await.len(), 20);
    assert_eq!((site.stats().connections, site.stats().redis_errors), (1, 0));
}

#[tokio::test]
async fn a_smaller_entry_overtakes_the_large_ones_that_wait() {
    let rig = Rig::start().await;
    let large: Vec<_> = (0..10).map(|id| page(id, MIB)).collect();
    fill(&rig.site().await, &[&large[..], &[page(0, 50_000)]].concat()).await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    proxy.set_bandwidth(BYTES_PER_SECOND);
    let first = proxy.hold_reply(|command: &Command| command.is("HGET"));
    let reads = tokio::spawn(join_all(large.iter().map(|uri| site.get(uri)).collect::<Vec<_>>()));
    first.reached().await;
    let smaller = site.herd(&page(0, 50_000), 1).await;
    first.release();
    assert_eq!(smaller.answers().await[0].label(), FROM_REDIS);
    assert!(proxy.bytes_returned() < 5 * MIB, "{}", proxy.bytes_returned());
    reads.await.unwrap();
}

#[tokio::test]
async fn the_pieces_of_callers_that_have_hung_up_still_count_as_under_way() {
    let rig = Rig::start().await;
    let uris: Vec<_> = (0..20).map(|id| page(id, MIB)).collect();
    fill(&rig.site().await, &uris).await;
    let (site, proxy) = rig.proxied(rig.builder()).await;
    let is_piece = |command: &Command| command.is("HGET");
    let first = proxy.hold_reply(is_piece);
    for uri in &uris {
        let reads = proxy.count(|command| command.is("MGET"));
        let caller = site.herd(uri, 1).await;
        eventually("it reads", async || proxy.count(|it| it.is("MGET")) > reads).await;
        // This follows that read on its connection, so the caller has its stub by now.
        site.invalidate_tag("another").await.unwrap();
        caller.hang_up().await;
    }
    first.reached().await;
    assert_eq!(proxy.count(is_piece), 2);
    first.release();
    assert_eq!(site.get(&uris[0]).await.label(), FROM_REDIS);
}

#[tokio::test]
async fn so_do_their_single_reads_and_their_batches() {
    let rig = Rig::start().await;
    for batch in [1, 100] {
        let (site, proxy) =
            rig.proxied(rig.builder().memory_ttl(10 * MINUTE).heartbeat(MINUTE)).await;
        let (is_read, sent) = (|it: &Command| it.is("MGET") || it.is("EVALSHA"), 200);
        proxy.reset_record();
        let first = proxy.hold_reply(is_read);
        for caller in 0..sent {
            let load = async |_: Vec<u32>| Ok::<_, Infallible>([(0, 0)]);
            let mut read = match batch {
                1 => site.get(&page(caller as usize, 0)).map(drop).boxed_local(),
                _ => site
                    .get_or_load_many(caller * batch..(caller + 1) * batch, MINUTE, load)
                    .map(drop)
                    .boxed_local(),
            };
            for _ in 0..5 {
                assert!(futures_util::poll!(&mut read).is_pending());
                tokio::task::yield_now().await;
            }
        }
        first.reached().await;
        first.release();
        // This follows all those reads on their connection.
        site.invalidate_tag("another").await.unwrap();
        let reads = proxy.count(is_read);
        assert!(reads < sent as usize / 4, "{reads} commands for batches of {batch}");
    }
}
