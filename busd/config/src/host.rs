//! What a configuration's meaning depends on outside its files: the machine's security modules, its
//! accounts and its standard directories.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

use crate::account::{self, Account, LookUp};

/// The `mode` of `<apparmor>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AppArmorMode {
    Disabled,
    Enabled,
    Required,
}

/// Why dbus-daemon would confine clients by more than the policy. It displays as a clause that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mediation {
    SeLinux,
    AppArmor,
    /// The configuration requires AppArmor, and the kernel lacks it: dbus-daemon would not start.
    AppArmorMissing,
}

impl Display for Mediation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::SeLinux => "SELinux is enabled",
            Self::AppArmor => "the kernel's AppArmor mediates D-Bus, and no <apparmor> disables it",
            Self::AppArmorMissing => "<apparmor> requires mediation, which this kernel does not offer",
        })
    }
}

pub(crate) struct Host {
    pub root: PathBuf,
    pub environment: HashMap<OsString, OsString>,
    pub look_up: LookUp,
}

impl Host {
    pub fn this() -> Self {
        Self { root: "/".into(), environment: env::vars_os().collect(), look_up: account::look_up }
    }

    pub fn mediation(&self, mode: Option<AppArmorMode>) -> Option<Mediation> {
        match mode {
            _ if self.has_selinux() => Some(Mediation::SeLinux),
            Some(AppArmorMode::Disabled) => None,
            _ if self.has_apparmor() => Some(Mediation::AppArmor),
            Some(AppArmorMode::Required) => Some(Mediation::AppArmorMissing),
            _ => None,
        }
    }

    /// As libselinux decides. Container managers mount its file system read-only to say "disabled".
    pub fn has_selinux(&self) -> bool {
        let mount = statvfs(self.root.join("sys/fs/selinux/enforce"));
        mount.is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::RDONLY))
            && self.root.join("etc/selinux/config").exists()
    }

    /// The directory of the SELinux policy in use.
    pub fn selinux_root(&self) -> io::Result<PathBuf> {
        let directory = self.root.join("etc/selinux");
        let settings =
            crate::files::optional(fs::read_to_string(directory.join("config")))?.unwrap_or_default();
        let name = settings.lines().rev().find_map(|line| line.trim().strip_prefix("SELINUXTYPE="));
        Ok(directory.join(name.unwrap_or("targeted").trim()))
    }

    /// Whether AppArmor has rules for D-Bus. A container may see this file and not be allowed to open it;
    /// dbus-daemon then does not mediate.
    fn has_apparmor(&self) -> bool {
        File::open(self.root.join("sys/kernel/security/apparmor/features/dbus/mask")).is_ok()
    }

    /// The system bus's service directories, the strongest first.
    pub fn system_service_dirs(&self) -> [PathBuf; 5] {
        ["etc", "run", "usr/local/share", "usr/share", "lib"]
            .map(|base| self.root.join(base).join("dbus-1/system-services"))
    }

    /// A session bus's service directories, the strongest first, but for the transient one.
    pub fn session_service_dirs(&self) -> Vec<PathBuf> {
        let own = || Some(Account::find(&geteuid().as_raw().to_string()).ok()?.home.join(".local/share"));
        let mut bases = Vec::from_iter(self.variable("XDG_DATA_HOME").map(PathBuf::from).or_else(own));
        match self.variable("XDG_DATA_DIRS") {
            Some(list) => bases.extend(env::split_paths(list)),
            None => bases.push(self.root.join("usr/local/share")),
        }
        bases.push(self.root.join("usr/share"));
        bases.retain(|base| !base.as_os_str().is_empty());
        bases.iter().map(|base| base.join("dbus-1/services")).collect()
    }

    /// Creates the directory for a session's transient services. After `su`, the variable may name another
    /// user's directory, whose services must not run as this one.
    pub fn transient_service_dir(&self) -> Result<Option<PathBuf>, String> {
        let Some(runtime) = self.variable("XDG_RUNTIME_DIR") else { return Ok(None) };
        let mut path = PathBuf::from(runtime);
        check_private(&path).map_err(|cause| format!("{path:?}: {cause}"))?;
        for name in ["dbus-1", "services"] {
            path.push(name);
            let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
            created.and_then(|()| check_private(&path)).map_err(|cause| format!("{path:?}: {cause}"))?;
        }
        Ok(Some(path))
    }

    fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.get(OsStr::new(name))
    }
}

fn check_private(directory: &Path) -> io::Result<()> {
    let metadata = fs::metadata(directory)?;
    if metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user owns it or can write to it"));
    }
    Ok(())
}
