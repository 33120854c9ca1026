//! Holds, generations and turns: what a recipient's socket holds, and in which order.

use crate::bus::Item::{self, Call, Head, NameAcquired, NameReleased, Signal, Tail};
use crate::bus::Redirect::Lands;
use crate::bus::{A, B, C};
use crate::daemon::{Daemon, Shortcut};
use crate::explore::{Violation, explore};

/// The daemon writes C a message in two pieces, while each of `senders` offers it a signal. Returns how many of
/// them arrived, and whether the daemon had to wait.
fn long_message(senders: &[usize], shortcut: Shortcut) -> Result<(usize, bool), Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    for &sender in senders {
        daemon.start_client(move |bus| _ = bus.offer(sender, C, Signal(0), Lands));
    }
    daemon.serve(|daemon| {
        daemon.queue(C, Head);
        daemon.queue(C, Tail);
        daemon.flush()
    })?;
    let received = daemon.received(C);
    Violation::Interleaved.unless(received.windows(2).any(|pair| pair == [Head, Tail]))?;
    daemon.check_rest()?;
    Ok((received.len() - 2, daemon.waited))
}

#[test]
fn the_daemons_pieces_never_interleave_with_a_redirect_and_a_hold_that_waits_is_woken() {
    let outcomes = explore(|| long_message(&[A, B], Shortcut::None));
    assert_eq!(outcomes, Ok([0, 1, 2].map(|arrived| [(arrived, false), (arrived, true)]).concat()));
}

#[test]
fn pieces_interleave_without_the_hold_or_the_wait_for_marks() {
    for shortcut in [Shortcut::NoWaitForMarks, Shortcut::ReleaseBeforeWriting] {
        assert_eq!(
            explore(move || long_message(&[A], shortcut)),
            Err(Violation::Interleaved),
            "{shortcut:?}"
        );
    }
}

#[test]
fn a_daemon_that_waits_without_holding_is_never_woken() {
    for shortcut in [Shortcut::NoHold, Shortcut::WaitBeforeHold] {
        let slept = move || match long_message(&[A], shortcut) {
            Err(Violation::NeverWoken) => Err(Violation::NeverWoken),
            _ => Ok(()),
        };
        assert_eq!(explore(slept), Err(Violation::NeverWoken), "{shortcut:?}");
    }
}

/// B releases its name to C, while A calls that name. Returns what B and C received.
fn name_changes_hands(shortcut: Shortcut) -> Result<[Vec<Item>; 2], Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(|bus| _ = bus.offer(A, B, Call, Lands));
    daemon.serve(|daemon| {
        daemon.change_owner(B, C as u64, &[(B, NameReleased), (C, NameAcquired)]);
        daemon.flush()
    })?;
    let (old, new) = (daemon.received(B), daemon.received(C));
    Violation::CallAfterRelease.unless(old.last() == Some(&NameReleased))?;
    Violation::CallBeforeAcquired.unless(new.first() == Some(&NameAcquired))?;
    Ok([old, new])
}

#[test]
fn a_call_reaches_a_name_only_between_name_acquired_and_the_reply_to_release_name() {
    let outcomes = vec![
        [vec![Call, NameReleased], vec![NameAcquired]],
        [vec![NameReleased], vec![NameAcquired]],
        [vec![NameReleased], vec![NameAcquired, Call]],
    ];
    assert_eq!(explore(|| name_changes_hands(Shortcut::None)), Ok(outcomes));
}

#[test]
fn a_call_follows_the_release_unless_the_daemon_waits_for_marks() {
    assert_eq!(explore(|| name_changes_hands(Shortcut::NoWaitForMarks)), Err(Violation::CallAfterRelease));
}

#[test]
fn a_call_strays_unless_the_generation_changes() {
    let outcome = explore(|| name_changes_hands(Shortcut::NoGeneration));
    assert!(
        matches!(outcome, Err(Violation::CallAfterRelease | Violation::CallBeforeAcquired)),
        "{outcome:?}"
    );
}

#[test]
fn a_call_overtakes_name_acquired_if_the_change_ends_before_the_hold() {
    let outcome = explore(|| name_changes_hands(Shortcut::EndChangeBeforeHold));
    assert_eq!(outcome, Err(Violation::CallBeforeAcquired));
}

/// A sends B one signal through the daemon, and two more by whichever lane takes them. Returns how many the
/// router carried.
fn three_signals(shortcut: Shortcut) -> Result<u64, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(|bus| {
        bus.write_to_daemon(A, B, Signal(1));
        bus.send(A, B, Signal(2), Lands);
        bus.send(A, B, Signal(3), Lands);
    });
    let step = |daemon: &mut Daemon| daemon.receive(A).and_then(|()| daemon.flush());
    daemon.serve(|daemon| step(daemon).and_then(|()| step(daemon)))?;
    step(&mut daemon)?;
    Violation::Reordered.unless(daemon.received(B) == [Signal(1), Signal(2), Signal(3)])?;
    daemon.check_rest()?;
    Ok(3 - daemon.bus.lanes[A].unix.items().len() as u64)
}

#[test]
fn a_senders_messages_keep_their_order_across_lanes() {
    assert_eq!(explore(|| three_signals(Shortcut::None)), Ok(vec![0, 1, 2]));
}

#[test]
fn a_message_overtakes_if_its_sender_has_its_turn_while_the_recipient_is_not_held() {
    for shortcut in [Shortcut::TurnBeforeHold, Shortcut::ReleaseBeforeWriting] {
        assert_eq!(explore(move || three_signals(shortcut)), Err(Violation::Reordered), "{shortcut:?}");
    }
}
