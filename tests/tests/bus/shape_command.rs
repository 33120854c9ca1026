//! `busdctl shape`, before a stand-in for the shaper whose figures are known, and before the real one.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use busway_tests::*;
use rustix::process::Signal;
use serde_json::json;

use crate::streams::shaping_bus;
use crate::verbs::{busdctl, serve};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            shape_shows_classes_streams_and_drops,
            an_interrupt_ends_the_sampling_and_leaves_both_files,
            the_samples_are_kept_when_the_bus_goes_away,
            a_duration_ends_the_sampling,
            files_that_cannot_be_written_are_refused_at_once,
            the_gstreamer_example_reports_its_stream_and_its_fill,
        ]
    );
    add!(suite, Target::PLAIN, [a_bus_without_a_shaper_is_named_and_no_file_is_touched]);
}

const HOSTILE: &str = "=1,\"<b>\x1b[2J";

fn shaper(bus: &Bus) -> Client {
    let mut shaper = bus.client();
    shaper.own(shaping::SHAPER);
    shaper
}

fn status(call: &Message) -> Message {
    let list = |items: Vec<Value>| Value::array("a{sv}", items);
    let class = |name: &str, rate, limit: Option<u64>| {
        let figures = [("Name", name.into()), ("Bytes", Value::U64(1000)), ("Rate", Value::U64(rate))];
        Value::properties(figures.into_iter().chain(limit.map(|limit| ("Limit", Value::U64(limit)))))
    };
    let present = Value::properties([
        ("Name", "eth0".into()),
        ("Present", Value::Bool(true)),
        ("Counting", "xdp".into()),
        ("LinkRate", Value::U64(3_000_000)),
        (
            "Classes",
            list(vec![class("streams", 1_500_000, None), class("background", 900_000, Some(950_000))]),
        ),
        ("OfALaterBus", 1.into()),
    ]);
    let absent = Value::properties([
        ("Name", "wlan0".into()),
        ("Present", Value::Bool(false)),
        ("Classes", list(vec![])),
    ]);
    let stream = Value::properties([
        ("Id", Value::U64(3)),
        ("Client", ":1.7".into()),
        ("User", 1000.into()),
        ("Name", HOSTILE.into()),
        ("Protocol", "tcp".into()),
        ("LocalAddress", "".into()),
        ("LocalPort", Value::U16(0)),
        ("RemoteAddress", "fd77::1".into()),
        ("RemotePort", Value::U16(80)),
        ("Interface", "eth0".into()),
        ("State", "steady".into()),
        ("BufferFill", Value::Double(0.75)),
        ("Bytes", Value::U64(1000)),
        ("Rate", Value::U64(1_500_000)),
    ]);
    let guard = Value::properties([
        ("Interfaces", Value::array("s", ["eth0".into()])),
        ("Admitted", Value::U64(2)),
        ("Drops", Value::array("{st}", [Value::entry("prefix", Value::U64(5))])),
    ]);
    let parts =
        [("Interfaces", list(vec![present, absent])), ("Streams", list(vec![stream])), ("Guard", guard)];
    call.reply().arg(Value::properties(parts))
}

fn shape_shows_classes_streams_and_drops(bus: &Bus) {
    let mut shaper = shaper(bus);
    let expected = r#"INTERFACE COUNTING CLASS            RATE      LIMIT BYTES
eth0      xdp      total      2.40Mbit/s 3.00Mbit/s  2000
eth0      xdp      streams    1.50Mbit/s          -  1000
eth0      xdp      background  900kbit/s  950kbit/s  1000
wlan0     absent   -                   -          -     -

STREAM NAME             CLIENT USER FLOW                   INTERFACE STATE  BITRATE       RATE LIMIT BUFFER
     3 =1,"<b>\u{1b}[2J :1.7   1000 tcp [fd77::1]:80 > *:* eth0      steady       - 1.50Mbit/s     -    75%

Guard on:         eth0
Admitted:         2
Dropped (prefix): 5
"#;
    assert_eq!(serve(&mut shaper, &mut busdctl(bus, &[&["shape"]]), status).0.success(), expected);
    let printed = serve(&mut shaper, &mut busdctl(bus, &[&["shape", "--json"]]), status).0.success();
    let shown: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(shown["guard"], json!({ "interfaces": ["eth0"], "admitted": 2, "drops": { "prefix": 5 } }));
    assert_eq!(shown["interfaces"][0]["classes"][1]["limit"], 950_000);
    assert_eq!(
        [&shown["streams"][0]["name"], &shown["streams"][0]["buffer_fill"]],
        [&json!(HOSTILE), &json!(0.75)]
    );
}

fn sampler(bus: &Bus, directory: &Path) -> Command {
    let mut command =
        busdctl(bus, &[&["shape", "--save-stats=stats.csv", "--plot=plot.svg", "--interval=0.1"]]);
    command.current_dir(directory);
    command
}

/// Has busdctl take three samples, and ask for a fourth.
fn sample_thrice(bus: &Bus, shaper: &mut Client, directory: &Path) -> Process {
    let process = Process::spawn(&mut sampler(bus, directory));
    for _ in 0..3 {
        let call = shaper.recv();
        shaper.send(status(&call));
    }
    shaper.recv();
    process
}

#[track_caller]
fn assert_three_samples(directory: &Path) {
    let stats = fs::read_to_string(directory.join("stats.csv")).unwrap();
    let (times, rows): (Vec<_>, Vec<_>) = stats.lines().map(|line| line.split_once(',').unwrap()).unzip();
    let sample = [
        "interface,eth0,,,present,2400000,3000000,2000,,,",
        "class,eth0,streams,,,1500000,,1000,,,",
        "class,eth0,background,,,900000,950000,1000,,,",
        "interface,wlan0,,,absent,,,,,,",
        r#"stream,eth0,"'=1,""<b>\u{1b}[2J",3,steady,1500000,,1000,,0.75,"#,
        "guard,,prefix,,,,,,,,5",
    ];
    assert_eq!(
        (times[0], rows[0]),
        ("seconds", "kind,interface,name,id,state,rate,limit,bytes,bitrate,buffer_fill,drops")
    );
    assert_eq!(rows[1..], sample.repeat(3));
    assert!(times[1..].iter().map(|time| time.parse::<f64>().unwrap()).is_sorted() && times[1] != times[18]);
    let plot = fs::read_to_string(directory.join("plot.svg")).unwrap();
    for text in [
        "Rate (Mbit/s)",
        "Buffer level (%)",
        "eth0 background, limit",
        "stream 3 =1,&quot;&lt;b&gt;",
        "</svg>",
    ] {
        assert!(plot.contains(text), "{text} in {plot}");
    }
}

fn an_interrupt_ends_the_sampling_and_leaves_both_files(bus: &Bus) {
    let mut shaper = shaper(bus);
    for signal in [Signal::INT, Signal::TERM] {
        let directory = tempfile::tempdir().unwrap();
        let mut process = sample_thrice(bus, &mut shaper, directory.path());
        process.signal(signal);
        assert!(process.finish().success().contains("steady"));
        assert_three_samples(directory.path());
    }
}

fn the_samples_are_kept_when_the_bus_goes_away(target: Target) {
    let bus = Bus::start(target);
    let mut shaper = shaper(&bus);
    let mut process = sample_thrice(&bus, &mut shaper, bus.dir());
    bus.stop(Signal::KILL);
    let output = process.finish();
    assert!(output.status.code() == Some(2) && output.stderr.contains("samples are kept"), "{output:?}");
    assert_three_samples(bus.dir());
}

fn a_duration_ends_the_sampling(bus: &Bus) {
    let directory = tempfile::tempdir().unwrap();
    serve(&mut shaper(bus), sampler(bus, directory.path()).arg("--duration=300ms"), status).0.success();
    assert!(fs::read_to_string(directory.path().join("stats.csv")).unwrap().contains("steady"));
}

fn files_that_cannot_be_written_are_refused_at_once(bus: &Bus) {
    let (mut shaper, directory) = (shaper(bus), tempfile::tempdir().unwrap());
    for (options, cause) in [
        (&["--plot=missing/plot.svg"][..], "cannot write missing/plot.svg"),
        (&["--save-stats=/dev/full"], "cannot write /dev/full"),
        (&["--save-stats=one", "--plot=./one"], "a file each"),
        (&["--duration=1"], "--plot"),
        (&["--plot=one", "--interval=0"], "at least 100ms"),
    ] {
        let (output, _) =
            serve(&mut shaper, busdctl(bus, &[&["shape"], options]).current_dir(&directory), status);
        assert!(output.status.code() == Some(2) && output.stderr.contains(cause), "{output:?}");
    }
}

fn a_bus_without_a_shaper_is_named_and_no_file_is_touched(bus: &Bus) {
    let directory = tempfile::tempdir().unwrap();
    let output = run(&mut sampler(bus, directory.path()));
    assert!(output.status.code() == Some(2) && output.stderr.contains("--shape"), "{output:?}");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

/// Bytes a second of 16-bit stereo sound at 48 kHz.
const BYTE_RATE: u32 = 192_000;

/// Answers a request with the start of an hour of silence.
fn begin_wave(listener: &TcpListener, player: &mut Process) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    eventually("the player connects", || {
        assert!(player.is_running(), "{}", player.log());
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut socket, _) = accepted.unwrap();
    BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
    let len = 3600 * BYTE_RATE;
    let [riff, wave, fmt, data] = [b"RIFF", b"WAVE", b"fmt ", b"data"].map(|tag| u32::from_le_bytes(*tag));
    // Two numbers hold halves: PCM in 2 channels, and frames of 4 bytes with samples of 16 bits.
    let header = [riff, len + 36, wave, fmt, 16, 0x2_0001, 48_000, BYTE_RATE, 0x10_0004, data, len];
    write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nAccept-Ranges: none\r\n\r\n", len + 44).unwrap();
    socket.write_all(&header.map(u32::to_le_bytes).concat()).unwrap();
    socket
}

fn the_gstreamer_example_reports_its_stream_and_its_fill(target: Target) {
    let python = tool("/usr/bin/python3");
    tool("/usr/lib/python3/dist-packages/gi/__init__.py");
    for file in ["gstreamer-1.0/libgstsoup.so", "girepository-1.0/Gst-1.0.typelib"] {
        tool(&format!("/usr/lib/{}-linux-gnu/{file}", std::env::consts::ARCH));
    }
    let net = Net::linked();
    let bus = shaping_bus(&net, Setup::new(target));
    let listener = net.server.enter(|| TcpListener::bind((Net::SERVER[0], 0)).unwrap());
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../busd/shaper/examples/gstreamer_player.py"));
    command.arg(format!("http://{}/silence.wav", listener.local_addr().unwrap()));
    command.args(["--buffer=1000000", "--output=wavparse ! fakesink sync=true"]);
    // No proxy and no settings of this machine.
    command.env_clear().env("HOME", bus.dir()).env("GIO_USE_PROXY_RESOLVER", "dummy");
    command.env("DBUS_SYSTEM_BUS_ADDRESS", bus.address());
    let mut player = net.client.enter(|| Process::spawn(&mut command));

    let streams = || {
        let printed = run(&mut busdctl(&bus, &[&["shape", "--json"]])).success();
        serde_json::from_str::<serde_json::Value>(&printed).unwrap()["streams"].take()
    };
    let fill = || streams()[0]["buffer_fill"].as_f64().unwrap_or(-1.0);
    let mut socket = begin_wave(&listener, &mut player);
    // The player waits for a full buffer, so all but what its decoder took stays in it.
    socket.write_all(&vec![0; 500_000]).unwrap();
    eventually("the buffer is half full", || (0.3..=0.5).contains(&fill()));
    socket.write_all(&vec![0; 400_000]).unwrap();
    eventually("the buffer is nearly full", || (0.7..=0.9).contains(&fill()));
    eventually("the kernel has counted the stream", || streams()[0]["bytes"].as_u64() >= Some(400_000));
    let stream = &streams()[0];
    assert_eq!([&stream["name"], &stream["interface"]], ["gstreamer", Net::LINK], "{stream}");
    assert_eq!(stream["local_port"], socket.peer_addr().unwrap().port(), "{stream}");
    eventually("the player knows the bitrate", || streams()[0]["bitrate"] == 8 * BYTE_RATE);
    socket.write_all(&vec![0; 300_000]).unwrap();
    eventually("playing drains the buffer", || (0.0..0.65).contains(&fill()));

    player.signal(Signal::INT);
    assert!(player.finish().status.success(), "{}", player.log());
    eventually("the stream ends with its player", || streams() == json!([]));
}
