//! Asks a bus for a lane.
//!
//! It uses a socket of its own, so whatever goes wrong, the caller can still connect the ordinary way. It says
//! nothing to a listener that it does not trust, and waits for none beyond a deadline.

use core::ffi::c_int;

use busway_shared::wire::{ACKNOWLEDGEMENT, GREETING, SUFFIX};

use super::connection::Connection;
use super::sys::{self, Address, Credentials, Errno, Fd, Piece, Result, Rights};

/// How long the bus has to answer, in milliseconds.
const DEADLINE: u64 = 2000;

/// The same where PID 1 listens on the bus's behalf: the bus may have yet to start, and to load its programs.
const ACTIVATION_DEADLINE: u64 = 15_000;

/// What the kernel reports for any user that this user namespace does not map.
const OVERFLOW_UID: libc::uid_t = 65534;

/// The listener that an accelerated bus keeps beside its socket.
pub struct Listener {
    bus: Address,
    inline: Address,
}

impl Listener {
    /// Looks beside the socket at `path`. If nothing is there, that costs one failed system call.
    pub fn find(path: &[u8]) -> Option<Self> {
        // The router runs only on such machines.
        if !cfg!(all(target_pointer_width = "64", target_endian = "little")) {
            return None;
        }
        let listener = Self { bus: Address::new(path, b"")?, inline: Address::new(path, SUFFIX.as_bytes())? };
        sys::owner(listener.inline.path()).is_ok().then_some(listener)
    }

    /// The address that a connection's peer would have, had the client connected the ordinary way.
    pub fn ordinary_address(connection: &Connection) -> Result<Address> {
        let peer = Address::peer(connection.unix().raw())?;
        let path = peer.path().to_bytes().strip_suffix(SUFFIX.as_bytes());
        Ok(path.and_then(|path| Address::new(path, b"")).unwrap_or(peer))
    }

    /// Returns a new connection and its lane socket, or nothing if the listener is not the bus's, refuses or is
    /// too slow. An error means that this process ran out of descriptors or memory.
    pub fn hand_over(&self) -> Result<Option<(Connection, Fd)>> {
        let Some(request) = self.request()? else { return Ok(None) };
        Ok(request.await_lane().map(|lane| (request.connection, lane)))
    }

    /// The first half of [`hand_over`](Self::hand_over), which does not wait.
    pub fn request(&self) -> Result<Option<Request>> {
        let Some(unix) = self.inline.connect()? else { return Ok(None) };
        let Ok([process, user, _]) = sys::option::<Credentials>(unix.raw(), libc::SO_PEERCRED) else {
            return Ok(None);
        };
        if !self.is_trusted(user) || !say(&unix, &GREETING) {
            return Ok(None);
        }
        // Made while the bus prepares its answer.
        let connection = Connection::new(unix)?;
        Ok(Some(Request { connection, patience: patience(process, sys::process_id) }))
    }

    /// Anyone can listen beside a socket in /tmp.
    fn is_trusted(&self, user: libc::uid_t) -> bool {
        sys::owner(self.bus.path()).is_ok_and(|owner| {
            user == 0 || (user == owner && (user != OVERFLOW_UID || all_users_are_mapped()))
        })
    }
}

/// A greeting that the bus has yet to answer.
pub struct Request {
    /// Of use only once [`answer`](Self::answer) has given its lane socket.
    pub connection: Connection,
    /// How long the answer is worth waiting for, in milliseconds.
    pub patience: u64,
}

impl Request {
    /// Takes and acknowledges the lane socket. Fails with `EAGAIN` until the unix socket is readable, and with
    /// anything else if there will be no lane.
    pub fn answer(&self) -> Result<Fd> {
        let unix = self.connection.unix();
        let (mut answer, mut rights) = ([0; GREETING.len()], Rights::empty());
        sys::receive_with(unix.raw(), &mut answer, rights.room(), libc::MSG_CMSG_CLOEXEC)?;
        let lane = rights.take().last().filter(|_| answer == GREETING && say(unix, &[ACKNOWLEDGEMENT]));
        lane.ok_or(Errno(libc::ECONNREFUSED))
    }

    fn await_lane(&self) -> Option<Fd> {
        let deadline = sys::now() + self.patience;
        loop {
            let left = c_int::try_from(deadline.checked_sub(sys::now())?).ok()?;
            match sys::poll(self.connection.unix().raw(), libc::POLLIN, left).and_then(|()| self.answer()) {
                Err(Errno::AGAIN | Errno::INTERRUPTED) => {}
                result => return result.ok(),
            }
        }
    }
}

/// PID 1 itself never waits for an activation, which only it could carry out.
fn patience(listener: u32, this_process: impl FnOnce() -> libc::pid_t) -> u64 {
    if listener == 1 && this_process() != 1 { ACTIVATION_DEADLINE } else { DEADLINE }
}

fn all_users_are_mapped() -> bool {
    let mut map = [0; 64];
    let len = sys::read_file(c"/proc/self/uid_map", &mut map).unwrap_or(0);
    map.get(..len).is_some_and(|map| map.ends_with(b" 4294967295\n"))
}

fn say(unix: &Fd, bytes: &[u8]) -> bool {
    sys::send(unix.raw(), &[Piece::new(bytes)], &[]) == Ok(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bus_that_init_has_to_start_is_given_long_and_never_by_init() {
        assert_eq!(patience(1, || 300), ACTIVATION_DEADLINE);
        assert_eq!(patience(1, || 1), DEADLINE);
        assert_eq!(patience(200, || 300), DEADLINE);
    }
}
