//! `busdctl monitor`.

use busway_tests::*;
use serde_json::json;

use super::*;
use crate::programs::{dbus_send_arguments, echo, serve, service};

pub fn register(suite: &mut Suite) {
    add_for_all_buses!(
        suite,
        [
            a_stock_clients_call_and_its_reply_are_shown,
            json_tells_what_is_known_of_a_broadcast,
            a_peers_text_stays_text,
            a_rule_for_the_buss_own_messages_selects_only_those,
        ]
    );
}

fn a_stock_clients_call_and_its_reply_are_shown(bus: &Bus) {
    let mut service = service(bus);
    let name = service.name();
    let mut monitor = watch(bus, &["monitor", OURS, &format!("sender='{name}'")]);
    serve(&mut service, bus.command(tool("dbus-send")).args(dbus_send_arguments()).arg("string:hi"), echo)
        .success();

    let (call, reply) = (monitor.line(), monitor.line());
    let caller = call.split(' ').nth(2).unwrap();
    assert!(
        call.contains(&format!(" call {caller} -> com.example.Echo #2 {PATH} {INTERFACE}.Echo [")),
        "{call}"
    );
    assert!(call.replace('*', "").ends_with(&format!("to {name}] s \"hi\"")), "{call}");
    assert!(reply.contains(&format!(" return {name} -> {caller} #2 [")), "{reply}");
    assert_eq!(call.contains("inline") || call.contains("daemon"), has_tap(bus), "{call}");
    assert_eq!(stop(monitor), "");
}

fn json_tells_what_is_known_of_a_broadcast(bus: &Bus) {
    let mut listener = subscriber(bus);
    let mut monitor = watch(bus, &["monitor", "--json", OURS]);
    dbus_send(bus, "News", "hi");
    let (got, shown) = (listener.recv(), parse(&monitor.line()));
    assert_eq!(
        json!([shown["type"], shown["sender"], shown["path"], shown["member"], shown["payload"]]),
        json!(["signal", got.sender(), PATH, "News", { "type": "s", "data": ["hi"] }])
    );
    assert_eq!(shown["recipients"], json!(lists_rules(bus).then(|| [listener.name()])));
    assert_eq!([shown["lane"].is_string(), shown["woken"].is_array()], [has_tap(bus); 2], "{shown}");
}

fn a_peers_text_stays_text(bus: &Bus) {
    let (mut words, mut json) = (watch(bus, &["monitor", OURS]), watch(bus, &["monitor", "--json", OURS]));
    dbus_send(bus, "Evil", HOSTILE);
    let (words, json) = (words.line(), json.line());
    assert!(words.ends_with(r#"s "\033[2J\342\200\256\"\n""#), "{words}");
    assert_harmless(&json);
    assert_eq!(parse(&json)["payload"]["data"][0], HOSTILE);
}

fn a_rule_for_the_buss_own_messages_selects_only_those(bus: &Bus) {
    let mut monitor =
        watch(bus, &["monitor", "--json", "member='NameOwnerChanged',arg0='com.example.Second'"]);
    let mut owner = subscriber(bus);
    owner.own("com.example.First");
    owner.own("com.example.Second");
    assert_eq!(parse(&monitor.line())["payload"]["data"], json!(["com.example.Second", "", owner.name()]));
}
