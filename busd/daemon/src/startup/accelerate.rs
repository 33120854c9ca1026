//! Loading the programs, within a bounded time, and opening the sockets that hand out lanes.

use crate::helper::Helper;
use crate::listen::Listener;
use crate::options::Accel;
use crate::privileges::Ids;
use anyhow::{Context, Result, ensure};
use busway_loader::Kernel;
use std::time::Duration;

/// The longest that a boot waits for the programs. Clients of an inherited inline socket wait longer.
const PATIENCE: Duration = Duration::from_secs(10);
/// Whoever requires them has no use for a bus without, and may be running an emulated machine.
const REQUIRED_PATIENCE: Duration = Duration::from_secs(300);

/// Why the administrator wants no programs loaded.
pub fn veto(accel: Accel) -> Option<&'static str> {
    if accel == Accel::Off {
        return Some("it was started with --accel=off");
    }
    let command_line = std::fs::read("/proc/cmdline").unwrap_or_default();
    is_turned_off(&String::from_utf8_lossy(&command_line))
        .then_some("the kernel's command line has busway.accel=off")
}

fn is_turned_off(command_line: &str) -> bool {
    let last =
        command_line.split_ascii_whitespace().rev().find_map(|word| word.strip_prefix("busway.accel="));
    last == Some("off")
}

/// Returns the listeners that it adds beside those of `plain` that have none in `inherited`.
pub fn accelerate(
    accel: Accel,
    user: Option<&Ids>,
    plain: &[Listener],
    inherited: &[Listener],
) -> Result<(Kernel, Helper, Vec<Listener>)> {
    let (helper, handles) =
        Helper::start(user, if accel == Accel::Require { REQUIRED_PATIENCE } else { PATIENCE })?;
    let kernel = Kernel::open(handles).context("cannot open the maps that the helper made")?;
    let added = alone(plain, inherited)
        .filter_map(|one| one.bind_inline().transpose())
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        !(added.is_empty() && inherited.is_empty()),
        "it listens only at abstract and TCP addresses, which have no lane; add one with a path"
    );
    Ok((kernel, helper, added))
}

/// Those of `plain` beside which the service manager keeps no inline socket.
pub fn alone<'a>(plain: &'a [Listener], inherited: &'a [Listener]) -> impl Iterator<Item = &'a Listener> {
    plain.iter().filter(|one| !inherited.iter().any(|inline| one.is_beside(inline)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_of_the_kernel_s_command_line_decides() {
        assert!(is_turned_off("ro busway.accel=auto busway.accel=off quiet\n"));
        for line in ["", "busway.accel=off busway.accel=auto", "nobusway.accel=off", "busway.accel=offer"] {
            assert!(!is_turned_off(line), "{line}");
        }
    }
}
