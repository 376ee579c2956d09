//! Finds fields that a type reads but never writes, as under `skip_serializing`. Such a field comes
//! back empty, and serializing the copy cannot show that.
//!
//! A struct tells its deserializer which names it reads. One that it has not written is either such a
//! field or an alias. Offering it each of its names tells which: it takes an alias for the same field
//! as one of the written names.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde::Serialize;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error, IntoDeserializer,
    MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::outline::{FieldName, OF_ENUM, Outline};

pub(super) fn has_unwritten_field<T: Serialize + DeserializeOwned>(value: &T) -> bool {
    let (Ok(bytes), Ok(written)) = (rmp_serde::to_vec_named(value), Outline::fields_of(value))
    else {
        return true;
    };
    let trial = Trial { written, ..Trial::default() };
    // Each pass ends with the first name that it offers.
    loop {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(&bytes);
        let _ = T::deserialize(trial.watch(&mut deserializer));
        if !trial.has_offered.take() {
            return !trial.other_fields.borrow().is_subset(&trial.written_fields.borrow());
        }
    }
}

/// A struct's name, and the names that it reads.
type Reads = (&'static str, &'static [&'static str]);

#[derive(Default)]
struct Trial {
    written: HashSet<FieldName>,
    offered: RefCell<HashSet<(Reads, &'static str)>>,
    has_offered: Cell<bool>,
    /// The fields that the written names stand for, as hashes.
    written_fields: RefCell<HashSet<u64>>,
    /// The same for the other names.
    other_fields: RefCell<HashSet<u64>>,
}

/// Wraps each of serde's deserializing traits, to follow a value down to its structs.
struct Watched<'a, X> {
    inner: X,
    trial: &'a Trial,
    /// Empty, except for the visitor and the map of a struct.
    reads: Reads,
}

impl Trial {
    fn watch<X>(&self, inner: X) -> Watched<'_, X> {
        self.watch_struct(inner, ("", &[]))
    }

    fn watch_struct<X>(&self, inner: X, reads: Reads) -> Watched<'_, X> {
        Watched { inner, trial: self, reads }
    }

    /// The next name to offer to a struct. One that has written all its names needs no trial. Nor does
    /// an adjacently tagged enum, which poses as a struct and writes no content for a unit variant.
    fn next_name(&self, reads @ (name, fields): Reads) -> Option<&'static str> {
        let has_written = |&field: &&'static str| self.written.contains(&(name, field));
        if has_written(&OF_ENUM) || fields.iter().all(has_written) {
            return None;
        }
        fields.iter().copied().find(|&field| self.offered.borrow_mut().insert((reads, field)))
    }
}

macro_rules! forward_to_deserializer {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* self.trial.watch(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Watched<'_, D> {
    type Error = D::Error;

    forward_to_deserializer! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_char() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_option() deserialize_unit()
        deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_struct(
            name,
            fields,
            self.trial.watch_struct(visitor, (name, fields)),
        )
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! forward_to_visitor {
    ($($method:ident($($value:ident: $kind:ty)?))*) => {$(
        fn $method<E: Error>(self $(, $value: $kind)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Watched<'_, V> {
    type Value = V::Value;

    forward_to_visitor! {
        visit_i8(it: i8) visit_i16(it: i16) visit_i32(it: i32) visit_i64(it: i64) visit_i128(it: i128)
        visit_u8(it: u8) visit_u16(it: u16) visit_u32(it: u32) visit_u64(it: u64) visit_u128(it: u128)
        visit_f32(it: f32) visit_f64(it: f64) visit_bool(it: bool) visit_none() visit_unit()
        visit_str(it: &str) visit_borrowed_str(it: &'de str)
        visit_bytes(it: &[u8]) visit_borrowed_bytes(it: &'de [u8])
    }

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.trial.watch(value))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, value: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.trial.watch(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.trial.watch(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.trial.watch_struct(entries, self.reads))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.trial.watch(variant))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Self { trial, reads, .. } = *self;
        let Some(name) = trial.next_name(reads) else {
            return self.inner.next_key_seed(trial.watch(seed));
        };
        trial.has_offered.set(true);
        // A derived struct reads its keys as an enum, which has a variant for each field.
        let key = seed.deserialize(IntoDeserializer::<A::Error>::into_deserializer(name))?;
        let fields = match trial.written.contains(&(reads.0, name)) {
            true => &trial.written_fields,
            false => &trial.other_fields,
        };
        let field = FixedState::default().hash_one((reads, std::mem::discriminant(&key)));
        fields.borrow_mut().insert(field);
        Err(Error::custom("the pass has ended"))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.trial.watch(seed))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Watched<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.trial.watch(value))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(self.trial.watch(seed))
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Watched<'a, A> {
    type Error = A::Error;
    type Variant = Watched<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.inner.variant_seed(seed).map(|(name, variant)| (name, self.trial.watch(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Watched<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.trial.watch(seed))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.inner.tuple_variant(len, self.trial.watch(visitor))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.inner.struct_variant(fields, self.trial.watch_struct(visitor, ("", fields)))
    }
}
