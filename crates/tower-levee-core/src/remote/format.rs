//! The bytes of an entry in Redis. Numbers are little-endian, and times are in microseconds.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | format version |
//! | 8 | id; with the version, the entry's *stamp* |
//! | 2 | number of tags |
//! | 24 each | tag and token |
//! | 32 | digest of the key |
//! | 8 | end of the load, on Redis's clock |
//! | 32 | fresh, stale-while-revalidate, stale-if-error, revalidation |
//! | 5 | load time |
//! | 3 | soft timeout in milliseconds plus one, or zero for none |
//! | any | the front end's payload |
//! | 4 | CRC-32 of all the above |
//!
//! The first release takes those last two for one long load time, and so only refreshes earlier.
//! Tokens come first, because a sweep looks for them in the first [`HEAD_LEN`] bytes, and further only
//! if there are too many tags for that.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use smallvec::SmallVec;

use crate::model::{Digest, EntryMeta, Lifetime, Tag, Token, Tokens};
use crate::runtime::Time;

pub(super) const VERSION: u8 = 1;
pub(super) const STAMP_LEN: usize = 9;
pub(super) const HEAD_LEN: usize = 4096;

const FIXED_LEN: usize = STAMP_LEN + 2 + size_of::<Digest>() + 8 + 40 + 4;

/// The first bytes of whatever is under an entry's name, which tell one load's entry from
/// another's. The default says that nothing is there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp(SmallVec<[u8; STAMP_LEN]>);

impl Stamp {
    pub(crate) fn of_id(id: u64) -> Self {
        Self([VERSION].into_iter().chain(id.to_le_bytes()).collect())
    }

    /// The stamp of a stored value.
    pub fn of_value(value: &[u8]) -> Self {
        Self(SmallVec::from_slice(&value[..STAMP_LEN.min(value.len())]))
    }

    pub(super) fn to_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }
}

/// A decoded entry. `meta.loaded_at` is on Redis's clock.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub meta: EntryMeta,
    pub tokens: Tokens,
    pub payload: Bytes,
}

pub(crate) fn encode(
    key: &Digest,
    meta: &EntryMeta,
    tokens: &[Token],
    size: usize,
    payload: impl FnOnce(&mut Vec<u8>),
) -> Bytes {
    let mut out = Vec::with_capacity(FIXED_LEN + tokens.len() * size_of::<(Tag, Token)>() + size);
    out.put_u8(VERSION);
    out.put_u64_le(meta.id);
    out.put_u16_le(tokens.len() as u16);
    for (tag, token) in meta.tags.iter().zip(tokens) {
        out.put_slice(&tag.0);
        out.put_slice(token);
    }
    out.put_slice(key);
    out.put_i64_le(meta.loaded_at.0 / 1000);
    let Lifetime { fresh, stale_while_revalidate, stale_if_error, revalidation, soft_timeout } =
        meta.lifetime;
    for span in [fresh, stale_while_revalidate, stale_if_error, revalidation] {
        out.put_u64_le(span.as_micros() as u64);
    }
    out.put_uint_le(meta.load_time.as_micros().min((1 << 40) - 1) as u64, 5);
    out.put_uint_le(soft_timeout.map_or(0, |it| it.as_millis() as u64 + 1), 3);
    payload(&mut out);
    out.put_u32_le(crc32fast::hash(&out));
    out.into()
}

/// `None` for anything but a whole entry of this version, stored for this key.
pub(crate) fn decode(key: &Digest, value: &Bytes) -> Option<Record> {
    let (mut rest, checksum) = value.split_last_chunk()?;
    if rest.first() != Some(&VERSION) || crc32fast::hash(rest) != u32::from_le_bytes(*checksum) {
        return None;
    }
    rest.advance(1);
    let id = rest.try_get_u64_le().ok()?;
    let tag_count = rest.try_get_u16_le().ok()?;
    let (tags, tokens) = (0..tag_count)
        .map(|_| Some((Tag(take(&mut rest)?), take::<8>(&mut rest)?)))
        .collect::<Option<_>>()?;
    if take(&mut rest)? != *key {
        return None;
    }
    let loaded_at = Time(rest.try_get_i64_le().ok()?.checked_mul(1000)?);
    let mut span = || rest.try_get_u64_le().ok().map(Duration::from_micros);
    let (fresh, stale_while_revalidate, stale_if_error) = (span()?, span()?, span()?);
    let revalidation = span()?;
    let load_time = Duration::from_micros(rest.try_get_uint_le(5).ok()?);
    let soft_timeout = rest.try_get_uint_le(3).ok()?.checked_sub(1).map(Duration::from_millis);
    let lifetime =
        Lifetime { fresh, stale_while_revalidate, stale_if_error, revalidation, soft_timeout };
    let meta = EntryMeta { id, tags, loaded_at, lifetime: lifetime.capped(), load_time };
    Some(Record { meta, tokens, payload: value.slice_ref(rest) })
}

/// The tokens in an encoded entry, which is not checked.
pub(super) fn tokens_in(value: &[u8]) -> impl Iterator<Item = Token> {
    let mut rest = value.get(STAMP_LEN..).unwrap_or_default();
    let tag_count = rest.try_get_u16_le().unwrap_or(0);
    (0..tag_count).map_while(move |_| take::<16>(&mut rest).and_then(|_| take(&mut rest)))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Digest = [7; 32];

    fn sample() -> (Record, Bytes) {
        let secs = Duration::from_secs;
        let lifetime = Lifetime {
            fresh: secs(60),
            stale_while_revalidate: secs(1),
            stale_if_error: secs(2),
            revalidation: secs(3),
            soft_timeout: None,
        };
        let tags = [Tag::NAMESPACE, Tag([1; 16])].into();
        let meta = EntryMeta {
            id: 9,
            tags,
            loaded_at: Time(5_000),
            lifetime,
            load_time: Duration::from_millis(4),
        };
        let tokens: Tokens = [[2; 8], [3; 8]].into();
        let bytes = encode(&KEY, &meta, &tokens, 2, |out| out.put_slice(b"hi"));
        (Record { meta, tokens, payload: "hi".into() }, bytes)
    }

    #[test]
    fn version_one_is_these_bytes() {
        let (record, bytes) = sample();
        let fields = [
            "01",
            "0900000000000000",
            "0200",
            &["00".repeat(16), "02".repeat(8), "01".repeat(16), "03".repeat(8)].concat(),
            &"07".repeat(32),
            "0500000000000000",
            "008793030000000040420f000000000080841e0000000000c0c62d0000000000a00f000000000000",
            "6869",
        ];
        let mut released = hex::decode(fields.concat()).unwrap();
        released.put_u32_le(crc32fast::hash(&released));
        assert_eq!(bytes, released);
        assert_eq!(decode(&KEY, &bytes), Some(record));
        assert_eq!(Stamp::of_value(&bytes), Stamp::of_id(9));
    }

    #[test]
    fn a_soft_timeout_is_read_back_beside_the_load_time() {
        for millis in [0, 200, 3_600_000] {
            let (mut record, _) = sample();
            record.meta.lifetime.soft_timeout = Some(Duration::from_millis(millis));
            let bytes = encode(&KEY, &record.meta, &record.tokens, 2, |out| out.put_slice(b"hi"));
            assert_eq!(decode(&KEY, &bytes), Some(record));
        }
    }

    #[test]
    fn any_cut_or_changed_byte_is_a_miss() {
        let (_, bytes) = sample();
        for at in 0..bytes.len() {
            assert_eq!(decode(&KEY, &bytes.slice(..at)), None);
            let mut changed = bytes.to_vec();
            changed[at] ^= 1;
            assert_eq!(decode(&KEY, &changed.into()), None);
        }
    }

    #[test]
    fn the_entry_of_another_key_is_a_miss() {
        assert_eq!(decode(&[8; 32], &sample().1), None);
    }
}
