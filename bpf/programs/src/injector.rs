//! The injector: puts the daemon's writes into a lane socket's queue, behind what the router put there.
//!
//! The daemon is its only writer, and has stored the target and the order before each write.

use crate::write::Write;
use crate::{kernel, maps};
use busway_shared::lane::maps::{Order, answer};
use busway_shared::lane::{Atomic, LaneId, blocks_of};

#[inline(always)]
pub fn run(write: Write) -> u32 {
    match inject(write) {
        Some(count) => write.deliver(count),
        None => write.discard(),
    }
}

#[inline(always)]
fn inject(write: Write) -> Option<u32> {
    let control = maps::control()?;
    let lane = LaneId(control.target.load().try_into().ok()?);
    let cell = maps::cell(lane)?;
    if !write.aim(lane) {
        control.answer.store(answer::ABSENT);
        return None;
    }

    let order = control.order.load();
    if order == Order::Probe as u64 {
        let drained = if kernel::target_unread(write)? == 0 { answer::DRAINED } else { 0 };
        let quiet = if kernel::target_is_quiet(write)? { answer::QUIET } else { 0 };
        control.answer.store(answer::PRESENT | drained | quiet);
        return None;
    }
    let size = write.size();
    // After a redirect that memory cut short, this runs again on the rest. The ledger then has bytes that never
    // arrived, which would pass for read.
    let is_first = control.answer.load() != answer::CHARGED;
    let has_room = if is_first {
        cell.has_room(blocks_of(size), 0, || kernel::target_unread(write))
    } else {
        let (unread, window) = cell.window();
        unread + blocks_of(size) <= window
    };
    if !has_room || (order == Order::Whole as u64 && !write.pull()) {
        return None;
    }
    cell.charge(blocks_of(size), if is_first { size } else { 0 });
    control.answer.store(answer::CHARGED);
    Some(size)
}
