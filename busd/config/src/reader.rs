//! Walks a configuration and all that it includes, and decides what becomes of each element.
//!
//! No element goes unread: each is applied, warned about, refused, or has no effect on dbus-daemon either.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use crate::element::Element;
use crate::error::{Error, Place};
use crate::files::{self, Source};
use crate::host::Host;
use crate::policy::Policy;
use crate::{Config, Limit};

const MAX_DEPTH: usize = 32;
/// Bounds files that each include the next several times.
const MAX_FILES: usize = 4096;

pub(crate) struct Reader<'a> {
    host: &'a Host,
    config: Config,
    policy: Policy,
    /// The files that are being read, outermost first.
    open: Vec<Option<(u64, u64)>>,
    files_read: usize,
    warned: BTreeSet<&'static str>,
    external: bool,
    /// The first `<auth>` for another mechanism than EXTERNAL.
    other_mechanism: Option<Place>,
    apparmor_disabled: bool,
}

impl<'a> Reader<'a> {
    pub fn read(source: &Source, host: &'a Host) -> Result<Config, Error> {
        let mut reader = Self {
            host,
            config: Config::default(),
            policy: Policy::default(),
            open: Vec::new(),
            files_read: 0,
            warned: BTreeSet::new(),
            external: false,
            other_mechanism: None,
            apparmor_disabled: false,
        };
        let root = reader.file(source)?;
        reader.finish(root)
    }

    /// Reads one file, and returns the place of its root element.
    fn file(&mut self, source: &Source) -> Result<Place, Error> {
        let document = source.parse()?;
        let root = Element::new(document.root_element(), source);
        if root.name() != "busconfig" {
            return Err(root.error(format!("a bus's configuration is a <busconfig>, not <{}>", root.name())));
        }
        root.check_attributes(&[])?;
        self.files_read += 1;
        self.open.push(source.identity);
        root.children()?.try_for_each(|element| self.element(element))?;
        self.open.pop();
        Ok(root.place())
    }

    fn element(&mut self, element: Element) -> Result<(), Error> {
        match element.name() {
            "policy" => return self.policy.read(element),
            "include" => return self.include(element),
            "apparmor" => return self.apparmor(element),
            "limit" => {
                let (limit, value) = Limit::read(element)?;
                self.config.limits.insert(limit, value);
                return Ok(());
            }
            "includedir" => self.include_directory(element)?,
            "selinux" => self.selinux(element)?,
            "listen" => {
                self.config.listen.push(element.text()?.parse().map_err(|fault| element.error(fault))?)
            }
            "auth" if element.text()? == "EXTERNAL" => self.external = true,
            "auth" => _ = self.other_mechanism.get_or_insert_with(|| element.place()),
            "user" => {
                return Err(element.error(
                    "busd cannot change its user, and will not ignore <user>; \
                     remove it and start busd as that user",
                ));
            }
            // These two matter only to started services and to a bus that forks.
            "type" => _ = element.text()?,
            "keep_umask" => element.check_empty()?,
            _ => self.unsupported(element)?,
        }
        element.check_attributes(&[])
    }

    /// An element that asks for a feature whose absence confines nobody less.
    fn unsupported(&mut self, element: Element) -> Result<(), Error> {
        const NO_ACTIVATION: &str = "busd does not start services";
        let (has_text, reason) = match element.name() {
            "servicedir" | "servicehelper" => (true, NO_ACTIVATION),
            "standard_session_servicedirs" | "standard_system_servicedirs" => (false, NO_ACTIVATION),
            "pidfile" => (true, "busd writes no pid file"),
            "fork" => (false, "busd stays in the foreground"),
            "syslog" => (false, "busd logs to standard error"),
            "allow_anonymous" => (false, "every client must authenticate"),
            _ => return Err(element.misplaced()),
        };
        if has_text {
            element.text()?;
        } else {
            element.check_empty()?;
        }
        if self.warned.insert(reason) {
            self.warn(&element.place(), &format!("<{}> has no effect: {reason}", element.name()));
        }
        Ok(())
    }

    fn include(&mut self, element: Element) -> Result<(), Error> {
        element.check_attributes(&["ignore_missing", "if_selinux_enabled", "selinux_root_relative"])?;
        let flag = |name| Ok::<_, Error>(element.choice(name, &["yes", "no"])? == Some("yes"));
        let (ignore_missing, if_selinux) = (flag("ignore_missing")?, flag("if_selinux_enabled")?);
        let (in_selinux_root, mut path) = (flag("selinux_root_relative")?, element.path()?);
        if if_selinux && !self.host.has_selinux() {
            return Ok(());
        }
        if in_selinux_root {
            let fault = |cause| element.error(format!("cannot read /etc/selinux/config: {cause}"));
            path = self.host.selinux_root().map_err(fault)?.join(element.text()?);
        }
        let source = Source::read(&path);
        self.descend(element, &path, if ignore_missing { files::optional(source) } else { source.map(Some) })
    }

    /// dbus-daemon skips a broken file here. Its author may have meant it to deny something, so we do not.
    fn include_directory(&mut self, element: Element) -> Result<(), Error> {
        let directory = element.path()?;
        let paths = files::list(&directory)
            .map_err(|cause| element.error(format!("cannot list {directory:?}: {cause}")))?;
        paths.iter().try_for_each(|path| self.descend(element, path, files::read_entry(path)))
    }

    fn descend(
        &mut self,
        from: Element,
        path: &Path,
        source: io::Result<Option<Source>>,
    ) -> Result<(), Error> {
        let cause = match source {
            Ok(None) => return Ok(()),
            Err(cause) => cause.to_string(),
            Ok(Some(source)) if self.open.contains(&source.identity) => "it would include itself".to_owned(),
            Ok(_) if self.open.len() >= MAX_DEPTH => format!("includes nest more than {MAX_DEPTH} deep"),
            Ok(_) if self.files_read >= MAX_FILES => format!("more than {MAX_FILES} files are included"),
            Ok(Some(source)) => return self.file(&source).map(drop),
        };
        Err(from.error(format!("cannot include {path:?}: {cause}")))
    }

    fn apparmor(&mut self, element: Element) -> Result<(), Error> {
        element.check_attributes(&["mode"])?;
        element.check_empty()?;
        let mode = element.choice("mode", &["required", "enabled", "disabled"])?;
        self.apparmor_disabled = mode == Some("disabled");
        if mode == Some("required") || (!self.apparmor_disabled && self.host.has_apparmor()) {
            return Err(element.error(
                "busd cannot enforce AppArmor rules; set mode=\"disabled\", or use dbus-daemon for this bus",
            ));
        }
        Ok(())
    }

    fn selinux(&self, element: Element) -> Result<(), Error> {
        for association in element.children()? {
            if association.name() != "associate" {
                return Err(association.misplaced());
            }
            association.check_attributes(&["own", "context"])?;
            association.check_empty()?;
            if self.host.has_selinux() {
                return Err(association.error(
                    "busd cannot enforce SELinux rules; remove <associate>, or use dbus-daemon for this bus",
                ));
            }
        }
        Ok(())
    }

    fn warn(&mut self, place: &Place, text: &str) {
        self.config.warnings.push(format!("{place}: {text}"));
    }

    /// Judges what only the whole configuration shows.
    fn finish(mut self, root: Place) -> Result<Config, Error> {
        if let Some(place) = self.other_mechanism.take() {
            if !self.external {
                return Err(place.error("busd authenticates only with EXTERNAL; add <auth>EXTERNAL</auth>"));
            }
            self.warn(&place, "this <auth> has no effect: busd authenticates only with EXTERNAL");
        }
        if let Some((action, rule)) = self.policy.gap() {
            return Err(root.error(format!(
                "the policy does not let everybody {action}, and busd enforces no policy; \
                 end it with <policy context=\"mandatory\">{rule}</policy>, or use dbus-daemon for this bus"
            )));
        }
        if self.policy.names_users && !self.policy.any_user {
            self.warn(
                &root,
                "<allow> for one user or group has no effect: only the bus's own user may connect",
            );
        }
        let unapplied: Vec<_> =
            self.config.limits.keys().filter(|limit| !limit.is_applied()).map(|limit| limit.name()).collect();
        if !unapplied.is_empty() {
            self.warn(&root, &format!("these limits have no effect: {}", unapplied.join(", ")));
        }
        // dbus-daemon consults these modules unasked. To refuse would rule out even a private bus here.
        if self.host.has_selinux() {
            self.warn(&root, "SELinux is enabled, but its D-Bus rules do not apply on this bus");
        }
        if self.host.has_apparmor() && !self.apparmor_disabled {
            self.warn(&root, "AppArmor is enabled, but its D-Bus rules do not apply on this bus");
        }
        let (any_user, unrequested_replies) = (self.policy.any_user, self.policy.unrequested_replies());
        Ok(Config { any_user, unrequested_replies, ..self.config })
    }
}
