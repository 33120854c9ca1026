//! An invalid message disconnects its sender, and nobody sees any of it.

use busway_tests::*;

use crate::faults::{self, Fault};

pub fn register(suite: &mut Suite) {
    for (name, fault) in faults::all() {
        let path = format!("{}::{name}_disconnects_the_sender", module_path!());
        suite.add(Target::ALL, &path, move |bus: &Bus| disconnects_the_sender(bus, fault));
    }
    add!(
        suite,
        Target::ALL,
        [
            a_fault_at_the_end_of_a_long_message_hides_all_of_it,
            a_broadcast_that_matches_nobody_is_validated_too,
            a_call_to_the_driver_is_validated_too,
            an_array_above_64_mib_disconnects_the_sender,
        ]
    );
    add!(suite, Target::BUSD, [the_log_names_the_process_and_the_fault]);
}

/// Sends bytes that must end the connection, and checks that the witness hears only of that.
#[track_caller]
fn assert_fatal(bus: &Bus, mut sender: Client, bytes: &[u8], witness: &mut Client) {
    witness.add_match(&format!("sender='{}'", sender.name()));
    // Were the bytes accepted, the answer to this would end the wait.
    let probe = sender.number(Message::driver("GetId")).encode();
    // The bus may hang up before it has read everything.
    let _ = sender.link().write(bytes, &[]).and_then(|()| sender.link().write(&probe, &[]));
    if let Some(message) = sender.next_message() {
        panic!("the sender is still connected, and got {message:?}");
    }
    bus.disconnect(sender);
    let seen = witness.drain();
    assert!(seen.is_empty(), "the witness saw {seen:?}");
}

fn disconnects_the_sender(bus: &Bus, fault: Fault) {
    // It is the sender's lane that matters, and `inline` has the same.
    heavy_if(bus.target() == Target::Mixed);
    let [sender, mut witness] = bus.clients();
    let bytes = fault(Message::signal("Faulty").to(&witness.name()).serial(1000));
    assert_fatal(bus, sender, &bytes, &mut witness);
    if bus.target() != Target::Reference {
        eventually("the log names the process", || {
            bus.log().contains(&std::process::id().to_string()) || bus.has_rationed_its_log()
        });
    }
}

fn bad_boolean() -> Value {
    Value::raw("b", &[2, 0, 0, 0])
}

fn a_fault_at_the_end_of_a_long_message_hides_all_of_it(bus: &Bus) {
    for len in [30_000, 1 << 20] {
        let [sender, mut witness] = bus.clients();
        let signal = Message::signal("Long").to(&witness.name()).args([Value::pattern(len), bad_boolean()]);
        assert_fatal(bus, sender, &signal.serial(1000).encode(), &mut witness);
    }
}

fn a_broadcast_that_matches_nobody_is_validated_too(bus: &Bus) {
    let mut sender = bus.client();
    sender.send(Message::signal("Unheard").arg(bad_boolean()));
    assert!(sender.until_closed().is_empty());
}

fn a_call_to_the_driver_is_validated_too(bus: &Bus) {
    let [sender, mut witness] = bus.clients();
    let call = Message::driver("NameHasOwner").arg(Value::raw("s", b"\x03\0\0\0a.\xff\0")).serial(1000);
    assert_fatal(bus, sender, &call.encode(), &mut witness);
}

fn an_array_above_64_mib_disconnects_the_sender(bus: &Bus) {
    heavy_if(true);
    let [sender, mut witness] = bus.clients();
    let signal = Message::signal("Long").to(&witness.name()).arg(Value::pattern((64 << 20) + 1));
    assert_fatal(bus, sender, &signal.serial(1000).encode(), &mut witness);
}

fn the_log_names_the_process_and_the_fault(bus: &Bus) {
    let program = std::fs::read_to_string("/proc/self/comm").unwrap();
    let signal = || Message::signal("Faulty");
    for (word, message) in [
        ("boolean", signal().arg(bad_boolean())),
        ("utf-8", signal().arg(Value::raw("s", b"\x01\0\0\0\xff\0"))),
        ("path", signal().arg(Value::path("/trailing/"))),
        ("signature", signal().arg(Value::Signature("a".into()))),
        ("padding", signal().arg(Value::raw("yu", &[1, 1, 0, 0, 0, 0, 0, 0]))),
    ] {
        let (mut sender, start) = (bus.client(), bus.log().len());
        sender.send(message);
        sender.until_closed();
        eventually("the fault is logged", || bus.log()[start..].ends_with('\n'));
        let line = &bus.log()[start..];
        assert_eq!(line.lines().count(), 1, "{line}");
        assert!(line.contains(&std::process::id().to_string()) && line.contains(program.trim()), "{line}");
        assert!(line.to_lowercase().contains(word), "nothing about {word:?} in: {line}");
    }
}
