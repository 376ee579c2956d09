//! The names of keys and channels in Redis.
//!
//! What stands in braces chooses the cluster slot: an entry shares one with its lease and its body,
//! and a token with its set. Only the names of the first three carry a version, so that
//! purges reach every version.

use std::sync::OnceLock;

use bytes::{Bytes, BytesMut};

use crate::model::{KeyName, Tag};
use crate::remote::MemberId;

const DIGITS: usize = 32;

/// Formats 1 and 2 have the same names. So a fleet of both shares its leases, and each finds the other's
/// entries, though 0.1.0 takes those of format 2 for misses.
const VERSION: u8 = 1;

pub(super) struct Names {
    /// `levee:<namespace>:`
    prefix: String,
    /// The counter, the register and the log, which share a slot.
    bus_keys: [Bytes; 3],
    /// Every read asks for it.
    namespace_token: OnceLock<Bytes>,
    database: u8,
    /// The start of every channel's name.
    channels: String,
    members_channel: String,
    bus_channel: String,
    wake_channel: String,
}

impl Names {
    pub fn new(namespace: &str, database: u8) -> Self {
        let prefix = format!("levee:{namespace}:");
        Self::with_channels(prefix.clone(), prefix, database)
    }

    /// The names for a server on which a script can publish only within the slot of its keys.
    pub fn with_channels_in_bus_slot(&self) -> Self {
        let prefix = &self.prefix;
        Self::with_channels(prefix.clone(), format!("{prefix}{{{prefix}bus}}:"), self.database)
    }

    pub fn has_channels_in_bus_slot(&self) -> bool {
        self.channels != self.prefix
    }

    fn with_channels(prefix: String, channels: String, database: u8) -> Self {
        Self {
            bus_keys: ["", "-members", "-log"].map(|name| match name {
                "" => format!("{prefix}bus").into(),
                _ => format!("{prefix}bus{name}{{{prefix}bus}}").into(),
            }),
            namespace_token: OnceLock::new(),
            members_channel: format!("{channels}members:{database}"),
            bus_channel: format!("{channels}bus:{database}"),
            wake_channel: format!("{channels}wake{VERSION}:{database}"),
            prefix,
            database,
            channels,
        }
    }

    pub fn counter(&self) -> Bytes {
        self.bus_keys[0].clone()
    }

    pub fn log(&self) -> Bytes {
        self.bus_keys[2].clone()
    }

    pub fn bus_keys(&self) -> &[Bytes; 3] {
        &self.bus_keys
    }

    /// The off switches, in the slot of the bus.
    pub fn switches(&self) -> Bytes {
        format!("{0}bus-switches{{{0}bus}}", self.prefix).into()
    }

    /// The names that a seal can have. Among them is one for every slot.
    pub fn seals(&self) -> impl Iterator<Item = Bytes> {
        (0..120_000).map(|number| format!("{}bus-seal{{{number}}}", self.prefix).into())
    }

    pub fn bus_channel(&self) -> &str {
        &self.bus_channel
    }

    /// Carries the ends of loads to the instances that wait for their leases.
    pub fn wake_channel(&self) -> &str {
        &self.wake_channel
    }

    /// Carries what is for every member, and only members listen to it.
    pub fn members_channel(&self) -> &str {
        &self.members_channel
    }

    /// The start of each member's own channel, which its id follows.
    pub fn own_channels(&self) -> String {
        format!("{}echo:", self.channels)
    }

    pub fn own_channel(&self, member: MemberId) -> String {
        format!("{}{member:016x}", self.own_channels())
    }

    pub fn entry(&self, key: KeyName) -> Bytes {
        self.entry_in(&mut self.buffer(1), key)
    }

    pub fn lease(&self, key: KeyName) -> Bytes {
        self.name(&mut self.buffer(1), &[b'l', b'0' + VERSION], key)
    }

    /// Holds the pieces of a large entry.
    pub fn body(&self, key: KeyName) -> Bytes {
        self.name(&mut self.buffer(1), &[b'b', b'0' + VERSION], key)
    }

    /// Holds those pieces until all have arrived.
    pub fn upload(&self, key: KeyName, store: u64) -> Bytes {
        numbered(&self.name(&mut self.buffer(1), b"u", key), store)
    }

    pub fn is_entry(&self, name: &[u8]) -> bool {
        name.strip_prefix(self.prefix.as_bytes()).is_some_and(|rest| rest.starts_with(b"e"))
    }

    /// The lease of an entry that a tag's set lists, whichever version it has.
    pub fn lease_of(&self, entry: &Bytes) -> Bytes {
        self.sibling(entry, b'l')
    }

    /// The same for its body.
    pub fn body_of(&self, entry: &Bytes) -> Bytes {
        self.sibling(entry, b'b')
    }

    fn sibling(&self, entry: &Bytes, kind: u8) -> Bytes {
        let mut name = entry.to_vec();
        if self.is_entry(entry) {
            name[self.prefix.len()] = kind;
        }
        name.into()
    }

    pub fn token(&self, tag: Tag) -> Bytes {
        self.token_in(&mut self.buffer(1), tag)
    }

    pub fn namespace_token(&self) -> Bytes {
        self.namespace_token.get_or_init(|| self.token(Tag::NAMESPACE)).clone()
    }

    pub fn set(&self, tag: Tag) -> Bytes {
        self.name(&mut self.buffer(1), b"s", tag.0)
    }

    /// Where a purge moves the tag's set to have it swept.
    pub fn sweep_list(&self, tag: Tag, purge: u64) -> Bytes {
        numbered(&self.name(&mut self.buffer(1), b"d", tag.0), purge)
    }

    /// Room for `count` names, in one allocation.
    pub fn buffer(&self, count: usize) -> BytesMut {
        BytesMut::with_capacity(count * (self.prefix.len() + "e1:{}".len() + DIGITS))
    }

    pub fn entry_in(&self, buffer: &mut BytesMut, key: KeyName) -> Bytes {
        self.name(buffer, &[b'e', b'0' + VERSION], key)
    }

    pub fn token_in(&self, buffer: &mut BytesMut, tag: Tag) -> Bytes {
        self.name(buffer, b"t", tag.0)
    }

    fn name(&self, buffer: &mut BytesMut, kind: &[u8], id: [u8; 16]) -> Bytes {
        let mut digits = [0; DIGITS];
        hex::encode_to_slice(id, &mut digits).expect("two digits for each byte");
        for piece in [self.prefix.as_bytes(), kind, b":{", &digits, b"}"] {
            buffer.extend_from_slice(piece);
        }
        buffer.split().freeze()
    }
}

fn numbered(name: &[u8], number: u64) -> Bytes {
    [name, format!("{number:016x}").as_bytes()].concat().into()
}
