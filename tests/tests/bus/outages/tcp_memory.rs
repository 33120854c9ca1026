//! The kernel runs out of TCP memory, which every lane socket draws on. That starves the whole machine's sockets, so
//! these tests run only in a guest, and alone.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use busway_tests::*;

use crate::denial::{Bystanders, assert_rests, await_log, start_after};

const TCP_MEM: &str = "/proc/sys/net/ipv4/tcp_mem";

pub fn register(suite: &mut Suite) {
    suite.alone_in_a_guest(|suite| {
        add!(
            suite,
            Target::INLINE,
            [the_daemon_lane_goes_on_and_the_inline_lane_loses_nothing, in_a_memory_cgroup_lanes_go_on_too]
        );
    });
}

/// Keeps the machine beyond its limit until it is dropped.
pub struct Shortage {
    before: String,
    _hogs: Vec<[TcpStream; 2]>,
}

impl Shortage {
    pub fn begin() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let hog = |_| {
            let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            near.set_nonblocking(true).unwrap();
            while near.write(&[0; 1 << 16]).is_ok() {}
            [near, listener.accept().unwrap().0]
        };
        // Each CPU counts up to a megabyte before it tells the others.
        let shortage =
            Self { before: fs::read_to_string(TCP_MEM).unwrap(), _hogs: (0..8).map(hog).collect() };
        fs::write(TCP_MEM, "1 1 1").unwrap();
        shortage
    }
}

impl Drop for Shortage {
    fn drop(&mut self) {
        fs::write(TCP_MEM, &self.before).unwrap();
    }
}

fn assert_recovers(bus: &Bus, pair: &mut Bystanders<'_>) {
    pair.assert_served();
    eventually("lanes are granted again", || Hand::is_granted(bus.address()));
    await_log(bus, "the kernel has TCP memory again");
    Bystanders::new(bus).assert_served();
}

fn the_daemon_lane_goes_on_and_the_inline_lane_loses_nothing(target: Target) {
    let bus = Bus::start(target);
    let mut pair = Bystanders::new(&bus);
    let mut plain = bus.client_via(Via::Unix);
    pair.assert_served();

    let shortage = Shortage::begin();
    let (callee, before) = (pair.callee.name(), bus.status().kernel);
    let call = |len| Message::call(&callee, "Echo").arg(Value::pattern(len));
    let calls = [20_000, 10, 100_000].map(|len| (len, pair.caller.send(call(len))));
    await_log(&bus, "the kernel is short of TCP memory");
    assert_eq!(bus.status().kernel, before);
    assert!(!Hand::is_granted(bus.address()));
    bus.client_via(Via::Unix).round_trip(&mut plain);
    let serial = pair.callee.send(Message::signal("Still").to(&plain.name()));
    assert_eq!(plain.recv().serial, serial);
    assert_rests(&bus);

    drop(shortage);
    for (len, serial) in calls {
        assert_eq!(pair.callee.echo().serial, serial);
        assert!(pair.caller.answer(serial).value() == Value::pattern(len));
    }
    assert_recovers(&bus, &mut pair);
}

/// As under systemd. There each lane socket has a reserve.
pub fn start_in_a_memory_cgroup(target: Target) -> Bus {
    if fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").is_err() {
        skip("there is no memory controller at /sys/fs/cgroup");
    }
    let script = r#"cd /sys/fs/cgroup && mkdir -p busway && echo $$ > busway/cgroup.procs && exec "$@""#;
    start_after(Setup::new(target), script)
}

fn in_a_memory_cgroup_lanes_go_on_too(target: Target) {
    let bus = start_in_a_memory_cgroup(target);
    let mut pair = Bystanders::new(&bus);
    pair.assert_served();

    let shortage = Shortage::begin();
    eventually("no lanes are granted", || !Hand::is_granted(bus.address()));
    for len in [10, 20_000, 3000, 100_000, 10] {
        let serial = pair.caller.send(Message::call(&pair.callee.name(), "Echo").arg(Value::pattern(len)));
        assert_eq!(pair.callee.echo().serial, serial);
        assert!(pair.caller.answer(serial).value() == Value::pattern(len));
    }
    await_log(&bus, "the kernel is short of TCP memory");
    pair.assert_served();
    drop(shortage);
    assert_recovers(&bus, &mut pair);
}
