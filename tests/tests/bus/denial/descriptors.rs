//! Descriptors that cannot be forwarded cost the sender its message, and never the recipient its connection
//! (CVE-2014-3532 and 3533). Too many neither corrupt nor exhaust the bus (3635 and 3636).

use std::os::fd::{AsRawFd, OwnedFd};

use busway_tests::*;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{Bystanders, await_log, start_with_1024_descriptors};
use crate::descriptors::{await_no_writer, contents, file_with};
use crate::flights::descriptors_at_rest;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            a_deep_nest_of_sockets_is_forwarded_like_any_descriptor,
            too_many_in_flight_cost_the_sender_its_message,
            a_bus_with_no_room_for_them_costs_the_sender_its_message,
            a_recipient_whose_socket_refuses_them_costs_the_sender_its_message,
            fewer_than_the_header_says_cost_only_the_sender,
            more_than_the_header_says_never_reach_the_recipient,
            one_too_many_costs_only_the_sender_in_one_write_or_in_two,
            many_in_unfinished_messages_do_not_exhaust_the_bus,
        ]
    );
}

fn laden(message: Message, count: usize) -> Message {
    (0..count).fold(message, |message, index| message.fd(file_with(&index.to_string())))
}

/// A unix socket that has the message's descriptors in its queue.
pub fn enclose(message: &Message) -> OwnedFd {
    let (mut near, far) = Link::pair();
    near.write(b"x", &message.fds).unwrap();
    far
}

#[track_caller]
fn assert_descriptors_flow(sender: &mut Client, recipient: &mut Client) {
    sender.send(laden(Message::signal("Healthy").to(&recipient.name()), 2));
    assert_eq!(contents(&recipient.recv()), ["0", "1"]);
}

/// A call, a signal and a reply with descriptors each fail with this error, once, and both ends stay connected.
#[track_caller]
fn assert_each_kind_bounces(bus: &Bus, sender: &mut Client, recipient: &mut Client, error: &str) {
    for message in [Message::call(&recipient.name(), "Lost"), Message::signal("Lost").to(&recipient.name())] {
        assert_eq!(sender.call(laden(message, 2)).error_name(), error);
    }
    let serial = recipient.send(Message::call(&sender.name(), "Fetch"));
    let reply = laden(sender.recv().reply(), 2);
    assert_eq!(sender.call(reply).error_name(), error);
    assert_eq!(recipient.answer(serial).error_name(), error);
    assert!(sender.drain().is_empty() && recipient.drain().is_empty());
    bus.expect_carried(2, || sender.round_trip(recipient));
}

/// No call is left pending that its callee's exit could fail a second time.
#[track_caller]
fn assert_nothing_is_owed(bus: &Bus, callee: Client, caller: &mut Client) {
    bus.disconnect(callee);
    assert!(caller.drain().is_empty());
}

/// Runs `work` while the bus has this limit on open files.
fn with_limit(bus: &Bus, files: usize, work: impl FnOnce()) {
    let pid = Pid::from_raw(bus.pid().cast_signed());
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(files as u64), maximum }).unwrap();
    work();
    prlimit(pid, Resource::Nofile, before).unwrap();
}

/// Linux refused more than four levels until 4.13.
fn a_deep_nest_of_sockets_is_forwarded_like_any_descriptor(bus: &Bus) {
    let mut pair = Bystanders::new(bus);
    let signal = Message::signal("Nest").to(&pair.callee.name());
    let nest = (0..20).fold(laden(signal.clone(), 1), |inner, _| signal.clone().fd(enclose(&inner)));
    bus.client().send(nest);
    assert_eq!(pair.callee.recv().fds.len(), 1);
    pair.assert_served();
}

fn too_many_in_flight_cost_the_sender_its_message(target: Target) {
    let bus = Bus::start(target);
    let (mut pair, mut sender) = (Bystanders::new(&bus), bus.client());
    let files = descriptors_at_rest(&bus) + 8;
    // The kernel holds these against every process of the user.
    let in_flight = enclose(&laden(Message::signal("Parked"), files + 1));
    with_limit(&bus, files, || {
        assert_each_kind_bounces(&bus, &mut sender, &mut pair.callee, "LimitsExceeded")
    });
    await_log(&bus, "more descriptors in flight");
    drop(in_flight);
    pair.assert_served();
    assert_descriptors_flow(&mut sender, &mut pair.callee);
    assert_nothing_is_owed(&bus, pair.callee, &mut sender);
}

fn a_bus_with_no_room_for_them_costs_the_sender_its_message(target: Target) {
    let bus = Bus::start(target);
    let (mut pair, mut sender) = (Bystanders::new(&bus), bus.client());
    with_limit(&bus, 3, || assert_each_kind_bounces(&bus, &mut sender, &mut pair.callee, "LimitsExceeded"));
    await_log(&bus, "no room for the message's descriptors");
    pair.assert_served();
    assert_descriptors_flow(&mut sender, &mut pair.callee);
    assert_nothing_is_owed(&bus, sender, &mut pair.callee);
}

#[allow(unsafe_code)]
fn a_recipient_whose_socket_refuses_them_costs_the_sender_its_message(bus: &Bus) {
    const SO_PASSRIGHTS: i32 = 83;
    let (mut pair, mut sender) = (Bystanders::new(bus), bus.client());
    let (socket, off) = (pair.callee.link().sockets()[0].as_raw_fd(), 0_i32);
    // SAFETY: this option reads one `int`, which has the 4 bytes given.
    if unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, SO_PASSRIGHTS, (&raw const off).cast(), 4) } != 0 {
        skip("SO_PASSRIGHTS came with Linux 6.16");
    }
    assert_each_kind_bounces(bus, &mut sender, &mut pair.callee, "NotSupported");
    pair.assert_served();
    assert_nothing_is_owed(bus, pair.callee, &mut sender);
}

fn fewer_than_the_header_says_cost_only_the_sender(bus: &Bus) {
    let mut pair = Bystanders::new(bus);
    for (sent, declared) in [(0, 1), (2, 3), (1, u32::MAX)] {
        let mut culprit = bus.client();
        culprit.send(
            laden(Message::signal("Short").to(&pair.callee.name()), sent).with(field::UNIX_FDS, declared),
        );
        assert!(culprit.until_closed().is_empty());
        pair.assert_served();
    }
    assert_descriptors_flow(&mut pair.caller, &mut pair.callee);
}

/// The recipient's link fails the test if a descriptor comes that no message declares.
fn more_than_the_header_says_never_reach_the_recipient(bus: &Bus) {
    let mut pair = Bystanders::new(bus);
    for declared in [0, 1] {
        let (mut culprit, (pipe, writer)) = (bus.client(), std::io::pipe().unwrap());
        let signal = laden(Message::signal("Long").to(&pair.callee.name()), declared).attach(writer);
        culprit.send(signal.with(field::UNIX_FDS, u32::try_from(declared).unwrap()));
        assert_eq!(contents(&pair.callee.recv()), ["0"][..declared]);
        assert_descriptors_flow(&mut pair.caller, &mut pair.callee);
        drop(culprit);
        await_no_writer(pipe);
        pair.assert_served();
    }
}

/// With an odd limit, the padding of a control message has room for one more.
fn one_too_many_costs_only_the_sender_in_one_write_or_in_two(bus: &Bus) {
    bus.reconfigure(&limit("max_message_unix_fds", 3));
    let mut pair = Bystanders::new(bus);
    for (count, first) in [(3, 3), (3, 2), (4, 4), (4, 3), (4, 1)] {
        let mut sender = bus.client();
        let signal = sender.number(laden(Message::signal("Many").to(&pair.callee.name()), count));
        let (bytes, link) = (signal.encode(), sender.link());
        link.write(&bytes[..30], &signal.fds[..first]).unwrap();
        // The bus may have hung up already.
        let _ = link.write(&bytes[30..], &signal.fds[first..]);
        if count == 3 {
            assert_eq!(contents(&pair.callee.recv()), ["0", "1", "2"]);
        } else {
            assert!(sender.until_closed().is_empty());
        }
        pair.assert_served();
    }
    await_log(bus, "more than the 3 descriptors of max_message_unix_fds");
}

/// `descriptor_budget` has the same for descriptors that wait for their recipient.
fn many_in_unfinished_messages_do_not_exhaust_the_bus(target: Target) {
    let bus = start_with_1024_descriptors(Setup::new(target));
    let mut pair = Bystanders::new(&bus);
    let call = laden(Message::call(&pair.callee.name(), "Unfinished"), 16).serial(1000);
    let bytes = call.encode();
    let mut hoarders = bus.clients::<70>();
    for hoarder in &mut hoarders {
        hoarder.link().write(&bytes[..30], &call.fds).unwrap();
        pair.caller.sync();
    }
    await_log(&bus, "closing the descriptors of");
    assert_descriptors_flow(&mut bus.client(), &mut pair.callee);
    pair.assert_served();

    let [first, .., last] = &mut hoarders;
    first.link().write(&bytes[30..], &[]).unwrap();
    assert_eq!(first.answer(call.serial).error_name(), "LimitsExceeded");
    assert_descriptors_flow(first, &mut pair.callee);
    last.link().write(&bytes[30..], &[]).unwrap();
    assert_eq!(contents(&pair.callee.recv()), contents(&call));
}
