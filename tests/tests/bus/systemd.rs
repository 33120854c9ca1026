//! The bus under systemd, whose part the tests play: passed sockets, notifications and activation.

use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use busway_tests::*;
use rustix::process::Signal;

use crate::activation::{
    NAME, await_file, fail_with_descriptor, start_service, take_over, update_environment, with_services,
};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const ACTIVATOR: &str = "org.freedesktop.systemd1.Activator";
const UNIT: &str = "lazy.service";

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [
            a_passed_socket_is_served_and_each_state_is_notified,
            systemd_is_asked_once_to_start_a_unit,
            a_request_waits_for_systemd_to_connect,
            a_unit_that_fails_gives_its_callers_systemds_error,
            the_activation_environment_is_passed_on,
        ]
    );
    add!(suite, Target::INLINE, [a_passed_inline_socket_grants_lanes]);
    add!(suite, Target::PLAIN, [without_the_flag_exec_is_run, without_passed_sockets_the_bus_does_not_start]);
}

struct Unit {
    process: Process,
    notifications: UnixDatagram,
    setup: Setup,
}

impl Unit {
    /// Starts the bus by connecting to the first of its sockets, and waits until it is ready.
    fn start(target: Target, sockets: &[&str]) -> Self {
        let setup = Setup::new(target);
        let notifications = UnixDatagram::bind(setup.dir().join("notify")).unwrap();
        notifications.set_read_timeout(Some(deadline())).unwrap();
        let (bus, mut command) = (setup.command(), Command::new(tool("systemd-socket-activate")));
        command.args(sockets.iter().map(|name| format!("--listen={}/{name}", setup.dir().display())));
        command.arg(format!("--setenv=NOTIFY_SOCKET={}/notify", setup.dir().display()));
        command.arg(bus.get_program()).args(bus.get_args()).arg("--address=systemd:");
        let process = Process::spawn(command.env_remove("NOTIFY_SOCKET"));
        eventually("the socket listens", || UnixStream::connect(setup.dir().join(sockets[0])).is_ok());
        let unit = Self { process, notifications, setup };
        unit.expect("READY=1");
        unit
    }

    #[track_caller]
    fn expect(&self, state: &str) {
        let mut buffer = [0; 1024];
        let len = self.notifications.recv(&mut buffer);
        let len = len.unwrap_or_else(|error| panic!("no {state} ({error}): {}", self.process.log()));
        let text = String::from_utf8_lossy(&buffer[..len]);
        assert!(text.lines().any(|line| line == state), "expected {state}, but got {text:?}");
    }

    fn client(&self, socket: &str, via: Via) -> Client {
        Client::connect(&format!("unix:path={}/{socket}", self.setup.dir().display()), via)
    }
}

fn a_passed_socket_is_served_and_each_state_is_notified(target: Target) {
    let mut unit = Unit::start(target, &["first", "second"]);
    let via = if target.is_accelerated() { Via::Lane } else { Via::Unix };
    let mut client = unit.client("first", via);
    client.round_trip(&mut unit.client("second", via));
    let pid = client.call(Message::driver("GetConnectionUnixProcessID").arg(DRIVER)).value();
    assert_eq!(pid, unit.process.id().into(), "the main process is the bus");
    assert!(!unit.setup.dir().join("bus").exists());
    // More reloads than the manager's socket has room for, and it reads nothing meanwhile.
    for _ in 0..if target == Target::Reference { 0 } else { scaled(600, 3) } {
        assert_eq!(client.call(Message::driver("ReloadConfig")).kind, kind::RETURN);
    }
    unit.process.signal(Signal::TERM);
    unit.expect("STOPPING=1");
    unit.process.finish().success();
    assert!(unit.setup.dir().join("first").exists(), "the socket is systemd's to remove");
}

fn a_passed_inline_socket_grants_lanes(target: Target) {
    let mut unit = Unit::start(target, &["first", "first.inline"]);
    unit.client("first", Via::Lane).round_trip(&mut unit.client("first", Via::Lane));
    assert!(!unit.process.line().contains(".inline"));
    unit.process.signal(Signal::TERM);
    unit.process.finish().success();
    assert!(unit.setup.dir().join("first.inline").exists());
}

fn without_passed_sockets_the_bus_does_not_start(target: Target) {
    let setup = Setup::new(target);
    crate::startup::refusal(setup.command().arg("--address=systemd:").env_remove("LISTEN_FDS"));
}

const SERVICES: [(&str, &str); 2] = [
    (NAME, "Exec=/bin/sh -c 'echo $$ >> DIR/ran'\nSystemdService=lazy.service"),
    (SYSTEMD, "Exec=/bin/false"),
];

fn start(target: Target) -> Bus {
    let setup = with_services(target, &SERVICES);
    let mut command = setup.command();
    Bus::spawn(setup, command.arg("--systemd-activation"))
}

fn systemd(bus: &Bus) -> Client {
    let mut systemd = bus.client();
    assert_eq!(systemd.request_name(SYSTEMD, 0), 1);
    assert_eq!(systemd.recv().member(), "NameAcquired");
    systemd
}

#[track_caller]
fn expect_request(systemd: &mut Client) {
    let request = systemd.recv();
    assert_eq!(
        (request.kind, request.sender(), request.text(field::INTERFACE), request.member(), &request.args[..]),
        (kind::SIGNAL, DRIVER, ACTIVATOR, "ActivationRequest", &[UNIT.into()][..])
    );
}

fn systemd_is_asked_once_to_start_a_unit(target: Target) {
    let bus = start(target);
    let (mut systemd, [mut caller, mut service]) = (systemd(&bus), bus.clients());
    let serials = [(); 3].map(|()| caller.send(Message::call(NAME, "Wait")));
    caller.sync();
    expect_request(&mut systemd);
    assert!(systemd.drain().is_empty());
    assert_eq!(Vec::from_iter(take_over(&mut service).iter().map(|call| call.serial)), serials);
    assert!(!bus.dir().join("ran").exists());
}

fn a_request_waits_for_systemd_to_connect(target: Target) {
    let bus = start(target);
    let [mut caller, mut service] = bus.clients();
    let serial = caller.send(start_service(NAME));
    assert!(caller.drain().is_empty());
    let mut systemd = systemd(&bus);
    expect_request(&mut systemd);
    service.own(NAME);
    assert_eq!(caller.answer(serial).value(), 1.into());
}

fn a_unit_that_fails_gives_its_callers_systemds_error(target: Target) {
    let bus = start(target);
    let (mut systemd, [mut caller, mut impostor]) = (systemd(&bus), bus.clients());
    let failure = |error: &str| {
        let signal = Message::signal("ActivationFailure").path("/org/freedesktop/systemd1");
        signal.interface(ACTIVATOR).to(DRIVER).arg(UNIT).arg(error).arg("Unit lazy.service is masked.")
    };
    for _ in 0..2 {
        let error = fail_with_descriptor(&mut caller, NAME, || {
            expect_request(&mut systemd);
            impostor.send(failure("com.example.Forged"));
            impostor.sync();
            systemd.send(failure("org.freedesktop.systemd1.UnitMasked"));
        });
        assert_eq!(error, "org.freedesktop.systemd1.UnitMasked");
    }
}

fn the_activation_environment_is_passed_on(target: Target) {
    let bus = start(target);
    let (mut systemd, mut client) = (systemd(&bus), bus.client());
    assert_eq!(client.call(update_environment("COLOUR", "blue")).kind, kind::RETURN);
    let call = systemd.recv();
    assert_eq!((call.sender(), call.member()), (DRIVER, "SetEnvironment"));
    assert_eq!(call.args[0].texts(), ["COLOUR=blue"]);
}

fn without_the_flag_exec_is_run(target: Target) {
    let bus = with_services(target, &SERVICES).start();
    let (mut systemd, mut caller) = (systemd(&bus), bus.client());
    caller.send(start_service(NAME));
    await_file(bus.dir().join("ran"));
    assert!(systemd.drain().is_empty());
}
