//! The older format, which `dbus-monitor --pcap` writes.

use std::io::Read;

use busway_shared::frame::MAX_MESSAGE;
use pcap_file::pcap::PcapParser;
use pcap_file::{DataLink, Endianness};

use super::{Input, Packet, Stop};

const FILE_HEADER: usize = 24;
const PACKET_HEADER: usize = 16;
const CAPTURED_LEN_AT: usize = 8;

pub(super) struct Pcap(PcapParser);

impl Pcap {
    pub(super) fn new(input: &mut Input<impl Read>) -> Result<Self, Stop> {
        let (_, parser) = PcapParser::new(input.fill(FILE_HEADER)?).map_err(Stop::damaged)?;
        match parser.header().datalink {
            DataLink::DBUS => Ok(Self(parser)),
            link => Err(Stop::not_dbus(link)),
        }
    }

    pub(super) fn read(&self, input: &mut Input<impl Read>) -> Result<Packet, Stop> {
        input.next_block();
        let big_endian = self.0.header().endianness == Endianness::Big;
        let end = PACKET_HEADER + input.length(CAPTURED_LEN_AT, big_endian, MAX_MESSAGE)?;
        let (_, packet) = self.0.next_packet(input.fill(end)?).map_err(Stop::damaged)?;
        // A file system that lost power leaves zeros, which would read as packets of no length from 1970.
        if packet.orig_len() == 0 {
            return Err(Stop::Damaged("a message has no length".into()));
        }
        Ok(Packet { time: packet.timestamp(), len: packet.orig_len(), bytes: PACKET_HEADER..end, lane: None })
    }
}
