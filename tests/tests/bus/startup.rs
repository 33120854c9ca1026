//! Addresses, flags and configuration: how a bus starts and stops.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use busway_tests::*;
use rustix::process::Signal;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [
            a_path_address_is_printed_with_its_guid,
            a_runtime_address_is_bus_in_the_runtime_directory,
            two_addresses_lead_to_one_bus,
            sigterm_ends_the_bus_and_removes_its_sockets,
        ]
    );
    add!(
        suite,
        Target::PLAIN,
        [
            an_abstract_address_takes_clients,
            a_tmpdir_address_gets_a_name_of_its_own,
            a_dir_address_is_a_socket_in_that_directory,
            escapes_in_an_address_are_undone_and_printed_again,
            the_address_flag_overrides_the_configuration,
            the_session_flag_needs_no_file_of_ours,
            a_bad_address_is_an_error,
            a_missing_or_malformed_configuration_is_an_error_that_names_it,
            an_unknown_flag_is_an_error,
        ]
    );
    add!(suite, Target::INLINE, [an_abstract_address_cannot_be_required_to_have_a_lane]);
}

fn listening(target: Target, address: impl FnOnce(&Path) -> String) -> Setup {
    let mut setup = Setup::new(target);
    setup.listen = vec![address(setup.dir())];
    setup
}

fn socket_path(bus: &Bus) -> PathBuf {
    address_value(bus.address(), "path").unwrap_or_else(|| panic!("no path in {}", bus.address())).into()
}

fn sockets_in(dir: &Path) -> BTreeSet<PathBuf> {
    let entries = dir.read_dir().unwrap().flatten();
    entries.filter(|entry| entry.file_type().unwrap().is_socket()).map(|entry| entry.path()).collect()
}

pub fn assert_serves(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    caller.round_trip(&mut callee);
}

/// The complaint of a bus that must not start.
#[track_caller]
pub fn refusal(command: &mut std::process::Command) -> String {
    let mut bus = Process::spawn(command);
    assert_eq!(bus.next_line(), None, "the bus started");
    let output = bus.finish();
    assert!(output.status.code().is_some_and(|code| code != 0) && !output.stderr.is_empty(), "{output:?}");
    assert!(!output.stderr.contains("panicked"), "{output:?}");
    output.stderr
}

fn a_path_address_is_printed_with_its_guid(bus: &Bus) {
    assert_eq!(socket_path(bus), bus.dir().join("bus"));
    let guid = address_value(bus.address(), "guid").unwrap().into_string().unwrap();
    assert!(guid.len() == 32 && guid.bytes().all(|byte| byte.is_ascii_hexdigit()), "{guid}");
    assert_eq!(Link::connect(bus.address(), bus.next_via()).ask(&Link::auth_line()), format!("OK {guid}"));
}

fn an_abstract_address_takes_clients(target: Target) {
    let bus = listening(target, |dir| format!("unix:abstract={}/bus", dir.display())).start();
    assert_eq!(address_value(bus.address(), "abstract").unwrap(), bus.dir().join("bus"));
    assert_serves(&bus);
    assert_eq!(sockets_in(bus.dir()), BTreeSet::new());
}

fn an_abstract_address_cannot_be_required_to_have_a_lane(target: Target) {
    heavy_if(target.is_accelerated());
    let setup = listening(target, |dir| format!("unix:abstract={}/bus", dir.display()));
    assert!(refusal(&mut setup.command()).contains("abstract"));
}

fn a_tmpdir_address_gets_a_name_of_its_own(target: Target) {
    let first = listening(target, |dir| format!("unix:tmpdir={}", dir.display())).start();
    let second = listening(target, |_| format!("unix:tmpdir={}", first.dir().display())).start();
    // The specification lets a bus choose either kind of socket.
    let [one, other] = [&first, &second].map(|bus| {
        assert_serves(bus);
        PathBuf::from(
            address_value(bus.address(), "path").or(address_value(bus.address(), "abstract")).unwrap(),
        )
    });
    assert_ne!(one, other);
    assert_eq!([one.parent(), other.parent()], [Some(first.dir()); 2]);
}

fn a_dir_address_is_a_socket_in_that_directory(target: Target) {
    let bus = listening(target, |dir| format!("unix:dir={}", dir.display())).start();
    assert_eq!(sockets_in(bus.dir()), [socket_path(&bus)].into());
    assert!(socket_path(&bus).file_name().unwrap().to_str().unwrap().starts_with("dbus-"));
    assert_serves(&bus);
}

fn a_runtime_address_is_bus_in_the_runtime_directory(target: Target) {
    heavy_if(target.is_accelerated());
    let setup = listening(target, |_| "unix:runtime=yes".into());
    let mut command = setup.command();
    command.env("XDG_RUNTIME_DIR", setup.dir());
    let bus = Bus::spawn(setup, &mut command);
    assert_eq!(socket_path(&bus), bus.dir().join("bus"));
    assert_serves(&bus);
}

fn escapes_in_an_address_are_undone_and_printed_again(target: Target) {
    let bus = listening(target, |dir| format!("unix:path={}/a%20b%2cc%3B", dir.display())).start();
    assert_eq!(sockets_in(bus.dir()), [bus.dir().join("a b,c;")].into());
    assert_serves(&bus);
}

fn two_addresses_lead_to_one_bus(target: Target) {
    heavy_if(target.is_accelerated());
    let mut setup = Setup::new(target);
    setup.listen.push(format!("unix:path={}/other", setup.dir().display()));
    let bus = setup.start();
    let clients = bus.address().split(';').map(|address| Client::connect(address, bus.next_via()));
    let [mut caller, mut callee] = clients.collect::<Vec<_>>().try_into().ok().expect("two addresses");
    caller.round_trip(&mut callee);
}

fn the_address_flag_overrides_the_configuration(target: Target) {
    let setup = Setup::new(target);
    let mut command = setup.command();
    command.arg(format!("--address=unix:path={}/flag", setup.dir().display()));
    let bus = Bus::spawn(setup, &mut command);
    assert_eq!(sockets_in(bus.dir()), [bus.dir().join("flag")].into());
    assert_serves(&bus);
}

fn the_session_flag_needs_no_file_of_ours(target: Target) {
    let setup = Setup::new(target);
    let mut command = target.command();
    if target == Target::Reference && !Path::new("/usr/share/dbus-1/session.conf").exists() {
        skip("the reference bus has no session.conf");
    }
    command.args(["--session", "--nofork", "--print-address", &format!("--address={}", setup.listen[0])]);
    let bus = Bus::spawn(setup, &mut command);
    bus.client().own("com.example.Anything");
    assert_serves(&bus);
}

fn sigterm_ends_the_bus_and_removes_its_sockets(target: Target) {
    heavy_if(target.is_accelerated());
    let bus = Bus::start(target);
    let mut client = bus.client();
    assert_eq!(sockets_in(bus.dir()).len(), if target.is_accelerated() { 2 } else { 1 });
    assert_eq!(bus.stop(Signal::TERM).success(), "");
    assert_eq!(sockets_in(bus.dir()), BTreeSet::new());
    assert!(client.until_closed().iter().all(|message| message.sender() == DRIVER));
}

fn a_bad_address_is_an_error(target: Target) {
    for address in [
        "nonsense",
        "pigeon:path=DIR/bus",
        "unix:",
        "unix:path=DIR/bus,abstract=DIR/bus",
        "unix:path=DIR/missing/bus",
        "unix:path=DIR/%zz",
        "unix:runtime=no",
        &format!("unix:path=DIR/{}", "x".repeat(200)),
    ] {
        let setup = listening(target, |dir| address.replace("DIR", dir.to_str().unwrap()));
        refusal(setup.command().env("XDG_RUNTIME_DIR", setup.dir()));
    }
}

fn a_missing_or_malformed_configuration_is_an_error_that_names_it(target: Target) {
    let setup = Setup::new(target);
    let (mut command, file) = (setup.command(), setup.file());
    std::fs::write(&file, "<busconfig><listen>").unwrap();
    assert!(refusal(&mut command).contains("bus.conf"));
    std::fs::remove_file(&file).unwrap();
    assert!(refusal(&mut command).contains("bus.conf"));
}

fn an_unknown_flag_is_an_error(target: Target) {
    refusal(Setup::new(target).command().arg("--no-such-flag"));
}
