//! The state of a bus that holds something of every kind. `BUSWAY_TEST_SAMPLE` names a file to keep it in.

use std::fs;

use busway_tests::shaping::set_stream;
use busway_tests::*;

use super::scenes::*;
use super::{install_with_prelude, reexecute};
use crate::activation::{await_file, start_service, update_environment, with_services};
use crate::descriptors::{contents, file_with};
use crate::monitors::monitor;
use crate::streams::{SOME_ENDS, succeed};
use crate::tap::Tap;

const SLOW: &str = "com.example.Slow";

pub fn register(suite: &mut Suite) {
    suite
        .full_only(|suite| add!(suite, Target::INLINE, [a_state_with_something_of_every_kind_is_taken_over]));
}

fn a_state_with_something_of_every_kind_is_taken_over(target: Target) {
    let net = Net::linked();
    let slow = "Exec=/bin/sh -c 'echo > DIR/ran; while [ -e DIR/ran ]; do sleep 0.2; done'";
    let mut setup = with_services(target, &[(SLOW, slow)]).limit("service_start_timeout", 900_000);
    setup = setup.with("<auth>DBUS_COOKIE_SHA1</auth><auth>ANONYMOUS</auth><allow_anonymous/>");
    setup = setup.with(r#"<policy user="no-such-user"><allow own="*"/></policy>"#);
    setup.listen.insert(0, "tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    let mut command = super::command_installed(&setup);
    command.arg(format!("--pool={POOL}")).args(["--shape", Net::LINK]).env("HOME", setup.dir());
    let bus = net.client.enter(|| Bus::spawn(setup, &mut command));

    let scenes = [names, rules, calls, half_read, handshake, feed, pool];
    let sequels = scenes.map(|scene| scene(&bus));
    let _tap = Tap::open(&bus, &["member='Tapped'"]);
    let (_remote, mut challenged) = net.client.enter(|| (tcp_client(&bus), tcp_link(&bus)));
    assert!(challenged.ask("AUTH DBUS_COOKIE_SHA1 30").starts_with("DATA"));
    let [mut sender, mut reader] = bus.clients();
    succeed(&mut sender, set_stream("film", "tcp", SOME_ENDS, 1_000_000, 0.5));
    sender.call(update_environment("KEPT", "yes"));
    sender.send(Message::call(SLOW, "Waiting").fd(file_with("waiting")));
    sender.send(start_service(SLOW));
    await_file(bus.dir().join("ran"));
    // More descriptors than a socket is given at once, so that short messages stay in the queue.
    for number in 0..70 {
        sender.send(Message::signal("Queued").to(&reader.name()).fd(file_with(&number.to_string())));
    }
    sender.sync();
    let watcher = monitor(&bus, &["member='Seen'"]);
    let peers = bus.status().peers;

    let copy = bus.dir().join("state");
    let prelude = format!(
        "sendfile(creat({copy:?}, 0644), atoi(flag + strlen(\"--resume=\")), &(off_t){{0}}, 1 << 30);"
    );
    install_with_prelude(&bus, "--resume=", &prelude);
    reexecute(&bus);
    if let Some(file) = std::env::var_os("BUSWAY_TEST_SAMPLE") {
        fs::copy(&copy, file).unwrap();
    }
    let state = fs::read(copy).unwrap();
    assert!(state.starts_with(b"BUSWAYST") && state.windows(6).any(|bytes| bytes == b"Queued"));
    assert_eq!(bus.status().peers, peers);
    (0..70).for_each(|number| assert_eq!(contents(&reader.recv()), [number.to_string()]));
    drop(watcher);
    eventually("the monitor has left", || bus.status().peers < peers);
    sequels.into_iter().for_each(|sequel| sequel());
}
