//! A private bus, and what `busdctl` says about it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;

use crate::cargo::Binaries;
use crate::process::CommandExt;
use crate::tether::Tethered;

pub struct Bus {
    pub server: Tethered,
    pub address: String,
}

impl Bus {
    /// Starts a [`Tethered::command`] that takes dbus-daemon's options, and waits until it is ready.
    pub fn start(name: &str, command: &mut Command) -> Result<Self> {
        let mut server =
            Tethered::start(command.args(["--nofork", "--print-address"]).stdout(Stdio::piped()))?;
        let mut address = String::new();
        BufReader::new(server.0.stdout.as_mut().context("no pipe from the bus")?).read_line(&mut address)?;
        if address.is_empty() {
            bail!("{name} did not start ({})", server.stop()?);
        }
        Ok(Self { server, address: address.trim_end().to_owned() })
    }

    /// `busdctl run --`, in an environment where either standard bus is ours and `busdctl` is on the path.
    pub fn client(&self, binaries: &Binaries) -> Command {
        let mut path = binaries.dir.clone().into_os_string();
        if let Some(inherited) = std::env::var_os("PATH") {
            path.push(":");
            path.push(inherited);
        }
        let mut command = Command::new(binaries.busdctl());
        command.args(["run", "--"]).env("PATH", path);
        command.env("DBUS_SESSION_BUS_ADDRESS", &self.address).env("DBUS_SYSTEM_BUS_ADDRESS", &self.address);
        command
    }

    pub fn status(&self, binaries: &Binaries) -> Result<Status> {
        let json =
            Command::new(binaries.busdctl()).args(["--address", &self.address, "status", "--json"]).read()?;
        Status::parse(&json).with_context(|| format!("cannot understand busdctl's status: {json}"))
    }
}

pub struct Status {
    /// Why the bus is not accelerated, if it is not.
    pub cause: Option<String>,
    /// How many messages each lane has carried.
    pub kernel: u64,
    pub daemon: u64,
    /// The feeds' totals, by name.
    pub feeds: Value,
}

impl Status {
    fn parse(json: &str) -> Option<Self> {
        let status: Value = serde_json::from_str(json).ok()?;
        let cause =
            if status["accelerated"].as_bool()? { None } else { Some(status["cause"].as_str()?.into()) };
        let messages = &status["messages"];
        let (kernel, daemon) = (messages["kernel"].as_u64()?, messages["daemon"].as_u64()?);
        Some(Self { cause, kernel, daemon, feeds: status["feeds"].clone() })
    }
}

/// The D-Bus address of the socket at `path`. It needs no further escaping in XML.
pub fn address(path: &Path) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
    format!("unix:path={}", percent_encode(path.as_os_str().as_encoded_bytes(), RESERVED))
}

/// A directory for sockets that only this user can enter. It goes when dropped.
pub fn directory() -> Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let private = std::fs::Permissions::from_mode(0o700);
    let directory = tempfile::Builder::new().prefix("busway-").permissions(private).tempdir();
    directory.context("cannot make a temporary directory: check TMPDIR")
}
