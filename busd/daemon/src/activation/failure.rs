//! Why a service did not start, as the error for those who wait for it.

use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    /// The D-Bus error's name.
    pub name: String,
    pub text: String,
}

impl Failure {
    /// `error` is the end of a standard error's name.
    pub(super) fn new(error: &str, text: impl Display) -> Self {
        Self { name: format!("org.freedesktop.DBus.Error.{error}"), text: text.to_string() }
    }

    pub(super) fn exec(service: &str, why: impl Display) -> Self {
        Self::new("Spawn.ExecFailed", format_args!("Failed to execute program {service}: {why}"))
    }

    /// The status 0 is no failure: the program may have forked, and its child may yet take the name.
    pub(super) fn check(service: &str, status: ExitStatus) -> Result<(), Self> {
        match status.code() {
            Some(0) => Ok(()),
            Some(code) => Err(Self::new(
                "Spawn.ChildExited",
                format_args!("Process {service} exited with status {code}"),
            )),
            None => Err(Self::new(
                "Spawn.ChildSignaled",
                format_args!("Process {service} received signal {}", status.signal().unwrap_or_default()),
            )),
        }
    }

    /// dbus-daemon's helper tells its own troubles by its status.
    pub(super) fn check_service_helper(service: &str, status: ExitStatus) -> Result<(), Self> {
        let (error, why) = match status.code() {
            Some(2) => ("NoMemory", "it ran out of memory"),
            Some(3) => ("Spawn.ConfigInvalid", "it cannot use the system bus's configuration"),
            Some(4) => ("Spawn.FailedToSetup", "it cannot become the service's user"),
            Some(5) => ("Spawn.ServiceNotValid", "that is not a valid bus name"),
            Some(6) => ("Spawn.ServiceNotFound", "it found no service file of that name"),
            Some(7) => ("Spawn.PermissionsInvalid", "it is not setuid root, or does not serve this user"),
            Some(8) => ("Spawn.PermissionsInvalid", "the service file lacks Name, Exec or User"),
            Some(9) => ("Spawn.ExecFailed", "it cannot execute the program"),
            Some(10) => ("InvalidArgs", "it cannot parse the command line"),
            Some(11) => ("Spawn.ChildSignaled", "the program received a signal"),
            _ => return Self::check(service, status),
        };
        Err(Self::new(error, format_args!("The service helper did not start {service}: {why}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_end_but_the_status_0_is_a_failure() {
        let end = |raw| Failure::check("a.b", ExitStatus::from_raw(raw));
        assert_eq!(end(0), Ok(()));
        assert_eq!(end(9 << 8), Err(Failure::new("Spawn.ChildExited", "Process a.b exited with status 9")));
        assert_eq!(end(9), Err(Failure::new("Spawn.ChildSignaled", "Process a.b received signal 9")));
    }

    #[test]
    fn the_service_helper_has_statuses_of_its_own() {
        let end = |code: i32| Failure::check_service_helper("a.b", ExitStatus::from_raw(code << 8));
        assert_eq!(end(0), Ok(()));
        assert!(end(1).unwrap_err().name.ends_with("ChildExited"));
        assert!(end(9).unwrap_err().name.ends_with("ExecFailed"));
    }
}
