//! What the bus needs from the program around it, and what it tells that program.
//!
//! The bus calls its [`Host`] in the order in which things happen. A change is published before any message
//! that reveals it is sent.

use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use busway_shared::index::{Bucket, Shape};
use bytes::Bytes;

use crate::PeerId;

/// The most calls of one caller that can wait in the kernel's reply slots.
pub(crate) const MAX_INLINE_CALLS: usize = 32;

/// A message that is ready for its recipient's socket. Clones share the bytes and the descriptors.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The header and its padding, with the true SENDER and without unknown fields.
    pub header: Bytes,
    pub body: Bytes,
    pub descriptors: Option<Arc<[OwnedFd]>>,
}

/// What has been sent to a peer and is still queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub bytes: usize,
    pub descriptors: usize,
}

/// The host's part of the answer to `org.busway.Bus1.GetStatus`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Why the bus is not accelerated, or `None` if it is.
    pub cause: Option<String>,
    pub kernel_messages: u64,
    pub daemon_messages: u64,
    /// How many messages the router declined, by reason.
    pub declines: Vec<(&'static str, u64)>,
    pub inline_peers: u32,
}

/// A change in the state that the router mirrors.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// Hello gave a peer its unique name. An [`Owner`](Self::Owner) change for that name follows.
    Named { peer: PeerId, name: &'a str },
    /// A unique or well-known name has another primary owner, or none.
    Owner { name: &'a str, owner: Option<PeerId> },
    /// A position in a bucket now holds this subscriber and these encoded conditions, without the zero word
    /// that ends them. With `None`, the position was the bucket's last and is gone.
    Rule { bucket: Bucket, position: u32, rule: Option<(PeerId, &'a [u8])> },
    /// These are now the shapes in use.
    Shapes(&'a [Shape]),
    /// The calls that the bus tracks for `caller` changed. None of them has a serial above `highest_serial`,
    /// which falls only when `count` reaches 0, and then to 0.
    Pending { caller: PeerId, count: usize, highest_serial: u32 },
}

/// The sockets, the kernel's tables and the log.
pub trait Host {
    /// Queues a message for a connected peer.
    fn send(&mut self, to: PeerId, message: &Outgoing);

    fn backlog(&self, peer: PeerId) -> Backlog;

    fn publish(&mut self, change: Change<'_>);

    fn status(&self) -> Status;

    /// How many of the caller's calls wait in the kernel's reply slots: at most 32. The bus asks only when
    /// the answer could take the caller to its limit.
    fn inline_calls(&self, caller: PeerId) -> usize;

    /// Whether this call waits in a reply slot.
    fn has_inline_call(&self, caller: PeerId, callee: PeerId, serial: u32) -> bool;

    /// Frees this call's reply slot, and says whether it had one.
    fn take_inline_call(&mut self, caller: PeerId, callee: PeerId, serial: u32) -> bool;

    /// A limit refused or dropped a message. `to` is `None` for a call to the driver. If the message was the
    /// driver's own, `from` is the peer that it was meant for, and `to` is `None`.
    fn refused(&mut self, from: PeerId, to: Option<PeerId>, why: &dyn Display);
}
