//! Each `<limit>`, counted across both lanes. Those on starting services are in `activation`, and
//! `max_outgoing_bytes` is in `resources`.

use busway_tests::*;

use crate::descriptors::file_with;
use crate::policy::default_policy;
use crate::stats::connection_count;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        scaled(Target::ALL, Target::INLINE),
        [
            a_message_beyond_max_message_size_disconnects,
            max_replies_counts_the_calls_of_both_lanes,
            reply_timeout_fails_a_call_and_only_once,
        ]
    );
    add!(suite, Target::INLINE, [a_reload_sets_and_lifts_reply_timeout]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::ALL,
            [
                a_message_beyond_max_message_unix_fds_disconnects,
                a_sender_beyond_max_incoming_bytes_waits,
                a_sender_beyond_max_incoming_unix_fds_waits,
                a_recipient_beyond_max_outgoing_unix_fds_is_sent_no_more,
                max_completed_connections_refuses_hello,
                max_connections_per_user_leaves_room_for_others,
                max_incomplete_connections_makes_newcomers_wait,
                max_names_counts_the_unique_name_and_queues,
                max_match_rules_counts_what_is_left,
                auth_timeout_ends_a_connection_without_hello,
                pending_fd_timeout_ends_a_message_that_never_ends,
            ]
        );
        add!(suite, Target::BUSD, [counts_left_unset_are_generous]);
    });
}

fn a_message_beyond_max_message_size_disconnects(bus: &Bus) {
    bus.reconfigure(&limit("max_message_size", 4096));
    let [mut sender, mut recipient] = bus.clients();
    let signal = |len| Message::signal("Sized").to(&recipient.name()).arg(Value::pattern(len));
    let room = 4096 - signal(0).encode().len();
    let [roomy, fitting, excessive] = [room - 100, room, room + 1].map(signal);
    let mut pass = |signal: &Message| assert_eq!(sender.send(signal.clone()), recipient.recv().serial);
    bus.expect_carried(1, || pass(&roomy));
    // The SENDER that a lane adds does not count.
    pass(&fitting);
    sender.send(excessive);
    sender.until_closed();
    assert!(recipient.drain().is_empty());
}

fn a_message_beyond_max_message_unix_fds_disconnects(bus: &Bus) {
    bus.reconfigure(&limit("max_message_unix_fds", 2));
    let [mut sender, mut recipient] = bus.clients();
    let two = Message::signal("Laden").to(&recipient.name()).fd(file_with("")).fd(file_with(""));
    sender.send(two.clone());
    assert_eq!(recipient.recv().fds.len(), 2);
    sender.send(two.fd(file_with("")));
    sender.until_closed();
    assert!(recipient.drain().is_empty());
}

fn max_replies_counts_the_calls_of_both_lanes(bus: &Bus) {
    // With less than the router's 32 slots to spare, the daemon carries every call.
    bus.reconfigure(&limit("max_replies_per_connection", 40));
    let ([mut caller, mut callee], mut plain) = (bus.clients(), bus.client_via(Via::Unix));
    for to_plain in scaled(&[0, 4, 8, 9, 40][..], &[4]).iter().copied() {
        let mut calls = Vec::new();
        for index in 0..40 {
            let callee = if index < to_plain { &mut plain } else { &mut callee };
            caller.send(Message::call(&callee.name(), "Wait"));
            calls.push(callee.recv());
            caller.sync();
        }
        for name in [callee.name(), plain.name()] {
            assert_eq!(caller.call(Message::call(&name, "Excess")).error_name(), "LimitsExceeded");
        }
        for (index, call) in calls.iter().enumerate() {
            if index < to_plain { &mut plain } else { &mut callee }.send(call.reply());
            assert_eq!(caller.recv().answers(), Some(call.serial));
        }
        bus.expect_carried(2, || caller.round_trip(&mut callee));
    }
}

fn reply_timeout_fails_a_call_and_only_once(target: Target) {
    let bus = Setup::new(target).limit("reply_timeout", 50).start();
    let [mut caller, mut callee] = bus.clients();
    assert_eq!(caller.call(Message::call(&callee.name(), "Ignored")).error_name(), "NoReply");
    callee.recv();
    bus.expect_carried(1, || {
        caller.send(Message::signal("Untimed").to(&callee.name()));
        callee.recv();
    });
    bus.disconnect(callee);
    assert!(caller.drain().is_empty());
}

/// dbus-daemon reads this limit only when it starts.
fn a_reload_sets_and_lifts_reply_timeout(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.reconfigure(&limit("reply_timeout", 50));
    assert_eq!(caller.call(Message::call(&callee.name(), "Ignored")).error_name(), "NoReply");
    callee.recv();
    bus.reconfigure("");
    bus.expect_carried(2, || caller.round_trip(&mut callee));
}

/// 12 MB are more than the sockets and a window hold, so the bus must keep the rest or leave it unread.
fn assert_sender_waits(bus: &Bus, laden: impl Fn(Message) -> Message) {
    let [mut sender, mut slow, mut witness] = bus.clients();
    let signal = laden(Message::signal("Flood").to(&slow.name()).arg(Value::pattern(30_000)));
    let done = Message::signal("Done").to(&witness.name());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..400 {
                sender.send(signal.clone());
            }
            sender.send(done);
        });
        eventually("the bus keeps a backlog", || connection_count(bus, &slow.name(), "OutgoingBytes") > 0);
        let early = (0..400).flat_map(|_| witness.drain()).count();
        let backlog = connection_count(bus, &slow.name(), "OutgoingBytes");
        (0..400).for_each(|_| assert_eq!(slow.recv().member(), "Flood"));
        assert!(early == 0 && backlog < 1 << 20, "the bus read on, and kept {backlog} bytes");
    });
    assert_eq!(witness.recv().member(), "Done");
}

fn a_sender_beyond_max_incoming_bytes_waits(bus: &Bus) {
    bus.reconfigure(&limit("max_incoming_bytes", 100_000));
    assert_sender_waits(bus, |signal| signal);
}

fn a_sender_beyond_max_incoming_unix_fds_waits(bus: &Bus) {
    bus.reconfigure(&limit("max_incoming_unix_fds", 4));
    assert_sender_waits(bus, |signal| signal.fd(file_with("")));
}

fn a_recipient_beyond_max_outgoing_unix_fds_is_sent_no_more(bus: &Bus) {
    bus.reconfigure(&limit("max_outgoing_unix_fds", 4));
    let [mut caller, mut deaf] = bus.clients();
    let call = Message::call(&deaf.name(), "Flood").arg(Value::pattern(100_000)).fd(file_with(""));
    for _ in 0..100 {
        caller.send(call.clone());
    }
    let errors = caller.drain();
    assert!(!errors.is_empty() && errors.iter().all(|error| error.error_name() == "LimitsExceeded"));
    (errors.len()..100).for_each(|_| assert_eq!(deaf.recv().fds.len(), 1));
    assert!(deaf.drain().is_empty());
}

/// The error that answers a newcomer's Hello, or "".
fn hello(bus: &Bus) -> String {
    let mut link = Link::connect(bus.address(), bus.next_via());
    link.authenticate(false);
    Client::new(link).call(Message::driver("Hello")).error_name().into()
}

fn max_completed_connections_refuses_hello(bus: &Bus) {
    // The observer is the third.
    bus.reconfigure(&limit("max_completed_connections", 3));
    let [_staying, leaving] = bus.clients();
    assert_eq!(hello(bus), "LimitsExceeded");
    bus.disconnect(leaving);
    assert_eq!(hello(bus), "");
}

fn max_connections_per_user_leaves_room_for_others(bus: &Bus) {
    let user = User::named("daemon");
    bus.reconfigure(&(limit("max_connections_per_user", 2) + &default_policy(r#"<allow user="*"/>"#)));
    let [_staying, leaving] = user.act(|| bus.clients());
    assert_eq!(user.act(|| hello(bus)), "LimitsExceeded");
    assert_eq!(hello(bus), "");
    bus.disconnect(leaving);
    assert_eq!(user.act(|| hello(bus)), "");
}

fn max_incomplete_connections_makes_newcomers_wait(target: Target) {
    let bus = Setup::new(target).limit("max_incomplete_connections", 2).start();
    let [first, _second] = [(); 2].map(|()| {
        let mut link = Link::connect(bus.address(), bus.next_via());
        link.authenticate(false);
        link
    });
    let mut link = Link::connect(bus.address(), Via::Unix);
    link.write(format!("{}\r\n", Link::auth_line()).as_bytes(), &[]).unwrap();
    let mut third = Client::new(link);
    (0..20).for_each(|_| assert!(bus.has_owner(DRIVER) && !third.has_input()));
    Client::new(first).hello();
    assert!(third.link().line().unwrap().starts_with("OK "));
}

fn max_names_counts_the_unique_name_and_queues(bus: &Bus) {
    bus.reconfigure(&limit("max_names_per_connection", 3));
    let [mut client, mut other] = bus.clients();
    other.own("a.taken");
    client.own("a.first");
    assert_eq!(client.request_name("a.taken", 0), 2);
    assert_eq!(
        client.call(Message::driver("RequestName").arg("a.more").arg(0)).error_name(),
        "LimitsExceeded"
    );
    client.release_name("a.taken");
    client.own("a.more");
}

fn max_match_rules_counts_what_is_left(bus: &Bus) {
    bus.reconfigure(&limit("max_match_rules_per_connection", 2));
    let mut client = bus.client();
    client.add_match("member='Same'");
    client.add_match("member='Same'");
    assert_eq!(client.call(Message::driver("AddMatch").arg("member='More'")).error_name(), "LimitsExceeded");
    client.remove_match("member='Same'");
    client.add_match("member='More'");
}

fn auth_timeout_ends_a_connection_without_hello(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.reconfigure(&limit("auth_timeout", 100));
    let (mut silent, mut shy) =
        (Link::connect(bus.address(), Via::Unix), Link::connect(bus.address(), Via::Unix));
    // On a slow machine the time may be up already.
    let _ = shy.write(format!("{}\r\nBEGIN\r\n", Link::auth_line()).as_bytes(), &[]);
    assert_eq!(silent.line(), None);
    while shy.line().is_some() {}
    caller.round_trip(&mut callee);
}

/// dbus-daemon spares root.
fn pending_fd_timeout_ends_a_message_that_never_ends(bus: &Bus) {
    let user = rustix::process::geteuid().is_root().then(|| User::named("daemon"));
    bus.reconfigure(&(limit("pending_fd_timeout", 100) + &default_policy(r#"<allow user="*"/>"#)));
    let mut client = user.map_or_else(|| bus.client(), |user| user.act(|| bus.client()));
    let unfinished = client.number(Message::signal("Cut").fd(file_with("")));
    client.link().write(&unfinished.encode()[..30], &unfinished.fds).unwrap();
    assert!(client.until_closed().is_empty());
}

fn counts_left_unset_are_generous(target: Target) {
    let setup = Setup::new(target);
    let mut command = setup.command();
    let text = std::fs::read_to_string(setup.file()).unwrap();
    std::fs::write(setup.file(), String::from_iter(text.lines().filter(|line| !line.starts_with("<limit"))))
        .unwrap();
    let bus = Bus::spawn(setup, &mut command);
    let [mut client, mut callee] = bus.clients();
    for index in 0..3000 {
        client.send(Message::driver("AddMatch").arg(&*format!("arg0='{index}'")));
    }
    for _ in 0..1000 {
        client.send(Message::call(&callee.name(), "Wait"));
    }
    assert!(client.drain().iter().all(|answer| answer.kind == kind::RETURN));
    assert_eq!(callee.drain().len(), 1000);
}
