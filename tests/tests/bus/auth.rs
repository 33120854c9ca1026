//! Authentication, and Hello.

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            the_whole_handshake_and_hello_fit_in_one_write,
            calls_may_follow_hello_in_the_same_write,
            the_handshake_may_come_a_byte_at_a_time,
            external_without_an_identity_takes_the_sockets,
            another_users_identity_is_rejected,
            other_mechanisms_are_rejected_with_the_list_of_ours,
            an_unknown_command_is_an_error_and_no_more,
            cancel_starts_the_handshake_again,
            begin_before_success_disconnects,
            a_first_byte_other_than_nul_disconnects,
            an_endless_line_disconnects,
            a_message_before_hello_reaches_nobody,
            a_driver_call_before_hello_is_denied,
            a_second_hello_fails,
            unique_names_are_not_used_again,
            a_silent_connection_holds_nobody_up,
        ]
    );
}

fn link(bus: &Bus) -> Link {
    Link::connect(bus.address(), bus.next_via())
}

/// As sd-bus opens a connection.
fn pipelined_hello() -> Vec<u8> {
    let lines = b"\0AUTH EXTERNAL\r\nDATA\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\n";
    [&lines[..], &Message::driver("Hello").serial(1).encode()].concat()
}

fn welcomed(mut link: Link) -> Client {
    assert_eq!(link.line().unwrap(), "DATA");
    assert!(link.line().unwrap().starts_with("OK "));
    assert_eq!(link.line().unwrap(), "AGREE_UNIX_FD");
    let mut client = Client::new(link);
    client.welcome(1);
    client
}

fn assert_can_still_authenticate(mut link: Link) {
    assert!(link.ask(&Link::auth_line()[1..]).starts_with("OK "));
    link.write(b"BEGIN\r\n", &[]).unwrap();
    Client::new(link).hello();
}

fn the_whole_handshake_and_hello_fit_in_one_write(bus: &Bus) {
    let mut link = link(bus);
    link.write(&pipelined_hello(), &[]).unwrap();
    let (mut client, mut other) = (welcomed(link), bus.client());
    bus.expect_carried(2, || client.round_trip(&mut other));
}

fn calls_may_follow_hello_in_the_same_write(bus: &Bus) {
    let (mut link, mut callee) = (link(bus), bus.client());
    let call = Message::call(&callee.name(), "Early").serial(100).arg("bird");
    link.write(&[pipelined_hello(), call.encode()].concat(), &[]).unwrap();
    let mut client = welcomed(link);
    assert_eq!(callee.echo().sender(), client.name());
    assert_eq!(client.answer(100).value(), "bird".into());
}

fn the_handshake_may_come_a_byte_at_a_time(bus: &Bus) {
    let mut link = link(bus);
    for byte in pipelined_hello() {
        link.write(&[byte], &[]).unwrap();
        // Lets the bus read each byte on its own.
        bus.has_owner(DRIVER);
    }
    welcomed(link).round_trip(&mut bus.client());
}

fn external_without_an_identity_takes_the_sockets(bus: &Bus) {
    let mut link = link(bus);
    assert_eq!(link.ask("\0AUTH EXTERNAL"), "DATA");
    assert!(link.ask("DATA").starts_with("OK "));
    link.write(b"BEGIN\r\n", &[]).unwrap();
    let mut client = Client::new(link);
    client.hello();
    let user = bus.ask(Message::driver("GetConnectionUnixUser").arg(&*client.name())).value();
    assert_eq!(user, rustix::process::geteuid().as_raw().into());
}

fn another_users_identity_is_rejected(bus: &Bus) {
    let mut link = link(bus);
    let other = rustix::process::geteuid().as_raw() + 1;
    assert_eq!(link.ask(&format!("\0AUTH EXTERNAL {}", hex(&other.to_string()))), "REJECTED EXTERNAL");
    assert_can_still_authenticate(link);
}

fn other_mechanisms_are_rejected_with_the_list_of_ours(bus: &Bus) {
    let mut link = link(bus);
    for line in ["\0AUTH", "AUTH ANONYMOUS", "AUTH DBUS_COOKIE_SHA1 30"] {
        assert_eq!(link.ask(line), "REJECTED EXTERNAL", "{line}");
    }
    assert_can_still_authenticate(link);
}

fn an_unknown_command_is_an_error_and_no_more(bus: &Bus) {
    let mut link = link(bus);
    for line in ["\0GOOD MORNING", "NEGOTIATE_UNIX_FD", "DATA", "AUTH EXTERNAL not-hex"] {
        let answer = link.ask(line);
        assert!(answer.starts_with("ERROR"), "{line}: {answer}");
    }
    assert_can_still_authenticate(link);
}

fn cancel_starts_the_handshake_again(bus: &Bus) {
    let mut link = link(bus);
    assert!(link.ask(&Link::auth_line()).starts_with("OK "));
    assert_eq!(link.ask("CANCEL"), "REJECTED EXTERNAL");
    assert_can_still_authenticate(link);
}

fn begin_before_success_disconnects(bus: &Bus) {
    let mut link = link(bus);
    link.write(&[&b"\0BEGIN\r\n"[..], &Message::driver("Hello").serial(1).encode()].concat(), &[]).unwrap();
    assert!(Client::new(link).until_closed().is_empty());
}

fn a_first_byte_other_than_nul_disconnects(bus: &Bus) {
    let mut link = link(bus);
    link.write(b"AUTH EXTERNAL\r\n", &[]).unwrap();
    assert_eq!(link.line(), None);
}

fn an_endless_line_disconnects(bus: &Bus) {
    let mut link = link(bus);
    link.write(b"\0AUTH ", &[]).unwrap();
    // The bus may hang up before it has read everything.
    let _ = link.write(&vec![b'A'; 1 << 20], &[]);
    assert_eq!(link.line(), None);
}

fn a_message_before_hello_reaches_nobody(bus: &Bus) {
    let (mut link, mut witness) = (link(bus), bus.client());
    link.authenticate(true);
    let mut client = Client::new(link);
    client.send(Message::call(&witness.name(), "TooEarly"));
    assert!(client.until_closed().is_empty());
    assert!(witness.drain().is_empty());
}

fn a_driver_call_before_hello_is_denied(bus: &Bus) {
    let mut link = link(bus);
    link.authenticate(true);
    let mut client = Client::new(link);
    assert_eq!(client.call(Message::driver("ListNames")).error_name(), "AccessDenied");
    client.hello();
}

fn a_second_hello_fails(bus: &Bus) {
    let [mut client, mut other] = bus.clients();
    assert_eq!(client.call(Message::driver("Hello")).error_name(), "Failed");
    other.round_trip(&mut client);
}

fn unique_names_are_not_used_again(bus: &Bus) {
    let mut names = std::collections::BTreeSet::new();
    for _ in 0..5 {
        let client = bus.client();
        assert!(client.name().starts_with(":1.") && names.insert(client.name()), "{}", client.name());
        bus.disconnect(client);
    }
}

fn a_silent_connection_holds_nobody_up(bus: &Bus) {
    let (_silent, mut halting) = (link(bus), link(bus));
    halting.write(b"\0AUTH EXT", &[]).unwrap();
    let [mut mumbling, mut caller, mut callee] = bus.clients();
    mumbling.link().write(&Message::signal("Half").serial(9).encode()[..20], &[]).unwrap();
    caller.round_trip(&mut callee);
}
