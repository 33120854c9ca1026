//! Descriptors travel with their own message, and the bus keeps none.

use std::fs::File;
use std::io::{PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use busway_tests::*;
use rustix::fs::{MemfdFlags, memfd_create};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            a_call_and_its_reply_carry_descriptors,
            a_count_of_no_descriptors_is_valid,
            many_descriptors_keep_their_order,
            descriptors_stay_with_their_messages_in_a_backlog,
            a_broadcast_gives_each_recipient_the_descriptor,
            a_descriptor_sent_just_before_the_exit_arrives,
            a_recipient_that_did_not_negotiate_gets_none,
            a_sender_that_did_not_negotiate_is_disconnected,
            announcing_more_descriptors_than_were_sent_disconnects,
            the_bus_closes_descriptors_that_it_cannot_deliver,
        ]
    );
}

pub fn file_with(text: &str) -> File {
    let mut file = File::from(memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(text.as_bytes()).unwrap();
    file
}

/// The text in each of a message's files.
pub fn contents(message: &Message) -> Vec<String> {
    let read = |fd: &OwnedFd| {
        let mut buffer = [0; 64];
        let len = File::from(fd.try_clone().unwrap()).read_at(&mut buffer, 0).unwrap();
        String::from_utf8_lossy(&buffer[..len]).into_owned()
    };
    message.fds.iter().map(|fd| read(fd)).collect()
}

pub fn without_descriptors(bus: &Bus) -> Client {
    let mut link = Link::connect(bus.address(), bus.next_via());
    link.authenticate(false);
    let mut client = Client::new(link);
    client.hello();
    client
}

#[track_caller]
pub fn await_no_writer(mut pipe: PipeReader) {
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    eventually("nobody holds the descriptor", || matches!(pipe.read(&mut [0]), Ok(0)));
}

fn a_call_and_its_reply_carry_descriptors(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let serial = caller.send(Message::call(&callee.name(), "Swap").fd(file_with("there")));
    let call = callee.recv();
    assert_eq!(contents(&call), ["there"]);
    callee.send(call.reply().fd(file_with("back")).big_endian(true));
    assert_eq!(contents(&caller.answer(serial)), ["back"]);
    bus.expect_carried(2, || caller.round_trip(&mut callee));
}

fn a_count_of_no_descriptors_is_valid(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    crate::delivery::pass(&mut sender, Message::signal("None").with(field::UNIX_FDS, 0), &mut recipient);
}

fn many_descriptors_keep_their_order(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    // As many as dbus-daemon allows by default.
    let texts: Vec<_> = (0..16).map(|index| index.to_string()).collect();
    sender.send(
        texts.iter().fold(Message::signal("Many").to(&recipient.name()), |m, text| m.fd(file_with(text))),
    );
    assert_eq!(contents(&recipient.recv()), texts);
}

fn descriptors_stay_with_their_messages_in_a_backlog(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let texts = |index: usize| (0..index % 3).map(|file| format!("{index}.{file}")).collect::<Vec<_>>();
    let count = scaled(400, 40);
    for index in 0..count {
        let signal =
            Message::signal("Mixed").arg(Value::pattern(if index % 7 == 0 { 70_000 } else { index }));
        sender.send(texts(index).iter().fold(signal.to(&recipient.name()), |m, text| m.fd(file_with(text))));
    }
    sender.sync();
    for index in 0..count {
        assert_eq!(contents(&recipient.recv()), texts(index));
    }
}

fn a_broadcast_gives_each_recipient_the_descriptor(bus: &Bus) {
    let [mut sender, mut first, mut second] = bus.clients();
    first.add_match("member='Shared'");
    second.add_match("member='Shared'");
    sender.send(Message::signal("Shared").fd(file_with("for all")));
    assert_eq!(contents(&first.recv()), ["for all"]);
    assert_eq!(contents(&second.recv()), ["for all"]);
}

fn a_descriptor_sent_just_before_the_exit_arrives(bus: &Bus) {
    let [mut recipient, mut sender] = bus.clients();
    sender.send(Message::signal("Bequest").to(&recipient.name()).fd(file_with("yours")));
    bus.disconnect(sender);
    assert_eq!(contents(&recipient.recv()), ["yours"]);
}

fn a_recipient_that_did_not_negotiate_gets_none(bus: &Bus) {
    let (mut recipient, mut sender) = (without_descriptors(bus), bus.client());
    recipient.add_match("member='Take'");
    let error = sender.call(Message::call(&recipient.name(), "Take").fd(file_with("")));
    assert_eq!(error.error_name(), "NotSupported");
    sender.send(Message::signal("Take").fd(file_with("")));
    assert!(recipient.received_from(&mut sender).is_empty());
}

fn a_sender_that_did_not_negotiate_is_disconnected(bus: &Bus) {
    let (mut sender, mut recipient) = (without_descriptors(bus), bus.client());
    sender.send(Message::signal("Take").to(&recipient.name()).fd(file_with("")));
    assert!(sender.until_closed().is_empty());
    assert!(recipient.drain().is_empty());
}

fn announcing_more_descriptors_than_were_sent_disconnects(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let (pipe, writer) = std::io::pipe().unwrap();
    sender.send(Message::signal("Short").to(&recipient.name()).fd(writer).with(field::UNIX_FDS, 2));
    assert!(sender.until_closed().is_empty());
    assert!(recipient.drain().is_empty());
    await_no_writer(pipe);
}

fn the_bus_closes_descriptors_that_it_cannot_deliver(bus: &Bus) {
    let [mut sender, deaf] = bus.clients();
    let (pipe, writer) = std::io::pipe().unwrap();
    for message in [
        Message::signal("Unheard"),
        Message::call("com.example.Nobody", "Take"),
        Message::driver("GetId"),
        Message::signal("Unread").to(&deaf.name()),
        Message::signal("Unread").to(&deaf.name()).arg(Value::pattern(1 << 20)),
        Message::signal("Queued").to(&deaf.name()),
    ] {
        sender.send(message.fd(writer.try_clone().unwrap()));
    }
    sender.sync();
    drop((writer, deaf));
    await_no_writer(pipe);
}
