//! The words that a test's own bus shares with its router, so that the test can play the router's part.

#![allow(unsafe_code)]

use std::fs;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};
use std::sync::mpsc;
use std::thread::JoinHandle;

use aya::maps::{MapData, MapError};
use busway_shared::lane::maps::Control;
use busway_shared::lane::{
    Atomic, Cell, Decline, Departure, Duty, Fanout, LANES, LaneId, Reach, Recipients, Ticket,
};
use busway_shared::source::{Source, Words};
use busway_tests::*;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::net::{RecvFlags, recv};

pub struct Cells {
    cells: NonNull<[Cell; LANES]>,
    control: NonNull<Control>,
}

/// A multicast that the test has begun.
pub struct Multicast {
    from: LaneId,
    recipients: Recipients,
    fanout: Fanout,
}

/// A bus's helper is among these.
pub fn children(bus: &Bus) -> Vec<u32> {
    let Ok(children) = fs::read_to_string(format!("/proc/{0}/task/{0}/children", bus.pid())) else {
        skip("finding the helper takes a kernel with CONFIG_PROC_CHILDREN")
    };
    children.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// It opens nothing: the kernel leaks an array of programs that is closed again while it is being emptied.
pub fn map_exists(id: u32) -> bool {
    const BPF_MAP_GET_NEXT_ID: libc::c_long = 12;
    let mut ids = [id - 1, 0];
    // SAFETY: this command reads the first number and writes the second.
    unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_GET_NEXT_ID, ids.as_mut_ptr(), size_of_val(&ids)) };
    ids[1] == id
}

/// The maps that a bus's helper holds open.
pub fn maps_of(bus: &Bus) -> Vec<MapData> {
    let mut maps = Vec::new();
    for child in children(bus) {
        let read = |entry: std::io::Result<fs::DirEntry>| match fs::read_to_string(entry?.path()) {
            Err(closed) if closed.kind() == ErrorKind::NotFound => Ok(String::new()),
            text => text,
        };
        let texts = fs::read_dir(format!("/proc/{child}/fdinfo")).and_then(|dir| dir.map(read).collect());
        let text: String = match texts {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                skip("may not look at the helper's descriptors")
            }
            texts => texts.expect("the helper's descriptors"),
        };
        for id in text.lines().filter_map(|line| line.strip_prefix("map_id:")) {
            maps.push(match MapData::from_id(id.trim().parse().unwrap()) {
                Err(MapError::SyscallError(error))
                    if error.io_error.kind() == ErrorKind::PermissionDenied =>
                {
                    skip("opening the bus's maps takes CAP_SYS_ADMIN")
                }
                map => map.expect("a map of the helper's"),
            });
        }
    }
    maps
}

fn map<T>(maps: &[MapData], name: &str) -> NonNull<T> {
    let map = maps.iter().find(|map| map.info().unwrap().name_as_str() == Some(name));
    let map = map.unwrap_or_else(|| panic!("the helper holds no map {name}"));
    let info = map.info().unwrap();
    assert_eq!((info.value_size() * info.max_entries()) as usize, size_of::<T>(), "busd's {name} differs");
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping, at an address of the kernel's choice, aliases nothing.
    let address =
        unsafe { mmap(ptr::null_mut(), size_of::<T>(), access, MapFlags::SHARED, map.fd().as_fd(), 0) };
    NonNull::new(address.expect("mmap").cast()).unwrap()
}

impl Cells {
    /// Skips the test if it lacks the rights.
    pub fn of(bus: &Bus) -> Self {
        let maps = maps_of(bus);
        Self { cells: map(&maps, "CELLS"), control: map(&maps, "CONTROL") }
    }

    pub fn cell(&self, lane: LaneId) -> &Cell {
        // SAFETY: the mapping is page-aligned and lives as long as `self`; it consists of atomic words only.
        let cells = unsafe { self.cells.as_ref() };
        &cells[lane.0 as usize]
    }

    fn control(&self) -> &Control {
        // SAFETY: as for the cells.
        unsafe { self.control.as_ref() }
    }

    pub fn lane(&self, client: &Client) -> LaneId {
        let name = client.name();
        let is_named = |lane: &LaneId| {
            (0..).zip(&self.cell(*lane).name).all(|(at, word)| word.load() == name.as_bytes().word(at * 8))
        };
        (0..).map(LaneId).take(LANES).find(is_named).unwrap_or_else(|| panic!("{name} has no lane"))
    }

    /// The router has the epoch from the socket's storage. No test's lane has had very many tenants.
    fn ticket(&self, from: LaneId, turn: u64) -> Result<Ticket, Decline> {
        let take = |epoch| Ticket::take(self.cell(from), epoch, turn, &self.control().generation);
        (0..100_000).map(take).find(|ticket| !matches!(ticket, Err(Decline::Socket))).expect("an epoch")
    }

    /// Does all that the router does before it redirects a message to an empty socket, and delivers nothing.
    pub fn depart(&self, (from, turn): (LaneId, u64), to: LaneId, message: &Message) -> Result<(), Decline> {
        let (sender, tables) = (self.cell(from), &self.control().generation);
        let (duty, serial) = match message.answers() {
            Some(serial) => (Duty::Reply, serial),
            None if message.kind == kind::CALL => (Duty::Call, message.serial),
            None => (Duty::None, 0),
        };
        let ticket = self.ticket(from, turn)?;
        let len = message.encode().len().try_into().unwrap();
        let departure =
            Departure { ticket, sender: (from, sender), recipient: (to, self.cell(to)), duty, serial, len };
        departure.depart(tables, || Some(0), || {})
    }

    /// Does what the router does on a trailer, but for ringing the doorbell. Returns whether it would have.
    pub fn arrive(&self, from: LaneId) -> bool {
        let flight = self.cell(from).flight().expect("the bus undid a flight that was under way");
        flight.arrive(self.cell(from), self.cell(flight.recipient()))
    }

    /// Does all that the router does before it redirects a multicast's first copy.
    pub fn fan_out(
        &self,
        (from, turn): (LaneId, u64),
        to: &[LaneId],
        message: &[u8],
    ) -> Result<Multicast, Decline> {
        let Control { multicast: kept, generation, .. } = self.control();
        let (mut recipients, mut fanout) = (Recipients::default(), Fanout::default());
        assert!(to.iter().all(|&lane| recipients.insert(lane)));
        fanout.depart(
            (self.ticket(from, turn)?, self.cell(from)),
            &recipients,
            (&kept.token, generation),
            self,
        )?;
        (0..message.len()).step_by(8).for_each(|at| kept.words[at / 8].store(message.word(at)));
        kept.len.store(message.len() as u64);
        Ok(Multicast { from, recipients, fanout })
    }

    /// Does what the router does once the next recipient has the message, and delivers nothing.
    pub fn serve(&self, Multicast { from, recipients, fanout }: &mut Multicast) {
        let flight = self.cell(*from).flight().expect("the bus ended a multicast that was under way");
        fanout.served(recipients, self);
        if fanout.next(recipients).is_none() {
            flight.end_multicast(self.cell(*from), &self.control().multicast.token);
        }
    }
}

/// A multicast's protocol reads nothing of the message.
impl Words for &Cells {
    fn word(self, _: usize) -> u64 {
        0
    }
}

impl Source for &Cells {
    fn repeat<T>(self, state: &mut T, step: impl Fn(&mut T) -> bool) {
        while step(state) {}
    }
}

/// Every socket is empty, and the daemon has its timers in place of the doorbell.
impl<'a> Reach<'a, busway_shared::lane::Word> for &'a Cells {
    fn cell(self, lane: LaneId) -> Option<&'a Cell> {
        Some(Cells::cell(self, lane))
    }

    fn unread(self, _: LaneId) -> Option<u64> {
        Some(0)
    }

    fn wake_daemon(self) {}
}

impl Drop for Cells {
    fn drop(&mut self) {
        // SAFETY: these are the mappings that `of` made, and nothing borrows them any more.
        unsafe {
            let _ = munmap(self.cells.as_ptr().cast(), size_of::<[Cell; LANES]>());
            let _ = munmap(self.control.as_ptr().cast(), size_of::<Control>());
        }
    }
}

/// Keeps a system call inside a lane socket, until something arrives there.
pub fn stall(hand: &Hand) -> JoinHandle<()> {
    let socket = format!("{:#x}", hand.as_fd().as_raw_fd());
    let (hand, (tell, told)) = (hand.clone(), mpsc::channel());
    rustix::io::ioctl_fionbio(&hand, false).unwrap();
    let thread = std::thread::spawn(move || {
        tell.send(rustix::thread::gettid().as_raw_nonzero()).unwrap();
        assert_eq!(recv(&hand, &mut [0; 1], RecvFlags::PEEK), Ok((1, 1)));
    });
    let file = format!("/proc/self/task/{}/syscall", told.recv().unwrap());
    eventually("a thread waits in recv", || {
        fs::read_to_string(&file).unwrap().split(' ').nth(1) == Some(&socket)
    });
    thread
}

/// Ends a [`stall`] with a signal `Wake`.
pub fn wake(stall: JoinHandle<()>, bystander: &mut Client, stalled: &str) {
    bystander.send(Message::signal("Wake").to(stalled));
    eventually("recv returns", || stall.is_finished());
    stall.join().unwrap();
}
