//! Captures made by hand: exact times, flaws, and length.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use busway_tests::*;
use serde_json::json;
use tempfile::tempdir;

use super::{Pcap, on_file, parsed, row, shown, traced};

const COMMANDS: [&str; 3] = ["stats", "trace", "report"];

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            trace_lists_each_call_and_sums_by_method,
            slower_than_narrows_the_list_but_not_the_summary,
            stats_has_tables_in_words_and_in_csv,
            the_first_version_of_our_format_gives_lanes_recipients_and_names,
            a_cut_off_file_gives_what_is_whole_and_says_so,
            what_is_no_capture_is_refused_in_words,
            a_capture_may_come_through_a_pipe_and_the_output_may_be_closed,
            no_output_overwrites_the_capture,
            a_terminal_gets_a_progress_bar_and_no_page,
            memory_does_not_grow_with_the_file,
        ]
    );
}

/// Calls that take 1 ms, 30 ms and 11 ms, and one that has waited for a second at the end.
fn story() -> Pcap {
    let mut file = Pcap::new();
    let call = |member, serial| Message::call("com.example.Name", member).serial(serial);
    file.add(0, ":1.1", call("Get", 1));
    file.add(1000, ":1.2", Message::reply_to(":1.1", 1));
    file.add(2000, ":1.1", call("Get", 2).big_endian(true));
    file.add(3000, ":1.3", call("Set", 2));
    file.add(4000, ":1.1", call("Tell", 3).flags(flag::NO_REPLY_EXPECTED));
    let refusal = call("Set", 2).with(field::SENDER, ":1.3").error("com.example.No").arg("not now");
    file.add(14_000, ":1.2", refusal);
    file.add(32_000, ":1.2", Message::reply_to(":1.1", 2));
    file.add(40_000, ":1.3", call("Hang", 3));
    file.add(1_040_000, ":1.2", Message::signal("Noise").arg(Value::pattern(1000)));
    file
}

fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn trace_lists_each_call_and_sums_by_method(_: Target) {
    let directory = tempdir().unwrap();
    let expected = [
        "AT TOOK LANE CALLER CALLEE METHOD",
        "0.000000 1.00ms - :1.1 com.example.Name com.example.Test.Get",
        "0.003000 11.0ms - :1.3 com.example.Name com.example.Test.Set com.example.No: not now",
        "0.002000 30.0ms - :1.1 com.example.Name com.example.Test.Get",
        "0.040000 >1.00s - :1.3 com.example.Name com.example.Test.Hang unanswered",
        "",
        "CALLS ERRORS UNANSWERED TOTAL MEAN LONGEST CALLEE METHOD",
        "2 0 0 31.0ms 15.5ms 30.0ms com.example.Name com.example.Test.Get",
        "1 1 0 11.0ms 11.0ms 11.0ms com.example.Name com.example.Test.Set",
        "1 0 1 - - - com.example.Name com.example.Test.Hang",
    ];
    let file = story().save(&directory);
    assert_eq!(squeezed(&shown("trace", &file)), expected);
    assert_eq!(squeezed(&shown("trace --no-legend", &file)), expected[1..5]);
}

fn slower_than_narrows_the_list_but_not_the_summary(_: Target) {
    let directory = tempdir().unwrap();
    let file = story().save(&directory);
    let waits = |calls: &super::Json| -> Vec<_> {
        calls.as_array().unwrap().iter().map(|call| call["waited_microseconds"].as_f64().unwrap()).collect()
    };
    let (calls, summary) = traced(&shown("trace --json --slower-than 11ms", &file));
    assert_eq!(waits(&calls), [30e3, 1e6]);
    assert_eq!(calls[0]["time"], "2001-09-09T01:46:40.002000Z");
    row(&summary["methods"], json!({ "member": "Get", "calls": 2 }));
    assert_eq!(waits(&parsed(&shown("report --json", &file))["slowest_calls"]), [1e6, 30e3, 11e3, 1e3]);
}

fn stats_has_tables_in_words_and_in_csv(_: Target) {
    let directory = tempdir().unwrap();
    let file = story().save(&directory);
    let words = squeezed(&shown("stats", &file));
    for line in ["1 1124 1124 - - - signal com.example.Test.Noise", "1025-2048 1 ########", "not known 9"] {
        assert!(words.iter().any(|shown| shown.starts_with(line)), "{line} in {words:#?}");
    }
    let members = shown("stats --csv", &file);
    assert!(
        members.starts_with("type,interface,member,messages,bytes,peak_size,recipients,peak_recipients,")
    );
    assert!(members.contains("\nsignal,com.example.Test,Noise,1,1124,1124,,,,\n"), "{members}");
    assert!(shown("stats --csv=peers", &file).contains("\n:1.2,com.example.Name,,,4,"));
    assert!(shown("stats --csv=sizes", &file).ends_with("\n513,1024,0\n1025,2048,1\n"));
    assert_eq!(shown("stats --csv=recipients --no-legend", &file), ",,9\n");
    assert_eq!(run(&mut on_file("stats --csv --json", &file)).status.code(), Some(2));
}

fn the_first_version_of_our_format_gives_lanes_recipients_and_names(_: Target) {
    let directory = tempdir().unwrap();
    let file = directory.path().join("sample.pcapng");
    fs::write(&file, include_bytes!("../../../../busd/capture/tests/capture/version-1.pcapng")).unwrap();
    let output = run(&mut on_file("report --json", &file));
    assert!(output.stderr.contains("lacks 7 messages"), "{output:?}");
    let report = parsed(&output.success());
    row(
        &report["widest_signals"],
        json!({ "peak_recipients": 3, "recipients": 3, "wakeups": 2, "messages": 2 }),
    );
    let call = row(&report["slowest_calls"], json!({ "lane": "inline", "reply_lane": "daemon" }));
    assert_eq!(
        call["callee"],
        json!({ "connection": ":1.2", "name": "a.Service", "pid": 42, "process": "my service" })
    );
    assert_eq!(shown("stats --csv=recipients --no-legend", &file), "0,0,1\n1,1,3\n2,2,0\n3,4,1\n,,1\n");
    assert!(shown("report", &file).contains("Messages lost while capturing: 7"));
    let comments = run(Command::new(tool("tshark"))
        .args(["-Tfields", "-edbus.member", "-eframe.comment", "-r"])
        .arg(&file));
    assert!(comments.success().starts_with("Ask\tbusway/1 lane=inline to=2*\n"));
}

fn a_cut_off_file_gives_what_is_whole_and_says_so(_: Target) {
    let (directory, mut story) = (tempdir().unwrap(), story());
    story.0.pop();
    let file = story.save(&directory);
    for command in COMMANDS {
        let output = run(&mut on_file(&format!("{command} --json"), &file));
        assert!(
            output.stderr.contains("is cut off") && output.stderr.contains("8 whole messages"),
            "{output:?}"
        );
        assert_eq!(parsed(output.success().lines().last().unwrap())["complete"], false);
    }
    assert!(shown("report", &file).contains("The file is cut off"));
}

fn what_is_no_capture_is_refused_in_words(_: Target) {
    let directory = tempdir().unwrap();
    let mut ethernet = story().0;
    ethernet[20] = 1;
    for (content, cause) in [
        (&b""[..], "is empty"),
        (b"signal time=1 sender=:1.1\n", "dbus-monitor --pcap"),
        (b"\x1f\x8b\x08\x00", "zcat"),
        (&ethernet, "ETHERNET"),
        (&ethernet[..10], "cut off"),
    ] {
        let file = Pcap(content.into()).save(&directory);
        for command in COMMANDS {
            let output = run(&mut on_file(command, &file));
            assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{output:?}");
            assert!(output.stderr.contains(cause) && output.stderr.contains("made.pcap"), "{output:?}");
        }
    }
}

fn a_capture_may_come_through_a_pipe_and_the_output_may_be_closed(_: Target) {
    let directory = tempdir().unwrap();
    let file = story().save(&directory);
    for command in COMMANDS {
        let words = format!("{command} --json");
        let piped = on_file(&words, Path::new("-")).stdin(File::open(&file).unwrap()).output().unwrap();
        assert_eq!(String::from_utf8(piped.stdout).unwrap(), shown(&words, &file));
        let (_, closed) = std::io::pipe().unwrap();
        let output = on_file(command, &file).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

fn no_output_overwrites_the_capture(_: Target) {
    let directory = tempdir().unwrap();
    let file = story().save(&directory);
    for words in ["report --output ./made.pcap", "trace --timeline ./made.pcap"] {
        let output = run(on_file(words, &file).current_dir(&directory));
        assert!(output.status.code() == Some(2) && output.stderr.contains("is the capture"), "{output:?}");
    }
    assert_eq!(fs::read(file).unwrap(), story().0);
}

fn a_terminal_gets_a_progress_bar_and_no_page(_: Target) {
    let directory = tempdir().unwrap();
    story().save(&directory);
    let on_a_terminal = |words: &str| {
        let mut command = Command::new(tool("script"));
        command.args(["--quiet", "--command", &format!("\"$BUSDCTL\" {words}"), "/dev/null"]);
        command.env("BUSDCTL", binary("busdctl")).envs([("SHELL", "/bin/sh"), ("TERM", "xterm")]);
        run(command.env_remove("NO_COLOR").current_dir(&directory)).stdout
    };
    assert!(on_a_terminal("report made.pcap -o page.html").contains(" left"));
    assert!(fs::read_to_string(directory.path().join("page.html")).unwrap().starts_with("<!DOCTYPE html>"));
    assert!(on_a_terminal("report made.pcap").contains("--output"));
}

/// Every message has a new sender and a new member, and no call is answered: all that could pile up does.
fn memory_does_not_grow_with_the_file(_: Target) {
    for words in ["stats", "trace --timeline /dev/null --slower-than 0s", "report"] {
        let mut command = on_file(words, Path::new("-"));
        let mut reader = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut input = reader.stdin.take().unwrap();
        let mut file = Pcap::new();
        // Once a write returns, all but a pipe's worth has been read.
        let [early, late] = [0..36_000, 36_000..100_000].map(|numbers| {
            for n in numbers {
                file.add(n, &format!(":1.{n}"), Message::call(&format!("a.b{n}"), &format!("Member{n}")));
            }
            input.write_all(&std::mem::take(&mut file.0)).unwrap();
            let status = status_of(reader.id());
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
            peak.trim_end_matches("kB").trim().parse::<u64>().unwrap()
        });
        drop(input);
        assert!(reader.wait().unwrap().success());
        // The later messages alone are 10 MB, and a row for each would be more.
        assert!(late < early + 6000, "{words}: {early} kB, then {late} kB");
    }
}
