//! The promises about order and loss, under load: residents talk all along, while visitors come, go and are killed.

use std::collections::HashMap;
use std::process::Command;

use busway_tests::order::{Clause, Event, History, To, check};
use busway_tests::*;
use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::reexec::reexecute;
use crate::worker::{CROWDED, PAIRED, PLAN, Plan, QUIET, Role, STEERING};

/// The fewest that the router must carry in a run.
const MULTICASTS: u64 = 5;

/// The topics of each resident.
const RESIDENTS: [&[&str]; 3] =
    [&[CROWDED, QUIET[0], PAIRED], &[CROWDED, QUIET[1]], &[CROWDED, QUIET[2], PAIRED]];

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [nothing_is_lost_or_out_of_order_on_one_cpu, nothing_is_lost_or_out_of_order_on_two_cpus]
    );
    add!(
        suite,
        &[Target::Daemon, Target::Inline, Target::Mixed],
        [nothing_is_lost_or_out_of_order_in_a_hundred_reexecutions]
    );
}

fn nothing_is_lost_or_out_of_order_on_one_cpu(target: Target) {
    heavy_if(target == Target::Mixed);
    on_cpus(1, || exercise(target, 1000));
}

fn nothing_is_lost_or_out_of_order_on_two_cpus(target: Target) {
    on_cpus(2, || exercise(target, 2000));
}

fn nothing_is_lost_or_out_of_order_in_a_hundred_reexecutions(target: Target) {
    heavy_if(target == Target::Mixed);
    let bus = Bus::start(target);
    let (mut seeds, sends, wanted) = (3000.., scaled(150, 60), scaled(100, 3));
    let mut start = |role, topics: &[&str]| Worker::start(&bus, seeds.next().unwrap(), role, topics);
    let residents = RESIDENTS.map(|topics| start(Role::Restless, topics));
    let carried = || {
        let status = bus.status();
        (status.kernel, status.relayed)
    };
    let await_traffic = || {
        let (kernel, relayed) = carried();
        eventually("each lane carries messages", || {
            let now = carried();
            now.1 > relayed && (now.0 > kernel || !target.is_accelerated())
        });
    };

    // One during which the workers happened to get no CPU does not count.
    let (mut histories, mut all, mut amid_traffic) = (Vec::new(), 0, 0);
    while amid_traffic < wanted {
        let mut roles = [Role::Visitor(sends), Role::Victim(sends)];
        roles.rotate_left(all / 10 % 2);
        let visitors = (all % 10 == 0).then(|| roles.map(|role| start(role, &[CROWDED, QUIET[0]])));
        await_traffic();
        let before = carried();
        reexecute(&bus);
        (all, amid_traffic) = (all + 1, amid_traffic + usize::from(carried() != before));
        histories.extend(visitors.into_iter().flatten().map(Worker::history));
    }
    await_traffic();
    eventually("the router has carried multicasts", || !lacks_multicasts(&bus));
    let status = bus.ask(Message::driver("GetStatus").interface("org.busway.Bus1")).value();
    assert_eq!(status.get("Reexecutions").unwrap().number(), all as u64);
    conclude(&bus, residents, histories);
}

/// Runs `work` on a thread whose children inherit its CPUs.
fn on_cpus(count: usize, work: impl FnOnce() + Send) {
    let (allowed, mut chosen) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(count).for_each(|cpu| chosen.set(cpu));
    if (chosen.count() as usize) < count {
        skip(format!("this process has fewer than {count} CPUs"));
    }
    on_a_thread(|| {
        sched_setaffinity(None, &chosen).unwrap();
        work();
    });
}

struct Worker {
    process: Process,
    name: String,
    plan: Plan,
}

impl Worker {
    fn start(bus: &Bus, seed: u64, role: Role, topics: &[&str]) -> Self {
        let plan = Plan {
            address: bus.address().into(),
            on_lane: bus.next_via() == Via::Lane,
            seed,
            topics: topics.iter().map(|&topic| topic.into()).collect(),
            journal: bus.dir().join(format!("journal-{seed}")),
            role,
        };
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut process = Process::spawn(command.env(PLAN, serde_json::to_string(&plan).unwrap()));
        Self { name: process.line(), process, plan }
    }

    fn steer(&self, member: &str) -> Message {
        Message::call(&self.name, member).interface(STEERING)
    }

    /// Waits for the worker's end.
    fn history(mut self) -> History {
        if let Role::Victim(_) = self.plan.role {
            self.process.line();
            self.process.signal(Signal::KILL);
        }
        let output = self.process.finish();
        assert!(output.stderr.is_empty(), "{}: {}", self.name, output.stderr);
        let journal = std::fs::read_to_string(&self.plan.journal).unwrap();
        // A kill may have cut the last line short.
        let lines = journal.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let events = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        History { name: self.name, topics: self.plan.topics, events }
    }
}

fn exercise(target: Target, seed: u64) {
    let bus = Bus::start(target);
    let (mut seeds, sends) = (seed.., scaled(150, 60));
    let mut start = |role, topics: &[&str]| Worker::start(&bus, seeds.next().unwrap(), role, topics);
    let residents = RESIDENTS.map(|topics| start(Role::Resident(sends), topics));

    let mut histories = Vec::new();
    // On a busy machine the senders stay with the daemon for longer.
    let rounds = scaled(10, 2);
    for round in (0..5 * rounds).take_while(|&round| round < rounds || lacks_multicasts(&bus)) {
        let topics = [CROWDED, QUIET[round % QUIET.len()]];
        let mut roles = [Role::Visitor(sends), Role::Victim(sends)];
        // On `mixed`, this gives each role each lane.
        roles.rotate_left(round % 2);
        let mut visitors = [start(roles[0], &topics), start(roles[1], &topics[..1])];
        visitors.rotate_left(round % 2);
        histories.extend(visitors.map(Worker::history));
    }
    conclude(&bus, residents, histories);
}

fn lacks_multicasts(bus: &Bus) -> bool {
    bus.target().is_accelerated() && bus.totals("Multicast")["broadcasts"] < MULTICASTS
}

/// Ends the residents, and checks their histories with those of the visitors.
fn conclude(bus: &Bus, residents: [Worker; 3], mut histories: Vec<History>) {
    histories.iter().for_each(|visitor| bus.await_gone(&visitor.name));
    for resident in &residents {
        let answer = bus.ask(resident.steer("Stop"));
        assert_eq!(answer.kind, kind::RETURN, "{answer:?}: {}", resident.process.log());
    }
    for resident in residents {
        // It exits in place of a reply.
        assert_eq!(bus.ask(resident.steer("Exit")).error_name(), "NoReply");
        histories.push(resident.history());
    }

    match check(&histories) {
        // Now and then dbus-daemon 1.14 closes the socket of a busy client that has left without reading it all.
        Err(violation) if violation.clause == Clause::LastWords && bus.target() == Target::Reference => {}
        verdict => verdict.unwrap(),
    }
    assert_exercised(bus, &histories);
}

/// A run in which little happened would prove little.
fn assert_exercised(bus: &Bus, histories: &[History]) {
    let count =
        |wanted: fn(&Event) -> bool| histories.iter().flat_map(|h| &h.events).filter(|e| wanted(e)).count();
    assert_eq!(count(|event| *event == Event::Stayed), QUIET.len());
    assert!(count(|event| matches!(event, Event::Received { .. })) > scaled(3000, 200));
    assert!(count(|event| matches!(event, Event::Sent { to: To::Name, .. })) > 0);
    assert!(count(|event| *event == Event::Acquired) > 0 && count(|event| *event == Event::Released) > 0);
    if bus.target().is_accelerated() {
        let status = bus.status();
        let share = if bus.target() == Target::Inline { 10 } else { 100 };
        assert!(status.kernel * share > status.daemon, "the kernel carried too little: {status:?}");
        let (multicasts, all) = (bus.totals("Multicast")["broadcasts"], multicasts(histories));
        assert!(
            (MULTICASTS..all).contains(&multicasts),
            "the router carried {multicasts} of {all} multicasts"
        );
    }
}

/// How many messages reached several clients, on either lane.
fn multicasts(histories: &[History]) -> u64 {
    let mut copies = HashMap::<_, u64>::new();
    for event in histories.iter().flat_map(|history| &history.events) {
        if let Event::Received { sender, serial } = event {
            *copies.entry((sender, serial)).or_default() += 1;
        }
    }
    copies.into_values().map(|count| u64::from(count > 1)).sum()
}
