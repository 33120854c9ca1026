//! The maps, and typed access to them. Their values are declared as plain words, since the kernel checks a
//! value's BTF and takes few of Rust's types.

use crate::write::Write;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_F_RDONLY_PROG};
use aya_ebpf::btf_maps::{
    Array, ArrayOfMaps, HashMap, HashOfMaps, ProgramArray, RingBuf, SkStorage, SockMap,
};
use aya_ebpf::helpers::generated::bpf_sk_storage_get;
use aya_ebpf::macros::btf_map;
use busway_shared::lane::maps::{
    self, Atom, Control, Decision, FEW_RULES, MAX_RULES, Name, Rule, RuleKey, Storage,
};
use busway_shared::lane::{Atomic, Cell, Hits, LANES, LaneId, Members};
use busway_shared::tap::{self, Ring};
use core::ptr;

pub const fn words<T>() -> usize {
    size_of::<T>() / 8
}

pub const MAPPED: usize = BPF_F_MMAPABLE as usize;
const TABLE: usize = (BPF_F_NO_PREALLOC | BPF_F_RDONLY_PROG) as usize;

pub type Sockets = SockMap<{ maps::SOCKETS }>;

/// The lane sockets and the sinks. The gate is attached to this, and both outlast upgrades.
#[btf_map]
pub static SOCKETS: Sockets = SockMap::new();

/// Where the gate finds the router. It outlasts upgrades too.
#[btf_map]
pub static ROUTER: ProgramArray<1> = ProgramArray::new();

/// Where all other programs find the sockets: after an upgrade, those are in an earlier object's map.
#[btf_map]
static SOCKETS_IN_USE: ArrayOfMaps<Sockets, 1> = ArrayOfMaps::new();

/// The daemon's one socket. The injector is attached to this.
#[btf_map]
static INJECTOR: SockMap<1> = SockMap::new();

#[btf_map]
static STORAGE: SkStorage<[u64; words::<Storage>()]> = SkStorage::new();

#[btf_map]
static CONTROL: Array<[u64; words::<Control>()], 1, MAPPED> = Array::new();

#[btf_map]
static CELLS: Array<[u64; words::<Cell>()], LANES, MAPPED> = Array::new();

#[btf_map]
static NAMES: HashMap<u64, [u64; words::<Name>()], { maps::MAX_NAMES }, TABLE> = HashMap::new();

/// Under the keys of their names.
#[btf_map]
static POOLS: HashMap<u64, [u64; words::<Members>()], { maps::MAX_POOLS }, TABLE> = HashMap::new();

type Rules<const N: usize> = HashMap<[u64; words::<RuleKey>()], [u64; words::<Rule>()], N, TABLE>;

#[btf_map]
static RULES: Rules<FEW_RULES> = HashMap::new();

/// Apart from the rules, which programs cannot change and which move.
#[btf_map]
static HITS: Array<u64, FEW_RULES, MAPPED> = Array::new();

/// The annex, which the helper makes once those two are too small.
#[btf_map]
static ALL_RULES: ArrayOfMaps<Rules<MAX_RULES>, 1> = ArrayOfMaps::new();
#[btf_map]
static MORE_HITS: ArrayOfMaps<Array<u64, { MAX_RULES - FEW_RULES }, MAPPED>, 1> = ArrayOfMaps::new();

#[btf_map]
static ATOMS: HashMap<u64, [u64; words::<Atom>()], { maps::MAX_ATOMS }, TABLE> = HashMap::new();

/// A set: its values mean nothing.
#[btf_map]
static DECISIONS: HashMap<[u64; words::<Decision>()], u64, { maps::MAX_DECISIONS }, TABLE> = HashMap::new();

/// By slot. A ring is made when it is asked for, so that an unwatched bus has no memory in any.
#[btf_map]
static TAPS: HashOfMaps<u32, Array<[u64; words::<Ring>()], 1, MAPPED>, { tap::TAPS }> = HashOfMaps::new();

/// Wakes the daemon. It then looks at every peer that it waits for, so a full ring loses nothing.
#[btf_map]
static DOORBELL: RingBuf<u64, { 64 * 1024 }> = RingBuf::new();

#[inline(always)]
pub fn sockets() -> Option<&'static Sockets> {
    SOCKETS_IN_USE.get(0)
}

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    // SAFETY: the value has the type's size, any bits are valid, and an array's values never move.
    CONTROL.get_ptr(0).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
pub fn cell(lane: LaneId) -> Option<&'static Cell> {
    // SAFETY: as for `control`.
    CELLS.get_ptr(lane.0).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a small constant")]
pub fn hits(rule: u32) -> Option<&'static Hits> {
    let value = match rule.checked_sub(FEW_RULES as u32) {
        None => HITS.get_ptr(rule),
        Some(further) => MORE_HITS.get(0)?.get_ptr(further),
    };
    // SAFETY: as for `control`. The annex is never replaced.
    value.map(|value| unsafe { &*value.cast() })
}

/// The daemon may replace an entry while it is read. The generation then tells.
#[inline(always)]
pub fn name(hash: u64) -> Option<&'static Name> {
    // SAFETY: the value has the type's size, any bits are valid, and its memory outlives this run.
    NAMES.get_ptr(hash).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
pub fn pool(hash: u64) -> Option<&'static Members> {
    // SAFETY: as for `name`.
    POOLS.get_ptr(hash).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "there are few slots")]
pub fn tap(slot: usize) -> Option<&'static Ring> {
    // SAFETY: as for `name`. The kernel frees a ring only after the runs that could have found it.
    unsafe { TAPS.get_value_ptr_mut(&(slot as u32), &0).map(|value| &*value.cast()) }
}

#[inline(always)]
pub fn rule(key: &RuleKey) -> Option<&'static Rule> {
    // SAFETY: the key is aligned words without padding.
    let key = unsafe { &*ptr::from_ref(key).cast::<[u64; words::<RuleKey>()]>() };
    let value =
        if control()?.has_annex.load() == 0 { RULES.get_ptr(key) } else { ALL_RULES.get(0)?.get_ptr(key) };
    // SAFETY: as for `name`.
    value.map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
pub fn atom(key: u64) -> Option<&'static Atom> {
    // SAFETY: as for `name`.
    ATOMS.get_ptr(key).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
pub fn is_permitted(decision: &Decision) -> bool {
    // SAFETY: the key is aligned words without padding.
    let key = unsafe { &*ptr::from_ref(decision).cast::<[u64; words::<Decision>()]>() };
    DECISIONS.get_ptr(key).is_some()
}

/// The storage of the socket that is being written to.
///
/// # Safety
///
/// Call it once in a run.
#[inline(always)]
pub unsafe fn storage(write: Write) -> Option<&'static mut Storage> {
    let map = ptr::from_ref(&STORAGE).cast_mut().cast();
    // SAFETY: the socket is locked while the program runs, and the daemon wrote a valid value. Aya's own
    // accessor takes only another kind of program's context.
    unsafe { bpf_sk_storage_get(map, write.socket().cast(), ptr::null_mut(), 0).cast::<Storage>().as_mut() }
}

#[inline(always)]
pub fn wake_daemon() {
    // A full ring has woken it already.
    let _ = DOORBELL.output(0, 0);
}
