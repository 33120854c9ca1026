//! The targets, and the configuration and command line that start a bus for one.

use std::fmt;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::env::{binary, no_lane, reference_bus};
use crate::{Bus, Process};

/// A bus, and the way that its clients connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// dbus-daemon, or the bus that `BUSWAY_TEST_BUS` names.
    Reference,
    /// `busd --accel=off`.
    Daemon,
    /// Every client is on the lane.
    Inline,
    /// The first client is on the lane, the second is not, and so on.
    Mixed,
}

impl Target {
    pub const ALL: &[Self] = &[Self::Reference, Self::Daemon, Self::Inline, Self::Mixed];
    /// For tests in which the clients' lanes play no part.
    pub const BUSES: &[Self] = &[Self::Reference, Self::Daemon, Self::Inline];
    /// For tests in which the lane plays no part.
    pub const PLAIN: &[Self] = &[Self::Reference, Self::Daemon];
    pub const BUSD: &[Self] = &[Self::Daemon, Self::Inline];
    pub const DAEMON: &[Self] = &[Self::Daemon];
    pub const INLINE: &[Self] = &[Self::Inline];

    pub fn is_accelerated(self) -> bool {
        matches!(self, Self::Inline | Self::Mixed)
    }

    /// The bus's program, with `--accel` where it has that. Skips the test if the target cannot run here.
    pub fn command(self) -> Command {
        if self == Self::Reference {
            return Command::new(reference_bus());
        }
        if self.is_accelerated() {
            require_lane();
        }
        let mut command = Command::new(binary("busd"));
        command.arg(if self.is_accelerated() { "--accel=require" } else { "--accel=off" });
        command
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reference => "dbus-daemon",
            Self::Daemon => "daemon",
            Self::Inline => "inline",
            Self::Mixed => "mixed",
        })
    }
}

fn require_lane() {
    static CAUSE: LazyLock<Option<String>> = LazyLock::new(|| {
        let busd = |accel: &str| {
            let (setup, mut command) = (Setup::new(Target::Daemon), Command::new(binary("busd")));
            command.arg(accel).args(setup.arguments());
            (setup, command)
        };
        // Only `require` waits as long as a busy guest needs, and only `auto` tells the cause from a crash.
        let (_setup, mut command) = busd("--accel=require");
        if Process::spawn(&mut command).next_line().is_some() {
            return None;
        }
        let (setup, mut command) = busd("--accel=auto");
        Bus::spawn(setup, &mut command).status().cause
    });
    if let Some(cause) = &*CAUSE {
        no_lane(cause);
    }
}

/// A private directory, and the configuration of a bus that listens in it. By default that is a session
/// bus's: everything is allowed, and the limits are out of the way.
pub struct Setup {
    pub target: Target,
    pub listen: Vec<String>,
    /// The rules of the default policy.
    pub policy: String,
    /// Further elements, which override the others.
    pub extra: String,
    dir: TempDir,
}

impl Setup {
    pub fn new(target: Target) -> Self {
        let dir = tempfile::Builder::new().prefix("busway-").tempdir().expect("a temporary directory");
        // Other users connect too. Whether they may is up to the policy.
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).expect("chmod");
        Self {
            target,
            listen: vec![format!("unix:path={}/bus", dir.path().display())],
            policy:
                r#"<allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/><allow own="*"/>"#
                    .into(),
            extra: String::new(),
            dir,
        }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn limit(mut self, name: &str, value: u64) -> Self {
        self.extra += &limit(name, value);
        self
    }

    pub fn with(mut self, elements: &str) -> Self {
        self.extra += elements;
        self
    }

    /// Writes the configuration. It ends by including `local.conf`, which is [`Bus::reconfigure`]'s.
    pub fn file(&self) -> PathBuf {
        let listen: String =
            self.listen.iter().map(|address| format!("<listen>{address}</listen>")).collect();
        let limits = [
            limit("max_incoming_bytes", 1_000_000_000),
            limit("max_outgoing_bytes", 1_000_000_000),
            limit("max_message_size", 1_000_000_000),
            limit("max_incoming_unix_fds", 250_000_000),
            limit("max_outgoing_unix_fds", 250_000_000),
            limit("auth_timeout", 240_000),
            limit("max_connections_per_user", 100_000),
            limit("max_names_per_connection", 50_000),
            limit("max_match_rules_per_connection", 50_000),
            limit("max_replies_per_connection", 50_000),
        ]
        .join("\n");
        let Self { policy, extra, .. } = self;
        let text = format!(
            "<busconfig>\n<type>session</type>\n{listen}\n<auth>EXTERNAL</auth>\n\
             <policy context=\"default\">{policy}</policy>\n{limits}\n{extra}\n\
             <include ignore_missing=\"yes\">local.conf</include>\n</busconfig>\n"
        );
        let file = self.dir().join("bus.conf");
        fs::write(&file, text).expect("writing the configuration");
        file
    }

    /// The arguments that any bus takes.
    pub fn arguments(&self) -> [String; 3] {
        [format!("--config-file={}", self.file().display()), "--nofork".into(), "--print-address".into()]
    }

    pub fn command(&self) -> Command {
        let mut command = self.target.command();
        command.args(self.arguments());
        command
    }

    pub fn start(self) -> Bus {
        let mut command = self.command();
        Bus::spawn(self, &mut command)
    }
}

pub fn limit(name: &str, value: u64) -> String {
    format!(r#"<limit name="{name}">{value}</limit>"#)
}
