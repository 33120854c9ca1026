//! A connection that is kept alive only by its own descriptor in the bus's hands is ended (CVE-2014-3637).

use std::os::fd::OwnedFd;

use busway_tests::*;

use super::descriptors::enclose;
use super::{Bystanders, await_log, clog};
use crate::descriptors::{contents, file_with};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            its_socket_in_an_unfinished_message_does_not_keep_a_connection,
            its_socket_beyond_what_a_message_declares_does_not_keep_a_connection,
            their_sockets_in_their_own_or_each_others_queues_do_not_keep_connections,
            a_stalled_reader_loses_only_messages_with_unix_sockets,
        ]
    );
}

fn own_sockets(client: &mut Client) -> Vec<OwnedFd> {
    client.link().sockets().iter().map(|socket| socket.try_clone_to_owned().unwrap()).collect()
}

fn with_sockets_of(client: &mut Client, message: Message) -> Message {
    own_sockets(client).into_iter().fold(message, Message::attach)
}

fn impatient(bus: &Bus) -> Bystanders<'_> {
    bus.reconfigure(&limit("pending_fd_timeout", 200));
    Bystanders::new(bus)
}

fn its_socket_in_an_unfinished_message_does_not_keep_a_connection(bus: &Bus) {
    let (mut bystanders, mut culprit) = (impatient(bus), bus.client());
    let unfinished = with_sockets_of(&mut culprit, Message::signal("Cut").serial(9));
    culprit.link().write(&unfinished.encode()[..30], &unfinished.fds).unwrap();
    drop(unfinished);
    bus.disconnect(culprit);
    await_log(bus, "pending_fd_timeout");
    bystanders.assert_served();
}

fn its_socket_beyond_what_a_message_declares_does_not_keep_a_connection(bus: &Bus) {
    let (mut bystanders, mut culprit) = (impatient(bus), bus.client());
    let signal = with_sockets_of(&mut culprit, Message::signal("Surplus"));
    culprit.send(signal.without(field::UNIX_FDS));
    bus.disconnect(culprit);
    await_log(bus, "pending_fd_timeout");
    bystanders.assert_served();
}

fn their_sockets_in_their_own_or_each_others_queues_do_not_keep_connections(bus: &Bus) {
    let (mut bystanders, mut culprits) = (impatient(bus), bus.clients::<3>());
    let names = culprits.each_ref().map(Client::name);
    names.iter().for_each(|name| _ = clog(bus, &mut bystanders.caller, name));
    // The first sends its sockets to itself. The others swap theirs, hidden in another socket.
    for (culprit, to) in culprits.iter_mut().zip([0, 2, 1]) {
        let signal = Message::signal("Keep").to(&names[to]);
        let laden = with_sockets_of(culprit, signal.clone());
        culprit.send(if to == 0 { laden } else { signal.fd(enclose(&laden)) });
    }
    drop(culprits);
    names.iter().for_each(|name| bus.await_gone(name));
    await_log(bus, "it carries a unix socket");
    bystanders.assert_served();
}

fn a_stalled_reader_loses_only_messages_with_unix_sockets(bus: &Bus) {
    let (mut pair, mut stalled) = (impatient(bus), bus.client());
    let count = clog(bus, &mut pair.caller, &stalled.name());
    let call = Message::call(&stalled.name(), "Take");
    pair.caller.send(call.clone().fd(file_with("kept")));
    assert_eq!(pair.caller.call(call.fd(Link::pair().1)).error_name(), "LimitsExceeded");
    pair.assert_served();
    let arrived = stalled.drain();
    assert_eq!(Vec::from_iter(arrived[count..].iter().map(contents)), [["kept"]]);
    bus.expect_carried(2, || pair.caller.round_trip(&mut stalled));
}
