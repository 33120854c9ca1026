//! The server's side of the authentication handshake: EXTERNAL only, in dbus-daemon's words. It does no I/O.
//!
//! A client is only ever who the kernel says it is, and what it can make us hold, in either direction, is
//! bounded. Whether that user may connect is the caller's decision.

use bytes::{Buf, BytesMut};

/// The longest line, with its ending.
const MAX_LINE: usize = 16 * 1024;
/// The most that one client is answered. A line of two bytes earns an error of twenty-five.
const MAX_ANSWERS: usize = 16 * 1024;
const MAX_REJECTIONS: u8 = 6;
const LINE_END: &[u8] = b"\r\n";

/// How far a handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    NeedMore,
    /// What remains of the input is messages.
    Done {
        accepts_descriptors: bool,
    },
}

/// Why a client must be disconnected, once it was sent the answers so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("its first byte was not NUL")]
    NoNul,
    #[error("it sent an authentication line of more than {MAX_LINE} bytes")]
    LineTooLong,
    #[error("it sent too many authentication commands")]
    TooManyCommands,
    #[error("it failed to authenticate {MAX_REJECTIONS} times; it must use EXTERNAL, with its own uid")]
    TooManyRejections,
    #[error("it sent BEGIN before it was authenticated")]
    EarlyBegin,
}

/// What the server is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Nul,
    Auth,
    Data,
    Begin,
    Done,
}

enum Answer {
    Challenge,
    Ok,
    Rejected,
    AgreeToDescriptors,
    Error(&'static str),
}

/// One client's handshake, from its NUL byte to BEGIN.
#[derive(Debug)]
pub struct Handshake {
    peer_uid: u32,
    guid: String,
    state: State,
    accepts_descriptors: bool,
    rejections: u8,
    answered: usize,
    /// How much of the input holds no line ending, so that a line sent byte by byte is searched once.
    searched: usize,
}

impl Handshake {
    pub fn new(peer_uid: u32, guid: &str) -> Self {
        Self {
            peer_uid,
            guid: guid.to_owned(),
            state: State::Nul,
            accepts_descriptors: false,
            rejections: 0,
            answered: 0,
            searched: 0,
        }
    }

    /// Consumes whole lines from the front of `input`, up to and including BEGIN, and appends the answers
    /// to `output`.
    pub fn feed(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) -> Result<Progress, AuthError> {
        if self.state == State::Nul {
            match input.first() {
                None => return Ok(Progress::NeedMore),
                Some(0) => input.advance(1),
                Some(_) => return Err(AuthError::NoNul),
            }
            self.state = State::Auth;
        }
        while self.state != State::Done {
            let Some(line) = self.take_line(input)? else { return Ok(Progress::NeedMore) };
            if let Some(answer) = self.decide(&line)? {
                self.give(answer, output)?;
            }
        }
        Ok(Progress::Done { accepts_descriptors: self.accepts_descriptors })
    }

    fn take_line(&mut self, input: &mut BytesMut) -> Result<Option<BytesMut>, AuthError> {
        let mut pairs = input.windows(LINE_END.len()).enumerate().take(MAX_LINE - 1).skip(self.searched);
        match pairs.find(|&(_, pair)| pair == LINE_END) {
            Some((length, _)) => {
                let line = input.split_to(length);
                input.advance(LINE_END.len());
                self.searched = 0;
                Ok(Some(line))
            }
            None if input.len() >= MAX_LINE => Err(AuthError::LineTooLong),
            None => {
                self.searched = input.len().saturating_sub(1);
                Ok(None)
            }
        }
    }

    /// The answer to one line. A timely BEGIN has none.
    fn decide(&mut self, line: &[u8]) -> Result<Option<Answer>, AuthError> {
        let Some(line) = str::from_utf8(line).ok().filter(|line| line.is_ascii() && !line.contains('\0'))
        else {
            return Ok(Some(Answer::Error("Command contained non-ASCII")));
        };
        let (command, arguments) = first_word(line);
        Ok(Some(match (command, self.state) {
            ("BEGIN", State::Begin) => {
                self.state = State::Done;
                return Ok(None);
            }
            ("BEGIN", _) => return Err(AuthError::EarlyBegin),
            ("AUTH", State::Auth) => match first_word(arguments) {
                ("EXTERNAL", "") => Answer::Challenge,
                ("EXTERNAL", identity) => self.check(identity),
                _ => Answer::Rejected,
            },
            ("AUTH", State::Data) => Answer::Error("Sent AUTH while another AUTH in progress"),
            ("AUTH", _) => Answer::Error("Sent AUTH while expecting BEGIN"),
            ("DATA" | "CANCEL", State::Auth) => Answer::Error("Not currently in an auth conversation"),
            ("DATA", State::Data) => self.check(arguments),
            ("DATA", _) => Answer::Error("Sent DATA while expecting BEGIN"),
            ("CANCEL" | "ERROR", _) => Answer::Rejected,
            ("NEGOTIATE_UNIX_FD", State::Begin) => Answer::AgreeToDescriptors,
            ("NEGOTIATE_UNIX_FD", _) => Answer::Error("Need to authenticate first"),
            _ => Answer::Error("Unknown command"),
        }))
    }

    /// Judges a hex-encoded decimal uid. An empty one means "whoever the kernel says I am".
    fn check(&self, identity: &str) -> Answer {
        let Ok(identity) = hex::decode(identity) else { return Answer::Error("Invalid hex encoding") };
        let uid = str::from_utf8(&identity).ok().and_then(|uid| uid.parse().ok());
        if identity.is_empty() || uid == Some(self.peer_uid) { Answer::Ok } else { Answer::Rejected }
    }

    /// Writes an answer, and enters the state that it announces.
    fn give(&mut self, answer: Answer, output: &mut Vec<u8>) -> Result<(), AuthError> {
        let line = match answer {
            Answer::Challenge => {
                self.state = State::Data;
                "DATA".to_owned()
            }
            Answer::Ok => {
                self.state = State::Begin;
                format!("OK {}", self.guid)
            }
            Answer::Rejected => {
                self.state = State::Auth;
                self.rejections = self.rejections.saturating_add(1);
                "REJECTED EXTERNAL".to_owned()
            }
            Answer::AgreeToDescriptors => {
                self.accepts_descriptors = true;
                "AGREE_UNIX_FD".to_owned()
            }
            Answer::Error(text) => format!("ERROR \"{text}\""),
        };
        output.extend_from_slice(line.as_bytes());
        output.extend_from_slice(LINE_END);
        self.answered += line.len() + LINE_END.len();
        if self.rejections >= MAX_REJECTIONS {
            Err(AuthError::TooManyRejections)
        } else if self.answered > MAX_ANSWERS {
            Err(AuthError::TooManyCommands)
        } else {
            Ok(())
        }
    }
}

fn first_word(text: &str) -> (&str, &str) {
    const BLANKS: [char; 2] = [' ', '\t'];
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    (word, rest.trim_start_matches(BLANKS))
}

#[cfg(test)]
mod tests;
