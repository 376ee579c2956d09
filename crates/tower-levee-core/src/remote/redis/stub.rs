//! What a read gets in place of a value that is too large to travel with the small ones.
//!
//! | Bytes | Field |
//! |---|---|
//! | 9 | the value's stamp, so that fences work as for any entry |
//! | 2 | where its bytes are. As a number of tags this is impossible, so a stub never decodes |
//! | 8 | its length, in hex |
//! | 8 each | its tokens, so that neither a sweep nor a read of a purged value needs its bytes |

use bytes::Bytes;

use crate::model::Token;
use crate::remote::format::{self, STAMP_LEN};

/// Nothing longer is written under an entry's name. That bounds the reply to an `MGET`.
pub(super) const LARGEST_INLINE: usize = 16 << 10;

/// Twice the largest entry that can be configured. A stub that claims more is junk.
const LONGEST: usize = 512 << 20;

const TOKENS_AT: usize = STAMP_LEN + 2 + 8;

const IN_BODY: [u8; 2] = [0xff, 0xff];
const IN_PLACE: [u8; 2] = [0xfe, 0xff];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stub {
    pub stamp: [u8; STAMP_LEN],
    pub place: Place,
    pub len: usize,
}

/// Where the bytes of a value are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// In pieces, under the name of the entry's body.
    Body,
    /// Under the entry's own name. Only `read.lua` makes such a stub, and rounds the length up.
    Entry,
}

impl Stub {
    /// The stub to store for `value`, if that is large.
    pub fn encode(value: &[u8]) -> Option<Bytes> {
        (value.len() > LARGEST_INLINE).then(|| {
            let len = format!("{:08x}", value.len());
            let mut stub = [&value[..STAMP_LEN], &IN_BODY, len.as_bytes()].concat();
            stub.extend(format::tokens_in(value).iter().take(LARGEST_INLINE - stub.len()));
            stub.into()
        })
    }

    /// The tokens in a stub's `value`. One that `read.lua` has made has none.
    pub fn tokens_in(value: &[u8]) -> &[Token] {
        value.get(TOKENS_AT..).unwrap_or_default().as_chunks().0
    }

    pub fn parse(value: &[u8]) -> Option<Self> {
        let (&stamp, rest) = value.split_first_chunk()?;
        let (place, rest) = match rest.split_first_chunk()? {
            (&IN_BODY, rest) => (Place::Body, rest),
            (&IN_PLACE, rest) => (Place::Entry, rest),
            _ => return None,
        };
        let len = usize::from_str_radix(str::from_utf8(rest.get(..8)?).ok()?, 16).ok()?;
        (1..=LONGEST).contains(&len).then_some(Self { stamp, place, len })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_has_the_stamp_and_the_tokens_and_is_never_large() {
        assert_eq!(Stub::encode(&[7; LARGEST_INLINE]), None);
        let mut value = [&[1; STAMP_LEN][..], &[1, 0], b"my token"].concat();
        value.resize(1 << 20, 0);
        let stub = Stub::encode(&value).unwrap();
        assert!(stub.ends_with(b"00100000my token"));
        let parsed = Stub { stamp: [1; STAMP_LEN], place: Place::Body, len: 1 << 20 };
        assert_eq!((Stub::parse(&stub), Stub::parse(&value)), (Some(parsed), None));
        assert_eq!(Stub::encode(&[0x7f; 1 << 20]).unwrap().len(), LARGEST_INLINE);
    }
}
