//! What a peer may choose freely stays text: its process's name, and the text of its errors.

use std::fs;
use std::os::unix::fs::symlink;

use busway_tests::*;
use serde_json::json;

use super::{Pcap, interrupted, listening, parsed, row, serving, shown, traced};

/// No longer than a process's name.
const NAME: &str = "=1;\"<b>\x1b[J\n\u{202e}";
const TEXT: &str = "</div><script>alert(1)</script>\x1b]0;title\x07\r\u{9b}\u{202e}";

pub fn register(suite: &mut Suite) {
    add!(suite, Target::PLAIN, [the_name_of_a_process_stays_text]);
    add!(
        suite,
        Target::DAEMON,
        [the_text_of_an_error_stays_text, a_name_that_no_bus_would_pass_is_not_shown]
    );
}

#[track_caller]
fn assert_inert(text: &str) {
    assert!(!text.contains(|it: char| it.is_control() && it != '\n' || it == '\u{202e}'), "{text:?}");
}

fn the_name_of_a_process_stays_text(bus: &Bus) {
    let program = bus.dir().join(NAME);
    symlink(tool("dbus-test-tool"), &program).unwrap();
    let _service = serving(bus, &program, "echo", "-a.b");
    let commands = [
        "stats --full",
        "stats --json",
        "stats --csv=peers",
        "trace",
        "trace --timeline names.json",
        "capture --output names.pcapng",
    ];
    let watchers = commands.map(|words| listening(bus, words));
    bus.client().call(Message::call("-a.b", "Echo"));
    let printed = watchers.map(|watcher| interrupted(bus, watcher));
    printed.iter().for_each(|text| assert_inert(text));

    let [stats, json, csv, trace, ..] = printed;
    assert!([stats, trace].iter().all(|text| text.contains(r#"=1;"<b>\u{1b}[J\n\u{202e}"#)));
    row(&parsed(&json)["peers"], json!({ "process": NAME }));
    assert!(csv.contains(",'-a.b,") && csv.contains(r#","'=1\u{3b}""<b>\u{1b}[J\n\u{202e}","#), "{csv}");
    let page = shown("report", &bus.dir().join("names.pcapng"));
    assert_inert(&page);
    assert!(page.contains("=1;&quot;&lt;b&gt;") && !page.contains("<b>"), "{page}");
    let timeline = fs::read_to_string(bus.dir().join("names.json")).unwrap();
    assert_inert(&timeline);
    assert!(parsed(&timeline).to_string().contains("<b>"));
}

fn the_text_of_an_error_stays_text(_: Target) {
    let (directory, mut file) = (tempfile::tempdir().unwrap(), Pcap::new());
    let call = || Message::call("a.b", "Fail").serial(1).with(field::SENDER, ":1.1");
    file.add(0, ":1.1", call());
    file.add(1, ":1.2", call().error("a.Error").arg(TEXT));
    let named = directory.path().join("<img src=x>\x1b");
    fs::rename(file.save(&directory), &named).unwrap();

    let printed = ["trace", "trace --json", "report"].map(|words| shown(words, &named));
    printed.iter().for_each(|text| assert_inert(text));
    let [words, json, page] = printed;
    assert!(words.contains(r"</script>\u{1b}]0;title"), "{words}");
    assert_eq!(traced(&json).0[0]["error_text"], TEXT);
    assert!(
        page.contains("&lt;/div&gt;&lt;script&gt;alert(1)") && page.contains("&lt;img src=x&gt;"),
        "{page}"
    );
    assert!(["<script", "<img", "<link", "url(", "http:", "https:"].iter().all(|text| !page.contains(text)));
}

fn a_name_that_no_bus_would_pass_is_not_shown(_: Target) {
    let (directory, mut file) = (tempfile::tempdir().unwrap(), Pcap::new());
    file.add(0, ":1.1", Message::signal(TEXT));
    file.add(1, TEXT, Message::signal("Member"));
    let stats = parsed(&shown("stats --json", &file.save(&directory)));
    assert_eq!(row(&stats["members"], json!({ "type": "unknown", "member": null }))["messages"], 2);
    row(&stats["peers"], json!({ "connection": null }));
}
