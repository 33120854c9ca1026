//! Telling the service manager how the bus is doing. Without one, nothing happens.
//!
//! The manager's address leaves the environment at the start, so no child can speak for the bus.

use crate::sys;
use sd_notify::NotifyState;
use std::ffi::OsString;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::OnceLock;
use std::{env, io};

const VARIABLE: &str = "NOTIFY_SOCKET";

/// The socket is made ahead, for a bus that has run out of descriptors.
static MANAGER: OnceLock<(UnixDatagram, SocketAddr)> = OnceLock::new();

/// Takes the manager's address out of the environment, and returns it. Only the start-up may call this.
pub fn claim() -> io::Result<Option<OsString>> {
    let name = env::var_os(VARIABLE);
    sys::process::set_variable(VARIABLE, None);
    resume(name.clone()).map(|()| name)
}

/// Uses the address that an earlier program of this process has claimed.
pub fn resume(name: Option<OsString>) -> io::Result<()> {
    let Some(name) = name else { return Ok(()) };
    let address = match name.as_bytes() {
        [] => return Ok(()),
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(name),
    };
    let _ = MANAGER.set((UnixDatagram::unbound()?, address?));
    Ok(())
}

/// Reloads are not announced: any client can ask for one, and the manager's socket blocks when it is full.
pub fn ready() {
    send(&NotifyState::Ready);
}

pub fn stopping() {
    send(&NotifyState::Stopping);
}

fn send(state: &NotifyState<'_>) {
    let Some((socket, manager)) = MANAGER.get() else { return };
    let text = format!("{state}\n");
    if let Err(error) = socket.send_to_addr(text.as_bytes(), manager) {
        tracing::warn!("cannot tell the service manager {state}: {error}");
    }
}
