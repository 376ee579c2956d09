//! The register of members, roll calls and acknowledgements.

use levee_testkit::eventually;
use tower_levee::simulation::{
    Announcement, LINGER, MemberId, Message, Position, Roster, UNKNOWN_MEMBERS,
};

use crate::client::{Client, LONG, SHORT, announcement};
use crate::tier::Tier;

on_every_tier!(
    a_new_register_has_unknown_members_until_every_subscriber_is_in_it,
    unknown_members_and_memberships_run_out,
    only_an_announcement_that_wants_replies_lists_the_members,
    a_roll_call_reminds_a_subscriber_and_cuts_short_a_member_that_has_gone,
    an_acknowledgement_reaches_one_member_or_all,
);

const NOBODY: [MemberId; 0] = [];

fn ids(roster: Roster) -> Vec<MemberId> {
    roster.members.into_keys().collect()
}

async fn two_members(tier: &Tier) -> [Client; 2] {
    let clients = [tier.client().await, tier.client().await];
    clients[0].register(LONG).await;
    assert_eq!(ids(clients[1].register(LONG).await), [clients[0].id, clients[1].id]);
    clients
}

async fn a_new_register_has_unknown_members_until_every_subscriber_is_in_it(tier: &Tier) {
    let [first, mut second] = two_members(tier).await;
    tier.evict_everything().await;
    assert_eq!(ids(first.register(LONG).await), [UNKNOWN_MEMBERS, first.id]);

    let roster = first.roll_call(&[], LONG).await.unwrap();
    assert_eq!(second.hear().await, Message::RollCallOfAll(roster.position, first.id));
    assert_eq!(ids(roster), [UNKNOWN_MEMBERS, first.id]);
    assert_eq!(ids(second.register(LONG).await), [first.id, second.id]);
}

async fn unknown_members_and_memberships_run_out(tier: &Tier) {
    let (client, _silent) = (tier.client().await, tier.client().await);
    let roster = client.heartbeat(0, Some(SHORT), SHORT).await.unwrap();
    assert!(roster.members.values().all(|&left| left > SHORT / 2 && left < 2 * SHORT));
    assert_eq!(ids(roster), [UNKNOWN_MEMBERS, client.id]);
    eventually("both have run out", async || {
        client.heartbeat(0, None, LONG).await.unwrap().members.is_empty()
    })
    .await;

    assert_eq!(ids(client.register(LONG).await), [client.id]);
    assert_eq!(ids(client.register(Default::default()).await), NOBODY, "it has left");
}

async fn only_an_announcement_that_wants_replies_lists_the_members(tier: &Tier) {
    let [first, second] = two_members(tier).await;
    assert_eq!(ids(first.announce(&[], &announcement(&[])).await.unwrap()), NOBODY);
    let asking = Announcement { reply_to: Some(first.id), ..announcement(&[]) };
    assert_eq!(ids(first.announce(&[], &asking).await.unwrap()), [first.id, second.id]);

    tier.evict_everything().await;
    assert_eq!(ids(first.announce(&[], &asking).await.unwrap()), NOBODY);
}

async fn a_roll_call_reminds_a_subscriber_and_cuts_short_a_member_that_has_gone(tier: &Tier) {
    let [caller, mut late] = two_members(tier).await;
    let id = late.id;
    let roster = caller.roll_call(&[id], LONG).await.unwrap();
    assert_eq!(late.hear().await, Message::RollCall(roster.position, caller.id));
    assert!(roster.members[&id] > LONG / 2);

    late.driver.abort();
    drop(late);
    eventually("its membership is cut short", async || {
        let left = caller.roll_call(&[id], LONG).await.unwrap().members[&id];
        assert!(left > LINGER / 2);
        left < 2 * LINGER
    })
    .await;
    eventually("it ends", async || {
        ids(caller.roll_call(&[id], LONG).await.unwrap()) == [caller.id]
    })
    .await;
}

async fn an_acknowledgement_reaches_one_member_or_all(tier: &Tier) {
    let [mut asker, mut sender] = two_members(tier).await;
    let first = sender.counter().await.unwrap().unwrap();
    let second = Position { number: 9, ..first };
    sender.acknowledge(first, Some(asker.id)).await.unwrap();
    sender.acknowledge(second, None).await.unwrap();
    assert_eq!(asker.hear().await, Message::Ack(first, sender.id));
    assert_eq!(asker.hear().await, Message::Ack(second, sender.id));
    assert_eq!(sender.hear().await, Message::Ack(second, sender.id));
}
