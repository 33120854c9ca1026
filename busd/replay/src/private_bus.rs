//! A bus that exists for one replay. It allows everything, starts no service, and cannot outlive this process.

use std::fs::{self, File};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

use crate::TIMEOUT;
use crate::probe::Probe;

const BROKER: &str = "dbus-broker";
const LAUNCHER: &str = "dbus-broker-launch";

/// What an address has to escape.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// dbus-broker 33 multiplies a connection's limits by the connections of a user, in 32 bits. Hence the odd figure.
const LIMITS: [(&str, u64); 10] = [
    ("max_completed_connections", 16_384),
    ("max_connections_per_user", 16_383),
    ("max_message_size", busway_shared::frame::MAX_MESSAGE),
    ("max_message_unix_fds", busway_shared::wire::MAX_DESCRIPTORS as u64),
    ("max_incoming_bytes", 1_000_000_000),
    ("max_outgoing_bytes", 1_000_000_000),
    ("max_outgoing_unix_fds", 4096),
    ("max_names_per_connection", 50_000),
    ("max_match_rules_per_connection", 50_000),
    ("max_replies_per_connection", 50_000),
];

/// Leads the bus's process group, and ends it when its own input closes. That needs no living parent.
const WATCHDOG: &str = r#"read -r _; rm -rf -- "$0"; kill -KILL 0"#;

/// dbus-broker's launcher takes its listener as systemd would pass it.
const INHERIT: &str = r#"
    export LISTEN_PID=$$ LISTEN_FDS=1
    exec "$0" --scope user --config-file bus.conf 3<&0 </dev/null"#;

/// The launcher also insists on a journal, and on /usr/bin/dbus-broker. A mount namespace supplies what is missing.
const FURNISH: &str = r#"
    [ "${0%/*}" -ef /usr/bin ] || mount -t overlay -o "lowerdir=${0%/*}:/usr/bin" broker /usr/bin
    [ -S /run/systemd/journal/socket ] || {
        mount -t tmpfs run /run
        mkdir -p /run/systemd/journal
        ln -s "$PWD/journal" /run/systemd/journal/socket
    }"#;

/// Dropping it ends the bus, and removes its directory.
pub struct PrivateBus {
    address: String,
    /// The watchdog, and then the bus.
    processes: Vec<Child>,
    journal: Option<UnixDatagram>,
    directory: TempDir,
}

impl PrivateBus {
    /// Starts `busd`, `dbus-daemon`, `dbus-broker`, or the program at a path. Any but dbus-broker must take
    /// dbus-daemon's flags.
    pub fn start(program: &Path) -> Result<Self> {
        let program = find(program)?;
        let directory = tempfile::Builder::new().prefix("busway-replay-").tempdir();
        let directory = directory.context("cannot make a directory for the bus; check $TMPDIR")?;
        let socket = directory.path().join("bus");
        let address = format!("unix:path={}", percent_encode(socket.as_os_str().as_bytes(), RESERVED));
        let mut bus = Self { address, processes: Vec::new(), journal: None, directory };
        bus.launch(&program, &socket).and_then(|()| bus.await_service(&socket)).with_context(|| {
            let log = fs::read_to_string(bus.directory.path().join("log")).unwrap_or_default();
            let said = log.lines().last().map(|line| format!(", which said \"{line}\"")).unwrap_or_default();
            format!("cannot start {}{said}", program.display())
        })?;
        Ok(bus)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    fn launch(&mut self, program: &Path, socket: &Path) -> Result<()> {
        let directory = self.directory.path().to_owned();
        fs::write(directory.join("bus.conf"), configuration(&self.address))?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).arg(&directory).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.stdin(Stdio::piped()).process_group(0).spawn()?;
        let group = Pid::from_child(&watchdog).as_raw_pid();
        self.processes.push(watchdog);

        let mut command;
        if program.ends_with(LAUNCHER) {
            command = self.broker(program)?;
            command.stdin(OwnedFd::from(UnixListener::bind(socket)?));
        } else {
            command = Command::new(program);
            command.arg("--config-file").arg(directory.join("bus.conf")).arg("--nofork").stdin(Stdio::null());
        }
        // The launcher is itself a client of "the session bus", which must not be the user's own.
        command.env("DBUS_SESSION_BUS_ADDRESS", &self.address).env("DBUS_SYSTEM_BUS_ADDRESS", &self.address);
        command.env("XDG_RUNTIME_DIR", &directory).env_remove("NOTIFY_SOCKET");
        command.stdout(Stdio::null()).stderr(File::create(directory.join("log"))?);
        self.processes.push(command.current_dir(directory).process_group(group).spawn()?);
        Ok(())
    }

    fn broker(&mut self, launcher: &Path) -> Result<Command> {
        let is_installed = launcher.canonicalize()?.parent() == Some(Path::new("/usr/bin"));
        if is_installed && Path::new("/run/systemd/journal/socket").exists() {
            let mut command = Command::new("/bin/sh");
            command.args(["-ec", INHERIT]).arg(launcher);
            return Ok(command);
        }
        let journal = UnixDatagram::bind(self.directory.path().join("journal"))?;
        self.journal = Some(journal.try_clone()?);
        thread::spawn(move || while journal.recv(&mut [0]).is_ok_and(|len| len > 0) {});
        let mut command = Command::new(which::which("unshare").context("it needs unshare, of util-linux")?);
        if !geteuid().is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.args(["--mount", "/bin/sh", "-ec", &[FURNISH, INHERIT].concat()]).arg(launcher);
        Ok(command)
    }

    fn await_service(&mut self, socket: &Path) -> Result<()> {
        let start = Instant::now();
        while UnixStream::connect(socket).is_err() {
            if let Some(status) = self.processes.last_mut().map(Child::try_wait).transpose()?.flatten() {
                bail!("it ended with {status}");
            }
            ensure!(start.elapsed() < TIMEOUT, "it does not listen after {} seconds", TIMEOUT.as_secs());
            thread::sleep(Duration::from_millis(5));
        }
        Probe::connect(&self.address).map(drop)
    }
}

impl Drop for PrivateBus {
    /// Whatever fails here has ended already.
    fn drop(&mut self) {
        if let Some(watchdog) = self.processes.first() {
            let _ = kill_process_group(Pid::from_child(watchdog), Signal::KILL);
        }
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
        if let Some(journal) = &self.journal {
            let _ = journal.shutdown(Shutdown::Both);
        }
    }
}

/// A name is looked for beside this program, and then in `PATH`.
fn find(program: &Path) -> Result<PathBuf> {
    let program = if program.ends_with(BROKER) { program.with_file_name(LAUNCHER) } else { program.into() };
    let beside = env::current_exe().ok().and_then(|own| Some(own.parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::join_paths(beside.into_iter().chain(env::split_paths(&path))).unwrap_or(path);
    let found = which::which_in(&program, Some(directories), env::current_dir()?).ok();
    let found = found.with_context(|| {
        format!("cannot find the program {}; install it, or give its path", program.display())
    })?;
    Ok(std::path::absolute(found)?)
}

fn configuration(address: &str) -> String {
    let limits = LIMITS.map(|(name, value)| format!(r#"<limit name="{name}">{value}</limit>"#)).concat();
    format!(
        r#"<busconfig>
             <type>session</type> <listen>{address}</listen> <auth>EXTERNAL</auth>
             <policy context="default">
               <allow send_destination="*" eavesdrop="true"/> <allow eavesdrop="true"/> <allow own="*"/>
             </policy>
             {limits}
           </busconfig>"#
    )
}
