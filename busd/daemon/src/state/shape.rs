//! For the tests: all that the encoding of a type depends on, found by reading made-up values of it.

use serde::de::value::{Error, U32Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};
use std::collections::{BTreeMap, HashMap};

/// Each reading takes the next variant of every enum that it meets. So many reach all, however they are nested.
const READINGS: usize = 500;

/// One line for each field, element and variant, in the order of the encoding and indented by depth.
pub fn of<T: DeserializeOwned>() -> String {
    let mut notes = Notes::default();
    // Some variants cannot be made here, such as an `OsString` of Windows.
    let whole = (0..READINGS)
        .filter(|_| T::deserialize(Place { notes: &mut notes, path: Vec::new(), name: "" }).is_ok());
    assert!(whole.count() > 0, "no made-up value was accepted");
    notes.lines.iter().map(|(path, line)| format!("{}{line}\n", " ".repeat(path.len()))).collect()
}

#[derive(Default)]
struct Notes {
    lines: BTreeMap<Vec<usize>, String>,
    visits: HashMap<Vec<usize>, usize>,
}

struct Place<'a> {
    notes: &'a mut Notes,
    path: Vec<usize>,
    name: &'static str,
}

impl<'a> Place<'a> {
    fn note(&mut self, kind: &str) {
        self.notes.lines.insert(self.path.clone(), format!("{} {kind}", self.name).trim().to_owned());
    }

    fn part(&mut self, position: usize, name: &'static str) -> Place<'_> {
        Place { notes: self.notes, path: [&self.path[..], &[position]].concat(), name }
    }

    fn parts(mut self, kind: &str, count: usize, names: &'static [&'static str]) -> Parts<'a> {
        self.note(kind);
        Parts { whole: self, positions: 0..count, names }
    }
}

struct Parts<'a> {
    whole: Place<'a>,
    positions: std::ops::Range<usize>,
    names: &'static [&'static str],
}

macro_rules! leaves {
    ($($method:ident => $visit:ident($($value:expr)?)),* $(,)?) => {$(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
            self.note(stringify!($visit).trim_start_matches("visit_"));
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Place<'_> {
    type Error = Error;

    leaves! {
        deserialize_bool => visit_bool(true), deserialize_unit => visit_unit(), deserialize_f64 => visit_f64(1.0),
        deserialize_u8 => visit_u8(1), deserialize_u16 => visit_u16(1), deserialize_u32 => visit_u32(1),
        deserialize_u64 => visit_u64(1), deserialize_i32 => visit_i32(1), deserialize_i64 => visit_i64(1),
        deserialize_str => visit_str(""), deserialize_string => visit_str(""),
        deserialize_bytes => visit_bytes(&[]), deserialize_byte_buf => visit_bytes(&[]),
    }

    serde::forward_to_deserialize_any!(i8 i16 f32 char identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("the field {:?} has a type that is new to the state: add it to the leaves", self.name)
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        self.note("option");
        visitor.visit_some(self.part(0, ""))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.parts("list", 1, &[]))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.parts("map", 2, &[]))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self.parts("tuple", len, &[]))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(self.parts("struct", fields.len(), fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note("enum");
        let position =
            *self.notes.visits.entry(self.path.clone()).and_modify(|visits| *visits += 1).or_default()
                % variants.len();
        visitor.visit_enum(self.part(position, variants[position]))
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(position) = self.positions.next() else { return Ok(None) };
        seed.deserialize(self.whole.part(position, self.names.get(position).unwrap_or(&""))).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next_key_seed(seed).map(|value| value.expect("a key has a value"))
    }
}

impl<'de> de::EnumAccess<'de> for Place<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Self), Error> {
        self.note("");
        let position = self.path.last().and_then(|&position| position.try_into().ok());
        Ok((seed.deserialize(U32Deserializer::new(position.expect("a variant has a position")))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Place<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.part(0, ""))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_struct(self, "", fields, visitor)
    }
}
