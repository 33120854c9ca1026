//! Acting as another user, where this process may.

use rustix::process::{Gid, Uid};
use rustix::thread::{
    CapabilitySet, capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use crate::{on_a_thread, skip};

/// Skips the test unless this thread has the capabilities.
pub fn require(needed: CapabilitySet, purpose: &str) {
    let lacking = needed - capabilities(None).expect("capget").effective;
    if let Some((name, _)) = lacking.iter_names().next() {
        skip(format!("{purpose} needs CAP_{name}"));
    }
}

#[derive(Clone, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

impl User {
    /// An account of this machine. `daemon` and `bin` are nearly everywhere, and have the right to a lane.
    /// Skips the test if there is no such account, or no way to become it.
    pub fn named(name: &str) -> Self {
        require(CapabilitySet::SETUID | CapabilitySet::SETGID, "acting as another user");
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let user = accounts.lines().find_map(|line| {
            let mut ids = line.strip_prefix(name)?.strip_prefix(':')?.split(':').skip(1).map(str::parse);
            Some(Self { uid: ids.next()?.ok()?, gid: ids.next()?.ok()?, groups: Vec::new() })
        });
        user.unwrap_or_else(|| skip(format!("there is no user {name}")))
    }

    /// Runs `work` on a thread that is this user.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_a_thread(|| {
            let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
            let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
            set_thread_groups(&groups).expect("setgroups");
            set_thread_res_gid(gid, gid, gid).expect("setresgid");
            set_thread_res_uid(uid, uid, uid).expect("setresuid");
            work()
        })
    }
}
