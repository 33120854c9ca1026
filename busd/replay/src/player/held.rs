//! Calls that wait for a name to get an owner.
//!
//! The recorded bus kept such a call while it started the service. A private bus starts none, and would refuse it.

use std::collections::VecDeque;

use busway_capture::Header;

use crate::wire;

/// The most calls and bytes that are held.
const ROOM: (usize, usize) = (256, 16 << 20);

pub struct HeldCall {
    bytes: Vec<u8>,
    is_whole: bool,
    pub sender: String,
    pub serial: u32,
    pub name: String,
}

impl HeldCall {
    pub fn message(&self) -> Option<Header<'_>> {
        Some(Header { is_whole: self.is_whole, ..Header::parse(&self.bytes)? })
    }
}

#[derive(Default)]
pub struct Held(VecDeque<HeldCall>);

impl Held {
    pub fn hold(&mut self, sender: &str, name: &str, call: &Header) {
        let (bytes, Header { is_whole, serial, .. }) = (wire::encode(call), *call);
        self.0.push_back(HeldCall { bytes, is_whole, sender: sender.into(), serial, name: name.into() });
    }

    /// The oldest call if there is no room for it, or else the oldest that is wanted.
    pub fn take(&mut self, wanted: impl Fn(&HeldCall) -> bool) -> Option<HeldCall> {
        let bytes: usize = self.0.iter().map(|call| call.bytes.len()).sum();
        let index =
            if self.0.len() > ROOM.0 || bytes > ROOM.1 { 0 } else { self.0.iter().position(wanted)? };
        self.0.remove(index)
    }
}
