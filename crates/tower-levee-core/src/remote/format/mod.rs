//! The bytes of an entry in Redis. Numbers are little-endian, and times are in microseconds.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | format version, 2 |
//! | 8 | id; with the version, the entry's *stamp* |
//! | 2 | number of tags, with the key's two implicit ones |
//! | 8 each | their tokens |
//! | 16 each | the other tags |
//! | 16 | the epoch and the number of [`Record::checked`] |
//! | 1 to 9 each | as MessagePack integers: the end of the load on Redis's clock, the load time, fresh, stale-while-revalidate, stale-if-error, revalidation, the soft timeout plus one, and the payload's length if it is compressed. The last two are otherwise zero |
//! | any | the front end's payload, which may be a zstd frame |
//! | 8 | XXH3 of the last eight bytes of the key's digest and all the above but the tokens |
//!
//! Tokens come first, where a script can fill them in and a sweep looks for them. One that is damaged
//! matches nothing, so the checksum need not cover them. `first.rs` reads version 1.

mod compression;
mod first;

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::message::Position;
use crate::config::Config;
use crate::model::{EntryMeta, Key, Lifetime, Tag, Tags, Token, Tokens};
use crate::runtime::Time;

const VERSION: u8 = 2;
pub(super) const STAMP_LEN: usize = 9;
const TOKENS_AT: usize = STAMP_LEN + 2;

/// A sweep looks for tokens in this many bytes, and further only if there are too many tags for that.
pub(super) const HEAD_LEN: usize = 4096;

/// The first bytes of whatever is under an entry's name, which tell one load's entry from
/// another's. The default says that nothing is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Padded with zeros.
    bytes: [u8; STAMP_LEN],
    len: u8,
}

impl Stamp {
    /// The stamp of a stored value.
    pub fn of_value(value: &[u8]) -> Self {
        let padded = || std::array::from_fn(|at| value.get(at).copied().unwrap_or(0));
        let bytes = value.first_chunk().copied().unwrap_or_else(padded);
        Self { bytes, len: STAMP_LEN.min(value.len()) as u8 }
    }

    /// Whether it is that of the entry with this id.
    pub(crate) fn is_of(&self, id: u64) -> bool {
        matches!(self.as_slice(), [first::VERSION | VERSION, rest @ ..] if *rest == id.to_le_bytes())
    }

    pub(super) fn to_bytes(self) -> Bytes {
        Bytes::copy_from_slice(self.as_slice())
    }

    fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// An encoded entry whose tokens are still to be filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blank(pub(super) Bytes);

impl Blank {
    /// The bytes to store.
    pub fn with_tokens(self, tokens: &[Token]) -> Bytes {
        let (mut value, tokens) = (Vec::from(self.0), tokens.as_flattened());
        value[TOKENS_AT..][..tokens.len()].copy_from_slice(tokens);
        value.into()
    }

    /// Bytes that stand for an entry with this many tags, for tests of a tier.
    #[cfg(feature = "simulation")]
    pub fn sample(stamp: [u8; STAMP_LEN], tags: u16, rest: &[u8]) -> Self {
        let tokens = vec![0; usize::from(tags) * size_of::<Token>()];
        Self([&stamp[..], &tags.to_le_bytes(), &tokens, rest].concat().into())
    }
}

/// A decoded entry. `meta.loaded_at` is on Redis's clock.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub meta: EntryMeta,
    pub tokens: Tokens,
    /// No purge that was announced up to here concerns the entry.
    pub checked: Position,
    pub payload: Bytes,
}

/// `payload` appends the front end's bytes, of which there are about `size`.
pub(crate) fn encode(
    key: &Key,
    meta: &EntryMeta,
    checked: Position,
    size: usize,
    payload: impl FnOnce(&mut Vec<u8>),
    config: &Config,
) -> Blank {
    let mut plain = Vec::with_capacity(size);
    payload(&mut plain);
    let compressed = config.compresses.then(|| compression::compress(&plain)).flatten();
    let (payload, inflated_len) = compressed.as_ref().map_or((&plain, 0), |it| (it, plain.len()));

    let mut out =
        Vec::with_capacity(112 + meta.tags.len() * size_of::<(Tag, Token)>() + payload.len());
    out.put_u8(VERSION);
    out.put_u64_le(meta.id);
    out.put_u16_le(meta.tags.len() as u16);
    out.put_bytes(0, meta.tags.len() * size_of::<Token>());
    let tokens_end = out.len();
    meta.tags[key.implicit_tags().len()..].iter().for_each(|tag| out.put_slice(&tag.0));
    out.put_u64_le(checked.epoch);
    out.put_u64_le(checked.number);

    let Lifetime { fresh, stale_while_revalidate, stale_if_error, revalidation, soft_timeout } =
        meta.lifetime;
    let soft_timeout = soft_timeout.map_or(Duration::ZERO, |it| it + Duration::from_micros(1));
    let spans =
        [meta.load_time, fresh, stale_while_revalidate, stale_if_error, revalidation, soft_timeout];
    let spans = spans.map(|span| span.as_micros().try_into().unwrap_or(i64::MAX));
    for number in [meta.loaded_at.0 / 1000].into_iter().chain(spans).chain([inflated_len as i64]) {
        rmp::encode::write_sint(&mut out, number).expect("a vector takes any write");
    }
    out.put_slice(payload);
    out.put_u64_le(checksum(key, &out[..TOKENS_AT], &out[tokens_end..]));
    Blank(out.into())
}

/// `None` for anything but a whole entry of a known version, stored for this key.
pub(crate) fn decode(key: &Key, value: &Bytes, config: &Config) -> Option<Record> {
    match *value.first()? {
        VERSION => decode_current(key, value, config),
        first::VERSION => first::decode(key, value),
        _ => None,
    }
}

fn decode_current(key: &Key, value: &Bytes, config: &Config) -> Option<Record> {
    let (mut rest, stated) = value.split_last_chunk()?;
    rest.split_off_first()?;
    let (id, tag_count) = (rest.try_get_u64_le().ok()?, usize::from(rest.try_get_u16_le().ok()?));
    let tokens =
        Tokens::from_slice(rest.split_off(..tag_count * size_of::<Token>())?.as_chunks().0);
    if checksum(key, &value[..TOKENS_AT], rest) != u64::from_le_bytes(*stated) {
        return None;
    }
    let implicit = key.implicit_tags();
    let named = rest.split_off(..tag_count.checked_sub(implicit.len())? * size_of::<Tag>())?;
    let mut tags = Tags::from(implicit);
    if !named.is_empty() {
        tags.extend(named.as_chunks().0.iter().copied().map(Tag));
    }
    let checked =
        Position { epoch: rest.try_get_u64_le().ok()?, number: rest.try_get_u64_le().ok()? };

    let loaded_at = Time(rmp::decode::read_int::<i64, _>(&mut rest).ok()?.checked_mul(1000)?);
    let mut number = || rmp::decode::read_int::<u64, _>(&mut rest).ok();
    let mut span = || number().map(Duration::from_micros);
    let load_time = span()?;
    let lifetime = Lifetime {
        fresh: span()?,
        stale_while_revalidate: span()?,
        stale_if_error: span()?,
        revalidation: span()?,
        soft_timeout: span()?.checked_sub(Duration::from_micros(1)),
    };
    let payload = match number()?.try_into().ok()? {
        0 => value.slice_ref(rest),
        len => compression::inflate(rest, len, config.max_entry_size)?.into(),
    };
    let load_time = load_time.min(first::LONGEST_LOAD_TIME);
    let meta = EntryMeta { id, tags, loaded_at, lifetime: lifetime.capped(), load_time };
    Some(Record { meta, tokens, checked, payload })
}

fn checksum(key: &Key, before_tokens: &[u8], after_tokens: &[u8]) -> u64 {
    let of_key = u64::from_le_bytes(*key.digest().last_chunk().expect("a digest is longer"));
    xxh3_64_with_seed(before_tokens, of_key ^ xxh3_64(after_tokens))
}

/// The tokens in an entry that this release has encoded.
pub(super) fn tokens_in(value: &[u8]) -> &[u8] {
    let tag_count = value.get(STAMP_LEN..).and_then(|mut rest| rest.try_get_u16_le().ok());
    let len = usize::from(tag_count.unwrap_or(0)) * size_of::<Token>();
    value.get(TOKENS_AT..TOKENS_AT + len).unwrap_or_default()
}

/// `data` with the checksum that each version would have, since no fuzzer finds those.
#[cfg(feature = "fuzzing")]
pub(crate) fn with_checksums(key: &Key, data: &[u8]) -> Vec<Bytes> {
    let current = data.split_at_checked(TOKENS_AT + tokens_in(data).len()).map(|(head, rest)| {
        [data, &checksum(key, &head[..TOKENS_AT], rest).to_le_bytes()].concat().into()
    });
    current.into_iter().chain(first::with_checksum(key, data)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn key() -> Key {
        Key::new(b"key", Tag([1; 16]))
    }

    pub(super) fn record(payload: &[u8]) -> Record {
        let secs = Duration::from_secs;
        let lifetime = Lifetime {
            fresh: secs(60),
            stale_while_revalidate: secs(1),
            stale_if_error: secs(2),
            revalidation: secs(3),
            soft_timeout: None,
        };
        let tags = [Tag::NAMESPACE, Tag([1; 16]), Tag([4; 16])].into_iter().collect();
        let load_time = Duration::from_millis(4);
        let meta = EntryMeta { id: 9, tags, loaded_at: Time(5_000), lifetime, load_time };
        let tokens = [[2; 8], [3; 8], [5; 8]].into_iter().collect();
        let checked = Position { epoch: 6, number: 7 };
        Record { meta, tokens, checked, payload: Bytes::copy_from_slice(payload) }
    }

    fn bytes_of(Record { meta, tokens, checked, payload }: &Record, config: &Config) -> Bytes {
        encode(&key(), meta, *checked, 0, |out| out.put_slice(payload), config).with_tokens(tokens)
    }

    fn read(value: &Bytes) -> Option<Record> {
        decode(&key(), value, &Config::default())
    }

    #[test]
    fn version_two_is_these_bytes() {
        let fields = [
            "02",
            "0900000000000000",
            "0300",
            &["02".repeat(8), "03".repeat(8), "05".repeat(8), "04".repeat(16)].concat(),
            "06000000000000000700000000000000",
            "05cd0fa0ce03938700ce000f4240ce001e8480ce002dc6c00000",
            "6869",
            "11793e34a767a278",
        ];
        let bytes = bytes_of(&record(b"hi"), &Config::default());
        assert_eq!(hex::encode(&bytes), fields.concat());
        assert_eq!(read(&bytes), Some(record(b"hi")));
        assert!(Stamp::of_value(&bytes).is_of(9));
    }

    #[test]
    fn a_soft_timeout_is_read_back() {
        for millis in [0, 200, 3_600_000] {
            let mut record = record(b"hi");
            record.meta.lifetime.soft_timeout = Some(Duration::from_millis(millis));
            assert_eq!(read(&bytes_of(&record, &Config::default())), Some(record));
        }
    }

    #[test]
    fn any_cut_or_changed_byte_is_a_miss_or_spoils_a_token() {
        for record in [record(b"hi"), record(&[7; 5000])] {
            let bytes = bytes_of(&record, &Config::default());
            for at in 0..bytes.len() {
                assert_eq!(read(&bytes.slice(..at)), None);
                let mut changed = bytes.to_vec();
                changed[at] ^= 1;
                assert!(read(&changed.into()).is_none_or(|it| it.tokens != record.tokens));
            }
        }
    }

    #[test]
    fn the_entry_of_another_key_is_a_miss() {
        let (config, other) = (Config::default(), Key::new(b"other", Tag([1; 16])));
        assert_eq!(decode(&other, &bytes_of(&record(b"hi"), &config), &config), None);
    }

    #[test]
    fn an_instance_that_does_not_compress_reads_what_others_have_compressed() {
        let (record, plain) =
            (record(&[7; 5000]), Config { compresses: false, ..Config::default() });
        let compressed = bytes_of(&record, &Config::default());
        assert!(compressed.len() < 200 && bytes_of(&record, &plain).len() > 5000);
        assert_eq!(decode(&key(), &compressed, &plain), Some(record));
    }
}
