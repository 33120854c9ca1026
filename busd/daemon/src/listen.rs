//! The bus's listening sockets, and their files.
//!
//! Nothing but a socket is ever removed to make room, and a listener takes away only the file that it made.

mod systemd;
mod tcp;

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use busway_config::{Address, Listen, escape};
use busway_core::saved::{Fd, Keep, Kept};
use busway_shared::wire;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

/// The longest name that libdbus connects to. The kernel's bound, 107, leaves room for [`wire::SUFFIX`].
const MAX_NAME: usize = 99;
/// Open to all, as dbus-daemon's: the directory and authentication decide who gets in.
const MODE: u32 = 0o777;
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;

/// A socket that accepts clients.
#[derive(Debug)]
pub struct Listener {
    /// Listening, non-blocking and close-on-exec.
    pub socket: OwnedFd,
    name: Name,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Name {
    /// `made` identifies the file, unless it is the service manager's.
    File {
        path: PathBuf,
        made: Option<(u64, u64)>,
    },
    Abstract(Vec<u8>),
    /// The whole address.
    Tcp(String),
}

/// Its part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct SavedListener(Fd, Name);

impl Listener {
    pub fn save(&self, keep: &mut Keep) -> SavedListener {
        SavedListener(keep.fd(&self.socket), self.name.clone())
    }

    pub fn restore(SavedListener(socket, name): SavedListener, kept: &mut Kept) -> Result<Self> {
        Ok(Self { socket: kept.fd(socket)?, name })
    }

    /// Listens on the first alternative that works. `inherited` are the service manager's sockets.
    pub fn open(listen: &Listen, inherited: &mut Vec<OwnedFd>) -> Result<Vec<Self>> {
        let mut failures = Vec::new();
        for address in &listen.alternatives {
            match Self::bind(address, inherited) {
                Ok(listeners) => return Ok(listeners),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        bail!("{}", failures.join("; "))
    }

    /// Like dbus-daemon, it replaces a socket that is already at a path.
    fn bind(address: &Address, inherited: &mut Vec<OwnedFd>) -> Result<Vec<Self>> {
        let listener = match address {
            Address::Systemd => return systemd::adopt(inherited).context("cannot listen on systemd:"),
            Address::Tcp(address) => return tcp::bind(address),
            Address::Abstract(name) => Self::bind_abstract(name)
                .with_context(|| format!("cannot listen on unix:abstract={}", escape(name))),
            Address::Path(path) => Self::bind_path(path),
            Address::Dir(directory) => Self::bind_path(&directory.join(random_name()?)),
            Address::Runtime => Self::bind_path(&runtime_path(env::var_os("XDG_RUNTIME_DIR"))?),
        };
        Ok(vec![listener?])
    }

    fn bind_path(path: &Path) -> Result<Self> {
        // Clients have other working directories.
        let path = path::absolute(path).with_context(|| cannot_listen(path))?;
        let length = path.as_os_str().len();
        ensure!(
            length <= MAX_NAME,
            "{}: the path has {length} bytes; choose one of at most {MAX_NAME}",
            cannot_listen(&path)
        );
        Self::bind_file(&path).with_context(|| cannot_listen(&path))
    }

    /// The address that clients connect to, without a guid.
    pub fn address(&self) -> String {
        match &self.name {
            Name::File { path, .. } => format!("unix:path={}", escape(path.as_os_str().as_bytes())),
            Name::Abstract(name) => format!("unix:abstract={}", escape(name)),
            Name::Tcp(address) => address.clone(),
        }
    }

    /// Whether the service manager made this socket for clients that want a lane.
    pub fn is_inherited_inline(&self) -> bool {
        matches!(&self.name, Name::File { path, made: None }
            if path.as_os_str().as_bytes().ends_with(wire::SUFFIX.as_bytes()))
    }

    /// Whether `inline` is where clients of this socket ask for a lane.
    pub fn is_beside(&self, inline: &Self) -> bool {
        matches!(&inline.name, Name::File { path, .. } if self.inline_path().as_ref() == Some(path))
    }

    /// Listens beside this socket for clients that want a lane. Only a file has such a neighbour: anybody could
    /// take an abstract name.
    pub fn bind_inline(&self) -> Result<Option<Self>> {
        let (Name::File { path, .. }, Some(inline)) = (&self.name, self.inline_path()) else {
            return Ok(None);
        };
        // Clients see who we were when we began to listen, and take anybody else for a squatter.
        let us = rustix::process::geteuid();
        ensure!(
            us.is_root() || fs::metadata(path).is_ok_and(|bus| bus.uid() == us.as_raw()),
            "{}: clients trust only root and the owner of {path:?} there; let systemd pass that socket too",
            cannot_listen(&inline)
        );
        Self::bind_file(&inline).map(Some).with_context(|| cannot_listen(&inline))
    }

    /// Removes the inline socket of this address's previous bus, which would otherwise be tried first.
    pub fn remove_stale_inline(&self) {
        if let Some(path) = self.inline_path() {
            // One that we may not remove is another user's, and clients do not trust it.
            let _ = remove_socket(&path);
        }
    }

    fn inline_path(&self) -> Option<PathBuf> {
        let Name::File { path, .. } = &self.name else { return None };
        let mut path = path.clone();
        path.as_mut_os_string().push(wire::SUFFIX);
        Some(path)
    }

    fn bind_abstract(name: &[u8]) -> Result<Self> {
        ensure!(
            name.len() < MAX_NAME,
            "the name has {} bytes; choose one of fewer than {MAX_NAME}",
            name.len()
        );
        let socket = bound(&SocketAddrUnix::new_abstract_name(name)?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(Self { socket, name: Name::Abstract(name.to_owned()) })
    }

    fn bind_file(path: &Path) -> Result<Self> {
        remove_socket(path).context("cannot remove the socket that is there")?;
        let socket = match bound(&SocketAddrUnix::new(path)?) {
            Err(Errno::ADDRINUSE) => bail!("another file is there; remove it or choose another address"),
            Err(Errno::NOENT) => bail!("its directory does not exist; create it or choose another address"),
            socket => socket?,
        };
        // From here on, a failure removes the file again.
        let listener =
            Self { socket, name: Name::File { path: path.to_owned(), made: Some(identify(path)?) } };
        fs::set_permissions(path, Permissions::from_mode(MODE)).context("cannot set the socket's mode")?;
        net::listen(&listener, BACKLOG)?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A later bus may have taken the path. Our open socket keeps its inode's number from being reused.
        if let Name::File { path, made: Some(identity) } = &self.name
            && identify(path).is_ok_and(|found| found == *identity)
        {
            // What stays behind, the next bus replaces.
            let _ = fs::remove_file(path);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

fn cannot_listen(path: &Path) -> String {
    format!("cannot listen on {path:?}")
}

fn bound(address: &SocketAddrUnix) -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::bind(&socket, address)?;
    Ok(socket)
}

fn identify(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Removes `path` if it is itself a socket.
fn remove_socket(path: &Path) -> io::Result<()> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket { fs::remove_file(path) } else { Ok(()) }
}

fn random_name() -> Result<String> {
    let random = crate::sys::random::<8>().context("cannot choose a name for the socket")?;
    Ok(format!("dbus-{}", hex::encode(random)))
}

fn runtime_path(directory: Option<OsString>) -> Result<PathBuf> {
    let directory = directory
        .filter(|directory| !directory.is_empty())
        .context("cannot listen on unix:runtime=yes: XDG_RUNTIME_DIR is not set; set it or use unix:path=")?;
    Ok(Path::new(&directory).join("bus"))
}

#[cfg(test)]
mod tests;
