//! `busdctl run`: becomes a program that has libbusway.so preloaded. It never connects to a bus itself.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result};

use crate::bus::{Bus, SESSION_VARIABLE};
use crate::{library, output};

#[derive(clap::Args)]
#[command(
    after_help = "With --address, that bus becomes the program's session bus. The output is the program's own, also with --json."
)]
pub struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("give a command to run")?;
        let preload = library::preload(env::var_os("LD_PRELOAD"), &library::find_or_unpack()?)?;
        let mut command = Command::new(program);
        command.args(arguments).env("LD_PRELOAD", preload);
        if let Some(address) = &bus.address {
            command.env(SESSION_VARIABLE, address);
        }
        let error = command.exec();
        output::complain(&format!("cannot run {program:?}: {error}"));
        Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
    }
}
