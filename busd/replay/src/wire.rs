//! Writes messages, in the byte order that they were recorded in so that a body can stay as it is.

use busway_capture::{BUS, Header, Kind};
use busway_shared::frame::{FIXED_LEN, Frame, MAX_ARRAY, field, kind};
use busway_shared::validate::MAX_NAME;

use crate::BUS_PATH;

pub struct Writer {
    pub bytes: Vec<u8>,
    big_endian: bool,
}

impl Writer {
    pub fn new(big_endian: bool) -> Self {
        Self { bytes: Vec::new(), big_endian }
    }

    pub fn number(mut self, number: u32) -> Self {
        self = self.align(4);
        self.bytes.extend(if self.big_endian { number.to_be_bytes() } else { number.to_le_bytes() });
        self
    }

    pub fn string(self, text: &str) -> Self {
        self.length(text.len()).raw(text.as_bytes()).raw(&[0])
    }

    fn length(self, len: usize) -> Self {
        self.number(len.try_into().unwrap_or(u32::MAX))
    }

    fn align(mut self, to: usize) -> Self {
        self.bytes.resize(self.bytes.len().next_multiple_of(to), 0);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn field(self, code: u8, signature: u8) -> Self {
        self.align(8).raw(&[code, 1, signature, 0])
    }
}

/// A call of one of the bus's own methods.
pub fn call_to_bus<'a>(member: &'a str, signature: &'a str, body: &'a [u8]) -> Header<'a> {
    Header {
        kind: Kind::Call,
        destination: Some(BUS),
        path: Some(BUS_PATH),
        interface: Some(BUS),
        member: Some(member),
        signature: Some(signature).filter(|signature| !signature.is_empty()),
        body,
        ..Header::default()
    }
}

pub fn encode(message: &Header) -> Vec<u8> {
    let mut fields = Writer { bytes: Vec::with_capacity(256), big_endian: message.big_endian };
    for (code, signature, text) in [
        (field::PATH, b'o', message.path),
        (field::INTERFACE, b's', message.interface),
        (field::MEMBER, b's', message.member),
        (field::ERROR_NAME, b's', message.error_name),
        (field::DESTINATION, b's', message.destination),
        (field::SENDER, b's', message.sender),
    ] {
        if let Some(text) = text {
            fields = fields.field(code, signature).string(text);
        }
    }
    for (code, number) in [(field::REPLY_SERIAL, message.reply_serial), (field::UNIX_FDS, message.unix_fds)] {
        if let Some(number) = number {
            fields = fields.field(code, b'u').number(number);
        }
    }
    if let Some(signature) = message.signature {
        let len = signature.len().try_into().unwrap_or(u8::MAX);
        fields = fields.field(field::SIGNATURE, b'g').raw(&[len]).raw(signature.as_bytes()).raw(&[0]);
    }
    let kind = match message.kind {
        Kind::Call => kind::CALL,
        Kind::Return => kind::RETURN,
        Kind::Error => kind::ERROR,
        Kind::Signal => kind::SIGNAL,
        Kind::Unknown => 0,
    };
    let bytes = Vec::with_capacity(FIXED_LEN + fields.bytes.len() + 8 + message.body.len());
    Writer { bytes, big_endian: message.big_endian }
        .raw(&[if message.big_endian { b'B' } else { b'l' }, kind, message.flags, 1])
        .length(message.body.len())
        .number(message.serial)
        .length(fields.bytes.len())
        .raw(&fields.bytes)
        .align(8)
        .raw(message.body)
        .bytes
}

/// Makes a valid message of one that is cut in its body. The body keeps its length and its first strings, which
/// match rules look at. The rest becomes an array of zeros.
pub fn pad(message: &Header, frame: Frame) -> Option<Vec<u8>> {
    let len = frame.len - frame.body_start;
    if !message.is_whole || len as u64 > MAX_ARRAY {
        return None;
    }
    let has_room = |used: usize| used.next_multiple_of(4) + 4 <= len;
    let (mut body, mut signature) = (Writer::new(message.big_endian), String::new());
    for text in message.strings().take(MAX_NAME - 2) {
        if !has_room(body.bytes.len().next_multiple_of(4) + 4 + text.len() + 1) {
            break;
        }
        body = body.string(text);
        signature.push('s');
    }
    if has_room(body.bytes.len()) {
        let zeros = len - body.bytes.len().next_multiple_of(4) - 4;
        body = body.length(zeros);
        signature.push_str("ay");
    } else {
        signature = "y".repeat(len);
    }
    body.bytes.resize(len, 0);
    Some(encode(&Header { signature: Some(&signature), body: &body.bytes, ..*message }))
}

#[cfg(test)]
mod tests {
    use busway_shared::validate::Validator;

    use super::*;

    #[test]
    fn a_body_cut_at_any_byte_is_padded_to_a_valid_one_of_its_length() {
        for big_endian in [false, true] {
            let strings = Writer::new(big_endian).string("first").string("second one").raw(&[7]).bytes;
            for (signature, body) in [("ssy", &strings[..]), ("yy", &[1, 2]), ("u", &[1; 4])] {
                let whole = encode(&Header { big_endian, serial: 1, ..call_to_bus("M", signature, body) });
                let frame = Frame::parse(whole.first_chunk().unwrap()).unwrap();
                for cut in frame.fields_end..whole.len() {
                    let padded = pad(&Header::parse(&whole[..cut]).unwrap(), frame).unwrap();
                    Validator::new(0).check(&padded).unwrap();
                    let padded = Header::parse(&padded).unwrap();
                    assert_eq!(padded.body.len(), body.len());
                    assert_eq!(padded.strings().next(), (cut >= frame.body_start + 10).then_some("first"));
                }
            }
        }
    }
}
