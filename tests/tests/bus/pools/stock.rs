//! Unchanged programs as members, and as callers.

use std::collections::BTreeSet;
use std::process::Command;

use busway_tests::*;

use super::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        TARGETS,
        [
            copies_of_a_libdbus_service_share_the_name,
            copies_of_an_sd_bus_service_share_the_name,
            copies_of_a_gdbus_service_share_the_name,
            a_gdbus_proxy_calls_and_hears_only_the_first_member,
        ]
    );
}

/// It exits unless the name is its own at once.
const SD_BUS_SERVICE: &str = r#"
import ctypes, sys
sd, bus = ctypes.CDLL("libsystemd.so.0"), ctypes.c_void_p()
assert sd.sd_bus_open_user(ctypes.byref(bus)) >= 0
assert sd.sd_bus_request_name(bus, sys.argv[1].encode(), ctypes.c_uint64(0)) > 0
while (progress := sd.sd_bus_process(bus, None)) >= 0:
    if progress == 0:
        sd.sd_bus_wait(bus, ctypes.c_uint64(2**64 - 1))
"#;

/// It exits once GDBus thinks that the name is not its own.
const GDBUS_SERVICE: &str = r#"
import sys
from gi.repository import Gio, GLib
loop = GLib.MainLoop()
Gio.bus_own_name(Gio.BusType.SESSION, sys.argv[1], Gio.BusNameOwnerFlags.NONE, None, None, lambda *_: loop.quit())
loop.run()
"#;

/// It prints who answers its calls, at first and whenever the owner changes, and who sent each signal.
const GDBUS_PROXY: &str = r#"
import sys
from gi.repository import Gio, GLib
target = sys.argv[1:4]
proxy = Gio.DBusProxy.new_for_bus_sync(
    Gio.BusType.SESSION, Gio.DBusProxyFlags.DO_NOT_LOAD_PROPERTIES, None, *target, None)
def ask(call):
    print(*sorted({call()[0] for _ in range(4)}), flush=True)
def ask_proxy(*_):
    ask(lambda: proxy.call_sync("Who", None, 0, GLib.MAXINT, None))
proxy.connect("g-signal", lambda _, sender, member, args: print(member, sender, flush=True))
proxy.connect("notify::g-name-owner", ask_proxy)
ask(lambda: proxy.get_connection().call_sync(*target, "Who", None, None, 0, GLib.MAXINT, None))
ask_proxy()
GLib.MainLoop().run()
"#;

fn python(bus: &Bus, script: &str) -> Command {
    tool("/usr/lib/python3/dist-packages/gi/__init__.py");
    let mut command = bus.command(tool("/usr/bin/python3"));
    command.args(["-c", script, POOL, PATH, INTERFACE]);
    command
}

/// Three copies each answer calls, and the last two go on when the first is killed.
fn assert_shared(target: Target, service: impl Fn(&Bus) -> Command) {
    let (bus, mut copies) = (start(target), Vec::new());
    for count in 1..=3 {
        let mut copy = Process::spawn(&mut service(&bus));
        eventually("the copy joins", || member_names(&bus).len() == count || !copy.is_running());
        copies.push(copy);
    }
    let mut caller = bus.client();
    for count in [3, 2] {
        eventually("the pool has its size", || member_names(&bus).len() == count);
        let mut answerers = BTreeSet::new();
        // Until a member's system call returns, the call that it answers may still count as pending.
        eventually("each copy has answered", || {
            bus.expect_carried(2, || {
                let reply = caller.call(Message::call(POOL, "Ping").interface("org.freedesktop.DBus.Peer"));
                assert_eq!(reply.kind, kind::RETURN, "{reply:?}");
                answerers.insert(reply.sender().to_owned());
            });
            answerers.len() == count
        });
        assert_eq!(answerers, member_names(&bus).into_iter().collect());
        assert!(copies.iter_mut().all(|copy| copy.is_running() && copy.log().is_empty()));
        copies.remove(0);
    }
}

fn copies_of_a_libdbus_service_share_the_name(target: Target) {
    assert_shared(target, |bus| {
        let mut command = bus.command(tool("dbus-test-tool"));
        command.args(["echo", &format!("--name={POOL}")]);
        command
    });
}

fn copies_of_an_sd_bus_service_share_the_name(target: Target) {
    assert_shared(target, |bus| python(bus, SD_BUS_SERVICE));
}

fn copies_of_a_gdbus_service_share_the_name(target: Target) {
    assert_shared(target, |bus| python(bus, GDBUS_SERVICE));
}

/// Has each member answer with its name, until the program prints a line.
fn next_line(program: &mut Process, members: &mut [Client]) -> String {
    eventually("the program prints a line", || {
        for member in members.iter_mut().filter(|member| member.has_input()) {
            let call = member.recv();
            member.send(call.reply().arg(&*member.name()));
        }
        program.has_output()
    });
    program.line()
}

fn a_gdbus_proxy_calls_and_hears_only_the_first_member(target: Target) {
    let bus = start(target);
    let mut all = Vec::from(members::<2>(&bus));
    let (first, second) = (all[0].name(), all[1].name());
    let mut program = Process::spawn(&mut python(&bus, GDBUS_PROXY));
    assert_eq!(next_line(&mut program, &mut all), format!("{first} {second}"), "without a proxy");
    assert_eq!(next_line(&mut program, &mut all), first);

    for member in all.iter_mut().rev() {
        member.send(Message::signal("Tick"));
        member.sync();
    }
    assert_eq!(program.line(), format!("Tick {first}"));

    bus.disconnect(all.remove(0));
    assert_eq!(next_line(&mut program, &mut all), second);
    all[0].send(Message::signal("Tick"));
    assert_eq!(program.line(), format!("Tick {second}"));
}
