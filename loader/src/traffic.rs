//! The programs on network interfaces: loading and attaching them, and typed views of their maps.
//!
//! Only loading takes more than CAP_NET_ADMIN. All that is attached here is a link, which ends with this process.

mod order;

use crate::Inventory;
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, Map, MapError, PerCpuArray, ProgramArray};
use aya::programs::links::{FdLink, LinkOrder};
use aya::programs::tc::TcAttachOptions;
use aya::programs::{Program, SchedClassifier, TcAttachType, Xdp, XdpMode};
use aya::{Ebpf, EbpfLoader};
use busway_shared::traffic::maps::{Class, FlowKey, Interface, Place, Setting, Stage, Verdict};
use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd};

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

/// A program on an interface. Dropping it takes the program off.
pub struct Attached {
    _link: FdLink,
}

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

impl Traffic {
    /// An error is one line that ends in the kernel's reason.
    pub fn load(needs: Needs) -> std::result::Result<Self, String> {
        Self::try_load(needs).map_err(|error| {
            // A verifier's log is long, and ends in the reason and a line of statistics.
            let chain = std::iter::successors(Some::<&dyn Error>(&*error), |&error| error.source());
            let text = chain.map(|error| format!("{error}\n")).collect::<String>();
            let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
            lines[lines.len().saturating_sub(5)..].join(" / ")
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
    pub fn attach_xdp(&mut self, index: u32) -> Result<Attached> {
        let program = self.program::<Xdp>(XDP)?;
        let link = program.attach_to_if_index(index, XdpMode::Driver)?;
        Ok(Attached { _link: program.take_link(link)?.try_into()? })
    }

    /// Runs a stage in tc without a qdisc, first or last among such programs. It fails before Linux 6.6.
    pub fn attach_tc(&mut self, interface: &str, stage: Stage) -> Result<Attached> {
        let (name, order) = match stage {
            Stage::Arrival => (ARRIVAL, LinkOrder::first()),
            Stage::Select => (REDIRECT, LinkOrder::last()),
        };
        let program = self.program::<SchedClassifier>(name)?;
        let link = program.attach_with_options(
            interface,
            TcAttachType::Ingress,
            TcAttachOptions::TcxOrder(order),
        )?;
        Ok(Attached { _link: program.take_link(link)?.try_into()? })
    }

    /// Whether nobody has attached a program behind the link that redirects.
    pub fn redirects_last(&self, index: u32) -> Result<bool> {
        Ok(order::last_program(index)? == Some(self.0.program(REDIRECT).ok_or(REDIRECT)?.info()?.id()))
    }

    /// The program of a filter that runs a stage for as long as this process lives. [`Stage::Arrival`]'s answers
    /// with an action, and [`Stage::Select`]'s with whether the filter's action is to redirect the packet.
    pub fn filter_program(&self, stage: Stage) -> Result<BorrowedFd<'_>> {
        let name = match stage {
            Stage::Arrival => FIRST,
            Stage::Select => LAST,
        };
        Ok(self.0.program(name).ok_or(name)?.fd()?.as_fd())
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
        let most = busway_shared::traffic::maps::MAX_SOURCES;
        Ok(HashMap::<_, K, V>::try_from(map)?.keys().take(most).count())
    }

    fn sum(&self, name: &str, index: u32) -> Result<u64> {
        let counters = PerCpuArray::<_, u64>::try_from(self.0.map(name).ok_or(name)?)?;
        Ok(counters.get(&index, 0)?.iter().fold(0, |sum, one| sum.wrapping_add(*one)))
    }
}
