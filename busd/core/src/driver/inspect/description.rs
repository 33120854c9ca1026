//! From Explain's argument to the bytes of a message.

use busway_shared::frame::{flag, kind};
use busway_shared::validate::ARGUMENTS;
use busway_shared::wire::MAX_WRITE;
use bytes::Bytes;

use super::invalid;
use crate::error::Error;
use crate::marshal::{Reader, Writer};
use crate::message::Header;
use crate::rule::parse_kind;

/// Stands for a serial that the sender has not used. Clients count up from 1.
const FRESH_SERIAL: u32 = u32::MAX;

const KEYS: [(&str, &str); 14] = [
    ("Type", "s"),
    ("Sender", "s"),
    ("Destination", "s"),
    ("Path", "s"),
    ("Interface", "s"),
    ("Member", "s"),
    ("ErrorName", "s"),
    ("Arguments", "as"),
    ("Signature", "s"),
    ("Size", "u"),
    ("Descriptors", "u"),
    ("NoReply", "b"),
    ("NoAutoStart", "b"),
    ("ReplySerial", "u"),
];

#[derive(Default)]
pub(super) struct Description<'a> {
    pub sender: Option<&'a str>,
    header: Header<'a>,
    flags: u8,
    arguments: Vec<&'a str>,
    signature: Option<&'a str>,
    size: usize,
    /// It is a reply to no call in particular.
    pub assumes_call: bool,
}

impl<'a> Description<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let mut it = Self::default();
        reader.entries(|reader, key, signature| match KEYS.iter().find(|(known, _)| *known == key) {
            Some((_, wanted)) if *wanted == signature => it.set(key, reader),
            Some((_, wanted)) => Err(invalid(&format!("{key} has the type {signature}, and needs {wanted}"))),
            None => {
                let known = KEYS.map(|(key, _)| key).join(", ");
                Err(invalid(&format!("A message is described by {known}; not by \"{key}\"")))
            }
        })?;
        if it.header.kind == 0 {
            return Err(invalid("The message needs a Type"));
        }
        if it.header.kind != kind::SIGNAL && it.header.destination.is_none() {
            return Err(invalid("Only a signal can do without a Destination"));
        }
        let fits = |codes: &str| codes.len() == it.arguments.len() && codes.chars().all(|c| "so".contains(c));
        if !it.signature.is_none_or(fits) {
            return Err(invalid("Signature needs one s or o for each of the Arguments"));
        }
        if matches!(it.header.kind, kind::RETURN | kind::ERROR) && it.header.reply_serial.is_none() {
            (it.assumes_call, it.header.reply_serial) = (true, Some(FRESH_SERIAL));
        }
        Ok(it)
    }

    fn set(&mut self, key: &str, reader: &mut Reader<'a>) -> Result<(), Error> {
        let header = &mut self.header;
        match key {
            "Type" => {
                header.kind = parse_kind(reader.string())
                    .map_err(|_| invalid("Type is one of method_call, method_return, error and signal"))?;
            }
            "Sender" => self.sender = Some(reader.string()),
            "Destination" => header.destination = Some(reader.string()),
            "Path" => header.path = Some(reader.string()),
            "Interface" => header.interface = Some(reader.string()),
            "Member" => header.member = Some(reader.string()),
            "ErrorName" => header.error = Some(reader.string()),
            "Arguments" => {
                self.arguments = (reader.array(4, ARGUMENTS, Reader::string))
                    .ok_or_else(|| invalid("No rule can name more than 64 Arguments; leave out the rest"))?;
            }
            "Signature" => self.signature = Some(reader.string()),
            "Size" => self.size = reader.u32() as usize,
            "Descriptors" => header.descriptors = reader.u32(),
            "NoReply" => self.flags |= if reader.u32() != 0 { flag::NO_REPLY_EXPECTED } else { 0 },
            "NoAutoStart" => self.flags |= if reader.u32() != 0 { flag::NO_AUTO_START } else { 0 },
            _ => header.reply_serial = Some(reader.u32()),
        }
        Ok(())
    }

    /// The message, which may be invalid, and its length. An array of bytes brings it to its size, but no further
    /// than it takes to be too long for the lane.
    pub fn compose(&self, sender: &str) -> (Bytes, usize) {
        let mut signature = self.signature.map_or_else(|| "s".repeat(self.arguments.len()), str::to_owned);
        let mut body = Writer::default();
        self.arguments.iter().for_each(|text| body.string(text));
        let header = |signature: &str, body: &Writer| {
            Writer::header(&self.header, self.flags, FRESH_SERIAL, Some(sender), (signature, body))
        };
        if header(&signature, &body).len() + body.len() < self.size.min(MAX_WRITE) {
            signature += "ay";
            let filler = body.begin_array(1);
            let so_far = header(&signature, &body).len() + body.len();
            body.raw(&vec![0; self.size.min(MAX_WRITE).saturating_sub(so_far)]);
            body.end_array(filler);
        }
        let mut message = header(&signature, &body);
        message.raw(&body.finish());
        let len = message.len().max(self.size);
        (message.finish(), len)
    }
}
