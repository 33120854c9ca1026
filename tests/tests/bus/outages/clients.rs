//! Clients that are killed or stopped at their work. Each is a process of this executable.

use std::process::Command;

use busway_tests::*;
use rustix::process::Signal;

use crate::denial::Bystanders;

/// What the process is to do, and on which lane: `broadcast unix`, or `echo lane`.
pub const ROLE: &str = "BUSWAY_TEST_OUTAGE";

/// How many whole signals a broadcaster sends.
const TICKS: u32 = 600;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_sender_killed_in_a_broadcast_leaves_all_listeners_the_same_whole_signals]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [a_stopped_sender_holds_up_no_listener, a_stopped_reader_holds_up_no_sender]
        );
    });
}

/// Now and then too long for the lane, and for one write.
fn tick(number: u32) -> Message {
    let len = if number % 50 == 49 { 300_000 } else { 100 };
    Message::signal("Tick").arg(number).arg(Value::pattern(len))
}

pub fn play(role: &str) -> ! {
    let via = if role.ends_with("lane") { Via::Lane } else { Via::Unix };
    let mut client = Client::connect(&std::env::var("DBUS_SESSION_BUS_ADDRESS").unwrap(), via);
    println!("{}", client.name());
    if role.starts_with("broadcast") {
        assert_eq!(client.recv().member(), "Go");
        for number in 0..TICKS {
            client.send(tick(number));
        }
        // However late the test's signal comes, it finds a broadcast under way.
        let last = client.number(tick(TICKS)).encode();
        client.link().write(&last[..100], &[]).unwrap();
    }
    loop {
        client.echo();
    }
}

fn start(bus: &Bus, role: &str) -> (Process, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let role = format!("{role} {}", if bus.next_via() == Via::Lane { "lane" } else { "unix" });
    let mut process = Process::spawn(command.env(ROLE, role).env("DBUS_SESSION_BUS_ADDRESS", bus.address()));
    let name = process.line();
    (process, name)
}

fn stop(process: &mut Process) {
    process.signal(Signal::STOP);
    eventually("the process has stopped", || status_of(process.id()).contains("State:\tT"));
}

/// Returns once the first signal has reached the first listener.
fn start_broadcasting(bus: &Bus, listeners: &mut [Client]) -> Process {
    let (process, name) = start(bus, "broadcast");
    for listener in &mut *listeners {
        listener.add_match("member='Tick'");
        listener.add_match(&format!("member='NameOwnerChanged',arg0='{name}'"));
    }
    listeners[0].send(Message::signal("Go").to(&name));
    eventually("the broadcasts have begun", || listeners[0].has_input());
    process
}

/// How many signals come before the news of their sender's end. They must be whole, and have no gap.
#[track_caller]
fn ticks_until_the_end(listener: &mut Client) -> usize {
    let ticks = std::iter::repeat_with(|| listener.recv()).take_while(|one| one.member() == "Tick");
    (0..).zip(ticks).map(|(number, signal)| assert!(signal.args == tick(number).args, "at {number}")).count()
}

fn a_sender_killed_in_a_broadcast_leaves_all_listeners_the_same_whole_signals(bus: &Bus) {
    let mut bystanders = Bystanders::new(bus);
    for count in [1, 3].repeat(scaled(3, 1)) {
        let mut listeners: Vec<_> = (0..count).map(|_| bus.client()).collect();
        start_broadcasting(bus, &mut listeners).signal(Signal::KILL);
        let counts: Vec<_> = listeners.iter_mut().map(ticks_until_the_end).collect();
        assert!(counts[0] > 0 && counts.iter().all(|&count| count == counts[0]), "{counts:?}");
        for listener in &mut listeners {
            assert!(listener.drain().is_empty());
            bus.expect_carried(2, || bystanders.caller.round_trip(listener));
        }
        bystanders.assert_served();
    }
}

fn a_stopped_sender_holds_up_no_listener(bus: &Bus) {
    let (mut bystanders, mut listener) = (Bystanders::new(bus), [bus.client()]);
    let mut sender = start_broadcasting(bus, &mut listener);
    let [mut listener] = listener;
    stop(&mut sender);
    let serial = listener.send(Message::call(&bystanders.callee.name(), "Echo"));
    bystanders.callee.echo();
    assert_eq!(listener.answer(serial).kind, kind::RETURN);
    bystanders.caller.round_trip(&mut bystanders.callee);

    sender.signal(Signal::CONT);
    (0..TICKS).for_each(|number| assert!(listener.recv().args == tick(number).args, "at {number}"));
    drop(sender);
    assert_eq!(listener.recv().member(), "NameOwnerChanged");
    bystanders.assert_served();
}

fn a_stopped_reader_holds_up_no_sender(bus: &Bus) {
    let (mut bystanders, (mut reader, name)) = (Bystanders::new(bus), start(bus, "echo"));
    stop(&mut reader);
    let call = Message::call(&name, "Echo").arg(Value::pattern(10_000));
    let serials: Vec<_> = (0..300).map(|_| bystanders.callee.send(call.clone())).collect();
    assert!(bystanders.callee.drain().is_empty());
    bystanders.assert_served();

    reader.signal(Signal::CONT);
    for serial in serials {
        let reply = bystanders.callee.recv();
        assert!(reply.answers() == Some(serial) && reply.args == call.args, "at {serial}");
    }
}
