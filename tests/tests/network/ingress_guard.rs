//! The guard drops what the administrator's prefixes and rate rule out, and nothing else.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::num::NonZeroU32;
use std::process::Command;
use std::time::Duration;

use busway_shaper::{ConnectionRate, Guard, GuardCounts, Hook, Plan};
use busway_tests::*;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::Signal;

use crate::frames::{ACK, Packet, SYN};
use crate::rig::*;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::DAEMON, [only_packets_for_the_listeners_are_judged]);
    // Each load of the programs is slow under emulation, so these are left out there.
    add!(
        suite,
        Target::DAEMON,
        [
            a_source_may_connect_again_after_a_while,
            a_bus_guards_its_tcp_listener_without_shaping,
            a_bus_limits_the_rate_of_an_ipv6_network_and_busdctl_shows_it,
            a_connection_that_comes_before_the_guard_is_not_served,
            a_guard_beyond_the_limits_is_an_error_in_the_configuration,
        ]
    );
}

const PORT: u16 = 7000;
/// Of a listener on one address.
const NARROW_PORT: u16 = 7001;

fn guard(interfaces: &[&str], allow: &[&str], per_minute: u32, burst: u32, ipv6_prefix: u8) -> Option<Guard> {
    let [per_minute, burst] = [per_minute, burst].map(|number| NonZeroU32::new(number).unwrap());
    let wide = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].map(|any| (any, PORT));
    Some(Guard {
        interfaces: shaping(interfaces).shape,
        allow: allow.iter().map(|prefix| prefix.parse().unwrap()).collect(),
        rate: Some(ConnectionRate { per_minute, burst, ipv6_prefix }),
        listeners: wide
            .into_iter()
            .chain(Net::CLIENT.map(|one| (one, NARROW_PORT)))
            .map(Into::into)
            .collect(),
    })
}

fn counts(steered: &Steered) -> GuardCounts {
    steered.ask(steered.handle.report()).unwrap().guard.unwrap()
}

fn add_addresses(host: &Host, name: &str, [v4, v6]: [IpAddr; 2]) {
    host.ip(&format!("address add {v4}/24 dev {name}\naddress add {v6}/64 dev {name} nodad"));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Untouched,
    Admitted,
    Prefix,
    Rate,
    Malformed,
}

/// Packets in their order, and what becomes of each. The friends' host numbers are `round` and a little more.
fn samples(family: usize, round: u8) -> Vec<(Packet, Fate)> {
    let address = |subnet, host| Net::addresses(subnet, host)[family];
    let (here, added, elsewhere) = (address(0, 2), address(1, 2), address(2, 2));
    let [friend, twin, neighbour, stranger] =
        [address(8, round), address(8, round + 3), address(8, round + 4), address(9, 1)].map(|ip| (ip, 999));
    let syn = |from, to: (IpAddr, u16)| Packet::tcp(from, to, SYN, 0);
    let [first, later] = Packet::tcp(stranger, (here, PORT), SYN, 100).split(64, 1);
    // The flags are in the second fragment, and padding shows others in their place.
    let [tiny, _] = syn(friend, (here, PORT)).split(8, 2);
    let mut samples = vec![
        (syn(stranger, (here, PORT)), Fate::Prefix),
        (syn(stranger, (here, PORT)).extended(3).tagged(0x8100), Fate::Prefix),
        (Packet::tcp(stranger, (here, PORT), ACK, 100), Fate::Prefix),
        (syn(stranger, (here, NARROW_PORT)), Fate::Prefix),
        (syn(stranger, (added, PORT)), Fate::Prefix),
        (first, Fate::Prefix),
        (later, Fate::Untouched),
        (syn(stranger, (added, NARROW_PORT)), Fate::Untouched),
        (syn(stranger, (elsewhere, PORT)), Fate::Untouched),
        (syn(stranger, (here, 22)), Fate::Untouched),
        (syn(stranger, (here, 0)), Fate::Untouched),
        (syn((stranger.0, PORT), (here, 999)), Fate::Untouched),
        (Packet::udp(stranger, (here, PORT), 100), Fate::Untouched),
        (syn(friend, (here, PORT)), Fate::Admitted),
        (syn(friend, (here, NARROW_PORT)), Fate::Admitted),
        (syn(friend, (here, PORT)), Fate::Rate),
        (Packet::tcp(friend, (here, PORT), ACK, 100), Fate::Untouched),
        (syn(friend, (here, 22)), Fate::Untouched),
        (syn(twin, (here, PORT)), if here.is_ipv6() { Fate::Rate } else { Fate::Admitted }),
        (syn(neighbour, (here, PORT)), Fate::Admitted),
        (tiny.padded(&[0, 0, 0, 0, 0x50, ACK, 0, 0]), Fate::Malformed),
    ];
    if here.is_ipv6() {
        samples.push((syn(stranger, (here, PORT)).extended(10), Fate::Prefix));
        samples.push((syn(stranger, (here, PORT)).extended(11), Fate::Malformed));
        samples.push((syn(stranger, (elsewhere, PORT)).extended(11), Fate::Untouched));
    }
    samples
}

fn only_packets_for_the_listeners_are_judged(_: Target) {
    let host = Host::alone();
    let wires =
        [("native", true), ("bare", false), ("open", true)].map(|(name, is)| Wire::new(&host, name, is));
    add_addresses(&host, "native", Net::CLIENT);
    let guard = guard(&["native", "bare"], &["10.77.8.0/24", "fd77:0:0:8::/64"], 1, 2, 126);
    let steered = Steered::start(&host, &Plan { guard, ..shaping(&["native", "bare", "open"]) });
    add_addresses(&host, "lo", Net::addresses(1, 2));
    assert_eq!(
        ["native", "bare"].map(|name| steered.interface(name).hook),
        [Some(Hook::Xdp), Some(Hook::Tc)]
    );

    let mut expected = GuardCounts::default();
    for (wire, round) in wires.iter().zip([16, 32, 48]) {
        // The same program counts what it lets pass.
        let mut passed = 0;
        for (packet, fate) in [samples(0, round), samples(1, round)].concat() {
            let bytes = wire.send(&packet);
            match if wire.name == "open" { Fate::Untouched } else { fate } {
                Fate::Untouched => passed += bytes,
                Fate::Admitted => (passed, expected.admitted) = (passed + bytes, expected.admitted + 1),
                Fate::Prefix => expected.dropped_prefix += 1,
                Fate::Rate => expected.dropped_rate += 1,
                Fate::Malformed => expected.dropped_malformed += 1,
            }
            let report = steered.ask(steered.handle.report()).unwrap();
            let interface = report.interfaces.iter().find(|one| one.name == wire.name).unwrap();
            let seen = (report.guard.unwrap(), interface.background_bytes + interface.floor_bytes);
            assert_eq!(seen, (expected, passed), "on {}: {packet:?}", wire.name);
        }
    }

    // An address that the machine has given up is somebody else's.
    host.ip(&format!("address del {}/24 dev lo", Net::addresses(1, 2)[0]));
    steered.interface("native");
    wires[0].send(&Packet::tcp((Net::SERVER[0], 999), (Net::addresses(1, 2)[0], PORT), SYN, 0));
    assert_eq!(counts(&steered), expected);
}

fn a_source_may_connect_again_after_a_while(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wire = Wire::new(&host, "native", true);
    let steered =
        Steered::start(&host, &Plan { guard: guard(&["native"], &[], 300, 1, 64), ..Plan::default() });
    let syn = |from| Packet::tcp((from, 999), (Net::CLIENT[0], NARROW_PORT), SYN, 0);
    let knock_until = |what, holds: &dyn Fn(GuardCounts) -> bool| {
        eventually(what, || wire.send(&syn(Net::SERVER[0])) > 0 && holds(counts(&steered)));
    };
    knock_until("one is dropped", &|counts| counts.dropped_rate > 0);
    let admitted = counts(&steered).admitted;
    knock_until("one is admitted again", &|counts| counts.admitted > admitted);

    // More sources than the guard remembers.
    let admitted = counts(&steered).admitted;
    for source in 0..20_000 {
        wire.send(&syn(Ipv4Addr::from_bits(0x0a4e_0000 + source).into()));
    }
    assert_eq!(counts(&steered).admitted, admitted + 20_000);
    let (_, maps) = steered.ask(steered.handle.programs()).unwrap();
    let &(.., used, capacity, _) = maps.iter().find(|(name, ..)| name == "SOURCES").unwrap();
    assert!((1000..=capacity.into()).contains(&used) && capacity < 20_000, "{maps:?}");
    assert_eq!(steered.interface("native").ifb, None);
}

/// Begins to connect.
fn dial(host: &Host, from: IpAddr, to: SocketAddr) -> TcpStream {
    let family = if from.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = host.enter(|| rustix::net::socket_with(family, SocketType::STREAM, flags, None)).unwrap();
    rustix::net::bind(&socket, &SocketAddr::new(from, 0)).unwrap();
    assert_eq!(rustix::net::connect(&socket, &to), Err(Errno::INPROGRESS));
    socket.into()
}

/// A bus whose listener on all addresses is guarded on [`Net::LINK`].
fn guarded(target: Target, keys: &str) -> (Setup, Command) {
    let mut setup = Setup::new(target);
    setup.listen.insert(0, format!("tcp:host=localhost,bind=*,port={PORT}"));
    let file = setup.dir().join("own.toml");
    std::fs::write(&file, format!("[guard]\ninterfaces = ['{}']\n{keys}", Net::LINK)).unwrap();
    let mut command = setup.command();
    command.arg("--busway-config").arg(file);
    (setup, command)
}

fn guarded_bus(host: &Host, target: Target, keys: &str) -> Bus {
    require_bpf();
    let (setup, mut command) = guarded(target, keys);
    host.enter(|| Bus::spawn(setup, &mut command))
}

fn a_bus_guards_its_tcp_listener_without_shaping(target: Target) {
    heavy_if(true);
    let net = Net::linked();
    let strangers = Net::addresses(0, 9);
    add_addresses(&net.server, Net::LINK, strangers);
    let ([v4, v6], before) = (Net::SERVER, snapshot(&net.client, Net::LINK));
    let bus = guarded_bus(&net.client, target, &format!("allow = ['{v4}', '{v6}']\nrate = 1000"));
    assert!(net.client.ip("link show").contains("xdp"));

    for family in [0, 1] {
        let listener = SocketAddr::new(Net::CLIENT[family], PORT);
        let stranger = dial(&net.server, strangers[family], listener);
        let elsewhere = dial(&net.server, strangers[family], (listener.ip(), PORT + 1).into());
        let friend = dial(&net.server, Net::SERVER[family], listener);
        eventually("the friend is connected", || friend.peer_addr().is_ok());
        let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        eventually("the stack has answered", || elsewhere.take_error().unwrap().is_some_and(is_refused));
        assert!(stranger.peer_addr().is_err() && stranger.take_error().unwrap().is_none());
    }
    assert!(bus.stop(Signal::TERM).status.success());
    assert_eq!(snapshot(&net.client, Net::LINK), before);
}

fn a_bus_limits_the_rate_of_an_ipv6_network_and_busdctl_shows_it(target: Target) {
    const MANY: u16 = 1000;
    heavy_if(true);
    let host = Host::alone();
    let wire = Wire::new(&host, Net::LINK, true);
    add_addresses(&host, Net::LINK, Net::CLIENT);
    let bus = guarded_bus(&host, target, "rate = 1");
    let knock = |network, host| {
        let from = Ipv6Addr::new(0xfd78, 0, 0, network, host, 0, 0, host);
        wire.send(&Packet::tcp((from, 999), (Net::CLIENT[1], PORT), SYN, 0));
    };
    let counts = || {
        let mut busdctl = Command::new(binary("busdctl"));
        let shown = host.enter(|| run(busdctl.args(["--address", bus.address(), "shape", "--json"])));
        let shown: serde_json::Value = serde_json::from_str(&shown.success()).unwrap();
        let counts = [&shown["guard"]["admitted"], &shown["guard"]["drops"]["rate"]];
        counts.map(|count| count.as_u64().unwrap_or_else(|| panic!("{shown}")))
    };
    (0..MANY).for_each(|network| knock(network, 1));
    assert_eq!(counts(), [MANY.into(), 0]);

    // One passes for each second that this takes.
    (0..MANY).for_each(|host| knock(MANY, host));
    let [admitted, dropped] = counts();
    assert_eq!(admitted + dropped, u64::from(2 * MANY));
    assert!(dropped > u64::from(MANY / 2), "{dropped}");
}

fn a_connection_that_comes_before_the_guard_is_not_served(target: Target) {
    heavy_if(true);
    require_bpf();
    let net = Net::linked();
    let (listener, mut early) = (SocketAddr::new(Net::CLIENT[0], PORT), None);
    let connect = || TcpStream::connect_timeout(&listener, Duration::from_secs(3));
    eventually("the link is up", || {
        net.server.enter(connect).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    });
    let _bus = std::thread::scope(|scope| {
        let bus = scope.spawn(|| guarded_bus(&net.client, target, "allow = ['10.77.8.0/24']"));
        while early.is_none() && !bus.is_finished() {
            early = net.server.enter(connect).ok();
        }
        bus.join().unwrap()
    });
    if early.is_none() {
        skip("the guard was in place before a connection could be made");
    }
    let sockets = net.client.enter(|| std::fs::read_to_string("/proc/thread-self/net/tcp")).unwrap();
    const ESTABLISHED: Option<&str> = Some("01");
    assert!(sockets.lines().all(|line| line.split_whitespace().nth(3) != ESTABLISHED), "{sockets}");
}

fn a_guard_beyond_the_limits_is_an_error_in_the_configuration(target: Target) {
    heavy_if(true);
    let allow: Vec<_> = (0..5000).map(|source| Ipv4Addr::from_bits(source).to_string()).collect();
    let (_setup, mut command) = guarded(target, &format!("allow = {allow:?}"));
    let checked = run(command.arg("--check-config"));
    assert!(!checked.status.success(), "{}", checked.stderr);
    assert!(checked.stderr.contains("5000 prefixes; the limit is 4096"), "{}", checked.stderr);
}
