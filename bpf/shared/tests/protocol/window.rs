//! The window's bound, when two senders race for it.
//!
//! Each sender but one can overfill it twice: with a message that was charged and not yet in the socket when the
//! ledger was emptied, and with one that found the last room together with another.

use crate::bus::Item::Signal;
use crate::bus::Redirect::Lands;
use crate::bus::{A, B, Bus, C, MESSAGE_LEN};
use crate::daemon::{Daemon, Shortcut};
use crate::explore::{Violation, explore_within};

const WINDOW: u16 = 3;

fn fill(bus: &Bus, sender: usize) {
    while bus.offer(sender, C, Signal(0), Lands).is_ok() {}
}

/// C has read all but `left` of a full window. A offers one more, while B sends until it is declined. Returns
/// how many C then has to read.
fn race(left: usize, bound: usize) -> Result<usize, Violation> {
    let mut daemon = Daemon::new(WINDOW, Shortcut::None);
    daemon.cell(C).charge(WINDOW.into(), u32::from(WINDOW) * MESSAGE_LEN);
    (0..left).for_each(|_| daemon.bus.lanes[C].socket.push(Signal(0)));
    daemon.start_client(|bus| _ = bus.offer(A, C, Signal(0), Lands));
    fill(&daemon.bus, B);
    daemon.join_clients();
    fill(&daemon.bus, B);
    let queued = daemon.received(C).len();
    Violation::Overfull.unless(queued <= bound)?;
    daemon.check_rest()?;
    Ok(queued)
}

#[test]
fn two_senders_overfill_a_window_by_two_at_most() {
    for left in [0, 2] {
        let outcomes = explore_within(2, move || race(left, usize::from(WINDOW) + 2));
        assert!(outcomes.is_ok(), "{left} left unread: {outcomes:?}");
    }
}

#[test]
fn racing_senders_do_overfill_it() {
    assert_eq!(explore_within(2, || race(0, WINDOW.into())), Err(Violation::Overfull));
}
