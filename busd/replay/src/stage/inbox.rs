//! Cuts what the bus sends a stand-in into messages. Of a long one it keeps only the beginning.

use anyhow::{Context, Result, ensure};
use busway_capture::Header;
use busway_shared::frame::{FIXED_LEN, Frame};

/// All of the client's side, in one write as sd-bus does it.
pub const AUTHENTICATION: &[u8] = b"\0AUTH EXTERNAL\r\nDATA\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\n";

/// How the bus's lines must begin.
const ANSWERS: [&[u8]; 3] = [b"DATA", b"OK", b"AGREE_UNIX_FD"];

/// Enough of a body for the name that the bus's messages begin with.
const KEPT_BODY: usize = 512;

#[derive(Default)]
pub struct Inbox {
    /// How many of [`ANSWERS`] have come.
    lines: usize,
    /// The beginning of the present line or message, and how much of it has passed.
    kept: Vec<u8>,
    seen: usize,
}

impl Inbox {
    pub fn take(&mut self, mut bytes: &[u8], mut each: impl FnMut(&Header)) -> Result<()> {
        while let Some(answer) = ANSWERS.get(self.lines) {
            let Some(&byte) = bytes.split_off_first() else { return Ok(()) };
            if byte == b'\n' {
                ensure!(self.kept == *answer, "the bus must allow EXTERNAL authentication, and descriptors");
                self.kept.clear();
                self.lines += 1;
            } else if self.kept.len() < answer.len() {
                self.kept.push(byte);
            }
        }
        while !bytes.is_empty() {
            let frame = self.kept.first_chunk().map(Frame::parse).transpose().ok().context(GARBLED)?;
            let (len, wanted) =
                frame.map_or((FIXED_LEN, FIXED_LEN), |it| (it.len, it.body_start + KEPT_BODY));
            let part = bytes.split_off(..bytes.len().min(len - self.seen)).unwrap_or_default();
            self.kept.extend_from_slice(part.get(..wanted - self.kept.len()).unwrap_or(part));
            ensure!(!part.is_empty(), GARBLED);
            self.seen += part.len();
            if frame.is_some() && self.seen == len {
                each(&Header::parse(&self.kept).context(GARBLED)?);
                self.kept.clear();
                self.seen = 0;
            }
        }
        Ok(())
    }
}

const GARBLED: &str = "the bus sent something that is no message";
