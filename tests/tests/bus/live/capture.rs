//! `busdctl capture`, as tshark reads it.

use std::os::unix::fs::PermissionsExt;

use busway_tests::*;

use super::*;

pub fn register(suite: &mut Suite) {
    add_for_all_buses!(
        suite,
        [tshark_reads_a_capture, a_killed_capture_is_usable, a_long_message_is_cut_and_keeps_its_length]
    );
}

/// A line of these fields for each of the tests' own messages. `None` if tshark finds fault with the file.
pub fn tshark(file: &Path, fields: &[&str]) -> Option<Vec<String>> {
    let mut command = Command::new(tool("tshark"));
    command.arg("-r").arg(file).args(["-Tfields", "-Y", "dbus.interface == \"com.example.Test\""]);
    let output = run(command.args(fields.iter().flat_map(|field| ["-e", field])));
    output.status.success().then(|| output.stdout.lines().map(Into::into).collect())
}

fn holds(file: &Path, text: &str) -> bool {
    std::fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

fn tshark_reads_a_capture(bus: &Bus) {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("bus.pcapng");
    let mut listener = subscriber(bus);
    let capture = watch(bus, &["capture", "-o", file.to_str().unwrap()]);
    let service = hostile_service(bus);
    dbus_send(bus, "News", "hi");
    let sender = listener.recv().sender().to_owned();
    eventually("the capture names the service", || {
        holds(&file, &format!("name=com.example.Echo pid={}", service.id()))
    });
    eventually("the capture has the signal", || holds(&file, "News"));
    stop(capture);

    let lines = tshark(&file, &["dbus.sender", "dbus.member", "dbus.type.string", "frame.comment"]).unwrap();
    let [line] = &lines[..] else { panic!("{lines:?}") };
    assert!(line.starts_with(&format!("{sender}\tNews\t")) && line.contains("hi\t"), "{line}");
    let recipient = format!("to={}", listener.name().strip_prefix(":1.").unwrap());
    assert_eq!(line.contains(&recipient), lists_rules(bus), "{line}");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
}

fn a_killed_capture_is_usable(bus: &Bus) {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("bus.pcapng");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"exec "$0" --address "$1" capture "$2" > "$3""#]).arg(binary("busdctl"));
    let capture = listening(shell.args([bus.address(), OURS]).arg(&file));
    dbus_send(bus, "Last", "words");
    eventually("the message is in the file", || holds(&file, "words"));
    drop(capture);
    assert_eq!(tshark(&file, &["dbus.member"]).unwrap(), ["Last"]);
}

fn a_long_message_is_cut_and_keeps_its_length(bus: &Bus) {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("bus.pcapng");
    let mut capture = watch(bus, &["capture", "-N1", "--size=300", "-o", file.to_str().unwrap(), OURS]);
    let mut listener = subscriber(bus);
    dbus_send(bus, "Long", &"x".repeat(5000));
    capture.finish().success();
    let len = listener.recv().encode().len();
    assert_eq!(tshark(&file, &["frame.cap_len", "frame.len"]).unwrap(), [format!("300\t{len}")]);
}
