//! Slow readers hurt only themselves, and what a client used is given back.

use std::collections::BTreeSet;

use busway_tests::*;
use rustix::process::Signal;

use crate::descriptors::file_with;
use crate::flights::descriptors_at_rest;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            a_slow_reader_loses_nothing_and_delays_nobody,
            a_slow_listener_delays_no_other_listener,
            the_backlog_of_a_client_that_never_reads_is_bounded,
            descriptors_are_given_back_when_clients_leave,
            a_disconnected_client_that_is_slow_to_look_still_finds_its_last_message,
            clients_read_their_backlog_and_then_the_end_when_the_bus_is_killed,
        ]
    );
    add!(
        suite,
        Target::INLINE,
        [the_kernel_queues_no_more_than_a_window, lanes_are_given_back_when_clients_leave]
    );
}

fn flood(sender: &mut Client, signal: &Message, count: usize) -> Vec<u32> {
    (0..count).map(|_| sender.send(signal.clone())).collect()
}

#[track_caller]
fn assert_receives(recipient: &mut Client, serials: &[u32]) {
    for &serial in serials {
        assert_eq!(recipient.recv().serial, serial);
    }
}

fn a_slow_reader_loses_nothing_and_delays_nobody(bus: &Bus) {
    let [mut sender, mut other, mut slow] = bus.clients();
    let signal = Message::signal("Flood").to(&slow.name()).arg(Value::pattern(2000));
    let mut serials = flood(&mut sender, &signal, scaled(3000, 300));
    sender.sync();
    bus.expect_carried(2, || sender.round_trip(&mut other));
    // More arrives while the backlog drains.
    for _ in 0..scaled(30, 3) {
        assert_receives(&mut slow, &serials.drain(..50).collect::<Vec<_>>());
        serials.extend(flood(&mut sender, &signal, 10));
    }
    assert_receives(&mut slow, &serials);
    sender.sync();
    bus.expect_carried(2, || sender.round_trip(&mut slow));
}

fn a_slow_listener_delays_no_other_listener(bus: &Bus) {
    let [mut slow, mut quick, mut sender] = bus.clients();
    slow.add_match("member='Flood'");
    quick.add_match("member='Flood'");
    let serials = flood(&mut sender, &Message::signal("Flood").arg(Value::pattern(4000)), scaled(2000, 300));
    assert_receives(&mut quick, &serials);
    bus.expect_carried(2, || sender.round_trip(&mut quick));
    assert_receives(&mut slow, &serials);
}

fn the_backlog_of_a_client_that_never_reads_is_bounded(target: Target) {
    heavy_if(target == Target::Mixed);
    let bus = Setup::new(target).limit("max_outgoing_bytes", 1 << 20).start();
    let [mut deaf, mut other, mut caller] = bus.clients();
    // 12 MB: more than the limit, a socket's buffer and a window together.
    let serials = flood(&mut caller, &Message::call(&deaf.name(), "Flood").arg(Value::pattern(30_000)), 400);
    let errors = caller.drain();
    assert!(errors.iter().all(|error| error.error_name() == "LimitsExceeded"), "{errors:?}");
    let refused: BTreeSet<_> = errors.iter().filter_map(Message::answers).collect();
    assert!((200..370).contains(&refused.len()), "{} calls were refused", refused.len());
    caller.round_trip(&mut other);

    let accepted: Vec<_> = serials.into_iter().filter(|serial| !refused.contains(serial)).collect();
    assert_receives(&mut deaf, &accepted);
    assert!(deaf.drain().is_empty());
    other.round_trip(&mut deaf);
}

fn the_kernel_queues_no_more_than_a_window(bus: &Bus) {
    let [mut slow, mut sender] = bus.clients();
    for len in [10, 30_000] {
        let signal = Message::signal("Flood").to(&slow.name()).arg(Value::pattern(len));
        bus.expect_declined("window", || {
            let mut serials = Vec::new();
            let traffic = bus.measure(|| serials = flood(&mut sender, &signal, 200));
            assert!(traffic.kernel <= 128, "{traffic:?}");
            assert_receives(&mut slow, &serials);
            sender.sync();
        });
    }
}

/// Leaves the bus in one of several states.
fn visit(bus: &Bus, resident: &mut Client, round: usize) {
    if round.is_multiple_of(5) {
        return drop(Link::connect(bus.address(), bus.next_via()));
    }
    let mut visitor = bus.client();
    match round % 5 {
        1 => visitor.round_trip(resident),
        2 => drop(resident.send(Message::signal("Unread").to(&visitor.name()).fd(file_with("")))),
        3 => drop(flood(
            resident,
            &Message::signal("Unread").to(&visitor.name()).arg(Value::pattern(9000)),
            150,
        )),
        _ => {
            let unfinished = visitor.number(Message::signal("Cut").fd(file_with("")));
            visitor.link().write(&unfinished.encode()[..30], &unfinished.fds).unwrap();
        }
    }
    resident.sync();
}

fn descriptors_are_given_back_when_clients_leave(bus: &Bus) {
    let mut resident = bus.client();
    let is_stocked = bus.target().is_accelerated();
    let before = if is_stocked { descriptors_at_rest(bus) } else { descriptors_of(bus.pid()).len() };
    (0..scaled(100, 10)).for_each(|round| visit(bus, &mut resident, round));
    eventually("the bus has as few descriptors as before", || descriptors_of(bus.pid()).len() <= before);
}

fn lanes_are_given_back_when_clients_leave(bus: &Bus) {
    let mut resident = bus.client();
    (0..10).for_each(|round| visit(bus, &mut resident, round));
    for _ in 0..scaled(busway_shared::lane::LANES + 100, 20) {
        Link::connect(bus.address(), Via::Lane).authenticate(false);
    }
    eventually("only the resident has a lane", || bus.status().inline_peers == 1);
    let mut newcomer = bus.client();
    bus.expect_carried(2, || newcomer.round_trip(&mut resident));
}

fn a_disconnected_client_that_is_slow_to_look_still_finds_its_last_message(bus: &Bus) {
    let read_it = crate::reexec::scenes::departure(bus);
    // A machine that swaps can keep a client from running for so long.
    std::thread::sleep(std::time::Duration::from_secs(6));
    read_it();
}

fn clients_read_their_backlog_and_then_the_end_when_the_bus_is_killed(target: Target) {
    heavy_if(target == Target::Mixed);
    let bus = Bus::start(target);
    let [mut reader, mut idle, mut sender] = bus.clients();
    let serial = sender.send(Message::signal("Backlog").to(&reader.name()));
    eventually("the signal is in the reader's socket", || reader.has_input());
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| idle.until_closed());
        bus.stop(Signal::KILL);
        assert!(waiting.join().unwrap().is_empty());
    });
    assert_eq!(reader.until_closed().iter().map(|signal| signal.serial).collect::<Vec<_>>(), [serial]);
    assert!(sender.until_closed().is_empty());
}
