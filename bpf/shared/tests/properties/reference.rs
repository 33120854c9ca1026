//! A plain recursive validator, from the specification. Where it follows libdbus instead, it says so.

use crate::samples::message::alignment;
use std::ops::Range;

const MAX_ARRAY: usize = 1 << 26;

/// What a valid message holds, and where.
#[derive(Debug, Default)]
pub struct Parsed {
    pub serial: usize,
    pub fields_end: usize,
    pub body_start: usize,
    pub fields: Vec<Field>,
    /// Each argument's type code, and its text or number if it is of a basic type.
    pub arguments: Vec<(u8, Range<usize>)>,
}

#[derive(Debug)]
pub struct Field {
    pub code: u8,
    pub extent: Range<usize>,
    pub value: Range<usize>,
    /// The value of a field of type `u`.
    pub number: usize,
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

pub fn parse(bytes: &[u8]) -> Option<Parsed> {
    let &[order @ (b'l' | b'B'), kind @ 1..=255, _, 1, ..] = bytes else { return None };
    let mut reader = Reader { bytes, big_endian: order == b'B', at: 4 };
    let (body_len, serial, fields_len) = (reader.number()?, reader.number()?, reader.number()?);
    require(serial != 0 && fields_len <= MAX_ARRAY && bytes.len() <= 1 << 27)?;

    let mut parsed = Parsed { serial, fields_end: 16 + fields_len, ..Parsed::default() };
    while reader.at < parsed.fields_end {
        let field = reader.field()?;
        require(field.code > 9 || parsed.fields.iter().all(|other| other.code != field.code))?;
        parsed.fields.push(field);
    }
    require(reader.at == parsed.fields_end)?;
    let find = |code| parsed.fields.iter().find(|field| field.code == code);
    let required: &[u8] = match kind {
        1 => &[1, 3],
        2 => &[5],
        3 => &[4, 5],
        4 => &[1, 2, 3],
        _ => &[],
    };
    require(required.iter().all(|&code| find(code).is_some()))?;

    let signature = find(8).map_or(&[][..], |field| &bytes[field.value.clone()]);
    reader.align(8)?;
    parsed.body_start = reader.at;
    for single in types(signature)? {
        parsed.arguments.push((single[0], reader.value(single, 0)?));
    }
    require(reader.at == bytes.len() && body_len == bytes.len() - parsed.body_start)?;
    Some(parsed)
}

struct Reader<'a> {
    bytes: &'a [u8],
    big_endian: bool,
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.at += count;
        self.bytes.get(self.at - count..self.at)
    }

    fn align(&mut self, alignment: usize) -> Option<()> {
        require(self.take(self.at.next_multiple_of(alignment) - self.at)?.iter().all(|&byte| byte == 0))
    }

    fn number(&mut self) -> Option<usize> {
        let bytes = self.take(4)?.try_into().ok()?;
        Some(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) } as usize)
    }

    fn text(&mut self, code: u8) -> Option<Range<usize>> {
        let len = if code == b'g' { self.take(1)?[0].into() } else { self.number()? };
        let text = self.take(len)?;
        require(self.take(1)? == [0])?;
        require(match code {
            b'g' => types(text).is_some(),
            b'o' => is_path(text),
            _ => str::from_utf8(text).is_ok() && !text.contains(&0),
        })?;
        Some(self.at - 1 - len..self.at - 1)
    }

    fn variant_type(&mut self) -> Option<&'a [u8]> {
        let signature = &self.bytes[self.text(b'g')?];
        require(types(signature)?.len() == 1).map(|()| signature)
    }

    fn field(&mut self) -> Option<Field> {
        self.align(8)?;
        let (start, code) = (self.at, self.take(1)?[0]);
        let single = self.variant_type()?;
        let value = self.value(single, 3)?;
        let number = if single == b"u" { Reader { at: value.start, ..*self }.number()? } else { 0 };
        let text = &self.bytes[value.clone()];
        // libdbus takes whatever begins like a reserved name for that name, and hangs up.
        require(match code {
            0 => false,
            1 => single == b"o" && !text.starts_with(b"/org/freedesktop/DBus/Local"),
            2 => single == b"s" && is_interface(text) && !text.starts_with(b"org.freedesktop.DBus.Local"),
            3 => single == b"s" && is_member(text),
            4 => single == b"s" && is_interface(text),
            5 => single == b"u" && number != 0,
            6 | 7 => single == b"s" && is_bus_name(text, 2),
            8 => single == b"g",
            9 => single == b"u",
            _ => true,
        })?;
        Some(Field { code, extent: start..self.at, value, number })
    }

    /// Reads a value of one complete type, inside `depth` containers.
    fn value(&mut self, single: &[u8], depth: usize) -> Option<Range<usize>> {
        let code = single[0];
        require(depth < 64 || is_basic(code))?;
        self.align(alignment(code))?;
        let start = self.at;
        match code {
            b's' | b'o' | b'g' => return self.text(code),
            b'b' => require(self.number()? <= 1)?,
            b'v' => {
                let inner = self.variant_type()?;
                self.value(inner, depth + 1)?;
            }
            b'a' => {
                let len = self.number().filter(|&len| len <= MAX_ARRAY)?;
                self.align(alignment(single[1]))?;
                let end = self.at + len;
                while self.at < end {
                    self.value(&single[1..], depth + 1)?;
                }
                require(self.at == end)?;
            }
            b'(' | b'{' => {
                for member in types(&single[1..single.len() - 1])? {
                    self.value(member, depth + 1)?;
                }
            }
            _ => drop(self.take(alignment(code))?),
        }
        Some(start..self.at)
    }
}

fn is_basic(code: u8) -> bool {
    b"ybnqiuxtdhsog".contains(&code)
}

/// The complete types of a valid signature.
fn types(mut signature: &[u8]) -> Option<Vec<&[u8]>> {
    let mut all = Vec::new();
    while !signature.is_empty() {
        let rest = after_type(signature, 0, 0)?;
        all.push(&signature[..signature.len() - rest.len()]);
        signature = rest;
    }
    Some(all)
}

fn after_type(signature: &[u8], arrays: usize, structs: usize) -> Option<&[u8]> {
    match signature {
        [b'a', b'{', key, rest @ ..] if arrays < 32 && is_basic(*key) => {
            after_type(rest, arrays + 1, structs)?.strip_prefix(b"}")
        }
        [b'a', rest @ ..] if arrays < 32 => after_type(rest, arrays + 1, structs),
        [b'(', members @ ..] if structs < 32 => {
            let mut rest = after_type(members, arrays, structs + 1)?;
            while !rest.starts_with(b")") {
                rest = after_type(rest, arrays, structs + 1)?;
            }
            Some(&rest[1..])
        }
        [code, rest @ ..] if is_basic(*code) || *code == b'v' => Some(rest),
        _ => None,
    }
}

fn is_element(element: &[u8], also: &[u8]) -> bool {
    !element.is_empty() && element.iter().all(|byte| byte.is_ascii_alphanumeric() || also.contains(byte))
}

fn is_dotted(name: &[u8], least: usize, also: &[u8]) -> bool {
    let elements = || name.split(|&byte| byte == b'.');
    name.len() <= 255
        && elements().count() >= least
        && elements().all(|element| is_element(element, also) && !element[0].is_ascii_digit())
}

pub fn is_path(path: &[u8]) -> bool {
    let Some(rest) = path.strip_prefix(b"/") else { return false };
    rest.is_empty() || rest.split(|&byte| byte == b'/').all(|element| is_element(element, b"_"))
}

pub fn is_interface(name: &[u8]) -> bool {
    is_dotted(name, 2, b"_")
}

pub fn is_member(name: &[u8]) -> bool {
    is_dotted(name, 1, b"_") && !name.contains(&b'.')
}

/// As in libdbus, a unique name may have a single element, and its first may be empty.
pub fn is_bus_name(name: &[u8], least: usize) -> bool {
    let Some(rest) = name.strip_prefix(b":") else { return is_dotted(name, least, b"_-") };
    let mut elements = rest.split(|&byte| byte == b'.').enumerate();
    name.len() <= 255
        && elements.all(|(at, element)| is_element(element, b"_-") || (at, element.len()) == (0, 0))
}
