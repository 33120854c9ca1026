//! Writing the daemon's messages to a peer on the lane, through the injector and under a hold.

use super::Lanes;
use crate::connection::{Connection, Stall};
use crate::sys;
use busway_loader::RESERVE;
use busway_shared::lane::LaneId;
use busway_shared::lane::maps::Order;
use busway_shared::wire;
use std::convert::Infallible;
use std::io::IoSlice;

impl Lanes {
    /// Writes a held peer's queue, and releases the peer if all of it went.
    pub fn flush(&mut self, lane: LaneId, connection: &mut Connection) -> Result<(), Stall> {
        let marked = self.cell(lane).is_marked();
        let Some(tenant) = self.tenant_mut(lane) else { return Ok(()) };
        tenant.overdue &= marked;
        let (overdue, leaving) = (tenant.overdue, tenant.leaving);
        if marked && (overdue || !connection.outbox.is_empty()) {
            // The message in doubt may arrive at any moment, so none may be half there. The peer stays held, or
            // new marks could not be told from that one.
            while let Some(len) =
                connection.outbox.next_whole().filter(|&len| overdue && len <= wire::MAX_WRITE)
            {
                self.write(lane, connection, Order::Whole, len)?;
            }
            return Err(Stall::Marks);
        }
        while !connection.outbox.is_empty() {
            // Small pieces fit in the sockets' own reserves.
            let limit = if self.quota.is_tcp_still_under_pressure() {
                RESERVE / 2
            } else {
                self.cell(lane).piece_len()
            };
            self.write(lane, connection, Order::Stream, limit).inspect_err(|_| self.notice_pressure())?;
        }
        if !leaving {
            self.cell(lane).release();
        }
        Ok(())
    }

    fn write(
        &self,
        lane: LaneId,
        connection: &mut Connection,
        order: Order,
        limit: usize,
    ) -> Result<(), Stall> {
        let descriptors = connection.outbox.descriptors();
        if !descriptors.is_empty() {
            connection.unread.check_room(connection.socket.get_ref(), descriptors.len())?;
            match sys::send(connection.socket.get_ref(), &[IoSlice::new(&[wire::DESCRIPTORS])], descriptors) {
                Ok(_) => {
                    connection.unread.add(descriptors.len());
                    connection.outbox.descriptors_sent();
                }
                Err(error) => return connection.write_failed(error),
            }
        }
        let Ok(all) = connection
            .outbox
            .write(limit, |bytes, _| Ok::<_, Infallible>(self.kernel.inject(lane, order, bytes)));
        if all { Ok(()) } else { Err(Stall::Room) }
    }
}
