//! A tier that is full, slow or out of reach.

use std::fmt::Debug;
use std::time::Duration;

use levee_testkit::{PATIENCE, eventually, within};
use tokio::time::Instant;
use tower_levee::simulation::{
    Change, Connection, Fault, Fence, Grant, Message, Outcome, Seal, Stamp,
};

use crate::client::{Client, KEY, LONG, NEW, OLD, OTHER_KEY, announcement, set, tags};
use crate::tier::{SPARE_ID, Tier};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(250);

on_every_tier!(
    a_full_tier_serves_what_it_has_and_refuses_more,
    a_full_tier_carries_out_purges_and_keeps_the_bus_going,
    a_step_that_times_out_may_still_run,
    a_lost_connection_ends_its_driver_and_fails_its_steps,
    dropping_the_driver_closes_the_connection,
);

#[track_caller]
fn assert_full(result: Result<impl Debug, Fault>) {
    assert!(result.as_ref().is_err_and(|fault| fault.has_code("OOM")), "{result:?}");
}

async fn a_full_tier_serves_what_it_has_and_refuses_more(tier: &Tier) {
    let client = tier.client().await;
    let [known, unknown, ..] = tags();
    let token = client.take_tokens(KEY, &[known], &[], LONG).await.unwrap();
    assert!(client.store(KEY, Fence::None, OLD).await);
    assert_eq!(client.lease(OTHER_KEY, 1, LONG).await, Grant::Granted);
    tier.fill().await;

    assert_eq!(client.entry(KEY).await.unwrap(), OLD);
    assert_eq!(client.take_tokens(KEY, &[known], &[], 2 * LONG).await.unwrap(), token);
    assert_eq!(client.lease(KEY, 2, LONG).await, Grant::EntryChanged);
    client.register(LONG).await;
    assert_full(client.take_tokens(KEY, &[unknown], &[], LONG).await);
    assert_full(client.take_tokens(KEY, &[], &[known], LONG).await);
    assert_full(client.acquire(KEY, Stamp::of_value(OLD), 2, LONG).await);
    assert_full(client.acquire(OTHER_KEY, Stamp::default(), 2, LONG).await);

    let finish = |change| client.finish(OTHER_KEY, Fence::Lease(1), change, Outcome::NotStored);
    assert_full(finish(set(NEW, LONG)).await);
    assert!(client.renew(OTHER_KEY, 1, LONG).await.unwrap());
    assert!(finish(Change::Remove).await.unwrap());
}

async fn a_full_tier_carries_out_purges_and_keeps_the_bus_going(tier: &Tier) {
    let mut client = tier.client().await;
    let [tag, ..] = tags();
    client.take_tokens(KEY, &[], &[tag], LONG).await.unwrap();
    tier.fill().await;

    let announcement = announcement(&[tag]);
    if tier.is_sharded() {
        client.remove(&[tag]).await;
        client.announce(&[], &announcement).await.unwrap();
    } else {
        client.announce(&[tag], &announcement).await.unwrap();
    }
    assert_eq!(client.token(tag).await, None);
    let position = client.counter().await.unwrap().unwrap();
    assert_eq!(position.number, 1);
    assert_eq!(client.hear().await, Message::Announcement(position, announcement));

    tier.evict_everything().await;
    assert_ne!(client.register(LONG).await.position.epoch, position.epoch);
    client.roll_call(&[], LONG).await.unwrap();
    client.seal(0, Seal { server: 1, position }).await.unwrap();
}

async fn a_step_that_times_out_may_still_run(tier: &Tier) {
    let (observer, mut connection) = (tier.client().await, None);
    // The server must know the script already, or the step would take a second command.
    assert!(observer.store(KEY, Fence::None, OLD).await);
    eventually("a connection is made in time", async || {
        connection = tier.connect(DEFAULT_TIMEOUT).await.ok();
        connection.is_some()
    })
    .await;
    let client = Client::subscribed(SPARE_ID, connection.unwrap()).await;

    let began = Instant::now();
    tier.stalled(async {
        let store = client.finish(KEY, Fence::None, set(NEW, LONG), Outcome::Stored);
        let (stored, pinged) =
            within("the steps end", async { tokio::join!(store, client.ping()) }).await;
        assert!(stored.is_err() && began.elapsed() >= DEFAULT_TIMEOUT);
        // The heartbeat already tells whether a single server answers.
        assert_eq!(pinged.is_err(), tier.is_sharded());
    })
    .await;
    eventually("the store runs", async || observer.entry(KEY).await.unwrap() == NEW).await;
}

async fn a_lost_connection_ends_its_driver_and_fails_its_steps(tier: &Tier) {
    let mut client = tier.client().await;
    client.ping().await.unwrap();
    tier.partition();
    within("the driver ends", &mut client.driver).await.unwrap();
    assert!(client.counter().await.is_err());

    let connector = tier.connector(DEFAULT_TIMEOUT);
    let fault = connector.connect(SPARE_ID).await.err().expect("no connection");
    assert!(!connector.explain(fault).to_string().is_empty());
}

async fn dropping_the_driver_closes_the_connection(tier: &Tier) {
    let Connection { remote, driver, .. } = tier.connect(PATIENCE).await.unwrap();
    assert!(tier.connections() > 0);
    drop(driver);
    let store = remote.finish(KEY, Fence::None, set(OLD, LONG), Outcome::Stored);
    assert!(store.await.is_err());
    // On a cluster, the socket that asked for the slots is closed with the last handle.
    drop(remote);
    eventually("the connection closes", async || tier.connections() == 0).await;
    assert_eq!(tier.client().await.entry(KEY).await, None);
}
