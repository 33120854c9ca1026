//! Loading the programs, within a bounded time, and opening the sockets that hand out lanes.

use crate::helper::{Helper, Views};
use crate::listen::Listener;
use crate::options::Accel;
use crate::privileges::Ids;
use crate::sys;
use anyhow::{Context, Result, ensure};
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Duration;

/// How long a boot waits for the programs, unless told otherwise. Clients of an inherited inline socket wait longer.
const PATIENCE: Duration = Duration::from_secs(10);
/// Whoever requires them has no use for a bus without, and may be running an emulated machine.
const REQUIRED_PATIENCE: Duration = Duration::from_secs(300);

/// Why the administrator wants no programs loaded.
pub fn veto(accel: Accel) -> Option<&'static str> {
    if accel == Accel::Off {
        return Some("it was started with --accel=off");
    }
    (parameter(&command_line(), "busway.accel=") == Some("off"))
        .then_some("the kernel's command line has busway.accel=off")
}

fn command_line() -> String {
    String::from_utf8_lossy(&std::fs::read("/proc/cmdline").unwrap_or_default()).into_owned()
}

/// The value of the last word that begins with `prefix`.
fn parameter<'a>(command_line: &'a str, prefix: &str) -> Option<&'a str> {
    command_line.split_ascii_whitespace().rev().find_map(|word| word.strip_prefix(prefix))
}

fn patience(accel: Accel, command_line: &str) -> Result<Duration> {
    let Some(text) = parameter(command_line, "busway.load_timeout=") else {
        return Ok(if accel == Accel::Require { REQUIRED_PATIENCE } else { PATIENCE });
    };
    let seconds: NonZeroU16 = text
        .parse()
        .with_context(|| format!("the kernel's busway.load_timeout={text:?} is not a number of seconds"))?;
    Ok(Duration::from_secs(seconds.get().into()))
}

/// Returns the listeners that it adds beside those of `plain` that have none in `inherited`.
pub fn accelerate(
    accel: Accel,
    (user, installed): (Option<&Ids>, &Path),
    plain: &[Listener],
    inherited: &[Listener],
) -> Result<(Views, Helper, Vec<Listener>)> {
    let has_tcp = plain.iter().any(|one| sys::is_unix(one).is_ok_and(|is_unix| !is_unix));
    let (helper, views) = Helper::start(user, has_tcp, installed, patience(accel, &command_line())?)?;
    let added = alone(plain, inherited)
        .filter_map(|one| one.bind_inline().transpose())
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        !(added.is_empty() && inherited.is_empty()) || views.framer.is_some(),
        "it listens only at abstract and TCP addresses, which have no lane; add one with a path"
    );
    Ok((views, helper, added))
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
        let accel = |line| parameter(line, "busway.accel=");
        assert_eq!(accel("ro busway.accel=auto busway.accel=off quiet\n"), Some("off"));
        for line in ["", "busway.accel=off busway.accel=auto", "nobusway.accel=off", "busway.accel=offer"] {
            assert_ne!(accel(line), Some("off"), "{line}");
        }
    }

    #[test]
    fn a_slow_machine_can_wait_longer_for_the_programs() {
        assert_eq!(patience(Accel::Auto, "ro").unwrap(), PATIENCE);
        assert_eq!(patience(Accel::Auto, "busway.load_timeout=60").unwrap(), Duration::from_secs(60));
        let error = patience(Accel::Auto, "busway.load_timeout=0").unwrap_err();
        assert!(error.to_string().contains("busway.load_timeout"), "{error}");
    }
}
