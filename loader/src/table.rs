//! A hash map that knows how full it is.
//!
//! The kernel does not say, and walking 100,000 keys would stall the bus. Only the daemon changes these maps, so
//! the kernel's answers to its changes add up to the count.

use crate::Built;
use aya::Pod;
use aya::maps::{HashMap, IterableMap, Map, MapData, MapError};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};

/// `BPF_NOEXIST`.
const ONLY_NEW: u64 = 1;

pub struct Table<K, V> {
    built: Built,
    map: HashMap<MapData, K, V>,
    len: usize,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.built.witness();
        self.map.get(key, 0).ok()
    }

    pub fn insert(&mut self, key: K, value: V) -> Result<(), MapError> {
        self.built.witness();
        match self.map.insert(key, value, ONLY_NEW) {
            Err(MapError::SyscallError(error)) if error.io_error.kind() == ErrorKind::AlreadyExists => {
                self.map.insert(key, value, 0)
            }
            outcome => outcome.map(|()| self.len += 1),
        }
    }

    pub fn remove(&mut self, key: &K) -> Result<(), MapError> {
        self.built.witness();
        self.map.remove(key).map(|()| self.len -= 1)
    }

    pub fn clear(&mut self) {
        for key in self.map.keys().flatten().collect::<Vec<_>>() {
            let _ = self.map.remove(&key);
        }
        self.len = 0;
    }

    /// Its entries, and its descriptor.
    pub fn usage(&self) -> (usize, BorrowedFd<'_>) {
        (self.len, self.map.map().fd().as_fd())
    }
}

impl<K: Pod, V: Pod> TryFrom<Map> for Table<K, V> {
    type Error = MapError;

    fn try_from(map: Map) -> Result<Self, MapError> {
        let map = HashMap::try_from(map)?;
        let built = Built::check().map_err(|cause| MapError::IoError(std::io::Error::other(cause)))?;
        Ok(Self { built, len: map.keys().count(), map })
    }
}
