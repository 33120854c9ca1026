//! The quotas on connections, and a bus that has no descriptor left for another.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use busway_tests::*;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{assert_refused, busdctl, own_uid, share, start};
use crate::denial::{Bystanders, assert_rests, await_log, start_with_descriptors};
use crate::descriptors::file_with;
use crate::stats::connection_count;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            a_users_quota_takes_the_place_of_max_connections_per_user,
            a_process_at_its_limit_leaves_room_for_another,
            a_cgroup_at_its_limit_leaves_room_for_another,
            out_of_descriptors_the_bus_serves_those_it_has_and_does_not_spin,
        ]
    );
    add!(suite, Target::DAEMON, [by_default_no_user_can_take_all_the_buss_descriptors]);
}

/// The answer to a newcomer's Hello.
fn hello(bus: &Bus) -> Message {
    let mut link = Link::connect(bus.address(), bus.next_via());
    link.authenticate(false);
    Client::new(link).call(Message::driver("Hello"))
}

fn a_users_quota_takes_the_place_of_max_connections_per_user(target: Target) {
    let bus = start(target, &format!("[quota.user.{}]\nconnections = 3\n", own_uid()));
    bus.reconfigure(&limit("max_connections_per_user", 1));
    // The observer is the third.
    let [_staying, leaving] = bus.clients();
    assert_refused(&bus, &hello(&bus), own_uid(), "connections");
    bus.disconnect(leaving);
    assert_eq!(hello(&bus).error_name(), "");
}

fn a_process_at_its_limit_leaves_room_for_another(target: Target) {
    let bus = start(target, "[quota.default]\nconnections_per_process = 3\n");
    let [_staying, leaving] = bus.clients();
    assert_refused(&bus, &hello(&bus), own_uid(), "connections_per_process");
    run(busdctl(&bus).arg("status")).success();
    assert_eq!(share(&bus, own_uid(), "connections_per_process"), [3, 3]);
    bus.disconnect(leaving);
    assert_eq!(hello(&bus).error_name(), "");
}

/// A new child of this process's cgroup, in the unified hierarchy.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(bus: &Bus) -> Self {
        let [mounts, table] =
            ["mounts", "cgroup"].map(|it| fs::read_to_string(format!("/proc/self/{it}")).unwrap());
        let root = mounts.lines().find_map(|line| Some(line.split_once(" cgroup2 ")?.0.split_once(' ')?.1));
        let own = table.lines().find_map(|line| line.strip_prefix("0::"));
        let Some((root, own)) = root.zip(own) else { skip("no unified cgroup hierarchy is mounted") };
        let path = PathBuf::from(format!("{root}{own}")).join(bus.dir().file_name().unwrap());
        fs::create_dir(&path).unwrap_or_else(|error| skip(format!("cannot make a cgroup: {error}")));
        let cgroup = Self(path);
        let entered = run(&mut cgroup.enclose(&Command::new("true")));
        if !entered.status.success() {
            skip(format!("cannot move a process into a cgroup: {}", entered.stderr.trim()));
        }
        cgroup
    }

    fn enclose(&self, command: &Command) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.0);
        shell.arg(command.get_program()).args(command.get_args());
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn a_cgroup_at_its_limit_leaves_room_for_another(target: Target) {
    let bus = start(target, "[quota.default]\nconnections_per_cgroup = 3\n");
    let [_staying, leaving] = bus.clients();
    assert_refused(&bus, &hello(&bus), own_uid(), "connections_per_cgroup");
    let neighbour = run(busdctl(&bus).arg("status"));
    assert!(
        !neighbour.status.success() && neighbour.stderr.contains("connections_per_cgroup"),
        "{neighbour:?}"
    );
    bus.disconnect(leaving);
    let _third = bus.client();
    run(&mut Cgroup::new(&bus).enclose(busdctl(&bus).arg("status"))).success();
}

fn by_default_no_user_can_take_all_the_buss_descriptors(target: Target) {
    let user = User::named("daemon");
    let setup = Setup::new(target).with(&crate::policy::default_policy(r#"<allow user="*"/>"#));
    let bus = start_with_descriptors(setup, 128);
    let _hoard = user.act(|| bus.clients::<32>());
    assert_refused(&bus, &user.act(|| hello(&bus)), user.uid, "connections");
    Bystanders::new(&bus).assert_served();
}

fn out_of_descriptors_the_bus_serves_those_it_has_and_does_not_spin(target: Target) {
    let bus = Bus::start(target);
    let (mut pair, [mut sender, mut slow]) = (Bystanders::new(&bus), bus.clients());
    // Only now: the kernel holds what other tests have in flight against this limit, and lanes are handed over.
    let few = Rlimit { current: Some(200), maximum: Some(200) };
    prlimit(Pid::from_raw(bus.pid().cast_signed()), Resource::Nofile, few).unwrap();
    let mut crowd = Vec::new();
    let is_full = || bus.log().contains("cannot accept connections");
    while !is_full() {
        let mut newcomer = Client::new(Link::connect(bus.address(), Via::Unix));
        let hello = newcomer.number(Message::driver("Hello")).encode();
        let opening = [format!("{}\r\nBEGIN\r\n", Link::auth_line()).into_bytes(), hello].concat();
        newcomer.link().write(&opening, &[]).unwrap();
        eventually("it is answered, or the bus is full", || newcomer.has_input() || is_full());
        crowd.push(newcomer);
    }
    await_log(&bus, "raise the bus's limit on open files");
    assert_rests(&bus);
    pair.assert_served();

    // To wait for a full socket, the bus would take another descriptor.
    let signal = Message::signal("Flood").to(&slow.name()).arg(Value::pattern(30_000));
    (0..160).for_each(|_| _ = sender.send(signal.clone()));
    sender.sync();
    assert!(connection_count(&bus, &slow.name(), "OutgoingBytes") > 0);
    (0..160).for_each(|_| assert_eq!(slow.recv().member(), "Flood"));
    let laden = (0..16).fold(Message::call(&slow.name(), "Laden"), |call, _| call.fd(file_with("")));
    assert_eq!(sender.call(laden).error_name(), "LimitsExceeded");
    sender.round_trip(&mut slow);

    drop(crowd);
    bus.client_via(Via::Unix).round_trip(&mut slow);
}
