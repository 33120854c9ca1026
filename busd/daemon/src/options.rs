//! The command line. Flags that dbus-daemon has too mean the same here.

use crate::log::Sinks;
use crate::privileges::Ids;
use busway_config::{Config, Listen, Own};
use clap::{ArgAction, ArgGroup, Parser, ValueEnum};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const LOGGING: [&str; 3] = ["syslog", "syslog_only", "nosyslog"];
const FORKING: [&str; 2] = ["fork", "nofork"];

/// The flags that dbus-daemon lacks and that take a value.
const OUR_OWN: [&[u8]; 5] = [b"--accel", b"--lane-user", b"--pool", b"--shape", b"--busway-config"];

/// A D-Bus message bus whose hot path runs in the kernel
#[derive(Debug, Parser)]
#[command(name = "busd", version, disable_help_flag = true)]
#[command(override_usage = "busd [OPTIONS] <--config-file <FILE>|--session|--system|--introspect>")]
#[command(group(ArgGroup::new("source")), group(ArgGroup::new("helpers")))]
#[command(group(ArgGroup::new("role").required(true).multiple(true)))]
pub struct Options {
    /// Read this configuration, in dbus-daemon's format
    #[arg(long, value_name = "FILE", groups = ["source", "role"])]
    config_file: Option<PathBuf>,

    /// Use the standard configuration of a session bus
    #[arg(long, groups = ["source", "role"])]
    session: bool,

    /// Use the standard configuration of the system bus
    #[arg(long, groups = ["source", "role"])]
    system: bool,

    /// Listen here instead of at the configuration's addresses
    #[arg(long)]
    pub address: Option<Listen>,

    /// Print the bus's address once it is ready, to standard output or to this descriptor
    #[arg(long, value_name = "FD", num_args = 0..=1, default_missing_value = "1")]
    pub print_address: Option<RawFd>,

    /// Print the bus's process id once it is ready, to standard output or to this descriptor
    #[arg(long, value_name = "FD", num_args = 0..=1, default_missing_value = "1")]
    pub print_pid: Option<RawFd>,

    /// Go into the background, whatever the configuration says
    #[arg(long, overrides_with_all = FORKING)]
    fork: bool,

    /// Stay in the foreground, whatever the configuration says
    #[arg(long, overrides_with_all = FORKING)]
    nofork: bool,

    /// Write no pid file, whatever the configuration says
    #[arg(long, overrides_with = "nopidfile")]
    pub nopidfile: bool,

    /// Log to the system log and to standard error
    #[arg(long, overrides_with_all = LOGGING)]
    syslog: bool,

    /// Log to the system log only
    #[arg(long, overrides_with_all = LOGGING)]
    syslog_only: bool,

    /// Log to standard error only
    #[arg(long, overrides_with_all = LOGGING)]
    nosyslog: bool,

    /// Have systemd start the services that name a unit
    #[arg(long, overrides_with = "systemd_activation")]
    pub systemd_activation: bool,

    /// Print the introspection data of the bus's own interfaces, and exit
    #[arg(long, group = "role")]
    pub introspect: bool,

    /// Read the configuration and exit: with 1 if it is broken, with 3 if it calls for SELinux or AppArmor
    #[arg(long, requires = "source")]
    pub check_config: bool,

    /// Serve even where dbus-daemon would have SELinux or AppArmor mediate, and enforce neither
    #[arg(long)]
    pub without_mediation: bool,

    /// Whether to route messages in the kernel
    #[arg(long, value_enum, default_value_t = Accel::Auto)]
    pub accel: Accel,

    /// Give this user the inline lane too, beside root, the bus's own user and system accounts
    #[arg(long, value_name = "UID")]
    pub lane_user: Vec<u32>,

    /// Let every connection of one user that requests this name own it, and share the calls to it among them
    #[arg(long, value_name = "NAME", value_parser = busway_config::pool_name)]
    pub pool: Vec<String>,

    /// Keep room for players' streams in what this network interface receives
    #[arg(long, value_name = "IFACE", value_parser = busway_config::interface_name)]
    shape: Vec<String>,

    /// Read Busway's own settings from this TOML file [default with --system: /etc/busway/system.toml]
    #[arg(long, value_name = "FILE")]
    busway_config: Option<PathBuf>,

    /// Be the helper of the busd at the other end of standard input
    #[arg(long, hide = true, groups = ["role", "helpers"])]
    pub helper: bool,

    /// Be its network helper
    #[arg(long, hide = true, groups = ["role", "helpers"])]
    pub network_helper: bool,

    /// Who the helper becomes once the programs are loaded
    #[arg(long, hide = true, requires = "helpers")]
    pub helper_user: Option<Ids>,

    /// Let the helper load the framer too
    #[arg(long, hide = true, requires = "helper")]
    pub helper_framer: bool,

    /// Let the helper take over from the one that has started it
    #[arg(long, hide = true, requires = "helper")]
    pub helper_succeeds: bool,

    /// Where a helper or the launcher finds its successor
    #[arg(long, hide = true)]
    pub installed: Option<PathBuf>,

    /// A child that the launcher had before it executed this program, as NUMBER:PID:NAME
    #[arg(long, hide = true, requires = "launcher")]
    pub adopt: Vec<String>,

    /// Say whether this program could take over from the state on standard input
    #[arg(long, hide = true, group = "role")]
    pub probe: bool,

    /// Take over from the state in this descriptor
    #[arg(long, hide = true, value_name = "FD")]
    pub resume: Option<RawFd>,

    /// Start services for the busd at the other end of standard input
    #[arg(long, hide = true, requires = "source")]
    pub launcher: bool,

    /// Print help
    #[arg(short, short_alias = '?', long, action = ArgAction::Help)]
    help: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Accel {
    /// If possible; otherwise say why not, and go on
    Auto,
    /// Exit if that is impossible
    Require,
    /// Load nothing
    Off,
}

/// Where the configuration comes from, at the start and at each reload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    System,
    Session,
    File(PathBuf),
}

impl Source {
    /// It may block, on the disk and on NSS.
    pub fn load(&self) -> Result<Config, busway_config::Error> {
        self.load_after(None)
    }

    /// With the history of the configuration in force, this is a reload.
    pub fn load_after(
        &self,
        previous: Option<&busway_config::History>,
    ) -> Result<Config, busway_config::Error> {
        match self {
            Self::System => Config::system(previous),
            Self::Session => Config::session(previous),
            Self::File(path) => Config::load(path, previous),
        }
    }

    /// The flag that gives another busd the same configuration.
    pub fn argument(&self) -> OsString {
        match self {
            Self::System => "--system".into(),
            Self::Session => "--session".into(),
            Self::File(path) => ["--config-file=".as_ref(), path.as_os_str()].into_iter().collect(),
        }
    }
}

/// Where Busway's own file is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OwnFile {
    #[default]
    None,
    System,
    Named(PathBuf),
}

impl OwnFile {
    pub fn load(&self) -> Result<Own, busway_config::Error> {
        match self {
            Self::None => Ok(Own::default()),
            Self::System => Own::system(),
            Self::Named(path) => Own::load(path),
        }
    }
}

impl Options {
    /// A file's path is made absolute, since a bus that forks leaves its directory.
    pub fn source(&self) -> Source {
        match &self.config_file {
            Some(path) => Source::File(std::path::absolute(path).unwrap_or_else(|_| path.clone())),
            None if self.system => Source::System,
            None => Source::Session,
        }
    }

    /// Reads Busway's own file, and adds what the flags ask for.
    pub fn own(&self) -> Result<Own, busway_config::Error> {
        Ok(self.own_file().load()?.shaping(&self.shape))
    }

    pub fn own_file(&self) -> OwnFile {
        match &self.busway_config {
            Some(path) => OwnFile::Named(std::path::absolute(path).unwrap_or_else(|_| path.clone())),
            None if self.system => OwnFile::System,
            None => OwnFile::None,
        }
    }

    pub fn forks(&self, configured: bool) -> bool {
        self.fork || (configured && !self.nofork)
    }

    pub fn sinks(&self, configured_syslog: bool) -> Sinks {
        if self.syslog_only {
            Sinks::System
        } else if self.syslog || (configured_syslog && !self.nosyslog) {
            Sinks::Both
        } else {
            Sinks::Stderr
        }
    }
}

/// Of arguments that have parsed, those that dbus-daemon knows too.
pub fn without_our_own(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut kept = Vec::new();
    while let Some(argument) = arguments.next() {
        let mut parts = argument.as_bytes().splitn(2, |&byte| byte == b'=');
        match (parts.next(), parts.next()) {
            (Some(flag), None) if OUR_OWN.contains(&flag) => drop(arguments.next()),
            (Some(flag), Some(_)) if OUR_OWN.contains(&flag) => {}
            _ => kept.push(argument),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(["dbus-daemon"].into_iter().chain(line.split_whitespace()))
    }

    #[test]
    fn a_descriptor_to_print_to_is_optional_and_may_stand_apart() {
        for (line, expected) in [
            ("--session", (None, None)),
            ("--print-address --print-pid --session", (Some(1), Some(1))),
            ("--config-file a --print-address 11 --print-pid=4", (Some(11), Some(4))),
        ] {
            let options = parse(line).unwrap();
            assert_eq!((options.print_address, options.print_pid), expected, "{line}");
        }
    }

    #[test]
    fn the_last_flag_wins_and_any_flag_beats_the_configuration() {
        for (flags, configured, forks, sinks) in [
            ("", false, false, Sinks::Stderr),
            ("", true, true, Sinks::Both),
            ("--fork --nofork --nofork --syslog --nosyslog", true, false, Sinks::Stderr),
            ("--nofork --fork --nosyslog --syslog", false, true, Sinks::Both),
            ("--syslog-only", true, true, Sinks::System),
        ] {
            let options = parse(&format!("--system {flags}")).unwrap();
            assert_eq!((options.forks(configured), options.sinks(configured)), (forks, sinks), "{flags}");
        }
    }

    #[test]
    fn a_bus_needs_exactly_one_configuration() {
        for line in
            ["", "--nofork", "--system --session", "--config-file=a --config-file=b", "--check-config"]
        {
            assert!(parse(line).is_err(), "{line}");
        }
        assert!(parse("--introspect").is_ok() && parse("--system --introspect").is_ok());
    }

    #[test]
    fn dbus_daemon_is_given_none_of_our_own_flags() {
        let ours = "--accel off --system --lane-user=7 --print-pid --lane-user 8 --print-address 5 --accel=off \
                    --shape eth0 --shape=eth1 --busway-config own.toml";
        assert_eq!(
            without_our_own(ours.split(' ').map(OsString::from)),
            ["--system", "--print-pid", "--print-address", "5"]
        );
    }
}
