//! The one step in which a single server takes an entry's tokens and stores it, and reads of many keys.

use tower_levee::simulation::{
    Ask, Blank, Fence, Grant, Listing, NewEntry, Position, Stored, Tag, Tokens,
};

use crate::client::{Client, KEY, LONG, OLD, OTHER_KEY, announcement, tags};
use crate::tier::Tier;

on_every_tier!(
    a_store_ends_at_once_only_if_no_announcement_is_unheard,
    reads_of_many_keys_give_what_single_reads_do,
);

async fn a_store_ends_at_once_only_if_no_announcement_is_unheard(tier: &Tier) {
    let client = tier.client().await;
    if tier.is_sharded() {
        // Its tokens and its counter are in other slots, so the engine takes one step for each.
        return assert!(client.is_sharded());
    }
    let (value, named) = (Blank::sample([7; 9], 7, b"rest"), tags());
    let store = async |fence, heard| store(&client, &value, &named, fence, heard).await;
    let before = client.counter().await.unwrap().unwrap();
    let now = client.announce(&[], &announcement(&[])).await.unwrap().position;
    assert_eq!(client.lease(KEY, 1, LONG).await, Grant::Granted);

    let (tokens, stored) = store(Fence::Lease(1), before).await;
    assert_eq!((tokens.len(), stored), (7, Stored::NotYet(Some(now))));
    assert_eq!(client.token(named[4]).await, Some(tokens[5]));
    assert_eq!(store(Fence::Lease(2), now).await, (tokens.clone(), Stored::Done(false)));
    assert_eq!(client.entry(KEY).await, None);

    assert_eq!(store(Fence::Lease(1), now).await, (tokens.clone(), Stored::Done(true)));
    assert_eq!(client.entry(KEY).await, Some(value.clone().with_tokens(&tokens)));
    assert!(!client.renew(KEY, 1, LONG).await.unwrap(), "the lease is released");
}

async fn store(
    client: &Client,
    value: &Blank,
    named: &[Tag],
    fence: Fence,
    heard: Position,
) -> (Tokens, Stored) {
    let listing = Listing { key: KEY, implicit: &[Tag::NAMESPACE], named, life: LONG };
    (**client).store(NewEntry { listing, value, life: LONG, fence: &fence }, heard).await.unwrap()
}

async fn reads_of_many_keys_give_what_single_reads_do(tier: &Tier) {
    let (client, [tag, other, ..]) = (tier.client().await, tags());
    client.take_tokens(KEY, &[Tag::NAMESPACE], &[tag], LONG).await.unwrap();
    assert!(client.store(KEY, Fence::None, OLD).await);
    assert!(client.store(OTHER_KEY, Fence::None, &[7; 20_000]).await);

    let keys = [Some(KEY), Some(OTHER_KEY), Some([9; 16]), None].into_iter().cycle();
    let ask = |(key, tag)| Ask { tags: [Tag::NAMESPACE, tag].into(), key };
    let asks: Vec<_> = keys.zip([tag, other, tag].into_iter().cycle()).map(ask).take(300).collect();
    let all = client.get_many(&asks).await;
    assert_eq!(all.len(), asks.len());
    for (ask, fetched) in asks.iter().zip(all) {
        assert!(fetched == client.get(&ask.tags, ask.key).await.ok(), "{ask:?}");
    }
}
