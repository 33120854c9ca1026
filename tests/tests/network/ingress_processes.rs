//! However our processes end, traffic flows; and only the helper holds a privilege.

use std::fs;
use std::net::UdpSocket;
use std::time::Duration;

use busway_shaper::ClassKind::Background;
use busway_shaper::Protocol::Udp;
use busway_shaper::{Error, Guard, LEASE, Plan};
use busway_tests::*;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use crate::ingress_host::{assert_shaped, limiting};
use crate::rig::*;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::DAEMON, [a_killed_helper_leaves_nothing_that_acts_and_the_next_start_cleans_up]);
    // Each load of the programs is slow under emulation, so these are left out there.
    add!(
        suite,
        Target::DAEMON,
        [
            limits_lapse_when_nobody_steers,
            a_start_leaves_alone_what_a_running_helper_owns,
            nothing_remains_after_a_bus_has_ended_in_any_way,
            the_bus_serves_on_without_its_helper,
            without_privileges_the_bus_serves_and_says_what_it_lacks,
        ]
    );
    add!(suite, Target::BUSD, [only_the_helpers_hold_a_capability_or_a_program]);
}

/// Its descriptors are closed by then.
fn await_exit(pid: u32) {
    eventually("the helper has exited", || {
        let status = status_of(pid);
        status.is_empty() || status.contains("State:\tZ")
    });
}

/// A helper whose limit drops packets, and a sender whose packets it drops.
fn throttling(net: &Net, plan: &Plan) -> (Steered, UdpSocket) {
    let steered = Steered::start(&net.client, plan);
    let server = udp(&net.server, Net::SERVER[0], 9);
    steered.stream(1, &[flow(Udp, 1)], None);
    steered.limit(Net::LINK, Some(1));
    send_burst(&server, &udp(&net.client, Net::CLIENT[0], 8));
    assert!(steered.class(Net::LINK, Background).dropped_packets > 0);
    (steered, server)
}

fn a_killed_helper_leaves_nothing_that_acts_and_the_next_start_cleans_up(_: Target) {
    let net = Net::linked();
    // With a qdisc there, every kernel gets a filter, which outlives the helper.
    net.client.tc(&format!("qdisc add dev {} ingress", Net::LINK));
    let _bare = Wire::new(&net.client, "bare", false);
    let before = snapshot(&net.client, Net::LINK);
    let listener = net.client.enter(|| std::net::TcpListener::bind((Net::CLIENT[0], 0))).unwrap();
    let guard = Guard {
        interfaces: vec![Net::LINK.into()],
        allow: vec!["10.77.8.0/24".parse().unwrap()],
        rate: None,
        listeners: vec![listener.local_addr().unwrap()],
    };
    let plan = Plan { guard: Some(guard), without_xdp: true, ..shaping(&[Net::LINK, "bare"]) };
    let (steered, server) = throttling(&net, &plan);
    signal(steered.helper.pid(), Signal::KILL);
    await_exit(steered.helper.pid());
    assert!(matches!(steered.ask(steered.handle.report()), Err(Error::Gone(_))));

    net.server.enter(|| std::net::TcpStream::connect_timeout(&listener.local_addr()?, deadline())).unwrap();
    // A kernel worker empties the stub's table, some time after the helper's end.
    eventually("a whole burst passes", || {
        let download = udp(&net.client, Net::CLIENT[0], 0);
        download.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        burst_passes(&server, &download)
    });
    // The limit would also have lapsed by itself, but only the stub ends with its process.
    let left = snapshot(&net.client, Net::LINK);
    assert!(left.contains("name busway_last"), "{left}");
    let _next = Steered::start(&net.client, &Plan { without_xdp: true, ..Plan::default() });
    assert_eq!(snapshot(&net.client, Net::LINK), before);
}

fn limits_lapse_when_nobody_steers(_: Target) {
    heavy_if(true);
    let net = Net::linked();
    let (steered, server) = throttling(&net, &shaping(&[Net::LINK]));
    let download = udp(&net.client, Net::CLIENT[0], 9);
    std::thread::sleep(LEASE);
    assert_burst_passes(&server, &download);

    let dropped = steered.class(Net::LINK, Background).dropped_packets;
    send_burst(&server, &download);
    assert!(steered.class(Net::LINK, Background).dropped_packets > dropped);
}

fn a_start_leaves_alone_what_a_running_helper_owns(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wire = Wire::new(&host, "bare", false);
    host.ip("link add busway-mine type ifb");
    let before = snapshot(&host, "bare");
    let first = limiting(&host, &["bare"]);
    let second = limiting(&host, &["bare"]);
    first.limit("bare", None);
    assert_shaped(&second, "bare", &wire);
    second.limit("bare", None);
    first.limit("bare", Some(10_000_000));
    assert_shaped(&first, "bare", &wire);

    // The qdisc that the first has made goes with the last.
    drop(first);
    second.limit("bare", Some(10_000_000));
    assert_shaped(&second, "bare", &wire);
    drop(second);
    assert_eq!(snapshot(&host, "bare"), before);
}

/// Also returns the id of its network helper.
fn shaping_bus(host: &Host, setup: Setup) -> (Bus, u32) {
    require_bpf();
    let mut command = setup.command();
    let bus = host.enter(|| Bus::spawn(setup, command.args(["--shape=bare", "--shape=native"])));
    let helper = children_of(bus.pid()).into_iter().find(|&child| status_of(child).contains("busd-network"));
    let helper = helper.unwrap_or_else(|| panic!("no network helper:\n{}", bus.log()));
    (bus, helper)
}

fn nothing_remains_after_a_bus_has_ended_in_any_way(target: Target) {
    heavy_if(true);
    let host = Host::alone();
    let _wires = [Wire::new(&host, "bare", false), Wire::new(&host, "native", true)];
    let before = snapshot(&host, "bare");

    let (bus, helper) = shaping_bus(&host, Setup::new(target));
    [bus.pid(), helper].into_iter().for_each(|pid| signal(pid, Signal::STOP));
    [helper, bus.pid()].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    await_exit(helper);
    eventually("the kernel has removed the XDP program", || !snapshot(&host, "bare").contains("xdp"));
    assert!(snapshot(&host, "bare").contains("busway"));

    // The service manager signals all of a unit's processes, and a user only the bus.
    for signals_all in [true, false] {
        let (bus, helper) = shaping_bus(&host, Setup::new(target));
        if signals_all {
            signal(helper, Signal::TERM);
        }
        assert!(bus.stop(Signal::TERM).status.success());
        assert_eq!(snapshot(&host, "bare"), before);
    }

    let (bus, helper) = shaping_bus(&host, Setup::new(target));
    bus.stop(Signal::KILL);
    await_exit(helper);
    assert_eq!(snapshot(&host, "bare"), before);
}

fn the_bus_serves_on_without_its_helper(target: Target) {
    heavy_if(true);
    let host = Host::alone();
    let (bus, helper) = shaping_bus(&host, Setup::new(target));
    assert!(bus.log().contains("no network interface bare"), "{}", bus.log());
    // It is meant for the bus.
    signal(helper, Signal::HUP);
    let _wire = Wire::new(&host, "bare", false);
    eventually("the helper has found the interface", || bus.log().contains("ready to shape bare"));
    signal(helper, Signal::KILL);
    eventually("the bus has said so", || bus.log().contains("the network helper has died"));
    let [mut caller, mut callee] = bus.clients();
    caller.round_trip(&mut callee);
}

fn without_privileges_the_bus_serves_and_says_what_it_lacks(target: Target) {
    heavy_if(true);
    let setup = Setup::new(target);
    let mut command = setup.command();
    let bus = without(CapabilitySet::NET_ADMIN, || Bus::spawn(setup, command.arg("--shape=busway-none")));
    let [mut caller, mut callee] = bus.clients();
    caller.round_trip(&mut callee);
    let log = bus.log();
    assert!(log.contains("nothing is shaped or guarded: busd lacks CAP_NET_ADMIN"), "{log}");
}

fn only_the_helpers_hold_a_capability_or_a_program(target: Target) {
    heavy_if(true);
    let (host, user) = (Host::alone(), User::named("daemon"));
    let mut setup = Setup::new(target).with("<user>daemon</user>");
    setup.policy += r#"<allow user="*"/>"#;
    let (bus, helper) = shaping_bus(&host, setup);
    let holds = |status: &str, set: CapabilitySet| {
        let lines = [("CapPrm", set.bits()), ("CapEff", set.bits()), ("CapInh", 0), ("CapAmb", 0)];
        lines.iter().all(|(name, bits)| status.contains(&format!("{name}:\t{bits:016x}\n")))
    };
    let loading = CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN;
    let status = status_of(helper);
    assert!(holds(&status, loading), "{status}");
    assert!(status.contains(&format!("Uid:\t{0}\t{0}\t{0}", user.uid)) && status.contains("NoNewPrivs:\t1"));
    for thread in fs::read_dir(format!("/proc/{}/task", bus.pid())).unwrap() {
        // The thread of a request may have ended.
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap_or_default();
        assert!(status.is_empty() || holds(&status, CapabilitySet::empty()), "{status}");
    }
    for other in children_of(bus.pid()).into_iter().filter(|&child| child != helper) {
        assert!(holds(&status_of(other), loading), "{}", status_of(other));
    }

    // It still takes on an interface that appears now.
    let _wires = [Wire::new(&host, "bare", false), Wire::new(&host, "native", true)];
    eventually("both are shaped", || bus.log().matches("ready to shape").count() == 2);
    assert!(bus.log().contains("where XDP"), "{}", bus.log());
    require(CapabilitySet::SYS_PTRACE, "seeing another user's descriptors");
    let kinds = bpf_descriptors(bus.pid());
    assert!(kinds.iter().all(|kind| kind == "-map" && target.is_accelerated()), "{kinds:?}");
}
