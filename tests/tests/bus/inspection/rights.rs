//! Who may see what, under the distribution's own policy for the system bus.

use std::fs;

use busway_tests::*;

use super::{become_monitor, inspect, pages};
use crate::policy::default_policy;
use crate::policy_changes::installed_policies;

const OURS: &str = include_str!("../../../../busd/dist/org.busway.conf");

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [on_a_system_bus_root_sees_all_and_a_user_its_own, root_sees_less_where_it_may_not_monitor]
    );
}

fn system_bus(target: Target) -> Bus {
    if !rustix::process::geteuid().is_root() {
        skip("the stock policy lets only root monitor");
    }
    let tests = default_policy(r#"<allow send_interface="com.example.Test"/>"#);
    let mut setup =
        Setup::new(target).with(&installed_policies()).with("<include>ours.conf</include>").with(&tests);
    fs::write(setup.dir().join("ours.conf"), OURS).unwrap();
    setup.policy.clear();
    setup.start()
}

/// Whose rules, peers and calls a client is shown, and whether it is told that those are all.
fn sight(client: &mut Client) -> ([Vec<String>; 3], bool) {
    let seen = ["ListRules", "ListPeers", "ListCalls"].map(|list| {
        let name = |row: &Value| match row {
            Value::Struct(fields) => fields[0].text().to_owned(),
            peer => super::get(peer, "UniqueName").text().to_owned(),
        };
        pages(|call| client.call(call), list, "").concat().iter().map(name).collect()
    });
    (seen, client.call(inspect("ListRules").arg("").arg("")).value().items()[2] == Value::Bool(true))
}

/// The errors for all that concerns another's peer.
fn refusals(client: &mut Client, other: &str) -> Vec<String> {
    let message = [("Type", "signal"), ("Path", "/"), ("Interface", "a.b"), ("Member", "C")];
    let explain = inspect("Explain").arg(Value::properties(message.map(|(key, text)| (key, text.into()))));
    let lists = ["ListRules", "ListPeers", "ListCalls"].map(|list| inspect(list).arg(other).arg(""));
    let calls = lists.into_iter().chain([explain, inspect("GetPrograms")]);
    calls.map(|call| client.call(call).error_name().to_owned()).collect()
}

/// A client of root's and two of another user's. Each has a rule, and a call that waits.
fn cast(bus: &Bus) -> [Client; 3] {
    let user = User::named("daemon");
    let mut clients = [bus.client(), user.act(|| bus.client()), user.act(|| bus.client())];
    for number in 0..3 {
        let callee = clients[(number + 1) % 3].name();
        clients[number].send(Message::call(&callee, "Unanswered"));
        clients[number].add_match("member='Mine'");
    }
    clients
}

fn on_a_system_bus_root_sees_all_and_a_user_its_own(target: Target) {
    let bus = system_bus(target);
    let mut clients = cast(&bus);
    let names = clients.each_ref().map(Client::name);
    let [root, user, _] = &mut clients;

    let ([rules, peers, calls], is_all) = sight(root);
    assert!(rules == names && peers[1..] == names && calls == names && is_all);
    assert_eq!(refusals(root, &names[1]), [""; 5]);

    assert_eq!(sight(user), ([(); 3].map(|()| names[1..].to_vec()), false));
    assert_eq!(refusals(user, &names[0]), ["AccessDenied"; 5]);
    assert_eq!(refusals(user, &names[2])[..3], [""; 3]);

    // The policy alone does not make a monitor.
    bus.reconfigure(r#"<policy user="daemon"><allow send_destination="org.freedesktop.DBus"/></policy>"#);
    assert_eq!(refusals(user, &names[0]), ["AccessDenied"; 5]);
    assert_eq!(become_monitor(user, &[]).error_name(), "AccessDenied");
}

fn root_sees_less_where_it_may_not_monitor(target: Target) {
    let bus = system_bus(target);
    let [mut root, user, _other] = cast(&bus);
    bus.reconfigure(
        r#"<policy context="mandatory">
             <deny send_interface="org.freedesktop.DBus.Monitoring" send_member="BecomeMonitor"/>
           </policy>"#,
    );
    let ([rules, _, calls], is_all) = sight(&mut root);
    assert!(rules == [root.name()] && calls == rules && !is_all);
    assert_eq!(refusals(&mut root, &user.name()), ["AccessDenied"; 5]);
    assert_eq!(become_monitor(&mut root, &[]).error_name(), "AccessDenied");
}
