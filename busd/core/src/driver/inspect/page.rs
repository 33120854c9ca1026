//! Long lists in short pieces, so that no one call keeps the bus from its other work.
//!
//! A cursor is the place of the first row that is yet to come. The bus keeps nothing between pages, and a cursor
//! says nothing of the peers that its holder may not see.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use super::invalid;
use crate::driver::Call;
use crate::error::Error;
use crate::marshal::Writer;
use crate::peer::Peer;
use crate::{Bus, PeerId};

/// A peer counts as a row too, since looking at one that has nothing to list also takes time.
const MAX_ROWS: usize = 1024;
const MAX_BYTES: usize = 256 * 1024;

/// A row's place among those of its peer. It must not change while the row exists.
pub(super) type Place = [u64; 3];

pub(super) struct Page {
    asker: PeerId,
    sees_all: bool,
    peers: RangeInclusive<PeerId>,
    cursor: (PeerId, Place),
}

impl Page {
    /// Reads a call's peer and cursor.
    pub fn asked_for(bus: &mut Bus, call: &mut Call<'_>) -> Result<Self, Error> {
        call.host.make_way();
        let (name, cursor) = (call.arguments.string(), call.arguments.string());
        let cursor =
            parse(cursor).ok_or_else(|| invalid("The cursor is neither empty nor from an earlier page"))?;
        let oversight = bus.check_oversight(call.from, "another user's peer");
        let mut page =
            Self { asker: call.from, sees_all: oversight.is_ok(), peers: cursor.0..=PeerId::MAX, cursor };
        if !name.is_empty() {
            let peer = bus.peer_named(name)?;
            if !page.is_kin(bus, peer) {
                oversight?;
            }
            page.peers = peer..=peer;
        }
        Ok(page)
    }

    /// `rows` gives a peer's rows in order, from a place on. `alignment` is a row's.
    pub fn fill<'a, R, I: Iterator<Item = (Place, R)>>(
        self,
        bus: &'a Bus,
        alignment: usize,
        mut rows: impl FnMut(PeerId, &'a Peer, Place) -> I,
        mut write: impl FnMut(&mut Writer, &str, R),
    ) -> Writer {
        let mut body = Writer::default();
        let array = body.begin_array(alignment);
        let (mut work, mut next) = (0, None);
        'peers: for (id, peer) in bus.peers.within(self.peers.clone()) {
            let Some(name) = peer.name.as_deref().filter(|_| self.sees_all || self.is_kin(bus, id)) else {
                continue;
            };
            let first = if id == self.cursor.0 { self.cursor.1 } else { Place::default() };
            let rows = rows(id, peer, first).map(|(place, row)| (place, Some(row)));
            for (place, row) in [(first, None)].into_iter().chain(rows) {
                if work == MAX_ROWS || body.len() >= MAX_BYTES {
                    next = Some((id, place));
                    break 'peers;
                }
                work += 1;
                if let Some(row) = row {
                    body.align(alignment);
                    write(&mut body, name, row);
                }
            }
        }
        body.end_array(array);
        body.string(&next.map(|(PeerId(id), [a, b, c])| format!("{id}.{a}.{b}.{c}")).unwrap_or_default());
        body.u32(self.sees_all.into());
        body
    }

    /// Anonymous peers have no user in common.
    fn is_kin(&self, bus: &Bus, peer: PeerId) -> bool {
        let uid = |peer| bus.peers.uid(peer);
        peer == self.asker || uid(peer).is_some_and(|one| Some(one) == uid(self.asker))
    }
}

fn parse(cursor: &str) -> Option<(PeerId, Place)> {
    if cursor.is_empty() {
        return Some((PeerId::MIN, Place::default()));
    }
    let mut numbers = cursor.splitn(4, '.');
    let mut next = || numbers.next()?.parse().ok();
    Some((PeerId(NonZeroU64::new(next()?)?), [next()?, next()?, next()?]))
}
