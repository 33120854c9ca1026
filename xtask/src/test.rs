//! `cargo xtask test`: every test, on the release binaries, with nothing skipped that could run.

mod broker;

use std::ffi::OsString;

use anyhow::{Context, Result};

use crate::cargo::{self, BIN_DIR, Binaries};
use crate::packages::{self, Package};
use crate::privileges::{self, Privileges};
use crate::process::CommandExt;

/// Turns a test's skip for want of a program into a failure.
pub const REQUIRE_TOOLS: &str = "BUSWAY_REQUIRE_TOOLS";
/// Turns a test's skip for want of the inline lane into a failure.
pub const REQUIRE_LANE: &str = "BUSWAY_REQUIRE_LANE";

/// The reference bus, and the stock clients that the tests drive.
pub const PACKAGES: &[Package] = &[
    Package { name: "dbus-daemon", probe: "command -v dbus-daemon" },
    Package { name: "dbus-bin", probe: "command -v dbus-send" },
    Package { name: "dbus-tests", probe: "command -v dbus-test-tool" },
    Package { name: "systemd", probe: "command -v busctl" },
    Package { name: "libglib2.0-bin", probe: "command -v gdbus" },
    Package { name: "strace", probe: "command -v strace" },
    Package { name: "tshark", probe: "command -v tshark" },
    Package { name: "tmux", probe: "command -v tmux" },
    Package { name: "iproute2", probe: "command -v tc" },
    Package { name: "binutils", probe: "command -v readelf" },
    Package { name: "python3-gi", probe: "/usr/bin/python3 -c 'import gi'" },
    Package { name: "gir1.2-gstreamer-1.0", probe: "ls /usr/lib/*/girepository-1.0/Gst-1.0.typelib" },
    Package { name: "gstreamer1.0-plugins-good", probe: "ls /usr/lib/*/gstreamer-1.0/libgstsoup.so" },
];

#[derive(clap::Args)]
pub struct Args {
    /// Install missing packages with apt-get. dbus-broker is only unpacked, in the cache
    #[arg(long)]
    install: bool,
    /// Passed to every test executable: a filter, or `--nocapture`
    #[arg(last = true)]
    test_args: Vec<OsString>,
}

pub fn main(args: &Args) -> Result<()> {
    packages::require(PACKAGES, args.install)?;
    let path = broker::path(args.install)?;
    let binaries = Binaries::get()?;
    // Before sudo is asked, since it forgets a password after some minutes.
    build()?;

    let bin_dir = binaries.dir.to_str().context("the path of the binaries is not UTF-8")?;
    let mut variables = vec![(BIN_DIR, bin_dir), (REQUIRE_TOOLS, "1"), ("PATH", &path)];
    let is_ci = std::env::var_os("CI").is_some_and(|value| value == "true");
    if is_ci {
        variables.push((REQUIRE_LANE, "1"));
    }
    let mut test = cargo::command();
    test.args(["test", "--workspace", "--no-fail-fast"]).envs(variables.iter().copied());

    let privileges = Privileges::acquire();
    if let Ok(Privileges::Sudo) = privileges {
        // Only the test executables get the capabilities: not cargo, and no build script.
        let mut runner = vec!["sudo".to_owned()];
        runner.extend(privileges::sudo_args());
        runner.extend(variables.iter().map(|(name, value)| format!("{name}={value}")));
        test.arg("--config").arg(format!("target.'cfg(all())'.runner={}", serde_json::to_string(&runner)?));
    }
    let skipped = match privileges {
        Err(why) if is_ci => return Err(why.context("under CI=true the inline lane must be tested")),
        other => other.err(),
    };
    let result = test.arg("--").args(&args.test_args).run();
    if let Some(why) = skipped {
        eprintln!("xtask: the inline lane's tests were skipped: {why:#}");
    }
    result
}

/// Builds every test executable, as `cargo test` would.
pub fn build() -> Result<Vec<cargo::Executable>> {
    let mut executables = cargo::build(&["test", "--workspace", "--no-run"])?;
    executables.retain(|executable| executable.is_test);
    Ok(executables)
}
