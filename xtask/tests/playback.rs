//! The shaper's promise, with real TCP: `cargo xtask run --example playback`, with all its runs side by side.

use std::process::Command;

use busway_tests::{Host, binary, or_skip, run, tool};

#[test]
fn shaped_players_never_stall_and_the_link_stays_in_use() {
    or_skip(|| {
        // Each skips the test where the example cannot run.
        let _ = (Host::alone(), tool("tc"));
        let directory = tempfile::tempdir().unwrap();
        let plot = directory.path().join("playback.svg");
        let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
        xtask.env("BUSWAY_BIN_DIR", binary("busd").parent().unwrap());
        let table =
            run(xtask.args(["run", "--example", "playback", "--", "--all", "--plot"]).arg(&plot)).success();
        println!("{table}");

        // Whether it stalled, whether it filled its buffers, and the percentage of the link that was used.
        let row = |name: &str| {
            let line = table.lines().find(|line| line.starts_with(name)).expect(name);
            let [_, stalls, full, _, used] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            (stalls != "0", full != "never", used.trim_end_matches('%').parse::<f64>().unwrap())
        };
        assert!(matches!(row("unshaped"), (true, false, _)));
        assert!(matches!(row("shaped"), (false, true, 90.0..)));
        for name in ["slowing-link", "two-streams", "ipv6"] {
            assert!(matches!(row(name), (false, _, 80.0..)), "{name}");
        }
        assert!(std::fs::read_to_string(plot).unwrap().contains("unshaped"));
    });
}
