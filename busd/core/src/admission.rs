//! The limits on connections: for the bus, a user, a process and a cgroup. Only peers that have said Hello count.
//!
//! Processes and cgroups are counted within their user, so that one user cannot use up another's.

use std::sync::Arc;

use crate::error::Error;
use crate::holdings::Census;
use crate::quota::{Quotas, Resource};
use crate::{Credentials, Limits};

#[derive(Default)]
pub(crate) struct Admissions {
    pub total: usize,
    pub by_user: Census<Option<u32>>,
    pub by_process: Census<(Option<u32>, u32)>,
    pub by_cgroup: Census<(Option<u32>, Arc<str>)>,
}

impl Admissions {
    /// Checks that every limit has room for a peer.
    pub fn check(
        &self,
        &Credentials { uid, pid, .. }: &Credentials,
        cgroup: Option<Arc<str>>,
        limits: &Limits,
        quotas: &Quotas,
    ) -> Result<(), Error> {
        if self.total >= limits.max_completed_connections {
            return Err(Error::TooManyPeers(limits.max_completed_connections));
        }
        let of_user = self.by_user.of(&uid);
        if let (Some(user), None) = (uid, quotas.of(uid)[Resource::Connections])
            && of_user >= limits.max_connections_per_user
        {
            return Err(Error::TooManyPeersOfUser(user, limits.max_connections_per_user));
        }
        quotas.room(uid, Resource::Connections, of_user + 1)?;
        let (process, cgroup) = (pid.map(|pid| (uid, pid)), cgroup.map(|cgroup| (uid, cgroup)));
        if let Some(process) = &process {
            quotas.room(uid, Resource::ConnectionsPerProcess, self.by_process.of(process) + 1)?;
        }
        if let Some(cgroup) = cgroup {
            quotas.room(uid, Resource::ConnectionsPerCgroup, self.by_cgroup.of(&cgroup) + 1)?;
        }
        Ok(())
    }

    pub fn admit(&mut self, &Credentials { uid, pid, .. }: &Credentials, cgroup: Option<Arc<str>>) {
        self.total += 1;
        self.by_user.add(uid);
        if let Some(pid) = pid {
            self.by_process.add((uid, pid));
        }
        if let Some(cgroup) = cgroup {
            self.by_cgroup.add((uid, cgroup));
        }
    }

    pub fn dismiss(&mut self, &Credentials { uid, pid, .. }: &Credentials, cgroup: Option<Arc<str>>) {
        self.total -= 1;
        self.by_user.remove(uid, 1);
        if let Some(pid) = pid {
            self.by_process.remove((uid, pid), 1);
        }
        if let Some(cgroup) = cgroup {
            self.by_cgroup.remove((uid, cgroup), 1);
        }
    }
}
