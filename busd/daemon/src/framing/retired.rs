//! `tcp:` peers through a re-execution. Each leaves the old framer at its next bytes, and then goes under the new one.

use super::{Framed, Framing};
use crate::connection::{Connection, hang_up};
use crate::inbox::Rest;
use anyhow::Result;
use busway_core::PeerId;
use busway_core::saved::{Damaged, Fd, Keep, Kept};
use busway_loader::{Remainder, Retired};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::os::fd::AsFd;
use std::rc::Rc;

/// The maps of each retired framer, and the peers that are still under it.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedFramers(Vec<([Fd; 2], Vec<PeerId>)>);

impl SavedFramers {
    pub fn add(&mut self, peer: PeerId, connection: &Connection, keep: &mut Keep) {
        if let Some(retired) = &connection.retired_framer {
            let maps = retired.borrow().descriptors().map(|map| keep.fd(map));
            match self.0.iter_mut().find(|(known, _)| *known == maps) {
                Some((_, peers)) => peers.push(peer),
                None => self.0.push((maps, vec![peer])),
            }
        }
    }

    pub fn restore(self, connections: &mut FxHashMap<PeerId, Connection>, kept: &mut Kept) -> Result<()> {
        for ([sockets, numbers], peers) in self.0 {
            let retired = Rc::new(RefCell::new(Retired::open([kept.fd(sockets)?, kept.fd(numbers)?])?));
            for peer in peers {
                connections.get_mut(&peer).ok_or(Damaged("a framed peer"))?.retired_framer =
                    Some(retired.clone());
            }
        }
        Ok(())
    }
}

impl Framing {
    /// Stops the framer for these peers, and moves their mailboxes into their inboxes.
    pub fn retire<'a>(
        &mut self,
        connections: impl Iterator<Item = &'a mut Connection>,
        scratch: &mut [u8],
    ) -> Result<()> {
        let retired = Rc::new(RefCell::new(self.kernel.retired()?));
        for Connection { framed, socket, inbox, retired_framer, .. } in connections {
            let Some(Framed { tenancy, taken, bell, .. }) = framed else { continue };
            let Some(tenancy) = tenancy.take() else { continue };
            self.kernel.stop(&tenancy, socket.as_fd());
            let mailbox = self.kernel.mailbox(&tenancy);
            mailbox.dealt_with(std::mem::take(taken));
            match mailbox.everything(scratch) {
                Some(bytes) => inbox.append(bytes),
                // It has sent urgent data.
                None => hang_up(socket.get_ref()),
            }
            *retired_framer = Some(retired.clone());
            self.bells.remove(&tenancy.number());
            bell.notify_one();
        }
        Ok(())
    }
}

impl Connection {
    /// What is left in a socket that is under a retired framer. `None` if it can be read in the ordinary way.
    pub fn leave_retired_framer(&mut self, closing: bool) -> Option<Rest> {
        let remainder = self.retired_framer.as_ref()?.borrow_mut().release(self.socket.as_fd());
        match remainder {
            Remainder::Unframed => self.retired_framer.take().and(None),
            Remainder::Nothing => Some(Rest::End),
            Remainder::Unparsed if closing => Some(Rest::Unparsed),
            Remainder::Unparsed => Some(Rest::Nothing),
        }
    }
}
