//! The fixed header: what a message's first 16 bytes say about its length.

/// The length of the fixed header, with the length of the fields' array.
pub const FIXED_LEN: usize = 16;

/// The specification's limit on a message.
pub const MAX_MESSAGE: u64 = 128 << 20;

/// The specification's limit on an array, the header's fields included.
pub const MAX_ARRAY: u64 = 64 << 20;

/// The codes of the message types.
pub mod kind {
    pub const CALL: u8 = 1;
    pub const RETURN: u8 = 2;
    pub const ERROR: u8 = 3;
    pub const SIGNAL: u8 = 4;
}

/// The bits of the flags byte.
pub mod flag {
    pub const NO_REPLY_EXPECTED: u8 = 1;
    pub const NO_AUTO_START: u8 = 2;
}

/// The codes of the header fields.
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

/// Why 16 bytes cannot begin a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadFrame {
    ByteOrder,
    TooLong,
}

/// The shape of one message. Its lengths are within the specification's limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub big_endian: bool,
    /// Where the header's fields end, before their padding.
    pub fields_end: usize,
    pub body_start: usize,
    /// The length of the whole message.
    pub len: usize,
}

impl Frame {
    /// Reads the fixed header.
    #[inline(always)]
    pub fn parse(fixed: &[u8; FIXED_LEN]) -> Result<Self, BadFrame> {
        let [order, _, _, _, a, b, c, d, _, _, _, _, e, f, g, h] = *fixed;
        Self::new(order, u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h]))
    }

    /// Takes the byte-order mark, and the two lengths as read in little-endian order.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the lengths are checked against 128 MiB")]
    pub(crate) fn new(order: u8, body: u32, fields: u32) -> Result<Self, BadFrame> {
        let (big_endian, body, fields) = match order {
            b'l' => (false, body, fields),
            b'B' => (true, body.swap_bytes(), fields.swap_bytes()),
            _ => return Err(BadFrame::ByteOrder),
        };
        let fields_end = FIXED_LEN as u64 + u64::from(fields);
        let body_start = (fields_end + 7) & !7;
        let len = body_start + u64::from(body);
        if u64::from(fields) > MAX_ARRAY || len > MAX_MESSAGE {
            return Err(BadFrame::TooLong);
        }
        Ok(Self {
            big_endian,
            fields_end: fields_end as usize,
            body_start: body_start as usize,
            len: len as usize,
        })
    }
}
