//! A key as the inputs that advice can be about.

use super::key_parts::KeyParts;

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
    let mut fields = vec![Partition(&key[..partition_len])];
    let Some(key) = KeyParts::of(key) else { return fields };
    fields.extend([Other(key.rules(), &[]), Host(key.host), Path(key.path)]);
    for piece in key.pieces {
        let [field, second] = piece.fields.map(Option::unwrap_or_default);
        match piece.mark {
            b'Q' => fields.extend(field.split(|&byte| byte == b'&').map(Parameter)),
            b'q' => fields.push(Parameter(field)),
            b'a' => fields.push(Header(b"accept", field)),
            b'l' => fields.push(Header(b"accept-language", field)),
            b'h' => fields.push(Header(field, second)),
            b'k' => fields.push(Cookie(field)),
            b'b' => fields.push(Body(field)),
            mark => fields.push(Other(mark, field)),
        }
    }
    fields
}
