//! While Redis is there, a closed connection, a slow purge or a shutdown fails or delays no purge.

use std::time::Duration;

use levee_testkit::{Command, Links, eventually};
use levee_tests::checker::Topology;
use levee_tests::fleet::MINUTE;
use levee_tests::site::version;
use tokio::time::sleep;

use crate::TAGGED;
use crate::stage::Stage;

#[tokio::test]
async fn a_purge_whose_connection_closes_on_its_way_to_redis_still_reaches_the_fleet() {
    let stage = Stage::start(Topology::Standalone).await;
    let (purger, member) = (stage.actor().await, stage.actor().await);
    member.visit(TAGGED).await;
    stage.origin.bump();
    let purge = purger.proxy.hold_command(|it| it.is_script() && it.mentions("levee:test:d:"));
    let cut = async {
        purge.reached().await;
        purger.proxy.cut(Links::All);
    };
    tokio::join!(purger.invalidate_tag("a"), cut).0.unwrap();
    assert_eq!(version(&member.get(TAGGED).await), 2);
}

#[tokio::test]
async fn a_purge_whose_connection_closes_while_it_waits_for_a_member_goes_on_waiting() {
    let stage = Stage::start(Topology::Standalone).await;
    let (purger, member) = (stage.actor().await, stage.actor().await);
    member.visit(TAGGED).await;
    stage.origin.bump();
    member.proxy.stall(Links::All);
    let id = member.id();
    let cut = async {
        let is_reminded = async || purger.proxy.count(|it| it.mentions(&id)) > 0;
        eventually("the purge reminds the member", is_reminded).await;
        purger.reconnect(Links::All).await;
        member.proxy.resume();
    };
    let purge_and_read = async {
        purger.invalidate_tag("a").await.unwrap();
        assert_eq!(version(&member.get(TAGGED).await), 2);
    };
    tokio::join!(purge_and_read, cut);
}

#[tokio::test]
async fn a_purge_waits_for_a_reconnection_that_takes_more_than_one_timeout() {
    let stage = Stage::start(Topology::Standalone).await;
    let timeout = Duration::from_secs(1);
    let purger = stage.actor_with(|builder| builder.redis_timeout(timeout)).await;
    purger.proxy.set_latency(timeout / 4);
    purger.proxy.cut(Links::All);
    eventually("the breaker opens", async || purger.health().breaker_open).await;
    purger.invalidate_tag("a").await.unwrap();
}

#[tokio::test]
async fn a_purge_that_outlasts_its_caller_does_not_fail_the_next() {
    let stage = Stage::start(Topology::Standalone).await;
    let timeout = Duration::from_millis(500);
    let purger = stage.actor_with(|builder| builder.redis_timeout(timeout)).await;
    // Each command is in time, but these tags take over 20 round trips, and so six timeouts.
    purger.proxy.set_latency(Duration::from_millis(150));
    let tags = (0..22_000).map(|number| format!("tag:{number}"));
    assert!(purger.invalidate_tags(tags).await.unwrap_err().is_queued());

    purger.proxy.heal();
    eventually("the purge has been sent", async || purger.health().is_healthy()).await;
    eventually("nothing is queued", async || purger.health().queued_invalidations == 0).await;
    purger.invalidate_tag("a").await.unwrap();
}

#[tokio::test]
async fn an_instance_that_is_leaving_does_not_register_again() {
    let stage = Stage::start(Topology::Standalone).await;
    let heartbeat = Duration::from_millis(200);
    let leaver = stage.actor_with(|builder| builder.heartbeat(heartbeat)).await;
    let id = leaver.id();
    // The heartbeat that leaves the register has the number 0.
    let is_farewell = |it: &Command| it.is("EVALSHA") && it.args().contains(&"0".repeat(16).into());
    let farewell = leaver.proxy.hold_reply(is_farewell);
    let leave_slowly = async {
        farewell.reached().await;
        sleep(3 * heartbeat).await;
        farewell.release();
    };
    tokio::join!(leaver.shutdown(MINUTE), leave_slowly).0.unwrap();

    let members = stage.actor().await.health().members;
    assert!(members.iter().all(|member| format!("{:016x}", member.id) != id), "{members:?}");
}
