//! Writes the driver's values and reads its arguments, in the wire format.
//!
//! Offsets count from the start of a header or of a body. Both begin on a multiple of 8, so either gives the
//! same padding.

use busway_shared::frame::{MAX_ARRAY, field};
use bytes::Bytes;

use crate::message::Header;

/// A value that the driver puts in a variant.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Bool(bool),
    U32(u32),
    U64(u64),
    /// A position among the message's descriptors.
    Descriptor(u32),
    Str(&'a str),
    Path(&'a str),
    Signature(&'a str),
    Bytes(&'a [u8]),
    U32s(&'a [u32]),
    Strs(&'a [&'a str]),
    Counts(&'a [(&'a str, u64)]),
    /// Any other type: its signature, and what writes it.
    Other(&'static str, &'a dyn Fn(&mut Writer)),
}

impl Value<'_> {
    fn signature(self) -> &'static str {
        match self {
            Self::Bool(_) => "b",
            Self::U32(_) => "u",
            Self::U64(_) => "t",
            Self::Descriptor(_) => "h",
            Self::Str(_) => "s",
            Self::Path(_) => "o",
            Self::Signature(_) => "g",
            Self::Bytes(_) => "ay",
            Self::U32s(_) => "au",
            Self::Strs(_) => "as",
            Self::Counts(_) => "a{st}",
            Self::Other(signature, _) => signature,
        }
    }
}

/// A length as the wire has it. One that does not fit belongs to a message that is refused for its size.
pub(crate) fn wire_len(len: usize) -> u32 {
    u32::try_from(len).unwrap_or(u32::MAX)
}

/// Enough for the headers of the signals about names.
const USUAL_HEADER: usize = 176;

/// An array whose length is yet to be written.
pub(crate) struct OpenArray {
    length_field: usize,
    start: usize,
}

/// Builds a header or a body, in little-endian order.
#[derive(Default)]
pub(crate) struct Writer(Vec<u8>);

impl Writer {
    /// A body of one value.
    pub fn of(value: Value<'_>) -> Self {
        let mut body = Self::default();
        body.value(value);
        body
    }

    /// A body of one `a{sv}`, with the entries that have a value.
    pub fn dictionary<'a>(entries: impl IntoIterator<Item = (&'a str, Option<Value<'a>>)>) -> Self {
        let mut body = Self::default();
        body.entries(entries);
        body
    }

    /// The header of a message with this body, up to its padding.
    pub fn header(
        header: &Header<'_>,
        flags: u8,
        serial: u32,
        sender: Option<&str>,
        (signature, body): (&str, &Self),
    ) -> Self {
        let fields = [
            (field::PATH, header.path.map(Value::Path)),
            (field::INTERFACE, header.interface.map(Value::Str)),
            (field::MEMBER, header.member.map(Value::Str)),
            (field::DESTINATION, header.destination.map(Value::Str)),
            (field::ERROR_NAME, header.error.map(Value::Str)),
            (field::REPLY_SERIAL, header.reply_serial.map(Value::U32)),
            (field::SIGNATURE, (!signature.is_empty()).then_some(Value::Signature(signature))),
            (field::UNIX_FDS, (header.descriptors > 0).then_some(Value::U32(header.descriptors))),
            (field::SENDER, sender.map(Value::Str)),
        ];
        let mut head = Self(Vec::with_capacity(USUAL_HEADER));
        head.raw(&[b'l', header.kind, flags, 1]);
        head.u32(wire_len(body.len()));
        head.u32(serial);
        head.array(8, fields.into_iter().filter_map(|(code, value)| Some((code, value?))), |head, field| {
            head.raw(&[field.0]);
            head.variant(field.1);
        });
        head.align(8);
        head
    }

    /// Writes an `a{sv}`, with the entries that have a value.
    pub fn entries<'a>(&mut self, entries: impl IntoIterator<Item = (&'a str, Option<Value<'a>>)>) {
        let entries = entries.into_iter().filter_map(|(key, value)| Some((key, value?)));
        self.array(8, entries, |body, (key, value)| {
            body.string(key);
            body.variant(value);
        });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether this body could hold an array that is longer than D-Bus allows.
    pub fn is_too_long(&self) -> bool {
        self.len() as u64 > MAX_ARRAY
    }

    pub fn finish(self) -> Bytes {
        self.0.into()
    }

    pub fn align(&mut self, to: usize) {
        self.0.resize(self.0.len().next_multiple_of(to), 0);
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn u32(&mut self, value: u32) {
        self.align(4);
        self.raw(&value.to_le_bytes());
    }

    pub fn u64(&mut self, value: u64) {
        self.align(8);
        self.raw(&value.to_le_bytes());
    }

    pub fn string(&mut self, text: &str) {
        self.u32(wire_len(text.len()));
        self.raw(text.as_bytes());
        self.0.push(0);
    }

    pub fn variant(&mut self, value: Value<'_>) {
        self.value(Value::Signature(value.signature()));
        self.value(value);
    }

    /// Writes an array whose elements begin on multiples of `alignment`.
    pub fn array<T>(
        &mut self,
        alignment: usize,
        elements: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        let array = self.begin_array(alignment);
        for element in elements {
            self.align(alignment);
            write(self, element);
        }
        self.end_array(array);
    }

    pub fn begin_array(&mut self, alignment: usize) -> OpenArray {
        self.u32(0);
        let length_field = self.len() - 4;
        self.align(alignment);
        OpenArray { length_field, start: self.len() }
    }

    pub fn end_array(&mut self, OpenArray { length_field, start }: OpenArray) {
        let length = wire_len(self.len() - start);
        self.0[length_field..length_field + 4].copy_from_slice(&length.to_le_bytes());
    }

    fn value(&mut self, value: Value<'_>) {
        match value {
            Value::Bool(value) => self.u32(value.into()),
            Value::U32(value) | Value::Descriptor(value) => self.u32(value),
            Value::U64(value) => self.u64(value),
            Value::Other(_, write) => write(self),
            Value::Str(text) | Value::Path(text) => self.string(text),
            Value::Signature(text) => {
                self.0.push(u8::try_from(text.len()).unwrap_or(u8::MAX));
                self.raw(text.as_bytes());
                self.0.push(0);
            }
            Value::Bytes(bytes) => self.array(1, [bytes], Self::raw),
            Value::U32s(numbers) => self.array(4, numbers.iter().copied(), Self::u32),
            Value::Strs(texts) => self.array(4, texts.iter().copied(), Self::string),
            Value::Counts(counts) => self.array(8, counts, |body, &(key, count)| {
                body.string(key);
                body.u64(count);
            }),
        }
    }
}

/// Reads the leading strings, numbers and arrays of a body that is valid, and whose signature has been checked. Past
/// the end it gives empty strings and zeroes.
pub(crate) struct Reader<'a> {
    body: &'a [u8],
    big_endian: bool,
    offset: usize,
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8], big_endian: bool) -> Self {
        Self { body, big_endian, offset: 0 }
    }

    pub fn u32(&mut self) -> u32 {
        self.offset = self.offset.next_multiple_of(4);
        let bytes = self.take(4).try_into().unwrap_or_default();
        if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    pub fn u64(&mut self) -> u64 {
        self.offset = self.offset.next_multiple_of(8);
        let bytes = self.take(8).try_into().unwrap_or_default();
        if self.big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) }
    }

    pub fn string(&mut self) -> &'a str {
        let len = self.u32() as usize;
        let text = self.take(len);
        self.take(1);
        str::from_utf8(text).unwrap_or_default()
    }

    /// Reads an array whose elements begin on multiples of `alignment`, unless it has more than `limit`.
    pub fn array<T>(
        &mut self,
        alignment: usize,
        limit: usize,
        read: impl Fn(&mut Self) -> T,
    ) -> Option<Vec<T>> {
        let len = self.u32() as usize;
        self.offset = self.offset.next_multiple_of(alignment);
        let (end, mut elements) = (self.body.len().min(self.offset + len), Vec::new());
        while self.offset < end {
            if elements.len() == limit {
                return None;
            }
            self.offset = self.offset.next_multiple_of(alignment);
            elements.push(read(self));
        }
        Some(elements)
    }

    /// Reads an `a{sv}`. `read` is given each key and its value's signature, and must read the value or fail.
    pub fn entries<E>(
        &mut self,
        mut read: impl FnMut(&mut Self, &'a str, &'a str) -> Result<(), E>,
    ) -> Result<(), E> {
        let len = self.u32() as usize;
        self.offset = self.offset.next_multiple_of(8);
        let end = self.body.len().min(self.offset + len);
        while self.offset < end {
            self.offset = self.offset.next_multiple_of(8);
            let key = self.string();
            let len = self.take(1).first().copied().unwrap_or(0);
            let signature = str::from_utf8(self.take(len.into())).unwrap_or_default();
            self.take(1);
            read(self, key, signature)?;
        }
        Ok(())
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let bytes = self.body.get(self.offset..).and_then(|rest| rest.get(..len)).unwrap_or_default();
        self.offset += bytes.len();
        bytes
    }
}
