//! What the environment asks of a run, and where the programs under test are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::runner::skip;

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| value == "1")
}

/// How long anything may take before it counts as a hang. No test depends on its value.
pub fn deadline() -> Duration {
    static SECONDS: LazyLock<u64> = LazyLock::new(|| match env::var("BUSWAY_TEST_DEADLINE") {
        Ok(text) => text.parse().expect("BUSWAY_TEST_DEADLINE must be a number of seconds"),
        Err(_) => 120,
    });
    Duration::from_secs(*SECONDS)
}

/// `full`, or `light` with `BUSWAY_TEST_LIGHT=1`.
pub fn scaled<T>(full: T, light: T) -> T {
    if is_set("BUSWAY_TEST_LIGHT") { light } else { full }
}

/// Skips the test with `BUSWAY_TEST_LIGHT=1`. Under emulation, each load of the router takes several seconds.
pub fn heavy_if(is_heavy: bool) {
    if scaled(false, is_heavy) {
        skip("too heavy for BUSWAY_TEST_LIGHT=1");
    }
}

/// Whether this machine is thrown away after the run, so that a test may change it.
pub(crate) fn is_guest() -> bool {
    is_set("BUSWAY_TEST_GUEST")
}

/// Ends a test that needs the lane on a machine that cannot load it.
pub(crate) fn no_lane(cause: &str) -> ! {
    assert!(!is_set("BUSWAY_REQUIRE_LANE"), "BUSWAY_REQUIRE_LANE=1, but there is no lane: {cause}");
    skip(format!("no inline lane: {cause}"))
}

/// Finds another project's program, by name or by path. Without it the test is skipped.
pub fn tool(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = match name.contains('/') {
        true => Some(PathBuf::from(name)).filter(|file| file.is_file()),
        false => env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file()),
    };
    found.unwrap_or_else(|| {
        assert!(!is_set("BUSWAY_REQUIRE_TOOLS"), "BUSWAY_REQUIRE_TOOLS=1, but {name} is not installed");
        skip(format!("{name} is not installed"))
    })
}

/// The bus that the others are compared with.
pub(crate) fn reference_bus() -> PathBuf {
    match env::var("BUSWAY_TEST_BUS") {
        Ok(bus) => bus.into(),
        Err(_) => tool("dbus-daemon"),
    }
}

/// One of the project's products: `busd`, `busdctl` or `libbusway.so`.
pub fn binary(name: &str) -> PathBuf {
    static DIR: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| match env::var_os("BUSWAY_BIN_DIR") {
        Some(dir) => std::path::absolute(dir).map_err(|error| format!("bad BUSWAY_BIN_DIR: {error}")),
        None => build(),
    });
    let file = DIR.as_ref().unwrap_or_else(|error| panic!("{error}")).join(name);
    assert!(file.is_file(), "{} is missing: build it, or correct BUSWAY_BIN_DIR", file.display());
    file
}

/// Cargo builds no other package's binaries for a test, so the test asks for them.
fn build() -> Result<PathBuf, String> {
    let output = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(["-p", "busway-daemon", "-p", "busway-ctl", "-p", "busway-preload"])
        .output()
        .map_err(|error| format!("cannot run cargo to build busd ({error}): set BUSWAY_BIN_DIR"))?;
    if !output.status.success() {
        return Err(format!("cannot build busd:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
        .filter(|artifact| artifact["target"]["name"] == "busd")
        .find_map(|artifact| Some(Path::new(artifact["executable"].as_str()?).parent()?.into()))
        .ok_or_else(|| "cargo built no busd: set BUSWAY_BIN_DIR".into())
}
