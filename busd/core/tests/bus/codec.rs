//! Writes and reads messages for the tests, sharing no code with the bus's own marshalling.

use busway_shared::frame::{field, kind};
use bytes::Bytes;

pub const DRIVER: &str = "org.freedesktop.DBus";

#[derive(Clone)]
pub enum Arg {
    S(String),
    O(String),
    G(String),
    U(u32),
    /// `ay`, as this many zeroes.
    Zeroes(usize),
    Strings(Vec<&'static str>),
    Pairs(Vec<(String, String)>),
    /// An `a{sv}` of strings.
    Texts(Vec<(&'static str, &'static str)>),
    Variant(Box<Arg>),
}

pub fn s(text: &str) -> Arg {
    Arg::S(text.into())
}

impl Arg {
    fn signature(&self) -> &'static str {
        match self {
            Self::S(_) => "s",
            Self::O(_) => "o",
            Self::G(_) => "g",
            Self::U(_) => "u",
            Self::Zeroes(_) => "ay",
            Self::Strings(_) => "as",
            Self::Pairs(_) => "a{ss}",
            Self::Texts(_) => "a{sv}",
            Self::Variant(_) => "v",
        }
    }
}

struct Encoder {
    bytes: Vec<u8>,
    big_endian: bool,
}

impl Encoder {
    fn align(&mut self, to: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(to), 0);
    }

    fn number(&mut self, number: usize) {
        let number = u32::try_from(number).unwrap();
        self.align(4);
        self.bytes.extend(if self.big_endian { number.to_be_bytes() } else { number.to_le_bytes() });
    }

    fn array<T>(&mut self, alignment: usize, elements: &[T], write: impl Fn(&mut Self, &T)) {
        let mut inner = Self { bytes: Vec::new(), big_endian: self.big_endian };
        for element in elements {
            inner.align(alignment);
            write(&mut inner, element);
        }
        self.number(inner.bytes.len());
        self.align(alignment);
        self.bytes.append(&mut inner.bytes);
    }

    fn value(&mut self, value: &Arg) {
        match value {
            Arg::S(text) | Arg::O(text) => {
                self.number(text.len());
                self.bytes.extend_from_slice(text.as_bytes());
                self.bytes.push(0);
            }
            Arg::G(text) => {
                self.bytes
                    .extend([text.len().try_into().unwrap()].into_iter().chain(text.bytes()).chain([0]));
            }
            Arg::U(number) => self.number(*number as usize),
            Arg::Zeroes(len) => {
                self.number(*len);
                self.bytes.extend_from_slice(&vec![0; *len]);
            }
            Arg::Strings(texts) => self.array(4, texts, |encoder, text| encoder.value(&s(text))),
            Arg::Pairs(pairs) => self.array(8, pairs, |encoder, (key, value)| {
                encoder.value(&s(key));
                encoder.value(&s(value));
            }),
            Arg::Texts(pairs) => self.array(8, pairs, |encoder, (key, value)| {
                encoder.value(&s(key));
                encoder.value(&Arg::Variant(s(value).into()));
            }),
            Arg::Variant(inner) => {
                self.value(&Arg::G(inner.signature().into()));
                self.value(inner);
            }
        }
    }
}

/// A message to send.
#[derive(Clone)]
pub struct Draft {
    pub kind: u8,
    pub flags: u8,
    pub serial: u32,
    pub big_endian: bool,
    pub fields: Vec<(u8, Arg)>,
    pub arguments: Vec<Arg>,
}

impl Draft {
    fn new(kind: u8) -> Self {
        Self { kind, flags: 0, serial: 1, big_endian: false, fields: Vec::new(), arguments: Vec::new() }
    }

    pub fn signal(path: &str, interface: &str, member: &str) -> Self {
        let signal = Self::new(kind::SIGNAL).with(field::PATH, Arg::O(path.into()));
        signal.with(field::INTERFACE, s(interface)).with(field::MEMBER, s(member))
    }

    pub fn call(destination: &str, serial: u32) -> Self {
        Self { kind: kind::CALL, serial, ..Self::signal("/a", "a.b", "Work").to(destination) }
    }

    pub fn reply(destination: &str, serial: u32) -> Self {
        Self::new(kind::RETURN).to(destination).with(field::REPLY_SERIAL, Arg::U(serial))
    }

    /// A call to the driver. `method` is `Member`, `.Interface.Member` below the driver's name, or in full.
    pub fn driver(method: &str) -> Self {
        let (interface, member) = method.rsplit_once('.').unwrap_or(("", method));
        let prefix = if interface.starts_with("org.") { "" } else { DRIVER };
        let signal = Self::signal("/org/freedesktop/DBus", &format!("{prefix}{interface}"), member);
        Self { kind: kind::CALL, ..signal.to(DRIVER) }
    }

    pub fn to(self, destination: &str) -> Self {
        self.with(field::DESTINATION, s(destination))
    }

    pub fn at(self, path: &str) -> Self {
        self.with(field::PATH, Arg::O(path.into()))
    }

    pub fn with(self, code: u8, value: Arg) -> Self {
        let mut draft = self.without(code);
        draft.fields.push((code, value));
        draft
    }

    pub fn without(mut self, code: u8) -> Self {
        self.fields.retain(|(other, _)| *other != code);
        self
    }

    pub fn flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    pub fn args(self, arguments: impl IntoIterator<Item = Arg>) -> Self {
        let arguments: Vec<_> = arguments.into_iter().collect();
        let signature = Arg::G(arguments.iter().map(Arg::signature).collect());
        Self { arguments, ..self.with(field::SIGNATURE, signature) }
    }

    pub fn encode(&self) -> Bytes {
        let encoder = |bytes| Encoder { bytes, big_endian: self.big_endian };
        let (mut fields, mut body) = (encoder(Vec::new()), encoder(Vec::new()));
        for (code, value) in &self.fields {
            fields.align(8);
            fields.bytes.push(*code);
            fields.value(&Arg::Variant(Box::new(value.clone())));
        }
        self.arguments.iter().for_each(|argument| body.value(argument));

        let mut whole = encoder(vec![if self.big_endian { b'B' } else { b'l' }, self.kind, self.flags, 1]);
        for number in [body.bytes.len(), self.serial as usize, fields.bytes.len()] {
            whole.number(number);
        }
        whole.bytes.append(&mut fields.bytes);
        whole.align(8);
        whole.bytes.append(&mut body.bytes);
        whole.bytes.into()
    }
}

/// A message that the bus sent, with its values as text.
#[derive(Debug)]
pub struct Received {
    pub kind: u8,
    pub fields: Vec<(u8, String)>,
    pub arguments: Vec<String>,
}

impl Received {
    pub fn decode(bytes: &[u8]) -> Self {
        let mut decoder = Decoder { bytes, at: 12 };
        let end = 16 + decoder.number();
        let mut message = Self { kind: bytes[1], fields: Vec::new(), arguments: Vec::new() };
        while decoder.at < end {
            message.fields.push((decoder.take(8, 1)[0], decoder.value("v")));
        }
        decoder.take(8, 0);
        let signature = message.field(field::SIGNATURE).unwrap_or_default().to_owned();
        message.arguments = types(&signature).map(|one| decoder.value(one)).collect();
        message
    }

    pub fn field(&self, code: u8) -> Option<&str> {
        self.fields.iter().find(|(other, _)| *other == code).map(|(_, value)| value.as_str())
    }

    /// `Member(arguments)`, `return(arguments)`, or the last part of an error's name.
    pub fn gist(&self) -> String {
        match self.field(field::ERROR_NAME) {
            Some(name) => name.strip_prefix("org.freedesktop.DBus.Error.").unwrap_or(name).into(),
            None => {
                format!("{}({})", self.field(field::MEMBER).unwrap_or("return"), self.arguments.join(","))
            }
        }
    }
}

/// Splits a signature into whole types.
fn types(signature: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    signature.split_inclusive(move |code| {
        depth += i32::from("{(".contains(code)) - i32::from("})".contains(code));
        depth == 0 && code != 'a'
    })
}

struct Decoder<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Decoder<'_> {
    fn take(&mut self, alignment: usize, len: usize) -> &[u8] {
        self.at = self.at.next_multiple_of(alignment) + len;
        &self.bytes[self.at - len..self.at]
    }

    fn number(&mut self) -> usize {
        let bytes = self.take(4, 4).try_into().unwrap();
        (if self.bytes[0] == b'B' { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }) as usize
    }

    fn value(&mut self, signature: &str) -> String {
        match signature.split_at(1) {
            ("y", _) => self.take(1, 1)[0].to_string(),
            ("u" | "h", _) => self.number().to_string(),
            ("b", _) => (self.number() == 1).to_string(),
            ("t", _) => u64::from_le_bytes(self.take(8, 8).try_into().unwrap()).to_string(),
            ("s" | "o" | "g", _) => {
                let len = if signature == "g" { self.take(1, 1)[0].into() } else { self.number() };
                String::from_utf8(self.take(1, len + 1)[..len].to_vec()).unwrap()
            }
            ("v", _) => {
                let inner = self.value("g");
                self.value(&inner)
            }
            ("{", inner) => {
                self.take(8, 0);
                format!("{}={}", self.value(&inner[..1]), self.value(&inner[1..inner.len() - 1]))
            }
            ("(", inner) => {
                self.take(8, 0);
                let fields: Vec<_> =
                    types(&inner[..inner.len() - 1]).map(|field| self.value(field)).collect();
                format!("<{}>", fields.join(";"))
            }
            ("a", element) => {
                let len = self.number();
                self.take(if element.starts_with(['{', '(']) { 8 } else { 1 }, 0);
                let (end, mut elements) = (self.at + len, Vec::new());
                while self.at < end {
                    elements.push(self.value(element));
                }
                format!("[{}]", elements.join(" "))
            }
            _ => panic!("no test needs the type {signature}"),
        }
    }
}
