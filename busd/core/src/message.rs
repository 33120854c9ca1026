//! A message that has passed validation, and the copy of its header that recipients see.
//!
//! That copy has the true SENDER and no unknown field, and keeps the sender's byte order so that the body can
//! be passed on as it is.

use std::ops::Range;
use std::sync::Arc;

use busway_shared::frame::{FIXED_LEN, MAX_ARRAY, MAX_MESSAGE, field, flag, kind};
use busway_shared::validate::{Fault, Summary, Validator};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::marshal::{Reader, wire_len};
use crate::{Descriptor, Outgoing, PeerId};

/// Where an answer from the driver goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asker {
    pub peer: PeerId,
    /// The serial of the message that is answered.
    pub serial: u32,
    /// Whether the peer waits for the answer.
    pub waits: bool,
    /// Whether that message had a DESTINATION.
    pub addressed: bool,
}

impl Asker {
    /// The caller of a pending call.
    pub fn waiting(peer: PeerId, serial: u32) -> Self {
        Self { peer, serial, waits: true, addressed: true }
    }
}

/// What the policy looks at in a message, and what the driver chooses in its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Header<'a> {
    pub kind: u8,
    pub path: Option<&'a str>,
    pub interface: Option<&'a str>,
    pub member: Option<&'a str>,
    pub error: Option<&'a str>,
    pub destination: Option<&'a str>,
    pub reply_serial: Option<u32>,
    pub descriptors: u32,
}

pub(crate) struct Message<'a> {
    pub bytes: &'a Bytes,
    pub summary: Summary,
}

impl<'a> Message<'a> {
    pub fn validate(bytes: &'a Bytes, validator: &mut Validator) -> Result<Self, Fault> {
        Ok(Self { bytes, summary: validator.check(bytes)?.clone() })
    }

    /// The value of a header field that is a name, a path or a signature.
    pub fn text(&self, code: u8) -> Option<&'a str> {
        str::from_utf8(self.bytes.get(self.summary.field(code)?.range())?).ok()
    }

    pub fn header(&self) -> Header<'a> {
        Header {
            kind: self.summary.kind,
            path: self.text(field::PATH),
            interface: self.text(field::INTERFACE),
            member: self.text(field::MEMBER),
            error: self.text(field::ERROR_NAME),
            destination: self.text(field::DESTINATION),
            reply_serial: self.reply_serial(),
            descriptors: self.summary.unix_fds,
        }
    }

    pub fn arguments(&self) -> Reader<'a> {
        Reader::new(self.part(self.summary.body_start..self.summary.len), self.summary.big_endian)
    }

    pub fn check_kind(&self) -> Result<(), Error> {
        (kind::CALL..=kind::SIGNAL).contains(&self.summary.kind).then_some(()).ok_or(Error::UnknownType)
    }

    pub fn is_reply(&self) -> bool {
        matches!(self.summary.kind, kind::RETURN | kind::ERROR)
    }

    pub fn size(&self) -> crate::Backlog {
        crate::Backlog::of(&self.summary)
    }

    pub fn is_call(&self) -> bool {
        self.summary.kind == kind::CALL
    }

    /// A call without INTERFACE is a call to any interface.
    pub fn is_call_to(&self, interface: &str, member: &str) -> bool {
        self.is_call()
            && self.text(field::MEMBER) == Some(member)
            && self.text(field::INTERFACE).is_none_or(|name| name == interface)
    }

    pub fn expects_reply(&self) -> bool {
        self.is_call() && self.summary.flags & flag::NO_REPLY_EXPECTED == 0
    }

    pub fn auto_starts(&self) -> bool {
        self.summary.flags & flag::NO_AUTO_START == 0
    }

    pub fn reply_serial(&self) -> Option<u32> {
        self.summary.has(field::REPLY_SERIAL).then_some(self.summary.reply_serial)
    }

    /// Where the driver's answer to this message goes, given who sent it.
    pub fn asker(&self, peer: PeerId) -> Asker {
        let addressed = self.summary.has(field::DESTINATION);
        Asker { peer, serial: self.summary.serial, waits: self.expects_reply(), addressed }
    }

    /// The message as its recipients get it.
    pub fn stamp(&self, sender: &str, descriptors: Option<Arc<[Descriptor]>>) -> Result<Outgoing, Error> {
        let Summary { body_start, len, has_unknown_fields, .. } = self.summary;
        let header = if !has_unknown_fields && self.text(field::SENDER) == Some(sender) {
            self.bytes.slice(..body_start)
        } else {
            self.rewrite_header(sender)?
        };
        // A slice keeps the whole message alive, while the recipient's queue is charged only for what is
        // sent. So a body is copied if unknown fields outweigh it.
        let body = if len > 2 * (header.len() + len - body_start) {
            Bytes::copy_from_slice(self.part(body_start..len))
        } else {
            self.bytes.slice(body_start..)
        };
        Ok(Outgoing { header, body, descriptors })
    }

    /// Copies the known fields in their order, and puts SENDER last.
    fn rewrite_header(&self, sender: &str) -> Result<Bytes, Error> {
        use field::{DESTINATION, ERROR_NAME, INTERFACE, MEMBER, PATH, REPLY_SERIAL, SIGNATURE, UNIX_FDS};
        let mut kept = [PATH, INTERFACE, MEMBER, ERROR_NAME, REPLY_SERIAL, DESTINATION, SIGNATURE, UNIX_FDS]
            .map(|code| self.summary.extent(code).unwrap_or_default());
        kept.sort_unstable_by_key(|extent| extent.start);

        // The last field has a code, a signature, a length, the name and a NUL.
        let fields_len =
            kept.iter().map(|extent| extent.len().next_multiple_of(8)).sum::<usize>() + 8 + sender.len() + 1;
        let header_len = (FIXED_LEN + fields_len).next_multiple_of(8);
        let body_len = self.summary.len - self.summary.body_start;
        if fields_len as u64 > MAX_ARRAY || (header_len + body_len) as u64 > MAX_MESSAGE {
            return Err(Error::MessageTooLong);
        }

        let length = |len| {
            if self.summary.big_endian { wire_len(len).to_be_bytes() } else { wire_len(len).to_le_bytes() }
        };
        let mut header = Vec::with_capacity(header_len);
        header.extend_from_slice(self.part(0..FIXED_LEN - 4));
        header.extend(length(fields_len));
        for extent in kept {
            header.extend_from_slice(self.part(extent));
            header.resize(header.len().next_multiple_of(8), 0);
        }
        header.extend([field::SENDER, 1, b's', 0]);
        header.extend(length(sender.len()));
        header.extend_from_slice(sender.as_bytes());
        header.resize(header_len, 0);
        Ok(header.into())
    }

    fn part(&self, range: Range<usize>) -> &'a [u8] {
        self.bytes.get(range).unwrap_or_default()
    }
}
