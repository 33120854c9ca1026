//! Finds where messages begin in a stream of them, keeping only the fixed header of the current one.

use busway_shared::frame::{FIXED_LEN, Frame};

#[derive(Clone, Copy)]
pub enum Framer {
    /// Inside a fixed header, of which `seen` bytes have passed.
    Fixed { fixed: [u8; FIXED_LEN], seen: usize },
    /// After a fixed header. `seen` counts from the message's first byte.
    Rest { frame: Frame, kind: u8, seen: usize },
    /// After bytes that begin no message. Whoever reads them will end the connection.
    Lost,
}

impl Framer {
    pub const BOUNDARY: Self = Self::Fixed { fixed: [0; FIXED_LEN], seen: 0 };

    #[inline]
    fn after(fixed: &[u8; FIXED_LEN]) -> Self {
        match Frame::parse(fixed) {
            Ok(frame) if frame.len == FIXED_LEN => Self::BOUNDARY,
            Ok(frame) => Self::Rest { frame, kind: fixed[1], seen: FIXED_LEN },
            Err(_) => Self::Lost,
        }
    }

    pub fn at_boundary(&self) -> bool {
        matches!(self, Self::Fixed { seen: 0, .. })
    }

    /// Follows `bytes` up to the end of the fixed header or of the message, and returns the others.
    #[inline]
    pub fn follow<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Fixed { seen: 0, .. } if let Some((fixed, rest)) = bytes.split_first_chunk() => {
                *self = Self::after(fixed);
                rest
            }
            Self::Fixed { fixed, seen } => {
                let room = fixed.get_mut(*seen..).unwrap_or_default();
                let count = room.len().min(bytes.len());
                room.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
                *seen += count;
                if *seen == FIXED_LEN {
                    *self = Self::after(fixed);
                }
                bytes.get(count..).unwrap_or_default()
            }
            Self::Rest { frame, seen, .. } => {
                let count = bytes.len().min(frame.len - *seen);
                *seen += count;
                if *seen == frame.len {
                    *self = Self::BOUNDARY;
                }
                bytes.get(count..).unwrap_or_default()
            }
            Self::Lost => &[],
        }
    }
}
