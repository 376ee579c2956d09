//! Reading an entry from Redis and checking its tokens.

use bytes::Bytes;

use super::format::{self, Record, STAMP_LEN, Stamp};
use super::link::Link;
use super::names::{KeyName, key_name};
use super::reader::Values;
use super::scripts::number;
use crate::entry::Entry;
use crate::key::Key;
use crate::redis::Fault;
use crate::tag::{Tag, Token};

/// For a copy heavier than this, asking for the stamp alone is worth a command of its own.
const PEEK_ABOVE: u32 = 8 << 10;

/// What Redis has under a key.
pub(crate) enum Remote {
    /// The entry of which this instance has a copy.
    Same(Stamp),
    /// A whole entry whose tokens all match. `facts.born` is on this instance's clock.
    Other(Record),
    /// Nothing that can be used.
    Missing(Stamp),
}

pub(crate) struct Reading {
    pub remote: Remote,
    /// A token of this instance's copy is gone.
    pub copy_purged: bool,
}

impl Link {
    /// One round trip, and one more for an entry with tags that `copy` does not have.
    pub async fn read(&self, key: &Key, copy: Option<&Entry>) -> Result<Reading, Fault> {
        let copy = copy.and_then(|copy| Some((copy, copy.tokens.get()?)));
        let implicit = key.implicit_tags();
        let tags = copy.map_or(&implicit[..], |(copy, _)| &copy.facts.tags);
        let name = key_name(key);

        let peeks = copy.is_some_and(|(copy, _)| copy.weight > PEEK_ABOVE);
        let (tokens, mut value) = if peeks {
            Box::pin(self.peek(key, tags)).await?
        } else {
            self.get(tags, Some(name)).await?
        };

        let copy_purged = copy.is_some_and(|(_, expected)| !all_match(expected, &tokens));
        let is_same = |value: &Bytes| {
            copy.is_some_and(|(copy, _)| value.starts_with(&Stamp::of_id(copy.facts.id).0))
        };
        if peeks && value.as_ref().is_some_and(|stamp| !is_same(stamp)) {
            value = self.get(&tags[..1], Some(name)).await?.1;
        }
        let remote = match value {
            None => Remote::Missing(Stamp::default()),
            Some(value) if is_same(&value) && !copy_purged => Remote::Same(Stamp::of_value(&value)),
            Some(value) => match self.validate(key, &value, tags, &tokens).await? {
                Some(record) => Remote::Other(record),
                None => Remote::Missing(Stamp::of_value(&value)),
            },
        };
        Ok(Reading { remote, copy_purged })
    }

    /// Decodes `value` if its tokens match. Those of `known_tags` have been read with it.
    async fn validate(
        &self,
        key: &Key,
        value: &Bytes,
        known_tags: &[Tag],
        known: &Values,
    ) -> Result<Option<Record>, Fault> {
        let record = format::decode(key.digest(), value);
        let Some(mut record) =
            record.filter(|record| record.facts.tags.starts_with(&key.implicit_tags()))
        else {
            return Ok(None);
        };
        // On a cluster, a token read beside the entry can be older than the entry. So a mismatch
        // counts only when the token was read after it.
        let valid = record.facts.tags[..] == *known_tags && all_match(&record.tokens, known)
            || all_match(&record.tokens, &self.get(&record.facts.tags, None).await?.0);
        record.facts.born = self.redis_clock.import(record.facts.born);
        Ok(valid.then_some(record))
    }

    /// Like [`get`](Self::get), with only the stamp of the value.
    async fn peek(&self, key: &Key, tags: &[Tag]) -> Result<(Values, Option<Bytes>), Fault> {
        let range = [self.names.entry(key), number(0), number(STAMP_LEN - 1)];
        let (stamp, tokens) =
            tokio::join!(self.client.call("GETRANGE", &range), self.get(tags, None));
        let stamp = stamp.or_else(|fault| fault.unless("WRONGTYPE"))?.into_bytes();
        Ok((tokens?.0, stamp.filter(|stamp| !stamp.is_empty())))
    }

    /// The tokens of `tags`, of which the first is the namespace, and the value under `also`.
    async fn get(
        &self,
        tags: &[Tag],
        also: Option<KeyName>,
    ) -> Result<(Values, Option<Bytes>), Fault> {
        let values = self.gets.get(tags, also);
        let mut values = values.await.map_err(|_| Fault::unreachable("a read failed"))?;
        let value = if values.len() > tags.len() { values.pop().flatten() } else { None };
        Ok((values, value))
    }
}

/// A missing token matches nothing.
fn all_match(expected: &[Token], found: &Values) -> bool {
    found.iter().map(Option::as_deref).eq(expected.iter().map(|token| Some(&token[..])))
}
