//! What goes wrong, or arrives, at the last moment.

use std::fs;

use busway_tests::*;
use rustix::fs::OFlags;
use rustix::process::Signal;

use super::{install, install_with_prelude, installed, reexecute, request, start_installed};
use crate::feed_reader::Feed;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(suite, Target::BUSD, [a_failed_exec_loses_nothing_and_leaves_nothing_open_to_services]);
        add!(
            suite,
            Target::DAEMON,
            [a_signal_during_the_pause_reaches_the_successor, what_is_asked_meanwhile_is_answered_once]
        );
    });
}

fn a_failed_exec_loses_nothing_and_leaves_nothing_open_to_services(target: Target) {
    let bus = start_installed(Setup::new(target));
    let last_use = if target.is_accelerated() { "--helper" } else { "--probe" };
    install_with_prelude(&bus, last_use, &format!("chmod({:?}, 0644);", installed(bus.dir())));
    let [mut asker, mut sender, mut subscriber] = bus.clients();
    let feed = Feed::open(&mut subscriber, &["member='Fed'"]);

    let serial = asker.send(request());
    while !asker.has_input() {
        // Behind a call of the bus, the daemon publishes them.
        let call = sender.send(Message::driver("GetId"));
        let sent = [(); 8].map(|()| sender.send(Message::signal("Fed")));
        assert_eq!(sent.map(|_| feed.signal().serial), sent);
        sender.answer(call);
    }
    let answer = asker.answer(serial);
    assert!(answer.args[0].text().contains("cannot execute it"), "{answer:?}");

    for entry in fs::read_dir(format!("/proc/{}/fdinfo", bus.pid())).unwrap().flatten() {
        let facts = fs::read_to_string(entry.path()).unwrap_or_default();
        let Some(flags) = facts.lines().find_map(|line| line.strip_prefix("flags:\t")) else { continue };
        let is_standard = ["0", "1", "2"].iter().any(|number| entry.file_name() == *number);
        assert!(
            is_standard || u32::from_str_radix(flags, 8).unwrap() & OFlags::CLOEXEC.bits() != 0,
            "{entry:?}"
        );
    }
    bus.expect_carried(2, || sender.round_trip(&mut subscriber));
    subscriber.add_match("member='ActivatableServicesChanged'");
    bus.signal(Signal::HUP);
    assert_eq!(subscriber.recv().member(), "ActivatableServicesChanged");
    install(bus.dir(), &binary("busd"));
    reexecute(&bus);
}

fn a_signal_during_the_pause_reaches_the_successor(target: Target) {
    let bus = Bus::start(target);
    let [mut sender, reader] = bus.clients();
    // Saving this keeps the old program busy after its last turn.
    sender.send(Message::signal("Long").to(&reader.name()).arg(Value::Bytes(vec![0; 60 << 20])));
    sender.send(request());
    let begun = std::time::Instant::now();
    while !bus.log().contains("re-executing") {
        assert!(begun.elapsed() < deadline(), "{}", bus.log());
        std::thread::yield_now();
    }
    assert!(bus.stop(Signal::TERM).status.success());
}

fn what_is_asked_meanwhile_is_answered_once(target: Target) {
    let bus = Bus::start(target);
    let mut asker = bus.client();
    let [first, second, reload] =
        [request(), request(), Message::driver("ReloadConfig")].map(|call| asker.send(call));
    assert!(asker.answer(second).args[0].text().contains("already"));
    assert_eq!([first, reload].map(|serial| asker.answer(serial).kind), [kind::RETURN; 2]);
    assert!(asker.drain().is_empty());
}
