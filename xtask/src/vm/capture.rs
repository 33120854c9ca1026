//! The system bus's traffic while the boot test's Debian starts, for `cargo xtask bench boot`.
//!
//! The guest runs dbus-daemon and nothing of Busway, so the capture favours no bus and outlasts our changes.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::boot;
use super::guest::{self, Guest};
use super::kernel::{Kernel, Series};
use crate::packages;
use crate::signals::Signals;

const TIMEOUT: Duration = Duration::from_secs(600);

/// Says what this machine lacks to boot the guest.
pub fn check() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest needs an x86-64 machine");
    packages::check(super::PACKAGES)?;
    packages::check(boot::PACKAGES)
}

/// Boots the guest, whose output is a pcap file.
pub fn print() -> Result<()> {
    check()?;
    let guest = Guest {
        kernel: Kernel::fetch(Series::V6_12)?,
        parameters: "systemd.show_status=error".to_owned(),
        init: include_str!("capture/init.sh"),
        job: include_str!("capture/job.sh").to_owned(),
        files: boot::debian()?,
    };
    guest::run(&guest, TIMEOUT, &mut Signals::catch()?).map(drop)
}
