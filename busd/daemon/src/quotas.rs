//! From the `[quota]` tables to every user's quota. The defaults follow the machine and the `<limit>`s, so that
//! raising one of those is not in vain.

use crate::descriptors::Budget;
use crate::options::OwnFile;
use anyhow::{Context, Result};
use busway_config::Own;
use busway_core::{Limits, Quota, Quotas, Resource};
use serde::{Deserialize, Serialize};

/// What Busway's own file sets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Configured {
    file: OwnFile,
    quotas: Quotas,
    /// The pools of the file, and those of the command line.
    pools: Vec<String>,
    flagged_pools: Vec<String>,
}

/// The machine's memory, in bytes.
pub fn memory() -> u64 {
    let machine = rustix::system::sysinfo();
    #[allow(clippy::useless_conversion, reason = "it has 32 bits on some machines")]
    (u64::from(machine.totalram) * u64::from(machine.mem_unit))
}

impl Configured {
    /// `own` is what `file` holds. This may block on NSS.
    pub fn new(
        file: OwnFile,
        own: &Own,
        flagged_pools: Vec<String>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let quotas = own.quota.resolve(warnings).context("cannot use the quotas")?;
        Ok(Self { file, quotas, pools: own.pools.clone(), flagged_pools })
    }

    pub fn pools(&self) -> impl Iterator<Item = &str> {
        self.pools.iter().chain(&self.flagged_pools).map(String::as_str)
    }

    /// Reads the file again. If that fails, these quotas and pools stay, and the rest of a reload goes on.
    pub fn reread(self, warnings: &mut Vec<String>) -> Self {
        let own = self.file.load().map_err(anyhow::Error::from);
        let new =
            own.and_then(|own| Self::new(self.file.clone(), &own, self.flagged_pools.clone(), warnings));
        new.unwrap_or_else(|error| {
            warnings.push(format!("cannot reload the quotas and pools, so the old ones stay: {error:#}"));
            self
        })
    }

    /// Fills in the defaults.
    pub fn complete(&self, limits: &Limits, max_message: usize, budget: Budget) -> Quotas {
        let memory = usize::try_from(memory()).unwrap_or(usize::MAX);
        let count = |usual: usize, of_connection: usize| usual.max(of_connection.saturating_mul(4));
        let bytes = count(512 << 20, limits.max_outgoing_bytes).min(memory / 4);
        let mut trusted = Quota::default();
        for (resource, limit) in [
            (Resource::Bytes, bytes),
            (Resource::Descriptors, budget.of_user()),
            (Resource::UnfinishedBytes, bytes.max(2 * max_message)),
            (Resource::WindowBytes, memory / 16),
            (Resource::Rules, count(1 << 18, limits.max_match_rules_per_connection)),
            (Resource::Names, count(1 << 16, limits.max_names_per_connection)),
            (Resource::Calls, count(1 << 18, limits.max_replies_per_connection)),
        ] {
            trusted[resource] = Some(limit);
        }
        // No user's connections may take all the descriptors, but root and the bus's own user could end it anyway.
        let mut other = trusted;
        other[Resource::Connections] =
            Some(budget.connections_of_user()).filter(|&most| most < limits.max_connections_per_user);

        let privileged = [0, rustix::process::geteuid().as_raw()];
        let users = self.quotas.users.keys().chain(&privileged).map(|&uid| {
            let built_in = if privileged.contains(&uid) { &trusted } else { &other };
            (uid, self.quotas.of(Some(uid)).or(&self.quotas.default).or(built_in))
        });
        Quotas { default: self.quotas.default.or(&other), users: users.collect() }
    }
}
