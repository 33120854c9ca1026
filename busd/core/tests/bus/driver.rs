//! The driver's dispatch, and its methods other than those for names and match rules.

use busway_core::{Credentials, Status};
use busway_shared::frame::{field, flag, kind};

use crate::codec::{Arg, DRIVER, Draft, s};
use crate::fake::{NOTHING, World, user};

#[test]
fn a_method_is_found_at_any_path_without_an_interface_and_in_either_byte_order() {
    let mut world = World::new();
    let [a] = world.join();
    assert_eq!(world.ask(a, Draft::driver("GetId").at("/x").without(field::INTERFACE)), ["return(b05)"]);
    let request = Draft { big_endian: true, ..Draft::driver("RequestName").args([s("a.b"), Arg::U(4)]) };
    assert_eq!(world.ask(a, request), ["NameAcquired(a.b)", "return(1)"]);
}

#[test]
fn a_call_that_fits_no_method_says_which_part_is_wrong() {
    let mut world = World::new();
    let [a] = world.join();
    assert_eq!(world.ask(a, Draft::driver(".Nothing.GetId")), ["UnknownInterface"]);
    assert_eq!(world.ask(a, Draft::driver(".Peer.GetId")), ["UnknownMethod"]);
    assert_eq!(world.ask(a, Draft::driver("GetId").args([s("")])), ["InvalidArgs"]);
    assert_eq!(world.ask(a, Draft::driver("RequestName").args([s("a.b")])), ["InvalidArgs"]);
    assert_eq!(world.ask(a, Draft { kind: kind::SIGNAL, ..Draft::driver("GetId") }), NOTHING);
}

#[test]
fn no_reply_expected_silences_only_empty_replies() {
    let mut world = World::new();
    let [a] = world.join();
    let mut ask = |method| world.ask(a, Draft::driver(method).flags(flag::NO_REPLY_EXPECTED));
    assert_eq!(ask(".Peer.Ping"), NOTHING);
    assert_eq!(ask("GetId"), ["return(b05)"]);
    assert_eq!(ask("Nothing"), ["UnknownMethod"]);
}

#[test]
fn a_call_without_a_destination_is_answered_by_the_connection_even_before_hello() {
    let mut world = World::new();
    let peer = world.connect(user(0), true);
    let unaddressed = |method| Draft::driver(method).without(field::DESTINATION);
    assert_eq!(world.ask(peer, unaddressed("Hello")), ["UnknownMethod"]);
    assert_eq!(world.ask(peer, unaddressed(".Peer.GetMachineId")), ["return(3ac)"]);
    assert_eq!(world.ask(peer, Draft::reply("a.b", 1).without(field::DESTINATION)), NOTHING);
    world.send(peer, unaddressed(".Peer.Ping"));
    assert_eq!(world.read(peer)[0].fields, [(field::REPLY_SERIAL, "1".into())]);
}

#[test]
fn the_driver_owns_its_own_name() {
    let mut world = World::new();
    let [a] = world.join();
    assert_eq!(world.ask(a, Draft::driver("ListNames")), ["return([org.freedesktop.DBus :1.0])"]);
    for (method, answer) in [
        ("NameHasOwner", "return(true)"),
        ("GetNameOwner", "return(org.freedesktop.DBus)"),
        ("ListQueuedOwners", "return([org.freedesktop.DBus])"),
        ("GetConnectionUnixUser", "return(1000)"),
        ("GetConnectionUnixProcessID", "return(77)"),
    ] {
        assert_eq!(world.ask_about(a, method, DRIVER), [answer]);
    }
}

#[test]
fn credentials_have_sorted_groups_a_terminated_label_and_nothing_unknown() {
    let mut world = World::new();
    let known = Credentials {
        uid: Some(5),
        pid: Some(6),
        groups: Some(vec![9, 2, 9]),
        security_label: Some(vec![65]),
    };
    let [a, _] = [known, user(7)].map(|credentials| world.join_as(credentials, true));
    let expected = "return([ProcessID=6 UnixUserID=5 UnixGroupIDs=[2 9] LinuxSecurityLabel=[65 0]])";
    assert_eq!(world.ask_about(a, "GetConnectionCredentials", ":1.0"), [expected]);
    for (method, answer) in [
        ("GetConnectionCredentials", "return([UnixUserID=7])"),
        ("GetConnectionUnixProcessID", "UnixProcessIdUnknown"),
        ("GetConnectionSELinuxSecurityContext", "SELinuxSecurityContextUnknown"),
        ("GetAdtAuditSessionData", "AdtAuditDataUnknown"),
    ] {
        assert_eq!(world.ask_about(a, method, ":1.1"), [answer]);
        assert_eq!(world.ask_about(a, method, "a.b"), ["NameHasNoOwner"]);
    }
}

#[test]
fn an_error_quotes_only_the_start_of_a_long_argument() {
    let mut world = World::new();
    let [a] = world.join();
    world.send(a, Draft::driver("GetNameOwner").args([s(&"€".repeat(100_000))]));
    let error = world.read(a).remove(0);
    assert_eq!(error.gist(), "NameHasNoOwner");
    assert!(error.arguments[0].len() < 2000);
}

#[test]
fn credentials_have_a_process_descriptor_for_a_caller_that_can_take_it() {
    let mut world = World::new();
    world.host.has_pidfds = true;
    let ([a, full], plain) = (world.join(), world.join_as(user(0), false));
    world.fill_queue(full);
    let mut ask = |peer| world.ask_about(peer, "GetConnectionCredentials", DRIVER);
    assert_eq!(ask(a), ["return([ProcessID=77 UnixUserID=1000 ProcessFD=0])"]);
    assert_eq!([ask(plain), ask(full)], [["return([ProcessID=77 UnixUserID=1000])"]; 2]);
}

#[test]
fn an_anonymous_peer_has_no_credentials_and_no_privileges() {
    let mut world = World::new();
    let a = world.join_as(Credentials { uid: None, ..user(0) }, false);
    assert_eq!(world.ask_about(a, "GetConnectionCredentials", ":1.0"), ["return([])"]);
    assert_eq!(world.ask_about(a, "GetConnectionUnixUser", ":1.0"), ["Failed"]);
    assert_eq!(world.ask_about(a, "AddMatch", "eavesdrop=true"), ["AccessDenied"]);
}

#[test]
fn properties_are_read_only_and_exist_only_at_the_drivers_path() {
    let mut world = World::new();
    let [a] = world.join();
    let all = "return([Features=[ActivatableServicesChanged HeaderFiltering] \
 Interfaces=[org.freedesktop.DBus.Monitoring org.freedesktop.DBus.Debug.Stats org.busway.Bus1 org.busway.Feeds1 \
 org.busway.Inspect1 org.busway.Tap1]])";
    assert_eq!(world.ask_about(a, ".Properties.GetAll", DRIVER), [all]);
    assert_eq!(world.ask_about(a, ".Properties.GetAll", "org.busway.Bus1"), ["return([])"]);
    assert_eq!(world.ask_about(a, ".Properties.GetAll", ""), ["UnknownInterface"]);

    let get = |name| Draft::driver(".Properties.Get").args([s(DRIVER), s(name)]);
    assert_eq!(world.ask(a, get("Features")), ["return([ActivatableServicesChanged HeaderFiltering])"]);
    assert_eq!(world.ask(a, get("Nothing")), ["UnknownProperty"]);
    assert_eq!(world.ask(a, get("Features").at("/")), ["UnknownInterface"]);
    let set = Draft::driver(".Properties.Set").args([s(DRIVER), s("Features"), Arg::Variant(s("").into())]);
    assert_eq!(world.ask(a, set), ["PropertyReadOnly"]);
}

#[test]
fn introspection_leads_from_the_root_to_the_driver() {
    let mut world = World::new();
    let [a] = world.join();
    let mut xml = |path| world.ask(a, Draft::driver(".Introspectable.Introspect").at(path)).remove(0);
    assert!(xml("/").contains(r#"<node name="org/freedesktop/DBus"/>"#));
    assert!(xml("/org/freedesktop").contains(r#"<node name="DBus"/>"#));
    assert!(!xml("/org/free").contains("<node name"));
    assert!(xml("/x").contains("RequestName") && !xml("/x").contains("GetStatus"));
    assert!(xml("/org/freedesktop/DBus").contains("GetStatus"));
    assert_eq!(xml("/org/freedesktop/DBus"), format!("return({})", busway_core::introspect()));
}

#[test]
fn a_machine_without_an_id_gives_an_error() {
    let mut world = World::with(|it| it.machine_id = None);
    let [a] = world.join();
    assert_eq!(world.ask(a, Draft::driver(".Peer.GetMachineId")), ["FileNotFound"]);
}

#[test]
fn the_status_has_a_cause_only_if_the_bus_is_not_accelerated() {
    let mut world = World::new();
    let [a, _] = world.join();
    world.connect(user(0), true);
    world.send(a, Draft::signal("/", "a.b", "C"));
    let declines = vec![("busy", 3), ("held", 0)];
    world.host.status = Status {
        cause: None,
        kernel_messages: 1 << 40,
        daemon_messages: 9,
        declines,
        inline_peers: 1,
        feeds: vec![("open", 4)],
        framer: None,
        ..Status::default()
    };
    let counts = format!(
        "KernelMessages=1099511627776 DaemonMessages=9 RelayedMessages=1 Declines=[busy=3 held=0] Peers=2 \
         InlinePeers=1 Version={} Reexecutions=0 Feeds=[open=4] Taps=[] Multicast=[] \
         Pools=[active=0 members=0 kernel-calls=0 daemon-calls=0]",
        env!("CARGO_PKG_VERSION")
    );
    let call = Draft::driver("org.busway.Bus1.GetStatus");
    assert_eq!(world.ask(a, call.clone()), [format!("return([Accelerated=true {counts}])")]);
    world.host.status.cause = Some("off".into());
    assert_eq!(world.ask(a, call), [format!("return([Accelerated=false Cause=off {counts}])")]);
}
