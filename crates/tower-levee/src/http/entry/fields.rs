//! A list of header fields, packed.
//!
//! A list is the number of its fields, their length in bytes, and the fields. A field is:
//!
//! - a byte for its name: one more than its place in [`NAMES`], or zero and then the name behind its
//!   length. The top bit says that the value is sensitive;
//! - a number for its value: twice the length of the bytes that follow, or 1 for the length of the
//!   body, or 3, 5, 7 and so on for the places in [`VALUES`].
//!
//! Numbers are LEB128.

use std::hash::{BuildHasher, Hash, Hasher};

use bytes::{BufMut, Bytes};
use foldhash::fast::FixedState;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::codes::{NAMES, VALUES};
use super::numbers::decimal;
use super::templates;

/// A `HeaderMap` can always grow to hold this many, whatever their hashes.
const MOST_FIELDS: usize = 6000;

const SENSITIVE: u8 = 0x80;
const BODY_LENGTH: u64 = 1;
const FIRST_VALUE: u64 = 3;

const _: () = assert!(NAMES.len() < SENSITIVE as usize);

#[derive(Clone, Copy, Default)]
pub(super) struct Fields<'a> {
    count: usize,
    bytes: &'a [u8],
}

struct Field<'a> {
    name: Name<'a>,
    value: Value<'a>,
    is_sensitive: bool,
}

enum Name<'a> {
    Known(&'static HeaderName),
    Spelled(&'a [u8]),
}

enum Value<'a> {
    Known(&'static HeaderValue),
    BodyLength,
    Spelled(&'a [u8]),
}

impl<'a> Fields<'a> {
    pub fn put<'f>(
        out: &mut Vec<u8>,
        fields: impl IntoIterator<Item = (&'f HeaderName, &'f HeaderValue)>,
        body_len: usize,
    ) {
        let (mut bytes, mut count) = (Vec::with_capacity(256), 0);
        let body_len = decimal(body_len as u64);
        for (name, value) in fields {
            count += 1;
            let place = NAMES.iter().position(|known| known == name);
            let sensitive = if value.is_sensitive() { SENSITIVE } else { 0 };
            bytes.put_u8(place.map_or(0, |place| place as u8 + 1) | sensitive);
            if place.is_none() {
                put_number(&mut bytes, name.as_str().len() as u64);
                bytes.put_slice(name.as_ref());
            }
            match VALUES.iter().position(|known| known == value) {
                Some(place) => put_number(&mut bytes, FIRST_VALUE + 2 * place as u64),
                None if value == body_len => put_number(&mut bytes, BODY_LENGTH),
                None => {
                    put_number(&mut bytes, 2 * value.len() as u64);
                    bytes.put_slice(value.as_bytes());
                }
            }
        }
        put_number(out, count);
        put_number(out, bytes.len() as u64);
        out.put_slice(&bytes);
    }

    /// Takes a list off `rest` without reading its fields.
    #[inline]
    pub fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let count = take_number(rest)?.try_into().ok()?;
        let len = take_number(rest)?;
        Some(Self { count, bytes: take_bytes(rest, len)? })
    }

    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    /// Whether every field can be unpacked. The methods below rely on that.
    #[inline]
    pub fn is_valid(self) -> bool {
        let mut rest = self.bytes;
        self.count <= MOST_FIELDS
            && (0..self.count).all(|_| Field::take(&mut rest).is_some_and(|it| it.is_valid()))
            && rest.is_empty()
    }

    /// The fields as a map, whose values are slices of the `payload` that the list is in.
    #[inline]
    pub fn to_map(self, body_len: usize, payload: &Bytes) -> HeaderMap {
        let mut map = self.template().cloned().unwrap_or_default();
        if !self.fill(&mut map, body_len, payload) {
            map = self.to_new_map(body_len, payload);
        }
        map
    }

    fn template(self) -> Option<&'static HeaderMap> {
        let mut hasher = FixedState::default().build_hasher();
        for field in self.iter() {
            match field.name {
                Name::Known(name) => std::ptr::hash(name, &mut hasher),
                Name::Spelled(name) => name.hash(&mut hasher),
            }
        }
        templates::find(hasher.finish(), || self.iter().map(|field| field.name.unpack()))
    }

    /// Puts the values into `map`, and returns whether that has just their names, in their order.
    fn fill(self, map: &mut HeaderMap, body_len: usize, payload: &Bytes) -> bool {
        let mut rest = self.bytes;
        for (name, value) in map.iter_mut() {
            let Some(field) = Field::take(&mut rest).filter(|it| it.name.is(name)) else {
                return false;
            };
            *value = field.value(body_len, |value| payload.slice_ref(value));
        }
        rest.is_empty()
    }

    #[cold]
    fn to_new_map(self, body_len: usize, payload: &Bytes) -> HeaderMap {
        // With room for one more, the map need not rehash when a server adds `Content-Length`.
        let mut map = HeaderMap::with_capacity(self.count + 1);
        map.extend(self.iter().map(|it| it.unpack(body_len, |value| payload.slice_ref(value))));
        map
    }

    /// Copies of the fields, which keep no payload alive.
    pub fn copies(self, body_len: usize) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        self.iter().map(move |field| field.unpack(body_len, Bytes::copy_from_slice))
    }

    /// The same for the fields with one name.
    pub fn copies_of(self, wanted: &HeaderName, body_len: usize) -> HeaderMap {
        self.iter()
            .filter(|it| it.name.is(wanted))
            .map(|it| it.unpack(body_len, Bytes::copy_from_slice))
            .collect()
    }

    /// About what its fields take in memory once they are unpacked, apart from their values' bytes.
    pub fn unpacked_size(self) -> usize {
        /// A map's entry, and its share of the map's index.
        const FIELD: usize = 120;
        /// The two allocations of a name that is not static, without its bytes.
        const NAME: usize = 56;
        let size = |field: Field<'_>| match field.name {
            Name::Known(_) => FIELD,
            Name::Spelled(name) => FIELD + NAME + name.len(),
        };
        self.iter().map(size).sum()
    }

    #[inline]
    fn iter(mut self) -> impl Iterator<Item = Field<'a>> {
        std::iter::from_fn(move || Field::take(&mut self.bytes))
    }
}

impl<'a> Field<'a> {
    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        let first = *rest.split_off_first()?;
        let name = match usize::from(first & !SENSITIVE).checked_sub(1) {
            Some(place) => Name::Known(NAMES.get(place)?),
            None => Name::Spelled(take_number(rest).and_then(|len| take_bytes(rest, len))?),
        };
        let value = match take_number(rest)? {
            twice if twice % 2 == 0 => Value::Spelled(take_bytes(rest, twice / 2)?),
            BODY_LENGTH => Value::BodyLength,
            code => Value::Known(VALUES.get(usize::try_from((code - FIRST_VALUE) / 2).ok()?)?),
        };
        Some(Self { name, value, is_sensitive: first & SENSITIVE != 0 })
    }

    fn is_valid(&self) -> bool {
        let is_text = |byte: u8| !byte.is_ascii_control() | (byte == b'\t');
        match (&self.name, &self.value) {
            (Name::Spelled(name), _) if HeaderName::from_bytes(name).is_err() => false,
            // A fold has no early exit, so it compiles to checks of many bytes at once.
            (_, Value::Spelled(value)) => value.iter().fold(true, |all, &byte| all & is_text(byte)),
            _ => true,
        }
    }

    fn unpack(
        self,
        body_len: usize,
        share: impl FnOnce(&[u8]) -> Bytes,
    ) -> (HeaderName, HeaderValue) {
        (self.name.unpack(), self.value(body_len, share))
    }

    /// `share` makes the `Bytes` of a value that is spelled out.
    #[inline(always)]
    fn value(&self, body_len: usize, share: impl FnOnce(&[u8]) -> Bytes) -> HeaderValue {
        let mut value = match self.value {
            Value::Known(value) => value.clone(),
            Value::BodyLength => decimal(body_len as u64),
            Value::Spelled(value) => {
                HeaderValue::from_maybe_shared(share(value)).expect("a valid value")
            }
        };
        value.set_sensitive(self.is_sensitive);
        value
    }
}

impl Name<'_> {
    fn unpack(&self) -> HeaderName {
        match *self {
            Self::Known(name) => name.clone(),
            Self::Spelled(name) => HeaderName::from_bytes(name).expect("a valid name"),
        }
    }

    #[inline]
    fn is(&self, other: &HeaderName) -> bool {
        match *self {
            Self::Known(name) => name == other,
            Self::Spelled(name) => name == other.as_str().as_bytes(),
        }
    }
}

#[inline(always)]
fn take_bytes<'a>(rest: &mut &'a [u8], len: u64) -> Option<&'a [u8]> {
    rest.split_off(..usize::try_from(len).ok()?)
}

pub(super) fn put_number(out: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(out, number).expect("a vector takes any write");
}

/// Nearly every number is one byte, which takes a third of the work to read by itself.
#[inline(always)]
pub(super) fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let (number, after) = match **rest {
        [byte @ ..0x80, ref after @ ..] => (byte.into(), after),
        _ => split_long_number(rest)?,
    };
    *rest = after;
    Some(number)
}

#[cold]
fn split_long_number(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    Some((leb128::read::unsigned(&mut bytes).ok()?, bytes))
}
