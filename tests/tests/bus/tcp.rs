//! TCP on the loopback interface, and the two mechanisms that work there.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use busway_tests::*;
use sha1::{Digest, Sha1};

use crate::denial::await_log;
use crate::descriptors::file_with;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [the_cookie_proves_the_buss_user, an_anonymous_peer_has_no_user_and_no_descriptors]
    );
    add!(
        suite,
        Target::PLAIN,
        [
            a_wrong_cookie_is_rejected,
            external_proves_nothing_over_tcp,
            anonymous_needs_allow_anonymous,
            libdbus_finds_the_cookie,
        ]
    );
    add!(suite, &[Target::Daemon], [a_bus_that_can_make_no_thread_rejects_the_cookie_and_serves_on]);
}

const COOKIE: &str = "<auth>DBUS_COOKIE_SHA1</auth>";
const ANONYMOUS: &str = "<auth>ANONYMOUS</auth>";

fn start(target: Target, elements: &str) -> (Bus, String) {
    start_with(target, elements, &[])
}

/// A bus whose home is its own directory, and its TCP address.
fn start_with(target: Target, elements: &str, variables: &[(&str, &str)]) -> (Bus, String) {
    let mut setup = Setup::new(target).with(elements);
    setup.listen.push("tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    let mut command = setup.command();
    command.env("HOME", setup.dir()).envs(variables.iter().copied());
    let bus = Bus::spawn(setup, &mut command);
    let address = bus.address().split(';').find(|address| address.starts_with("tcp:")).unwrap().into();
    (bus, address)
}

fn connect(address: &str) -> Link {
    Link::loopback(address_value(address, "port").unwrap().to_str().unwrap().parse().unwrap())
}

fn begin(mut link: Link) -> Client {
    link.write(b"BEGIN\r\n", &[]).unwrap();
    let mut client = Client::new(link);
    client.hello();
    client
}

/// Answers the bus's challenge with the cookie as `alter` leaves it, and returns the verdict.
fn prove(bus: &Bus, link: &mut Link, alter: fn(&str) -> &str) -> String {
    let data = link.ask(&Link::auth_line().replace("EXTERNAL", "DBUS_COOKIE_SHA1"));
    let digits = data.strip_prefix("DATA ").expect(&data);
    let byte = |at| char::from(u8::from_str_radix(&digits[at..at + 2], 16).unwrap());
    let text: String = (0..digits.len()).step_by(2).map(byte).collect();
    let [context, id, challenge] = text.split(' ').collect::<Vec<_>>()[..] else { panic!("{text:?}") };

    let file = bus.dir().join(".dbus-keyrings").join(context);
    for path in [&file, file.parent().unwrap()] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?} is not private");
    }
    let keyring = fs::read_to_string(file).unwrap();
    let line = keyring.lines().find(|line| line.split(' ').next() == Some(id)).unwrap();
    let digest = Sha1::digest(format!("{challenge}:abcd:{}", alter(line.rsplit(' ').next().unwrap())));
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    link.ask(&format!("DATA {}", hex(&format!("abcd {digest}"))))
}

fn the_cookie_proves_the_buss_user(target: Target) {
    let (bus, address) = start(target, COOKIE);
    let mut link = connect(&address);
    assert!(prove(&bus, &mut link, |cookie| cookie).starts_with("OK "));
    let (mut remote, mut local) = (begin(link), bus.client());
    remote.round_trip(&mut local);
    local.round_trip(&mut remote);
    let user = bus.ask(Message::driver("GetConnectionUnixUser").arg(&*remote.name())).value();
    assert_eq!(user, rustix::process::geteuid().as_raw().into());
}

fn a_wrong_cookie_is_rejected(target: Target) {
    let (bus, address) = start(target, COOKIE);
    let verdict = prove(&bus, &mut connect(&address), |cookie| &cookie[1..]);
    assert_eq!(verdict, "REJECTED EXTERNAL DBUS_COOKIE_SHA1");
}

/// No machine has room for such a stack.
fn a_bus_that_can_make_no_thread_rejects_the_cookie_and_serves_on(target: Target) {
    let (bus, address) = start_with(target, COOKIE, &[("RUST_MIN_STACK", &(usize::MAX / 2).to_string())]);
    let verdict = connect(&address).ask(&Link::auth_line().replace("EXTERNAL", "DBUS_COOKIE_SHA1"));
    assert_eq!(verdict, "REJECTED EXTERNAL DBUS_COOKIE_SHA1");
    await_log(&bus, "rejecting DBUS_COOKIE_SHA1: no thread");
    bus.client().round_trip(&mut bus.client());
}

fn external_proves_nothing_over_tcp(target: Target) {
    let (_bus, address) = start(target, "");
    assert!(connect(&address).ask(&Link::auth_line()).starts_with("REJECTED"));
}

fn anonymous(address: &str) -> Link {
    let mut link = connect(address);
    assert!(link.ask(&format!("\0AUTH ANONYMOUS {}", hex("a trace"))).starts_with("OK "));
    link
}

fn an_anonymous_peer_has_no_user_and_no_descriptors(target: Target) {
    let (bus, address) = start(target, &format!("{ANONYMOUS}<allow_anonymous/>"));
    let mut link = anonymous(&address);
    assert!(link.ask("NEGOTIATE_UNIX_FD").starts_with("ERROR"));
    let (mut remote, mut local) = (begin(link), bus.client());
    remote.round_trip(&mut local);
    let mut ask = |member| local.call(Message::driver(member).arg(&*remote.name()));
    assert_eq!(ask("GetConnectionUnixUser").error_name(), "Failed");
    assert_eq!(ask("GetConnectionCredentials").value().get("UnixUserID"), None);
    assert_eq!(
        local.call(Message::call(&remote.name(), "Laden").fd(file_with(""))).error_name(),
        "NotSupported"
    );
}

fn anonymous_needs_allow_anonymous(target: Target) {
    let (_bus, address) = start(target, ANONYMOUS);
    let mut link = connect(&address);
    let opening = format!("\0AUTH ANONYMOUS {}\r\nBEGIN\r\n", hex("a trace"));
    link.write(&[opening.as_bytes(), &Message::driver("Hello").serial(1).encode()].concat(), &[]).unwrap();
    link.line();
    assert!(Client::new(link).until_closed().is_empty());
}

fn libdbus_finds_the_cookie(target: Target) {
    let (bus, address) = start(target, COOKIE);
    let mut command = Command::new(tool("dbus-send"));
    command.arg(format!("--bus={address}")).env("HOME", bus.dir());
    command.args(["--print-reply", "--dest=org.freedesktop.DBus", "/", "org.freedesktop.DBus.GetId"]);
    assert!(run(&mut command).success().contains(bus.ask(Message::driver("GetId")).value().text()));
}
