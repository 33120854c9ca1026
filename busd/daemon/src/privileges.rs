//! Becoming the configured user and giving up capabilities, for good.
//!
//! Capabilities belong to a thread, so this comes before any other starts. All look-ups come before it.

use anyhow::{Context, Result, ensure};
use nix::unistd::{self, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};
use std::ffi::CString;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, io};

/// Users below this are system accounts.
pub const FIRST_REGULAR_UID: u32 = 1000;

/// An account, with all that the bus ever needs to know of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub ids: Ids,
}

impl Account {
    /// Looks up a name or a number. It may block on NSS.
    pub fn named(user: &str) -> io::Result<Self> {
        let busway_config::Account { name, uid, gid, home } = busway_config::Account::find(user)?;
        let groups = unistd::getgrouplist(&CString::new(name.as_str())?, Gid::from_raw(gid))?;
        Ok(Self { name, home, ids: Ids { uid, gid, groups: groups.into_iter().map(Gid::as_raw).collect() } })
    }

    pub fn assume(&self) -> io::Result<()> {
        self.ids.assume()
    }
}

/// Who a process is. As text, for the helper's command line: `UID:GID:GROUP:...`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Ids {
    /// Makes these the real, effective and saved ids of the process, and checks that they are. It looks nothing up.
    fn assume(&self) -> io::Result<()> {
        let verify = |holds| if holds { Ok(()) } else { Err(io::Error::other("a former id remains")) };
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let may_set_groups = thread::capabilities(None)?.effective.contains(CapabilitySet::SETGID);
        // Whoever started us as this very user has chosen the groups.
        if may_set_groups || unistd::geteuid() != uid {
            let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
            unistd::setgroups(&groups)?;
            unistd::setresgid(gid, gid, gid)?;
            let now = unistd::getresgid()?;
            verify([now.real, now.effective, now.saved] == [gid; 3])?;
            verify(unistd::getgroups()?.iter().all(|one| groups.contains(one)))?;
        }
        unistd::setresuid(uid, uid, uid)?;
        let now = unistd::getresuid()?;
        verify([now.real, now.effective, now.saved] == [uid; 3])
    }
}

impl fmt::Display for Ids {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.uid, self.gid)?;
        self.groups.iter().try_for_each(|group| write!(out, ":{group}"))
    }
}

impl FromStr for Ids {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let mut numbers = text.split(':');
        let mut next = || numbers.next().unwrap_or_default().parse();
        Ok(Self { uid: next()?, gid: next()?, groups: numbers.map(str::parse).collect::<Result<_, _>>()? })
    }
}

/// A process that began as root also gets no_new_privs, which its later children inherit. Any other user's bus may
/// still need dbus-daemon's setuid helper, and its services may need sudo.
pub fn drop_all(user: Option<&Ids>) -> Result<()> {
    drop_all_but(CapabilitySet::empty(), user)
}

/// What is `kept` stays in the bounding set, so that the process can [`pass_on`] that much.
pub fn drop_all_but(kept: CapabilitySet, user: Option<&Ids>) -> Result<()> {
    let held = thread::capabilities(None).context("cannot read this process's capabilities")?;
    let ids = unistd::getresuid()?;
    let was_root = [ids.real, ids.effective, ids.saved].into_iter().any(Uid::is_root);
    if was_root && held.effective.contains(CapabilitySet::SETPCAP) {
        // It fails at the first number that this kernel does not know.
        let _ = each_capability()
            .filter(|&one| !kept.contains(one))
            .try_for_each(thread::remove_capability_from_bounding_set);
    }
    if let Some(user) = user {
        if !kept.is_empty() {
            thread::set_keep_capabilities(true).context("cannot keep capabilities over a change of user")?;
        }
        user.assume().with_context(|| {
            format!("cannot become uid {}, as <user> asks; start the bus as root or as that user", user.uid)
        })?;
    }
    if was_root && !held.permitted.is_empty() {
        // Otherwise root would get them all back by executing anything.
        thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
    }
    let none = CapabilitySet::empty();
    if !(held.permitted | held.inheritable).is_empty() {
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: none },
        )
        .context("cannot drop this process's capabilities")?;
    }
    let left = thread::capabilities(None)?;
    ensure!(
        left.effective | left.permitted | left.inheritable == kept,
        "capabilities remain after dropping them"
    );
    Ok(())
}

/// Gives these capabilities, which this process holds, to the program that it executes next.
pub fn pass_on(kept: CapabilitySet) -> io::Result<()> {
    thread::set_capabilities(None, CapabilitySets { inheritable: kept, ..thread::capabilities(None)? })?;
    Ok(kept.iter().try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))?)
}

/// Keeps what was granted for loading the programs from passing to dbus-daemon, which would hold on to it.
pub fn withhold_ambient() {
    for capability in each_capability().filter(|&one| one != CapabilitySet::AUDIT_WRITE) {
        // It fails only for a number that this kernel does not know.
        let _ = thread::configure_capability_in_ambient_set(capability, false);
    }
}

fn each_capability() -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_the_helper_s_command_line() {
        for groups in [vec![], vec![2, 30]] {
            let ids = Ids { uid: 1, gid: 2, groups };
            assert_eq!(ids.to_string().parse(), Ok(ids));
        }
        assert!("1".parse::<Ids>().is_err());
    }
}
