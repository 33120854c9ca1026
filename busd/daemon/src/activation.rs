//! Running the programs of services, and telling how they end.
//!
//! The daemon never changes user for one. Where the configuration has a `<servicehelper>`, it passes the
//! service's name, and nothing else, to a process that can: the [`launcher`], or failing that the helper itself.

mod channel;
mod child;
mod failure;
pub mod launcher;
mod sys;

pub use channel::Request as LauncherRequest;
pub use child::Kills;
pub use failure::Failure;

use crate::options::Source;
use crate::process::Inherited;
use anyhow::Result;
use busway_config::Config;
use busway_core::{Launch, Service};
use channel::Launcher;
use child::Kill;
use rustix::process::Rlimit;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

const STARTER_ADDRESS: &str = "DBUS_STARTER_ADDRESS";

/// A [`Launch`] that outlives the core's call.
pub struct Start {
    name: String,
    service: Service,
    environment: BTreeMap<String, String>,
}

impl From<Launch<'_>> for Start {
    fn from(Launch { name, service, environment, .. }: Launch<'_>) -> Self {
        Self { name: name.into(), service: service.clone(), environment: environment.clone() }
    }
}

enum Way {
    /// As the bus's own user, whatever `User=` says.
    Direct,
    Launcher(Launcher),
    /// Through dbus-daemon's setuid program.
    ServiceHelper(PathBuf),
}

/// How this bus starts services.
pub struct Starter {
    way: Way,
    bus_variables: Vec<(&'static str, String)>,
    descriptor_limit: Rlimit,
}

impl Starter {
    /// Starts the launcher if the bus needs one and still has the privileges for it.
    pub fn new(config: &Config, source: &Source, address: &str, inherited: Inherited) -> Result<Self> {
        let descriptor_limit = inherited.descriptor_limit;
        let way = match &config.servicehelper {
            None => Way::Direct,
            Some(_) if launcher::is_possible()? => {
                Way::Launcher(Launcher::start(source, address, descriptor_limit)?)
            }
            Some(helper) => Way::ServiceHelper(helper.clone()),
        };
        Ok(Self { way, bus_variables: bus_variables(config.bus_type.as_deref(), address), descriptor_limit })
    }

    /// Takes the launcher's reports, for as long as there is one.
    pub async fn attend(&self) {
        if let Way::Launcher(launcher) = &self.way {
            launcher.attend().await;
        }
    }

    /// Runs a service until it ends.
    pub async fn run(&self, start: Start, kill: Kill) -> Result<(), Failure> {
        let name = &start.name;
        match &self.way {
            Way::Direct => {
                let arguments = busway_config::arguments(&start.service)
                    .map_err(|error| Failure::new("InvalidArgs", error))?;
                let command = self.command(child::command(&arguments)?, &start);
                Failure::check(name, child::run(name, command, kill).await?)
            }
            Way::Launcher(launcher) => launcher.run(name, kill).await,
            Way::ServiceHelper(helper) if !helper.exists() => Err(no_way(name, helper)),
            Way::ServiceHelper(helper) => {
                let mut command = self.command(Command::new(helper), &start);
                command.arg(name);
                Failure::check_service_helper(name, child::run(name, command, kill).await?)
            }
        }
    }

    fn command(&self, mut command: Command, start: &Start) -> Command {
        command.envs(&start.environment).envs(self.bus_variables.iter().cloned());
        sys::start_afresh(&mut command, self.descriptor_limit, None);
        command
    }
}

fn no_way(name: &str, helper: &Path) -> Failure {
    Failure::exec(
        name,
        format_args!(
            "busd was started without the privileges to change user, and {} does not exist; start busd as \
             root, or give the service a SystemdService=",
            helper.display()
        ),
    )
}

/// The variables that lead a service to the bus that started it.
fn bus_variables(bus_type: Option<&str>, address: &str) -> Vec<(&'static str, String)> {
    let standard = match bus_type {
        Some("session") => Some("DBUS_SESSION_BUS_ADDRESS"),
        Some("system") => Some("DBUS_SYSTEM_BUS_ADDRESS"),
        _ => None,
    };
    let addresses = [STARTER_ADDRESS].into_iter().chain(standard).map(|name| (name, address.into()));
    addresses.chain(bus_type.map(|bus_type| ("DBUS_STARTER_BUS_TYPE", bus_type.into()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_standard_bus_sets_its_standard_variable() {
        let names = |bus_type| -> Vec<_> {
            bus_variables(bus_type, "unix:path=/x").into_iter().map(|(name, _)| name).collect()
        };
        assert_eq!(names(None), [STARTER_ADDRESS]);
        assert_eq!(names(Some("accessibility")), [STARTER_ADDRESS, "DBUS_STARTER_BUS_TYPE"]);
        assert_eq!(
            names(Some("system")),
            [STARTER_ADDRESS, "DBUS_SYSTEM_BUS_ADDRESS", "DBUS_STARTER_BUS_TYPE"]
        );
    }
}
