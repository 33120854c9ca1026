//! `busdctl accelerate`: drop-ins that make systemd's services load libbusway.so. It restarts nothing.
//!
//! All units are checked before the first file changes. `--all` sets the manager's default rather than a drop-in
//! for the type `service`, which would override the LD_PRELOAD of a unit that is installed later.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use serde::Serialize;

use crate::bus::Bus;
use crate::units::{self, DROP_INS, FIRST, LAST, Manager, assignment};
use crate::{library, output};

const HEADER: &str = "# Written by `busdctl accelerate`, and removed by `busdctl accelerate --undo`.";

/// What it starts would inherit the library.
const BUSES: [&str; 3] = ["dbus.service", "busd.service", "dbus-broker.service"];

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
#[command(after_help = "It acts on the system's services, or with --user on this user's.")]
pub struct Accelerate {
    /// The services, such as NetworkManager or systemd-logind.service
    #[arg(value_name = "UNIT", group = "what")]
    units: Vec<String>,
    /// Every service but the bus, also those installed later
    #[arg(long, group = "what", conflicts_with = "units")]
    all: bool,
    /// Take the library from these services again, or from all if none is named
    #[arg(long, group = "what")]
    undo: bool,
    /// Read and write the files of the system in this directory
    #[arg(long, value_name = "DIRECTORY", default_value = "/")]
    root: PathBuf,
}

/// For each directory, the name and the text of the one drop-in of ours that it is to hold, if any.
type Plan = BTreeMap<PathBuf, Option<(&'static str, String)>>;

/// What changed, in the shape of the command's JSON.
#[derive(Default, Serialize)]
struct Report {
    written: Vec<String>,
    removed: Vec<String>,
    advice: Option<String>,
}

impl Report {
    /// In words, each change is told at once, since a later one may fail.
    fn note(&mut self, file: &Path, is_written: bool) -> Result<()> {
        let (verb, files) =
            if is_written { ("Wrote", &mut self.written) } else { ("Removed", &mut self.removed) };
        files.push(file.display().to_string());
        if output::wants_json() {
            return Ok(());
        }
        output::print(&(output::printable(&format!("{verb} {}", file.display())) + "\n"))
    }
}

impl Accelerate {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        ensure!(bus.address.is_none(), "accelerate acts on services and not on a bus; leave --address out");
        ensure!(self.root.is_dir(), "{} is no directory; check --root", self.root.display());
        let manager = if bus.user { Manager::user(&self.root)? } else { Manager::system(&self.root) };
        let mut names =
            self.units.iter().map(|word| units::service_name(word)).collect::<Result<Vec<_>>>()?;
        for name in &mut names {
            match manager.resolve(name) {
                Ok((unit, _)) => *name = unit,
                // Its drop-in outlives a unit that was masked or removed.
                Err(_) if self.undo && manager.directory_of(name).exists() => {}
                Err(error) => return Err(error),
            }
        }
        let plan = if self.undo { undo(&manager, &names)? } else { accelerate(&manager, &names)? };

        let mut report = Report::default();
        for (directory, wanted) in &plan {
            for name in DROP_INS {
                let text =
                    wanted.as_ref().filter(|(wanted, _)| *wanted == name).map(|(_, text)| text.as_str());
                if update(directory, name, text)? {
                    report.note(&directory.join(name), text.is_some())?;
                }
            }
        }
        let is_changed = !(report.written.is_empty() && report.removed.is_empty());
        report.advice = is_changed.then(|| advice(&names, bus.user));
        output::print(&if output::wants_json() {
            output::json(&report)?
        } else {
            report.advice.unwrap_or_else(|| "Nothing to change.\n".into())
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// With no `names`, all services.
fn accelerate(manager: &Manager, names: &[String]) -> Result<Plan> {
    let is_bus = |unit: &str| {
        BUSES.contains(&unit) || manager.resolve("dbus.service").is_ok_and(|(bus, _)| bus == unit)
    };
    let (default, aliases) = (manager.default_preload()?, manager.aliases());
    let mut plan = Plan::new();
    let mut units = names.to_vec();
    if names.is_empty() {
        let line = assignment("DefaultEnvironment", &with_library(default.as_deref())?);
        plan.insert(manager.directory(), Some((LAST, drop_in("Manager", &line))));
        plan.insert(manager.directory_of("dbus.service"), Some(exemption(default.as_deref(), None)?));
        units.extend(manager.names().iter().filter_map(|name| Some(manager.resolve(name).ok()?.0)));
        units.retain(|unit| !is_bus(unit));
    }
    for unit in units {
        ensure!(!is_bus(&unit), "{unit} is the bus itself, which needs no library; name its clients");
        let (_, file) = manager.resolve(&unit)?;
        let own = manager.own_preload(&unit, &file, aliases.get(&unit).map_or(&[], Vec::as_slice))?;
        let wanted = match &own {
            Some(own) => Some((LAST, with_library(Some(own))?)),
            None if names.is_empty() => None,
            None => Some((FIRST, with_library(default.as_deref())?)),
        };
        let wanted =
            wanted.map(|(name, value)| (name, drop_in("Service", &assignment("Environment", &value))));
        plan.insert(manager.directory_of(&unit), wanted);
    }
    Ok(plan)
}

fn undo(manager: &Manager, names: &[String]) -> Result<Plan> {
    if names.is_empty() {
        let directories = manager.names().into_iter().map(|name| manager.directory_of(&name));
        return Ok(directories.chain([manager.directory()]).map(|directory| (directory, None)).collect());
    }
    let is_default = manager.directory().join(LAST).exists();
    let (default, aliases) = (manager.default_preload()?, manager.aliases());
    let entry = |unit: &String| {
        let wanted = match manager.resolve(unit) {
            Ok((_, file)) if is_default => {
                let own = manager.own_preload(unit, &file, aliases.get(unit).map_or(&[], Vec::as_slice))?;
                Some(exemption(default.as_deref(), own.as_deref())?)
            }
            _ => None,
        };
        Ok((manager.directory_of(unit), wanted))
    };
    names.iter().map(entry).collect()
}

/// Gives a service the LD_PRELOAD that it would have without `--all`.
fn exemption(default: Option<&str>, own: Option<&str>) -> Result<(&'static str, String)> {
    let line = match own.or(default) {
        Some(value) => assignment("Environment", value),
        None => assignment("UnsetEnvironment", &with_library(None)?),
    };
    Ok((FIRST, drop_in("Service", &line)))
}

fn with_library(preload: Option<&str>) -> Result<String> {
    let library = library::find()?;
    let is_plain = |path: &&str| !path.contains(|c: char| c.is_control() || "%\\\"".contains(c));
    library.to_str().filter(is_plain).with_context(|| {
        format!("a unit cannot name {library:?}; install Busway in a directory with a plainer name")
    })?;
    Ok(library::preload(preload.map(Into::into), &library)?.to_string_lossy().into_owned())
}

fn drop_in(section: &str, line: &str) -> String {
    format!("{HEADER}\n[{section}]\n{line}\n")
}

/// Makes a file hold `text`, or not exist. Says whether that changed anything.
fn update(directory: &Path, name: &str, text: Option<&str>) -> Result<bool> {
    let file = directory.join(name);
    if text.map_or(!file.exists(), |text| fs::read(&file).is_ok_and(|old| old == text.as_bytes())) {
        return Ok(false);
    }
    let result = match text {
        Some(text) => fs::create_dir_all(directory).and_then(|()| fs::write(&file, text)),
        // The directory stays if it holds somebody else's drop-ins.
        None => fs::remove_file(&file).map(|()| _ = fs::remove_dir(directory)),
    };
    let is_denied = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    let who = if is_denied { " (that takes root; --user acts on your own services)" } else { "" };
    result.with_context(|| format!("cannot change {}{who}", file.display()))?;
    Ok(true)
}

fn advice(names: &[String], is_user: bool) -> String {
    let systemctl = if is_user { "systemctl --user" } else { "systemctl" };
    if names.is_empty() {
        let again = if is_user { "log in again" } else { "reboot" };
        return format!("To apply it, {again}. Or run `{systemctl} daemon-reload`, and restart services.\n");
    }
    let mut advice = format!("To apply it, run:\n  {systemctl} daemon-reload\n  {systemctl} try-restart");
    for name in names {
        let pattern = output::printable(&name.replace("@.", "@*."));
        let quote = if pattern.contains(['*', '\\']) { "'" } else { "" };
        let _ = write!(advice, " {quote}{pattern}{quote}");
    }
    advice + "\n"
}
