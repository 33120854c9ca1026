//! busd, a D-Bus message bus whose hot path runs in the kernel.

mod account;
mod activation;
mod aside;
mod auth;
mod cgroup;
mod closing;
mod connection;
mod debt;
mod descriptors;
mod feed;
mod framing;
mod helper;
mod inbox;
mod installed;
mod lane;
mod ledger;
mod listen;
mod log;
#[cfg_attr(not(feature = "shaper"), path = "no_network.rs")]
mod network;
mod notify;
mod options;
mod outbox;
mod privileges;
mod process;
mod quotas;
mod server;
mod settings;
mod spawn;
mod startup;
mod state;
mod sys;
mod tasks;
mod unclaimed;
mod watch;

use anyhow::{Context, Result};
use clap::Parser;
use log::Sinks;
use options::Options;
use std::io::Write;
use std::process::ExitCode;

/// For the fuzz targets. Not a stable interface.
#[doc(hidden)]
pub mod parsers {
    pub use crate::activation::LauncherRequest;
    pub use crate::auth::{AuthError, Cookie, Door, Handshake, Identity, Progress, fresh_key};
    pub use crate::privileges::{Account, Ids};
}

/// All of the program.
pub fn main() -> ExitCode {
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(message) => {
            let _ = message.print();
            // dbus-daemon has one status for all failures.
            return if message.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    run(&options).unwrap_or_else(|error| {
        // In case it failed before it knew where to log.
        log::start(Sinks::Stderr);
        tracing::error!("{error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    if options.introspect {
        std::io::stdout().write_all(busway_core::introspect().as_bytes()).context("cannot print")?;
    } else if options.check_config {
        return startup::check(options);
    } else if options.helper {
        helper::serve(options)?;
    } else if options.network_helper {
        log::start(options.sinks(false));
        network::serve(options)?;
    } else if options.launcher {
        log::start(Sinks::Stderr);
        activation::launcher::serve(options)?;
    } else if options.probe {
        startup::probe()?;
    } else if let Some(state) = options.resume {
        startup::resume(state)?;
    } else {
        startup::run(options)?;
    }
    Ok(ExitCode::SUCCESS)
}
