//! The command line. Flags that dbus-daemon has too mean the same here.

use busway_config::Address;
use clap::{ArgGroup, Parser, ValueEnum};
use std::path::PathBuf;

/// A D-Bus message bus whose hot path runs in the kernel
#[derive(Debug, Parser)]
#[command(name = "busd", version, group(ArgGroup::new("role").required(true)))]
pub struct Options {
    /// Read this configuration, in dbus-daemon's format
    #[arg(long, value_name = "FILE", group = "role")]
    pub config_file: Option<PathBuf>,

    /// Use the standard configuration of a session bus
    #[arg(long, group = "role")]
    pub session: bool,

    /// Listen here instead of at the configuration's addresses
    #[arg(long)]
    pub address: Option<Address>,

    /// Print the bus's address once it is ready
    #[arg(long)]
    pub print_address: bool,

    /// Stay in the foreground, as busd always does
    #[arg(long)]
    pub nofork: bool,

    /// Whether to route messages in the kernel
    #[arg(long, value_enum, default_value_t = Accel::Auto)]
    pub accel: Accel,

    /// Give this user the inline lane too, beside root, the bus's own user and system accounts
    #[arg(long, value_name = "UID")]
    pub lane_user: Vec<u32>,

    /// Be the helper of the busd at the other end of standard input
    #[arg(long, hide = true, group = "role")]
    pub helper: bool,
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
