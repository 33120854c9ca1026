//! The daemon's view of the loaded programs: their maps, typed, and the injector.

mod inspect;

use crate::annex::Annex;
use crate::sys::{Mapping, Plain};
use crate::table::Table;
use crate::{Built, Handles, Inventory};
use aya::maps::{HashOfMaps, Map, MapData, MapError, RingBuf, SkStorage, SockMap};
use busway_shared::lane::maps::{
    Atom, Control, Decision, FEW_RULES, Identity, Name, NewStorage, Order, Rule, RuleKey, answer,
};
use busway_shared::lane::{Atomic, Cell, Hits, LANES, LaneId, Members};
use rustix::net::{SendAncillaryBuffer, SendFlags};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// What the injector found out about a lane's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probed {
    /// It has been closed, or turned into a listener.
    Absent,
    Present {
        /// It has nothing to read.
        drained: bool,
        /// No system call was inside it.
        quiet: bool,
    },
    /// The kernel had no memory for the question.
    Unknown,
}

pub struct Kernel {
    pub(crate) built: Built,
    control: Mapping<Control, 1>,
    cells: Mapping<Cell, LANES>,
    hits: Mapping<Hits, FEW_RULES>,
    sockets: SockMap<MapData>,
    storage: SkStorage<MapData, Plain<NewStorage>>,
    names: Table<u64, Plain<Name>>,
    pools: Table<u64, Plain<Members>>,
    rules: Table<Plain<RuleKey>, Plain<Rule>>,
    annex: Option<Annex>,
    atoms: Table<u64, Plain<Atom>>,
    decisions: Table<Plain<Decision>, u64>,
    doorbell: RingBuf<MapData>,
    pub(crate) taps: HashOfMaps<MapData, u32, MapData>,
    inventory: Inventory,
    injector: OwnedFd,
    /// The sinks and the like, which need only stay open.
    _kept: Vec<OwnedFd>,
}

impl Kernel {
    pub fn open(Handles(handles): Handles) -> io::Result<Self> {
        let mut handles = handles.into_iter();
        let mut next = || handles.next().ok_or_else(|| io::Error::other("too few descriptors for the maps"));
        Ok(Self {
            built: Built::check().map_err(io::Error::other)?,
            sockets: typed(next()?)?,
            inventory: Inventory::unpack(next()?)?,
            control: Mapping::new(next()?.as_fd())?,
            cells: Mapping::new(next()?.as_fd())?,
            hits: Mapping::new(next()?.as_fd())?,
            storage: typed(next()?)?,
            names: typed(next()?)?,
            pools: typed(next()?)?,
            rules: typed(next()?)?,
            annex: None,
            atoms: typed(next()?)?,
            decisions: typed(next()?)?,
            doorbell: typed(next()?)?,
            taps: typed(next()?)?,
            injector: next()?,
            _kept: handles.collect(),
        })
    }

    pub fn control(&self) -> &Control {
        self.built.witness();
        &self.control[0]
    }

    /// # Panics
    ///
    /// If the lane is not below [`LANES`].
    pub fn cell(&self, lane: LaneId) -> &Cell {
        self.built.witness();
        &self.cells[lane.0 as usize]
    }

    /// Puts a socket on a lane, under the router.
    pub fn attach(&mut self, socket: BorrowedFd<'_>, identity: Identity) -> io::Result<()> {
        self.identify(socket, identity)?;
        self.sockets.set(identity.lane.0, &socket, 0).map_err(system_error)
    }

    /// Tells this router who writes to a socket. That is all that one needs which an earlier daemon has attached.
    pub fn identify(&mut self, socket: BorrowedFd<'_>, identity: Identity) -> io::Result<()> {
        self.storage.insert(&socket, Plain(NewStorage::new(identity)), 0).map_err(system_error)
    }

    /// Takes a lane's socket out of the map, which destroys what it has not read.
    pub fn detach(&mut self, lane: LaneId) {
        // It fails only if the socket has been closed, and so has left by itself.
        let _ = self.sockets.clear_index(&lane.0);
    }

    pub fn insert_name(&mut self, hash: u64, name: Name) -> io::Result<()> {
        self.names.insert(hash, Plain(name)).map_err(system_error)
    }

    pub fn remove_name(&mut self, hash: u64) {
        // It fails only if there is no such name.
        let _ = self.names.remove(&hash);
    }

    /// The name under this hash must then stand for [`LaneId::SEVERAL`].
    pub fn insert_pool(&mut self, hash: u64, members: Members) -> io::Result<()> {
        self.pools.insert(hash, Plain(members)).map_err(system_error)
    }

    pub fn remove_pool(&mut self, hash: u64) {
        // It fails only if there is no such pool.
        let _ = self.pools.remove(&hash);
    }

    pub fn insert_rule(&mut self, key: RuleKey, rule: Rule) -> io::Result<()> {
        self.rules.insert(Plain(key), Plain(rule)).map_err(system_error)
    }

    pub fn remove_rule(&mut self, key: RuleKey) {
        // It fails only if there is no such rule.
        let _ = self.rules.remove(&Plain(key));
    }

    /// Goes on with a large table of rules, which is empty. The generation must be odd until it has them all.
    pub fn open_annex(&mut self, maps: [OwnedFd; 2]) -> io::Result<()> {
        self.built.witness();
        let mut annex = Annex::open(maps, &mut self.rules)?;
        self.control().has_annex.store(1);
        annex.small.clear();
        self.annex = Some(annex);
        Ok(())
    }

    pub fn insert_atom(&mut self, key: u64, atom: Atom) -> io::Result<()> {
        self.atoms.insert(key, Plain(atom)).map_err(system_error)
    }

    pub fn remove_atom(&mut self, key: u64) {
        // It fails only if there is no such atom.
        let _ = self.atoms.remove(&key);
    }

    pub fn insert_decision(&mut self, decision: Decision) -> io::Result<()> {
        self.decisions.insert(Plain(decision), 0).map_err(system_error)
    }

    pub fn remove_decision(&mut self, decision: Decision) {
        // It fails only if there is no such decision.
        let _ = self.decisions.remove(&Plain(decision));
    }

    /// Appends at most [`Cell::piece_len`] to a lane's queue, and returns how many bytes went. None go if its window is full,
    /// the kernel is out of memory or the socket is no longer one to write to.
    pub fn inject(&self, lane: LaneId, order: Order, bytes: &[IoSlice<'_>]) -> usize {
        let control = self.control();
        control.target.store(lane.0.into());
        control.order.store(order as u64);
        control.answer.store(0);
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = rustix::net::sendmsg(&self.injector, bytes, &mut SendAncillaryBuffer::default(), flags)
            .unwrap_or(0);
        if control.answer.load() == answer::CHARGED && sent < bytes.iter().map(|slice| slice.len()).sum() {
            self.cell(lane).discount_bytes();
        }
        sent
    }

    pub fn probe(&self, lane: LaneId) -> Probed {
        self.inject(lane, Order::Probe, &[IoSlice::new(b"?")]);
        match self.control().answer.load() {
            0 => Probed::Unknown,
            answer::ABSENT => Probed::Absent,
            bits => {
                Probed::Present { drained: bits & answer::DRAINED != 0, quiet: bits & answer::QUIET != 0 }
            }
        }
    }

    /// Readable when the last mark has left a held peer.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub fn silence_doorbell(&mut self) {
        self.built.witness();
        while self.doorbell.next().is_some() {}
    }
}

pub(crate) fn typed<T: TryFrom<Map, Error = MapError>>(map: OwnedFd) -> io::Result<T> {
    MapData::from_fd(map).and_then(Map::from_map_data).and_then(T::try_from).map_err(system_error)
}

/// Aya's own text names the system call but not its error.
pub(crate) fn system_error(error: MapError) -> io::Error {
    match error {
        MapError::SyscallError(error) => error.io_error,
        other => io::Error::other(other),
    }
}
