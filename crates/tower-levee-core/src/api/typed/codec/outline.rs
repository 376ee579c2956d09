//! What a value tells a serializer, as two hashes. It sees more than MessagePack keeps: the names of
//! types and variants, the widths of numbers, each level of `Option`, and fields that are skipped.

use foldhash::HashSet;
use rmp_serde::encode::Error;
use serde::ser::{self, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

/// A struct's name, which is empty for a variant, and one of its fields.
pub(super) type FieldName = (&'static str, &'static str);

/// Stands in for a field, to say that the name is an enum's.
pub(super) const OF_ENUM: &str = "";

#[derive(Default)]
pub(super) struct Outline {
    content: u64,
    /// Each field, and the kind of each plain value, by its path from the top.
    places: HashSet<u64>,
    last_place: u64,
    /// Every field that was written or skipped, if they are wanted.
    fields: Option<HashSet<FieldName>>,
}

impl Outline {
    pub fn of(value: &impl Serialize) -> Result<Self, Error> {
        Self::default().walk(value)
    }

    pub fn fields_of(value: &impl Serialize) -> Result<HashSet<FieldName>, Error> {
        let outline = Self { fields: Some(HashSet::default()), ..Self::default() };
        Ok(outline.walk(value)?.fields.unwrap_or_default())
    }

    fn walk(mut self, value: &impl Serialize) -> Result<Self, Error> {
        self.content = value.serialize(Walk { outline: &mut self, path: 0, is_optional: false })?;
        Ok(self)
    }

    /// The same for equal values. The order of elements does not count, since a set has none.
    pub fn content(&self) -> u64 {
        self.content
    }

    /// The same for values that use the same parts of a type. It is stored, and so must never change.
    pub fn shape(&self) -> u64 {
        self.places.iter().fold(0, |shape, place| shape.wrapping_add(*place))
    }

    fn note_name(&mut self, name: FieldName) {
        self.fields.iter_mut().for_each(|fields| _ = fields.insert(name));
    }

    fn note(&mut self, place: u64) {
        if std::mem::replace(&mut self.last_place, place) != place {
            self.places.insert(place);
        }
    }
}

/// Serializes one value to the hash of its content.
struct Walk<'a> {
    outline: &'a mut Outline,
    path: u64,
    /// It may as well be `None`. Its kind is left out of the shape, or a struct with many such
    /// fields would have very many shapes.
    is_optional: bool,
}

/// The same for the elements, entries or fields of one value.
struct Members<'a> {
    outline: &'a mut Outline,
    path: u64,
    /// That of the struct.
    name: &'static str,
    sum: u64,
    /// The place of the last element in a tuple, or the last key in a map.
    last: u64,
    /// Whether the keys of a map are the fields of a flattened struct.
    is_flattened: bool,
}

fn join(first: u64, second: u64) -> u64 {
    hash(&second.to_le_bytes(), first)
}

fn named(seed: u64, name: &str) -> u64 {
    hash(name.as_bytes(), seed)
}

impl<'a> Walk<'a> {
    fn plain(self, kind: &str, bytes: &[u8]) -> Result<u64, Error> {
        let kind = named(0, kind);
        if !self.is_optional {
            self.outline.note(join(self.path, kind));
        }
        Ok(hash(bytes, kind))
    }

    /// Goes into a variant or a newtype.
    fn within(self, name: &str) -> Self {
        Self { path: named(self.path, name), ..self }
    }

    fn members(self, kind: &str, name: &'static str) -> Result<Members<'a>, Error> {
        let (Self { outline, path, .. }, sum) = (self, named(named(0, kind), name));
        Ok(Members { outline, path, name, sum, last: 0, is_flattened: false })
    }
}

macro_rules! numbers {
    ($($method:ident: $number:ty,)*) => {$(
        fn $method(self, number: $number) -> Result<u64, Error> {
            self.plain(stringify!($number), &number.to_le_bytes())
        }
    )*};
}

impl<'a> Serializer for Walk<'a> {
    type Ok = u64;
    type Error = Error;
    type SerializeSeq = Members<'a>;
    type SerializeTuple = Members<'a>;
    type SerializeTupleStruct = Members<'a>;
    type SerializeTupleVariant = Members<'a>;
    type SerializeMap = Members<'a>;
    type SerializeStruct = Members<'a>;
    type SerializeStructVariant = Members<'a>;

    numbers! {
        serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128,
        serialize_f32: f32, serialize_f64: f64,
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> Result<u64, Error> {
        self.plain("bool", &[value.into()])
    }

    fn serialize_char(self, value: char) -> Result<u64, Error> {
        self.plain("char", &u32::from(value).to_le_bytes())
    }

    fn serialize_str(self, value: &str) -> Result<u64, Error> {
        self.plain("str", value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<u64, Error> {
        self.plain("bytes", value)
    }

    fn serialize_none(self) -> Result<u64, Error> {
        Ok(named(0, "none"))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<u64, Error> {
        Ok(named(value.serialize(Self { is_optional: true, ..self })?, "some"))
    }

    fn serialize_unit(self) -> Result<u64, Error> {
        self.serialize_unit_struct("")
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<u64, Error> {
        self.plain("unit", name.as_bytes())
    }

    fn serialize_unit_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<u64, Error> {
        self.outline.note_name((name, OF_ENUM));
        self.plain("variant", variant.as_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<u64, Error> {
        Ok(named(value.serialize(self.within(name))?, name))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<u64, Error> {
        self.serialize_newtype_struct(variant, value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Members<'a>, Error> {
        self.members("sequence", "")
    }

    fn serialize_tuple(self, _: usize) -> Result<Members<'a>, Error> {
        self.members("tuple", "")
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Members<'a>, Error> {
        self.members("tuple", name)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Members<'a>, Error> {
        self.within(variant).members(variant, "")
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Members<'a>, Error> {
        Ok(Members { is_flattened: len.is_none(), ..self.members("map", "")? })
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Members<'a>, Error> {
        self.members("struct", name)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Members<'a>, Error> {
        self.serialize_tuple_variant(name, index, variant, len)
    }
}

impl Members<'_> {
    fn walk(&mut self, path: u64, value: &(impl Serialize + ?Sized)) -> Result<u64, Error> {
        value.serialize(Walk { outline: self.outline, path, is_optional: false })
    }

    /// Adds the member that `label` stands for, which is at `path`.
    fn add(
        &mut self,
        label: u64,
        path: u64,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        self.sum = self.sum.wrapping_add(join(label, self.walk(path, value)?));
        Ok(())
    }

    fn add_next(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.last += 1;
        self.add(self.last, join(self.path, self.last), value)
    }

    /// Notes that the struct has this field, and gives its path.
    fn note_field(&mut self, field: &'static str) -> u64 {
        let path = named(self.path, field);
        self.outline.note(path);
        self.outline.note_name((self.name, field));
        path
    }
}

/// Implements serde's traits for members, which all end alike.
macro_rules! members {
    ($($($kind:ident),+ => $methods:tt)*) => {$($(members!(@one $kind $methods);)+)*};
    (@one $kind:ident { $($methods:tt)* }) => {
        impl ser::$kind for Members<'_> {
            type Ok = u64;
            type Error = Error;

            $($methods)*

            fn end(self) -> Result<u64, Error> {
                Ok(self.sum)
            }
        }
    };
}

members! {
    SerializeSeq => {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add(0, self.path.wrapping_add(1), value)
        }
    }
    SerializeTuple => {
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add_next(value)
        }
    }
    SerializeTupleStruct, SerializeTupleVariant => {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            self.add_next(value)
        }
    }
    SerializeMap => {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
            self.walk(self.path.wrapping_add(2), key).map(|key| self.last = key)
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
            let path = join(self.path, if self.is_flattened { self.last } else { 0 });
            self.outline.note(path);
            self.add(self.last, path, value)
        }
    }
    SerializeStruct, SerializeStructVariant => {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, field: &'static str, value: &T) -> Result<(), Error> {
            let path = self.note_field(field);
            self.add(path, path, value)
        }

        fn skip_field(&mut self, field: &'static str) -> Result<(), Error> {
            self.note_field(field);
            Ok(())
        }
    }
}
