//! A network helper without a bus, and interfaces on which a test makes packets arrive.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, UdpSocket};
use std::process::Command;

use busway_loader::traffic::{Needs, Traffic};
use busway_shaper::{Class, ClassKind, Error, Flow, Handle, Helper, Interface, Plan, Protocol, StreamId};
use busway_tests::{Host, binary, deadline, require, skip};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::CapabilitySet;
use tokio::runtime::{Builder, Runtime};

use crate::frames::Packet;

/// Skips the test where the programs cannot be loaded.
pub fn require_bpf() {
    require(CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN, "the network helper");
    let users = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    if !users.is_empty() && !users.contains(&u32::MAX.to_string()) {
        skip("CAP_BPF counts only outside a user namespace");
    }
}

/// Another's copy of the programs, which stand for any XDP or tc program.
pub fn foreign_programs(needs: Needs) -> Traffic {
    require_bpf();
    Traffic::load(needs).unwrap()
}

pub fn shaping(names: &[&str]) -> Plan {
    Plan { shape: names.iter().map(|&name| name.into()).collect(), ..Plan::default() }
}

pub fn flow(protocol: Protocol, local_port: u16) -> Flow {
    Flow { protocol, local: None, local_port, remote: None, remote_port: 0 }
}

pub struct Steered {
    pub helper: Helper,
    pub handle: Handle,
    runtime: Runtime,
}

impl Steered {
    pub fn start(host: &Host, plan: &Plan) -> Self {
        require_bpf();
        let mut command = Command::new(binary("busd"));
        command.arg("--network-helper");
        // Under emulation, the verifier takes long.
        let helper = host.enter(|| Helper::start(command, plan, 3 * deadline())).unwrap();
        Self { handle: helper.handle(), helper, runtime: Builder::new_current_thread().build().unwrap() }
    }

    pub fn ask<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.runtime.block_on(request)
    }

    pub fn stream(&self, id: u64, flows: &[Flow], rate: Option<u64>) {
        self.ask(self.handle.set_stream(StreamId(id), flows.into(), rate)).unwrap();
    }

    pub fn remove(&self, id: u64) {
        self.ask(self.handle.remove_stream(StreamId(id))).unwrap();
    }

    pub fn limit(&self, name: &str, rate: Option<u64>) {
        self.ask(self.handle.set_background(name, rate)).unwrap();
    }

    /// It takes in every change that was made to the host before.
    pub fn interface(&self, name: &str) -> Interface {
        let report = self.ask(self.handle.report()).unwrap();
        report.interfaces.into_iter().find(|one| one.name == name).unwrap()
    }

    pub fn class(&self, name: &str, kind: ClassKind) -> Class {
        let interface = self.interface(name);
        *interface.classes.iter().find(|one| one.kind == kind).unwrap_or_else(|| panic!("{interface:?}"))
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// A tap or tun device. Nothing arrives on it but what the test sends, and that before `send` returns.
pub struct Wire {
    pub name: &'static str,
    pub is_ethernet: bool,
    file: File,
}

impl Wire {
    pub fn new(host: &Host, name: &'static str, is_ethernet: bool) -> Self {
        let file = host.enter(|| crate::sys::tun(name, is_ethernet));
        host.ip(&format!("link set {name} addrgenmode none\nlink set {name} up"));
        Self { name, is_ethernet, file }
    }

    /// Closing the file is not enough while another test's child, yet to execute its program, has a copy.
    pub fn unplug(self, host: &Host, name: &str) {
        host.ip(&format!("link del {name}"));
    }

    /// Returns the packet's length.
    pub fn send(&self, packet: &Packet) -> u64 {
        self.send_bytes(&packet.bytes(self.is_ethernet))
    }

    pub fn send_bytes(&self, bytes: &[u8]) -> u64 {
        (&self.file).write(bytes).unwrap() as u64
    }
}

pub fn index_of(host: &Host, name: &str) -> u32 {
    host.ip(&format!("link show {name}")).split(':').next().unwrap().parse().unwrap()
}

/// All links, qdiscs, and the ingress filters of one interface.
pub fn snapshot(host: &Host, name: &str) -> String {
    // The state of a link settles a moment after it is brought up.
    let links = host.ip("link show").replace("NO-CARRIER,", "");
    let links = links.lines().flat_map(|line| line.split(" state ").next()).collect::<Vec<_>>().join("\n");
    links + &host.tc(&format!("qdisc show\nfilter show dev {name} ingress"))
}

pub fn udp(host: &Host, address: IpAddr, port: u16) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind((address, port))).unwrap();
    socket.set_read_timeout(Some(deadline())).unwrap();
    socket
}

/// Far more than a class at the lowest rate holds, and less than a socket does.
pub const BURST: usize = 40;

pub fn send_burst(from: &UdpSocket, to: &UdpSocket) {
    for _ in 0..BURST {
        from.send_to(&[0; 1000], to.local_addr().unwrap()).unwrap();
    }
}

/// If a limit drops any of it, the answer takes the whole timeout of `to`.
pub fn burst_passes(from: &UdpSocket, to: &UdpSocket) -> bool {
    send_burst(from, to);
    (0..BURST).all(|_| to.recv(&mut [0; 2000]).is_ok_and(|length| length == 1000))
}

#[track_caller]
pub fn assert_burst_passes(from: &UdpSocket, to: &UdpSocket) {
    assert!(burst_passes(from, to), "a part of the burst was lost");
}
