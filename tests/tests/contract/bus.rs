//! The counter, the announcements with their log, the echo and the seals.

use std::collections::HashSet;

use tokio::time::{Instant, sleep};
use tower_levee::simulation::{
    Announcement, Message, Position, PurgeKind, Roster, Seal, Tag, Time,
};

use crate::client::{KEY, LONG, SHORT, announcement, tags};
use crate::tier::Tier;

on_every_tier!(
    announcements_are_numbered_and_reach_everyone_in_order,
    a_heartbeat_gives_the_counter_and_the_time_and_echoes_to_its_sender,
    a_read_brings_the_counter_unless_the_tier_is_sharded,
    a_lost_counter_starts_a_new_epoch,
    an_unreadable_announcement_is_reported,
    the_log_gives_what_follows_a_position_in_its_epoch_page_by_page,
    each_primary_keeps_its_identity_and_its_own_seal,
);

async fn announcements_are_numbered_and_reach_everyone_in_order(tier: &Tier) {
    let mut clients = [tier.client().await, tier.client().await];
    let start = clients[0].counter().await.unwrap().unwrap();
    assert_eq!(start.number, 0);
    let [tag, other, ..] = tags();
    clients[0].take_tokens(KEY, &[], &[tag], LONG).await.unwrap();
    let sent = [
        Announcement {
            batch: u64::MAX,
            is_first: true,
            kind: PurgeKind::Expire(Time(-5)),
            reply_to: Some(u64::MAX),
            tags: vec![tag, Tag::NAMESPACE],
        },
        announcement(&[tag]),
    ];

    clients[0].announce(&[], &sent[0]).await.unwrap();
    assert!(clients[0].token(tag).await.is_some(), "announcing removes no token");
    clients[0].remove(&[other]).await;
    // One server can remove tokens and announce in one step.
    let remove = if tier.is_sharded() { &[][..] } else { &[tag] };
    clients[1].announce(remove, &sent[1]).await.unwrap();
    assert_eq!(clients[0].token(tag).await.is_some(), tier.is_sharded());

    for client in &mut clients {
        for (number, announcement) in (1..).zip(sent.clone()) {
            let position = Position { number, ..start };
            assert_eq!(client.hear().await, Message::Announcement(position, announcement));
        }
        assert_eq!(client.counter().await.unwrap(), Some(Position { number: 2, ..start }));
    }
}

async fn a_heartbeat_gives_the_counter_and_the_time_and_echoes_to_its_sender(tier: &Tier) {
    let (mut sender, mut other) = (tier.client().await, tier.client().await);
    let began = Instant::now();
    let Roster { position: before, time: earlier, .. } =
        sender.heartbeat(41, None, LONG).await.unwrap();
    sender.announce(&[], &announcement(&[])).await.unwrap();
    sleep(SHORT).await;
    let Roster { position: after, time: later, .. } =
        sender.heartbeat(42, None, LONG).await.unwrap();
    assert_eq!(after, Position { number: before.number + 1, ..before });
    let passed = (later.0 - earlier.0) as u128;
    assert!((SHORT.as_nanos()..=began.elapsed().as_nanos()).contains(&passed), "{passed} ns");

    let announced = Message::Announcement(after, announcement(&[]));
    assert_eq!(sender.hear().await, Message::Echo(before, 41));
    assert_eq!(sender.hear().await, announced);
    assert_eq!(sender.hear().await, Message::Echo(after, 42));
    other.heartbeat(43, None, LONG).await.unwrap();
    assert_eq!(other.hear().await, announced);
    assert_eq!(other.hear().await, Message::Echo(after, 43));
}

async fn a_read_brings_the_counter_unless_the_tier_is_sharded(tier: &Tier) {
    let client = tier.client().await;
    let roster = client.announce(&[], &announcement(&tags())).await.unwrap();
    let fetched = client.get(&[Tag::NAMESPACE], Some(KEY)).await.unwrap();
    assert_eq!(fetched.counter, Some(roster.position).filter(|_| !client.is_sharded()));
}

async fn a_lost_counter_starts_a_new_epoch(tier: &Tier) {
    let client = tier.client().await;
    let first = client.counter().await.unwrap().unwrap();
    tier.evict_everything().await;
    assert_eq!(client.counter().await.unwrap(), None);
    let second = client.register(LONG).await.position;
    assert_eq!(client.counter().await.unwrap(), Some(second));

    tier.evict_everything().await;
    client.announce(&[], &announcement(&[])).await.unwrap();
    let third = client.counter().await.unwrap().unwrap();
    assert_eq!((second.number, third.number), (0, 1));
    assert!(first.epoch != second.epoch && second.epoch != third.epoch);
}

async fn an_unreadable_announcement_is_reported(tier: &Tier) {
    let mut client = tier.client().await;
    tier.garble(&client).await;
    assert_eq!(client.hear().await, Message::Garbled);
}

async fn the_log_gives_what_follows_a_position_in_its_epoch_page_by_page(tier: &Tier) {
    let client = tier.client().await;
    let start = client.counter().await.unwrap().unwrap();
    let mut sent = Vec::new();
    for batch in 0..260 {
        let announcement = Announcement { batch, ..announcement(&tags()) };
        sent.push((client.announce(&[], &announcement).await.unwrap().position, announcement));
    }
    assert_eq!(client.log_after(start).await.unwrap(), sent[..256]);
    assert_eq!(client.log_after(sent[255].0).await.unwrap(), sent[256..]);
    assert_eq!(client.log_after(sent[259].0).await.unwrap(), []);
    assert_eq!(client.log_after(Position { epoch: !start.epoch, ..start }).await.unwrap(), []);

    tier.evict_everything().await;
    assert_eq!(client.log_after(start).await.unwrap(), []);
}

async fn each_primary_keeps_its_identity_and_its_own_seal(tier: &Tier) {
    let (client, other) = (tier.client().await, tier.client().await);
    let mut servers = client.servers().await.unwrap();
    let ids: HashSet<_> = servers.iter().map(|server| server.id.unwrap()).collect();
    assert_eq!((ids.len(), ids.len() > 1), (servers.len(), tier.is_sharded()));

    assert!(servers.iter().all(|server| !server.has_evicted));

    for index in 0..servers.len() {
        assert_eq!(other.servers().await.unwrap(), servers);
        let seal = Seal { server: u64::MAX, position: Position { epoch: 3, number: index as u64 } };
        client.seal(index, seal).await.unwrap();
        assert_eq!(servers[index].seal.replace(seal), None);
    }
    assert_eq!(other.servers().await.unwrap(), servers);
}
