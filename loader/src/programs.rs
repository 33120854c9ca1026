//! Loading and attaching the programs: the part that takes privileges.

use crate::sys::Plain;
use crate::{Cause, Inventory, Kernel, Network, Pair, framer, inventory, offsets, self_test};
use aya::maps::{Map, SockMap};
use aya::programs::SkMsg;
use aya::{Ebpf, EbpfLoader};
use busway_shared::lane::LANES;
use busway_shared::lane::maps::SINKS;
use rustix::net::Shutdown;
use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Built by `cargo xtask build-bpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../busway.bpf.o");

/// The maps in the order of their [`Handles`]. The [`Inventory`] and the injector's socket follow them.
const MAPS: [&str; 11] = [
    "CONTROL",
    "CELLS",
    "HITS",
    "SOCKETS",
    "STORAGE",
    "NAMES",
    "POOLS",
    "RULES",
    "ATOMS",
    "DECISIONS",
    "DOORBELL",
];

/// Where the programs are attached, in words.
const PLACES: [(&str, &str); 2] = [
    ("busway_router", "every lane socket, through the map SOCKETS"),
    ("busway_injector", "the daemon's injector socket, through the map INJECTOR"),
];

/// The descriptors that make up a [`Kernel`]: maps and sockets, and no program. They can be passed to another
/// process, in their order.
#[derive(Debug)]
pub struct Handles(pub Vec<OwnedFd>);

/// The loaded programs. Dropping them takes the router from sockets that enter the map afterwards.
pub struct Programs {
    pub(crate) ebpf: Ebpf,
}

impl Programs {
    /// Loads and attaches the programs, and proves that this kernel runs them as they expect.
    pub fn load(network: &Network) -> Result<(Self, Handles), Cause> {
        Self::load_with(network, false)
    }

    /// With `has_framer`, the handles begin with those for [`Framer::open`](crate::Framer::open), which tells
    /// whether that was loaded too.
    pub fn load_with(network: &Network, has_framer: bool) -> Result<(Self, Handles), Cause> {
        let offsets = Plain(offsets::read()?);
        // Without the true one, only the framer fails its self-test.
        let parser_offset = if has_framer { offsets::parser().unwrap_or(0) } else { 0 };
        let mut loader = EbpfLoader::new();
        framer::sizes(&mut loader, has_framer);
        let mut ebpf = loader
            .btf(None)
            .override_global("PARSER_OFFSET", &parser_offset, true)
            .override_global("OFFSETS", &offsets, true)
            .load(OBJECT)
            .map_err(|error| Cause::from_load(&error))?;
        let mut handles = attach(&mut ebpf, network).map_err(|error| Cause::from_load(&*error))?;
        let test = || {
            let copies = handles.0.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>()?;
            let mut kernel = Kernel::open(Handles(copies))?;
            self_test::run(&mut kernel, network).map(|()| kernel)
        };
        let kernel = test().map_err(|error| Cause::SelfTest(error.to_string()))?;
        if has_framer {
            let framer = framer::load(&mut ebpf, &kernel, network);
            handles.0.splice(..0, framer.map_err(|error| Cause::from_load(&error))?);
        }
        Ok((Self { ebpf }, handles))
    }
}

fn attach(ebpf: &mut Ebpf, network: &Network) -> Result<Handles, Box<dyn Error>> {
    let mut handles = Vec::new();
    for name in MAPS {
        handles.push(ebpf.map(name).and_then(descriptor).ok_or(name)?.try_clone_to_owned()?);
    }

    // A socket gets the program that its map has when it enters. The sinks need none.
    let Pair { near: injector, far: injector_far } = network.pair()?;
    let mut sinks = Vec::new();
    while sinks.len() < SINKS {
        let Pair { near, far } = network.pair()?;
        sinks.extend([near, far]);
    }
    for (index, sink) in (u32::try_from(LANES)?..).zip(&sinks) {
        socket_map(ebpf, "SOCKETS")?.set(index, sink, 0)?;
    }
    // Only after all are in the map, which takes none that is closing.
    for sink in &sinks {
        rustix::net::shutdown(sink, Shutdown::Write)?;
    }
    for (program, map) in [("busway_router", "SOCKETS"), ("busway_injector", "INJECTOR")] {
        let map = socket_map(ebpf, map)?.fd().try_clone()?;
        let program: &mut SkMsg = ebpf.program_mut(program).ok_or(program)?.try_into()?;
        program.load()?;
        program.attach(&map)?;
    }
    socket_map(ebpf, "INJECTOR")?.set(0, &injector, 0)?;

    // The daemon keeps the injector's map and all these sockets, so that the lanes outlive the helper.
    handles.extend([Inventory::of(ebpf, &PLACES)?.pack()?, injector, injector_far]);
    handles.push(socket_map(ebpf, "INJECTOR")?.fd().as_fd().try_clone_to_owned()?);
    handles.extend(sinks);
    Ok(Handles(handles))
}

fn socket_map<'a>(
    ebpf: &'a mut Ebpf,
    name: &str,
) -> Result<SockMap<&'a mut aya::maps::MapData>, Box<dyn Error>> {
    Ok(ebpf.map_mut(name).ok_or(name)?.try_into()?)
}

fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    inventory::open(map).map(|(_, data)| data.fd().as_fd())
}
