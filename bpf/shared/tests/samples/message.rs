//! Messages as trees, and their marshalling. It checks nothing, so that it can also make invalid ones.

use busway_shared::frame::{field, kind};

#[derive(Clone, Debug)]
pub enum Value {
    /// A type code, and a number that is cut to the type's size.
    Fixed(u8, u64),
    /// A string, an object path or a signature.
    Text(u8, Vec<u8>),
    Variant(Box<Value>),
    /// The elements' signature, and the elements.
    Array(Vec<u8>, Vec<Value>),
    Struct(Vec<Value>),
    Entry(Vec<Value>),
}

impl Value {
    pub fn text(code: u8, text: impl AsRef<[u8]>) -> Self {
        Self::Text(code, text.as_ref().into())
    }

    pub fn signature(&self) -> Vec<u8> {
        match self {
            Self::Fixed(code, _) | Self::Text(code, _) => vec![*code],
            Self::Variant(_) => b"v".into(),
            Self::Array(element, _) => [b"a", &element[..]].concat(),
            Self::Struct(members) => [b"(", &signature(members)[..], b")"].concat(),
            Self::Entry(members) => [b"{", &signature(members)[..], b"}"].concat(),
        }
    }
}

fn signature(values: &[Value]) -> Vec<u8> {
    values.iter().flat_map(Value::signature).collect()
}

pub fn alignment(code: u8) -> usize {
    match code {
        b'y' | b'g' | b'v' => 1,
        b'n' | b'q' => 2,
        b'x' | b't' | b'd' | b'(' | b'{' => 8,
        _ => 4,
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub big_endian: bool,
    pub kind: u8,
    pub flags: u8,
    pub serial: u32,
    pub fields: Vec<(u8, Value)>,
    pub body: Vec<Value>,
}

impl Message {
    /// The broadcast `a.b.C` on `/`.
    pub fn signal() -> Self {
        Self { big_endian: false, kind: kind::SIGNAL, flags: 0, serial: 1, fields: vec![], body: vec![] }
            .with_text(field::PATH, "/")
            .with_text(field::INTERFACE, "a.b")
            .with_text(field::MEMBER, "C")
    }

    /// Replaces a header field, or adds it at the end.
    pub fn with(mut self, code: u8, value: Value) -> Self {
        match self.fields.iter_mut().find(|(present, _)| *present == code) {
            Some((_, old)) => *old = value,
            None => self.fields.push((code, value)),
        }
        self
    }

    pub fn with_text(self, code: u8, text: impl AsRef<[u8]>) -> Self {
        self.with(code, Value::text(if code == field::PATH { b'o' } else { b's' }, text))
    }

    pub fn with_body(self, body: Vec<Value>) -> Self {
        let signature = Value::Text(b'g', signature(&body));
        Self { body, ..self }.with(field::SIGNATURE, signature)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let order = if self.big_endian { b'B' } else { b'l' };
        let mut out = Writer { big_endian: self.big_endian, bytes: vec![order, self.kind, self.flags, 1] };
        out.number(4, 0);
        out.number(4, self.serial.into());
        let fields = self.fields.iter().map(|(code, value)| {
            Value::Struct(vec![Value::Fixed(b'y', (*code).into()), Value::Variant(value.clone().into())])
        });
        out.value(&Value::Array(b"(yv)".into(), fields.collect()));
        out.pad(8);
        let body_start = out.bytes.len();
        self.body.iter().for_each(|value| out.value(value));
        out.patch_length(4, body_start);
        out.bytes
    }
}

struct Writer {
    big_endian: bool,
    bytes: Vec<u8>,
}

impl Writer {
    fn pad(&mut self, alignment: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
    }

    fn number(&mut self, size: usize, number: u64) {
        self.pad(size);
        let (big, little) = (number.to_be_bytes(), number.to_le_bytes());
        self.bytes.extend(if self.big_endian { &big[8 - size..] } else { &little[..size] });
    }

    /// Writes at `at` how many bytes follow `start`.
    fn patch_length(&mut self, at: usize, start: usize) {
        let len = u32::try_from(self.bytes.len() - start).unwrap();
        let len = if self.big_endian { len.to_be_bytes() } else { len.to_le_bytes() };
        self.bytes[at..at + 4].copy_from_slice(&len);
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Fixed(code, number) => self.number(alignment(*code), *number),
            Value::Text(code, text) => {
                self.number(alignment(*code), text.len() as u64);
                self.bytes.extend(text);
                self.bytes.push(0);
            }
            Value::Variant(inner) => {
                self.value(&Value::Text(b'g', inner.signature()));
                self.value(inner);
            }
            Value::Array(element, items) => {
                self.number(4, 0);
                let length_at = self.bytes.len() - 4;
                self.pad(alignment(element[0]));
                let start = self.bytes.len();
                items.iter().for_each(|item| self.value(item));
                self.patch_length(length_at, start);
            }
            Value::Struct(members) | Value::Entry(members) => {
                self.pad(8);
                members.iter().for_each(|member| self.value(member));
            }
        }
    }
}
