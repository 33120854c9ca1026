//! Feeds: what reaches a subscriber, in what order, and what it is told of the rest.

use busway_tests::*;
use rustix::event::{Timespec, epoll};
use rustix::process::{Pid, Signal, kill_process};

use crate::descriptors::file_with;
use crate::feed_reader::{Datagram, Feed, gains, totals};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            a_read_gives_one_whole_signal_with_its_true_sender,
            a_subscriber_whose_rules_do_not_match_is_not_woken,
            rules_change_while_it_runs,
            a_sender_rule_follows_the_name_from_owner_to_owner,
            the_drivers_own_broadcasts_reach_it,
            all_feeds_see_one_order,
            one_that_falls_behind_is_told_how_much_and_nobody_else_notices,
            a_feed_that_ends_while_behind_is_told_the_rest,
            a_signal_that_no_datagram_can_carry_counts_as_lost,
            signals_from_tcp_peers_reach_it,
        ]
    );
    add!(
        suite,
        Target::INLINE,
        [
            the_bus_sends_each_signal_once,
            only_the_signals_that_a_feed_wants_leave_the_inline_lane,
            feeds_go_on_and_new_ones_open_when_the_helper_is_dead,
        ]
    );
}

pub const ALL: &str = "interface='com.example.Test'";
pub const NOTHING: [&str; 0] = [];

pub fn emit(sender: &mut Client, members: &[&str]) {
    for member in members {
        sender.send(Message::signal(member));
    }
}

fn a_read_gives_one_whole_signal_with_its_true_sender(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    let feed = Feed::open(&mut subscriber, &["arg0='hello'", "arg0='hello',member='Greeting'"]);
    assert_eq!(totals(bus)["filtered"], u64::from(bus.target().is_accelerated()));
    for big_endian in [false, true] {
        let signal =
            Message::signal("Greeting").big_endian(big_endian).arg("hello").arg(Value::pattern(40_000));
        let serial = sender.send(signal.clone().with(field::SENDER, DRIVER).also(200, "unknown"));
        let got = feed.signal();
        assert_eq!((got.sender(), got.serial, &got.args), (&*sender.name(), serial, &signal.args));
        assert_eq!(got.field(200), None);
    }
    assert_eq!(feed.after(&mut sender), NOTHING);
    assert!(subscriber.drain().is_empty());
}

fn the_bus_sends_each_signal_once(bus: &Bus) {
    let [mut sender, mut one, mut other] = bus.clients();
    let open = |client: &mut Client, rule| Vec::from_iter((0..5).map(|_| Feed::open(client, &[rule])));
    let (all, some) = (open(&mut one, ALL), open(&mut other, "member='Some'"));
    let gained = gains(bus, ["published", "sends", "delivered"], || {
        emit(&mut sender, &["Some", "Other"]);
        sender.sync();
    });
    assert_eq!(gained, [2, 2, 15]);
    all.iter().for_each(|feed| assert_eq!(feed.after(&mut sender), ["Some", "Other"]));
    some.iter().for_each(|feed| assert_eq!(feed.after(&mut sender), ["Some"]));
}

/// An edge-triggered epoll records each wake-up of a socket that has something to read.
fn a_subscriber_whose_rules_do_not_match_is_not_woken(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    let picky = Feed::open(&mut subscriber, &["member='Reading',arg0path='/wanted/'"]);
    let greedy = Feed::open(&mut subscriber, &[ALL, "member='Reading'"]);
    let watcher = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(&watcher, &picky.socket, epoll::EventData::new_u64(0), flags).unwrap();
    let mut wakes = |path: &str| {
        sender.send(Message::signal("Reading").arg(path));
        sender.sync();
        assert_eq!(greedy.signal().args, [path.into()]);
        let mut events = Vec::with_capacity(1);
        epoll::wait(&watcher, rustix::buffer::spare_capacity(&mut events), Some(&Timespec::default()))
            .unwrap()
    };
    assert_eq!(["/other", "/wanted/a", "/other", "/wanted", "/wanted/b"].map(&mut wakes), [0, 1, 0, 0, 1]);
}

fn rules_change_while_it_runs(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    let (feed, twin) =
        (Feed::open(&mut subscriber, &["member='A'"]), Feed::open(&mut subscriber, &["member='A'"]));
    let changes: [(&[&str], _); 4] = [
        (&["member='B'", "member='C'"], ""),
        (&["member='A'", "nonsense"], "MatchRuleInvalid"),
        (&[], ""),
        (&[""], ""),
    ];
    for (rules, error) in changes {
        emit(&mut sender, &["A", "B", "C"]);
        sender.sync();
        assert_eq!(feed.set_rules(&mut subscriber, rules), error);
    }
    emit(&mut sender, &["D"]);
    assert_eq!(feed.after(&mut sender), ["A", "B", "C", "B", "C", "D"]);
    assert_eq!(twin.after(&mut sender), ["A"; 4]);
}

fn a_sender_rule_follows_the_name_from_owner_to_owner(bus: &Bus) {
    const NAME: &str = "com.example.Sensor";
    let [mut first, mut second, mut subscriber] = bus.clients();
    let feed = Feed::open(&mut subscriber, &[&format!("sender='{NAME}'")]);
    // With this, every signal passes the first one's filter too.
    let _all = Feed::open(&mut subscriber, &[ALL, &format!("sender='{}'", first.name())]);
    let heard = |first: &mut Client, second: &mut Client| {
        emit(first, &["First"]);
        first.sync();
        emit(second, &["Second"]);
        feed.after(second)
    };
    assert_eq!(heard(&mut first, &mut second), NOTHING);
    first.own(NAME);
    second.request_name(NAME, 0);
    assert_eq!(heard(&mut first, &mut second), ["First"]);
    first.release_name(NAME);
    assert_eq!(heard(&mut first, &mut second), ["Second"]);
    second.release_name(NAME);
    assert_eq!(heard(&mut first, &mut second), NOTHING);
}

fn the_drivers_own_broadcasts_reach_it(bus: &Bus) {
    let [mut owner, mut subscriber] = bus.clients();
    let feed = Feed::open(&mut subscriber, &["sender='org.freedesktop.DBus',arg0namespace='com.example'"]);
    let name = owner.name();
    owner.send(Message::signal("NameOwnerChanged").interface(DRIVER).arg("com.example.Forged"));
    owner.own("com.example.Name");
    bus.disconnect(owner);
    for owners in [["", &name], [&name, ""]] {
        let signal = feed.signal();
        assert_eq!((signal.sender(), signal.member()), (DRIVER, "NameOwnerChanged"));
        assert_eq!(signal.args, ["com.example.Name", owners[0], owners[1]].map(Value::from));
    }
    assert_eq!(feed.after(&mut subscriber), NOTHING);
}

fn only_the_signals_that_a_feed_wants_leave_the_inline_lane(bus: &Bus) {
    let [mut sender, mut listener, mut subscriber] = bus.clients();
    listener.add_match("member='Heard'");
    let feed = Feed::open(&mut subscriber, &["member='Heard',arg0='fed'", "member='Fed'"]);
    let mut exchange = |argument: &str| {
        sender.send(Message::signal("Fed").interface("com.example.Other").to(&listener.name()));
        sender.send(Message::signal("Heard").arg(argument));
        assert_eq!([listener.recv(), listener.recv()].map(|it| it.member().to_owned()), ["Fed", "Heard"]);
    };
    bus.expect_carried(2, || exchange("unfed"));
    bus.expect_declined("destination", || {
        exchange("fed");
        assert_eq!(feed.signal().args, ["fed".into()]);
    });
    assert_eq!(feed.set_rules(&mut subscriber, &["member='Fed'"]), "");
    bus.expect_carried(2, || exchange("fed"));
    bus.expect_declined("destination", || {
        emit(&mut sender, &["Fed"]);
        assert_eq!(feed.signal().sender(), sender.name());
    });
    assert_eq!(feed.close(&mut subscriber), "");
    bus.expect_carried(1, || emit(&mut sender, &["Fed"]));
}

fn signals_from_tcp_peers_reach_it(target: Target) {
    let mut setup = Setup::new(target).with("<auth>ANONYMOUS</auth><allow_anonymous/>");
    setup.listen.push("tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    let bus = setup.start();
    let address = bus.address().split(';').find(|address| address.starts_with("tcp:")).unwrap();
    let mut link = Link::loopback(address_value(address, "port").unwrap().to_str().unwrap().parse().unwrap());
    assert!(link.ask(&format!("\0AUTH ANONYMOUS {}", hex("a trace"))).starts_with("OK"));
    link.write(b"BEGIN\r\n", &[]).unwrap();
    let (mut remote, mut subscriber) = (Client::new(link), bus.client());
    remote.hello();
    let feed = Feed::open(
        &mut subscriber,
        &["member='Anyones'", &format!("sender='{}',member='Its'", remote.name())],
    );
    let dropped = || {
        let status = bus.ask(Message::driver("GetStatus").interface("org.busway.Bus1")).value();
        status.get("Framer").map_or(0, |totals| totals.get("dropped").unwrap().number())
    };
    for member in ["Anyones", "Its"] {
        eventually("the kernel drops the signal before it, and so judges this one too", || {
            let before = dropped();
            emit(&mut remote, &["Unwanted", member]);
            let signal = feed.signal();
            assert_eq!((signal.member(), signal.sender()), (member, &*remote.name()));
            !target.is_accelerated() || dropped() > before
        });
    }
}

fn all_feeds_see_one_order(bus: &Bus) {
    let (mut senders, mut subscriber) = (bus.clients::<3>(), bus.client());
    let feeds = [&[ALL][..], &["member='A'", "member='B'"], &["member='B'", "member='A'"]]
        .map(|rules| Feed::open(&mut subscriber, rules));
    std::thread::scope(|scope| {
        for sender in &mut senders {
            scope.spawn(|| emit(sender, &["A", "B"].repeat(20)));
        }
    });
    let entry = |feed: &Feed| match feed.read() {
        Datagram::Signal(sequence, signal) => (sequence, signal.sender().to_owned(), signal.serial),
        other => panic!("{other:?}"),
    };
    let [first, second, third] = feeds.map(|feed| Vec::from_iter((0..120).map(|_| entry(&feed))));
    assert!(first == second && first == third, "{first:?}\n{second:?}\n{third:?}");
    assert!(first.is_sorted_by(|earlier, later| earlier.0 < later.0));
    for name in senders.map(|sender| sender.name()) {
        assert!(first.iter().filter(|entry| entry.1 == name).is_sorted_by_key(|entry| entry.2));
    }
}

/// So many of them overfill any feed.
const FLOOD: u32 = 80;

fn numbered(number: u32) -> Message {
    Message::signal("Reading").arg(number).arg(Value::pattern(20_000))
}

/// Reads signals that count up from `first`, and returns how many there were and what follows them.
fn read_run(feed: &Feed, first: u32) -> (u64, Datagram) {
    let mut count = 0;
    loop {
        match feed.read() {
            Datagram::Signal(_, signal) => assert_eq!(signal.args[0].number(), u64::from(first) + count),
            other => return (count, other),
        }
        count += 1;
    }
}

fn one_that_falls_behind_is_told_how_much_and_nobody_else_notices(bus: &Bus) {
    let [mut sender, mut slow, mut quick] = bus.clients();
    let (behind, abreast) = (Feed::open(&mut slow, &["member='Reading'"]), Feed::open(&mut quick, &[ALL]));
    // Whatever it asks for, its queue stays within the bus's bound.
    rustix::net::sockopt::set_socket_recv_buffer_size(&behind.socket, 1 << 30).unwrap();
    for first in [0, FLOOD] {
        let [lost] = gains(bus, ["lost"], || {
            for number in first..first + FLOOD {
                sender.send(numbered(number));
                emit(&mut sender, &["Unwanted"]);
                assert_eq!(
                    (abreast.signal().args[0].number(), abreast.signal().member()),
                    (u64::from(number), "Unwanted")
                );
            }
        });
        assert_eq!(totals(bus)["behind"], 1);
        let (read, Datagram::Lost(told)) = read_run(&behind, first) else { panic!("it has ended") };
        assert_eq!((read + told, told), (FLOOD.into(), lost));
        assert!((1..=(1 << 20) / 20_000).contains(&read), "{read}");
    }
    assert_eq!(behind.after(&mut sender), NOTHING);
    assert!(sender.drain().is_empty() && slow.drain().is_empty());
    assert_eq!(bus.log(), "");
}

fn a_feed_that_ends_while_behind_is_told_the_rest(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    let feed = Feed::open(&mut subscriber, &[ALL]);
    for number in 0..FLOOD {
        sender.send(numbered(number));
    }
    sender.sync();
    bus.disconnect(subscriber);
    let (read, Datagram::End(lost)) = read_run(&feed, 0) else { panic!("it has not ended") };
    assert!(lost > 0 && read + lost == u64::from(FLOOD), "{read} and {lost}");
}

fn a_signal_that_no_datagram_can_carry_counts_as_lost(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    let (feed, other) =
        (Feed::open(&mut subscriber, &[ALL]), Feed::open(&mut subscriber, &["member='After'"]));
    let sized = |member, len: usize| {
        let empty = Message::signal(member).with(field::SENDER, &*sender.name()).serial(1);
        let overhead = empty.clone().arg(Value::pattern(0)).encode().len();
        empty.arg(Value::pattern(len - overhead))
    };
    let cases = [
        (sized("Longest", 65_512), "Longest"),
        (sized("TooLong", 65_513), "lost 1"),
        (Message::signal("Laden").fd(file_with("")), "lost 1"),
    ];
    for (signal, outcome) in cases {
        emit(&mut sender, &["Before"]);
        sender.send(signal);
        emit(&mut sender, &["After"]);
        assert_eq!(feed.after(&mut sender), ["Before", outcome, "After"]);
    }
    assert_eq!(other.after(&mut sender), ["After"; 3]);
}

fn feeds_go_on_and_new_ones_open_when_the_helper_is_dead(target: Target) {
    heavy_if(true);
    let bus = Bus::start(target);
    let [mut sender, mut subscriber] = bus.clients();
    let old = Feed::open(&mut subscriber, &[]);
    let [helper] = children_of(bus.pid())[..] else { panic!("expected one child") };
    kill_process(Pid::from_raw(helper.cast_signed()).unwrap(), Signal::KILL).unwrap();
    eventually("the helper has died", || {
        let status = status_of(helper);
        status.is_empty() || status.contains("State:\tZ")
    });
    let new = Feed::open(&mut subscriber, &[ALL]);
    assert_eq!(old.set_rules(&mut subscriber, &[ALL]), "");
    emit(&mut sender, &["Still"]);
    assert_eq!([old.after(&mut sender), new.after(&mut sender)], [["Still"]; 2]);
    assert_eq!([totals(&bus)["open"], totals(&bus)["filtered"]], [2, 1]);
}
