//! The daemon's side of the framer: which `tcp:` peers are under it, and taking their input from their mailboxes.
//!
//! A peer's bytes are in one order: its inbox, its mailbox, its socket. It goes under the framer whenever the first
//! is empty and the last has been drained, and comes out when the parser has stepped aside.

mod retired;

pub use retired::SavedFramers;

use crate::connection::{Connection, Phase};
use crate::inbox::{InputError, Rest};
use crate::sys;
use busway_core::PeerId;
use busway_loader::{Framer, Inventory, Remainder, Tenancy};
use busway_shared::lane::Atomic;
use busway_shared::mailbox::{Aside, Mailbox};
use rustc_hash::FxHashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use tokio::sync::Notify;

/// What a `tcp:` peer has on a bus with a framer.
#[derive(Default)]
pub struct Framed {
    /// Told when its mailbox has new messages.
    pub bell: Rc<Notify>,
    tenancy: Option<Tenancy>,
    /// How many bytes have been copied from the mailbox and are being dealt with.
    taken: usize,
    /// Its parser stands before urgent data, which it never gets past.
    is_stuck: bool,
}

impl Framed {
    /// Has the peer's task end the connection if urgent data has stopped its parser. Returns whether that is news.
    pub fn notice_urgent_data(&mut self, socket: BorrowedFd<'_>) -> bool {
        let is_news = !self.is_stuck && self.tenancy.is_some() && sys::has_urgent_data(socket);
        if is_news {
            self.is_stuck = true;
            self.bell.notify_one();
        }
        is_news
    }
}

pub struct Framing {
    kernel: Framer,
    /// By the mailbox's number.
    bells: FxHashMap<u32, Rc<Notify>>,
    refused: u64,
    bypassed: u64,
    reads: u64,
}

impl Framing {
    pub fn new(kernel: Framer) -> Self {
        Self { kernel, bells: FxHashMap::default(), refused: 0, bypassed: 0, reads: 0 }
    }

    /// Fills a peer's inbox from its mailbox. Returns `None` if its socket must be read instead.
    pub fn collect(
        &mut self,
        connection: &mut Connection,
        closing: bool,
        scratch: &mut [u8],
    ) -> Result<Option<Rest>, InputError> {
        let Connection { framed: Some(framed), socket, inbox, .. } = connection else { return Ok(None) };
        self.reads += 1;
        let Some(tenancy) = &framed.tenancy else { return Ok(None) };
        let mailbox = self.kernel.mailbox(tenancy);
        if framed.is_stuck && !mailbox.has_messages() {
            return Err(InputError::Urgent);
        }
        // This comes first, so that the mailbox has all there is if nothing remains. Without a message, it may be the
        // socket that has news.
        let remainder = (closing || !mailbox.has_messages()).then(|| Framer::remainder(socket.as_fd()));
        let aside = mailbox.aside();
        if framed.is_stuck || (aside.is_none() && remainder != Some(Remainder::Unframed)) {
            let messages = mailbox.messages(scratch);
            framed.taken = messages.len();
            inbox.append(messages);
            return Ok(Some(match remainder {
                _ if framed.is_stuck => Rest::Perhaps,
                Some(Remainder::Nothing) => Rest::End,
                _ if closing => Rest::Unparsed,
                _ => Rest::Nothing,
            }));
        }

        self.refused += u64::from(aside == Some(Aside::Refused));
        self.bypassed += u64::from(aside == Some(Aside::NoRoom));
        self.kernel.leave(tenancy, socket.as_fd());
        inbox.append(self.kernel.mailbox(tenancy).everything(scratch).ok_or(InputError::Urgent)?);
        self.release(connection);
        Ok(Some(Rest::Perhaps))
    }

    /// Lets the framer go on behind the input that has just been dealt with, before any answer to it is written.
    pub fn catch_up(&mut self, peer: PeerId, connection: &mut Connection, is_drained: bool) {
        let Connection {
            framed: Some(framed),
            phase: Phase::Open { .. },
            socket,
            inbox,
            named,
            retired_framer: None,
            ..
        } = connection
        else {
            return;
        };
        let sender = if *named { peer.0.get() } else { 0 };
        if let Some(tenancy) = &framed.tenancy {
            let mailbox = self.kernel.mailbox(tenancy);
            mailbox.sender.store(sender);
            mailbox.dealt_with(std::mem::take(&mut framed.taken));
        } else if is_drained
            && inbox.bytes.is_empty()
            && let Some(tenancy) = self.kernel.enter(socket.as_fd(), sender)
        {
            self.bells.insert(tenancy.number(), framed.bell.clone());
            framed.tenancy = Some(tenancy);
        }
    }

    /// Frees a peer's mailbox, if it has one.
    pub fn release(&mut self, connection: &mut Connection) {
        if let Some(tenancy) = connection.framed.as_mut().and_then(|framed| framed.tenancy.take()) {
            self.bells.remove(&tenancy.number());
            self.kernel.give_back(tenancy, connection.socket.as_fd());
        }
    }

    /// It is readable when [`Self::answer_bell`] has something to do.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.kernel.bell()
    }

    pub fn answer_bell(&mut self) {
        while let Some(number) = self.kernel.rung() {
            self.bells.get(&number).into_iter().for_each(|bell| bell.notify_one());
        }
    }

    /// The framer's part of the bus's status.
    pub fn totals(&self) -> Vec<(&'static str, u64)> {
        let sum = |count: fn(&Mailbox) -> u64| self.kernel.mailboxes().iter().map(count).sum();
        vec![
            ("peers", self.kernel.tenants() as u64),
            ("framed", sum(|mailbox| mailbox.framed.load())),
            ("dropped", sum(|mailbox| mailbox.dropped.load())),
            ("refused", self.refused),
            ("bypassed", self.bypassed),
            ("reads", self.reads),
        ]
    }

    pub fn describe(&self, inventory: &mut Inventory) {
        self.kernel.describe(inventory);
    }
}
