//! What outlasts an upgrade: a gate that sockets keep for life, and the slot in which it finds today's program.
//!
//! Each helper passes these descriptors to the next, which may be of a later version. So their order never changes.

use crate::kernel::{system_error, typed};
use crate::{Inventory, inventory};
use aya::Ebpf;
use aya::maps::{MapData, ProgramArray};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// The list of its programs and maps, the slot, and whatever else its owner puts behind those.
#[derive(Debug)]
pub struct Anchor(pub Vec<OwnedFd>);

impl Anchor {
    /// Takes the slot and further maps out of an object, whose gate must be loaded.
    pub(crate) fn take(ebpf: &mut Ebpf, gate: (&str, &str), maps: &[&str]) -> io::Result<Self> {
        let mut list = Inventory::of(ebpf, &[gate])?;
        list.maps.retain(|(name, ..)| maps.contains(&name.as_str()));
        let mut descriptors = vec![list.pack()?];
        for &name in maps {
            let map = ebpf.take_map(name);
            let (_, data) = map.as_ref().and_then(inventory::open).ok_or_else(|| io::Error::other(name))?;
            descriptors.push(data.fd().as_fd().try_clone_to_owned()?);
        }
        Ok(Self(descriptors))
    }

    /// Makes the gate call this program from now on.
    pub(crate) fn point_to(&self, ebpf: &Ebpf, program: &str) -> io::Result<()> {
        let program = ebpf.program(program).ok_or_else(|| io::Error::other(program))?;
        let mut slot: ProgramArray<MapData> = typed(self.get(1)?)?;
        slot.set(0, program.fd().map_err(io::Error::other)?, 0).map_err(system_error)
    }

    /// The programs and maps of an object, together with the anchor's.
    pub(crate) fn inventory(&self, ebpf: &Ebpf, attached: &[(&str, &str)]) -> io::Result<OwnedFd> {
        let mut inventory = Inventory::unpack(self.get(0)?)?;
        inventory.extend(Inventory::of(ebpf, attached)?);
        inventory.maps.sort_unstable();
        inventory.pack()
    }

    /// A copy of one descriptor.
    pub(crate) fn get(&self, position: usize) -> io::Result<OwnedFd> {
        self.0
            .get(position)
            .ok_or_else(|| io::Error::other("too few descriptors from the last helper"))?
            .try_clone()
    }
}
