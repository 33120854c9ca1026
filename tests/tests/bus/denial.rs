//! The kinds of denial of service that other buses have had. In each, well-behaved clients go on being answered.

mod descriptors;
mod lingering;
mod strangers;
mod undying;

use std::fs;
use std::process::Command;
use std::time::Duration;

use busway_tests::*;
use rustix::net::{Shutdown, shutdown};
use rustix::thread::CapabilitySet;

use crate::activation::{NAME, NOTING, with_services};
use crate::monitors::monitor;
use crate::policy::{default_policy, enforce};
use crate::stats::connection_count;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_client_that_shuts_one_direction_with_output_pending_causes_no_spinning]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                a_denial_goes_to_the_caller_and_never_to_the_service_being_started,
                many_pending_replies_hold_up_nobody_else,
                a_driver_broadcast_that_the_policy_stops_is_only_news_for_a_monitor,
                a_driver_broadcast_to_a_full_queue_is_only_news_for_a_monitor,
            ]
        );
        for register in [descriptors::register, lingering::register, strangers::register, undying::register] {
            register(suite);
        }
    });
}

/// Two well-behaved clients.
pub struct Bystanders<'a> {
    bus: &'a Bus,
    pub caller: Client,
    pub callee: Client,
}

impl<'a> Bystanders<'a> {
    pub fn new(bus: &'a Bus) -> Self {
        let [caller, callee] = bus.clients();
        Self { bus, caller, callee }
    }

    /// The driver answers them, and so do they each other, through the kernel if they have lanes.
    #[track_caller]
    pub fn assert_served(&mut self) {
        assert!(self.caller.drain().is_empty() && self.callee.drain().is_empty());
        self.bus.expect_carried(2, || self.caller.round_trip(&mut self.callee));
    }
}

/// Starts a bus through a shell's script, which ends by executing `"$@"`.
pub fn start_after(setup: Setup, script: &str) -> Bus {
    let (bus, mut shell) = (setup.command(), Command::new("sh"));
    shell.args(["-c", script, "sh"]).arg(bus.get_program()).args(bus.get_args()).current_dir(setup.dir());
    Bus::spawn(setup, &mut shell)
}

/// With CAP_SYS_RESOURCE the bus would raise the limit again.
pub fn start_with_descriptors(setup: Setup, limit: usize) -> Bus {
    without(CapabilitySet::SYS_RESOURCE, || start_after(setup, &format!(r#"ulimit -n {limit} && exec "$@""#)))
}

pub fn start_with_1024_descriptors(setup: Setup) -> Bus {
    start_with_descriptors(setup, 1024)
}

#[track_caller]
pub fn await_log(bus: &Bus, text: &str) {
    eventually(&format!("the log says {text:?}"), || bus.log().contains(text));
}

/// Has a stock program call the driver, on the lane if it gets one.
#[track_caller]
pub fn assert_another_process_is_answered(bus: &Bus) {
    let mut command = bus.command(tool("dbus-send"));
    command.args(["--print-reply", "--reply-timeout=120000", "--dest=org.freedesktop.DBus", "/"]);
    let output = run(command.arg("org.freedesktop.DBus.ListNames")).success();
    assert!(output.contains(DRIVER), "{output}");
}

/// Sends a client that does not read more than its socket or its window holds. Returns how many signals that took.
fn clog(bus: &Bus, sender: &mut Client, deaf: &str) -> usize {
    let signal = Message::signal("Clog").to(deaf).arg(Value::pattern(30_000));
    let overflows = |_: &usize| {
        sender.send(signal.clone());
        sender.sync();
        connection_count(bus, deaf, "OutgoingBytes") > 60_000
    };
    (1..1000).find(overflows).expect("the bus keeps a backlog")
}

/// A bus that spins is never asleep, and gains time on the CPU.
#[track_caller]
pub fn assert_rests(bus: &Bus) {
    let sample = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", bus.pid())).unwrap();
        let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
        (fields[0] == "S").then(|| fields[11..13].join(" "))
    };
    eventually("the bus sleeps, and uses no CPU time", || {
        let before = sample();
        std::thread::sleep(Duration::from_millis(150));
        before.is_some() && sample() == before
    });
}

fn a_client_that_shuts_one_direction_with_output_pending_causes_no_spinning(bus: &Bus) {
    let (mut bystanders, mut sender) = (Bystanders::new(bus), bus.client());
    let sockets = sender.link().sockets().len();
    for (socket, direction) in (0..sockets).flat_map(|one| [(one, Shutdown::Read), (one, Shutdown::Write)]) {
        let mut culprit = bus.client();
        let name = culprit.name();
        clog(bus, &mut sender, &name);
        let call = sender.send(Message::call(&name, "Pending"));
        sender.sync();
        shutdown(culprit.link().sockets()[socket], direction).unwrap();
        if direction == Shutdown::Write {
            bus.await_gone(&name);
        }
        assert_rests(bus);
        bystanders.assert_served();
        bus.disconnect(culprit);
        let errors = sender.drain();
        assert_eq!(
            Vec::from_iter(errors.iter().map(|one| (one.answers(), one.error_name()))),
            [(Some(call), "NoReply")]
        );
    }
}

/// CVE-2014-3477.
fn a_denial_goes_to_the_caller_and_never_to_the_service_being_started(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING)]).start();
    enforce(&bus, &default_policy(r#"<deny receive_path="/secret"/>"#));
    let [mut culprit, mut caller, mut service] = bus.clients();
    let denied = culprit.send(Message::call(NAME, "Tell").path("/secret"));
    culprit.sync();
    let allowed = caller.send(Message::call(NAME, "Echo"));
    caller.sync();

    assert_eq!(service.request_name(NAME, 0), 1);
    let mut arrived = service.drain();
    arrived.retain(|message| message.member() != "NameAcquired");
    let [call] = &arrived[..] else { panic!("the service got {arrived:?}") };
    service.send(call.reply());
    assert_eq!(caller.answer(allowed).kind, kind::RETURN);
    assert_eq!(culprit.answer(denied).error_name(), "AccessDenied");
    caller.round_trip(&mut service);
    bus.expect_carried(2, || caller.round_trip(&mut service));
}

/// CVE-2014-3638.
fn many_pending_replies_hold_up_nobody_else(bus: &Bus) {
    const CALLS: usize = 3000;
    let (mut bystanders, mut culprits) = (Bystanders::new(bus), bus.clients::<2>());
    let mut mute = bus.client();
    for culprit in &mut culprits {
        for _ in 0..CALLS {
            culprit.send(Message::call(&mute.name(), "Ignored"));
        }
        assert!(culprit.drain().is_empty());
        assert_eq!(mute.drain().len(), CALLS);
        bystanders.assert_served();
        // Even by the one that owes all those replies.
        bus.expect_carried(2, || bystanders.caller.round_trip(&mut mute));
    }
    drop(mute);
    bystanders.assert_served();
    for culprit in &mut culprits {
        (0..CALLS).for_each(|_| assert_eq!(culprit.recv().error_name(), "NoReply"));
        assert!(culprit.drain().is_empty());
    }
}

fn subscriber(bus: &Bus) -> Client {
    let mut subscriber = bus.client();
    subscriber.add_match("member='NameOwnerChanged'");
    subscriber
}

/// CVE-2023-34969.
#[track_caller]
fn assert_only_a_monitor_hears_of(bus: &Bus, error: &str) {
    let mut bystanders = Bystanders::new(bus);
    let mut monitor = monitor(bus, &["type='error'"]);
    bystanders.callee.own("com.example.News");
    let seen = std::iter::repeat_with(|| monitor.recv()).find(|one| one.kind == kind::ERROR).unwrap();
    assert_eq!((seen.error_name(), seen.text(field::DESTINATION)), (error, DRIVER));
    bus.expect_declined("monitor", || bystanders.caller.round_trip(&mut bystanders.callee));
    drop(monitor);
    eventually("the lane is back", || {
        let traffic = bus.measure(|| bystanders.caller.round_trip(&mut bystanders.callee));
        traffic.kernel > 0 || !bus.target().is_accelerated()
    });
    bystanders.assert_served();
}

fn a_driver_broadcast_that_the_policy_stops_is_only_news_for_a_monitor(bus: &Bus) {
    let rule = format!(r#"<deny receive_interface="{DRIVER}" receive_member="NameOwnerChanged"/>"#);
    bus.reconfigure(&default_policy(&rule));
    let mut subscriber = subscriber(bus);
    assert_only_a_monitor_hears_of(bus, "AccessDenied");
    assert!(subscriber.drain().is_empty());
}

fn a_driver_broadcast_to_a_full_queue_is_only_news_for_a_monitor(bus: &Bus) {
    let (mut sender, mut subscriber) = (bus.client(), subscriber(bus));
    let count = clog(bus, &mut sender, &subscriber.name());
    bus.reconfigure(&limit("max_outgoing_bytes", 20_000));
    assert_only_a_monitor_hears_of(bus, "LimitsExceeded");
    assert_eq!(subscriber.drain().iter().filter(|one| one.member() == "Clog").count(), count);
}
