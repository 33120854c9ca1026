//! A player without pictures: it reads while its buffer has room, and empties that in real time.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;

/// The buffer's size, in seconds.
pub const BUFFER: f64 = 4.0;

/// Playing starts at this level, and resumes there after a stall.
const START: f64 = 0.25;

/// It is read in steps, so it is hardly ever quite full.
const FULL: f64 = 0.98;

pub struct Player {
    pub socket: TcpStream,
    pub bitrate: u32,
    /// The buffer's content, in bytes.
    held: usize,
    is_playing: bool,
    /// When it first played. One that never does has no stall either.
    pub started: Option<f64>,
    /// How often the buffer has run empty while it played.
    pub stalls: u32,
    /// When the buffer was first full, and its lowest level since.
    pub filled: Option<(f64, f64)>,
}

impl Player {
    pub fn new(socket: TcpStream, bitrate: u32) -> Self {
        Self { socket, bitrate, held: 0, is_playing: false, started: None, stalls: 0, filled: None }
    }

    pub fn fill(&self) -> f64 {
        self.held as f64 / self.bytes(BUFFER) as f64
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is small and positive")]
    fn bytes(&self, seconds: f64) -> usize {
        (f64::from(self.bitrate) / 8.0 * seconds).round() as usize
    }

    /// Plays for `elapsed` seconds, up to `now`, and then reads. Returns how many bytes it read.
    pub fn advance(&mut self, elapsed: f64, now: f64) -> io::Result<usize> {
        if self.is_playing {
            self.held = self.held.saturating_sub(self.bytes(elapsed));
            self.is_playing = self.held > 0;
            self.stalls += u32::from(!self.is_playing);
        }
        let fill = self.fill();
        self.filled = self.filled.map(|(after, lowest)| (after, lowest.min(fill)));

        let read = take(&self.socket, self.bytes(BUFFER) - self.held)?;
        self.held += read;
        self.is_playing |= self.fill() >= START;
        self.started = self.started.or(self.is_playing.then_some(now));
        if self.filled.is_none() && self.fill() >= FULL {
            self.filled = Some((now, self.fill()));
        }
        Ok(read)
    }
}

/// Reads what a non-blocking socket has, up to `most` bytes.
pub fn take(mut socket: &TcpStream, most: usize) -> io::Result<usize> {
    let (mut buffer, mut total) = ([0; 16 << 10], 0);
    while total < most {
        let room = (most - total).min(buffer.len());
        match socket.read(&mut buffer[..room]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => total += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(total)
}
