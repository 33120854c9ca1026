//! What was loaded, as plain data: a process that holds no program can still say which there are.

use aya::Ebpf;
use aya::maps::{Map, MapData};
use rustix::fs::MemfdFlags;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// A program's name, id and type, and where it is attached.
pub type ProgramRow = (String, u32, String, String);

/// A map's name, id and type, its entries in use or -1, its capacity, and its memory in bytes or 0.
pub type MapRow = (String, u32, String, i64, u32, u64);

/// The programs and maps of an object, in the shape that `GetPrograms` gives them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub programs: Vec<ProgramRow>,
    pub maps: Vec<MapRow>,
}

impl Inventory {
    /// Asks the kernel about every map of an object, and about these programs of it, which must be loaded. Each
    /// comes with the words for where it is attached.
    pub fn of(ebpf: &Ebpf, attached: &[(&str, &str)]) -> io::Result<Self> {
        let mut inventory = Self::default();
        for &(name, place) in attached {
            let program = ebpf.program(name).ok_or_else(|| io::Error::other(format!("no program {name}")))?;
            let info = program.info().map_err(io::Error::other)?;
            let kind =
                format!("{:?}", info.program_type()).trim_start_matches("BPF_PROG_TYPE_").to_lowercase();
            inventory.programs.push((name.into(), info.id(), kind, place.into()));
        }
        for (name, map) in ebpf.maps() {
            let (kind, data) =
                open(map).ok_or_else(|| io::Error::other(format!("{name} has an unknown type")))?;
            inventory.maps.push(row(name, kind, data)?);
        }
        inventory.maps.sort_unstable();
        Ok(inventory)
    }

    /// Records how many of a map's entries are in use. With its descriptor, reads its memory afresh too.
    pub fn update(&mut self, map: &str, entries: usize, descriptor: Option<BorrowedFd<'_>>) {
        if let Some((.., used, _, bytes)) = self.maps.iter_mut().find(|(name, ..)| name == map) {
            *used = entries.try_into().unwrap_or(i64::MAX);
            *bytes = descriptor.map_or(*bytes, memory);
        }
    }

    /// Adds another object's programs and maps.
    pub fn extend(&mut self, other: Self) {
        self.programs.extend(other.programs);
        self.maps.extend(other.maps);
    }

    /// A file in memory, which can go to another process among the maps' descriptors.
    pub fn pack(&self) -> io::Result<OwnedFd> {
        let mut file = File::from(rustix::fs::memfd_create(c"busway-inventory", MemfdFlags::CLOEXEC)?);
        for (name, id, kind, place) in &self.programs {
            writeln!(file, "{name}\t{id}\t{kind}\t{}", place.replace(char::is_control, " "))?;
        }
        for (name, id, kind, used, capacity, memory) in &self.maps {
            writeln!(file, "{name}\t{id}\t{kind}\t{used}\t{capacity}\t{memory}")?;
        }
        Ok(file.into())
    }

    /// Reads what [`Self::pack`] wrote.
    pub fn unpack(descriptor: OwnedFd) -> io::Result<Self> {
        let (mut file, mut inventory) = (File::from(descriptor), Self::default());
        file.rewind()?;
        for line in io::read_to_string(file)?.lines() {
            inventory.add(line).ok_or_else(|| io::Error::other("the list of programs is damaged"))?;
        }
        Ok(inventory)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        match line.split('\t').collect::<Vec<_>>()[..] {
            [name, id, kind, place] => {
                self.programs.push((name.into(), id.parse().ok()?, kind.into(), place.into()));
            }
            [name, id, kind, used, capacity, memory] => self.maps.push((
                name.into(),
                id.parse().ok()?,
                kind.into(),
                used.parse().ok()?,
                capacity.parse().ok()?,
                memory.parse().ok()?,
            )),
            _ => return None,
        }
        Some(())
    }
}

pub(crate) fn row(name: &str, kind: &str, map: &MapData) -> io::Result<MapRow> {
    let info = map.info().map_err(io::Error::other)?;
    Ok((name.into(), info.id(), kind.into(), -1, info.max_entries(), memory(map.fd().as_fd())))
}

/// A copy of the descriptor of an object's map.
pub(crate) fn descriptor(ebpf: &Ebpf, map: &str) -> io::Result<OwnedFd> {
    let (_, data) = ebpf.map(map).and_then(open).ok_or_else(|| io::Error::other(map))?;
    data.fd().as_fd().try_clone_to_owned()
}

/// A map's type, as `bpftool` calls it, and its data.
pub(crate) fn open(map: &Map) -> Option<(&'static str, &MapData)> {
    Some(match map {
        Map::Array(data) => ("array", data),
        Map::ArrayOfMaps(data) => ("array_of_maps", data),
        Map::HashMap(data) => ("hash", data),
        Map::HashOfMaps(data) => ("hash_of_maps", data),
        Map::LpmTrie(data) => ("lpm_trie", data),
        Map::LruHashMap(data) => ("lru_hash", data),
        Map::PerCpuArray(data) => ("percpu_array", data),
        Map::PerCpuHashMap(data) => ("percpu_hash", data),
        Map::ProgramArray(data) => ("prog_array", data),
        Map::RingBuf(data) => ("ringbuf", data),
        Map::SkStorage(data) => ("sk_storage", data),
        Map::SockHash(data) => ("sockhash", data),
        Map::SockMap(data) => ("sockmap", data),
        _ => return None,
    })
}

/// The kernel tells it only in `/proc`.
fn memory(map: BorrowedFd<'_>) -> u64 {
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_raw_fd())).unwrap_or_default();
    facts.lines().find_map(|line| line.strip_prefix("memlock:")?.trim().parse().ok()).unwrap_or(0)
}
