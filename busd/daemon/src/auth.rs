//! The server's side of the authentication handshake, in dbus-daemon's words. A [`Handshake`] does no I/O.
//!
//! A client is who the kernel says it is, the bus's own user if it can read that user's keyring, or nobody. What
//! it can make us hold, in either direction, is bounded. Whether a user may connect is the policy's decision.

mod cookie;
mod door;
mod keyring;

pub use cookie::Cookie;
pub use door::{Door, SavedDoor};
pub use keyring::fresh_key;

use busway_config::Mechanism;
use bytes::{Buf, BytesMut};
use cookie::Challenge;
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// The longest line, with its ending.
const MAX_LINE: usize = 16 * 1024;
/// The most that one client is answered. A line of two bytes earns an error of twenty-five.
const MAX_ANSWERS: usize = 16 * 1024;
const MAX_REJECTIONS: u8 = 6;
const LINE_END: &[u8] = b"\r\n";
const BAD_HEX: Answer = Answer::Error("Invalid hex encoding");

/// How far a handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    NeedMore,
    /// Pass [`Door::cookie`] to [`Handshake::supply`], and feed it again.
    NeedCookie,
    /// What remains of the input is messages.
    Done {
        accepts_descriptors: bool,
        identity: Identity,
    },
}

/// What a client has proved about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Identity {
    /// It is who its socket says.
    Socket,
    /// It can read the keyring of the bus's own user.
    Owner,
    Anonymous,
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
    #[error("it failed to authenticate {MAX_REJECTIONS} times")]
    TooManyRejections,
    #[error("it sent BEGIN before it was authenticated")]
    EarlyBegin,
    #[error("it is anonymous, and the configuration has no <allow_anonymous/>")]
    Anonymous,
}

/// What the server is waiting for.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum State {
    Nul,
    Auth,
    /// The uid that EXTERNAL left out, or the response to a challenge.
    Data(Option<Challenge>),
    Keyring,
    /// The keyring has answered, and the client has yet to be told.
    Supplied(Option<Challenge>),
    Begin(Identity),
    Done(Identity),
}

enum Answer {
    Data(Option<Challenge>),
    Ok(Identity),
    Rejected,
    AgreeToDescriptors,
    Error(&'static str),
}

/// One client's handshake, from its NUL byte to BEGIN.
#[derive(Debug)]
pub struct Handshake {
    door: Rc<Door>,
    /// Only a unix socket has one, and only that passes descriptors.
    socket_uid: Option<u32>,
    state: State,
    accepts_descriptors: bool,
    rejections: u8,
    answered: usize,
    /// How much of the input holds no line ending, so that a line sent byte by byte is searched once.
    searched: usize,
}

/// Its part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct SavedHandshake {
    socket_uid: Option<u32>,
    state: State,
    accepts_descriptors: bool,
    rejections: u8,
    answered: usize,
}

impl Handshake {
    pub fn save(&self) -> SavedHandshake {
        let Self { socket_uid, accepts_descriptors, rejections, answered, .. } = *self;
        SavedHandshake { socket_uid, state: self.state.clone(), accepts_descriptors, rejections, answered }
    }

    pub fn restore(saved: SavedHandshake, door: Rc<Door>) -> Self {
        let SavedHandshake { socket_uid, state, accepts_descriptors, rejections, answered } = saved;
        Self { door, socket_uid, state, accepts_descriptors, rejections, answered, searched: 0 }
    }

    pub fn new(door: Rc<Door>, socket_uid: Option<u32>) -> Self {
        Self {
            door,
            socket_uid,
            state: State::Nul,
            accepts_descriptors: false,
            rejections: 0,
            answered: 0,
            searched: 0,
        }
    }

    pub fn door(&self) -> &Door {
        &self.door
    }

    pub fn needs_cookie(&self) -> bool {
        matches!(self.state, State::Keyring)
    }

    /// Answers [`Progress::NeedCookie`]. Without a cookie, the client is rejected.
    pub fn supply(&mut self, cookie: Option<Cookie>) {
        if matches!(self.state, State::Keyring) {
            self.state = State::Supplied(cookie.map(Challenge::new));
        }
    }

    /// Consumes whole lines from the front of `input`, up to and including BEGIN, and appends the answers
    /// to `output`.
    pub fn feed(&mut self, input: &mut BytesMut, output: &mut Vec<u8>) -> Result<Progress, AuthError> {
        loop {
            let answer = match &mut self.state {
                State::Nul => {
                    match input.first() {
                        None => return Ok(Progress::NeedMore),
                        Some(0) => input.advance(1),
                        Some(_) => return Err(AuthError::NoNul),
                    }
                    self.state = State::Auth;
                    None
                }
                State::Keyring => return Ok(Progress::NeedCookie),
                State::Supplied(None) => Some(Answer::Rejected),
                State::Supplied(challenge) => Some(Answer::Data(challenge.take())),
                &mut State::Done(identity) => {
                    return Ok(Progress::Done { accepts_descriptors: self.accepts_descriptors, identity });
                }
                State::Auth | State::Data(_) | State::Begin(_) => match self.take_line(input)? {
                    Some(line) => self.decide(&line)?,
                    None => return Ok(Progress::NeedMore),
                },
            };
            if let Some(answer) = answer {
                self.give(answer, output)?;
            }
        }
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

    /// The answer to one line. A timely BEGIN has none, and a request for a cookie has none yet.
    fn decide(&mut self, line: &[u8]) -> Result<Option<Answer>, AuthError> {
        let Some(line) = str::from_utf8(line).ok().filter(|line| line.is_ascii() && !line.contains('\0'))
        else {
            return Ok(Some(Answer::Error("Command contained non-ASCII")));
        };
        let (command, arguments) = first_word(line);
        Ok(Some(match (command, &self.state) {
            ("BEGIN", State::Begin(Identity::Anonymous)) if !self.door.allow_anonymous => {
                return Err(AuthError::Anonymous);
            }
            ("BEGIN", &State::Begin(identity)) => {
                self.state = State::Done(identity);
                return Ok(None);
            }
            ("BEGIN", _) => return Err(AuthError::EarlyBegin),
            ("AUTH", State::Auth) => return Ok(self.start(arguments)),
            ("AUTH", State::Data(_)) => Answer::Error("Sent AUTH while another AUTH in progress"),
            ("AUTH", _) => Answer::Error("Sent AUTH while expecting BEGIN"),
            ("DATA" | "CANCEL", State::Auth) => Answer::Error("Not currently in an auth conversation"),
            ("DATA", State::Data(challenge)) => match (hex::decode(arguments), challenge) {
                (Err(_), _) => BAD_HEX,
                (Ok(uid), None) => self.check(&uid),
                (Ok(response), Some(challenge)) if challenge.is_met_by(&response) => {
                    Answer::Ok(Identity::Owner)
                }
                (Ok(_), Some(_)) => Answer::Rejected,
            },
            ("DATA", _) => Answer::Error("Sent DATA while expecting BEGIN"),
            ("CANCEL" | "ERROR", _) => Answer::Rejected,
            ("NEGOTIATE_UNIX_FD", State::Begin(_)) if self.socket_uid.is_some() => Answer::AgreeToDescriptors,
            ("NEGOTIATE_UNIX_FD", State::Begin(_)) => {
                Answer::Error("Unix FD passing not supported, not authenticated or otherwise not possible")
            }
            ("NEGOTIATE_UNIX_FD", _) => Answer::Error("Need to authenticate first"),
            _ => Answer::Error("Unknown command"),
        }))
    }

    /// The answer to AUTH.
    fn start(&mut self, arguments: &str) -> Option<Answer> {
        let (name, response) = first_word(arguments);
        let Some(mechanism) = self.door.mechanisms.iter().find(|offered| offered.name() == name) else {
            return Some(Answer::Rejected);
        };
        let Ok(response) = hex::decode(response) else { return Some(BAD_HEX) };
        Some(match mechanism {
            Mechanism::External if response.is_empty() && self.socket_uid.is_some() => Answer::Data(None),
            Mechanism::External => self.check(&response),
            Mechanism::CookieSha1 if self.door.is_owner(&response) => {
                self.state = State::Keyring;
                return None;
            }
            Mechanism::Anonymous if str::from_utf8(&response).is_ok() => Answer::Ok(Identity::Anonymous),
            Mechanism::CookieSha1 | Mechanism::Anonymous => Answer::Rejected,
        })
    }

    /// Judges a decimal uid. An empty one means "whoever the kernel says I am".
    fn check(&self, claim: &[u8]) -> Answer {
        let is_true = |uid| claim.is_empty() || decimal(claim) == Some(uid);
        if self.socket_uid.is_some_and(is_true) { Answer::Ok(Identity::Socket) } else { Answer::Rejected }
    }

    /// Writes an answer, and enters the state that it announces.
    fn give(&mut self, answer: Answer, output: &mut Vec<u8>) -> Result<(), AuthError> {
        let line = match answer {
            Answer::Data(challenge) => {
                let data = challenge.as_ref().map(|challenge| format!(" {}", hex::encode(challenge.text())));
                self.state = State::Data(challenge);
                format!("DATA{}", data.unwrap_or_default())
            }
            Answer::Ok(identity) => {
                self.state = State::Begin(identity);
                format!("OK {}", self.door.guid)
            }
            Answer::Rejected => {
                self.state = State::Auth;
                self.rejections = self.rejections.saturating_add(1);
                let names: Vec<_> = self.door.mechanisms.iter().map(|offered| offered.name()).collect();
                format!("REJECTED {}", names.join(" "))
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

fn decimal(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn first_word(text: &str) -> (&str, &str) {
    const BLANKS: [char; 2] = [' ', '\t'];
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    (word, rest.trim_start_matches(BLANKS))
}

#[cfg(test)]
mod tests;
