//! The tokens of tags, and what a purge does to them.

use std::collections::HashSet;

use levee_testkit::{eventually, within};
use tokio::time::sleep;
use tower_levee::simulation::{Fence, PurgeKind, Tag, TagTokens, Time};

use crate::client::{KEY, LONG, OLD, OTHER_KEY, SHORT, tags};
use crate::tier::Tier;

on_every_tier!(
    each_tag_keeps_one_token_until_it_is_purged,
    a_token_lasts_as_long_as_its_longest_entry,
    a_soft_purge_keeps_the_last_sixteen_tokens_until_a_purge,
    a_purge_sweeps_only_the_entries_that_carry_the_token_of_a_named_tag,
);

async fn each_tag_keeps_one_token_until_it_is_purged(tier: &Tier) {
    let client = tier.client().await;
    assert_eq!(client.is_sharded(), tier.is_sharded());
    let all = [&[Tag::NAMESPACE][..], &tags()].concat();
    let take = async |key| client.take_tokens(key, &all[..2], &all[2..], LONG).await.unwrap();
    let read = async || {
        let found = client.get(&all, None).await.unwrap().tokens;
        found.iter().map(|tokens| tokens.current).collect::<Vec<_>>()
    };
    assert_eq!(read().await, [None; 7]);

    let tokens = take(KEY).await;
    assert_eq!(tokens.iter().collect::<HashSet<_>>().len(), 7);
    assert_eq!(take(OTHER_KEY).await, tokens);
    let mut expected: Vec<_> = tokens.iter().copied().map(Some).collect();
    assert_eq!(read().await, expected);

    client.remove(&all[..4]).await;
    expected[..4].fill(None);
    assert_eq!(read().await, expected);
    let renewed = take(KEY).await;
    assert!(renewed[..4].iter().all(|token| !tokens.contains(token)));
    assert_eq!(renewed[4..], tokens[4..]);
}

async fn a_token_lasts_as_long_as_its_longest_entry(tier: &Tier) {
    let client = tier.client().await;
    let [brief, lengthened, not_shortened, ..] = tags();
    for (tag, lives) in
        [(brief, [SHORT; 2]), (lengthened, [SHORT, LONG]), (not_shortened, [LONG, SHORT])]
    {
        for life in lives {
            client.take_tokens(KEY, &[], &[tag], life).await.unwrap();
        }
    }
    sleep(2 * SHORT).await;
    eventually("the token expires", async || client.token(brief).await.is_none()).await;
    assert!(client.token(lengthened).await.is_some());
    assert!(client.token(not_shortened).await.is_some());
}

async fn a_purge_sweeps_only_the_entries_that_carry_the_token_of_a_named_tag(tier: &Tier) {
    let client = tier.client().await;
    let [implicit, named, ..] = tags();
    let [swept, loaded_since, only_implicit] = [[1; 16], [2; 16], [3; 16]];
    for key in [swept, loaded_since, only_implicit] {
        let named = if key == only_implicit { &[][..] } else { &[named] };
        let tokens = client.take_tokens(key, &[implicit], named, LONG).await.unwrap();
        assert!(client.store(key, Fence::None, &[OLD, tokens.as_flattened()].concat()).await);
    }
    assert!(client.store(loaded_since, Fence::None, OLD).await);

    client.remove(&[implicit, named]).await;
    within("the sweep ends", client.swept()).await;
    assert_eq!(client.entry(swept).await, None);
    assert!(client.entry(loaded_since).await.is_some());
    assert!(client.entry(only_implicit).await.is_some());
}

async fn a_soft_purge_keeps_the_last_sixteen_tokens_until_a_purge(tier: &Tier) {
    let client = tier.client().await;
    let [tag, ..] = tags();
    let read = async || client.get(&[Tag::NAMESPACE, tag], None).await.unwrap().tokens.remove(1);
    let expire = async |time| client.purge(&[tag], PurgeKind::Expire(Time(time))).await.unwrap();
    expire(0).await;
    assert_eq!(read().await, TagTokens::default());

    let mut expired = Vec::new();
    for time in 1..=18 {
        let token = client.take_tokens(KEY, &[], &[tag], LONG).await.unwrap()[0];
        assert_eq!(read().await, TagTokens { current: Some(token), expired: expired[..].into() });
        expire(time).await;
        // With no token to end, this one leaves no trace.
        expire(100).await;
        expired.insert(0, (token, Time(time)));
        expired.truncate(16);
        assert_eq!(read().await, TagTokens { current: None, expired: expired[..].into() });
    }
    client.remove(&[tag]).await;
    assert_eq!(read().await, TagTokens::default());
}
