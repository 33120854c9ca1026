//! Values of any type, as zbus marshals them. Unlike zbus's own, a dictionary keeps its order and its duplicates.

use std::cell::Cell;
use std::fmt;

use anyhow::{Context, Result};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{Serialize, SerializeTuple, Serializer};
use zbus::wire::{Endian, serialized};
use zbus::{DynamicType, Message, Signature};

/// A value takes far more memory here than in a message. An array of bytes counts as one.
const MAX_VALUES: usize = 4_000_000;

pub enum Value {
    Byte(u8),
    Bool(bool),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    Double(f64),
    Fd(i32),
    Str(String),
    Path(String),
    Signature(String),
    /// An `ay` that was received.
    Bytes(Vec<u8>),
    /// With the signature of its elements.
    Array(Box<str>, Vec<Value>),
    /// With the signature of its keys and that of its values, joined.
    Dict(Box<str>, Vec<(Value, Value)>),
    Struct(Vec<Value>),
    Variant(Box<Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl Value {
    pub fn signature(&self) -> String {
        match self {
            Self::Byte(_) => "y".into(),
            Self::Bool(_) => "b".into(),
            Self::I16(_) => "n".into(),
            Self::U16(_) => "q".into(),
            Self::I32(_) => "i".into(),
            Self::U32(_) => "u".into(),
            Self::I64(_) => "x".into(),
            Self::U64(_) => "t".into(),
            Self::Double(_) => "d".into(),
            Self::Fd(_) => "h".into(),
            Self::Str(_) => "s".into(),
            Self::Path(_) => "o".into(),
            Self::Signature(_) => "g".into(),
            Self::Bytes(_) => "ay".into(),
            Self::Array(element, _) => format!("a{element}"),
            Self::Dict(entry, _) => format!("a{{{entry}}}"),
            Self::Struct(fields) => format!("({})", signature_of(fields)),
            Self::Variant(_) => "v".into(),
        }
    }
}

pub fn signature_of(values: &[Value]) -> String {
    values.iter().map(Value::signature).collect()
}

/// The types in a body's signature. zbus wraps them in a structure, unless there is one that is no structure.
pub fn types_in(body: &Signature) -> Vec<&Signature> {
    match body {
        Signature::Unit => Vec::new(),
        Signature::Structure(fields) => fields.iter().collect(),
        only => vec![only],
    }
}

/// A message's arguments.
pub struct Body(pub Vec<Value>);

impl Body {
    pub fn of(message: &Message) -> Result<Self> {
        Self::within(message, MAX_VALUES)
    }

    /// The body of a message that was only watched. Its descriptors are not here, so they stay indices.
    pub fn from_bytes(signature: &str, bytes: &[u8], big_endian: bool) -> Result<Self> {
        let signature =
            if signature.is_empty() { Signature::Unit } else { format!("({signature})").parse()? };
        let context = serialized::Context::new(if big_endian { Endian::Big } else { Endian::Little }, 0);
        Self::read(&signature, &serialized::Data::new(bytes, context), MAX_VALUES)
    }

    fn within(message: &Message, values: usize) -> Result<Self> {
        let body = message.body();
        Self::read(body.signature(), body.data(), values)
    }

    fn read(signature: &Signature, body: &serialized::Data<'_, '_>, values: usize) -> Result<Self> {
        let (allowance, mut offset, mut values) = (Cell::new(values), 0, Vec::new());
        for signature in types_in(signature) {
            let rest = body.slice(offset.min(body.len())..);
            let reader = Reader { signature, allowance: &allowance, has_fds: !body.fds().is_empty() };
            let (value, len) = rest.deserialize_with_seed(reader).context("cannot read the reply")?;
            values.push(value);
            offset += len;
        }
        Ok(Self(values))
    }
}

impl DynamicType for Body {
    fn signature(&self) -> Signature {
        // No values make "()", which is no signature.
        format!("({})", signature_of(&self.0)).parse().unwrap_or(Signature::Unit)
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.0.is_empty() { out.serialize_unit() } else { serialize_fields(&self.0, out) }
    }
}

fn serialize_fields<S: Serializer>(fields: &[Value], out: S) -> Result<S::Ok, S::Error> {
    let mut tuple = out.serialize_tuple(fields.len())?;
    fields.iter().try_for_each(|field| tuple.serialize_element(field))?;
    tuple.end()
}

/// For zbus's serializer, which follows the signature by itself.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Byte(number) => number.serialize(out),
            Self::Bool(truth) => truth.serialize(out),
            Self::I16(number) => number.serialize(out),
            Self::U16(number) => number.serialize(out),
            Self::I32(number) | Self::Fd(number) => number.serialize(out),
            Self::U32(number) => number.serialize(out),
            Self::I64(number) => number.serialize(out),
            Self::U64(number) => number.serialize(out),
            Self::Double(number) => number.serialize(out),
            Self::Str(text) | Self::Path(text) | Self::Signature(text) => text.serialize(out),
            Self::Bytes(bytes) => out.serialize_bytes(bytes),
            Self::Array(_, items) => out.collect_seq(items),
            Self::Dict(_, entries) => out.collect_map(entries.iter().map(|(key, value)| (key, value))),
            Self::Struct(fields) => serialize_fields(fields, out),
            Self::Variant(inner) => (inner.signature(), inner).serialize(out),
        }
    }
}

/// Reads one value. zbus bounds the depth.
#[derive(Clone, Copy)]
struct Reader<'a> {
    signature: &'a Signature,
    allowance: &'a Cell<usize>,
    has_fds: bool,
}

impl<'a> Reader<'a> {
    fn of(self, signature: &'a Signature) -> Self {
        Self { signature, ..self }
    }
}

impl DynamicType for Reader<'_> {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        // An array keeps a signature, which can be larger than the value itself.
        let cost = 1 + self.signature.string_len() / size_of::<Value>();
        let too_many = || de::Error::custom(format!("it has more than {MAX_VALUES} values"));
        self.allowance.set(self.allowance.get().checked_sub(cost).ok_or_else(too_many)?);
        match self.signature {
            Signature::Array(element) if **element == Signature::U8 => input.deserialize_bytes(self),
            Signature::Fd if !self.has_fds => {
                de::Deserialize::deserialize(input).map(|index: u32| Value::Fd(index.cast_signed()))
            }
            _ => input.deserialize_any(self),
        }
    }
}

macro_rules! visit_plain {
    ($($method:ident($type:ty) => $variant:ident,)*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::$variant(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a value of the type {}", self.signature)
    }

    visit_plain! {
        visit_u8(u8) => Byte,
        visit_bool(bool) => Bool,
        visit_i16(i16) => I16,
        visit_u16(u16) => U16,
        visit_u32(u32) => U32,
        visit_i64(i64) => I64,
        visit_u64(u64) => U64,
        visit_f64(f64) => Double,
        visit_bytes(&[u8]) => Bytes,
    }

    fn visit_i32<E>(self, number: i32) -> Result<Value, E> {
        Ok(if *self.signature == Signature::Fd { Value::Fd(number) } else { Value::I32(number) })
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(match self.signature {
            Signature::ObjectPath => Value::Path(text.into()),
            Signature::Signature => Value::Signature(text.into()),
            _ => text.into(),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let missing = || de::Error::custom("a value is missing");
        let mut items = Vec::new();
        match self.signature {
            Signature::Array(element) => {
                while let Some(item) = input.next_element_seed(self.of(element))? {
                    items.push(item);
                }
                Ok(Value::Array(element.to_string().into(), items))
            }
            Signature::Structure(fields) => {
                items.reserve_exact(fields.len());
                for field in fields.iter() {
                    items.push(input.next_element_seed(self.of(field))?.ok_or_else(missing)?);
                }
                Ok(Value::Struct(items))
            }
            _ => {
                let signature: Signature = input.next_element()?.ok_or_else(missing)?;
                let reader = Reader { signature: &signature, ..self };
                Ok(Value::Variant(input.next_element_seed(reader)?.ok_or_else(missing)?.into()))
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let Signature::Dict { key, value } = self.signature else {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        };
        let mut entries = Vec::new();
        while let Some(entry) = input.next_entry_seed(self.of(key), self.of(value))? {
            entries.push(entry);
        }
        Ok(Value::Dict(format!("{}{}", **key, **value).into(), entries))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_arguments_share_one_allowance_in_which_an_array_of_bytes_counts_once() {
        let body = (vec![0_u8; 1000], vec![0_u16; 8]);
        let message = Message::method_call("/", "Any").build(&body).unwrap();
        assert!(Body::within(&message, 10).is_ok());
        assert!(format!("{:#}", Body::within(&message, 9).err().unwrap()).contains("more than"));
    }
}
