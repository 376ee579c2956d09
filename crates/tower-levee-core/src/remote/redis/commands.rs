//! Each step of the contract, as Redis commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, try_join_all};

use super::bulk::Bulk;
use super::client::Client;
use super::monitor::Work;
use super::names::Names;
use super::reader::Reader;
use super::reply::Reply;
use super::scripts::*;
use super::stub::Stub;
use super::sweep::{Chore, Sweeper};
use super::wire;
use crate::model::{KeyName, PurgeKind, Tag, Tags, Token, Tokens};
use crate::remote::format::STAMP_LEN;
use crate::remote::*;
use crate::runtime::Time;

const LOG_PAGE: usize = 256;

/// How often a read starts again because its large entry was replaced meanwhile.
const MOST_REREADS: usize = 2;

/// A seal must outlive every entry, which is fresh for a year at most and then stale for another.
const SEAL_LIFE: Duration = Duration::from_secs(2 * 366 * 24 * 3600);

/// Among this many names there is one for every slot.
const SEAL_NAMES: u32 = 120_000;

pub(super) struct Commands {
    client: Arc<Client>,
    bulk: Arc<Bulk>,
    names: Arc<Names>,
    reader: Reader,
    sweeper: Arc<Sweeper>,
    member: MemberId,
    /// On a cluster, the id of the node that has this connection's subscription.
    node: AtomicU64,
    /// Whether the server has counted this connection's subscription. Some proxies never do.
    was_counted: AtomicBool,
    /// The key of each primary's seal.
    seals: Vec<Bytes>,
}

impl Commands {
    pub fn new(
        client: Arc<Client>,
        bulk: Arc<Bulk>,
        names: Arc<Names>,
        reader: Reader,
        sweeper: Arc<Sweeper>,
        member: MemberId,
    ) -> Self {
        let seals =
            client.one_per_primary(&names.counter(), (0..SEAL_NAMES).map(|it| names.seal(it)));
        let (node, was_counted) = Default::default();
        Self { client, bulk, names, reader, sweeper, member, node, was_counted, seals }
    }

    /// Puts the value in place of the stub that a read of `tags` and `key` has found. A stub whose
    /// body is gone stays. It is a miss, and has the stamp that a load needs to replace it.
    async fn follow_stub(
        &self,
        tags: Tags,
        key: KeyName,
        mut fetched: Fetched,
    ) -> Result<Fetched, Fault> {
        let mut tried = Vec::new();
        while let Some(stub) = fetched.entry.as_deref().and_then(Stub::parse)
            && !tried.contains(&stub)
            && tried.len() <= MOST_REREADS
        {
            if let Some(value) = self.bulk.read(&self.names, key, stub).await? {
                return Ok(Fetched { entry: Some(value), ..fetched });
            }
            tried.push(stub);
            fetched = self.reader.get(&tags, Some(key)).await.map_err(read_failed)?;
        }
        Ok(fetched)
    }

    /// Publishes from outside a script, at the node that has the subscriptions.
    async fn publish(&self, channel: String, message: Bytes) -> Result<(), Fault> {
        let (counter, args) = (self.names.counter(), [channel.into(), message]);
        self.client.call_near(Work::Fleet, &counter, "PUBLISH", &args).await.map(drop)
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
        let replies = self.client.eval_with_data(&TOKENS, &keys, &args).await?;
        let replies = replies.into_array(keys.len())?;
        let token = |(&(tag, has_set), reply): (&(Tag, bool), &[Reply])| {
            let [token, Reply::Integer(has_expired_members)] = reply else { return None };
            if *has_expired_members == 1 {
                self.sweeper.add(Chore::Prune { set: self.names.set(tag) });
            }
            if has_set {
                self.sweeper.note_growth(|| self.names.set(tag), self.client.config());
            }
            token.as_token()
        };
        tags.iter()
            .zip(replies.chunks(2))
            .map(token)
            .collect::<Option<_>>()
            .ok_or_else(Fault::unexpected)
    }

    /// Runs the purge script for tags that share a slot, and gives what it says of an announcement.
    async fn run_purge(
        &self,
        tags: &[Tag],
        kind: PurgeKind,
        announcement: Option<&Announcement>,
    ) -> Result<Vec<Reply>, Fault> {
        let (names, purge) = (&self.names, self.client.nonce());
        let mut keys = Vec::new();
        for &tag in tags {
            keys.extend([names.token(tag), names.set(tag), names.sweep_list(tag, purge)]);
        }
        let mut args = match kind {
            PurgeKind::Expire(time) => vec![time.0.to_le_bytes().to_vec().into()],
            _ => vec![Bytes::new()],
        };
        if let Some(announcement) = announcement {
            keys.extend_from_slice(names.bus_keys());
            let channel = names.bus_channel().to_owned().into();
            let lists_members = number(u8::from(announcement.reply_to.is_some()));
            args.extend([
                hex(self.client.nonce()),
                channel,
                wire::announcement(announcement),
                lists_members,
            ]);
        }
        let mut reply = self.client.eval(&PURGE, &keys, &args).await?.into_list()?;
        let tokens = reply.pop().ok_or_else(Fault::unexpected)?.into_array(tags.len())?;
        for (&tag, token) in tags.iter().zip(tokens) {
            if let Some(token) = token.as_token() {
                self.sweeper.add(Chore::Sweep { list: names.sweep_list(tag, purge), token });
            }
        }
        Ok(reply)
    }

    /// Runs the heartbeat or the roll call, with the arguments that they share and then its `own`.
    async fn run_on_register(
        &self,
        script: &Script,
        unknown_for: Duration,
        own: Vec<Bytes>,
    ) -> Result<Vec<Reply>, Fault> {
        // Where this node has never counted the subscription, no roll call may take it for gone.
        let is_elsewhere = self.client.is_cluster() && !self.was_counted.load(Relaxed);
        let node = if is_elsewhere { self.member } else { self.node.load(Relaxed) };
        let mut args = vec![
            hex(self.client.nonce()),
            format!("{:016x}{node:016x}", self.member).into(),
            self.names.own_channels().into(),
            self.names.members_channel().to_owned().into(),
            millis(unknown_for),
        ];
        args.extend(own);
        self.client.eval(script, self.names.bus_keys(), &args).await?.into_list()
    }

    async fn server(&self, seal_key: &Bytes) -> Result<Server, Fault> {
        // Unlike GET, MGET takes a key of the wrong type for a missing one.
        let seal = self.client.call(Work::Fleet, "MGET", std::slice::from_ref(seal_key));
        let (server, seal) = tokio::try_join!(self.client.identify(seal_key), seal)?;
        let seal = seal.into_list()?.pop().and_then(Reply::into_bytes);
        Ok(Server { seal: seal.as_deref().and_then(wire::parse_seal), ..server })
    }
}

fn read_failed(_: impl Sized) -> Fault {
    Fault::unreachable("a read failed")
}

/// Reads the counter, the time and the members with which a script's reply begins.
fn roster(reply: &[Reply]) -> Result<Roster, Fault> {
    let [Reply::Bytes(counter), Reply::Integer(micros), Reply::Array(listed), ..] = reply else {
        return Err(Fault::unexpected());
    };
    let member = |pair: &[Reply]| {
        let [Reply::Bytes(name), Reply::Bytes(end)] = pair else { return None };
        let id = MemberId::from_str_radix(str::from_utf8(name.get(..16)?).ok()?, 16).ok()?;
        let end: i64 = str::from_utf8(end).ok()?.parse().ok()?;
        Some((
            id,
            Duration::from_micros(end.checked_mul(1000)?.checked_sub(*micros)?.try_into().ok()?),
        ))
    };
    // They come in the order of their ends, so a member that is listed twice keeps the later.
    let members: BTreeMap<_, _> = listed.chunks(2).filter_map(member).collect();
    let position = wire::parse_position(counter).ok_or_else(Fault::unexpected)?;
    Ok(Roster { position, members, time: Time(micros.saturating_mul(1000)) })
}

impl Remote for Commands {
    fn is_sharded(&self) -> bool {
        self.client.is_sharded()
    }

    fn get(&self, tags: &[Tag], key: Option<KeyName>) -> Step<'_, Fetched> {
        let (fetched, tags) = (self.reader.get(tags, key), Tags::from_slice(tags));
        Box::pin(async move {
            let fetched = fetched.await.map_err(read_failed)?;
            match key.filter(|_| fetched.entry.as_deref().and_then(Stub::parse).is_some()) {
                Some(key) => Box::pin(self.follow_stub(tags, key, fetched)).await,
                None => Ok(fetched),
            }
        })
    }

    fn stamp(&self, key: KeyName) -> Step<'_, Stamp> {
        Box::pin(async move {
            let range = [self.names.entry(key), number(0), number(STAMP_LEN - 1)];
            // A hot entry's body must count as used too, or Redis would evict it.
            let touch = [self.names.body(key), Bytes::new()];
            let (stamp, _) = tokio::join!(
                self.client.read_key("GETRANGE", &range),
                self.client.call(Work::Chore, "HEXISTS", &touch),
            );
            Ok(Stamp::of_value(&stamp?))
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
        let (channel, message) = (self.names.wake_channel(), wire::load_ended(key, outcome));
        // The script runs in the entry's slot, from which it may not be able to reach the channel.
        let from_script = if self.names.has_channels_in_bus_slot() { "" } else { channel };
        args.extend([from_script.to_owned().into(), message.clone()]);
        Box::pin(async move {
            let mut keys = vec![self.names.entry(key), self.names.lease(key), self.names.body(key)];
            let reply = match change {
                Change::Set(mut value, mut life) => {
                    if let Some(stub) = Stub::encode(&value) {
                        let clock = &self.client.config().clock;
                        let began = clock.unmoved();
                        keys.push(Box::pin(self.bulk.upload(&self.names, key, &value)).await?);
                        (value, life) = (stub, life.saturating_sub(clock.unmoved() - began));
                    }
                    args.extend(["set".into(), value, millis(life)]);
                    self.client.eval_with_data(&FINISH, &keys, &args).await
                }
                Change::Remove | Change::Keep => {
                    args.push(if change == Change::Remove { "unlink" } else { "keep" }.into());
                    self.client.eval(&FINISH, &keys, &args).await
                }
            };
            let reply = reply?.into_integer()?;
            if reply == 2 {
                // Waiters that hear nothing ask again.
                let _ = Box::pin(self.publish(channel.to_owned(), message)).await;
            }
            Ok(reply != 0)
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

    fn purge<'a>(&'a self, tags: &'a [Tag], kind: PurgeKind) -> Step<'a, ()> {
        let purge = move |tags: Vec<Tag>| async move { self.run_purge(&tags, kind, None).await };
        let purged = self.client.per_slot(tags.to_vec(), |&tag| self.names.token(tag), purge);
        Box::pin(async { purged.await.map(drop) })
    }

    fn announce<'a>(&'a self, tags: &'a [Tag], announcement: &'a Announcement) -> Step<'a, Roster> {
        Box::pin(async {
            roster(&self.run_purge(tags, announcement.kind, Some(announcement)).await?)
        })
    }

    fn log_after(&self, after: Position) -> Step<'_, Vec<(Position, Announcement)>> {
        Box::pin(async move {
            let mut args = vec![self.names.log(), format!("({}", after.number).into()];
            args.extend(["+inf", "BYSCORE", "LIMIT", "0"].map(Bytes::from));
            args.push(number(LOG_PAGE));
            let log = match self.client.call(Work::Fleet, "ZRANGE", &args).await {
                Err(fault) if fault.has_code("WRONGTYPE") => Vec::new(),
                reply => reply?.into_list()?,
            };
            let log =
                log.into_iter().filter_map(|text| wire::parse_announcement(&text.into_bytes()?));
            Ok(log
                .filter(|(position, _)| position.has_reached(after) && *position != after)
                .collect())
        })
    }

    fn counter(&self) -> Step<'_, Option<Position>> {
        Box::pin(async {
            let counter =
                self.client.call(Work::Store, "GET", &[self.names.counter()]).await?.into_bytes();
            Ok(counter.as_deref().and_then(wire::parse_position))
        })
    }

    fn heartbeat(
        &self,
        number: u64,
        length: Option<Duration>,
        unknown_for: Duration,
    ) -> Step<'_, Roster> {
        Box::pin(async move {
            // A length of zero leaves the register, and must not be rounded up.
            let length_arg = length.map(|it| if it.is_zero() { "0".into() } else { millis(it) });
            let args = [hex(number)].into_iter().chain(length_arg).collect();
            let reply = self.run_on_register(&HEARTBEAT, unknown_for, args).await?;
            let is_counted = !matches!(reply.last(), Some(Reply::Integer(0)));
            let was_counted = self.was_counted.fetch_or(is_counted, Relaxed);
            if self.client.is_cluster() && length.is_some() && was_counted && !is_counted {
                return Err(Fault::unreachable("the bus has moved to another node"));
            }
            roster(&reply)
        })
    }

    fn roll_call<'a>(&'a self, members: &'a [MemberId], unknown_for: Duration) -> Step<'a, Roster> {
        let args = [millis(LINGER)].into_iter().chain(members.iter().copied().map(hex)).collect();
        Box::pin(async move { roster(&self.run_on_register(&ROLL_CALL, unknown_for, args).await?) })
    }

    fn acknowledge(&self, position: Position, to: Option<MemberId>) -> Step<'_, ()> {
        let to_all = || self.names.members_channel().to_owned();
        let channel = to.map_or_else(to_all, |member| self.names.own_channel(member));
        Box::pin(self.publish(channel, wire::ack(position, self.member)))
    }

    fn servers(&self) -> Step<'_, Vec<Server>> {
        Box::pin(async {
            let servers = try_join_all(self.seals.iter().map(|key| self.server(key))).await?;
            let node = servers.first().filter(|_| self.client.is_cluster()).and_then(|it| it.id);
            self.node.store(node.unwrap_or(0), Relaxed);
            Ok(servers)
        })
    }

    fn seal(&self, index: usize, seal: Seal) -> Step<'_, ()> {
        let args = [wire::seal(seal), millis(SEAL_LIFE)];
        Box::pin(async move {
            self.client.eval(&SEAL, &self.seals[index..=index], &args).await.map(drop)
        })
    }

    fn ping(&self) -> Step<'_, ()> {
        Box::pin(self.client.ping_cluster())
    }

    fn trouble(&self) -> Option<Fault> {
        self.client.monitor().trouble()
    }

    fn swept(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.sweeper.idle())
    }
}
