//! Reading back what `key.rs` has written.

use tower_levee_core::front_end::KeyBuf;

use super::key::STRICT;

/// A part of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum KeyField<'a> {
    /// The scopes, the custom parts and the caller.
    Partition(&'a [u8]),
    Host(&'a [u8]),
    Path(&'a [u8]),
    /// `name=value`, as it was sent.
    Parameter(&'a [u8]),
    /// A name, and one line.
    Header(&'a [u8], &'a [u8]),
    /// `name=value`.
    Cookie(&'a [u8]),
    Body(&'a [u8]),
    /// A mark, and its field if it has one.
    Other(u8, &'a [u8]),
}

/// The parts of the key of a URL, in their order.
pub(crate) fn key_fields(key: &[u8], partition_len: usize) -> Vec<KeyField<'_>> {
    use KeyField::*;
    let (partition, rest) = key.split_at(partition_len);
    let mut rest = rest.strip_prefix(&[STRICT]).unwrap_or(rest);
    let mut fields = vec![Partition(partition)];
    while let Some(&mark) = rest.split_off_first() {
        let mut field = || KeyBuf::take_field(&mut rest).unwrap_or_default();
        match mark {
            b'0'..=b'3' => fields.extend([Other(mark, &[]), Host(field()), Path(field())]),
            b'Q' => fields.extend(field().split(|&byte| byte == b'&').map(Parameter)),
            b'q' => fields.push(Parameter(field())),
            b'a' => fields.push(Header(b"accept", field())),
            b'l' => fields.push(Header(b"accept-language", field())),
            b'h' => fields.push(Header(field(), field())),
            b'k' => fields.push(Cookie(field())),
            b'b' => fields.push(Body(field())),
            b'S' | b'H' | b'R' | b'f' | b'g' => fields.push(Other(mark, field())),
            _ => fields.push(Other(mark, &[])),
        }
    }
    fields
}
