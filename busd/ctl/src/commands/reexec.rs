//! `busdctl reexec`: replaces the running bus with the installed one, and returns when that serves.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use zbus::connection::Builder;
use zbus::fdo;

use crate::bus::{BUSWAY, Bus, ask_busway, standard};

#[derive(clap::Args)]
pub struct Reexec {}

impl Reexec {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        bus.with_connection(async |_| {
            // Without a limit on the call: loading programs can take minutes, and the bus bounds each step itself.
            let connection =
                &bus.reach(async |address| Ok(Builder::address(address.clone()).build().await?)).await?;
            let error = match ask_busway::<()>(connection, BUSWAY, "Reexecute", &()).await {
                Ok(Some(())) => return Ok(ExitCode::SUCCESS),
                Ok(None) => bail!(
                    "this bus cannot be re-executed: it is not Busway, or too old; only a restart replaces it"
                ),
                Err(error) => error,
            };
            Err(match standard(&error) {
                Some(fdo::Error::Failed(why) | fdo::Error::LimitsExceeded(why)) => anyhow!("{why}"),
                Some(fdo::Error::AccessDenied(why)) => {
                    anyhow!(
                        "only root and the bus's own user may re-execute it, if its policy lets them: {why}"
                    )
                }
                _ => anyhow!("cannot re-execute the bus: {error}"),
            })
        })
    }
}
