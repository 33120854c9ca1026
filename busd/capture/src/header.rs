//! The header of a message that may be cut short, which is why the validator cannot read it.
//!
//! Every name in a [`Header`] has the specification's syntax, and so its length. The body is not checked.

use std::fmt;

use busway_shared::frame::{FIXED_LEN, Frame, field, flag, kind};
use busway_shared::validate::Syntax;

/// The bus's own name.
pub const BUS: &str = "org.freedesktop.DBus";

/// The specification's limit on nested containers.
const MAX_DEPTH: u8 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Call,
    Return,
    Error,
    Signal,
    /// A type that the specification does not define, or no message at all.
    #[default]
    Unknown,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Return => "return",
            Self::Error => "error",
            Self::Signal => "signal",
            Self::Unknown => "unknown",
        }
    }

    pub fn is_reply(self) -> bool {
        matches!(self, Self::Return | Self::Error)
    }
}

/// A method or a signal. A part that is absent or not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub interface: String,
    pub name: String,
}

impl fmt::Display for Member {
    /// `interface.name`, or `-` if nothing is known.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.interface, &*self.name) {
            (_, "") => out.write_str("-"),
            ("", name) => out.write_str(name),
            (interface, name) => write!(out, "{interface}.{name}"),
        }
    }
}

/// A field is `None` if the message lacks it, or if it lies beyond the cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header<'a> {
    pub big_endian: bool,
    pub kind: Kind,
    pub flags: u8,
    pub serial: u32,
    pub path: Option<&'a str>,
    pub interface: Option<&'a str>,
    pub member: Option<&'a str>,
    pub error_name: Option<&'a str>,
    pub reply_serial: Option<u32>,
    pub destination: Option<&'a str>,
    pub sender: Option<&'a str>,
    pub signature: Option<&'a str>,
    pub unix_fds: Option<u32>,
    /// Whether the cut spared all fields.
    pub is_whole: bool,
    /// As much of the body as there is.
    pub body: &'a [u8],
}

impl<'a> Header<'a> {
    /// `None` if `bytes` do not begin a D-Bus message.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let fixed = bytes.first_chunk::<FIXED_LEN>()?;
        let Frame { big_endian, fields_end, body_start, len } = Frame::parse(fixed).ok()?;
        let [_, code, flags, 1, ..] = *fixed else { return None };
        let mut cursor = Cursor { bytes: bytes.get(..fields_end).unwrap_or(bytes), at: 8, big_endian };
        let mut header = Self {
            big_endian,
            kind: match code {
                kind::CALL => Kind::Call,
                kind::RETURN => Kind::Return,
                kind::ERROR => Kind::Error,
                kind::SIGNAL => Kind::Signal,
                _ => Kind::Unknown,
            },
            flags,
            serial: cursor.number()?,
            is_whole: bytes.len() >= fields_end,
            body: bytes.get(body_start..len.min(bytes.len())).unwrap_or_default(),
            ..Self::default()
        };
        cursor.at = FIXED_LEN;
        while cursor.at < fields_end {
            if header.read_field(&mut cursor).is_none() {
                return (!header.is_whole).then_some(header);
            }
        }
        Some(header)
    }

    fn read_field(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let code = *cursor.take(8, 1)?.first()?;
        match (code, cursor.signature()?) {
            (field::PATH, b"o") => self.path = Some(cursor.name(Syntax::Path)?),
            (field::INTERFACE, b"s") => self.interface = Some(cursor.name(Syntax::Interface)?),
            (field::MEMBER, b"s") => self.member = Some(cursor.name(Syntax::Member)?),
            (field::ERROR_NAME, b"s") => self.error_name = Some(cursor.name(Syntax::ErrorName)?),
            (field::REPLY_SERIAL, b"u") => self.reply_serial = Some(cursor.number()?),
            (field::DESTINATION, b"s") => self.destination = Some(cursor.name(Syntax::BusName)?),
            (field::SENDER, b"s") => self.sender = Some(cursor.name(Syntax::BusName)?),
            (field::SIGNATURE, b"g") => self.signature = Some(str::from_utf8(cursor.signature()?).ok()?),
            (field::UNIX_FDS, b"u") => self.unix_fds = Some(cursor.number()?),
            (..=field::UNIX_FDS, _) => return None,
            (_, mut signature) => cursor.skip(&mut signature, MAX_DEPTH)?,
        }
        Some(())
    }

    pub fn expects_reply(&self) -> bool {
        self.kind == Kind::Call && self.flags & flag::NO_REPLY_EXPECTED == 0
    }

    pub fn to_member(&self) -> Member {
        let [interface, name] = [self.interface, self.member].map(|part| part.unwrap_or_default().to_owned());
        Member { interface, name }
    }

    /// The name and its new owner, if this is the bus's NameOwnerChanged.
    pub fn change_of_owner(&self) -> Option<(&'a str, &'a str)> {
        let is_change =
            (self.kind, self.sender, self.member) == (Kind::Signal, Some(BUS), Some("NameOwnerChanged"));
        let mut strings = is_change.then(|| self.strings())?;
        Some((strings.next()?, strings.nth(1)?))
    }

    /// The strings that the body begins with, such as an error's text, up to the cut. A peer chooses them freely.
    pub fn strings(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut cursor = Cursor { bytes: self.body, at: 0, big_endian: self.big_endian };
        let codes = self.signature.unwrap_or_default().bytes().take_while(|&code| code == b's');
        codes.map_while(move |_| str::from_utf8(cursor.string()?).ok())
    }
}

/// Reads values from bytes that begin at a multiple of eight.
struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    big_endian: bool,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, alignment: usize, len: usize) -> Option<&'a [u8]> {
        let start = self.at.next_multiple_of(alignment);
        let taken = self.bytes.get(start..)?.get(..len)?;
        self.at = start + len;
        Some(taken)
    }

    fn number(&mut self) -> Option<u32> {
        let bytes = *self.take(4, 4)?.first_chunk()?;
        Some(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    fn text(&mut self, len: usize) -> Option<&'a [u8]> {
        self.take(1, len.checked_add(1)?)?.strip_suffix(b"\0")
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.text(len as usize)
    }

    fn signature(&mut self) -> Option<&'a [u8]> {
        let len = *self.take(1, 1)?.first()?;
        self.text(len.into())
    }

    fn name(&mut self, syntax: Syntax) -> Option<&'a str> {
        str::from_utf8(self.string().filter(|text| syntax.accepts(text))?).ok()
    }

    /// Passes over one value, and over its type in `signature`.
    fn skip(&mut self, signature: &mut &[u8], depth: u8) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        match *signature.split_off_first()? {
            b's' | b'o' => _ = self.string()?,
            b'g' => _ = self.signature()?,
            b'v' => {
                let mut inner = self.signature()?;
                self.skip(&mut inner, depth)?;
            }
            b'a' => {
                let len = self.number()?;
                self.take(alignment(*signature.first()?), len as usize)?;
                skip_type(signature)?;
            }
            b'(' => {
                self.take(8, 0)?;
                while *signature.first()? != b')' {
                    self.skip(signature, depth)?;
                }
                signature.split_off_first();
            }
            fixed => _ = self.take(alignment(fixed), alignment(fixed))?,
        }
        Some(())
    }
}

fn alignment(code: u8) -> usize {
    match code {
        b'y' | b'g' | b'v' => 1,
        b'n' | b'q' => 2,
        b'x' | b't' | b'd' | b'(' | b'{' => 8,
        _ => 4,
    }
}

fn skip_type(signature: &mut &[u8]) -> Option<()> {
    let mut unclosed = 0_usize;
    loop {
        match *signature.split_off_first()? {
            b'a' => continue,
            b'(' | b'{' => unclosed += 1,
            b')' | b'}' => unclosed = unclosed.checked_sub(1)?,
            _ => {}
        }
        if unclosed == 0 {
            return Some(());
        }
    }
}
