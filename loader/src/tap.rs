//! The taps' rings. The helper makes one when it is asked for, and whoever has its descriptor can map it.

use crate::kernel::system_error;
use crate::sys::{MAPPED, Mapping};
use crate::{Kernel, Programs};
use aya::maps::{Array, HashOfMaps, IterableMap, MapData};
use busway_shared::tap::Ring;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

type RingMap = Array<MapData, [u64; size_of::<Ring>() / 8]>;

/// A ring in this process's memory.
pub struct MappedRing(Mapping<Ring, 1>);

impl MappedRing {
    pub fn new(ring: BorrowedFd<'_>) -> io::Result<Self> {
        Mapping::new(ring).map(Self)
    }
}

impl Deref for MappedRing {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        &self.0[0]
    }
}

impl Kernel {
    /// Gives this router a ring that an earlier one has filled. It waits as [`Programs::open_tap`] does.
    pub fn adopt_tap(&mut self, slot: u32, ring: BorrowedFd<'_>) -> io::Result<()> {
        self.built.witness();
        let ring = MapData::from_fd(ring.try_clone_to_owned()?).map_err(system_error)?;
        self.taps.insert(slot, &ring, 0).map_err(system_error)
    }
}

/// Both wait until no program can still see the slot's former ring, which takes milliseconds.
impl Programs {
    /// Puts an empty ring in a slot. It takes CAP_BPF.
    pub fn open_tap(&mut self, slot: u32) -> io::Result<OwnedFd> {
        let ring = RingMap::create(1, MAPPED).map_err(system_error)?;
        self.taps()?.insert(slot, &ring, 0).map_err(system_error)?;
        ring.map().fd().as_fd().try_clone_to_owned()
    }

    pub fn close_tap(&mut self, slot: u32) -> io::Result<()> {
        self.taps()?.remove(&slot).map_err(system_error)
    }

    fn taps(&mut self) -> io::Result<HashOfMaps<&mut MapData, u32, RingMap>> {
        let map = self.ebpf.map_mut("TAPS").ok_or_else(|| io::Error::other("no map TAPS"))?;
        map.try_into().map_err(system_error)
    }
}
