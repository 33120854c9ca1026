//! Walks a configuration and all that it includes.
//!
//! Each file is read into a part of its own, which joins its parent's only once all of it has been read. So a
//! file that is skipped leaves no trace but its warning.

use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};

use crate::account::Ids;
use crate::element::Element;
use crate::error::Error;
use crate::files::{self, Source};
use crate::host::{AppArmorMode, Host};
use crate::{Config, History, Limit, Mechanism, ServiceDir, policy, service};

const MAX_DEPTH: usize = 32;
/// Bounds files that each include the next several times.
const MAX_FILES: usize = 4096;

/// What one file says, with those that it includes.
#[derive(Default)]
struct Part {
    config: Config,
    apparmor: Option<AppArmorMode>,
    service_dirs: Vec<PathBuf>,
    /// Those of them that were named, at least once, as other than transient.
    lasting: Vec<PathBuf>,
    /// The files and directories that it includes.
    used: BTreeSet<PathBuf>,
}

impl Part {
    /// Takes in an included file, as if its elements stood in the place of the `<include>`.
    fn absorb(&mut self, path: PathBuf, included: Self) {
        let (ours, theirs) = (&mut self.config, included.config);
        ours.bus_type = theirs.bus_type.or(ours.bus_type.take());
        ours.user = theirs.user.or(ours.user.take());
        ours.pidfile = theirs.pidfile.or(ours.pidfile.take());
        ours.fork |= theirs.fork;
        ours.keep_umask |= theirs.keep_umask;
        ours.syslog |= theirs.syslog;
        ours.allow_anonymous |= theirs.allow_anonymous;
        ours.servicehelper = theirs.servicehelper.or(ours.servicehelper.take());
        ours.auth.extend(theirs.auth);
        ours.limits.extend(theirs.limits);
        ours.listen.extend(theirs.listen);
        ours.policy.sections.extend(theirs.policy.sections);
        ours.watched.extend(theirs.watched);
        ours.warnings.extend(theirs.warnings);
        self.apparmor = included.apparmor.or(self.apparmor);
        self.service_dirs.extend(included.service_dirs);
        self.lasting.extend(included.lasting);
        self.used.extend(included.used);
        self.used.insert(path);
    }

    fn add_service_dirs(&mut self, directories: &[PathBuf]) {
        self.service_dirs.extend_from_slice(directories);
        self.lasting.extend_from_slice(directories);
    }
}

pub(crate) struct Reader<'a> {
    host: &'a Host,
    /// Only a reload has one.
    previous: Option<&'a History>,
    unreadable: BTreeSet<PathBuf>,
    ids: Ids,
    /// The files that are being read, outermost first.
    open: Vec<Option<(u64, u64)>>,
    files_read: usize,
}

impl<'a> Reader<'a> {
    pub fn read(source: &Source, host: &'a Host, previous: Option<&'a History>) -> Result<Config, Error> {
        let mut reader = Self {
            host,
            previous,
            unreadable: BTreeSet::new(),
            ids: Ids::new(host.look_up),
            open: vec![source.identity],
            files_read: 1,
        };
        let Part { mut config, apparmor, mut service_dirs, lasting, used } = reader.file(source)?;
        config.history = History { used, unreadable: reader.unreadable, unresolved: reader.ids.unresolved() };
        config.file = source.line(1).file.to_path_buf();
        config.mediation = host.mediation(apparmor);
        config.limits.retain(|&limit, &mut value| (limit, value) != (Limit::ReplyTimeout, 0));
        drop_repeats(&mut service_dirs);
        let classify = |path| ServiceDir { transient: !lasting.contains(&path), path };
        config.service_dirs = service_dirs.into_iter().map(classify).collect();
        config.services = service::services(&config.service_dirs, &mut config.warnings);
        config.watched.extend(lasting);
        drop_repeats(&mut config.watched);
        drop_repeats(&mut config.warnings);
        Ok(config)
    }

    fn file(&mut self, source: &Source) -> Result<Part, Error> {
        let document = source.parse()?;
        let root = Element::new(document.root_element(), source);
        if root.name() != "busconfig" {
            return Err(root.error(format!("a bus's configuration is a <busconfig>, not <{}>", root.name())));
        }
        root.check_attributes(&[])?;
        let mut part = Part::default();
        root.children()?.try_for_each(|element| self.element(element, &mut part))?;
        Ok(part)
    }

    fn element(&mut self, element: Element, part: &mut Part) -> Result<(), Error> {
        let config = &mut part.config;
        let present = || element.check_empty().map(|()| true);
        match element.name() {
            "policy" => return policy::read(element, &mut self.ids, self.previous, config),
            "include" => return self.include(element, part),
            "apparmor" => {
                part.apparmor = apparmor(element)?.or(part.apparmor);
                return Ok(());
            }
            "limit" => {
                config.limits.extend([Limit::read(element, &mut config.warnings)?]);
                return Ok(());
            }
            "includedir" => self.include_directory(element, part)?,
            "selinux" => element.children()?.try_for_each(check_association)?,
            "listen" => config.listen.push((element.place(), element.text()?)),
            "auth" => config.auth.push(Mechanism::read(element)?),
            "type" => config.bus_type = Some(element.text()?),
            "user" => config.user = Some(element.text()?),
            // Unlike the other paths, dbus-daemon takes this one relative to its working directory.
            "pidfile" => config.pidfile = Some(element.text()?.into()),
            "fork" => config.fork = present()?,
            "keep_umask" => config.keep_umask = present()?,
            "syslog" => config.syslog = present()?,
            "allow_anonymous" => config.allow_anonymous = present()?,
            "servicehelper" => config.servicehelper = Some(element.path()?),
            "servicedir" => part.add_service_dirs(&[element.path()?]),
            "standard_system_servicedirs" => {
                element.check_empty()?;
                part.add_service_dirs(&self.host.system_service_dirs());
            }
            "standard_session_servicedirs" => {
                element.check_empty()?;
                match self.host.transient_service_dir() {
                    Ok(directory) => part.service_dirs.extend(directory),
                    Err(cause) => config
                        .warnings
                        .push(element.place().warning(format!("no transient services: cannot use {cause}"))),
                }
                part.add_service_dirs(&self.host.session_service_dirs());
            }
            _ => return Err(element.misplaced()),
        }
        element.check_attributes(&[])
    }

    fn include(&mut self, element: Element, part: &mut Part) -> Result<(), Error> {
        element.check_attributes(&["ignore_missing", "if_selinux_enabled", "selinux_root_relative"])?;
        let flag = |name| Ok::<_, Error>(element.choice(name, &["yes", "no"])? == Some("yes"));
        let (ignore_missing, if_selinux) = (flag("ignore_missing")?, flag("if_selinux_enabled")?);
        let (in_selinux_root, mut path) = (flag("selinux_root_relative")?, element.path()?);
        if if_selinux && !self.host.has_selinux() {
            return Ok(());
        }
        if in_selinux_root {
            let settings = Path::new("/etc/selinux/config");
            let root = self.host.selinux_root().map_err(|cause| {
                let error = element.error(format!("cannot read {}: {cause}", settings.display()));
                self.read_failed(settings, &cause, error)
            })?;
            part.used.insert(settings.into());
            path = root.join(element.text()?);
        }
        let source = match Source::read(&path).and_then(|source| self.admit(source)) {
            Ok(source) => source,
            Err(cause) => {
                let mut error = element.error(format!("cannot include {path:?}: {cause}"));
                error.missing = cause.kind() == io::ErrorKind::NotFound;
                return if error.missing && ignore_missing {
                    Ok(())
                } else {
                    Err(self.read_failed(&path, &cause, error))
                };
            }
        };
        match self.descend(&source) {
            Ok(included) => part.absorb(path, included),
            // dbus-daemon also forgives a file for one that is missing further down.
            Err(error) if error.missing && ignore_missing => part.config.warnings.push(error.skipping(&path)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn include_directory(&mut self, element: Element, part: &mut Part) -> Result<(), Error> {
        let directory = element.path()?;
        let paths = files::list(&directory, ".conf").map_err(|cause| {
            let error = element.error(format!("cannot list {directory:?}: {cause}"));
            self.read_failed(&directory, &cause, error)
        })?;
        for path in paths {
            let source = Source::read_entry(&path).and_then(|source| self.admit(source));
            let source =
                source.map_err(|cause| self.read_failed(&path, &cause, Error::unreadable(&path, &cause)));
            match source.and_then(|source| self.descend(&source)) {
                Ok(included) => part.absorb(path, included),
                Err(error) if error.fatal => return Err(error),
                Err(error) => part.config.warnings.push(error.skipping(&path)),
            }
        }
        part.used.insert(directory.clone());
        part.config.watched.push(directory);
        Ok(())
    }

    /// Notes that `path` is unreadable, and makes `error` fatal if a reload must not go without it.
    fn read_failed(&mut self, path: &Path, cause: &io::Error, error: Error) -> Error {
        self.unreadable.insert(path.into());
        error.fatal_if(self.previous.is_some_and(|previous| previous.needs_path(path, cause)))
    }

    /// Refuses a file whose inclusion might never end.
    fn admit(&self, source: Source) -> io::Result<Source> {
        let cause = if self.open.contains(&source.identity) {
            "it would include itself".to_owned()
        } else if self.open.len() >= MAX_DEPTH {
            format!("includes nest more than {MAX_DEPTH} deep")
        } else if self.files_read >= MAX_FILES {
            format!("more than {MAX_FILES} files are included")
        } else {
            return Ok(source);
        };
        Err(io::Error::other(cause))
    }

    fn descend(&mut self, source: &Source) -> Result<Part, Error> {
        self.files_read += 1;
        self.open.push(source.identity);
        let part = self.file(source);
        self.open.pop();
        part
    }
}

fn apparmor(element: Element) -> Result<Option<AppArmorMode>, Error> {
    element.check_attributes(&["mode"])?;
    element.check_empty()?;
    Ok(element.choice("mode", &["required", "enabled", "disabled"])?.map(|mode| match mode {
        "required" => AppArmorMode::Required,
        "enabled" => AppArmorMode::Enabled,
        _ => AppArmorMode::Disabled,
    }))
}

/// Only a bus that mediates with SELinux has a use for the content of `<selinux>`.
fn check_association(element: Element) -> Result<(), Error> {
    if element.name() != "associate" {
        return Err(element.misplaced());
    }
    element.check_attributes(&["own", "context"])?;
    if element.attributes().count() != 2 {
        return Err(element.error("<associate> needs both own and context"));
    }
    element.check_empty()
}

/// Keeps the first of equal items.
fn drop_repeats<T: Clone + Eq + Hash>(items: &mut Vec<T>) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
}
