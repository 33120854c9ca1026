//! Starting services by `Exec=`.
//!
//! Most programs here only note that they ran, and exit with 0 as if they had forked. A client of the test
//! then takes the name, at a moment of the test's choosing.

use std::fs;
use std::path::{Path, PathBuf};

use busway_tests::*;

use crate::descriptors::{await_no_writer, contents, file_with};
use crate::policy::{default_policy, enforce};

pub const NAME: &str = "com.example.Lazy";

pub fn register(suite: &mut Suite) {
    add!(suite, scaled(Target::ALL, Target::INLINE), [waiting_messages_keep_their_order_and_come_first]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSES,
            [
                a_call_starts_a_real_service,
                start_service_by_name_answers_when_the_name_is_taken,
                no_auto_start_starts_nothing,
                a_service_gets_the_buss_address_and_the_activation_environment,
                a_failed_start_answers_all_who_wait_and_frees_their_descriptors,
                a_service_that_never_takes_its_name_is_killed,
                a_denied_caller_starts_nothing,
                a_waiting_message_is_judged_again_for_the_real_owner,
                max_pending_service_starts_bounds_what_waits,
                a_new_service_file_is_announced_and_listed,
            ]
        );
    });
}

/// Writes a file into the directory that [`with_services`] names.
pub fn install(dir: &Path, name: &str, keys: &str) {
    let draft = dir.join("draft");
    fs::write(&draft, format!("[D-BUS Service]\nName={name}\n{keys}\n")).unwrap();
    fs::rename(draft, dir.join(format!("services/{name}.service"))).unwrap();
}

/// `DIR` in the keys stands for the bus's directory.
pub fn with_services(target: Target, services: &[(&str, &str)]) -> Setup {
    let setup = Setup::new(target).with("<servicedir>services</servicedir>");
    fs::create_dir(setup.dir().join("services")).unwrap();
    for (name, keys) in services {
        install(setup.dir(), name, &keys.replace("DIR", setup.dir().to_str().unwrap()));
    }
    setup
}

/// Adds a line to the file `ran`.
pub const NOTING: &str = "Exec=/bin/sh -c 'echo $$ >> DIR/ran'";

/// Waits until a service's program has written whole lines to a file, and returns them.
pub fn await_file(file: PathBuf) -> String {
    let read = || fs::read_to_string(&file).unwrap_or_default();
    eventually(&format!("{} is written", file.display()), || read().ends_with('\n'));
    read()
}

pub fn start_service(name: &str) -> Message {
    Message::driver("StartServiceByName").arg(name).arg(0)
}

pub fn activatable(bus: &Bus) -> Vec<String> {
    let names = bus.ask(Message::driver("ListActivatableNames")).value();
    let mut names: Vec<_> =
        names.texts().into_iter().filter(|&name| name != DRIVER).map(String::from).collect();
    names.sort();
    names
}

/// Takes the name, and returns the clients' messages that waited for it.
pub fn take_over(service: &mut Client) -> Vec<Message> {
    assert_eq!(service.request_name(NAME, 0), 1);
    service.drain().into_iter().filter(|message| message.sender() != DRIVER).collect()
}

fn a_call_starts_a_real_service(target: Target) {
    let exec = format!("Exec={} echo --session --name={NAME}", tool("dbus-test-tool").display());
    let bus = with_services(target, &[(NAME, &exec)]).start();
    let reply = bus.client().call(Message::call(NAME, "Echo"));
    assert_eq!(reply.kind, kind::RETURN, "{reply:?}");
    assert_eq!(bus.ask(Message::driver("GetNameOwner").arg(NAME)).value().text(), reply.sender());
}

fn start_service_by_name_answers_when_the_name_is_taken(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING)]).start();
    let [mut one, mut other, mut service] = bus.clients();
    let serials = [&mut one, &mut other].map(|client| client.send(start_service(NAME)));
    await_file(bus.dir().join("ran"));
    assert!(one.drain().is_empty() && other.drain().is_empty());
    service.own(NAME);
    assert_eq!([one.answer(serials[0]).value(), other.answer(serials[1]).value()], [1.into(), 1.into()]);
    assert_eq!(one.call(start_service(NAME)).value(), 2.into());
    assert_eq!(await_file(bus.dir().join("ran")).lines().count(), 1);
}

/// The sender goes on sending while the name is taken, so that some messages wait and the next try the kernel.
fn waiting_messages_keep_their_order_and_come_first(target: Target) {
    let bus = with_services(target, &[(NAME, "Exec=/bin/true")]).start();
    let [mut sender, mut service] = bus.clients();
    for round in 0..scaled(20, 3) {
        let mut serials = vec![
            sender.send(Message::call(NAME, "First").flags(flag::NO_REPLY_EXPECTED)),
            sender.send(Message::signal("Laden").to(NAME).fd(file_with("enclosed"))),
            sender.send(Message::signal("Long").to(NAME).arg(Value::pattern(300_000))),
        ];
        sender.sync();
        service.send(Message::driver("RequestName").arg(NAME).arg(0));
        if round % 2 == 0 {
            eventually("the name is taken", || bus.has_owner(NAME));
        }
        serials.extend((0..20).map(|_| sender.send(Message::signal("Next").to(NAME))));
        let arrived = std::iter::repeat_with(|| service.recv()).filter(|message| message.sender() != DRIVER);
        let arrived: Vec<_> = arrived.take(serials.len()).collect();
        assert_eq!(Vec::from_iter(arrived.iter().map(|message| message.serial)), serials);
        assert_eq!(contents(&arrived[1]), ["enclosed"]);
        service.drain();
        bus.expect_carried(2, || sender.round_trip(&mut service));
        service.release_name(NAME);
        service.drain();
    }
}

/// Proves that [`NAME`] has not been started, by a later start that has run to its end.
fn assert_not_started(bus: &Bus) {
    assert_eq!(bus.ask(start_service("com.example.False")).error_name(), "Spawn.ChildExited");
    assert!(!bus.dir().join("ran").exists());
}

const FALSE: (&str, &str) = ("com.example.False", "Exec=/bin/false");

fn no_auto_start_starts_nothing(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING), FALSE]).start();
    let call = Message::call(NAME, "Echo").flags(flag::NO_AUTO_START);
    assert_eq!(bus.client().call(call).error_name(), "NameHasNoOwner");
    assert_not_started(&bus);
}

pub fn update_environment(key: &str, value: &str) -> Message {
    Message::driver("UpdateActivationEnvironment").arg(Value::array("{ss}", [Value::entry(key, value)]))
}

fn a_service_gets_the_buss_address_and_the_activation_environment(target: Target) {
    let exec =
        r#"Exec=/bin/sh -c 'env > DIR/draft; echo "$0" >> DIR/draft; mv DIR/draft DIR/ran' "two words""#;
    let bus = with_services(target, &[(NAME, exec)]).start();
    let mut client = bus.client();
    assert_eq!(client.call(update_environment("COLOUR", "deep blue")).kind, kind::RETURN);
    client.send(start_service(NAME));
    let noted = await_file(bus.dir().join("ran"));
    for line in [
        "COLOUR=deep blue",
        "DBUS_STARTER_BUS_TYPE=session",
        &format!("DBUS_STARTER_ADDRESS={}", bus.address()),
        &format!("DBUS_SESSION_BUS_ADDRESS={}", bus.address()),
        "two words",
    ] {
        assert!(noted.lines().any(|noted| noted == line), "the service did not get {line}");
    }
}

/// Calls with the only writing end of a pipe, and returns the error's name once the bus has closed that.
pub fn fail_with_descriptor(client: &mut Client, name: &str, meanwhile: impl FnOnce()) -> String {
    let (reader, writer) = std::io::pipe().unwrap();
    let serial = client.send(Message::call(name, "Laden").fd(writer));
    meanwhile();
    let error = client.answer(serial);
    await_no_writer(reader);
    error.error_name().into()
}

fn a_failed_start_answers_all_who_wait_and_frees_their_descriptors(target: Target) {
    let cases = [
        (FALSE, "Spawn.ChildExited"),
        (("com.example.Missing", "Exec=DIR/missing"), "Spawn.ExecFailed"),
        (("com.example.Killed", "Exec=/bin/sh -c 'kill -KILL $$'"), "Spawn.ChildSignaled"),
    ];
    let bus = with_services(target, &cases.map(|case| case.0)).start();
    let [mut caller, mut other] = bus.clients();
    for ((name, _), error) in cases.repeat(2) {
        let serial = other.send(start_service(name));
        assert_eq!(fail_with_descriptor(&mut caller, name, || {}), error);
        assert_eq!(other.answer(serial).error_name(), error);
    }
}

pub fn await_exit(pid: u32) {
    eventually(&format!("process {pid} has ended"), || {
        let status = status_of(pid);
        status.is_empty() || status.contains("State:\tZ")
    });
}

fn a_service_that_never_takes_its_name_is_killed(target: Target) {
    let exec = "Exec=/bin/sh -c 'echo $$ > DIR/ran; exec sleep 600'";
    let bus = with_services(target, &[(NAME, exec)]).limit("service_start_timeout", 300).start();
    let mut caller = bus.client();
    // On a slow machine it may be killed before it has said who it is.
    eventually("the service has run", || {
        assert_eq!(fail_with_descriptor(&mut caller, NAME, || {}), "TimedOut");
        fs::metadata(bus.dir().join("ran")).is_ok_and(|file| file.len() > 0)
    });
    await_exit(await_file(bus.dir().join("ran")).trim().parse().unwrap());
    assert!(take_over(&mut bus.client()).is_empty());
}

fn a_denied_caller_starts_nothing(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING), FALSE]).start();
    let mut caller = bus.client();
    for attribute in [
        r#"send_destination="com.example.Lazy""#,
        r#"send_destination_prefix="com.example""#,
        r#"send_interface="com.example.Test""#,
    ] {
        enforce(&bus, &default_policy(&format!("<deny {attribute}/>")));
        assert_eq!(fail_with_descriptor(&mut caller, NAME, || {}), "AccessDenied");
    }
    assert_not_started(&bus);
}

fn a_waiting_message_is_judged_again_for_the_real_owner(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING)]).start();
    enforce(&bus, &default_policy(r#"<deny receive_path="/secret"/>"#));
    let [mut caller, mut service] = bus.clients();
    let [denied, allowed] =
        ["/secret", "/open"].map(|path| caller.send(Message::call(NAME, "Tell").path(path)));
    assert!(caller.drain().is_empty());
    let arrived = take_over(&mut service);
    assert_eq!(Vec::from_iter(arrived.iter().map(|call| call.serial)), [allowed]);
    assert_eq!(caller.answer(denied).error_name(), "AccessDenied");
    service.send(arrived[0].reply());
    assert_eq!(caller.answer(allowed).kind, kind::RETURN);
}

fn max_pending_service_starts_bounds_what_waits(target: Target) {
    let bus = with_services(target, &[(NAME, NOTING)]).limit("max_pending_service_starts", 2).start();
    let [mut caller, mut service] = bus.clients();
    let serials = [(); 3].map(|()| caller.send(Message::call(NAME, "Wait")));
    assert_eq!(caller.answer(serials[2]).error_name(), "LimitsExceeded");
    assert_eq!(Vec::from_iter(take_over(&mut service).iter().map(|call| call.serial)), serials[..2]);
}

fn a_new_service_file_is_announced_and_listed(target: Target) {
    let bus = with_services(target, &[]).start();
    let mut listener = bus.client();
    listener.add_match("member='ActivatableServicesChanged'");
    install(bus.dir(), FALSE.0, FALSE.1);
    let signal = listener.recv();
    assert_eq!((signal.sender(), signal.member()), (DRIVER, "ActivatableServicesChanged"));
    assert_eq!(activatable(&bus), [FALSE.0]);
    assert_eq!(bus.ask(start_service(FALSE.0)).error_name(), "Spawn.ChildExited");
    fs::remove_file(bus.dir().join("services/com.example.False.service")).unwrap();
    eventually("the service is no longer listed", || activatable(&bus).is_empty());
    assert_eq!(bus.ask(start_service(FALSE.0)).error_name(), "ServiceUnknown");
}
