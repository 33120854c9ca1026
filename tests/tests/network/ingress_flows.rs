//! Packets are counted for the right stream, and queue in the right class.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};

use busway_loader::traffic::Needs;
use busway_shaper::ClassKind::{self, Acks, Background, Control, Ssh, Stream, Streams};
use busway_shaper::Protocol::{Tcp, Udp};
use busway_shaper::{Error, FLOOR_RATE, Flow, Hook, Interface, MAX_FLOWS, MAX_STREAMS, MIN_RATE, StreamId};
use busway_tests::*;

use crate::frames::{ACK, Packet, SYN};
use crate::rig::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            every_packet_is_counted_once_and_queued_in_its_class,
            a_limit_drops_the_background_and_spares_the_streams_and_the_floor,
        ]
    );
    // Each load of the programs is slow under emulation, so these are left out there.
    add!(suite, Target::DAEMON, [the_helper_checks_every_request, merged_packets_count_as_they_arrived]);
}

const fn stream(id: u64) -> ClassKind {
    Stream(StreamId(id))
}

/// Packets for the flows of [`set_streams`], and where each belongs.
fn samples(family: usize) -> Vec<(Packet, ClassKind)> {
    let [here, there, other] = [2, 1, 3].map(|host| Net::addresses(0, host)[family]);
    let exact = stream(family as u64 + 1);
    let video = Packet::tcp((there, 80), (here, 4000), ACK, 500);
    let [first, later] = Packet::udp((other, 9), (here, 5004), 900).split(512, 1);
    let [first_other, later_other] = Packet::udp((other, 9), (here, 5005), 900).split(512, 2);
    let [first_dns, later_dns] = Packet::udp((other, 53), (here, 999), 900).split(512, 3);
    let (icmp, dhcp) = [(1, (67, 68)), (58, (547, 546))][family];
    vec![
        (video.clone(), exact),
        (video.clone().extended(3), exact),
        (video.clone().tagged(0x8100), exact),
        (video.tagged(0x8100).tagged(0x88a8), exact),
        (Packet::tcp((there, 80), (here, 4000), ACK, 0), exact),
        (Packet::tcp((there, 80), (here, 4001), ACK, 500), stream(3)),
        (Packet::tcp((there, 81), (here, 4001), ACK, 500), stream(4)),
        (Packet::tcp((other, 80), (here, 4000), ACK, 500), Background),
        (Packet::udp((other, 80), (here, 4000), 500), Background),
        (first, stream(5)),
        (later, stream(5)),
        (first_other, Background),
        (later_other, Background),
        (first_dns, Control),
        (later_dns, Control),
        // A flow without a port does not take these.
        (Packet::tcp((there, 22), (here, 999), ACK, 100), Ssh),
        (Packet::tcp((there, 53), (here, 999), ACK, 100), Control),
        (Packet::tcp((other, 999), (here, 22), ACK, 100), Ssh),
        (Packet::udp((other, dhcp.0), (here, dhcp.1), 300), Control),
        (Packet::ip(other, here, icmp, vec![0; 64]), Control),
        (Packet::tcp((other, 443), (here, 999), ACK, 0).padded(&[0; 6]), Acks),
        (Packet::tcp((other, 443), (here, 999), SYN | ACK, 0), Acks),
        (Packet::ip(other, here, 47, vec![0; 64]), Background),
        (Packet::ip(other, here, 6, vec![0; 2]), Background),
    ]
}

fn set_streams(steered: &Steered) {
    let from = |remote, remote_port| Flow { remote: Some(remote), remote_port, ..flow(Tcp, 0) };
    let exact = |local, remote| Flow { local: Some(local), local_port: 4000, ..from(remote, 80) };
    let IpAddr::V4(v4) = Net::CLIENT[0] else { unreachable!() };
    // The least specific first, which must not matter.
    steered.stream(4, &Net::SERVER.map(|server| from(server, 0)), None);
    steered.stream(3, &Net::SERVER.map(|server| from(server, 80)), None);
    steered.stream(1, &[exact(v4.to_ipv6_mapped().into(), Net::SERVER[0])], None);
    steered.stream(2, &[exact(Net::CLIENT[1], Net::SERVER[1])], None);
    steered.stream(5, &[Flow { local: Some([0; 4].into()), ..flow(Udp, 5004) }], None);
}

/// The bytes that have arrived. The floor's classes count as one, under `Control`.
fn arrived(interface: &Interface) -> BTreeMap<ClassKind, u64> {
    let streams = interface.stream_bytes.iter().map(|(&id, &bytes)| (Stream(id), bytes));
    let all = streams.chain([(Background, interface.background_bytes), (Control, interface.floor_bytes)]);
    all.filter(|&(_, bytes)| bytes > 0).collect()
}

fn every_packet_is_counted_once_and_queued_in_its_class(_: Target) {
    let host = Host::alone();
    let wires =
        [("native", true), ("taken", true), ("bare", false)].map(|(name, is)| Wire::new(&host, name, is));
    let foreign = foreign_programs(Needs { xdp: true, redirect: false });
    let index = index_of(&host, "taken");
    let _theirs = host.enter(|| foreign.attach_xdp(index).unwrap());
    let steered = Steered::start(&host, &shaping(&["native", "taken", "bare"]));
    let filters = || host.tc("filter show dev native ingress\nfilter show dev bare ingress");
    let before = filters();
    set_streams(&steered);
    assert!(before.contains("busway") && filters() == before, "{before}");

    for (wire, hook) in wires.iter().zip([Hook::Xdp, Hook::Tc, Hook::Tc]) {
        steered.limit(wire.name, Some(10_000_000));
        let (mut counted, mut queued) = (BTreeMap::new(), BTreeMap::new());
        let mut expect = |bytes, kind, what: &dyn std::fmt::Debug| {
            *counted.entry(if matches!(kind, Ssh | Acks) { Control } else { kind }).or_default() += bytes;
            *queued.entry(if matches!(kind, Stream(_)) { Streams } else { kind }).or_default() += bytes;
            assert_eq!(arrived(&steered.interface(wire.name)), counted, "on {}: {what:?}", wire.name);
        };
        for (packet, kind) in [samples(0), samples(1)].concat() {
            // The kernel takes the outer VLAN tag off before tc.
            let untagged = 4 * u64::from(wire.is_ethernet && packet.is_tagged());
            let bytes = wire.send(&packet);
            expect(bytes - if hook == Hook::Tc { untagged } else { 0 }, kind, &packet);
        }
        if wire.is_ethernet {
            expect(wire.send_bytes(&[&[2; 12][..], &[8, 6], &[0; 28]].concat()), Control, &"ARP");
        }
        if hook == Hook::Xdp {
            *queued.get_mut(&Streams).unwrap() -= 4 * 4;
        }
        let sent =
            || steered.interface(wire.name).classes.iter().map(|one| (one.kind, one.sent_bytes)).collect();
        eventually("the queues are empty", || {
            steered.interface(wire.name).classes.iter().all(|one| one.queued_bytes == 0)
        });
        let sent: BTreeMap<_, u64> = sent();
        assert_eq!((sent, steered.interface(wire.name).hook), (queued, Some(hook)), "on {}", wire.name);
    }

    // A later stream in the same place starts from nothing.
    steered.remove(4);
    steered.stream(6, &[flow(Udp, 1)], None);
    assert_eq!(steered.interface("native").stream_bytes[&StreamId(6)], 0);
}

fn a_limit_drops_the_background_and_spares_the_streams_and_the_floor(_: Target) {
    let net = Net::linked();
    let steered = Steered::start(&net.client, &shaping(&[Net::LINK]));
    let class = |kind| steered.class(Net::LINK, kind);
    let redirected = || steered.interface(Net::LINK).classes.iter().map(|one| one.sent_bytes).sum::<u64>();
    for (here, there) in Net::CLIENT.into_iter().zip(Net::SERVER) {
        let [server, resolver] = [9, 53].map(|port| udp(&net.server, there, port));
        let [video, capped, download, lookup] = [1, 2, 3, 4].map(|port| udp(&net.client, here, 5000 + port));
        let before = redirected();
        assert_burst_passes(&server, &download);
        steered.stream(1, &[flow(Udp, 5001)], None);
        assert_burst_passes(&server, &download);
        assert_eq!(redirected(), before, "without a limit nothing is redirected");

        // A stream's own rate limits nothing else.
        steered.stream(2, &[flow(Udp, 5002)], Some(1));
        send_burst(&server, &capped);
        assert_burst_passes(&server, &download);
        assert!(class(stream(2)).dropped_packets > 0 && class(stream(2)).rate == Some(MIN_RATE));
        steered.remove(2);

        let dropped = class(Background).dropped_packets;
        steered.limit(Net::LINK, Some(1));
        send_burst(&server, &download);
        assert!(class(Background).dropped_packets > dropped);
        assert_eq!([Background, Ssh].map(|kind| class(kind).rate), [Some(MIN_RATE), Some(FLOOR_RATE)]);
        download.recv(&mut [0; 2000]).unwrap();

        // While the background's queue is full, and after the neighbours have been forgotten.
        net.server.ip("neighbour flush all");
        let passed = [Streams, Control, Ssh].map(|kind| class(kind).sent_bytes);
        send_burst(&server, &download);
        resolver.send_to(b"answer", lookup.local_addr().unwrap()).unwrap();
        assert_eq!(lookup.recv(&mut [0; 100]).unwrap(), 6);
        let sshd = net.client.enter(|| TcpListener::bind((here, 22))).unwrap();
        steered.interface(Net::LINK);
        net.server.enter(|| TcpStream::connect((here, 22))).unwrap().write_all(b"ls").unwrap();
        sshd.accept().unwrap().0.read_exact(&mut [0; 2]).unwrap();
        steered.interface(Net::LINK);
        assert_burst_passes(&server, &video);
        for (kind, before) in [Streams, Control, Ssh].into_iter().zip(passed) {
            assert!(class(kind).sent_bytes > before && class(kind).dropped_packets == 0, "{:?}", class(kind));
        }

        steered.remove(1);
        assert_eq!(steered.interface(Net::LINK).background_rate, None);
        eventually("the background's queue is empty", || class(Background).queued_bytes == 0);
    }
}

fn the_helper_checks_every_request(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wires = ["named", "other"].map(|name| Wire::new(&host, name, true));
    let steered = Steered::start(&host, &shaping(&["named"]));
    let refusal = |outcome: Result<(), Error>| match outcome {
        Err(Error::Refused(why)) => why,
        other => panic!("{other:?}"),
    };
    let set = |flows| refusal(steered.ask(steered.handle.set_stream(StreamId(999), flows, None)));
    let limit = |name| refusal(steered.ask(steered.handle.set_background(name, Some(1))));
    assert!(limit("named").contains("without a stream"));
    assert!(set(vec![flow(Tcp, 1); MAX_FLOWS + 1]).contains("the limit is 64"));
    let mixed = Flow { local: Some(Net::CLIENT[0]), remote: Some(Net::SERVER[1]), ..flow(Tcp, 1) };
    assert!(set(vec![mixed]).contains("one family"));

    // All have the same flow, and the lowest id gets its packets.
    (0..MAX_STREAMS as u64).rev().for_each(|id| steered.stream(id, &[flow(Udp, 1)], None));
    assert!(set(vec![flow(Tcp, 1)]).contains("256 streams"));
    steered.remove(0);
    let bytes = wires[0].send(&Packet::udp((Net::SERVER[0], 9), (Net::CLIENT[0], 1), 100));
    assert_eq!(arrived(&steered.interface("named")), [(stream(1), bytes)].into());

    assert!(limit("other").contains("not among the shaped"));
    let untouched = host.ip("link show other") + &host.tc("qdisc show dev other");
    assert!(!untouched.contains("xdp") && !untouched.contains("clsact"), "{untouched}");

    let (programs, maps) = steered.ask(steered.handle.programs()).unwrap();
    assert!(
        programs.iter().any(|(.., kind, place)| kind == "xdp" && place.contains("named")),
        "{programs:?}"
    );
    assert!(maps.iter().any(|(name, _, _, used, ..)| name == "FLOWS" && *used == 1), "{maps:?}");
}

fn merged_packets_count_as_they_arrived(_: Target) {
    const SIZE: u64 = 2_000_000;
    heavy_if(true);
    let net = Net::linked();
    net.server.ip(&format!("link set {} gso_max_segs 40", Net::LINK));
    let plan = busway_shaper::Plan { without_xdp: true, ..shaping(&[Net::LINK]) };
    let steered = Steered::start(&net.client, &plan);
    steered.stream(1, &[flow(Tcp, 4000)], None);
    let listener = net.client.enter(|| TcpListener::bind((Net::CLIENT[0], 4000))).unwrap();
    let mut sender = net.server.enter(|| TcpStream::connect((Net::CLIENT[0], 4000))).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut std::io::repeat(0).take(SIZE), &mut sender).unwrap());
        assert_eq!(std::io::copy(&mut listener.accept().unwrap().0, &mut std::io::sink()).unwrap(), SIZE);
    });
    let interface = steered.interface(Net::LINK);
    assert_eq!(interface.hook, Some(Hook::Tc));
    // A full packet has 1,448 bytes of data.
    assert!(interface.stream_bytes[&StreamId(1)] >= SIZE * 1514 / 1448, "{interface:?}");
}
