//! A lane that is used again: nothing from or for its last tenant touches the next.

use crate::bus::Item::{Call, NextTenant, Signal};
use crate::bus::Redirect::Lands;
use crate::bus::{A, B};
use crate::daemon::{Daemon, Shortcut, Wait};
use crate::explore::{Violation, explore};

/// A's socket makes a call while A is replaced, by a peer whose turn is the same. Returns whether it arrived.
fn evicted_socket_calls(shortcut: Shortcut) -> Result<bool, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(|bus| _ = bus.offer(A, B, Call, Lands));
    daemon.serve(|daemon| daemon.disconnect(A, Wait::Idle).map(|()| daemon.replace_tenant(A)))?;
    Violation::ReachedNextTenant.unless(daemon.cell(A).pending().next().is_none())?;
    daemon.check_rest()?;
    Ok(daemon.received(B) == [Call])
}

#[test]
fn an_evicted_socket_cannot_act_on_the_lanes_next_tenant() {
    assert_eq!(explore(|| evicted_socket_calls(Shortcut::None)), Ok(vec![false, true]));
}

#[test]
fn without_eviction_the_next_tenant_would_get_the_reply_to_an_old_sockets_call() {
    assert_eq!(explore(|| evicted_socket_calls(Shortcut::NoEviction)), Err(Violation::ReachedNextTenant));
}

/// A sends B a signal while B is replaced. Returns whether it arrived.
fn recipient_is_replaced(shortcut: Shortcut) -> Result<bool, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(|bus| _ = bus.offer(A, B, Signal(0), Lands));
    daemon.serve(|daemon| daemon.disconnect(B, Wait::Idle).map(|()| daemon.replace_tenant(B)))?;
    let received = daemon.received(B);
    Violation::ReachedNextTenant.unless(received.last() == Some(&NextTenant))?;
    daemon.check_rest()?;
    Ok(received.len() == 2)
}

#[test]
fn a_message_for_a_peer_that_left_never_reaches_the_lanes_next_tenant() {
    assert_eq!(explore(|| recipient_is_replaced(Shortcut::None)), Ok(vec![false, true]));
}

#[test]
fn the_next_tenant_gets_the_last_ones_message_without_the_generation_or_the_wait() {
    for shortcut in [Shortcut::NoGeneration, Shortcut::NoWaitForIdle] {
        let outcome = explore(move || recipient_is_replaced(shortcut));
        assert_eq!(outcome, Err(Violation::ReachedNextTenant), "{shortcut:?}");
    }
}
