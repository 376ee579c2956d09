//! Writing a loaded entry to Redis without undoing a purge.
//!
//! The tokens are taken *before* the bus counter is read. A purge that unlinks a token after that
//! ends the entry. One that unlinked it earlier has announced itself earlier still, so the counter
//! shows it and the entry is given up.

use std::time::Duration;

use bytes::Bytes;

use super::bus::Position;
use super::format;
use super::lease::{Change, Fence};
use super::link::Link;
use super::scripts::{TOKENS, millis};
use super::state::Fleet;
use super::sweep::Chore;
use super::wakes::Ending;
use crate::entry::{Entry, Facts, Tokens};
use crate::load::Encode;
use crate::redis::{Fault, Reply};
use crate::tag::{Tag, Token};

/// Tokens are set before their entry, and must still outlive it.
const TOKEN_SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Yes,
    /// Another load of the key has come between, and its data may be newer.
    Fenced,
    /// A purge overtook the load, or Redis failed.
    No,
}

impl Fleet {
    pub async fn store(&self, link: &Link, entry: &Entry, encode: Encode, fence: Fence) -> Stored {
        let stored = self.write(link, entry, encode, fence.condition()).await.unwrap_or(Stored::No);
        match stored {
            Stored::Yes | Stored::Fenced => fence.spent(),
            Stored::No => fence.end(Ending::NotStored),
        }
        stored
    }

    async fn write(
        &self,
        link: &Link,
        entry: &Entry,
        encode: Encode,
        fence: (&'static str, Bytes),
    ) -> Result<Stored, Fault> {
        let tokens = self.take_tokens(link, entry).await?;
        self.catch_up(link).await?;
        if self.bus.underway.names_any(&entry.facts.tags) || !entry.holds(&self.ledger) {
            return Ok(Stored::No);
        }
        let facts =
            Facts { born: link.redis_clock.export(entry.facts.born), ..entry.facts.clone() };
        let value =
            format::encode(entry.key.digest(), &facts, &tokens, entry.weight as usize, encode);
        let _ = entry.tokens.set(tokens);
        let change = Change::Set { value, lifetime: entry.retention_left(self.config.clock.now()) };
        let held = link.finish(&entry.key, fence, Ending::Stored, change).await?;
        Ok(if held { Stored::Yes } else { Stored::Fenced })
    }

    async fn take_tokens(&self, link: &Link, entry: &Entry) -> Result<Tokens, Fault> {
        let lifetime = entry.retention_left(self.config.clock.now()) + TOKEN_SLACK;
        let take = |tags: Vec<Tag>| async move {
            let keys: Vec<_> =
                tags.iter().flat_map(|&tag| [link.names.token(tag), link.names.set(tag)]).collect();
            let mut args = vec![millis(lifetime), link.names.entry(&entry.key)];
            for tag in &tags {
                let has_set = !entry.key.implicit_tags().contains(tag);
                args.extend([
                    rand::random::<Token>().to_vec().into(),
                    Bytes::from(if has_set { "1" } else { "0" }),
                ]);
            }
            let replies = link.client.eval(&TOKENS, &keys, &args).await?.into_array(keys.len())?;
            let token = |(&tag, reply): (&Tag, &[Reply])| {
                let [Reply::Bytes(token), Reply::Integer(has_expired)] = reply else {
                    return None;
                };
                if *has_expired == 1 {
                    self.chores.add(Chore::Prune(tag));
                }
                Token::try_from(&token[..]).ok()
            };
            tags.iter()
                .zip(replies.chunks(2))
                .map(token)
                .collect::<Option<_>>()
                .ok_or_else(Fault::unexpected)
        };
        Ok(link
            .slots
            .each(entry.facts.tags.to_vec(), |&tag| link.names.token(tag), take)
            .await?
            .into())
    }

    /// Returns once the ledger covers every announcement made so far.
    async fn catch_up(&self, link: &Link) -> Result<(), Fault> {
        let before = self.bus.heard();
        let counter =
            link.client.call("GET", std::slice::from_ref(&link.names.counter)).await?.into_bytes();
        let Some(counter) = counter.as_deref().and_then(Position::parse) else {
            // The next heartbeat starts a new epoch.
            link.client.report_trouble();
            return Err(Fault::refused("the bus counter is gone"));
        };
        self.heed(self.bus.catch_up(before, counter, self.config.redis_timeout).await);
        Ok(())
    }
}
