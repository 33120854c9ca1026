//! The bus: its state, and the events that change it.
//!
//! Each event is handled to its end, so the order of the host's calls to the bus is the one order of all
//! messages. Nothing of a message reaches anybody before all of it is validated.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use busway_shared::frame::field;
use busway_shared::validate::Validator;
use bytes::Bytes;

use crate::error::{Error, Violation};
use crate::matches::Matches;
use crate::message::{Asker, Message};
use crate::name::Names;
use crate::peer::{Peer, Peers};
use crate::reply::Replies;
use crate::route::Letter;
use crate::{Credentials, Host, PeerId, Settings, driver};

/// The most descriptors that Linux passes with one write (`SCM_MAX_FD`).
const MAX_DESCRIPTORS: usize = 253;

/// How many bytes of answers a peer may collect on top of a full queue and still make calls. Beyond that, the
/// bus could only choose between unbounded memory and calls that are never answered.
const MAX_OVERDRAFT: usize = 1 << 20;

/// A message bus.
pub struct Bus {
    pub(crate) settings: Settings,
    pub(crate) peers: Peers,
    pub(crate) names: Names,
    pub(crate) replies: Replies,
    pub(crate) matches: Matches,
    /// The serial of the driver's latest message.
    pub(crate) driver_serial: u32,
    /// Scratch space.
    pub(crate) validator: Box<Validator>,
}

impl Bus {
    pub fn new(settings: Settings) -> Self {
        Self {
            peers: Peers::default(),
            names: Names::default(),
            replies: Replies::default(),
            matches: Matches::default(),
            driver_serial: 0,
            validator: Box::new(Validator::new(settings.hash_seed)),
            settings,
        }
    }

    /// Adds a peer that has authenticated.
    pub fn connect(&mut self, peer: PeerId, credentials: Credentials, accepts_descriptors: bool) {
        self.peers.insert(peer, credentials, accepts_descriptors);
    }

    /// Handles one whole message, and takes as many descriptors from the front of the queue as it declares.
    ///
    /// # Errors
    ///
    /// The peer broke the protocol. The host must log that and [`disconnect`](Self::disconnect) it.
    pub fn handle_message(
        &mut self,
        from: PeerId,
        message: Bytes,
        descriptors: &mut VecDeque<OwnedFd>,
        host: &mut impl Host,
    ) -> Result<(), Violation> {
        let peer = self.peers.get_mut(from).ok_or(Violation::NotConnected)?;
        let message = Message::validate(&message, &mut self.validator).map_err(Violation::Invalid)?;
        let descriptors = take_descriptors(peer, message.summary.unix_fds as usize, descriptors)?;
        if peer.overdraft > MAX_OVERDRAFT
            && message.expects_reply()
            && peer.check_room(host.backlog(from), &self.settings.limits).is_err()
        {
            return Err(Violation::UnreadAnswers);
        }
        let sender = peer.name.clone();

        let destination = message.text(field::DESTINATION);
        if destination.is_none() && self.answer_unaddressed(from, &message, host) {
            return Ok(());
        }
        let letter = sender.as_deref().map(|sender| Letter { from, sender, message: &message, descriptors });
        let (recipient, outcome) = match (destination, letter) {
            (Some(driver::NAME), _) => (None, self.call_driver(from, &message, host)),
            (_, None) => return Err(Violation::NoHello),
            (None, Some(letter)) => (None, self.broadcast(letter, host)),
            (Some(name), Some(letter)) => match self.names.owner(name) {
                Some(to) => (Some(to), self.unicast(letter, to, host)),
                None if message.auto_starts() => (None, Err(Error::NotActivatable(name.into()))),
                None => (None, Err(Error::NoDestination(name.into()))),
            },
        };
        // Like dbus-daemon, the bus reports the failure of any message, whether it expects a reply or not.
        if let Err(error) = outcome {
            if error.is_limit() {
                host.refused(from, recipient, &error);
            }
            self.send_error(message.asker(from), &error, host);
        }
        Ok(())
    }

    /// Removes a peer: its match rules, then its names, then the calls that it left unanswered. The peer
    /// itself is sent nothing more. Does nothing if it is not connected.
    pub fn disconnect(&mut self, peer: PeerId, host: &mut impl Host) {
        let Some(state) = self.peers.get_mut(peer) else { return };
        state.leaving = true;
        self.matches.remove_peer(peer, state.name.as_deref(), host);
        self.release_names(peer, host);
        self.peers.remove(peer);
        for call in self.replies.remove_peer(peer, host) {
            self.fail_call(call.caller, call.serial, host);
        }
    }

    /// Sends NoReply for a call that the kernel carried and whose callee left. The host has freed its reply
    /// slot. Does nothing if the caller is gone too.
    pub fn fail_call(&mut self, caller: PeerId, serial: u32, host: &mut impl Host) {
        // No call has the serial 0, and a reply to it would be invalid.
        if serial != 0 {
            self.send_error(Asker::waiting(caller, serial), &Error::CalleeLeft, host);
        }
    }

    /// The name that Hello gave to a peer.
    pub fn unique_name(&self, peer: PeerId) -> Option<&str> {
        self.peers.name(peer).map(|name| &**name)
    }
}

fn take_descriptors(
    peer: &Peer,
    declared: usize,
    queue: &mut VecDeque<OwnedFd>,
) -> Result<Option<Arc<[OwnedFd]>>, Violation> {
    match declared {
        0 => Ok(None),
        _ if !peer.accepts_descriptors => Err(Violation::DescriptorsNotNegotiated),
        _ if declared > MAX_DESCRIPTORS => Err(Violation::TooManyDescriptors(declared)),
        _ if declared > queue.len() => Err(Violation::MissingDescriptors { declared, received: queue.len() }),
        _ => Ok(Some(queue.drain(..declared).collect())),
    }
}
