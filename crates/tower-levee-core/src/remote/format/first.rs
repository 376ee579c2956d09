//! Version 1 of the entry format, which release 0.1.0 writes.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | format version |
//! | 8 | id |
//! | 2 | number of tags |
//! | 24 each | tag and token |
//! | 32 | digest of the key |
//! | 8 | end of the load, on Redis's clock |
//! | 40 | fresh, stale-while-revalidate, stale-if-error, revalidation, load time |
//! | any | the front end's payload |
//! | 4 | CRC-32 of all the above |

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::Record;
use crate::model::{EntryMeta, Key, Lifetime, Tag, Tags, Tokens};
use crate::runtime::Time;

pub(super) const VERSION: u8 = 1;

/// A longer one is junk, and could overflow when a refresh is timed.
pub(super) const LONGEST_LOAD_TIME: Duration = Duration::from_secs(24 * 3600);

pub(super) fn decode(key: &Key, value: &Bytes) -> Option<Record> {
    let (mut rest, checksum) = value.split_last_chunk()?;
    if crc32fast::hash(rest) != u32::from_le_bytes(*checksum) {
        return None;
    }
    rest.split_off_first()?;
    let id = rest.try_get_u64_le().ok()?;
    let tag_count = rest.try_get_u16_le().ok()?;
    let (tags, tokens): (Tags, Tokens) = (0..tag_count)
        .map(|_| Some((Tag(take(&mut rest)?), take::<8>(&mut rest)?)))
        .collect::<Option<_>>()?;
    if take(&mut rest)? != *key.digest() || !tags.starts_with(&key.implicit_tags()) {
        return None;
    }
    let loaded_at = Time(rest.try_get_i64_le().ok()?.checked_mul(1000)?);
    let mut span = || rest.try_get_u64_le().ok().map(Duration::from_micros);
    let lifetime = Lifetime {
        fresh: span()?,
        stale_while_revalidate: span()?,
        stale_if_error: span()?,
        revalidation: span()?,
        soft_timeout: None,
    };
    let load_time = span()?.min(LONGEST_LOAD_TIME);
    let meta = EntryMeta { id, tags, loaded_at, lifetime: lifetime.capped(), load_time };
    Some(Record { meta, tokens, checked: Default::default(), payload: value.slice_ref(rest) })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// `data` with the key's digest and a checksum in their places.
#[cfg(feature = "fuzzing")]
pub(super) fn with_checksum(key: &Key, data: &[u8]) -> Option<Bytes> {
    let &[.., low, high] = data.first_chunk::<11>()?;
    let (head, rest) =
        data.split_at_checked(11 + 24 * usize::from(u16::from_le_bytes([low, high])))?;
    let value = [head, key.digest(), rest].concat();
    Some([&value[..], &crc32fast::hash(&value).to_le_bytes()].concat().into())
}

#[cfg(test)]
mod tests {
    use super::super::tests::{key, record};
    use super::super::{Stamp, decode};
    use super::*;

    fn released() -> Bytes {
        let fields = [
            "01",
            "0900000000000000",
            "0300",
            &["00".repeat(16), "02".repeat(8), "01".repeat(16), "03".repeat(8)].concat(),
            &["04".repeat(16), "05".repeat(8)].concat(),
            &hex::encode(key().digest()),
            "0500000000000000",
            "008793030000000040420f000000000080841e0000000000c0c62d0000000000a00f000000000000",
            "6869",
        ];
        let value = hex::decode(fields.concat()).unwrap();
        [&value[..], &crc32fast::hash(&value).to_le_bytes()].concat().into()
    }

    #[test]
    fn the_bytes_of_the_first_release_are_read_whole() {
        let record = Record { checked: Default::default(), ..record(b"hi") };
        assert_eq!(decode(&key(), &released(), &Default::default()), Some(record));
        assert!(Stamp::of_value(&released()).is_of(9));
    }

    #[test]
    fn any_cut_or_changed_byte_or_another_key_is_a_miss() {
        let (bytes, config) = (released(), Default::default());
        for at in 0..bytes.len() {
            assert_eq!(decode(&key(), &bytes.slice(..at), &config), None);
            let mut changed = bytes.to_vec();
            changed[at] ^= 1;
            assert_eq!(decode(&key(), &changed.into(), &config), None);
        }
        assert_eq!(decode(&Key::new(b"other", Tag([1; 16])), &bytes, &config), None);
    }
}
