//! Service directories and their `.service` files.
//!
//! The first directory that offers a name wins. Within one, a file that is called after its name wins, then
//! the first in order. No file is an error for the bus, and none gets more than one warning.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use busway_core::Service;
use busway_shared::validate::Syntax;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Place};
use crate::files::{self, Source};

const GROUP: &str = "D-BUS Service";

/// A directory of service files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceDir {
    pub path: PathBuf,
    /// It is not watched, and a file in it counts only if it is called after its name.
    pub transient: bool,
}

/// The services in `directories`, by name. This reads the disk, but looks up no user.
pub fn services(directories: &[ServiceDir], warnings: &mut Vec<String>) -> BTreeMap<String, Service> {
    let mut services = BTreeMap::<String, Service>::new();
    for directory in directories {
        for ServiceFile { name, service } in read_directory(&directory.path, warnings) {
            let place = Place::whole(&service.file);
            let misnamed = !is_called_after(&service.file, &name);
            match services.entry(name.clone()) {
                // One file, seen again through a link.
                Entry::Occupied(first) if is_same_file(&first.get().file, &service.file) => {}
                Entry::Occupied(first) => {
                    let first = Place::whole(&first.get().file);
                    warnings.push(place.warning(format!("ignored, because {first} provides {name} already")));
                }
                Entry::Vacant(_) if misnamed && directory.transient => {
                    warnings.push(place.warning(format!("ignored, because it is not called {name}.service")));
                }
                Entry::Vacant(entry) => {
                    if misnamed {
                        warnings.push(place.warning(format!("it should be called {name}.service")));
                    }
                    entry.insert(service);
                }
            }
        }
    }
    services
}

/// The program that a service's `Exec` names, then its arguments.
pub fn arguments(service: &Service) -> Result<Vec<String>, Error> {
    let place = Place::whole(&service.file);
    match shell_words::split(service.exec.as_deref().unwrap_or_default()) {
        Ok(arguments) if arguments.is_empty() => Err(place.error("Exec names no program")),
        arguments => arguments.map_err(|fault| place.error(format!("cannot read Exec: {fault}"))),
    }
}

/// The readable files of a directory, the strongest first.
fn read_directory(directory: &Path, warnings: &mut Vec<String>) -> Vec<ServiceFile> {
    let paths = files::list(directory, ".service").unwrap_or_else(|cause| {
        warnings.push(Place::whole(directory).warning(format!("cannot list the services: {cause}")));
        Vec::new()
    });
    let read =
        |path: &PathBuf| ServiceFile::read(path).map_err(|error| warnings.push(error.skipping(path))).ok();
    let mut found: Vec<_> = paths.iter().filter_map(read).collect();
    found.sort_by_key(|file| !is_called_after(&file.service.file, &file.name));
    found
}

fn is_called_after(path: &Path, name: &str) -> bool {
    path.file_stem().is_some_and(|stem| stem == name)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub(crate) struct ServiceFile {
    pub name: String,
    pub service: Service,
}

impl ServiceFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let source = Source::read_entry(path).map_err(|cause| Error::unreadable(path, &cause))?;
        let mut keys = keys(&source)?;
        let mut required = |key| {
            keys.remove(key)
                .ok_or_else(|| Place::whole(path).error(format!("there is no {key}= under [{GROUP}]")))
        };
        let ((line, name), (_, exec)) = (required("Name")?, required("Exec")?);
        if !Syntax::BusName.accepts(name.as_bytes()) {
            return Err(source.line(line).error(format!("{name:?} is not a valid bus name")));
        }
        let mut optional = |key| keys.remove(key).map(|(_, value)| value);
        let (user, systemd_service) = (optional("User"), optional("SystemdService"));
        Ok(Self { name, service: Service { exec: Some(exec), user, systemd_service, file: path.to_owned() } })
    }
}

/// The keys of the service's group, each with its line and value. Unlike most readers of such files,
/// dbus-daemon keeps the first of two equal keys or groups.
fn keys(source: &Source) -> Result<BTreeMap<&str, (usize, String)>, Error> {
    let mut keys = BTreeMap::new();
    let (mut is_inside, mut was_inside) = (None, false);
    for (number, line) in (1..).zip(source.text()?.lines().map(str::trim)) {
        let error = |cause| source.line(number).error(cause);
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            let group = header.strip_suffix(']').ok_or_else(|| error("a group's name must end with ]"))?;
            let enters = group.trim() == GROUP && !was_inside;
            (is_inside, was_inside) = (Some(enters), was_inside || enters);
            continue;
        }
        let (key, value) = line
            .split_once('=')
            .ok_or_else(|| error("this is neither Key=value, [Group] nor a # comment"))?;
        if is_inside.ok_or_else(|| error("a key stands before the first [Group]"))? && !key.contains('[') {
            let value = unescape(value.trim_start()).map_err(error)?;
            keys.entry(key.trim_end()).or_insert((number, value));
        }
    }
    Ok(keys)
}

fn unescape(value: &str) -> Result<String, &'static str> {
    let mut text = String::new();
    let mut characters = value.chars();
    while let Some(character) = characters.next() {
        text.push(match character {
            '\0' => return Err("a value cannot hold a zero byte"),
            '\\' => match characters.next() {
                Some('s') => ' ',
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('\\') => '\\',
                _ => return Err(r"only \s, \t, \n, \r and \\ are escapes; write a backslash as \\"),
            },
            plain => plain,
        });
    }
    Ok(text)
}
