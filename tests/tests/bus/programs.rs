//! Real clients: sd-bus, libdbus and GDBus programs, with `libbusway.so` where the target has a lane, and zbus.

use std::process::Command;

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            busctl_calls_a_service,
            dbus_send_calls_a_service,
            gdbus_calls_a_service,
            each_program_emits_a_signal_just_before_it_exits,
            each_program_reports_an_error,
            each_program_calls_a_libdbus_echo_service,
            busctl_lists_the_names_with_their_processes,
            gdbus_understands_the_drivers_introspection,
            gdbus_monitor_follows_a_names_signals,
            zbus_clients_call_and_serve,
        ]
    );
}

const NAME: &str = "com.example.Echo";

/// Makes the command that calls `Echo` on [`NAME`] with the given arguments.
type Caller = fn(&Bus, &[&str]) -> Command;

const CALLERS: [Caller; 3] = [busctl_call, dbus_send_call, gdbus_call];

fn program(bus: &Bus, name: &str, args: &[&[&str]]) -> Command {
    let mut command = bus.command(tool(name));
    command.args(args.concat()).env("LC_ALL", "C.UTF-8");
    command
}

fn busctl(bus: &Bus, args: &[&str]) -> Command {
    program(bus, "busctl", &[&[&format!("--address={}", bus.address()), "--timeout=600"], args])
}

fn busctl_call(bus: &Bus, args: &[&str]) -> Command {
    busctl(bus, &[&["call", NAME, PATH, INTERFACE, "Echo"], args].concat())
}

pub fn dbus_send_arguments() -> [&'static str; 6] {
    [
        "--session",
        "--print-reply",
        "--reply-timeout=600000",
        "--dest=com.example.Echo",
        PATH,
        "com.example.Test.Echo",
    ]
}

fn dbus_send_call(bus: &Bus, args: &[&str]) -> Command {
    program(bus, "dbus-send", &[&dbus_send_arguments(), args])
}

fn gdbus_call(bus: &Bus, args: &[&str]) -> Command {
    let call = ["call", "--session", "--timeout=600", "-d", NAME, "-o", PATH, "-m", "com.example.Test.Echo"];
    program(bus, "gdbus", &[&call, args])
}

/// Runs a program while `service` answers its call, and returns what the program said.
pub fn serve(service: &mut Client, command: &mut Command, answer: impl Fn(&Message) -> Message) -> Output {
    let mut process = Process::spawn(command);
    loop {
        eventually("the program calls or exits", || service.has_input() || !process.is_running());
        if !service.has_input() {
            return process.finish();
        }
        let call = service.recv();
        service.send(match call.member() {
            "Introspect" => call.reply().arg("<node/>"),
            _ => answer(&call),
        });
    }
}

pub fn echo(call: &Message) -> Message {
    call.reply().args(call.args.clone())
}

pub fn service(bus: &Bus) -> Client {
    let mut service = bus.client();
    service.own(NAME);
    service
}

/// A program's first message follows the reply to its Hello at once, so the router may well decline it. The
/// service's reply then goes the same way. That is why one run in many is enough.
#[track_caller]
pub fn expect_kernel_share(bus: &Bus, count: u64, mut run: impl FnMut()) {
    if bus.target() == Target::Mixed {
        // Once with the library and once without.
        run();
    }
    bus.expect_traffic("the kernel to carry the program's messages", |traffic| traffic.kernel >= count, run);
}

#[track_caller]
fn assert_echoed(bus: &Bus, caller: Caller, args: &[&str], expected: &str) {
    let mut service = service(bus);
    expect_kernel_share(bus, 2, || {
        let printed = serve(&mut service, &mut caller(bus, args), echo).success();
        let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.ends_with(expected), "{printed}");
    });
}

fn busctl_calls_a_service(bus: &Bus) {
    assert_echoed(
        bus,
        busctl_call,
        &["sa{sv}", "text", "1", "key", "u", "7"],
        r#"sa{sv} "text" 1 "key" u 7"#,
    );
}

fn dbus_send_calls_a_service(bus: &Bus) {
    let args = ["string:größe", "variant:uint32:7"];
    assert_echoed(bus, dbus_send_call, &args, r#"string "größe" variant uint32 7"#);
}

fn gdbus_calls_a_service(bus: &Bus) {
    assert_echoed(bus, gdbus_call, &["'text'", "{'key': <uint32 7>}"], "('text', {'key': <uint32 7>})");
}

fn each_program_emits_a_signal_just_before_it_exits(bus: &Bus) {
    let mut listener = bus.client();
    listener.add_match("member='Bye'");
    let bye = "com.example.Test.Bye";
    for mut command in [
        busctl(bus, &["emit", PATH, INTERFACE, "Bye", "s", "so long"]),
        program(bus, "dbus-send", &[&["--session", "--type=signal", PATH, bye, "string:so long"]]),
        program(bus, "gdbus", &[&["emit", "--session", "-o", PATH, "-s", bye, "'so long'"]]),
    ] {
        run(&mut command).success();
        assert_eq!(listener.recv().args, ["so long".into()], "{command:?}");
    }
}

fn each_program_reports_an_error(bus: &Bus) {
    let mut service = service(bus);
    for caller in CALLERS {
        let output =
            serve(&mut service, &mut caller(bus, &[]), |call| call.error("com.example.No").arg("not today"));
        assert!(!output.status.success() && output.stderr.contains("not today"), "{output:?}");
    }
}

fn each_program_calls_a_libdbus_echo_service(bus: &Bus) {
    let mut service =
        Process::spawn(&mut program(bus, "dbus-test-tool", &[&["echo", &format!("--name={NAME}")]]));
    eventually("the service has its name", || bus.has_owner(NAME) || !service.is_running());
    for caller in CALLERS {
        expect_kernel_share(bus, 2, || drop(run(&mut caller(bus, &[])).success()));
    }
    assert_eq!(service.log(), "");
}

fn busctl_lists_the_names_with_their_processes(bus: &Bus) {
    let service = service(bus);
    let list = run(&mut busctl(bus, &["list", "--no-pager", "--full"])).success();
    let row: Vec<_> =
        list.lines().find(|line| line.starts_with(NAME)).expect(&list).split_whitespace().collect();
    assert!(row[1] == std::process::id().to_string() && row.contains(&&*service.name()), "{list}");
}

fn gdbus_understands_the_drivers_introspection(bus: &Bus) {
    let text =
        run(&mut program(bus, "gdbus", &[&["introspect", "--session", "-d", DRIVER, "-o", DRIVER_PATH]]));
    let text = text.success();
    for part in ["interface org.freedesktop.DBus {", "RequestName(in  s ", "readonly as Features = ["] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

fn gdbus_monitor_follows_a_names_signals(bus: &Bus) {
    let mut service = service(bus);
    let mut monitor = Process::spawn(&mut program(bus, "gdbus", &[&["monitor", "--session", "-d", NAME]]));
    while !monitor.line().contains(&service.name()) {}
    // Nothing tells when it has subscribed, but that it starts to print.
    eventually("gdbus prints signals", || {
        service.send(Message::signal("Anybody"));
        monitor.has_output()
    });
    service.send(Message::signal("Ready"));
    while !monitor.line().contains("Ready") {}
    bus.expect_carried(1, || {
        service.send(Message::signal("Tick").arg(7));
        assert_eq!(monitor.line(), format!("{PATH}: {INTERFACE}.Tick (uint32 7,)"));
    });
}

struct Doubler;

#[zbus::interface(name = "com.example.Test")]
impl Doubler {
    fn double(&self, text: &str) -> String {
        text.repeat(2)
    }
}

/// Without the `busway` crate, zbus stays on the daemon lane beside clients that are on the other.
fn zbus_clients_call_and_serve(bus: &Bus) {
    let mut raw = bus.client();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let story = async {
        let connect = || zbus::connection::Builder::address(bus.address());
        let _service = connect().name(NAME).serve_at(PATH, Doubler).build().await?;
        let client = connect().build().await?;
        let reply = client.call_method(Some(NAME), PATH, Some(INTERFACE), "Double", &"ab").await?;
        assert_eq!(reply.body().deserialize::<&str>()?, "abab");

        let owner = zbus::fdo::DBusProxy::new(&client).await?.get_name_owner(NAME.try_into()?).await?;
        let call = tokio::task::spawn_blocking(move || raw.call(Message::call(NAME, "Double").arg("c")));
        let reply = call.await.unwrap();
        assert_eq!(reply.sender(), owner.as_str());
        assert_eq!(reply.value(), "cc".into());
        zbus::Result::Ok(())
    };
    runtime.block_on(async { tokio::time::timeout(deadline(), story).await }).expect("zbus hangs").unwrap();
}
