//! The shaper's promise, with real TCP: `cargo xtask run --example playback`, with all its runs side by side.

use std::process::Command;

use busway_tests::{Host, binary, or_skip, run, tool};

/// A miss is repeated only if the example itself says that it was kept from running.
const ATTEMPTS: usize = 3;

#[test]
fn shaped_players_never_stall_and_the_link_stays_in_use() {
    or_skip(|| {
        // Each skips the test where the example cannot run.
        let _ = (Host::alone(), tool("tc"));
        let directory = tempfile::tempdir().unwrap();
        let plot = directory.path().join("playback.svg");
        let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
        xtask.env("BUSWAY_BIN_DIR", binary("busd").parent().unwrap());
        // Named, so that the result does not depend on the machine's default.
        xtask
            .args(["run", "--example", "playback", "--", "--all", "--congestion=cubic", "--plot"])
            .arg(&plot);
        // The players need little CPU, but in real time. Children inherit this, where it is allowed.
        let _ = rustix::process::setpriority_process(None, -10);

        for attempt in 1.. {
            let table = run(&mut xtask).success();
            println!("{table}");
            if keeps_the_promise(&table) {
                break;
            }
            assert!(attempt < ATTEMPTS && table.contains("This machine was busy"), "the figures fall short");
        }
        assert!(std::fs::read_to_string(plot).unwrap().contains("unshaped"));
    });
}

fn keeps_the_promise(table: &str) -> bool {
    // Whether it played without a stall, whether it filled its buffers, and the percentage of the link used.
    let row = |name: &str| {
        let line = table.lines().find(|line| line.starts_with(name)).expect(name);
        let [_, start, stalls, full, _, used] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let used: f64 = used.trim_end_matches('%').parse().unwrap();
        (start != "never" && stalls == "0", full != "never", used)
    };
    matches!(row("unshaped"), (false, false, _))
        && matches!(row("shaped"), (true, true, 90.0..))
        && ["slowing-link", "two-streams", "ipv6"]
            .into_iter()
            .all(|name| matches!(row(name), (true, _, 80.0..)))
}
