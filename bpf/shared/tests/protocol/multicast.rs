//! Multicasts: all recipients get one or none does, in one order, and before anything that it causes.

use crate::bus::Item::{self, Signal};
use crate::bus::Redirect::Lands;
use crate::bus::{A, B, Bus, C, MESSAGE_LEN, SUBSCRIBERS};
use crate::daemon::{Daemon, Shortcut, Wait};
use crate::explore::{Violation, explore, explore_within};
use busway_shared::lane::Token;

const CAUSE: Item = Signal(1);
const OTHER: Item = Signal(2);

/// As the number of redirects that succeed.
const ALL: usize = usize::MAX;

/// Broadcasts as the library does.
fn send(bus: &Bus, from: usize, item: Item, landing: usize) {
    if bus.broadcast((from, &bus.token), &[B, C], item, landing).is_err() {
        bus.write_to_daemon(from, SUBSCRIBERS, item);
    }
}

/// What both subscribers have, if that is the same.
fn common(daemon: &Daemon) -> Result<Vec<Item>, Violation> {
    daemon.check_rest()?;
    Violation::Reordered.unless(daemon.received(B) == daemon.received(C)).map(|()| daemon.received(B))
}

/// A and B each offer a broadcast, and serve the recipients in opposite orders.
fn two_multicasts(is_token_shared: bool) -> Result<Vec<Item>, Violation> {
    let mut daemon = Daemon::new(8, Shortcut::None);
    for (from, to, item) in [(A, [B, C], CAUSE), (B, [C, B], OTHER)] {
        daemon.start_client(move |bus| {
            let own = Token::default();
            _ = bus.broadcast((from, if is_token_shared { &bus.token } else { &own }), &to, item, ALL);
        });
    }
    daemon.join_clients();
    common(&daemon)
}

#[test]
fn two_multicasts_reach_their_recipients_in_one_order_because_of_the_token() {
    let outcomes = vec![vec![CAUSE], vec![CAUSE, OTHER], vec![OTHER], vec![OTHER, CAUSE]];
    assert_eq!(explore(|| two_multicasts(true)), Ok(outcomes));
    assert_eq!(explore(|| two_multicasts(false)), Err(Violation::Reordered));
}

fn beside_the_daemons_broadcast(shortcut: Shortcut) -> Result<Vec<Item>, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(|bus| _ = bus.broadcast((A, &bus.token), &[C, B], CAUSE, ALL));
    daemon.serve(|daemon| daemon.broadcast(OTHER).and_then(|()| daemon.flush()))?;
    common(&daemon)
}

#[test]
fn a_multicast_and_the_daemons_broadcast_have_one_order() {
    let outcomes = vec![vec![CAUSE, OTHER], vec![OTHER], vec![OTHER, CAUSE]];
    assert_eq!(explore(|| beside_the_daemons_broadcast(Shortcut::None)), Ok(outcomes));
    for shortcut in [Shortcut::HoldOneByOne, Shortcut::NoWaitForMarks] {
        let outcome = explore(move || beside_the_daemons_broadcast(shortcut));
        assert_eq!(outcome, Err(Violation::Reordered), "{shortcut:?}");
    }
}

/// B tells C as soon as it has what A sends with `cause`. Returns how many messages C got.
fn reaction(shortcut: Shortcut, cause: fn(&Bus)) -> Result<usize, Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(cause);
    daemon.start_client(|bus| {
        if bus.lanes[B].socket.items().contains(&CAUSE) {
            bus.send(B, C, OTHER, Lands);
        }
    });
    daemon.serve(|daemon| daemon.receive(B))?;
    daemon.receive(B).and_then(|()| daemon.receive(A)).and_then(|()| daemon.flush())?;
    daemon.check_rest()?;
    Violation::Overtaken.unless(daemon.received(C).first() == Some(&CAUSE))?;
    Ok(daemon.received(C).len())
}

#[test]
fn a_reaction_never_overtakes_a_multicast_but_would_a_row_of_single_flights() {
    assert_eq!(
        explore_within(2, || reaction(Shortcut::None, |bus| send(bus, A, CAUSE, ALL))),
        Ok(vec![1, 2])
    );
    let one_by_one = |bus: &Bus| [B, C].into_iter().for_each(|to| _ = bus.send(A, to, CAUSE, Lands));
    assert_eq!(explore_within(2, move || reaction(Shortcut::None, one_by_one)), Err(Violation::Overtaken));
}

#[test]
fn nor_does_it_overtake_what_the_daemon_finishes() {
    let half_way = |bus: &Bus| send(bus, A, CAUSE, 1);
    assert_eq!(explore_within(2, move || reaction(Shortcut::None, half_way)), Ok(vec![1, 2]));
    assert_eq!(
        explore_within(2, move || reaction(Shortcut::RepairLast, half_way)),
        Err(Violation::Overtaken)
    );
}

/// C has a full window, and reads nothing. Returns what B has of a multicast and of a signal to it alone.
fn beside_a_slow_recipient() -> Result<Vec<Item>, Violation> {
    let mut daemon = Daemon::new(2, Shortcut::None);
    daemon.cell(C).charge(2, 2 * MESSAGE_LEN);
    (0..2).for_each(|_| daemon.bus.lanes[C].socket.push(Signal(0)));
    daemon.start_client(|bus| send(bus, A, CAUSE, ALL));
    daemon.start_client(|bus| _ = bus.send(C, B, OTHER, Lands));
    daemon.join_clients();
    Violation::Overfull.unless(daemon.received(C).len() == 2)?;
    daemon.check_rest()?;
    daemon.receive(A).and_then(|()| daemon.receive(C)).and_then(|()| daemon.flush())?;
    Ok(daemon.received(B))
}

#[test]
fn a_recipient_with_a_full_window_keeps_nothing_from_the_others() {
    assert_eq!(explore(beside_a_slow_recipient), Ok(vec![vec![CAUSE, OTHER], vec![OTHER, CAUSE]]));
}

#[test]
fn a_sender_that_is_evicted_in_its_multicast_leaves_the_token_free() {
    let race = || {
        let mut daemon = Daemon::new(8, Shortcut::None);
        daemon.start_client(|bus| _ = bus.broadcast((A, &bus.token), &[B, C], CAUSE, ALL));
        daemon.serve(|daemon| daemon.disconnect(A, Wait::Idle))?;
        common(&daemon)
    };
    assert_eq!(explore(race), Ok(vec![vec![], vec![CAUSE]]));
}

/// What becomes of a sender whose multicast has failed.
#[derive(Clone, Copy, Debug)]
enum Sequel {
    Resends,
    IsKilled,
    /// Its unix socket is full, so its program writes the message once more.
    OffersAgain,
}

fn failure(landing: usize, sequel: Sequel, shortcut: Shortcut) -> Result<(), Violation> {
    let mut daemon = Daemon::new(8, shortcut);
    daemon.start_client(move |bus| match sequel {
        Sequel::Resends => send(bus, A, CAUSE, landing),
        Sequel::IsKilled => _ = bus.broadcast((A, &bus.token), &[B, C], CAUSE, landing),
        Sequel::OffersAgain => {
            _ = bus.broadcast((A, &bus.token), &[B, C], CAUSE, landing);
            send(bus, A, CAUSE, ALL);
        }
    });
    // As after the deadline of a hold, at any moment.
    daemon.serve(|daemon| {
        daemon.settle(A);
        daemon.flush()
    })?;
    daemon.receive(A).and_then(|()| daemon.disconnect(A, Wait::Idle)).and_then(|()| daemon.flush())?;
    Violation::NotOnceEach.unless([B, C].map(|lane| daemon.received(lane)) == [[CAUSE]; 2])?;
    daemon.check_rest()
}

#[test]
fn a_multicast_that_fails_anywhere_reaches_each_recipient_once_whatever_its_sender_does() {
    for sequel in [Sequel::Resends, Sequel::IsKilled, Sequel::OffersAgain] {
        for landing in [0, 1] {
            assert_eq!(explore(move || failure(landing, sequel, Shortcut::None)), Ok(vec![()]), "{sequel:?}");
        }
    }
}

#[test]
fn it_is_lost_or_doubled_if_the_repair_leaves_out_a_step() {
    for (sequel, shortcut) in [
        (Sequel::IsKilled, Shortcut::NoRepair),
        (Sequel::Resends, Shortcut::KeepRepeat),
        (Sequel::OffersAgain, Shortcut::TurnAfterRepair),
    ] {
        assert_eq!(
            explore(move || failure(1, sequel, shortcut)),
            Err(Violation::NotOnceEach),
            "{shortcut:?}"
        );
    }
}
