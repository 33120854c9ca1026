//! The rest of the driver: credentials, Peer, Properties, Introspectable, and its errors.

use busway_tests::*;

use crate::monitors::MONITORING;
use crate::stats::STATS;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            credentials_are_those_of_the_connecting_process,
            the_driver_has_the_buss_credentials,
            nobody_has_no_credentials,
            data_of_absent_security_modules_is_an_error,
            the_id_is_the_same_for_everyone,
            the_driver_answers_a_ping,
            the_machine_id_is_the_machines,
            properties_can_be_read_and_not_written,
            introspection_lists_the_interfaces_and_their_members,
            introspection_leads_from_the_root_to_the_driver,
            old_methods_answer_on_any_path_and_without_an_interface,
            unknown_methods_and_interfaces_are_errors,
            wrong_arguments_are_an_error,
            only_the_driver_is_activatable,
            the_driver_ignores_signals_and_replies,
            a_call_that_expects_no_reply_still_takes_effect,
            a_call_without_a_destination_is_the_buss_to_answer,
            a_broadcast_on_the_peer_interface_is_the_buss_to_answer,
        ]
    );
}

const PEER: &str = "org.freedesktop.DBus.Peer";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const INTROSPECTABLE: &str = "org.freedesktop.DBus.Introspectable";

#[track_caller]
fn assert_credentials(client: &mut Client, name: &str, pid: u32) {
    let uid = Value::from(rustix::process::geteuid().as_raw());
    let mut ask = |member| client.call(Message::driver(member).arg(name)).value();
    assert_eq!(ask("GetConnectionUnixUser"), uid);
    assert_eq!(ask("GetConnectionUnixProcessID"), pid.into());
    let all = ask("GetConnectionCredentials");
    assert_eq!((all.get("UnixUserID"), all.get("ProcessID")), (Some(&uid), Some(&pid.into())), "{all:?}");
}

fn credentials_are_those_of_the_connecting_process(bus: &Bus) {
    let [mut subject, mut asker] = bus.clients();
    subject.own("com.example.Subject");
    assert_credentials(&mut asker, &subject.name(), std::process::id());
    assert_credentials(&mut asker, "com.example.Subject", std::process::id());
}

fn the_driver_has_the_buss_credentials(bus: &Bus) {
    assert_credentials(&mut bus.client(), DRIVER, bus.pid());
}

fn nobody_has_no_credentials(bus: &Bus) {
    let mut client = bus.client();
    for member in [
        "GetConnectionUnixUser",
        "GetConnectionUnixProcessID",
        "GetConnectionCredentials",
        "GetAdtAuditSessionData",
        "GetConnectionSELinuxSecurityContext",
    ] {
        let error = client.call(Message::driver(member).arg("com.example.Nobody"));
        assert_eq!(error.error_name(), "NameHasNoOwner", "{member}");
    }
}

fn data_of_absent_security_modules_is_an_error(bus: &Bus) {
    if std::path::Path::new("/sys/fs/selinux/enforce").exists() {
        skip("SELinux is enabled");
    }
    let mut client = bus.client();
    let name = client.name();
    let mut ask = |member| client.call(Message::driver(member).arg(&*name));
    assert_eq!(ask("GetAdtAuditSessionData").error_name(), "AdtAuditDataUnknown");
    assert_eq!(ask("GetConnectionSELinuxSecurityContext").error_name(), "SELinuxSecurityContextUnknown");
}

fn the_id_is_the_same_for_everyone(bus: &Bus) {
    let [one, other] = bus.clients().map(|mut client| client.call(Message::driver("GetId")).value());
    assert_eq!(one, other);
    assert!(one.text().len() == 32 && one.text().bytes().all(|byte| byte.is_ascii_hexdigit()), "{one:?}");
}

fn the_driver_answers_a_ping(bus: &Bus) {
    let mut client = bus.client();
    for path in [DRIVER_PATH, "/", "/anywhere"] {
        let reply = client.call(Message::driver("Ping").interface(PEER).path(path));
        assert_eq!((reply.kind, reply.sender(), &reply.args[..]), (kind::RETURN, DRIVER, &[][..]), "{path}");
    }
}

fn the_machine_id_is_the_machines(bus: &Bus) {
    let files = ["/var/lib/dbus/machine-id", "/etc/machine-id"];
    let ids = files.iter().filter_map(|file| std::fs::read_to_string(file).ok());
    let ids: Vec<_> = ids.map(|id| id.trim().to_owned()).filter(|id| id.len() == 32).collect();
    if ids.is_empty() {
        skip("this machine has no id");
    }
    let id = bus.client().call(Message::driver("GetMachineId").interface(PEER)).value();
    assert!(ids.contains(&id.text().into()), "{id:?}");
}

fn properties_can_be_read_and_not_written(bus: &Bus) {
    let mut client = bus.client();
    let call = |member, interface: &str| Message::driver(member).interface(PROPERTIES).arg(interface);
    let all = client.call(call("GetAll", DRIVER)).value();
    assert_eq!(all.entries().map(|entry| entry.0).collect::<Vec<_>>(), ["Features", "Interfaces"]);
    for (name, value) in all.entries() {
        assert_eq!(value.signature(), "as");
        assert_eq!(client.call(call("Get", DRIVER).arg(name)).value(), Value::variant(value.clone()));
        let set = call("Set", DRIVER).arg(name).arg(Value::variant(value.clone()));
        assert_eq!(client.call(set).error_name(), "PropertyReadOnly");
    }
    for (property, item) in [
        ("Features", "HeaderFiltering"),
        ("Features", "ActivatableServicesChanged"),
        ("Interfaces", MONITORING),
        ("Interfaces", STATS),
    ] {
        assert!(all.get(property).unwrap().texts().contains(&item), "no {item} in {all:?}");
    }
    assert_eq!(client.call(call("GetAll", PEER)).value(), Value::properties([]));
    for (call, error) in [
        (call("Get", DRIVER).arg("Colour"), "UnknownProperty"),
        (call("Set", DRIVER).arg("Colour").arg(Value::variant(1)), "UnknownProperty"),
        (call("Get", INTERFACE).arg("Features"), "UnknownInterface"),
        (call("GetAll", INTERFACE), "UnknownInterface"),
        (call("GetAll", DRIVER).path("/"), "UnknownInterface"),
    ] {
        assert_eq!(client.call(call.clone()).error_name(), error, "{call:?}");
    }
}

fn introspect(client: &mut Client, path: &str) -> String {
    client.call(Message::driver("Introspect").interface(INTROSPECTABLE).path(path)).value().text().into()
}

fn introspection_lists_the_interfaces_and_their_members(bus: &Bus) {
    let xml = introspect(&mut bus.client(), DRIVER_PATH);
    let methods = "Hello RequestName ReleaseName StartServiceByName NameHasOwner ListNames ListActivatableNames \
                   AddMatch RemoveMatch GetNameOwner ListQueuedOwners GetConnectionUnixUser GetId \
                   GetConnectionUnixProcessID GetConnectionCredentials Get GetAll Set Introspect Ping GetMachineId \
                   ReloadConfig UpdateActivationEnvironment BecomeMonitor GetStats GetConnectionStats \
                   GetAllMatchRules";
    for (element, names) in [
        ("interface", &*[DRIVER, PEER, PROPERTIES, INTROSPECTABLE, MONITORING, STATS].join(" ")),
        ("method", methods),
        ("signal", "NameOwnerChanged NameLost NameAcquired ActivatableServicesChanged"),
        ("property", "Features Interfaces"),
    ] {
        for name in names.split(' ') {
            assert!(xml.contains(&format!("<{element} name=\"{name}\"")), "no {element} {name} in {xml}");
        }
    }
}

fn introspection_leads_from_the_root_to_the_driver(bus: &Bus) {
    let mut client = bus.client();
    for (path, child) in
        [("/", "org/freedesktop/DBus"), ("/org", "freedesktop/DBus"), ("/org/freedesktop", "DBus")]
    {
        let xml = introspect(&mut client, path);
        assert!(xml.contains(&format!("<node name=\"{child}\"")), "{path}: {xml}");
    }
}

fn old_methods_answer_on_any_path_and_without_an_interface(bus: &Bus) {
    let mut client = bus.client();
    let call = || Message::driver("GetNameOwner").arg(DRIVER);
    for call in [call().path("/"), call().path("/anywhere"), call().without(field::INTERFACE)] {
        assert_eq!(client.call(call).value(), DRIVER.into());
    }
}

fn unknown_methods_and_interfaces_are_errors(bus: &Bus) {
    let mut client = bus.client();
    for (call, name) in [
        (Message::driver("Dance"), "UnknownMethod"),
        (Message::driver("Dance").without(field::INTERFACE), "UnknownMethod"),
        (Message::driver("GetId").interface(PEER), "UnknownMethod"),
        (Message::driver("GetId").interface(INTERFACE), "UnknownInterface"),
    ] {
        let error = client.call(call.clone());
        assert_eq!((error.error_name(), error.sender()), (name, DRIVER), "{call:?}");
        assert_eq!(error.text(field::SIGNATURE), "s", "an error has a text");
    }
}

fn wrong_arguments_are_an_error(bus: &Bus) {
    let mut client = bus.client();
    for call in [
        Message::driver("GetId").arg(1),
        Message::driver("GetNameOwner"),
        Message::driver("GetNameOwner").arg(DRIVER).arg(DRIVER),
        Message::driver("RequestName").arg("a.b"),
        Message::driver("RequestName").arg("a.b").arg(Value::I32(0)),
        Message::driver("AddMatch").arg(Value::variant("")),
    ] {
        assert_eq!(client.call(call.clone()).error_name(), "InvalidArgs", "{call:?}");
    }
}

fn only_the_driver_is_activatable(bus: &Bus) {
    let mut client = bus.client();
    assert_eq!(client.call(Message::driver("ListActivatableNames")).value().texts(), [DRIVER]);
    let start = Message::driver("StartServiceByName").arg("com.example.Nobody").arg(0);
    assert_eq!(client.call(start).error_name(), "ServiceUnknown");
}

fn the_driver_ignores_signals_and_replies(bus: &Bus) {
    let mut client = bus.client();
    client.send(Message { kind: kind::SIGNAL, ..Message::driver("RequestName").arg("a.b").arg(0) });
    client.send(Message::reply_to(DRIVER, 1));
    assert!(client.drain().is_empty());
    assert!(!bus.has_owner("a.b"));
}

fn a_call_that_expects_no_reply_still_takes_effect(bus: &Bus) {
    let [mut listener, mut sender] = bus.clients();
    listener.send(Message::driver("AddMatch").arg("member='Heard'").flags(flag::NO_REPLY_EXPECTED));
    assert!(listener.drain().is_empty());
    sender.send(Message::signal("Heard"));
    assert_eq!(listener.recv().member(), "Heard");
}

fn a_call_without_a_destination_is_the_buss_to_answer(bus: &Bus) {
    let [mut caller, mut bystander] = bus.clients();
    bystander.add_match("");
    let call = |member| Message::call(DRIVER, member).without(field::DESTINATION);
    assert_eq!(caller.call(call("Ping").interface(PEER)).kind, kind::RETURN);
    assert_eq!(caller.call(call("Dance")).error_name(), "UnknownMethod");
    assert!(bystander.received_from(&mut caller).is_empty());
}

fn a_broadcast_on_the_peer_interface_is_the_buss_to_answer(bus: &Bus) {
    let [mut sender, mut listener] = bus.clients();
    listener.add_match("");
    for _ in 0..2 {
        assert_eq!(sender.call(Message::signal("Ping").interface(PEER)).error_name(), "UnknownMethod");
        assert!(listener.received_from(&mut sender).is_empty());
    }
}
