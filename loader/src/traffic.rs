//! The programs on network interfaces: loading and attaching them, and typed views of their maps.
//!
//! Only loading takes more than CAP_NET_ADMIN. All that is attached here is a link, which ends with its last descriptor.

mod link;
mod order;

use crate::Inventory;
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, Map, MapError, PerCpuArray, PerCpuValues, ProgramArray};
use aya::programs::{Program, SchedClassifier, Xdp};
use aya::{Ebpf, EbpfLoader};
use busway_shared::traffic::maps::{Class, FlowKey, Interface, MAX_SOURCES, Place, Setting, Stage, Verdict};
use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Built by `cargo xtask build-bpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../traffic.bpf.o");

const XDP: &str = "busway_xdp";
const ARRIVAL: &str = "busway_arrival";
const REDIRECT: &str = "busway_redirect";
const SELECT: &str = "busway_select";
const FIRST: &str = "busway_first";
const LAST: &str = "busway_last";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The loaded programs and their maps.
pub struct Traffic(Ebpf);

/// Which programs to load beside tc's for arrival. Each takes an old kernel's verifier a while.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub xdp: bool,
    pub redirect: bool,
}

/// A program on an interface. Closing the last copy takes the program off.
pub struct Attached(pub OwnedFd);

/// Where a program is attached: the names of interfaces.
#[derive(Debug, Default)]
pub struct Uses {
    pub xdp: Vec<String>,
    pub arrival_link: Vec<String>,
    pub arrival_filter: Vec<String>,
    pub redirect_link: Vec<String>,
    pub redirect_filter: Vec<String>,
}

/// The maps that are sets of prefixes.
#[derive(Clone, Copy, Debug)]
pub enum Set {
    Places,
    Prefixes,
}

/// The program and the place of a stage's link.
fn linked(stage: Stage) -> (&'static str, link::Place) {
    match stage {
        Stage::Arrival => (ARRIVAL, link::Place::First),
        Stage::Select => (REDIRECT, link::Place::Last),
    }
}

impl Traffic {
    /// An error is one line that ends in the kernel's reason.
    pub fn load(needs: Needs) -> std::result::Result<Self, String> {
        Self::try_load(needs).map_err(|error| {
            let chain = std::iter::successors(Some::<&dyn Error>(&*error), |&error| error.source());
            let text = chain.map(|error| format!("{error}\n")).collect::<String>();
            crate::cause::last_lines(&text, 5)
        })
    }

    fn try_load(needs: Needs) -> Result<Self> {
        let mut traffic = Self(EbpfLoader::new().btf(None).load(OBJECT)?);
        if needs.xdp {
            traffic.program::<Xdp>(XDP)?.load()?;
        }
        traffic.load_stage(Stage::Arrival, ARRIVAL, FIRST)?;
        if needs.redirect {
            traffic.load_stage(Stage::Select, SELECT, LAST)?;
            if order::is_supported() {
                traffic.program::<SchedClassifier>(REDIRECT)?.load()?;
            }
        }
        Ok(traffic)
    }

    fn load_stage(&mut self, stage: Stage, name: &str, stub: &str) -> Result<()> {
        self.program::<SchedClassifier>(stub)?.load()?;
        let program = self.program::<SchedClassifier>(name)?;
        program.load()?;
        let program = program.fd()?.try_clone()?;
        Ok(ProgramArray::try_from(self.map_mut("STAGES")?)?.set(stage as u32, &program, 0)?)
    }

    /// Guards and counts in the driver. It fails if the driver cannot, or the interface has an XDP program.
    pub fn attach_xdp(&self, index: u32) -> Result<Attached> {
        Ok(Attached(link::create(self.descriptor(XDP)?, index, link::Place::Driver)?))
    }

    /// Runs a stage in tc without a qdisc, first or last among such programs. It fails before Linux 6.6.
    pub fn attach_tc(&self, index: u32, stage: Stage) -> Result<Attached> {
        let (name, place) = linked(stage);
        Ok(Attached(link::create(self.descriptor(name)?, index, place)?))
    }

    /// Lets a link that [`Self::attach_xdp`] has made, perhaps in another process, run this program.
    pub fn retarget_xdp(&self, link: &Attached) -> Result<()> {
        Ok(link::update(link.0.as_fd(), self.descriptor(XDP)?)?)
    }

    /// The same for [`Self::attach_tc`].
    pub fn retarget_tc(&self, link: &Attached, stage: Stage) -> Result<()> {
        Ok(link::update(link.0.as_fd(), self.descriptor(linked(stage).0)?)?)
    }

    /// Whether nobody has attached a program behind the link that redirects.
    pub fn redirects_last(&self, index: u32) -> Result<bool> {
        Ok(order::last_program(index)? == Some(self.0.program(REDIRECT).ok_or(REDIRECT)?.info()?.id()))
    }

    /// The program of a filter that runs a stage for as long as this process lives. [`Stage::Arrival`]'s answers
    /// with an action, and [`Stage::Select`]'s with whether the filter's action is to redirect the packet.
    pub fn filter_program(&self, stage: Stage) -> Result<BorrowedFd<'_>> {
        self.descriptor(match stage {
            Stage::Arrival => FIRST,
            Stage::Select => LAST,
        })
    }

    pub fn set(&mut self, setting: Setting, value: u64) -> Result<()> {
        Ok(Array::try_from(self.map_mut("SETTINGS")?)?.set(setting as u32, value, 0)?)
    }

    pub fn set_interface(&mut self, index: u32, interface: Option<Interface>) -> Result<()> {
        self.put("INTERFACES", index, interface.map(Interface::to_words))
    }

    pub fn set_flow(&mut self, key: FlowKey, stream: Option<u32>) -> Result<()> {
        self.put("FLOWS", key, stream)
    }

    /// Adds the first `bits` of `place` to a set, or takes them out.
    pub fn set_member(&mut self, set: Set, (place, bits): (Place, u32), is_member: bool) -> Result<()> {
        let name = match set {
            Set::Places => "PLACES",
            Set::Prefixes => "PREFIXES",
        };
        let (mut trie, key) = (LpmTrie::try_from(self.map_mut(name)?)?, Key::new(bits, place));
        Ok(if is_member { trie.insert(&key, 0u32, 0) } else { trie.remove(&key) }?)
    }

    /// The bytes of a class that have ever arrived on the interfaces that had this slot.
    pub fn bytes(&self, slot: u32, class: Class) -> Result<u64> {
        self.sum("BYTES", class.counter(slot))
    }

    pub fn verdicts(&self, verdict: Verdict) -> Result<u64> {
        self.sum("VERDICTS", verdict as u32)
    }

    /// Lets [`Self::bytes`] go on from an earlier program's count. No packet may have been counted yet.
    pub fn preset_bytes(&mut self, slot: u32, class: Class, bytes: u64) -> Result<()> {
        self.preset("BYTES", class.counter(slot), bytes)
    }

    /// The same for [`Self::verdicts`].
    pub fn preset_verdicts(&mut self, verdict: Verdict, count: u64) -> Result<()> {
        self.preset("VERDICTS", verdict as u32, count)
    }

    /// The guard's sources, each with the time until which it has paid for its connections.
    pub fn sources(&self) -> Result<Vec<(Place, u64)>> {
        let map = HashMap::<_, Place, u64>::try_from(self.0.map("SOURCES").ok_or("SOURCES")?)?;
        Ok(map.iter().take(MAX_SOURCES).flatten().collect())
    }

    pub fn set_source(&mut self, source: Place, paid_until: u64) -> Result<()> {
        self.put("SOURCES", source, Some(paid_until))
    }

    pub fn inventory(&self, uses: &Uses) -> Result<Inventory> {
        let on = |hook: &str, names: &[String]| match names {
            [] => "nowhere".into(),
            _ => format!("{hook} of {}", names.join(", ")),
        };
        let places = [
            (XDP, on("the driver", &uses.xdp)),
            (ARRIVAL, on("the ingress", &[&uses.arrival_link[..], &uses.arrival_filter].concat())),
            (REDIRECT, on("the ingress", &uses.redirect_link)),
            (SELECT, on("the ingress", &uses.redirect_filter)),
            (FIRST, on("a filter", &uses.arrival_filter)),
            (LAST, on("a filter", &uses.redirect_filter)),
        ];
        let loaded =
            places.iter().filter(|(name, _)| self.0.program(name).is_some_and(|one| one.fd().is_ok()));
        let loaded: Vec<_> = loaded.map(|(name, place)| (*name, &**place)).collect();
        let mut inventory = Inventory::of(&self.0, &loaded)?;
        inventory.update("INTERFACES", self.len::<u32, [u32; 3]>("INTERFACES")?, None);
        inventory.update("FLOWS", self.len::<FlowKey, u32>("FLOWS")?, None);
        inventory.update("SOURCES", self.len::<Place, u64>("SOURCES")?, None);
        Ok(inventory)
    }

    fn program<T>(&mut self, name: &str) -> Result<&mut T>
    where
        for<'a> &'a mut T: TryFrom<&'a mut Program, Error = aya::programs::ProgramError>,
    {
        Ok(self.0.program_mut(name).ok_or(name)?.try_into()?)
    }

    fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        Ok(self.0.program(name).ok_or(name)?.fd()?.as_fd())
    }

    fn map_mut(&mut self, name: &str) -> Result<&mut Map> {
        Ok(self.0.map_mut(name).ok_or(name)?)
    }

    fn put<K: aya::Pod, V: aya::Pod>(&mut self, name: &str, key: K, value: Option<V>) -> Result<()> {
        let mut map = HashMap::<_, K, V>::try_from(self.map_mut(name)?)?;
        match value.map(|value| map.insert(key, value, 0)).unwrap_or_else(|| map.remove(&key)) {
            Err(MapError::SyscallError(error)) if error.io_error.kind() == std::io::ErrorKind::NotFound => {
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    fn len<K: aya::Pod, V: aya::Pod>(&self, name: &str) -> Result<usize> {
        let map = self.0.map(name).ok_or(name)?;
        // A walk starts over whenever its key is evicted.
        Ok(HashMap::<_, K, V>::try_from(map)?.keys().take(MAX_SOURCES).count())
    }

    fn preset(&mut self, name: &str, index: u32, count: u64) -> Result<()> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let counts: Vec<_> = (0..cpus).map(|cpu| if cpu == 0 { count } else { 0 }).collect();
        Ok(PerCpuArray::try_from(self.map_mut(name)?)?.set(index, PerCpuValues::try_from(counts)?, 0)?)
    }

    fn sum(&self, name: &str, index: u32) -> Result<u64> {
        let counters = PerCpuArray::<_, u64>::try_from(self.0.map(name).ok_or(name)?)?;
        Ok(counters.get(&index, 0)?.iter().fold(0, |sum, one| sum.wrapping_add(*one)))
    }
}
