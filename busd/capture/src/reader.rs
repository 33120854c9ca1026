//! Reads pcap and pcapng as a stream, holding one message at a time.
//!
//! pcap-file parses the blocks, but its readers take a fixed buffer, which would have to hold the longest message
//! that D-Bus allows. Here the buffer grows only as a block's bytes arrive.

mod pcap;
mod pcapng;

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::time::Duration;

use pcap_file::DataLink;

use crate::{Delivery, Identity, Lane, Recipient, Record};

/// Why nothing more can be said about a file.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error(
        "it is neither pcap nor pcapng; `busdctl capture`, `busctl capture` and `dbus-monitor --pcap` write those"
    )]
    NoCapture,
    #[error("it is compressed; give `-` for its name, and pipe it through {0}")]
    Compressed(&'static str),
    #[error("it is a capture of {0} packets, not of D-Bus messages")]
    NotDBus(String),
    #[error("it is {0}")]
    Unusable(Flaw),
}

/// Why the records end before the file should. Those before it are good.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("cut off after byte {at}")]
    CutOff { at: u64 },
    #[error("damaged after byte {at}: {cause}")]
    Damaged { at: u64, cause: String },
}

pub struct Reader<R> {
    input: Input<R>,
    format: Format,
    found: Found,
    flaw: Option<Flaw>,
}

enum Format {
    Pcap(pcap::Pcap),
    Pcapng(Box<pcapng::Pcapng>),
}

/// What a file tells besides its messages' bytes.
#[derive(Default)]
struct Found {
    recipients: Vec<Recipient>,
    lost: Option<u64>,
    has_newer_notes: bool,
}

/// A message in the current block.
struct Packet {
    time: Duration,
    len: u32,
    bytes: Range<usize>,
    lane: Option<Lane>,
}

/// Why no packet came.
enum Stop {
    End,
    CutOff,
    Damaged(String),
    Failed(ReadError),
}

impl<R: Read> Reader<R> {
    /// Reads the file's header. `input` needs no buffer.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let mut input = Input { bytes: BufReader::with_capacity(1 << 16, input), block: Vec::new(), at: 0 };
        let format = input.fill(4).and_then(|magic| match *magic {
            [0x0a, 0x0d, 0x0d, 0x0a] => Ok(true),
            [0xa1, 0xb2, 0xc3, 0xd4] | [0xa1, 0xb2, 0x3c, 0x4d] => Ok(false),
            [0xd4, 0xc3, 0xb2, 0xa1] | [0x4d, 0x3c, 0xb2, 0xa1] => Ok(false),
            [0x1f, 0x8b, ..] => Err(Stop::Failed(ReadError::Compressed("zcat"))),
            [0x28, 0xb5, 0x2f, 0xfd] => Err(Stop::Failed(ReadError::Compressed("zstdcat"))),
            [0xfd, b'7', b'z', b'X'] => Err(Stop::Failed(ReadError::Compressed("xzcat"))),
            _ => Err(Stop::Failed(ReadError::NoCapture)),
        });
        let format = format.and_then(|is_pcapng| match is_pcapng {
            true => Ok(Format::Pcapng(Box::new(pcapng::Pcapng::new(&mut input)?))),
            false => Ok(Format::Pcap(pcap::Pcap::new(&mut input)?)),
        });
        match format {
            Ok(format) => Ok(Self { input, format, found: Found::default(), flaw: None }),
            Err(Stop::CutOff) if input.block.len() < 4 => Err(ReadError::NoCapture),
            Err(stop) => {
                Err(stop.into_flaw(input.block.len() as u64)?.map_or(ReadError::Empty, ReadError::Unusable))
            }
        }
    }

    /// The next message. After `None`, [`Self::flaw`] tells whether that was all.
    pub fn read(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        self.read_noting(drop)
    }

    /// As [`Self::read`], and hands over what the file says of peers on the way there.
    pub fn read_noting(&mut self, met: impl FnMut(Identity)) -> Result<Option<Record<'_>>, ReadError> {
        if self.flaw.is_some() {
            return Ok(None);
        }
        self.found.recipients.clear();
        let packet = match &mut self.format {
            Format::Pcap(file) => file.read(&mut self.input),
            Format::Pcapng(file) => file.read(&mut self.input, &mut self.found, met),
        };
        match packet {
            Ok(Packet { time, len, bytes, lane }) => Ok(Some(Record {
                time,
                len: len as usize,
                bytes: self.input.block.get(bytes).unwrap_or_default(),
                delivery: lane.map(|lane| Delivery { lane, recipients: &self.found.recipients }),
            })),
            Err(stop) => {
                self.flaw = stop.into_flaw(self.input.at)?;
                Ok(None)
            }
        }
    }

    pub fn flaw(&self) -> Option<&Flaw> {
        self.flaw.as_ref()
    }

    /// How many messages the writer has missed so far, if it says.
    pub fn lost(&self) -> Option<u64> {
        self.found.lost
    }

    /// Whether notes in another version of Busway's format were passed over.
    pub fn has_newer_notes(&self) -> bool {
        self.found.has_newer_notes
    }
}

impl Stop {
    fn into_flaw(self, at: u64) -> Result<Option<Flaw>, ReadError> {
        match self {
            Self::End => Ok(None),
            Self::CutOff => Ok(Some(Flaw::CutOff { at })),
            Self::Damaged(cause) => Ok(Some(Flaw::Damaged { at, cause })),
            Self::Failed(error) => Err(error),
        }
    }

    fn damaged(error: impl std::error::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Damaged(causes.last().map(ToString::to_string).unwrap_or_default())
    }

    fn not_dbus(link: DataLink) -> Self {
        Self::Failed(ReadError::NotDBus(format!("{link:?}")))
    }
}

struct Input<R> {
    bytes: BufReader<R>,
    /// What has been read of the current block.
    block: Vec<u8>,
    /// Where that block begins.
    at: u64,
}

impl<R: Read> Input<R> {
    fn next_block(&mut self) {
        self.at += self.block.len() as u64;
        self.block.clear();
    }

    /// The current block, read until it has at least `len` bytes.
    fn fill(&mut self, len: usize) -> Result<&[u8], Stop> {
        let missing = len.saturating_sub(self.block.len()) as u64;
        let result = self.bytes.by_ref().take(missing).read_to_end(&mut self.block);
        result.map_err(|error| Stop::Failed(error.into()))?;
        match self.block.len() {
            0 => Err(Stop::End),
            have if have < len => Err(Stop::CutOff),
            _ => Ok(&self.block),
        }
    }

    /// The number at `at` in the current block.
    fn number(&mut self, at: usize, big_endian: bool) -> Result<u32, Stop> {
        let bytes = *self.fill(at + 4)?.get(at..).and_then(<[u8]>::first_chunk).ok_or(Stop::CutOff)?;
        Ok(if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    /// As [`Self::number`], for a length that is about to be read.
    fn length(&mut self, at: usize, big_endian: bool, max: u64) -> Result<usize, Stop> {
        match self.number(at, big_endian)? {
            len if u64::from(len) > max => Err(Stop::Damaged(format!("a block claims to have {len} bytes"))),
            len => Ok(len as usize),
        }
    }
}
