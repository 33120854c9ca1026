//! The helper follows the host's interfaces, and shares them with other people's qdiscs, filters and programs.

use std::process::Command;

use busway_loader::traffic::Needs;
use busway_shaper::ClassKind::Background;
use busway_shaper::Hook;
use busway_shaper::Protocol::Udp;
use busway_shared::traffic::maps::{self, Stage};
use busway_tests::*;
use rustix::process::Signal;

use crate::frames::Packet;
use crate::rig::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            other_people_s_filters_see_every_packet_and_stay,
            interfaces_may_appear_vanish_return_and_be_renamed,
        ]
    );
    // Each load of the programs is slow under emulation, so these are left out there.
    add!(
        suite,
        Target::DAEMON,
        [
            other_people_s_programs_see_every_packet_and_stay,
            what_somebody_deletes_is_put_back,
            a_qdisc_that_has_replaced_ours_stays,
            an_interface_that_the_kernel_refuses_is_named_and_tried_again,
        ]
    );
}

/// A helper that has a stream, and limits the background of all its interfaces, but not noticeably.
pub fn limiting(host: &Host, names: &[&str]) -> Steered {
    let steered = Steered::start(host, &shaping(names));
    steered.stream(1, &[flow(Udp, 1)], None);
    names.iter().for_each(|name| steered.limit(name, Some(10_000_000)));
    steered
}

/// Sends one packet of the background, and returns its length.
#[track_caller]
pub fn assert_shaped(steered: &Steered, name: &str, wire: &Wire) -> u64 {
    let before = steered.class(name, Background).sent_bytes;
    let bytes = wire.send(&download());
    eventually("it has left the queue", || steered.class(name, Background).queued_bytes == 0);
    assert_eq!(steered.class(name, Background).sent_bytes, before + bytes);
    bytes
}

fn download() -> Packet {
    Packet::udp((Net::SERVER[0], 9), (Net::CLIENT[0], 9), 500)
}

/// Copies each packet to the interface `copies`, and lets the next filter have it.
fn mirror(name: &str, priority: &str) -> String {
    format!(
        "filter add dev {name} ingress {priority} protocol all u32 match u32 0 0 \
         action mirred egress mirror dev copies continue"
    )
}

fn other_people_s_filters_see_every_packet_and_stay(_: Target) {
    let host = Host::alone();
    let names = ["early", "both", "late"];
    let (wires, _copies) = (names.map(|name| Wire::new(&host, name, true)), Wire::new(&host, "copies", true));
    host.tc(&format!(
        "qdisc add dev early ingress\n{}\nqdisc add dev both clsact\nqdisc add dev both root tbf rate 1mbit \
         burst 9000 limit 9000",
        mirror("early", "")
    ));
    let steered = limiting(&host, &names);
    // Before Linux 6.6 we have had to add this qdisc ourselves.
    let qdisc =
        if host.tc("qdisc show dev late").contains("clsact") { "" } else { "qdisc add dev late ingress" };
    let later = [qdisc, &mirror("early", "prio 60000"), &mirror("both", "prio 1"), &mirror("late", "")];
    host.tc(&later.join("\n"));

    for wire in &wires {
        assert_shaped(&steered, wire.name, wire);
    }
    let filters = || host.tc(&names.map(|name| format!("filter show dev {name} ingress")).join("\n"));
    let copied = || {
        let shown =
            host.enter(|| run(Command::new(tool("tc")).args(["-s", "-j", "qdisc", "show", "dev", "copies"])));
        serde_json::from_str::<serde_json::Value>(&shown.success()).unwrap()[0]["packets"].clone()
    };
    assert_eq!(copied(), 4);
    assert!(filters().contains("busway"));

    drop(steered);
    for wire in &wires {
        wire.send(&download());
    }
    assert_eq!(copied(), 8);
    let left = snapshot(&host, "early") + &filters();
    assert!(!left.contains("busway") && !left.contains("xdp") && left.contains("tbf"), "{left}");
}

fn other_people_s_programs_see_every_packet_and_stay(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wires = ["driver", "linked"].map(|name| Wire::new(&host, name, true));
    let mut foreign = foreign_programs(Needs { xdp: true, redirect: true });
    let indices = wires.each_ref().map(|wire| index_of(&host, wire.name));
    let flags = maps::Interface::ETHERNET | maps::Interface::SHAPED;
    foreign.set_interface(indices[0], Some(maps::Interface { slot: 0, flags, ifb: 0 })).unwrap();
    let _xdp = host.enter(|| foreign.attach_xdp(indices[0]).unwrap());
    let before = snapshot(&host, "driver");

    let steered = limiting(&host, &["driver", "linked"]);
    let bytes = assert_shaped(&steered, "driver", &wires[0]);
    assert_eq!(steered.interface("driver").background_bytes, bytes);
    assert_eq!(foreign.bytes(0, maps::Class::BACKGROUND).unwrap(), bytes);

    // One that is linked behind ours would not see what we redirect. Older kernels have no such links.
    let linked = index_of(&host, "linked");
    if let Ok(_link) = host.enter(|| foreign.attach_tc(linked, Stage::Select)) {
        let is_last = || host.enter(|| foreign.redirects_last(indices[1]).unwrap());
        assert!(is_last());
        assert_shaped(&steered, "linked", &wires[1]);
        assert!(!is_last());
    }
    drop(steered);
    assert_eq!(snapshot(&host, "driver"), before);
    wires[0].send(&download());
    assert_eq!(foreign.bytes(0, maps::Class::BACKGROUND).unwrap(), 2 * bytes);
}

fn interfaces_may_appear_vanish_return_and_be_renamed(_: Target) {
    let host = Host::alone();
    let before = snapshot(&host, "lo");
    let steered = limiting(&host, &["wlan0"]);
    let is_absent = || steered.interface("wlan0").hook.is_none() && !host.ip("link show").contains("busway");
    assert!(is_absent());

    let wire = Wire::new(&host, "wlan0", true);
    let bytes = assert_shaped(&steered, "wlan0", &wire);
    wire.unplug(&host, "wlan0");
    assert!(is_absent());

    let wire = Wire::new(&host, "other", true);
    let unnamed = snapshot(&host, "other");
    let rename =
        |old, new| host.ip(&format!("link set {old} down\nlink set {old} name {new}\nlink set {new} up"));
    rename("other", "wlan0");
    assert_shaped(&steered, "wlan0", &wire);
    rename("wlan0", "other");
    assert!(is_absent());
    assert_eq!(snapshot(&host, "other"), unnamed);
    wire.send(&download());
    assert_eq!(steered.interface("wlan0").background_bytes, 2 * bytes);

    wire.unplug(&host, "other");
    drop(steered);
    assert_eq!(snapshot(&host, "lo"), before);
}

fn what_somebody_deletes_is_put_back(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wire = Wire::new(&host, "bare", false);
    let before = snapshot(&host, "bare");
    let steered = limiting(&host, &["bare"]);
    let ifb = steered.interface("bare").ifb.unwrap();
    assert!(!host.ip(&format!("address show {ifb}")).contains("inet"));
    for command in [format!("link del {ifb}"), format!("link set {ifb} down")] {
        host.ip(&command);
        assert_shaped(&steered, "bare", &wire);
    }
    for command in
        [&format!("qdisc del dev {ifb} root"), "qdisc del dev bare clsact", "filter del dev bare ingress"]
    {
        host.tc(command);
        assert_shaped(&steered, "bare", &wire);
    }
    drop(steered);
    assert_eq!(snapshot(&host, "bare"), before);
}

fn a_qdisc_that_has_replaced_ours_stays(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wire = Wire::new(&host, "bare", false);
    let steered = limiting(&host, &["bare"]);
    signal(steered.helper.pid(), Signal::STOP);
    eventually("the helper has stopped", || status_of(steered.helper.pid()).contains("State:\tT"));
    host.tc("qdisc del dev bare clsact\nqdisc add dev bare clsact");
    signal(steered.helper.pid(), Signal::CONT);
    assert_shaped(&steered, "bare", &wire);
    drop(steered);
    let left = snapshot(&host, "bare");
    assert!(left.contains("clsact") && !left.contains("busway"), "{left}");
}

fn an_interface_that_the_kernel_refuses_is_named_and_tried_again(_: Target) {
    heavy_if(true);
    let host = Host::alone();
    let wires = ["shared", "fine"].map(|name| Wire::new(&host, name, true));
    // Its filters are other interfaces' too, and cannot be added through it.
    let before = snapshot(&host, "shared");
    host.tc("qdisc add dev shared ingress_block 7 ingress");
    let steered = limiting(&host, &["shared", "fine"]);
    let refused = steered.interface("shared");
    let problem = refused.problem.unwrap();
    assert!(problem.contains("CONFIG_NET_CLS_BPF") && problem.contains("block is shared"), "{problem}");
    assert_eq!((refused.ifb, refused.hook), (None, Some(Hook::Xdp)));
    assert_shaped(&steered, "fine", &wires[1]);

    host.tc("qdisc del dev shared ingress");
    eventually("it has been tried again", || steered.interface("shared").problem.is_none());
    assert_shaped(&steered, "shared", &wires[0]);
    drop(steered);
    assert_eq!(snapshot(&host, "shared"), before);
}
