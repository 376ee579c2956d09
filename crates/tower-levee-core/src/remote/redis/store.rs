//! The commands that end a load: taking its tokens, and changing its entry.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::bulk::Bulk;
use super::client::Client;
use super::monitor::Work;
use super::names::Names;
use super::reply::Reply;
use super::scripts::{FINISH, STORE, TOKENS, hex, millis, number};
use super::stub::{LARGEST_INLINE, Stub};
use super::sweep::{Chore, Sweeper};
use super::wire;
use crate::model::{KeyName, Tag, Token, Tokens};
use crate::remote::{Change, Fault, Fence, Listing, NewEntry, Outcome, Position, Stored};

/// Few enough to keep one script near a millisecond.
const TAGS_PER_SCRIPT: usize = 128;

/// A tag, and whether it has a set.
type Listed = (Tag, bool);

pub(super) struct Storer {
    client: Arc<Client>,
    bulk: Arc<Bulk>,
    names: Arc<Names>,
    sweeper: Arc<Sweeper>,
}

impl Storer {
    pub fn new(
        client: Arc<Client>,
        bulk: Arc<Bulk>,
        names: Arc<Names>,
        sweeper: Arc<Sweeper>,
    ) -> Self {
        Self { client, bulk, names, sweeper }
    }

    /// See [`Remote::take_tokens`](crate::remote::Remote::take_tokens).
    pub async fn take_tokens(&self, listing: Listing<'_>) -> Result<Tokens, Fault> {
        let in_slot = |tags: Vec<Listed>| async move {
            let scripts = tags.chunks(TAGS_PER_SCRIPT).map(|tags| self.take_some(listing, tags));
            Ok(try_join_all(scripts).await?.concat())
        };
        let tags = listing.tags().collect();
        Ok(self.client.per_slot(tags, |&(tag, _)| self.names.token(tag), in_slot).await?.into())
    }

    async fn take_some(&self, listing: Listing<'_>, tags: &[Listed]) -> Result<Vec<Token>, Fault> {
        let (mut keys, mut args) = (Vec::new(), Vec::new());
        self.ask_for_tokens(listing, tags, &mut keys, &mut args);
        let reply = self.client.eval_with_data(&TOKENS, &keys, &args).await?;
        self.read_tokens(tags, &reply.into_list()?)
    }

    /// See [`Remote::store`](crate::remote::Remote::store).
    pub async fn store(
        &self,
        entry: NewEntry<'_>,
        heard: Position,
    ) -> Result<(Tokens, Stored), Fault> {
        let NewEntry { listing, value, life, fence } = entry;
        let tags: Vec<_> = listing.tags().collect();
        let (others, last) = tags.split_at(tags.len().saturating_sub(TAGS_PER_SCRIPT));
        let scripts = others.chunks(TAGS_PER_SCRIPT).map(|tags| self.take_some(listing, tags));
        let mut tokens = try_join_all(scripts).await?.concat();

        let (mut keys, mut args) = self.ending(listing.key, fence, Outcome::Stored);
        keys.push(self.names.counter());
        // A large value needs its tokens before it is cut into pieces.
        args.extend(match others.is_empty() && value.0.len() <= LARGEST_INLINE {
            true => [wire::position(heard), value.0.clone(), millis(life)],
            false => Default::default(),
        });
        self.ask_for_tokens(listing, last, &mut keys, &mut args);
        let reply = self.client.eval_with_data(&STORE, &keys, &args).await?.into_array(3)?;
        tokens.extend(self.read_tokens(last, &reply)?);
        let stored = match &reply[2] {
            Reply::Integer(ended) => {
                Stored::Done(self.wake(*ended, listing.key, Outcome::Stored).await)
            }
            Reply::Bytes(counter) => Stored::NotYet(wire::parse_position(counter)),
            _ => return Err(Fault::unexpected()),
        };
        Ok((tokens.into(), stored))
    }

    /// See [`Remote::finish`](crate::remote::Remote::finish).
    pub async fn finish(
        &self,
        key: KeyName,
        fence: Fence,
        change: Change,
        outcome: Outcome,
    ) -> Result<bool, Fault> {
        let (mut keys, mut args) = self.ending(key, &fence, outcome);
        let reply = match change {
            Change::Set(mut value, mut life) => {
                if let Some(stub) = Stub::encode(&value) {
                    let clock = &self.client.config().clock;
                    let began = clock.unmoved();
                    keys.push(Box::pin(self.bulk.upload(&self.names, key, &value)).await?);
                    (value, life) = (stub, Duration::saturating_sub(life, clock.unmoved() - began));
                }
                args.extend(["set".into(), value, millis(life)]);
                self.client.eval_with_data(&FINISH, &keys, &args).await
            }
            Change::Remove | Change::Keep => {
                args.push(if change == Change::Remove { "unlink" } else { "keep" }.into());
                self.client.eval(&FINISH, &keys, &args).await
            }
        };
        Ok(self.wake(reply?.into_integer()?, key, outcome).await)
    }

    /// The keys and arguments of `ending.lua`.
    fn ending(&self, key: KeyName, fence: &Fence, outcome: Outcome) -> (Vec<Bytes>, Vec<Bytes>) {
        let (kind, expected) = match fence {
            Fence::Lease(holder) => ("lease", hex(*holder)),
            Fence::Unchanged(stamp) => ("stamp", stamp.to_bytes()),
            Fence::None => ("none", Bytes::new()),
        };
        // The script runs in the entry's slot, from which it may not be able to reach the channel.
        let channel =
            if self.names.has_channels_in_bus_slot() { "" } else { self.names.wake_channel() };
        (
            vec![self.names.entry(key), self.names.lease(key), self.names.body(key)],
            vec![kind.into(), expected, channel.to_owned().into(), wire::load_ended(key, outcome)],
        )
    }

    /// Wakes the waiters that a script which gave `ended` could not. Returns whether its fence held.
    async fn wake(&self, ended: i64, key: KeyName, outcome: Outcome) -> bool {
        if ended == 2 {
            let args =
                [self.names.wake_channel().to_owned().into(), wire::load_ended(key, outcome)];
            // Waiters that hear nothing ask again.
            let _ = Box::pin(self.client.call_near(
                Work::Fleet,
                &self.names.counter(),
                "PUBLISH",
                &args,
            ))
            .await;
        }
        ended != 0
    }

    /// Adds the keys and arguments of `tokens.lua`.
    fn ask_for_tokens(
        &self,
        listing: Listing<'_>,
        tags: &[Listed],
        keys: &mut Vec<Bytes>,
        args: &mut Vec<Bytes>,
    ) {
        keys.extend(tags.iter().flat_map(|&(tag, _)| [self.names.token(tag), self.names.set(tag)]));
        let new_tokens = tags.iter().flat_map(|_| self.client.nonce().to_le_bytes()).collect();
        let without_set = tags.iter().take_while(|&&(_, has_set)| !has_set).count();
        args.extend([
            millis(listing.life),
            self.names.entry(listing.key),
            new_tokens,
            number(without_set),
        ]);
    }

    /// Reads what `tokens.lua` gives, and sees to the sets.
    fn read_tokens(&self, tags: &[Listed], reply: &[Reply]) -> Result<Vec<Token>, Fault> {
        let [Reply::Bytes(tokens), Reply::Array(to_prune), ..] = reply else {
            return Err(Fault::unexpected());
        };
        for place in to_prune {
            if let Reply::Integer(place @ 1..) = place
                && let Some(&(tag, _)) = tags.get(*place as usize - 1)
            {
                self.sweeper.add(Chore::Prune { set: self.names.set(tag) });
            }
        }
        for &(tag, _) in tags.iter().filter(|&&(_, has_set)| has_set) {
            self.sweeper.note_growth(|| self.names.set(tag), self.client.config());
        }
        Some(tokens.as_chunks().0.to_vec())
            .filter(|it| it.len() == tags.len())
            .ok_or_else(Fault::unexpected)
    }
}
