//! Reply slots: A calls B, and gets exactly one answer.

use crate::bus::Item::{self, Call, Error, Reply, Signal};
use crate::bus::Redirect::{self, Fails, Lands};
use crate::bus::{A, B, Bus};
use crate::daemon::{Daemon, Shortcut, Wait};
use crate::explore::{Violation, explore};
use std::rc::Rc;

fn the_answer(daemon: &Daemon) -> Result<Item, Violation> {
    match daemon.received(A)[..] {
        [] => Err(Violation::NoAnswer),
        [answer] => daemon.check_rest().map(|()| answer),
        _ => Err(Violation::TwoAnswers),
    }
}

fn read_both(daemon: &mut Daemon) -> Result<(), Violation> {
    daemon.receive(A)?;
    daemon.receive(B)?;
    daemon.flush()
}

/// B replies as soon as it sees the call, which may be before A's system call has returned.
fn callee_replies(call: Redirect, reply: Redirect, shortcut: Shortcut) -> Result<Item, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    let replied = Rc::new(std::cell::Cell::new(false));
    let callee = move |bus: &Bus| {
        if bus.lanes[B].socket.items().contains(&Call) && !replied.replace(true) {
            bus.send(B, A, Reply, reply);
        }
    };
    daemon.start_client(move |bus| _ = bus.send(A, B, Call, call));
    daemon.start_client(callee.clone());
    daemon.serve(read_both)?;
    read_both(&mut daemon)?;
    callee(&daemon.bus);
    read_both(&mut daemon)?;
    the_answer(&daemon)
}

#[test]
fn a_call_gets_its_one_reply_whichever_redirects_fail() {
    for (call, reply) in [(Lands, Lands), (Lands, Fails), (Fails, Lands), (Fails, Fails)] {
        let outcomes = explore(move || callee_replies(call, reply, Shortcut::None));
        assert_eq!(outcomes, Ok(vec![Reply]), "the call {call:?}, the reply {reply:?}");
    }
}

#[test]
fn a_failed_redirect_that_is_not_settled_blocks_its_recipient() {
    for (call, reply) in [(Lands, Fails), (Fails, Lands)] {
        let outcome = explore(move || callee_replies(call, reply, Shortcut::NoSettling));
        assert!(matches!(outcome, Err(Violation::NoAnswer | Violation::Leftover)), "{outcome:?}");
    }
}

const DEPARTURES: [(Redirect, Wait); 4] =
    [(Lands, Wait::Idle), (Fails, Wait::Idle), (Lands, Wait::Overdue), (Fails, Wait::Overdue)];

/// B is disconnected while A's call is on its way.
fn callee_leaves_during_the_call(call: Redirect, wait: Wait, shortcut: Shortcut) -> Result<Item, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(move |bus| _ = bus.send(A, B, Call, call));
    daemon.serve(|daemon| daemon.disconnect(B, wait))?;
    daemon.receive(A)?;
    daemon.flush()?;
    the_answer(&daemon)
}

#[test]
fn a_call_to_a_callee_that_is_leaving_gets_one_error() {
    for (call, wait) in DEPARTURES {
        let outcomes = explore(move || callee_leaves_during_the_call(call, wait, Shortcut::None));
        assert_eq!(outcomes, Ok(vec![Error]), "the call {call:?}, the wait {wait:?}");
    }
}

#[test]
fn a_call_is_forgotten_if_its_callee_is_not_idle_when_it_leaves() {
    let outcome = explore(|| callee_leaves_during_the_call(Lands, Wait::Idle, Shortcut::NoWaitForIdle));
    assert_eq!(outcome, Err(Violation::NoAnswer));
}

#[test]
fn a_call_in_doubt_gets_two_errors_if_the_first_pass_fails_it() {
    let outcome =
        explore(|| callee_leaves_during_the_call(Fails, Wait::Overdue, Shortcut::SkipInNeitherPass));
    assert_eq!(outcome, Err(Violation::TwoAnswers));
}

/// B has A's call, and is disconnected while A sends it something else.
fn callee_leaves_during_a_signal(
    signal: Redirect,
    wait: Wait,
    shortcut: Shortcut,
) -> Result<Item, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    assert!(daemon.bus.send(A, B, Call, Lands));
    daemon.start_client(move |bus| _ = bus.send(A, B, Signal(0), signal));
    daemon.serve(|daemon| daemon.disconnect(B, wait))?;
    daemon.receive(A)?;
    daemon.flush()?;
    the_answer(&daemon)
}

#[test]
fn a_call_gets_one_error_whatever_else_its_caller_is_sending() {
    for (signal, wait) in DEPARTURES {
        let outcomes = explore(move || callee_leaves_during_a_signal(signal, wait, Shortcut::None));
        assert_eq!(outcomes, Ok(vec![Error]), "the signal {signal:?}, the wait {wait:?}");
    }
}

/// A caller that is preempted between its flight word and its mark lets the callee pass for idle.
#[test]
fn a_call_is_forgotten_if_both_passes_skip_its_caller() {
    let outcome = explore(|| callee_leaves_during_a_signal(Lands, Wait::Idle, Shortcut::SkipInBothPasses));
    assert_eq!(outcome, Err(Violation::NoAnswer));
}

/// B is disconnected while its reply is on its way.
fn callee_leaves_during_the_reply(
    reply: Redirect,
    wait: Wait,
    shortcut: Shortcut,
) -> Result<Item, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    assert!(daemon.bus.send(A, B, Call, Lands));
    daemon.start_client(move |bus| _ = bus.send(B, A, Reply, reply));
    daemon.serve(|daemon| {
        daemon.receive(B)?;
        daemon.disconnect(B, wait)?;
        daemon.flush()
    })?;
    the_answer(&daemon)
}

#[test]
fn a_callee_that_leaves_while_it_replies_gives_the_reply_or_one_error() {
    for (reply, wait) in DEPARTURES {
        let outcomes = explore(move || callee_leaves_during_the_reply(reply, wait, Shortcut::None));
        assert_eq!(outcomes, Ok(vec![Reply, Error]), "the reply {reply:?}, the wait {wait:?}");
    }
}

#[test]
fn a_lost_reply_goes_unanswered_if_its_sender_is_not_idle_when_it_leaves() {
    let outcome = explore(|| callee_leaves_during_the_reply(Fails, Wait::Idle, Shortcut::NoWaitForIdle));
    assert_eq!(outcome, Err(Violation::NoAnswer));
}

#[test]
fn aborting_a_flight_that_has_not_failed_breaks_the_count_of_answers_or_marks() {
    for shortcut in [Shortcut::AbortWithoutQuiet, Shortcut::AbortWithoutSecondLook] {
        let outcome = explore(move || callee_leaves_during_the_reply(Lands, Wait::Idle, shortcut));
        let broken = matches!(outcome, Err(Violation::TwoAnswers | Violation::Leftover | Violation::Stuck));
        assert!(broken, "{shortcut:?}: {outcome:?}");
    }
}
