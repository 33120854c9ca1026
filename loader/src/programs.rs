//! Loading and attaching the programs: the part that takes privileges.

use crate::kernel::typed;
use crate::sys::Plain;
use crate::{Anchor, Cause, Kernel, Network, Pair, framer, inventory, offsets, self_test};
use aya::maps::{ArrayOfMaps, MapData, SockMap};
use aya::programs::SkMsg;
use aya::{Ebpf, EbpfLoader};
use busway_shared::lane::LANES;
use busway_shared::lane::maps::SINKS;
use rustix::net::Shutdown;
use std::error::Error;
use std::io;
use std::os::fd::OwnedFd;

/// Built by `cargo xtask build-bpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../busway.bpf.o");

/// The maps in the order of their [`Handles`], after the sockets' map and the [`Inventory`](crate::Inventory). The
/// injector's socket follows them, and then what needs only stay open.
const MAPS: [&str; 11] = [
    "CONTROL",
    "CELLS",
    "HITS",
    "STORAGE",
    "NAMES",
    "POOLS",
    "RULES",
    "ATOMS",
    "DECISIONS",
    "DOORBELL",
    "TAPS",
];

/// The programs, and where they are attached in words.
const GATE: (&str, &str) = ("busway_gate", "every lane socket, through the map SOCKETS");
const ROUTER: (&str, &str) = ("busway_router", "the gate on the map SOCKETS, through the map ROUTER");
const INJECTOR: (&str, &str) = ("busway_injector", "the daemon's injector socket, through the map INJECTOR");

/// Where the sockets' map is in the anchor. The sinks follow it.
const SOCKETS: usize = 2;

/// The descriptors that make up a [`Kernel`]: maps and sockets, and no program. They can be passed to another
/// process, in their order.
#[derive(Debug)]
pub struct Handles(pub Vec<OwnedFd>);

/// The loaded programs. Dropping them takes the gate from sockets that enter the map afterwards.
pub struct Programs {
    pub(crate) ebpf: Ebpf,
    anchor: Anchor,
    injector: Pair,
    pub(crate) annex: Option<[OwnedFd; 2]>,
}

impl Programs {
    /// Loads and attaches the programs, and proves that this kernel runs them as they expect.
    pub fn load(network: &Network) -> Result<(Self, Handles), Cause> {
        Self::load_with(network, false, None)
    }

    /// With `has_framer`, the handles begin with those for [`Framer::open`](crate::Framer::open), which tells
    /// whether that was loaded too.
    ///
    /// With an earlier helper's anchor, the programs are proved on sockets of their own, and then serve the anchor's
    /// once they are [activated](Self::activate).
    pub fn load_with(
        network: &Network,
        has_framer: bool,
        earlier: Option<Anchor>,
    ) -> Result<(Self, Handles), Cause> {
        let offsets = Plain(offsets::read()?);
        // Without the true one, only the framer fails its self-test.
        let parser_offset = if has_framer { offsets::parser().unwrap_or(0) } else { 0 };
        let mut loader = EbpfLoader::new();
        framer::sizes(&mut loader, has_framer);
        let ebpf = loader
            .btf(None)
            .override_global("PARSER_OFFSET", &parser_offset, true)
            .override_global("OFFSETS", &offsets, true)
            .load(OBJECT)
            .map_err(|error| Cause::from_load(&error))?;
        let mut programs = Self::attach(ebpf, network).map_err(|error| Cause::from_load(&*error))?;
        let test = || {
            let mut kernel = Kernel::open(programs.handles()?)?;
            self_test::run(&mut kernel, network).map(|()| kernel)
        };
        let kernel = test().map_err(|error| Cause::SelfTest(error.to_string()))?;
        let framer = has_framer.then(|| framer::load(&mut programs.ebpf, &kernel, network));
        if let Some(anchor) = earlier {
            programs.inherit(anchor).map_err(|error| Cause::from_load(&*error))?;
        }
        let handles = framer.transpose().and_then(|framer| {
            Ok(Handles(framer.into_iter().flatten().chain(programs.handles()?.0).collect()))
        });
        Ok((programs, handles.map_err(|error| Cause::from_load(&error))?))
    }

    /// Makes this router the one that the lane sockets run.
    pub fn activate(&self) -> io::Result<()> {
        self.anchor.point_to(&self.ebpf, ROUTER.0)
    }

    /// For the next helper.
    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    fn attach(mut ebpf: Ebpf, network: &Network) -> Result<Self, Box<dyn Error>> {
        // A socket gets the program that its map has when it enters. The sinks need none.
        let mut sinks = Vec::new();
        while sinks.len() < SINKS {
            let Pair { near, far } = network.pair()?;
            sinks.extend([near, far]);
        }
        for (index, sink) in (u32::try_from(LANES)?..).zip(&sinks) {
            socket_map(&mut ebpf, "SOCKETS")?.set(index, sink, 0)?;
        }
        // Only after all are in the map, which takes none that is closing.
        for sink in &sinks {
            rustix::net::shutdown(sink, Shutdown::Write)?;
        }
        program(&mut ebpf, ROUTER.0)?.load()?;
        for (name, map) in [(GATE.0, "SOCKETS"), (INJECTOR.0, "INJECTOR")] {
            let map = socket_map(&mut ebpf, map)?.fd().try_clone()?;
            let program = program(&mut ebpf, name)?;
            program.load()?;
            program.attach(&map)?;
        }
        let injector = network.pair()?;
        socket_map(&mut ebpf, "INJECTOR")?.set(0, &injector.near, 0)?;

        let mut anchor = Anchor::take(&mut ebpf, GATE, &["ROUTER", "SOCKETS"])?;
        anchor.0.extend(sinks);
        let mut programs = Self { ebpf, anchor, injector, annex: None };
        programs.use_sockets()?;
        programs.activate()?;
        Ok(programs)
    }

    fn inherit(&mut self, anchor: Anchor) -> Result<(), Box<dyn Error>> {
        program(&mut self.ebpf, GATE.0)?.unload()?;
        self.anchor = anchor;
        self.use_sockets()
    }

    fn use_sockets(&mut self) -> Result<(), Box<dyn Error>> {
        let sockets: SockMap<MapData> = typed(self.anchor.get(SOCKETS)?)?;
        let holder = self.ebpf.map_mut("SOCKETS_IN_USE").ok_or("SOCKETS_IN_USE")?;
        Ok(ArrayOfMaps::try_from(holder)?.set(0, &sockets, 0)?)
    }

    /// The daemon keeps all that the lanes need, so that they outlive the helper. The kernel empties the gate's slot,
    /// and the sockets' holder, when their last descriptor is closed.
    fn handles(&self) -> io::Result<Handles> {
        let map = |name| inventory::descriptor(&self.ebpf, name);
        let first = [self.anchor.get(SOCKETS), self.anchor.inventory(&self.ebpf, &[ROUTER, INJECTOR])];
        let injector = [&self.injector.near, &self.injector.far].map(OwnedFd::try_clone);
        let kept = (1..self.anchor.0.len()).filter(|&at| at != SOCKETS).map(|at| self.anchor.get(at));
        let all = first.into_iter().chain(MAPS.map(map)).chain(injector);
        all.chain(["INJECTOR", "SOCKETS_IN_USE", "ALL_RULES", "MORE_HITS"].map(map))
            .chain(kept)
            .collect::<Result<_, _>>()
            .map(Handles)
    }
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut SkMsg, Box<dyn Error>> {
    Ok(ebpf.program_mut(name).ok_or(name)?.try_into()?)
}

fn socket_map<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<SockMap<&'a mut MapData>, Box<dyn Error>> {
    Ok(ebpf.map_mut(name).ok_or(name)?.try_into()?)
}
