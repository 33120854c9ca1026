//! busdctl on dbus-broker, whose statistics count each peer's rules and calls, but list none.

use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use busway_tests::*;
use rustix::thread::CapabilitySet;
use serde_json::json;

use super::ctl;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(suite, &[Target::Reference], [dbus_broker_gives_its_figures_and_says_what_it_lacks])
    });
}

/// Its launcher wants to inherit the listener, and to find a journal, which it gets in a /run of its own.
/// It runs /usr/bin/dbus-broker, so a package that is only unpacked is laid over that, in the same namespace.
const LAUNCH: &str = r#"
    [ "${0%/*}" -ef /usr/bin ] || mount -t overlay -o "lowerdir=${0%/*}:/usr/bin" broker /usr/bin
    mount -t tmpfs run /run
    mkdir -p /run/systemd/journal
    ln -s "$PWD/journal" /run/systemd/journal/socket
    exec systemd-socket-activate -l "$PWD/bus" -E "XDG_RUNTIME_DIR=$PWD" -E "DBUS_SESSION_BUS_ADDRESS=$2" \
        "$0" --scope user --config-file "$1""#;

fn dbus_broker_gives_its_figures_and_says_what_it_lacks(target: Target) {
    require(CapabilitySet::SYS_ADMIN, "a private /run");
    let setup = Setup::new(target);
    let address = &setup.listen[0];
    let journal = UnixDatagram::bind(setup.dir().join("journal")).unwrap();
    std::thread::spawn(move || while journal.recv(&mut [0]).is_ok() {});
    let mut command = Command::new(tool("unshare"));
    command
        .args(["--mount", "sh", "-ec", LAUNCH])
        .arg(tool("dbus-broker-launch"))
        .arg(setup.file())
        .arg(address);
    let mut broker = Process::spawn(command.current_dir(setup.dir()));
    eventually("dbus-broker listens", || {
        assert!(broker.is_running(), "{}", broker.log());
        UnixStream::connect(setup.dir().join("bus")).is_ok()
    });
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
