//! Each step of the contract, as Redis commands.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::client::Client;
use super::names::Names;
use super::reader::Reader;
use super::reply::Reply;
use super::scripts::{ACQUIRE, FINISH, HEARTBEAT, PURGE, RENEW, TOKENS, hex, millis, number};
use super::sweep::{Chore, Sweeper};
use super::wire;
use crate::model::{KeyName, Tag, Token, Tokens};
use crate::remote::format::STAMP_LEN;
use crate::remote::{
    Announcement, Change, Fault, Fence, Fetched, Grant, Outcome, Position, Remote, Stamp, Step,
};
use crate::runtime::Time;

pub(super) struct Commands {
    client: Arc<Client>,
    names: Arc<Names>,
    reader: Reader,
    sweeper: Arc<Sweeper>,
    echo_channel: Bytes,
}

impl Commands {
    pub fn new(
        client: Arc<Client>,
        names: Arc<Names>,
        reader: Reader,
        sweeper: Arc<Sweeper>,
        echo_channel: String,
    ) -> Self {
        Self { client, names, reader, sweeper, echo_channel: echo_channel.into() }
    }

    /// [`Remote::take_tokens`] for tags that share a slot. Each says whether it has a set.
    async fn take_tokens_in_slot(
        &self,
        key: KeyName,
        tags: Vec<(Tag, bool)>,
        life: Duration,
    ) -> Result<Vec<Token>, Fault> {
        let (mut keys, mut args) = (Vec::new(), vec![millis(life), self.names.entry(key)]);
        for &(tag, has_set) in &tags {
            keys.extend([self.names.token(tag), self.names.set(tag)]);
            args.extend([
                self.client.nonce().to_le_bytes().to_vec().into(),
                number(u8::from(has_set)),
            ]);
        }
        let replies = self.client.eval(&TOKENS, &keys, &args).await?.into_array(keys.len())?;
        let token = |(&(tag, _), reply): (&(Tag, bool), &[Reply])| {
            let [token, Reply::Integer(has_expired_members)] = reply else { return None };
            if *has_expired_members == 1 {
                self.sweeper.add(Chore::Prune { set: self.names.set(tag) });
            }
            token.as_token()
        };
        tags.iter()
            .zip(replies.chunks(2))
            .map(token)
            .collect::<Option<_>>()
            .ok_or_else(Fault::unexpected)
    }

    /// [`Remote::purge`] for tags that share a slot.
    async fn purge_in_slot(
        &self,
        tags: &[Tag],
        announce: Option<&Announcement>,
    ) -> Result<(), Fault> {
        let (names, purge) = (&self.names, self.client.nonce());
        let (mut keys, mut args) = (Vec::new(), Vec::new());
        for &tag in tags {
            keys.extend([names.token(tag), names.set(tag), names.sweep_list(tag, purge)]);
        }
        if let Some(announcement) = announce {
            keys.push(names.counter());
            let channel = names.bus_channel().to_owned().into();
            args = vec![hex(self.client.nonce()), channel, wire::announcement(announcement)];
        }
        let tokens = self.client.eval(&PURGE, &keys, &args).await?.into_array(tags.len())?;
        for (&tag, token) in tags.iter().zip(tokens) {
            if let Some(token) = token.as_token() {
                self.sweeper.add(Chore::Sweep { list: names.sweep_list(tag, purge), token });
            }
        }
        Ok(())
    }
}

impl Remote for Commands {
    fn is_sharded(&self) -> bool {
        self.client.is_sharded()
    }

    fn get(&self, tags: &[Tag], key: Option<KeyName>) -> Step<'_, Fetched> {
        let fetched = self.reader.get(tags, key);
        Box::pin(async { fetched.await.map_err(|_| Fault::unreachable("a read failed")) })
    }

    fn stamp(&self, key: KeyName) -> Step<'_, Stamp> {
        Box::pin(async move {
            let range = [self.names.entry(key), number(0), number(STAMP_LEN - 1)];
            match self.client.call("GETRANGE", &range).await {
                Err(fault) if fault.has_code("WRONGTYPE") => Ok(Stamp::default()),
                reply => Ok(Stamp::of_value(&reply?.into_bytes().unwrap_or_default())),
            }
        })
    }

    fn acquire(&self, key: KeyName, seen: Stamp, holder: u64, length: Duration) -> Step<'_, Grant> {
        Box::pin(async move {
            let keys = [self.names.entry(key), self.names.lease(key)];
            let args = [seen.to_bytes(), hex(holder), millis(length)];
            Ok(match self.client.eval(&ACQUIRE, &keys, &args).await?.into_integer()? {
                1 => Grant::Granted,
                2 => Grant::EntryChanged,
                _ => Grant::HeldElsewhere,
            })
        })
    }

    fn renew(&self, key: KeyName, holder: u64, length: Duration) -> Step<'_, bool> {
        Box::pin(async move {
            let (keys, args) = ([self.names.lease(key)], [hex(holder), millis(length)]);
            Ok(self.client.eval(&RENEW, &keys, &args).await?.into_integer()? == 1)
        })
    }

    fn finish(
        &self,
        key: KeyName,
        fence: Fence,
        change: Change,
        outcome: Outcome,
    ) -> Step<'_, bool> {
        let mut args: Vec<Bytes> = match fence {
            Fence::Lease(holder) => vec!["lease".into(), hex(holder)],
            Fence::Unchanged(stamp) => vec!["stamp".into(), stamp.to_bytes()],
            Fence::None => vec!["none".into(), Bytes::new()],
        };
        args.extend([self.names.wake_channel().to_owned().into(), wire::load_ended(key, outcome)]);
        match change {
            Change::Set(value, life) => args.extend(["set".into(), value, millis(life)]),
            Change::Remove => args.push("unlink".into()),
            Change::Keep => args.push("keep".into()),
        }
        Box::pin(async move {
            let keys = [self.names.entry(key), self.names.lease(key)];
            Ok(self.client.eval(&FINISH, &keys, &args).await?.into_integer()? == 1)
        })
    }

    fn take_tokens<'a>(
        &'a self,
        key: KeyName,
        implicit: &'a [Tag],
        named: &'a [Tag],
        life: Duration,
    ) -> Step<'a, Tokens> {
        let tags =
            implicit.iter().map(|&tag| (tag, false)).chain(named.iter().map(|&tag| (tag, true)));
        let take = move |tags| self.take_tokens_in_slot(key, tags, life);
        let tokens = self.client.per_slot(tags.collect(), |&(tag, _)| self.names.token(tag), take);
        Box::pin(async { Ok(tokens.await?.into()) })
    }

    fn purge<'a>(&'a self, tags: &'a [Tag], announce: Option<&'a Announcement>) -> Step<'a, ()> {
        Box::pin(async move {
            if announce.is_some() {
                return self.purge_in_slot(tags, announce).await;
            }
            let purge = |tags: Vec<Tag>| async move {
                self.purge_in_slot(&tags, None).await.map(|()| Vec::<()>::new())
            };
            self.client.per_slot(tags.to_vec(), |&tag| self.names.token(tag), purge).await.map(drop)
        })
    }

    fn counter(&self) -> Step<'_, Option<Position>> {
        Box::pin(async {
            let counter = self.client.call("GET", &[self.names.counter()]).await?.into_bytes();
            Ok(counter.as_deref().and_then(wire::parse_position))
        })
    }

    fn heartbeat(&self, number: u64) -> Step<'_, (Position, Time)> {
        Box::pin(async move {
            let args =
                [hex(self.client.nonce()), self.echo_channel.clone(), format!("{number:x}").into()];
            let reply = self.client.eval(&HEARTBEAT, &[self.names.counter()], &args).await?;
            let [Reply::Bytes(counter), Reply::Integer(micros)] = &reply.into_array(2)?[..] else {
                return Err(Fault::unexpected());
            };
            let counter = wire::parse_position(counter).ok_or_else(Fault::unexpected)?;
            Ok((counter, Time(micros.saturating_mul(1000))))
        })
    }

    fn ping(&self) -> Step<'_, ()> {
        Box::pin(self.client.ping_cluster())
    }

    fn swept(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.sweeper.idle())
    }
}
