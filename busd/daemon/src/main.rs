//! busd, a D-Bus message bus whose hot path runs in the kernel.

mod auth;
mod connection;
mod helper;
mod inbox;
mod lane;
mod listen;
mod options;
mod outbox;
mod privileges;
mod server;
mod settings;
mod startup;
mod sys;
mod tasks;

use clap::Parser;
use options::Options;
use std::process::ExitCode;

fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        // Its complaint about a closed stderr would go to stderr, and panic.
        .log_internal_errors(false)
        .init();
    match if options.helper { helper::serve() } else { startup::run(&options) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
