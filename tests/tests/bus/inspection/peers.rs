//! ListPeers and ListCalls.

use std::time::Duration;

use busway_tests::*;
use rustix::time::{ClockId, clock_gettime};

use super::{become_monitor, get, inspect, lane_reason, lanes, list, over_tcp, with_tcp};
use crate::activation::{start_service, with_services};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        lanes(),
        [a_peer_shows_its_names_queue_and_limits, calls_of_both_lanes_wait_with_their_members_and_ages]
    );
    add!(suite, Target::INLINE, [declines_are_counted_for_their_sender_and_not_for_the_lanes_next_tenant]);
    suite.full_only(|suite| {
        add!(suite, Target::BUSD, [a_call_that_waits_for_its_service_is_listed]);
        add!(suite, Target::DAEMON, [without_acceleration_that_is_every_peers_reason]);
        add!(
            suite,
            Target::INLINE,
            [a_peer_off_the_lane_has_its_true_reason, a_peer_past_the_budget_of_lanes_says_so]
        );
    });
}

fn peer(bus: &Bus, client: &Client) -> Value {
    list(bus, "ListPeers", &client.name()).remove(0)
}

fn usage(peer: &Value, limit: &str) -> [u64; 2] {
    [0, 1].map(|field| get(get(peer, "Limits"), limit).items()[field].number())
}

fn a_peer_shows_its_names_queue_and_limits(bus: &Bus) {
    let [mut slow, mut sender] = bus.clients();
    bus.reconfigure(&(limit("max_names_per_connection", 7) + &limit("max_incoming_bytes", 50_000_000)));
    sender.own("com.example.Taken");
    slow.own("com.example.Slow");
    slow.request_name("com.example.Taken", 0);
    (0..2).for_each(|_| slow.add_match("member='Never'"));
    slow.send(Message::call(&sender.name(), "Unanswered"));
    sender.recv();
    // More than a window, or a unix socket, holds.
    (0..200)
        .for_each(|_| _ = sender.send(Message::signal("Bulk").to(&slow.name()).arg(Value::pattern(30_000))));
    sender.sync();

    let shown = list(bus, "ListPeers", "com.example.Slow").remove(0);
    assert_eq!(get(&shown, "UniqueName").text(), slow.name());
    assert_eq!(get(&shown, "Names").texts(), ["com.example.Slow"]);
    assert_eq!(get(&shown, "QueuedNames").texts(), ["com.example.Taken"]);
    let ids = [std::process::id(), rustix::process::geteuid().as_raw()].map(u64::from);
    assert_eq!(["ProcessID", "UnixUserID"].map(|key| get(&shown, key).number()), ids);
    assert_eq!(usage(&shown, "max_names_per_connection"), [3, 7]);
    assert_eq!(usage(&shown, "max_match_rules_per_connection"), [2, 50_000]);
    assert_eq!(usage(&shown, "max_replies_per_connection"), [1, 50_000]);
    let [messages, bytes] = ["QueuedMessages", "QueuedBytes"].map(|key| get(&shown, key).number());
    assert!(messages > 0 && (30_000 * messages..30_300 * (messages + 1)).contains(&bytes), "{shown:?}");
    assert_eq!(usage(&shown, "max_outgoing_bytes"), [bytes, 1_000_000_000]);
    let [owed, most] = usage(&peer(bus, &sender), "max_incoming_bytes");
    assert!(owed > 0 && most == 50_000_000);
    assert!(!bus.target().is_accelerated() || usage(&shown, "window")[0] > 0, "{shown:?}");

    assert_eq!(slow.received_from(&mut sender).len(), 200);
    let shown = peer(bus, &slow);
    assert_eq!(get(&shown, "QueuedMessages").number(), 0);
    assert!(!bus.target().is_accelerated() || usage(&shown, "window")[0] == 0, "{shown:?}");
    assert_eq!(list(bus, "ListPeers", "").len(), 3);
    assert_eq!(
        bus.ask(inspect("ListPeers").arg("com.example.Nobody").arg("")).error_name(),
        "NameHasNoOwner"
    );
}

fn declines_are_counted_for_their_sender_and_not_for_the_lanes_next_tenant(bus: &Bus) {
    let [mut sender, mut other] = bus.clients();
    let counts = |client: &Client| {
        let shown = peer(bus, client);
        let declines = get(&shown, "Declines").entries().filter(|(_, count)| count.number() > 0);
        let declines = declines.map(|(reason, count)| (reason.to_owned(), count.number())).collect();
        (get(&shown, "KernelMessages").number(), declines)
    };
    let traffic = bus.measure(|| {
        bus.expect_declined("self", || {
            sender.send(Message::signal("Own").to(&sender.name()));
            sender.recv();
        });
        bus.expect_carried(1, || {
            sender.send(Message::signal("Theirs").to(&other.name()));
            other.recv();
        });
    });
    assert_eq!(counts(&sender), (traffic.kernel, traffic.declines));
    assert_eq!(counts(&other), (0, [].into()));

    let cells = crate::cells::Cells::of(bus);
    let (lane, mut heirs) = (cells.lane(&sender), Vec::new());
    bus.disconnect(sender);
    eventually("the lane is given out again", || {
        heirs.push(bus.client());
        cells.lane(&heirs[heirs.len() - 1]) == lane
    });
    assert_eq!(counts(&heirs[heirs.len() - 1]), (0, [].into()));
}

fn without_acceleration_that_is_every_peers_reason(bus: &Bus) {
    let client = bus.client();
    assert_eq!(lane_reason(bus, &client.name()), "off");
    assert!(get(&peer(bus, &client), "Why").text().contains("--accel=off"));
}

/// Connects as the library does when it is turned away.
fn ask_for_a_lane_in_vain(bus: &Bus) -> Client {
    assert!(!Hand::is_granted(bus.address()));
    bus.client_via(Via::Unix)
}

fn a_peer_off_the_lane_has_its_true_reason(target: Target) {
    let mut setup = with_tcp(target);
    let hidden = format!("unix:abstract={}/hidden", setup.dir().display());
    setup.listen.insert(0, hidden.clone());
    let bus = setup.start();
    let reason = |client: &Client| lane_reason(&bus, &client.name());
    assert_eq!(reason(&bus.client()), "");
    assert_eq!(reason(&bus.client_via(Via::Unix)), "library");
    assert_eq!(reason(&Client::connect(&hidden, Via::Unix)), "abstract");
    assert_eq!(reason(&over_tcp(&bus)), "tcp");

    // It takes the socket, and then connects the ordinary way all the same.
    assert!(Hand::is_granted(bus.address()));
    assert_eq!(reason(&bus.client_via(Via::Unix)), "hand-over");

    let mut monitor = bus.client();
    become_monitor(&mut monitor, &["member='Never'"]);
    assert_eq!(reason(&monitor), "monitor");

    let regular = User { uid: 4000, ..User::named("daemon") };
    assert_eq!(reason(&regular.act(|| ask_for_a_lane_in_vain(&bus))), "user");
    assert_eq!(reason(&regular.act(|| bus.client_via(Via::Unix))), "library");
}

fn a_peer_past_the_budget_of_lanes_says_so(target: Target) {
    let bus = crate::denial::start_with_descriptors(Setup::new(target), 1000);
    let inline: Vec<_> = (0..300).map(|_| bus.client()).collect();
    assert_eq!(lane_reason(&bus, &ask_for_a_lane_in_vain(&bus).name()), "budget");
    assert_eq!(lane_reason(&bus, &inline[299].name()), "");
}

/// The calls that wait, the oldest first: each one's ends, serial, member and lane, and its age.
fn calls(bus: &Bus) -> Vec<(String, Duration)> {
    let describe = |row: &Value| {
        let [caller, callee, serial, age, member, lane] = row.items() else { panic!("{row:?}") };
        let [caller, callee, member, lane] = [caller, callee, member, lane].map(Value::text);
        (
            format!("{caller} {callee} {} {member} {lane}", serial.number()),
            Duration::from_micros(age.number()),
        )
    };
    let mut calls: Vec<_> = list(bus, "ListCalls", "").iter().map(describe).collect();
    calls.sort_by_key(|(_, age)| std::cmp::Reverse(*age));
    calls
}

/// The clock of the bus's ages. On a busy host it lags behind any other, by any amount.
fn coarse_time() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap()
}

fn calls_of_both_lanes_wait_with_their_members_and_ages(bus: &Bus) {
    /// The router rounds a call's time down by less than this.
    const ROUNDING: Duration = Duration::from_millis(2);
    let [mut one, mut other] = bus.clients();
    let mut plain = bus.client_via(Via::Unix);
    let (mut expected, mut times) = (Vec::new(), Vec::new());
    let mut call = |caller: &mut Client, callee: &mut Client, member: &str, shown: &str| {
        let (mut received, before) = (None, coarse_time());
        let traffic = bus.measure(|| {
            caller.send(Message::call(&callee.name(), member));
            received = Some(callee.recv());
        });
        let (call, lane) = (received.unwrap(), if traffic.kernel == 1 { "inline" } else { "daemon" });
        expected.push(format!("{} {} {} {shown} {lane}", caller.name(), callee.name(), call.serial));
        let after = coarse_time();
        times.push((before, after));
        eventually("the clock has ticked", || coarse_time() > after + ROUNDING);
        call
    };
    let (long, cut) = ("M".repeat(32), "M".repeat(31) + "...");
    let first = call(&mut one, &mut other, "First", "First");
    call(&mut other, &mut one, &long, &cut);
    call(&mut plain, &mut one, &long, &cut);
    call(&mut plain, &mut other, &long[1..], &long[1..]);
    one.send(Message::call(&other.name(), "Oneway").flags(flag::NO_REPLY_EXPECTED));
    other.recv();

    let asked = coarse_time();
    let (listed, ages): (Vec<_>, Vec<_>) = calls(bus).into_iter().unzip();
    let answered = coarse_time();
    assert_eq!(listed, expected);
    assert_eq!(listed[..2].iter().any(|call| call.ends_with("inline")), bus.target() == Target::Inline);
    for (&age, (before, after)) in ages.iter().zip(times) {
        assert!(after + age + ROUNDING >= asked && before + age <= answered + ROUNDING, "{ages:?}");
    }

    other.send(first.reply());
    one.recv();
    bus.disconnect(plain);
    other.sync();
    assert_eq!(calls(bus).into_iter().map(|(call, _)| call).collect::<Vec<_>>(), expected[1..2]);
}

fn a_call_that_waits_for_its_service_is_listed(target: Target) {
    const NAME: &str = "com.example.Late";
    let bus = with_services(target, &[(NAME, "Exec=/bin/true")]).start();
    let [mut caller, mut service] = bus.clients();
    let serials = [Message::call(NAME, "Early"), start_service(NAME)].map(|call| caller.send(call));
    caller.sync();
    let listed = || calls(&bus).into_iter().map(|(call, _)| call).collect::<Vec<_>>();
    let line = |callee: &str, serial, rest| format!("{} {callee} {serial} {rest}", caller.name());
    let waiting =
        [line(NAME, serials[0], "Early activation"), line(NAME, serials[1], "StartServiceByName activation")];
    assert_eq!(listed(), waiting);
    service.request_name(NAME, 0);
    assert_eq!(listed(), [line(&service.name(), serials[0], "Early daemon")]);
}
