//! Loading and attaching the programs: the part that takes privileges.

use crate::sys::Plain;
use crate::{Cause, Kernel, Network, Pair, offsets, self_test};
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

/// The maps in the order of their [`Handles`]. The injector's socket follows them.
const MAPS: [&str; 9] =
    ["CONTROL", "CELLS", "SOCKETS", "STORAGE", "NAMES", "RULES", "ATOMS", "DECISIONS", "DOORBELL"];

/// The descriptors that make up a [`Kernel`]: maps and sockets, and no program. They can be passed to another
/// process, in their order.
#[derive(Debug)]
pub struct Handles(pub Vec<OwnedFd>);

/// The loaded programs. Dropping them takes the router from sockets that enter the map afterwards.
pub struct Programs {
    _attached: Ebpf,
}

impl Programs {
    /// Loads and attaches the programs, and proves that this kernel runs them as they expect.
    pub fn load(network: &Network) -> Result<(Self, Handles), Cause> {
        let offsets = Plain(offsets::read()?);
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("OFFSETS", &offsets, true)
            .load(OBJECT)
            .map_err(|error| Cause::from_load(&error))?;
        let handles = attach(&mut ebpf, network).map_err(|error| Cause::from_load(&*error))?;
        let test = || {
            let copies = handles.0.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>()?;
            self_test::run(&mut Kernel::open(Handles(copies))?, network)
        };
        test().map_err(|error| Cause::SelfTest(error.to_string()))?;
        Ok((Self { _attached: ebpf }, handles))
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
    handles.extend([injector, injector_far]);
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
    match map {
        Map::Array(data)
        | Map::SockMap(data)
        | Map::SkStorage(data)
        | Map::HashMap(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}
