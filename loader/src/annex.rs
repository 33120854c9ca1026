//! The annex: room for many match rules. Their maps take megabytes even while empty, so a bus begins with small ones.

use crate::kernel::{system_error, typed};
use crate::sys::{MAPPED, Mapping, Plain};
use crate::table::Table;
use crate::{Programs, inventory};
use aya::maps::{Array, ArrayOfMaps, HashMap, IterableMap, MapData};
use busway_shared::lane::Hits;
use busway_shared::lane::maps::{FEW_RULES, MAX_RULES, Rule, RuleKey};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// `BPF_F_NO_PREALLOC` and `BPF_F_RDONLY_PROG`, as for all tables.
const TABLE: u32 = 1 | 1 << 7;

const FURTHER: usize = MAX_RULES - FEW_RULES;

pub(crate) type Rules = Table<Plain<RuleKey>, Plain<Rule>>;

/// The daemon's view.
pub(crate) struct Annex {
    /// The table of rules that is no longer used.
    pub small: Rules,
    /// Those of the rules from [`FEW_RULES`] on.
    pub hits: Mapping<Hits, FURTHER>,
    pub rows: [inventory::MapRow; 2],
}

impl Annex {
    /// Puts the large table of rules in the place of the one `in_use`.
    pub fn open([rules, hits]: [OwnedFd; 2], in_use: &mut Rules) -> io::Result<Self> {
        let row = |name, kind, map: &OwnedFd| {
            inventory::row(name, kind, &MapData::from_fd(map.try_clone()?).map_err(system_error)?)
        };
        let rows = [row("ANNEX_RULES", "hash", &rules)?, row("ANNEX_HITS", "array", &hits)?];
        Ok(Self { hits: Mapping::new(hits.as_fd())?, small: std::mem::replace(in_use, typed(rules)?), rows })
    }
}

impl Programs {
    /// The descriptors for [`Kernel::open_annex`](crate::Kernel::open_annex). The first call makes the maps, which
    /// takes CAP_BPF and some milliseconds.
    pub fn annex(&mut self) -> io::Result<[OwnedFd; 2]> {
        let [rules, hits] = match self.annex.take() {
            Some(made) => made,
            None => self.make_annex().map_err(io::Error::other)?,
        };
        let [rules, hits] = self.annex.insert([rules, hits]);
        Ok([rules.try_clone()?, hits.try_clone()?])
    }

    fn make_annex(&mut self) -> Result<[OwnedFd; 2], Box<dyn std::error::Error + Send + Sync>> {
        let rules = HashMap::<_, Plain<RuleKey>, Plain<Rule>>::create(MAX_RULES.try_into()?, TABLE)?;
        let hits = Array::<_, u64>::create(FURTHER.try_into()?, MAPPED)?;
        ArrayOfMaps::try_from(self.ebpf.map_mut("ALL_RULES").ok_or("ALL_RULES")?)?.set(0, &rules, 0)?;
        ArrayOfMaps::try_from(self.ebpf.map_mut("MORE_HITS").ok_or("MORE_HITS")?)?.set(0, &hits, 0)?;
        Ok([rules.map().fd().as_fd().try_clone_to_owned()?, hits.map().fd().as_fd().try_clone_to_owned()?])
    }
}
