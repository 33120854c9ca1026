//! With the tap, the kernel goes on carrying what is watched, and a slow reader loses messages, and is told.

use busway_tests::*;

use super::*;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::INLINE, [the_kernel_carries_what_is_watched, every_command_tells_of_its_losses]);
}

fn the_kernel_carries_what_is_watched(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for command in [&["monitor"][..], &["top", "-d1h"], &["metrics", "--duration=1h"], &["capture"]] {
        let process = watch(bus, command);
        bus.expect_carried(2, || caller.round_trip(&mut callee));
        let shown = stop(process);
        let sign = match command[0] {
            "monitor" => " B, inline, to ".to_owned(),
            "top" => format!("call   {INTERFACE}."),
            "metrics" => format!("member_inline_messages{{interface=\"{INTERFACE}\""),
            _ => "lane=inline".to_owned(),
        };
        assert!(shown.contains(&sign), "{command:?}: {shown}");
    }
}

fn every_command_tells_of_its_losses(bus: &Bus) {
    const SENT: u64 = 5000;
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("bus.pcapng");
    let mut sender = bus.client();
    // A long path makes it long even for those that keep only headers.
    let long = Message::signal("Flood").path(&"/x".repeat(2000));
    let mut flood = |command: &[&str]| {
        let mut process = watch(bus, &[command, &[OURS]].concat());
        process.signal(Signal::STOP);
        eventually("busdctl has stopped", || status_of(process.id()).contains("T (stopped)"));
        (0..SENT).for_each(|_| _ = sender.send(long.clone()));
        sender.sync();
        process.signal(Signal::CONT);
        process.signal(Signal::INT);
        let output = process.finish();
        let told = output.stderr.split_once("messages lost: ").and_then(|(_, rest)| rest.split_once(';'));
        (told.expect(&output.stderr).0.parse::<u64>().unwrap(), output.success())
    };

    let (lost, text) = flood(&["monitor"]);
    assert_eq!(text.matches(".Flood ").count() as u64 + lost, SENT);
    assert!(text.ends_with(&format!("-- {lost} messages lost --\n")));

    let (lost, text) = flood(&["top", "-d1h"]);
    assert!(text.contains(&format!("Lost so far: {lost}\n")), "{text}");

    let (lost, text) = flood(&["metrics", "--duration=1h"]);
    assert!(text.contains(&format!("\ndbus_sample_lost_messages {lost}\n")), "{text}");
    assert!(text.contains(&format!("\ndbus_sample_messages {}\n", SENT - lost)), "{text}");

    let (lost, _) = flood(&["capture", "-o", file.to_str().unwrap()]);
    assert_eq!(capture::tshark(&file, &["frame.number"]).unwrap().len() as u64 + lost, SENT);
    // The last block is the interface's statistics, which ends in isb_ifdrop, the end of options, and its length.
    let bytes = std::fs::read(&file).unwrap();
    let dropped = *bytes[bytes.len() - 16..].first_chunk().unwrap();
    assert!([lost.to_le_bytes(), lost.to_be_bytes()].contains(&dropped), "{dropped:?}");
}
