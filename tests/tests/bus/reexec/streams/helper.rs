//! The network helper's successor takes over what is on the interfaces, or else the old one goes on.

use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use busway_tests::shaping::*;
use busway_tests::*;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use super::{Raise, installed_bus, network_helper, replace_all};
use crate::policy::default_policy;
use crate::reexec::{install, install_with_prelude, installed, reexecute};
use crate::streams::{Connection, SOME_ENDS, succeed};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            xdp_and_a_filter_are_replaced_without_a_gap,
            tc_s_programs_are_too,
            a_source_gets_no_new_burst,
            the_old_helper_goes_on_if_the_new_one_fails,
        ]
    );
}

const LISTENER: SocketAddr = SocketAddr::new(Net::CLIENT[0], 7000);
const NOT_THE_SERVER: &str = "allow = ['10.77.8.0/24']";

fn guarded_bus(net: &Net, mut setup: Setup, uses_xdp: bool, keys: &str) -> Bus {
    setup.listen.push(format!("tcp:host=localhost,bind=*,port={}", LISTENER.port()));
    installed_bus(net, setup, &format!("xdp = {uses_xdp}\n[guard]\ninterfaces = ['{}']\n{keys}", Net::LINK))
}

/// Across a veth, a connection that gets through is mostly made before the call returns.
fn knock() -> bool {
    TcpStream::connect_timeout(&LISTENER, Duration::from_millis(1)).is_ok()
}

/// The server's host knocks all the while, and must never get in.
fn besieged(net: &Net, work: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            net.server.enter(|| {
                while !is_over.load(Relaxed) {
                    assert!(!knock(), "the listener was unguarded");
                }
            })
        });
        let _over = Raise(&is_over);
        work();
    });
}

fn drops(bus: &Bus, reason: &str) -> u64 {
    Shaping::of(bus).0.get("Guard").and_then(|guard| guard.get("Drops")?.get(reason)).unwrap().number()
}

fn programs(bus: &Bus) -> BTreeSet<u64> {
    bus.ask(shaper("GetPrograms")).args[0].items().iter().map(|row| row.items()[1].number()).collect()
}

/// The links, qdiscs and filters, without the ids of programs and the states that settle by themselves.
fn layout(host: &Host) -> Vec<String> {
    let all = host.ip("link show") + &host.tc(&format!("qdisc show\nfilter show dev {} ingress", Net::LINK));
    let stable = |line: &str| {
        [" <", ":<", " id ", " direct_packets", "\tindex "]
            .iter()
            .fold(line, |line, end| line.split(end).next().unwrap_or(line))
            .to_owned()
    };
    all.lines().map(stable).collect()
}

/// Shows that today's helper has the hooks: only its own programs count in its maps.
#[track_caller]
fn assert_in_force(net: &Net, bus: &Bus) {
    let dropped = drops(bus, "prefix");
    eventually("the guard counts", || drops(bus, "prefix") > dropped);
    let queued = || {
        let qdiscs = net
            .client
            .enter(|| run(std::process::Command::new(tool("tc")).args(["-s", "qdisc", "show"])))
            .success();
        let sent =
            qdiscs.split("qdisc htb").nth(1).and_then(|htb| htb.split("Sent ").nth(1)?.split(' ').next());
        sent.unwrap_or_else(|| panic!("{qdiscs}")).parse::<u64>().unwrap()
    };
    let before = queued();
    Connection::to(net, Net::SERVER[0]).carry(20_000);
    assert!(queued() >= before + 20_000);
}

fn limit(bus: &Bus) -> Client {
    let mut player = bus.client();
    succeed(&mut player, set_fixed_policy(SOME_ENDS, 0, 1_000_000));
    eventually("there is a limit", || Shaping::of(bus).limit(Net::LINK).is_some());
    player
}

fn xdp_and_a_filter_are_replaced_without_a_gap(target: Target) {
    let net = Net::linked();
    net.client.tc(&format!("qdisc add dev {} ingress", Net::LINK));
    assert_replaced(&net, target, true);
}

fn tc_s_programs_are_too(target: Target) {
    assert_replaced(&Net::linked(), target, false);
}

fn assert_replaced(net: &Net, target: Target, uses_xdp: bool) {
    let user = User::named("daemon");
    require(CapabilitySet::KILL | CapabilitySet::SYS_PTRACE, "looking at another user's bus");
    let bare = layout(&net.client);
    let setup = Setup::new(target).with("<user>daemon</user>").with(&default_policy(r#"<allow user="*"/>"#));
    let bus = guarded_bus(net, setup, uses_xdp, NOT_THE_SERVER);
    let _player = limit(&bus);
    let (attached, descriptors) = (layout(&net.client), descriptors_of(network_helper(&bus)).len());
    besieged(net, || {
        for _ in 0..2 {
            assert_in_force(net, &bus);
            let (old, dropped) = (programs(&bus), drops(&bus, "prefix"));
            install(bus.dir(), &binary("busd"));
            replace_all(&bus);
            assert!(programs(&bus).is_disjoint(&old) && drops(&bus, "prefix") >= dropped);
            assert_eq!(layout(&net.client), attached);
        }
        assert_in_force(net, &bus);
    });

    let helper = network_helper(&bus);
    assert_eq!(children_of(bus.pid()), [helper]);
    assert!(descriptors_of(helper).len() <= descriptors + 1, "{:?}", descriptors_of(helper));
    let inode = |path: std::path::PathBuf| fs::metadata(path).unwrap().ino();
    assert_eq!(inode(format!("/proc/{helper}/exe").into()), inode(installed(bus.dir())));
    let loading = (CapabilitySet::BPF | CapabilitySet::PERFMON | CapabilitySet::NET_ADMIN).bits();
    let status = status_of(helper);
    for (set, bits) in [("CapPrm", loading), ("CapEff", loading), ("CapInh", 0), ("CapAmb", 0)] {
        assert!(status.contains(&format!("{set}:\t{bits:016x}\n")), "{set} in:\n{status}");
    }
    assert!(status.contains(&format!("Uid:\t{0}\t{0}\t{0}", user.uid)) && status.contains("NoNewPrivs:\t1"));
    assert!(bus.stop(Signal::TERM).status.success());
    assert_eq!(layout(&net.client), bare);
}

fn a_source_gets_no_new_burst(target: Target) {
    const BURST: u64 = 300;
    let net = Net::linked();
    let bus = guarded_bus(&net, Setup::new(target), true, &format!("rate = 1\nburst = {BURST}"));
    let admitted =
        || Shaping::of(&bus).0.get("Guard").and_then(|guard| guard.get("Admitted")).unwrap().number();
    let exhaust = || {
        let before = drops(&bus, "rate");
        eventually("the burst is used up", || {
            net.server.enter(|| (0..50).for_each(|_| _ = knock()));
            drops(&bus, "rate") > before
        });
    };
    exhaust();
    let first = admitted();
    replace_all(&bus);
    exhaust();
    // One more passes for each second that this takes.
    assert!(first >= BURST && (first..first + BURST).contains(&admitted()), "{first}, {}", admitted());
}

fn the_old_helper_goes_on_if_the_new_one_fails(target: Target) {
    let net = Net::linked();
    net.client.tc(&format!("qdisc add dev {} ingress", Net::LINK));
    let bus = guarded_bus(&net, Setup::new(target), true, NOT_THE_SERVER);
    let _player = limit(&bus);
    let before = (children_of(bus.pid()), programs(&bus), layout(&net.client));
    let assert_goes_on = |why: &str| {
        reexecute(&bus);
        let tells = |line: &str| line.contains("the old network helper goes on") && line.contains(why);
        eventually(why, || bus.log().lines().any(tells));
        assert_eq!((children_of(bus.pid()), programs(&bus), layout(&net.client)), before);
        assert_in_force(&net, &bus);
    };
    let install_helper = |statements| install_with_prelude(&bus, "--network-helper", statements);
    besieged(&net, || {
        install_helper("return 1;");
        assert_goes_on("the new one gave no answer");

        // The real one takes over the hooks, and its second answer is turned into a failure on the way.
        install_helper(
            r#"int pair[2]; char line[4096]; socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
            if (!fork()) {
                char control[1024]; struct iovec part = {line, 1};
                struct msghdr rights = {0, 0, &part, 1, control, sizeof control, 0};
                close(pair[1]);
                relay(0, pair[0]); relay(pair[0], 0);
                recvmsg(0, &rights, 0); sendmsg(pair[0], &rights, 0);
                relay(0, pair[0]);
                if (read(pair[0], line, sizeof line) > 0 && !strncmp(line, "{\"Ok", 4)) write(0, "{\"Err\":\"too late\"}\n", 19);
                return read(0, line, 1);
            }
            dup2(pair[1], 0);"#,
        );
        assert_goes_on("too late");

        install(bus.dir(), &binary("busd"));
        let set_mode =
            |mode| fs::set_permissions(installed(bus.dir()), fs::Permissions::from_mode(mode)).unwrap();
        set_mode(0o777);
        assert_goes_on("others than root can change");
        set_mode(0o755);
        replace_all(&bus);
        assert_in_force(&net, &bus);
    });
}
