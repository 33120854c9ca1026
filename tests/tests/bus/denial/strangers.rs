//! Connections that never authenticate lock nobody out (CVE-2014-3639). None of them meets `auth_timeout` here.

use std::io::Write;
use std::os::unix::net::UnixStream;

use busway_shared::wire::{GREETING, SUFFIX};
use busway_tests::*;

use super::{
    Bystanders, assert_another_process_is_answered, assert_rests, await_log, start_with_1024_descriptors,
};
use crate::policy::default_policy;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            one_process_with_every_place_locks_no_other_out,
            one_user_with_every_place_locks_no_other_out,
            they_cannot_use_up_the_buss_descriptors,
        ]
    );
}

/// Connections that stop at each early step, at both of the bus's sockets.
fn strangers(bus: &Bus, count: usize) -> Vec<UnixStream> {
    let openings = [("", &b""[..]), ("", b"\0AUTH\r\n"), (SUFFIX, b""), (SUFFIX, &GREETING)];
    let connect = |&(suffix, bytes): &(&str, &[u8])| {
        let mut socket = UnixStream::connect(bus.dir().join(format!("bus{suffix}"))).unwrap();
        // It may have been turned away already.
        let _ = socket.write_all(bytes);
        socket
    };
    openings[..if bus.target().is_accelerated() { 4 } else { 2 }]
        .iter()
        .cycle()
        .take(count)
        .map(connect)
        .collect()
}

fn one_process_with_every_place_locks_no_other_out(target: Target) {
    let bus = Setup::new(target).limit("max_incomplete_connections", 8).start();
    let mut bystanders = Bystanders::new(&bus);
    let strangers = strangers(&bus, 40);
    assert_another_process_is_answered(&bus);
    await_log(&bus, "raise max_incomplete_connections");
    bystanders.assert_served();
    drop(strangers);
    Client::connect(bus.address(), Via::Unix).round_trip(&mut bystanders.callee);
}

fn one_user_with_every_place_locks_no_other_out(target: Target) {
    let (user, anyone) = (User::named("daemon"), default_policy(r#"<allow user="*"/>"#));
    let bus = Setup::new(target).limit("max_incomplete_connections", 8).with(&anyone).start();
    let mut bystanders = Bystanders::new(&bus);
    let _strangers = user.act(|| strangers(&bus, 40));
    Client::connect(bus.address(), Via::Unix).round_trip(&mut bystanders.callee);
    await_log(&bus, &format!("uid {}): it has not said Hello", user.uid));
    bystanders.assert_served();
}

fn they_cannot_use_up_the_buss_descriptors(target: Target) {
    let bus = start_with_1024_descriptors(Setup::new(target).limit("max_incomplete_connections", 10_000));
    let mut bystanders = Bystanders::new(&bus);
    let _strangers = strangers(&bus, 400);
    assert_another_process_is_answered(&bus);
    await_log(&bus, "turning away");
    assert_rests(&bus);
    let held = descriptors_of(bus.pid()).len();
    assert!(held < 350, "the bus holds {held} descriptors");
    bystanders.assert_served();
}
