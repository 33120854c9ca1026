//! Which security modules dbus-daemon would consult on this machine.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) struct Host {
    root: PathBuf,
}

impl Host {
    pub fn this() -> Self {
        Self::under(Path::new("/"))
    }

    pub fn under(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn has_selinux(&self) -> bool {
        self.root.join("sys/fs/selinux/enforce").exists() && self.root.join("etc/selinux/config").exists()
    }

    /// The directory of the SELinux policy in use.
    pub fn selinux_root(&self) -> io::Result<PathBuf> {
        let directory = self.root.join("etc/selinux");
        let settings = fs::read_to_string(directory.join("config"))?;
        let name = settings.lines().rev().find_map(|line| line.trim().strip_prefix("SELINUXTYPE="));
        Ok(directory.join(name.unwrap_or("targeted").trim()))
    }

    /// Whether AppArmor has rules for D-Bus. A container may see this file and not be allowed to open it;
    /// dbus-daemon then does not mediate.
    pub fn has_apparmor(&self) -> bool {
        File::open(self.root.join("sys/kernel/security/apparmor/features/dbus/mask")).is_ok()
    }
}
