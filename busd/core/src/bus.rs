//! The bus: its state, and the events that change it.
//!
//! Each event is handled to its end, so the order of the host's calls to the bus is the one order of all
//! messages. Nothing of a message reaches anybody before all of it is validated.

use std::collections::VecDeque;
use std::sync::Arc;

use busway_shared::frame::field;
use busway_shared::validate::Validator;
use busway_shared::wire::MAX_DESCRIPTORS;
use bytes::Bytes;

use crate::activation::Activation;
use crate::driver::{self, Statistics};
use crate::error::{Error, Violation};
use crate::feed::Feeds;
use crate::host::Tokens;
use crate::matches::Matches;
use crate::message::{Asker, Message};
use crate::name::Names;
use crate::peer::{Peer, Peers};
use crate::policy::judge::Judge;
use crate::pool::Pools;
use crate::reexec::Reexecution;
use crate::reload::Reloads;
use crate::reply::Replies;
use crate::route::Letter;
use crate::tap::Taps;
use crate::watch::Watchers;
use crate::{Backlog, Cause, Credentials, Descriptor, Host, PeerId, Quotas, Settings, Token};

/// How many bytes of answers a peer may collect on top of a full queue and still make calls. Beyond that, the
/// bus could only choose between unbounded memory and calls that are never answered.
const MAX_OVERDRAFT: usize = 1 << 20;

/// A message bus.
pub struct Bus {
    /// Without the policy, which the judge has.
    pub(crate) settings: Settings,
    pub(crate) quotas: Quotas,
    pub(crate) judge: Judge,
    pub(crate) peers: Peers,
    pub(crate) names: Names,
    pub(crate) pools: Pools,
    pub(crate) replies: Replies,
    pub(crate) matches: Matches,
    pub(crate) feeds: Feeds,
    pub(crate) watchers: Watchers,
    pub(crate) taps: Taps,
    pub(crate) activation: Activation,
    pub(crate) reloads: Reloads,
    pub(crate) reexecution: Reexecution,
    pub(crate) statistics: Statistics,
    pub(crate) tokens: Tokens,
    /// How many messages clients have sent toward other clients.
    pub(crate) relayed: u64,
    /// The serial of the driver's latest message.
    pub(crate) driver_serial: u32,
    /// Scratch space.
    pub(crate) validator: Box<Validator>,
}

impl Bus {
    /// A bus that has yet to [`start`](Self::start).
    pub fn new(mut settings: Settings) -> Self {
        Self {
            judge: Judge::new(std::mem::take(&mut settings.policy)),
            quotas: Quotas::default(),
            peers: Peers::default(),
            names: Names::default(),
            pools: Pools::default(),
            replies: Replies::default(),
            matches: Matches::default(),
            feeds: Feeds::default(),
            watchers: Watchers::default(),
            taps: Taps::default(),
            activation: Activation::default(),
            reloads: Reloads::default(),
            reexecution: Reexecution::default(),
            statistics: Statistics::default(),
            tokens: Tokens::default(),
            relayed: 0,
            driver_serial: 0,
            validator: Box::new(Validator::new(settings.hash_seed)),
            settings,
        }
    }

    /// Replaces the quotas, of which a new bus has none. Peers keep what they hold.
    pub fn set_quotas(&mut self, quotas: Quotas) {
        self.quotas = quotas;
    }

    /// Whether [`connect`](Self::connect) would accept such a peer now.
    pub fn may_connect(&self, credentials: &Credentials) -> bool {
        self.judge.rules.check_connect(credentials, self.settings.credentials.uid).is_ok()
    }

    /// Adds a peer that has authenticated. Whether anonymous peers get this far is for the host to decide.
    ///
    /// # Errors
    ///
    /// The policy does not admit the peer's user. The host must log that and close the connection.
    pub fn connect(
        &mut self,
        peer: PeerId,
        credentials: Credentials,
        accepts_descriptors: bool,
    ) -> Result<(), Violation> {
        let admitted = self.judge.rules.check_connect(&credentials, self.settings.credentials.uid);
        admitted.map_err(|ground| Violation::Unwelcome(ground.to_string()))?;
        self.peers.insert(peer, credentials, accepts_descriptors);
        Ok(())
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
        descriptors: &mut VecDeque<Descriptor>,
        host: &mut impl Host,
    ) -> Result<(), Violation> {
        let peer = self.peers.get_mut(from).ok_or(Violation::NotConnected)?;
        if peer.monitors {
            return Err(Violation::MonitorSpoke);
        }
        let message = Message::validate(&message, &mut self.validator).map_err(Violation::Invalid)?;
        let descriptors = take_descriptors(peer, message.summary.unix_fds as usize, descriptors)?;
        let sender = peer.name.clone();
        if peer.overdraft > MAX_OVERDRAFT && message.expects_reply() {
            if let Err(full) = self.check_queue(from, Cause::Asked(None), Backlog::default(), host) {
                host.refused(from, None, &full.for_log());
                return Err(Violation::UnreadAnswers);
            }
            self.peers.note_room(from, from);
        }

        let destination = message.text(field::DESTINATION);
        if destination.is_none() && self.answer_unaddressed(from, &message, host) {
            return Ok(());
        }
        let named = sender.is_some();
        let sender = sender.as_deref().unwrap_or(driver::NAMELESS);
        let letter = Letter { from: Some(from), sender, message: &message, descriptors };
        if destination == Some(driver::NAME) {
            let outcome = self.call_driver(from, &letter, host);
            self.report(&letter, None, outcome, host);
        } else if named {
            self.relay(&letter, destination, host);
        } else {
            self.capture(&letter, None, host);
            return Err(Violation::NoHello);
        }
        Ok(())
    }

    /// Removes a peer: its match rules, then its names, then the calls that it left unanswered. The peer
    /// itself is sent nothing more. Does nothing if it is not connected.
    pub fn disconnect(&mut self, peer: PeerId, host: &mut impl Host) {
        self.disconnect_owing(peer, Vec::new(), host);
    }

    /// The same for a peer that also leaves inline calls unanswered: their callers and serials. The host has freed
    /// their reply slots.
    pub fn disconnect_owing(&mut self, peer: PeerId, inline: Vec<(PeerId, u32)>, host: &mut impl Host) {
        let Some(state) = self.peers.get_mut(peer) else { return };
        state.leaving = true;
        self.matches.remove_peer(peer, state.name.as_deref(), host);
        self.close_feeds(peer, host);
        self.close_tap(peer, host);
        self.watchers.monitors.remove(&peer);
        self.count_watchers(None, host);
        for name in self.names.claimed_by(peer) {
            self.release_name(peer, &name, host);
        }
        self.peers.remove(peer);
        self.end_calls(peer, inline, host);
    }

    /// Forgets all that a peer waits for, and fails the calls to it: the latest first, as dbus-daemon does,
    /// whichever lane carried them.
    pub(crate) fn end_calls(&mut self, peer: PeerId, mut calls: Vec<(PeerId, u32)>, host: &mut dyn Host) {
        self.activation.remove_peer(peer);
        self.reloads.remove_peer(peer);
        self.pools.dispatched.remove(&peer);
        calls.extend(self.replies.remove_peer(peer, host).iter().map(|call| (call.caller, call.serial)));
        calls.sort_unstable();
        for (caller, serial) in calls.into_iter().rev() {
            self.fail(caller, serial, host);
        }
    }

    /// Sends NoReply for a call that the kernel carried and whose callee left or became a monitor. The host
    /// has freed its reply slot. Does nothing if the caller is gone too.
    pub fn fail_call(&mut self, caller: PeerId, serial: u32, host: &mut impl Host) {
        self.fail(caller, serial, host);
    }

    fn fail(&mut self, caller: PeerId, serial: u32, host: &mut dyn Host) {
        // No call has the serial 0, and a reply to it would be invalid.
        if serial != 0 {
            self.send_error(Asker::waiting(caller, serial), &Error::CalleeLeft, host);
        }
    }

    /// Handles the end of a timer that the bus set. Does nothing if the bus has cancelled it.
    pub fn timer_expired(&mut self, token: Token, host: &mut impl Host) {
        match self.replies.expire(token, host) {
            Some(call) => {
                self.send_error(Asker::waiting(call.caller, call.serial), &Error::ReplyTimedOut, host)
            }
            None => self.start_expired(token, host),
        }
    }

    /// Tells the host of every match rule again, for a table that it has begun anew.
    pub fn publish_rules(&mut self, host: &mut impl Host) {
        self.matches.publish(host);
    }

    /// How many of the calls that the daemon carried for a peer wait for their replies.
    pub fn pending_calls(&self, caller: PeerId) -> usize {
        self.replies.count(caller)
    }

    pub fn is_monitor(&self, peer: PeerId) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.monitors)
    }

    /// The name that Hello gave to a peer.
    pub fn unique_name(&self, peer: PeerId) -> Option<&str> {
        self.peers.name(peer).map(|name| &**name)
    }
}

fn take_descriptors(
    peer: &Peer,
    declared: usize,
    queue: &mut VecDeque<Descriptor>,
) -> Result<Option<Arc<[Descriptor]>>, Violation> {
    match declared {
        0 => Ok(None),
        _ if !peer.accepts_descriptors => Err(Violation::DescriptorsNotNegotiated),
        _ if declared > MAX_DESCRIPTORS => Err(Violation::TooManyDescriptors(declared)),
        _ if declared > queue.len() => Err(Violation::MissingDescriptors { declared, received: queue.len() }),
        _ => Ok(Some(queue.drain(..declared).collect())),
    }
}
