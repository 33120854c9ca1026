//! A peer's input: the handshake, and then its messages.

use super::Server;
use crate::auth::{AuthError, Cookie, Progress};
use crate::connection::{Connection, Phase};
use crate::framing::{Framed, Framing};
use crate::inbox::{InputError, Rest};
use crate::lane::Settled;
use crate::sys;
use busway_core::{Backlog, Descriptor, Host, Outgoing, PeerId, Violation};
use bytes::Bytes;
use std::collections::VecDeque;
use std::mem;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// What a peer's task should do after [`Server::receive`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// Wait until the socket is readable.
    Drained,
    /// Let the others have their turn, and call again.
    More,
    /// A message waits until the peer's flight is settled: call again soon.
    Unsettled(Settled),
    /// Too much of what it sent waits in the queues of others, or it is being slowed, so nothing was read: call
    /// again later.
    Indebted,
    /// The peer has hung up, and the framer has yet to see its last bytes: call again soon.
    Unparsed,
    /// The handshake waits for [`Server::supply_cookie`].
    NeedCookie,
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
    #[error(
        "it sent descriptors, but not their message within the {0:?} of pending_fd_timeout; raise that <limit> \
         to wait longer"
    )]
    PendingDescriptors(Duration),
}

impl Server {
    /// Reads once from a peer, and deals with all that is complete. What a peer wrote before `closing` is read
    /// whatever it owes, or it could never leave.
    pub fn receive(&mut self, peer: PeerId, closing: bool) -> Input {
        let mut taken = Backlog::default();
        let outcome = self.read_and_dispatch(peer, closing, &mut taken);
        self.conclude(peer, outcome, taken)
    }

    /// Goes on with a handshake, and with all that was read behind it.
    pub fn supply_cookie(&mut self, peer: PeerId, cookie: Option<Cookie>) -> Input {
        if let Some(connection) = self.peers.connections.get_mut(&peer) {
            connection.supply_cookie(cookie);
        }
        let mut taken = Backlog::default();
        let outcome = self.digest(peer, false, &mut taken).map(|wait| wait.unwrap_or(Input::More));
        self.conclude(peer, outcome, taken)
    }

    pub fn framing(&mut self) -> Option<&mut Framing> {
        self.peers.framing.as_mut()
    }

    /// Lets the framer take a new peer, if it can. [`Self::receive`] must then also be called when this bell rings.
    pub fn offer_to_framer(&mut self, peer: PeerId) -> Option<Rc<Notify>> {
        let connection = self.peers.framing.as_ref().and(self.peers.connections.get_mut(&peer))?;
        let is_remote = !sys::is_unix(connection.socket.get_ref()).ok()?;
        is_remote.then(|| {
            sys::signal_urgent_data(connection.socket.get_ref());
            connection.framed.get_or_insert_with(Framed::default).bell.clone()
        })
    }

    /// Looks for framed peers that have sent urgent data, and returns whether it found a new one.
    pub fn notice_urgent_data(&mut self) -> bool {
        let mut is_found = false;
        for Connection { framed, socket, .. } in self.peers.connections.values_mut() {
            is_found |= framed.as_mut().is_some_and(|framed| framed.notice_urgent_data(socket.as_fd()));
        }
        is_found
    }

    /// Frees the mailbox and the unclaimed descriptors of a peer whose input has ended.
    pub fn end_input(&mut self, peer: PeerId) {
        self.peers.connections.get_mut(&peer).into_iter().for_each(|one| {
            one.inbox.strip();
            one.has_ended = true;
        });
        self.count_unclaimed(peer, false);
        if let (Some(framing), Some(connection)) =
            (&mut self.peers.framing, self.peers.connections.get_mut(&peer))
        {
            framing.release(connection);
        }
    }

    /// When [`Self::receive`] must be called even if nothing more arrives.
    pub fn descriptor_deadline(&self, peer: PeerId) -> Option<Instant> {
        Some(self.connection(peer)?.descriptors_since? + self.settings.pending_fd_timeout)
    }

    fn conclude(&mut self, peer: PeerId, outcome: Result<Input, Offence>, taken: Backlog) -> Input {
        match (&outcome, &mut self.peers.framing) {
            (Err(offence), _) => self.log(peer, "disconnecting", offence),
            (Ok(input), Some(framing)) => {
                // The framer must not judge a message while an earlier one waits in the inbox.
                if let Some(connection) = self.peers.connections.get_mut(&peer)
                    && !connection.inbox.has_message()
                {
                    framing.catch_up(peer, connection, *input == Input::Drained);
                }
            }
            (Ok(_), None) => {}
        }
        self.commit(outcome.is_ok().then_some((peer, taken)));
        outcome.unwrap_or(Input::End)
    }

    fn read_and_dispatch(
        &mut self,
        peer: PeerId,
        closing: bool,
        taken: &mut Backlog,
    ) -> Result<Input, Offence> {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return Ok(Input::End) };
        let patience = self.settings.pending_fd_timeout;
        if connection.descriptors_since.is_some_and(|since| since.elapsed() >= patience) {
            return Err(Offence::PendingDescriptors(patience));
        }
        let is_strained = |route, now| self.peers.ledger.strain(route, now).is_some();
        if !closing
            && (connection.debt.reaches(self.settings.max_incoming)
                || connection.account.is_paused(std::time::Instant::now, is_strained))
        {
            return Ok(Input::Indebted);
        }
        let is_open = matches!(connection.phase, Phase::Open { .. });
        let rest = if is_open && connection.inbox.has_message() {
            Rest::Perhaps
        } else if let Some(rest) = connection.leave_retired_framer(closing) {
            rest
        } else if let Some(framing) = &mut self.peers.framing
            && let Some(rest) = framing.collect(connection, closing, &mut self.scratch)?
        {
            rest
        } else {
            connection.inbox.fill(
                connection.socket.get_ref(),
                &mut self.scratch,
                self.settings.max_message_descriptors,
            )?
        };
        Ok(self.digest(peer, is_open, taken)?.unwrap_or(match rest {
            Rest::Nothing => Input::Drained,
            Rest::Perhaps => Input::More,
            Rest::Unparsed => Input::Unparsed,
            Rest::End => Input::End,
        }))
    }

    /// Deals with what is in the inbox, and returns what that has to wait for, other than more input.
    fn digest(&mut self, peer: PeerId, is_open: bool, taken: &mut Backlog) -> Result<Option<Input>, Offence> {
        if !is_open {
            match self.authenticate(peer)? {
                Progress::NeedMore => return Ok(None),
                Progress::NeedCookie => return Ok(Some(Input::NeedCookie)),
                Progress::Done { .. } => {}
            }
        }
        self.peers.must_yield = false;
        Ok(match self.dispatch(peer, taken)? {
            Settled::Yes => self.peers.must_yield.then_some(Input::More),
            settled => Some(Input::Unsettled(settled)),
        })
    }

    fn authenticate(&mut self, peer: PeerId) -> Result<Progress, Offence> {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return Ok(Progress::NeedMore) };
        let Phase::Handshake(handshake) = &mut connection.phase else { return Ok(Progress::NeedMore) };
        let mut answers = Vec::new();
        let progress = handshake.feed(&mut connection.inbox.bytes, &mut answers);
        match progress {
            Ok(Progress::Done { accepts_descriptors, identity }) => {
                connection.open(identity, accepts_descriptors)
            }
            // They came with no message.
            Ok(Progress::NeedMore) => connection.inbox.descriptors.clear(),
            _ => {}
        }
        let credentials = connection.credentials.clone();
        self.peers.send(peer, &Outgoing { header: answers.into(), body: Bytes::new(), descriptors: None });

        let progress = progress?;
        if let Progress::Done { accepts_descriptors, .. } = progress {
            self.bus.connect(peer, credentials, accepts_descriptors)?;
        }
        Ok(progress)
    }

    /// Gives the core every whole message, or those up to one that is much work, and tells in `taken` how much that
    /// was. They wait unless the peer's flight is settled.
    fn dispatch(&mut self, peer: PeerId, taken: &mut Backlog) -> Result<Settled, Offence> {
        let Some(connection) = self.peers.connections.get_mut(&peer) else { return Ok(Settled::Yes) };
        // The next message may be the very one whose redirect failed, with its mark and its reply slot still set.
        if let (Some(lane), Ok(lanes)) = (connection.lane, &mut self.peers.lanes)
            && connection.inbox.has_message()
            && let settled @ (Settled::InDoubt | Settled::Unknown) = lanes.settle(lane)
        {
            lanes.notice_pressure();
            return Ok(settled);
        }
        if !matches!(connection.phase, Phase::Open { accepts_descriptors: true }) {
            connection.inbox.descriptors.clear();
        }

        // The core reaches every connection while it works, so the inbox steps out of this one.
        let mut inbox = mem::take(&mut connection.inbox);
        let (descriptors, lane, earlier) = (inbox.descriptors.len(), connection.lane, self.peers.messages);
        self.peers.speaker = Some(peer);
        self.peers.queue_repairs();
        let mut dispatch_all = || {
            while !self.peers.must_yield
                && let (is_stripped, Some(message)) =
                    (inbox.is_stripped(), inbox.next_message(self.settings.max_message)?)
            {
                self.peers.messages += 1;
                taken.bytes += message.len();
                if lane.zip(self.lanes()).is_some_and(|(lane, lanes)| lanes.is_repeat(lane, &message)) {
                    continue;
                }
                if is_stripped {
                    self.bus.handle_stripped(peer, message, &mut self.peers)?;
                } else {
                    self.handle_message(peer, message, &mut inbox.descriptors)?;
                }
            }
            Ok(Settled::Yes)
        };
        let outcome = dispatch_all();
        taken.descriptors = descriptors - inbox.descriptors.len();
        if inbox.is_stripped() {
            // No later message has begun, so these are more of its own.
            inbox.descriptors.clear();
        }
        if let Some(connection) = self.peers.connections.get_mut(&peer) {
            connection.inbox = inbox;
        }
        self.count_unclaimed(peer, taken.descriptors > 0);
        self.count_pipelined(peer, self.peers.messages - earlier);
        outcome
    }

    /// Several writes can bring more descriptors than one message may have, and than its recipient has room for.
    fn handle_message(
        &mut self,
        peer: PeerId,
        message: Bytes,
        descriptors: &mut VecDeque<Descriptor>,
    ) -> Result<(), Offence> {
        let most = self.settings.max_message_descriptors;
        let mut beyond = descriptors.split_off(most.min(descriptors.len()));
        let outcome = self.bus.handle_message(peer, message, descriptors, &mut self.peers);
        descriptors.append(&mut beyond);
        match outcome {
            Err(Violation::MissingDescriptors { declared, .. }) if declared > most => {
                Err(InputError::Descriptors(most).into())
            }
            outcome => Ok(outcome?),
        }
    }
}
