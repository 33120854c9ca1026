//! What one `busd` leaves to the next that it executes: a file in memory, and descriptors that stay open.
//!
//! The file is [`MAGIC`], the version as four little-endian bytes, and a [`File`] in postcard's encoding. That encoding
//! has no names, so any change to a type that can be reached from there needs a new version. The older ones stay
//! readable, and `tests/state` has the shape and a sample of each.

#[cfg(all(test, feature = "shaper"))]
mod shape;
#[cfg(all(test, feature = "shaper"))]
mod tests;

use crate::activation::SavedStarter;
use crate::auth::SavedDoor;
use crate::helper::SavedHelper;
use crate::listen::SavedListener;
use crate::log::Sinks;
use crate::options::{OwnFile, Source};
use crate::server::SavedServer;
use crate::{closing, network, quotas};
use anyhow::{Context, Result, bail, ensure};
use busway_config::{Config, History};
use busway_core::saved::{Fd, Keep, Kept};
use bytes::Bytes;
use rustix::fs::MemfdFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

const MAGIC: &[u8; 8] = b"BUSWAYST";
pub const VERSION: u32 = 1;

/// How the bus was started. No reload and no re-execution changes any of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub installed: PathBuf,
    pub source: Source,
    pub own_file: OwnFile,
    pub flagged_pools: Vec<String>,
    pub lane_users: Vec<u32>,
    pub systemd_activation: bool,
    pub service_helper: bool,
    pub sinks: Sinks,
    /// The service manager's address.
    pub manager: Option<OsString>,
    pub pidfile: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    pub origin: Origin,
    /// Of the configuration in force.
    pub history: History,
    pub door: SavedDoor,
    /// Each with whether it hands out lanes.
    pub listeners: Vec<(SavedListener, bool)>,
    pub starter: SavedStarter,
    pub server: SavedServer,
    /// The watch on the configuration, which has seen what changed since it was last read.
    pub changes: Option<Fd>,
    pub is_reload_due: bool,
    /// A change of user has ended that, and an exec would bring it back.
    pub is_dumpable: bool,
    /// What the successor has made for itself. The state that it is first asked about has none of it.
    pub prepared: Option<Fd>,
    pub helper: Option<SavedHelper>,
    /// It stays last: a program without the shaper cannot read past it.
    pub network: Option<network::Saved>,
}

#[derive(Serialize, Deserialize)]
struct File<S> {
    /// The number of each [`Fd`].
    descriptors: Vec<RawFd>,
    blobs: Vec<Bytes>,
    state: S,
}

/// The configuration as the successor has read it while the old bus still served: a look-up of a user may itself be a
/// call on this bus. Only the program that wrote it reads it, so it has no version.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    pub config: Config,
    pub quotas: quotas::Configured,
}

pub fn scratch_file() -> io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create(c"busway-state", MemfdFlags::CLOEXEC)?.into())
}

/// Writes a value behind the header that says what it is.
pub fn encode(value: &impl Serialize, to: impl Write) -> Result<()> {
    let mut to = BufWriter::with_capacity(1 << 16, to);
    to.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    Ok(postcard::to_io(value, to)?.flush()?)
}

pub fn decode<T: DeserializeOwned>(from: impl Read + Seek) -> Result<T> {
    decode_checked(from, |_| Ok(()))
}

/// `check` speaks first, since a part that this program was built without is left over like damage.
fn decode_checked<T: DeserializeOwned>(
    mut from: impl Read + Seek,
    check: impl FnOnce(&T) -> Result<()>,
) -> Result<T> {
    let mut bytes = Vec::new();
    from.rewind().and_then(|()| from.read_to_end(&mut bytes)).context("cannot read the state")?;
    let Some((version, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
        bail!("that is not a bus's state");
    };
    let version = u32::from_le_bytes(*version);
    ensure!(version == VERSION, "the state has version {version}, and this busd reads only up to {VERSION}");
    let (value, left) = postcard::take_from_bytes(rest).context("the state is damaged")?;
    check(&value)?;
    ensure!(left.is_empty(), "the state is damaged: it goes on after its end");
    Ok(value)
}

/// Whether a program's output begins as [`Prepared`] does, in any version.
pub fn is_prepared(mut from: impl Read + Seek) -> bool {
    let mut magic = [0; MAGIC.len()];
    from.rewind().and_then(|()| from.read_exact(&mut magic)).is_ok() && magic == *MAGIC
}

impl State {
    pub fn write(&self, keep: &Keep, to: impl Write) -> Result<()> {
        let file = File { descriptors: keep.descriptors.clone(), blobs: keep.blobs.clone(), state: self };
        encode(&file, to).context("cannot write the state")
    }

    /// `adopt` gives the descriptor that has a number.
    pub fn read(
        from: impl Read + Seek,
        adopt: impl FnMut(RawFd) -> io::Result<OwnedFd>,
    ) -> Result<(Self, Kept)> {
        let check = |file: &File<Self>| file.state.network.as_ref().map_or(Ok(()), network::Saved::check);
        let File { descriptors, blobs, state } = decode_checked(from, check)?;
        let distinct: HashSet<_> = descriptors.iter().collect();
        ensure!(distinct.len() == descriptors.len(), "the state is damaged: it names a descriptor twice");
        let descriptors = descriptors.into_iter().map(adopt).collect::<Result<_, _>>();
        Ok((
            state,
            Kept::new(descriptors.context("cannot take the state's descriptors")?, blobs, closing::received),
        ))
    }
}
