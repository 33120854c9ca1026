//! A private dbus-broker, for the tests of tools that must work on any bus.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use rustix::thread::CapabilitySet;

use crate::{Bus, Process, Setup, Target, eventually, require, tool};

/// Its launcher wants to inherit the listener, and to find a journal, which it gets in a /run of its own.
/// It runs /usr/bin/dbus-broker, so a package that is only unpacked is laid over that, in the same namespace.
const LAUNCH: &str = r#"
    [ "${0%/*}" -ef /usr/bin ] || mount -t overlay -o "lowerdir=${0%/*}:/usr/bin" broker /usr/bin
    mount -t tmpfs run /run
    mkdir -p /run/systemd/journal
    ln -s "$PWD/journal" /run/systemd/journal/socket
    exec systemd-socket-activate -l "$PWD/bus" -E "XDG_RUNTIME_DIR=$PWD" -E "DBUS_SESSION_BUS_ADDRESS=$2" \
        "$0" --scope user --config-file "$1""#;

impl Bus {
    /// Starts dbus-broker, or skips the test. Its target is [`Target::Reference`], its process is the launcher,
    /// and the launcher is one of its peers.
    pub fn broker() -> Self {
        require(CapabilitySet::SYS_ADMIN, "a private /run");
        let setup = Setup::new(Target::Reference);
        let address = setup.listen[0].clone();
        let journal = UnixDatagram::bind(setup.dir().join("journal")).unwrap();
        std::thread::spawn(move || while journal.recv(&mut [0]).is_ok() {});
        let mut command = Command::new(tool("unshare"));
        command.args(["--mount", "sh", "-ec", LAUNCH]).arg(tool("dbus-broker-launch"));
        let mut broker = Process::spawn(command.arg(setup.file()).arg(&address).current_dir(setup.dir()));
        eventually("dbus-broker listens", || {
            assert!(broker.is_running(), "{}", broker.log());
            UnixStream::connect(setup.dir().join("bus")).is_ok()
        });
        // As the other buses leave it: whether another user may connect is up to the policy.
        fs::set_permissions(setup.dir().join("bus"), fs::Permissions::from_mode(0o777)).expect("chmod");
        Self::around(setup, broker, address)
    }
}
