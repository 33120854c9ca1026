//! pcapng, with Busway's notes. Packets of other link types are passed over, if there is a D-Bus interface too.
//!
//! pcap-file keeps each interface and makes a list of each block's options, so both are limited before it parses.

use std::io::Read;

use busway_shared::frame::MAX_MESSAGE;
use pcap_file::pcapng::blocks::block_common::{
    ENHANCED_PACKET_BLOCK, INTERFACE_DESCRIPTION_BLOCK, INTERFACE_STATISTIC_BLOCK, PACKET_BLOCK,
    SECTION_HEADER_BLOCK, SIMPLE_PACKET_BLOCK,
};
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_statistics::{InterfaceStatisticsBlock, InterfaceStatisticsOption};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgParser};
use pcap_file::{DataLink, Endianness};

use super::{Found, Input, Packet, Stop};
use crate::{Identity, note};

const MAX_INTERFACES: usize = 64;
/// The limit on a block that describes a section or an interface.
const MAX_DESCRIPTION: u64 = 1 << 16;
/// The limit on a packet's options, which is room for the notes on 100,000 recipients.
const MAX_OPTIONS: u64 = 1 << 20;

const LEN_AT: usize = 4;
const BYTE_ORDER_AT: usize = 8;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const CAPTURED_LEN_AT: usize = 20;
const PACKET_AT: usize = 28;

pub(super) struct Pcapng {
    parser: PcapNgParser,
    /// The latest count of lost messages, for each interface of this section.
    lost: [u64; MAX_INTERFACES],
}

impl Pcapng {
    pub(super) fn new(input: &mut Input<impl Read>) -> Result<Self, Stop> {
        fill_block(input, false)?;
        let (_, parser) = PcapNgParser::new(&input.block).map_err(Stop::damaged)?;
        Ok(Self { parser, lost: [0; _] })
    }

    pub(super) fn read(
        &mut self,
        input: &mut Input<impl Read>,
        found: &mut Found,
        mut met: impl FnMut(Identity),
    ) -> Result<Packet, Stop> {
        loop {
            input.next_block();
            let code = match fill_block(input, self.parser.section().endianness == Endianness::Big) {
                Err(stop @ (Stop::End | Stop::CutOff)) => return self.require_dbus().and(Err(stop)),
                result => result?,
            };
            let (_, raw) = self.parser.next_raw_block(&input.block).map_err(Stop::damaged)?;
            match code {
                SECTION_HEADER_BLOCK => self.lost.fill(0),
                INTERFACE_DESCRIPTION_BLOCK if self.parser.interfaces().len() > MAX_INTERFACES => {
                    return Err(Stop::Damaged(format!("it has more than {MAX_INTERFACES} interfaces")));
                }
                PACKET_BLOCK | SIMPLE_PACKET_BLOCK => {
                    self.require_dbus()?;
                    return Err(Stop::Damaged("a packet is in no Enhanced Packet Block".into()));
                }
                ENHANCED_PACKET_BLOCK | INTERFACE_STATISTIC_BLOCK => {
                    match raw.try_into_block(self.parser.state()).map_err(Stop::damaged)? {
                        Block::EnhancedPacket(block) if self.is_dbus(block.interface_id) => {
                            return Ok(packet(&block, found));
                        }
                        Block::InterfaceStatistics(block) if self.is_dbus(block.interface_id) => {
                            self.read_statistics(&block, found, &mut met);
                        }
                        _ => self.require_dbus()?,
                    }
                }
                _ => {}
            }
        }
    }

    fn is_dbus(&self, interface: u32) -> bool {
        self.parser.interfaces().get(interface as usize).is_some_and(|it| it.linktype == DataLink::DBUS)
    }

    fn require_dbus(&self) -> Result<(), Stop> {
        match self.parser.interfaces() {
            all @ [first, ..] if all.iter().all(|it| it.linktype != DataLink::DBUS) => {
                Err(Stop::not_dbus(first.linktype))
            }
            _ => Ok(()),
        }
    }

    fn read_statistics(
        &mut self,
        block: &InterfaceStatisticsBlock<'_>,
        found: &mut Found,
        mut met: impl FnMut(Identity),
    ) {
        for option in &block.options {
            match (option, self.lost.get_mut(block.interface_id as usize)) {
                (&InterfaceStatisticsOption::IsbIfDrop(total), Some(before)) => {
                    found.lost = Some(found.lost.unwrap_or(0).saturating_add(total.saturating_sub(*before)));
                    *before = total.max(*before);
                }
                (InterfaceStatisticsOption::Common(CommonOption::Comment(comment)), _) => {
                    found.has_newer_notes |= note::is_of_another_version(comment);
                    note::read_identity(comment).into_iter().for_each(&mut met);
                }
                _ => {}
            }
        }
    }
}

/// Reads a whole block, and gives its type.
fn fill_block(input: &mut Input<impl Read>, mut big_endian: bool) -> Result<u32, Stop> {
    let code = input.number(0, big_endian)?;
    if code == SECTION_HEADER_BLOCK {
        big_endian = input.number(BYTE_ORDER_AT, true)? == BYTE_ORDER;
    }
    let max = match code {
        SECTION_HEADER_BLOCK | INTERFACE_DESCRIPTION_BLOCK => MAX_DESCRIPTION,
        INTERFACE_STATISTIC_BLOCK => MAX_OPTIONS,
        ENHANCED_PACKET_BLOCK => input.length(CAPTURED_LEN_AT, big_endian, MAX_MESSAGE)? as u64 + MAX_OPTIONS,
        _ => MAX_MESSAGE,
    };
    let len = input.length(LEN_AT, big_endian, max)?;
    if len < input.block.len().max(12) {
        return Err(Stop::Damaged(format!("a block claims to have {len} bytes")));
    }
    input.fill(len)?;
    Ok(code)
}

fn packet(block: &EnhancedPacketBlock<'_>, found: &mut Found) -> Packet {
    let comments = block.options.iter().filter_map(|option| match option {
        EnhancedPacketOption::Common(CommonOption::Comment(comment)) => Some(&**comment),
        _ => None,
    });
    found.has_newer_notes |= comments.clone().any(note::is_of_another_version);
    Packet {
        time: block.timestamp,
        len: block.original_len,
        bytes: PACKET_AT..PACKET_AT + block.data.len(),
        lane: note::read_delivery(comments, &mut found.recipients),
    }
}
