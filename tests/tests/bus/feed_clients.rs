//! Feeds through the `busway` crate and `busdctl`.

use std::future::poll_fn;
use std::process::Command;
use std::task::Poll;

use busway::feed::{Event, Feed};
use busway_tests::*;
use rustix::process::Signal;
use serde_json::json;

use crate::feed_reader::{self, totals};
use crate::feeds::{ALL, emit};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [the_crate_gives_signals_losses_and_the_end, subscribe_prints_json_and_losses]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                dropping_the_crates_feed_closes_it_on_any_thread,
                a_cancelled_open_leaves_no_feed,
                the_crates_feed_ends_when_the_bus_is_killed
            ]
        );
        add!(suite, Target::BUSES, [subscribe_prints_a_line_for_each_broadcast, subscribe_names_a_bad_rule]);
        add!(suite, Target::BUSD, [busdctl_shows_feeds_and_their_rules]);
        add!(
            suite,
            Target::PLAIN,
            [subscribe_fails_when_the_bus_goes, subscribe_ends_when_its_reader_has_gone]
        );
    });
}

fn with_feed(bus: &Bus, work: impl AsyncFnOnce(Feed)) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let connection = busway::connect(bus.address()).await.unwrap();
        let feed = Feed::open(&connection, ["member='A'"]).await.unwrap();
        tokio::time::timeout(deadline(), work(feed)).await.expect("it hangs");
    });
}

async fn rest(feed: &mut Feed) -> Vec<String> {
    let mut events = Vec::new();
    while let Some(event) = feed.next().await.unwrap() {
        events.push(match event {
            Event::Signal(signal) => {
                format!("{} {}", signal.header().sender().unwrap(), signal.header().member().unwrap())
            }
            Event::Lost(count) => format!("lost {count}"),
        });
    }
    events
}

fn the_crate_gives_signals_losses_and_the_end(bus: &Bus) {
    let mut sender = bus.client();
    with_feed(bus, async |mut feed| {
        emit(&mut sender, &["A", "B"]);
        sender.send(Message::signal("A").arg(Value::pattern(70_000)));
        sender.sync();
        assert!(feed.set_rules(["nonsense"]).await.is_err());
        feed.set_rules(["member='B'"]).await.unwrap();
        emit(&mut sender, &["A", "B"]);
        sender.sync();
        feed.close().await.unwrap();
        let name = sender.name();
        assert_eq!(rest(&mut feed).await, [&format!("{name} A"), "lost 1", &format!("{name} B")]);
        assert!(feed.next().await.unwrap().is_none());
    });
}

/// The runtime goes on meanwhile.
async fn until_open(bus: &Bus, feeds: u64) {
    while totals(bus)["open"] != feeds {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
}

fn dropping_the_crates_feed_closes_it_on_any_thread(bus: &Bus) {
    with_feed(bus, async |feed| {
        assert_eq!(totals(bus)["open"], 1);
        std::thread::spawn(|| drop(feed)).join().unwrap();
        until_open(bus, 0).await;
    });
}

fn a_cancelled_open_leaves_no_feed(bus: &Bus) {
    with_feed(bus, async |_other| {
        let connection = busway::connect(bus.address()).await.unwrap();
        let mut opening = Box::pin(Feed::open(&connection, [ALL]));
        assert!(poll_fn(|context| Poll::Ready(opening.as_mut().poll(context))).await.is_pending());
        until_open(bus, 2).await;
        drop(opening);
        until_open(bus, 1).await;
    });
}

fn the_crates_feed_ends_when_the_bus_is_killed(target: Target) {
    let bus = Bus::start(target);
    let mut sender = bus.client();
    with_feed(&bus, async |mut feed| {
        emit(&mut sender, &["A"]);
        sender.sync();
        bus.stop(Signal::KILL);
        assert_eq!(rest(&mut feed).await, [format!("{} A", sender.name())]);
    });
}

fn busdctl(bus: &Bus, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary("busdctl"));
    command.args(["--address", bus.address()]).args(arguments);
    command
}

fn listening(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("busdctl listens", || process.log().contains("listening") || !process.is_running());
    process
}

fn subscribe_prints_a_line_for_each_broadcast(bus: &Bus) {
    let mut sender = bus.client();
    let mut process = listening(&mut busdctl(bus, &["subscribe", "-N2", "member='A'", "member='C'"]));
    sender.send(Message::signal("A").arg("two\nlines\x1b[2J").arg(7));
    emit(&mut sender, &["B", "C", "C"]);
    let output = process.finish();
    let way = if bus.target() == Target::Reference { "through AddMatch" } else { "through a feed" };
    assert!(output.stderr.contains(way), "{}", output.stderr);
    let (text, start) = (output.success(), format!("{} {PATH} {INTERFACE}", sender.name()));
    let lines: Vec<_> = text.lines().map(|line| line.split_once("Z ").unwrap().1).collect();
    assert_eq!(lines, [format!(r#"{start} A su "two\nlines\033[2J" 7"#), format!("{start} C")]);
}

fn subscribe_prints_json_and_losses(bus: &Bus) {
    let mut sender = bus.client();
    let mut processes =
        ["--json", "--json=off"].map(|form| listening(&mut busdctl(bus, &["subscribe", form, "-N1", ALL])));
    sender.send(Message::signal("Long").arg(Value::pattern(70_000)));
    let serial = sender.send(Message::signal("A").arg("text").arg(Value::variant(7)));
    let [json, text] = processes.each_mut().map(|process| process.finish().success());
    assert_eq!(text.lines().next(), Some("-- 1 signal lost --"));
    let mut lines: Vec<serde_json::Value> =
        json.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines[1].as_object_mut().unwrap().remove("timestamp-realtime").unwrap().is_u64());
    let signal = json!({
        "type": "signal", "cookie": serial, "sender": sender.name(), "path": PATH, "interface": INTERFACE, "member": "A",
        "payload": { "type": "sv", "data": ["text", { "type": "u", "data": 7 }] }
    });
    assert_eq!(lines, [json!({ "type": "lost", "count": 1 }), signal]);
}

fn subscribe_names_a_bad_rule(bus: &Bus) {
    let output = run(&mut busdctl(bus, &["subscribe", ALL, "colour='red'"]));
    assert!(output.status.code() == Some(2) && output.stderr.contains("colour"), "{}", output.stderr);
}

fn subscribe_fails_when_the_bus_goes(target: Target) {
    let bus = Bus::start(target);
    let mut process = listening(&mut busdctl(&bus, &["subscribe", ALL]));
    bus.stop(Signal::TERM);
    let output = process.finish();
    assert!(output.status.code() == Some(2) && output.stderr.contains("the bus has"), "{}", output.stderr);
}

fn subscribe_ends_when_its_reader_has_gone(bus: &Bus) {
    let (mut sender, mut shell) = (bus.client(), Command::new("sh"));
    shell
        .args(["-c", r#""$0" --address "$1" subscribe "$2" | head -n 1"#])
        .arg(binary("busdctl"))
        .args([bus.address(), ALL]);
    let mut process = listening(&mut shell);
    eventually("the pipeline has ended", || {
        emit(&mut sender, &["A"]);
        !process.is_running()
    });
    assert_eq!(process.finish().success().lines().count(), 1);
}

fn busdctl_shows_feeds_and_their_rules(bus: &Bus) {
    let [sender, mut subscriber] = bus.clients();
    let _feed = feed_reader::Feed::open(&mut subscriber, &["member='Fed'"]);
    let show = |arguments: &[&str]| run(&mut busdctl(bus, arguments)).success();
    let has_line = |text: String, words: &[&str]| {
        assert!(
            text.lines().any(|line| words.iter().all(|word| line.contains(word))),
            "no {words:?} in:\n{text}"
        );
    };
    let status: serde_json::Value = serde_json::from_str(&show(&["status", "--json"])).unwrap();
    assert_eq!(status["feeds"]["open"], 1);
    has_line(show(&["rules"]), &[&subscriber.name(), "member='Fed'", "feed"]);
    let explanation = show(&["explain", "--sender", &sender.name(), "signal", PATH, INTERFACE, "Fed"]);
    has_line(explanation.clone(), &[&subscriber.name(), "would receive it"]);
    has_line(explanation, &["Role:", "feed"]);
    if bus.target().is_accelerated() {
        has_line(show(&["programs"]), &["busway_feed", "socket_filter"]);
        has_line(show(&["programs"]), &["FEED_FILTERS", " 1 "]);
    }
}
