//! Running the programs of services, and telling how they end.
//!
//! The daemon never changes user for one. Where the configuration has a `<servicehelper>`, it passes the
//! service's name, and nothing else, to a process that can: the [`launcher`], or failing that the helper itself.

mod channel;
pub mod child;
mod failure;
pub mod launcher;
mod sys;

pub use channel::Request as LauncherRequest;
pub use failure::Failure;

use crate::process::Inherited;
use crate::state::Origin;
use anyhow::Result;
use busway_config::Config;
use busway_core::saved::{Fd, Keep, Kept};
use busway_core::{Launch, Service};
use channel::Launcher;
use child::{Kill, Running, Starts};
use rustix::process::Rlimit;
use serde::{Deserialize, Serialize};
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
    bus_variables: Vec<(String, String)>,
    descriptor_limit: Rlimit,
    /// By their tokens' numbers.
    pub starts: Starts,
}

/// Its part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct SavedStarter {
    way: SavedWay,
    bus_variables: Vec<(String, String)>,
    /// The soft one and the hard one.
    descriptor_limit: [Option<u64>; 2],
    running: Vec<Running>,
    killed: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
enum SavedWay {
    Direct,
    /// Its channel, and its pid until it has been reaped.
    Launcher(Fd, Option<i32>),
    ServiceHelper(PathBuf),
}

impl Starter {
    /// Starts the launcher if the bus needs one and still has the privileges for it.
    pub fn new(config: &Config, origin: &Origin, address: &str, inherited: Inherited) -> Result<Self> {
        let descriptor_limit = inherited.descriptor_limit;
        let way = match &config.servicehelper {
            None => Way::Direct,
            Some(_) if launcher::is_possible()? => {
                Way::Launcher(Launcher::start(origin, address, descriptor_limit)?)
            }
            Some(helper) => Way::ServiceHelper(helper.clone()),
        };
        let bus_variables = bus_variables(config.bus_type.as_deref(), address);
        Ok(Self { way, bus_variables, descriptor_limit, starts: Starts::default() })
    }

    /// Whether [`Self::save`] would have every start as it is.
    pub fn is_settled(&self) -> bool {
        self.starts.are_all_running()
            && match &self.way {
                Way::Launcher(launcher) => launcher.awaited() == self.starts.running().len(),
                _ => true,
            }
    }

    pub fn save(&self, keep: &mut Keep) -> SavedStarter {
        let way = match &self.way {
            Way::Direct => SavedWay::Direct,
            Way::Launcher(launcher) => SavedWay::Launcher(keep.fd(launcher), launcher.pid()),
            Way::ServiceHelper(helper) => SavedWay::ServiceHelper(helper.clone()),
        };
        let descriptor_limit = [self.descriptor_limit.current, self.descriptor_limit.maximum];
        SavedStarter {
            way,
            bus_variables: self.bus_variables.clone(),
            descriptor_limit,
            running: self.starts.running(),
            killed: self.starts.killed(),
        }
    }

    /// Each start that is running must then be [followed](Self::follow).
    pub fn restore(saved: SavedStarter, kept: &mut Kept) -> Result<Self> {
        let way = match saved.way {
            SavedWay::Direct => Way::Direct,
            SavedWay::Launcher(socket, pid) => Way::Launcher(Launcher::new(kept.fd(socket)?, pid)),
            SavedWay::ServiceHelper(helper) => Way::ServiceHelper(helper),
        };
        let ([current, maximum], starts) = (saved.descriptor_limit, Starts::default());
        saved.running.into_iter().for_each(|running| starts.set_running(running));
        saved.killed.into_iter().for_each(|number| starts.kill(number));
        Ok(Self {
            way,
            bus_variables: saved.bus_variables,
            descriptor_limit: Rlimit { current, maximum },
            starts,
        })
    }

    /// Has the launcher, if there is one, execute the installed program too.
    pub async fn replace_launcher(&self) {
        if let Way::Launcher(launcher) = &self.way {
            launcher.reexecute().await;
        }
    }

    /// Takes the launcher's reports, for as long as there is one.
    pub async fn attend(&self) {
        if let Way::Launcher(launcher) = &self.way {
            launcher.attend().await;
        }
    }

    /// Runs a service until it ends.
    pub async fn run(&self, number: u64, start: Start, kill: Kill) -> Result<(), Failure> {
        let name = &start.name;
        let command = match &self.way {
            Way::Direct => {
                let arguments = busway_config::arguments(&start.service)
                    .map_err(|error| Failure::new("InvalidArgs", error))?;
                self.command(child::command(&arguments)?, &start)
            }
            Way::Launcher(launcher) => {
                let report = launcher.expect(number);
                launcher.ask(number, name).await;
                self.starts.set_running(Running { number, name: name.clone(), pid: None });
                return launcher.outcome((number, name), report, kill).await;
            }
            Way::ServiceHelper(helper) if !helper.exists() => return Err(no_way(name, helper)),
            Way::ServiceHelper(helper) => {
                let mut command = self.command(Command::new(helper), &start);
                command.arg(name);
                command
            }
        };
        self.follow(self.starts.spawn(number, name, command).await?, kill).await
    }

    /// Waits for the end of a service that is running. It is first polled before the launcher is attended to.
    pub async fn follow(&self, running: Running, kill: Kill) -> Result<(), Failure> {
        let Running { number, ref name, .. } = running;
        match &self.way {
            Way::Direct => Failure::check(name, running.end(kill).await?),
            Way::Launcher(launcher) => launcher.outcome((number, name), launcher.expect(number), kill).await,
            Way::ServiceHelper(_) => Failure::check_service_helper(name, running.end(kill).await?),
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
fn bus_variables(bus_type: Option<&str>, address: &str) -> Vec<(String, String)> {
    let standard = match bus_type {
        Some("session") => Some("DBUS_SESSION_BUS_ADDRESS"),
        Some("system") => Some("DBUS_SYSTEM_BUS_ADDRESS"),
        _ => None,
    };
    let addresses = [STARTER_ADDRESS].into_iter().chain(standard).map(|name| (name, address));
    addresses
        .chain(bus_type.map(|bus_type| ("DBUS_STARTER_BUS_TYPE", bus_type)))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_to_kill_outlasts_a_program_that_had_no_time_to_act_on_it() {
        let descriptor_limit = Rlimit { current: None, maximum: None };
        let old = Starter {
            way: Way::Direct,
            bus_variables: Vec::new(),
            descriptor_limit,
            starts: Starts::default(),
        };
        let _unread = [1, 2].map(|number| {
            old.starts.set_running(Running { number, name: "a.b".into(), pid: None });
            old.starts.add(number)
        });
        old.starts.kill(2);
        let mut kept = Kept::new(Vec::new(), Vec::new(), Into::into);
        let new = Starter::restore(old.save(&mut Keep::default()), &mut kept).unwrap();
        assert_eq!([1, 2].map(|number| new.starts.add(number).try_recv().is_ok()), [false, true]);
    }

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
