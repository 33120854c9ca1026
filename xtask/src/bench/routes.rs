//! The ways from one client to another, and the private buses behind them. All have one configuration.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::policy::Policy;
use crate::bus::{self, Bus};
use crate::cargo::Binaries;
use crate::privileges::Privileges;
use crate::tether::Tethered;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    DbusDaemon,
    DbusBroker,
    Daemon,
    Inline,
    /// Another way through busd, by its name in the report.
    Busd(&'static str),
}

impl Route {
    pub const BUSES: [Self; 4] = [Self::DbusDaemon, Self::DbusBroker, Self::Daemon, Self::Inline];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::DbusDaemon => "dbus-daemon",
            Self::DbusBroker => "dbus-broker",
            Self::Daemon => "busd-daemon",
            Self::Inline => "busd-inline",
            Self::Busd(name) => name,
        }
    }
}

pub struct Buses {
    pub busd: Bus,
    pub dbus_daemon: Bus,
    pub dbus_broker: Bus,
    /// Last, so that it goes after the buses.
    _directory: TempDir,
}

impl Buses {
    pub fn start(binaries: &Binaries, privileges: Privileges) -> Result<Self> {
        Self::under(Policy::Open, binaries, privileges)
    }

    pub fn under(policy: Policy, binaries: &Binaries, privileges: Privileges) -> Result<Self> {
        let (directory, policy) = (bus::directory()?, policy.elements()?);
        let configure = |name| configure(directory.path(), name, &policy);
        let mut busd = Tethered::command(privileges);
        busd.arg(binaries.busd()).args(["--accel=require", "--pool", super::staged::POOL]);
        let busd = Bus::start("busd", busd.arg("--config-file").arg(configure("busd")?))?;

        let mut dbus_daemon = Tethered::command(Privileges::Withheld);
        dbus_daemon.args(["dbus-daemon", "--config-file"]).arg(configure("dbus-daemon")?);
        let dbus_daemon = Bus::start("dbus-daemon", &mut dbus_daemon)?;

        let dbus_broker =
            start_broker(directory.path(), &configure("dbus-broker")?).context("cannot start dbus-broker")?;
        Ok(Self { busd, dbus_daemon, dbus_broker, _directory: directory })
    }

    /// The address as a load takes it.
    pub fn address(&self, route: Route) -> &str {
        if route == Route::Direct { "direct" } else { &self.bus(route).address }
    }

    pub fn bus(&self, route: Route) -> &Bus {
        match route {
            Route::DbusDaemon => &self.dbus_daemon,
            Route::DbusBroker => &self.dbus_broker,
            _ => &self.busd,
        }
    }
}

/// Writes the configuration of a bus that listens on `name` in `directory`.
fn configure(directory: &Path, name: &str, policy: &str) -> Result<PathBuf> {
    let socket = directory.join(name);
    let file = socket.with_extension("conf");
    let text = format!(
        r#"<busconfig>
             <type>session</type>
             <listen>{}</listen>
             <auth>EXTERNAL</auth>
             {policy}
           </busconfig>"#,
        bus::address(&socket)
    );
    fs::write(&file, text)?;
    Ok(file)
}

/// dbus-broker's launcher wants to inherit its listener, and to find a journal. It gets a /run of its
/// own with a journal that discards, so this works without systemd and leaves a running one alone.
/// It runs /usr/bin/dbus-broker, so a package that is only unpacked is laid over that, in the same namespace.
fn start_broker(directory: &Path, configuration: &Path) -> Result<Bus> {
    const SCRIPT: &str = r#"
        bin=$(dirname "$(command -v dbus-broker-launch)")
        [ "$bin" -ef /usr/bin ] || mount -t overlay -o "lowerdir=$bin:/usr/bin" broker /usr/bin
        mount -t tmpfs run /run
        mkdir -p /run/systemd/journal
        ln -s "$PWD/journal" /run/systemd/journal/socket
        exec systemd-socket-activate --listen "$PWD/dbus-broker" -E XDG_RUNTIME_DIR -E DBUS_SESSION_BUS_ADDRESS \
            dbus-broker-launch --scope user --config-file "$1""#;

    let journal = UnixDatagram::bind(directory.join("journal"))?;
    thread::spawn(move || while journal.recv(&mut [0]).is_ok() {});

    let socket = directory.join("dbus-broker");
    let address = bus::address(&socket);
    let log = directory.join("dbus-broker.log");
    let mut command = Tethered::command(Privileges::Inherited);
    command.args(["unshare", "--mount"]);
    if !rustix::process::geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.args(["sh", "-ec", SCRIPT, "sh"]).arg(configuration).current_dir(directory);
    // The launcher is also a client of "the session bus", which must not be the user's own.
    command.env("XDG_RUNTIME_DIR", directory).env("DBUS_SESSION_BUS_ADDRESS", &address);
    let mut server = Tethered::start(command.stderr(File::create(&log)?))?;
    while !socket.exists() {
        if let Some(status) = server.ended()? {
            bail!("{} ({status})", fs::read_to_string(&log)?.trim_end());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(Bus { server, address })
}
