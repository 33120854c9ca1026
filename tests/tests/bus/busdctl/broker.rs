//! busdctl on dbus-broker, whose statistics count each peer's rules and calls, but list none.

use busway_tests::*;
use serde_json::json;

use super::ctl;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(suite, &[Target::Reference], [dbus_broker_gives_its_figures_and_says_what_it_lacks])
    });
}

fn dbus_broker_gives_its_figures_and_says_what_it_lacks(_: Target) {
    let bus = Bus::broker();
    let address = bus.address();
    let mut client = Client::connect(address, Via::Unix);
    client.own("com.example.Name");
    client.add_match("member='A'");
    let json = |words: &[&str]| -> serde_json::Value {
        serde_json::from_str(&run(ctl(address, words).arg("--json")).success()).unwrap()
    };

    assert_eq!(json(&["status"])["cause"], "this bus is not Busway");
    let peer = json(&["status", "com.example.Name"]);
    assert_eq!(
        json!([peer["pid"], peer["limits"]["max_match_rules_per_connection"], peer["queue"], peer["lane"]]),
        json!([std::process::id(), { "used": 1, "max": null }, { "messages": null, "bytes": 0, "descriptors": 0 }, null])
    );
    // The launcher is a peer too, and may be the older one.
    let listed = json(&["list"]);
    let own = listed["peers"].as_array().unwrap().iter().find(|peer| peer["connection"] == client.name());
    assert_eq!(own.unwrap()["names"], json!(["com.example.Name"]));
    assert_eq!(
        json(&["explain", "call", "com.example.Name", "/", "a.b", "C"])["recipients"][0]["name"],
        client.name()
    );
    for words in
        [&["rules"][..], &["audit"], &["pending"], &["programs"], &["explain", "emit", "/", "a.b", "C"]]
    {
        let output = run(&mut ctl(address, words));
        assert!(
            output.status.code() == Some(2) && output.stderr.contains("this bus does not list"),
            "{output:?}"
        );
    }
}
