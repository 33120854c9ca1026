//! A peer's input: the handshake, and then its messages.

use super::Server;
use crate::auth::{AuthError, Progress};
use crate::connection::Phase;
use crate::inbox::{InputError, Rest};
use busway_core::{Host, Outgoing, PeerId, Violation};
use bytes::Bytes;
use std::mem;

/// What a peer's task should do after [`Server::receive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// Wait until the socket is readable.
    Drained,
    /// Let the others have their turn, and call again.
    More,
    /// A message waits until the peer's flight is settled: call again soon.
    Unsettled,
    End,
}

/// Why the bus disconnects a peer.
#[derive(Debug, thiserror::Error)]
enum Offence {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Handshake(#[from] AuthError),
    #[error(transparent)]
    Message(#[from] Violation),
    #[error("only the bus's own user may connect; <allow user=\"*\"/> admits the others")]
    User,
    #[error("it goes on with the handshake without reading the answers")]
    Unread,
}

/// No limit of the core's covers the handshake's answers.
const MAX_UNREAD_ANSWERS: usize = 16 * 1024;

impl Server {
    /// Reads once from a peer, and deals with all that is complete.
    pub fn receive(&mut self, peer: PeerId) -> Input {
        let outcome = self.read_and_dispatch(peer);
        if let Err(offence) = &outcome {
            self.log(peer, "disconnecting", offence);
        }
        self.commit(outcome.is_ok().then_some(peer));
        outcome.unwrap_or(Input::End)
    }

    fn read_and_dispatch(&mut self, peer: PeerId) -> Result<Input, Offence> {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return Ok(Input::End) };
        let is_open = matches!(connection.phase, Phase::Open { .. });
        let rest = if is_open && connection.inbox.has_message() {
            Rest::Perhaps
        } else {
            connection.inbox.fill(
                connection.socket.get_ref(),
                &mut self.scratch,
                self.settings.max_message_descriptors,
            )?
        };
        if (is_open || self.authenticate(peer)?) && !self.dispatch(peer)? {
            return Ok(Input::Unsettled);
        }
        Ok(match rest {
            Rest::Nothing => Input::Drained,
            Rest::Perhaps => Input::More,
            Rest::End => Input::End,
        })
    }

    /// Returns whether the handshake is over.
    fn authenticate(&mut self, peer: PeerId) -> Result<bool, Offence> {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return Ok(false) };
        let Phase::Handshake(handshake) = &mut connection.phase else { return Ok(true) };
        let mut answers = Vec::new();
        let progress = handshake.feed(&mut connection.inbox.bytes, &mut answers);
        let credentials = connection.credentials.clone();
        if let Ok(Progress::Done { accepts_descriptors }) = progress {
            connection.phase = Phase::Open { accepts_descriptors };
        }
        if connection.outbox.backlog().bytes > MAX_UNREAD_ANSWERS {
            return Err(Offence::Unread);
        }
        self.peers.send(peer, &Outgoing { header: answers.into(), body: Bytes::new(), descriptors: None });

        let Progress::Done { accepts_descriptors } = progress? else { return Ok(false) };
        if !self.may_connect(credentials.uid) {
            return Err(Offence::User);
        }
        self.bus.connect(peer, credentials, accepts_descriptors);
        Ok(true)
    }

    /// Gives the core every whole message. Returns false if they have to wait.
    fn dispatch(&mut self, peer: PeerId) -> Result<bool, Offence> {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return Ok(true) };
        // The next message may be the very one whose redirect failed, with its mark and its reply slot still set.
        if let (Some(lane), Ok(lanes)) = (connection.lane, &self.peers.lanes)
            && connection.inbox.has_message()
            && !lanes.settle(lane)
        {
            return Ok(false);
        }
        if !matches!(connection.phase, Phase::Open { accepts_descriptors: true }) {
            connection.inbox.descriptors.clear();
        }

        // The core reaches every connection while it works, so the inbox steps out of this one.
        let mut inbox = mem::take(&mut connection.inbox);
        let mut dispatch_all = || {
            while let Some(message) = inbox.next_message(self.settings.max_message)? {
                self.peers.messages += 1;
                self.bus.handle_message(peer, message, &mut inbox.descriptors, &mut self.peers)?;
            }
            Ok(true)
        };
        let outcome = dispatch_all();
        if let Some(connection) = self.peers.connections.get_mut(&peer) {
            connection.inbox = inbox;
        }
        outcome
    }
}
