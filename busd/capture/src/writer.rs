//! Writes pcapng. Each call adds whole blocks, so a file that is cut off between them lacks nothing else.

use std::io::{self, Write};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::interface_statistics::{InterfaceStatisticsBlock, InterfaceStatisticsOption};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};
use pcap_file::pcapng::{PcapNgBlock, PcapNgWriteError, PcapNgWriter};

use crate::{Identity, Record, note};

/// Makes many small writes: give it a `BufWriter`. An error of the output keeps its kind.
pub struct Writer<W: Write> {
    file: PcapNgWriter<W>,
    /// The latest time written.
    time: Duration,
}

impl<W: Write> Writer<W> {
    /// `kept` is the most that any record will hold of its message.
    pub fn new(output: W, kept: usize) -> io::Result<Self> {
        let application = concat!("busdctl ", env!("CARGO_PKG_VERSION"));
        let options = vec![SectionHeaderOption::UserApplication(application.into())];
        let section = SectionHeaderBlock { options, ..Default::default() };
        let file = PcapNgWriter::with_section_header(output, section).map_err(to_io)?;
        let mut writer = Self { file, time: Duration::ZERO };
        writer.block(InterfaceDescriptionBlock {
            linktype: DataLink::DBUS,
            snaplen: u32::try_from(kept).unwrap_or(0),
            options: vec![InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO)],
        })?;
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record<'_>) -> io::Result<()> {
        self.time = record.time;
        let notes = record.delivery.into_iter().flat_map(note::of_delivery);
        self.block(EnhancedPacketBlock {
            interface_id: 0,
            timestamp: record.time,
            original_len: u32::try_from(record.len).map_err(io::Error::other)?,
            data: record.bytes.into(),
            options: notes
                .map(|note| EnhancedPacketOption::Common(CommonOption::Comment(note.into())))
                .collect(),
        })
    }

    /// Notes how many messages have been lost since the capture began. Call it when that changes, and at the end.
    /// A file without it says that the number is not known.
    pub fn lost(&mut self, total: u64) -> io::Result<()> {
        self.statistics(InterfaceStatisticsOption::IsbIfDrop(total))
    }

    /// Notes who is behind a connection, before or after its messages. A later note replaces an earlier one.
    pub fn introduce(&mut self, identity: &Identity) -> io::Result<()> {
        let note = CommonOption::Comment(note::of_identity(identity).into());
        self.statistics(InterfaceStatisticsOption::Common(note))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.get_mut().flush()
    }

    pub fn into_inner(self) -> W {
        self.file.into_inner()
    }

    fn statistics(&mut self, option: InterfaceStatisticsOption<'_>) -> io::Result<()> {
        self.block(InterfaceStatisticsBlock { interface_id: 0, timestamp: self.time, options: vec![option] })
    }

    fn block<'a>(&mut self, block: impl PcapNgBlock<'a>) -> io::Result<()> {
        self.file.write_pcapng_block(block).map(drop).map_err(to_io)
    }
}

fn to_io(error: PcapNgWriteError) -> io::Error {
    match error {
        PcapNgWriteError::Io(error) => error,
        error => io::Error::other(error),
    }
}
