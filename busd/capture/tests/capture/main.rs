//! Headers, files and tallies, on messages that the black-box suite's own encoder writes.

mod files;
mod headers;
mod tallies;

use std::time::Duration;

use busway_capture::{Delivery, Lane, Recipient, Record};
use busway_tests::{Message, field};

fn from(sender: &str, serial: u32, message: Message) -> Vec<u8> {
    message.serial(serial).with(field::SENDER, sender).encode()
}

fn at(nanoseconds: u64, bytes: &[u8]) -> Record<'_> {
    Record {
        time: Duration::new(1_800_000_000, 0) + Duration::from_nanos(nanoseconds),
        len: bytes.len(),
        bytes,
        delivery: None,
    }
}

fn delivered<'a>(record: Record<'a>, lane: Lane, recipients: &'a [Recipient]) -> Record<'a> {
    Record { delivery: Some(Delivery { lane, recipients }), ..record }
}

const fn woken(peer: u64) -> Recipient {
    Recipient { peer, woken: true }
}

const fn awake(peer: u64) -> Recipient {
    Recipient { peer, woken: false }
}
