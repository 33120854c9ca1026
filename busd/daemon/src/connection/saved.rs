//! A connection's part of the [state](crate::state). What it owes others for `max_incoming_bytes` is forgiven.

use super::{Arrival, Connection, Phase};
use crate::auth::{Door, Handshake, SavedHandshake};
use crate::descriptors::Budget;
use crate::inbox::{Inbox, SavedInbox};
use crate::lane::Refusal;
use crate::outbox::{Outbox, SavedOutbox};
use crate::{closing, sys};
use anyhow::Result;
use busway_core::saved::{Fd, Keep, Kept};
use busway_core::{Credentials, Descriptor};
use busway_shared::lane::LaneId;
use serde::{Deserialize, Serialize};
use std::rc::Rc;
use tokio::io::Interest;

#[derive(Serialize, Deserialize)]
pub struct SavedConnection {
    socket: Fd,
    credentials: Credentials,
    arrival: Arrival,
    /// Or whether it accepts descriptors.
    handshake: Result<SavedHandshake, bool>,
    lane: Option<u32>,
    far_end: Option<Fd>,
    refusal: Option<Refusal>,
    inbox: SavedInbox,
    outbox: SavedOutbox,
    unread_descriptors: usize,
    has_ended: bool,
    refused: u64,
    slowed: u64,
}

impl Connection {
    pub fn save(&self, refusal: Option<Refusal>, keep: &mut Keep) -> SavedConnection {
        SavedConnection {
            socket: keep.fd(self.socket.get_ref()),
            credentials: self.credentials.clone(),
            arrival: self.arrival.clone(),
            handshake: match &self.phase {
                Phase::Handshake(handshake) => Ok(handshake.save()),
                Phase::Open { accepts_descriptors } => Err(*accepts_descriptors),
            },
            lane: self.lane.map(|lane| lane.0),
            far_end: self.far_end.as_ref().map(|far| keep.fd(far.get_ref())),
            refusal,
            inbox: self.inbox.save(keep),
            outbox: self.outbox.save(keep),
            unread_descriptors: self.unread.count(),
            has_ended: self.has_ended,
            refused: self.account.refused,
            slowed: self.account.slowed,
        }
    }

    /// It has no name until the core gives it back.
    pub fn restore(
        saved: SavedConnection,
        door: &Rc<Door>,
        budget: Budget,
        kept: &mut Kept,
    ) -> Result<(Self, Option<Refusal>)> {
        let socket = kept.fd(saved.socket)?;
        let phase = match saved.handshake {
            Ok(handshake) => Phase::Handshake(Handshake::restore(handshake, door.facing(&socket))),
            Err(accepts_descriptors) => Phase::Open { accepts_descriptors },
        };
        let socket =
            if sys::is_unix(&socket)? { closing::connected(socket) } else { Descriptor::from(socket) };
        let socket = Rc::new(sys::watch(socket, super::INPUT)?);
        let mut connection = Self::with(socket, saved.credentials, phase, budget);
        if let Some(far) = saved.far_end {
            connection.far_end = Some(Rc::new(sys::watch(kept.fd(far)?, Interest::READABLE)?));
        }
        (connection.arrival, connection.has_ended) = (saved.arrival, saved.has_ended);
        connection.lane = saved.lane.map(LaneId);
        connection.inbox = Inbox::restore(saved.inbox, kept)?;
        connection.outbox = Outbox::restore(saved.outbox, kept)?;
        connection.unread.add(saved.unread_descriptors);
        (connection.account.refused, connection.account.slowed) = (saved.refused, saved.slowed);
        Ok((connection, saved.refusal))
    }
}
