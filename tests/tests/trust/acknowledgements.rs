//! A purge returns when every member has applied it, has gone, or has run out of membership.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use levee_testkit::{Links, Message, eventually, within};
use levee_tests::checker::Topology;
use levee_tests::fleet::MINUTE;
use levee_tests::site::{FROM_MEMORY, version};
use tokio::task::JoinHandle;
use tower_levee::InvalidateError;

use crate::stage::{Actor, REGISTER, Stage};
use crate::{SPARED, TAGGED, on_both_topologies};

on_both_topologies! {
    a_purge_waits_for_a_member_that_is_slow_to_hear,
    a_frozen_member_delays_one_purge_until_its_membership_ends,
    a_member_that_has_exited_is_not_waited_out,
    a_lost_acknowledgement_is_asked_for_again,
    an_evicted_register_lets_no_purge_return_early,
    an_emptied_redis_stalls_no_purge,
}

/// A purger, and a member that has [`TAGGED`] in memory although the origin has moved on.
async fn pair(topology: Topology) -> (Stage, Actor, Actor) {
    let stage = Stage::start(topology).await;
    let (purger, member) = (stage.actor().await, stage.actor().await);
    member.visit(TAGGED).await;
    stage.origin.bump();
    (stage, purger, member)
}

fn start_purge(purger: &Actor) -> JoinHandle<Result<(), InvalidateError>> {
    let purger = purger.site.clone();
    tokio::spawn(async move { purger.invalidate_tag("a").await })
}

/// How many times `purger` has reminded the member with this id.
fn roll_calls(purger: &Actor, id: &str) -> usize {
    purger.proxy.count(|command| command.is("EVALSHA") && command.mentions(id))
}

async fn a_purge_waits_for_a_member_that_is_slow_to_hear(topology: Topology) {
    let (_stage, purger, member) = pair(topology).await;
    member.proxy.stall(Links::All);
    let (purge, id) = (start_purge(&purger), member.id());
    eventually("the purge reminds the member", async || roll_calls(&purger, &id) >= 3).await;
    assert!(!purge.is_finished());

    member.proxy.resume();
    purge.await.unwrap().unwrap();
    assert_eq!(version(&member.get(TAGGED).await), 2);
}

async fn a_frozen_member_delays_one_purge_until_its_membership_ends(topology: Topology) {
    let (stage, memory_ttl) = (Stage::start(topology).await, Duration::from_millis(1500));
    let purger = stage.actor().await;
    let frozen = stage.actor_with(|builder| builder.memory_ttl(memory_ttl)).await;
    frozen.visit(TAGGED).await;
    let id = frozen.id();
    frozen.proxy.stall(Links::All);
    stage.origin.bump();
    purger.invalidate_tag("a").await.unwrap();
    // Roll calls are 150 ms apart or more, so their number bounds the wait on any machine.
    assert!(roll_calls(&purger, &id) <= 13, "{}", roll_calls(&purger, &id));

    purger.proxy.reset_record();
    purger.invalidate_tag("another").await.unwrap();
    assert_eq!(roll_calls(&purger, &id), 0);

    // It has not heard of the purge, but it knows that it may have missed one.
    let mut read = Box::pin(frozen.get(TAGGED));
    assert!((&mut read).now_or_never().is_none());
    frozen.proxy.resume();
    assert_eq!(version(&read.await), 2);
}

/// Waiting out its ten minutes would end in an error.
async fn a_member_that_has_exited_is_not_waited_out(topology: Topology) {
    let (stage, purger, killed) = pair(topology).await;
    let stopped = stage.actor().await;
    let ids = [killed.id(), stopped.id()];
    killed.cut_off().await;
    stopped.shutdown(MINUTE).await.unwrap();
    purger.invalidate_tag("a").await.unwrap();

    purger.proxy.reset_record();
    purger.invalidate_tag("a").await.unwrap();
    assert_eq!(ids.map(|id| roll_calls(&purger, &id)), [0, 0]);
}

async fn a_lost_acknowledgement_is_asked_for_again(topology: Topology) {
    let (_stage, purger, member) = pair(topology).await;
    let mut is_first = true;
    let is_lost =
        move |it: &Message| it.payload.starts_with(b"ack") && std::mem::take(&mut is_first);
    purger.proxy.drop_messages(is_lost);
    purger.invalidate_tag("a").await.unwrap();
    assert_eq!(purger.proxy.messages_dropped(), 1);
    assert_eq!(version(&member.get(TAGGED).await), 2);
}

async fn an_evicted_register_lets_no_purge_return_early(topology: Topology) {
    let (stage, purger, member) = pair(topology).await;
    member.proxy.stall(Links::All);
    stage.command(&["DEL", REGISTER]).await;
    purger.proxy.reset_record();
    let purge = start_purge(&purger);
    let calls = || purger.proxy.count(|it| it.is("EVALSHA") && it.mentions("levee:test:members"));
    eventually("the purge looks for members", async || purge.is_finished() || calls() >= 8).await;
    assert!(!purge.is_finished());

    member.proxy.resume();
    purge.await.unwrap().unwrap();
    assert_eq!(version(&member.get(TAGGED).await), 2);
}

/// No heartbeat is due, so the purge itself must have the register rebuilt.
async fn an_emptied_redis_stalls_no_purge(topology: Topology) {
    let stage = Stage::start(topology).await;
    let quiet = || stage.actor_with(|builder| builder.heartbeat(MINUTE));
    let (purger, member) = (quiet().await, quiet().await);
    for loss in [&["DEL", REGISTER][..], &["SET", REGISTER, "junk"], &["FLUSHALL"]] {
        member.visit(TAGGED).await;
        stage.command(loss).await;
        let new = stage.origin.bump();
        purger.invalidate_tag("a").await.unwrap_or_else(|error| panic!("{loss:?}: {error}"));
        assert_eq!(version(&member.visit(TAGGED).await), new, "{loss:?}");
    }
}

#[tokio::test]
async fn a_purge_that_a_member_never_acknowledges_says_so_and_still_holds() {
    let (stage, purger, member) = pair(Topology::Standalone).await;
    member.proxy.stall(Links::All);
    let (purged, set) = tokio::join!(purger.invalidate_tag("a"), purger.set("key", MINUTE, 1));
    let (purged, set) = (purged.unwrap_err(), set.unwrap_err());
    assert!(purged.is_unacknowledged() && !purged.is_queued(), "{purged}");
    assert!(set.is_unacknowledged() && !set.is_queued(), "{set}");
    assert_eq!(purger.health().queued_invalidations, 0);
    assert!(!stage.actor().await.has(TAGGED).await);

    member.proxy.resume();
    eventually("the member follows", async || !member.has(TAGGED).await).await;
}

#[tokio::test]
async fn a_purge_that_loses_its_connection_while_it_waits_is_queued() {
    let (_stage, purger, member) = pair(Topology::Standalone).await;
    member.proxy.stall(Links::All);
    let (purge, id) = (start_purge(&purger), member.id());
    eventually("the purge reminds the member", async || roll_calls(&purger, &id) > 0).await;
    purger.cut_off().await;
    assert!(purge.await.unwrap().unwrap_err().is_queued());
    assert_eq!(purger.health().queued_invalidations, 1);
}

#[tokio::test]
async fn a_purge_without_waiting_returns_once_redis_has_it() {
    let (stage, purger, member) = pair(Topology::Standalone).await;
    member.visit(SPARED).await;
    member.proxy.stall(Links::All);
    within("the purge returns", purger.without_waiting().invalidate_tag("a")).await.unwrap();
    assert!(!stage.actor().await.has(TAGGED).await);
    assert_eq!(version(&member.get(TAGGED).await), 1);

    member.proxy.resume();
    eventually("the member follows", async || !member.has(TAGGED).await).await;
    assert_eq!(member.get(SPARED).await.label(), FROM_MEMORY);
    assert_eq!(member.proxy.count(|command| command.mentions("ack ")), 0);
}

#[tokio::test]
async fn health_lists_the_members_that_purges_wait_for() {
    let (_stage, first, second) = pair(Topology::Standalone).await;
    let ids = |actor: &Actor| -> Vec<_> {
        actor.health().members.iter().map(|member| format!("{:016x}", member.id)).collect()
    };
    eventually("each sees the other", async || ids(&first).len() == 2).await;
    let mut both = [first.id(), second.id()];
    both.sort();
    assert_ne!(both[0], both[1]);
    assert_eq!([ids(&first), ids(&second)], [both.clone(), both]);

    second.cut_off().await;
    assert!(second.health().members.is_empty());
    first.invalidate_tag("a").await.unwrap();
    eventually("the one that has gone is dropped", async || ids(&first) == [first.id()]).await;
}

#[tokio::test]
async fn a_fleet_that_paces_its_acknowledgements_still_has_each_purge_when_it_returns() {
    let stage = Stage::start(Topology::Standalone).await;
    let fleet = join_all((0..12).map(|_| stage.actor())).await;
    let has_met = async || fleet.iter().all(|actor| actor.health().members.len() == 12);
    eventually("each knows the size of the fleet", has_met).await;
    for purger in &fleet {
        let new = stage.origin.bump();
        purger.invalidate_tag("a").await.unwrap();
        for answer in join_all(fleet.iter().map(|actor| actor.get(TAGGED))).await {
            assert_eq!(version(&answer), new);
        }
    }
}
