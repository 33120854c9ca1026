//! A message as plain data: any header, with any fields in any order, and any body.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::read::Reader;
use super::value::{Value, Writer};
use crate::{DRIVER, DRIVER_PATH, INTERFACE, PATH};

pub mod kind {
    pub const CALL: u8 = 1;
    pub const RETURN: u8 = 2;
    pub const ERROR: u8 = 3;
    pub const SIGNAL: u8 = 4;
}

pub mod flag {
    pub const NO_REPLY_EXPECTED: u8 = 1;
    pub const NO_AUTO_START: u8 = 2;
}

pub mod field {
    pub const PATH: u8 = 1;
    pub const INTERFACE: u8 = 2;
    pub const MEMBER: u8 = 3;
    pub const ERROR_NAME: u8 = 4;
    pub const REPLY_SERIAL: u8 = 5;
    pub const DESTINATION: u8 = 6;
    pub const SENDER: u8 = 7;
    pub const SIGNATURE: u8 = 8;
    pub const UNIX_FDS: u8 = 9;
}

#[derive(Clone, Debug)]
pub struct Message {
    pub big_endian: bool,
    pub kind: u8,
    pub flags: u8,
    /// [`Client::send`](crate::Client::send) replaces 0 with its next serial.
    pub serial: u32,
    pub fields: Vec<(u8, Value)>,
    pub args: Vec<Value>,
    pub fds: Vec<Arc<OwnedFd>>,
}

impl Message {
    fn new(kind: u8) -> Self {
        Self { big_endian: false, kind, flags: 0, serial: 0, fields: vec![], args: vec![], fds: vec![] }
    }

    fn addressed(kind: u8, member: &str) -> Self {
        Self::new(kind).path(PATH).interface(INTERFACE).with(field::MEMBER, member)
    }

    /// A call to [`PATH`] and [`INTERFACE`].
    pub fn call(destination: &str, member: &str) -> Self {
        Self::addressed(kind::CALL, member).to(destination)
    }

    /// A call to the driver's main interface.
    pub fn driver(member: &str) -> Self {
        Self::call(DRIVER, member).path(DRIVER_PATH).interface(DRIVER)
    }

    /// A broadcast from [`PATH`] and [`INTERFACE`].
    pub fn signal(member: &str) -> Self {
        Self::addressed(kind::SIGNAL, member)
    }

    pub fn reply_to(destination: &str, serial: u32) -> Self {
        Self::new(kind::RETURN).with(field::REPLY_SERIAL, serial).to(destination)
    }

    /// An empty reply to this call.
    pub fn reply(&self) -> Self {
        Self::reply_to(self.sender(), self.serial)
    }

    /// An error in reply to this call.
    pub fn error(&self, name: &str) -> Self {
        Self { kind: kind::ERROR, ..self.reply() }.with(field::ERROR_NAME, name)
    }

    /// Sets a field, in place of any with that code.
    pub fn with(self, code: u8, value: impl Into<Value>) -> Self {
        self.without(code).also(code, value)
    }

    /// Adds a field, even if there is one with that code.
    pub fn also(mut self, code: u8, value: impl Into<Value>) -> Self {
        self.fields.push((code, value.into()));
        self
    }

    pub fn without(mut self, code: u8) -> Self {
        self.fields.retain(|field| field.0 != code);
        self
    }

    pub fn to(self, destination: &str) -> Self {
        self.with(field::DESTINATION, destination)
    }

    pub fn path(self, path: &str) -> Self {
        self.with(field::PATH, Value::path(path))
    }

    pub fn interface(self, interface: &str) -> Self {
        self.with(field::INTERFACE, interface)
    }

    pub fn flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    pub fn serial(self, serial: u32) -> Self {
        Self { serial, ..self }
    }

    pub fn big_endian(self, big_endian: bool) -> Self {
        Self { big_endian, ..self }
    }

    pub fn arg(self, value: impl Into<Value>) -> Self {
        self.args([value.into()])
    }

    /// Appends to the body, and to SIGNATURE.
    pub fn args(mut self, values: impl IntoIterator<Item = Value>) -> Self {
        self.args.extend(values);
        let signature: String = self.args.iter().map(Value::signature).collect();
        if signature.is_empty() { self } else { self.with(field::SIGNATURE, Value::Signature(signature)) }
    }

    /// Attaches a descriptor, and counts it in UNIX_FDS.
    pub fn attach(mut self, fd: impl Into<OwnedFd>) -> Self {
        self.fds.push(Arc::new(fd.into()));
        let count = u32::try_from(self.fds.len()).unwrap();
        self.with(field::UNIX_FDS, count)
    }

    /// Attaches a descriptor, and appends an argument that refers to it.
    pub fn fd(self, fd: impl Into<OwnedFd>) -> Self {
        let index = u32::try_from(self.fds.len()).unwrap();
        self.attach(fd).arg(Value::Fd(index))
    }

    pub fn field(&self, code: u8) -> Option<&Value> {
        self.fields.iter().find_map(|field| (field.0 == code).then_some(&field.1))
    }

    /// A field's text, or "" if the field is absent.
    pub fn text(&self, code: u8) -> &str {
        self.field(code).map_or("", Value::text)
    }

    pub fn sender(&self) -> &str {
        self.text(field::SENDER)
    }

    pub fn member(&self) -> &str {
        self.text(field::MEMBER)
    }

    /// The error's name, less the specification's prefix if it has that; "" if this is no error.
    pub fn error_name(&self) -> &str {
        let name = self.text(field::ERROR_NAME);
        name.strip_prefix("org.freedesktop.DBus.Error.").unwrap_or(name)
    }

    /// The serial of the call that this return or error answers.
    pub fn answers(&self) -> Option<u32> {
        match (self.kind, self.field(field::REPLY_SERIAL)) {
            (kind::RETURN | kind::ERROR, Some(&Value::U32(serial))) => Some(serial),
            _ => None,
        }
    }

    /// The only argument of a successful reply.
    #[track_caller]
    pub fn value(mut self) -> Value {
        assert!(self.kind == kind::RETURN && self.args.len() == 1, "expected one value in {self:?}");
        self.args.remove(0)
    }

    pub fn encode(&self) -> Vec<u8> {
        let order = if self.big_endian { b'B' } else { b'l' };
        let mut out = Writer { bytes: vec![order, self.kind, self.flags, 1], big_endian: self.big_endian };
        let field = |(code, value): &(u8, Value)| {
            Value::Struct(vec![Value::Byte(*code), Value::variant(value.clone())])
        };
        out.values(&[0.into(), self.serial.into(), Value::array("(yv)", self.fields.iter().map(field))]);
        out.align(8);
        let body_start = out.bytes.len();
        out.values(&self.args);
        out.set_length(4, out.bytes.len() - body_start);
        out.bytes
    }

    /// The length of the message that `bytes` begin with, once they hold its fixed header.
    pub fn length(bytes: &[u8]) -> Option<usize> {
        let fixed = bytes.get(..16)?;
        assert!(matches!(fixed, [b'l' | b'B', _, _, 1, ..]), "the bus delivered {fixed:x?} as a header");
        let number = |at| Reader { bytes, at, big_endian: fixed[0] == b'B' }.u32() as usize;
        Some(16 + number(12).next_multiple_of(8) + number(4))
    }

    /// Reads exactly one message, without its descriptors.
    pub fn decode(bytes: &[u8]) -> Self {
        let big_endian = bytes[0] == b'B';
        let mut reader = Reader { bytes, at: 8, big_endian };
        let mut message = Self::new(bytes[1]).flags(bytes[2]).big_endian(big_endian).serial(reader.u32());
        for item in reader.value("a(yv)").items() {
            let [Value::Byte(code), Value::Variant(value)] = item.items() else { unreachable!() };
            assert!(message.field(*code).is_none(), "the bus delivered field {code} twice");
            message.fields.push((*code, (**value).clone()));
        }
        reader.align(8);
        message.args = reader.values(message.text(field::SIGNATURE));
        assert_eq!(reader.at, bytes.len(), "the bus delivered a body longer than its signature");
        assert_ne!(message.serial, 0, "the bus delivered a message without a serial");
        message
    }
}
