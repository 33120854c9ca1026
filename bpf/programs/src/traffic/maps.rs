//! The maps, and typed access to them.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_F_RDONLY_PROG, BPF_NOEXIST};
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::btf_maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, ProgramArray};
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::TcContext;
use busway_shared::lane::Word;
use busway_shared::traffic::maps::{
    self, Class, FlowKey, Interface, PLACE_BITS, Place, Setting, Stage, Verdict,
};

const TABLE: usize = (BPF_F_NO_PREALLOC | BPF_F_RDONLY_PROG) as usize;

#[btf_map]
static SETTINGS: Array<u64, { maps::SETTINGS }> = Array::new();

#[btf_map]
static STAGES: ProgramArray<2> = ProgramArray::new();

#[btf_map]
static INTERFACES: HashMap<u32, [u32; 3], { maps::MAX_INTERFACES }, TABLE> = HashMap::new();

#[btf_map]
static FLOWS: HashMap<FlowKey, u32, { maps::MAX_STREAMS * maps::MAX_FLOWS_OF_A_STREAM }, TABLE> =
    HashMap::new();

/// From two addresses and a fragment's id to the protocol and the ports of the first fragment.
#[btf_map]
pub static FRAGMENTED: LruHashMap<[u32; 9], [u16; 3], { maps::MAX_FRAGMENTED }> = LruHashMap::new();

#[btf_map]
static BYTES: PerCpuArray<u64, { maps::MAX_INTERFACES * Class::COUNT }> = PerCpuArray::new();

/// A set: where the bus listens. Each of its addresses is there with port 0 too.
#[btf_map]
static PLACES: LpmTrie<Place, u32, { maps::MAX_PLACES }> = LpmTrie::new();

/// A set: the sources that may connect.
#[btf_map]
static PREFIXES: LpmTrie<Place, u32, { maps::MAX_PREFIXES }> = LpmTrie::new();

/// The time until which a source has paid for its connections.
#[btf_map]
static SOURCES: LruHashMap<Place, u64, { maps::MAX_SOURCES }> = LruHashMap::new();

#[btf_map]
static VERDICTS: PerCpuArray<u64, { maps::VERDICTS }> = PerCpuArray::new();

#[inline(always)]
pub fn setting(which: Setting) -> u64 {
    SETTINGS.get(which as u32).copied().unwrap_or(0)
}

/// Returns only if the stage is gone.
#[inline(always)]
pub fn continue_in(context: &TcContext, stage: Stage) {
    // SAFETY: the caller has nothing to drop.
    unsafe { STAGES.tail_call(context, stage as u32) };
}

#[inline(always)]
pub fn interface(index: u32) -> Option<Interface> {
    // SAFETY: the value is copied at once, and its memory outlives this run.
    unsafe { INTERFACES.get(index) }.copied().map(Interface::from_words)
}

#[inline(always)]
pub fn flow(key: &FlowKey) -> Option<u32> {
    // SAFETY: as for `interface`.
    unsafe { FLOWS.get(key) }.copied()
}

#[inline(always)]
pub fn count(counter: u32, bytes: u64) {
    add(BYTES.get_ptr_mut(counter), bytes);
}

#[inline(always)]
pub fn note(verdict: Verdict) {
    add(VERDICTS.get_ptr_mut(verdict as u32), 1);
}

#[inline(always)]
fn add(counter: Option<*mut u64>, amount: u64) {
    if let Some(counter) = counter {
        // SAFETY: the value is this CPU's, and a CPU receives one packet at a time.
        unsafe { *counter = (*counter).wrapping_add(amount) };
    }
}

#[inline(always)]
pub fn is_listening(place: Place) -> bool {
    PLACES.get(&Key::new(PLACE_BITS, place)).is_some()
}

#[inline(always)]
pub fn is_allowed(source: Place) -> bool {
    PREFIXES.get(&Key::new(PLACE_BITS, source)).is_some()
}

/// A source that is new has paid until time 0.
#[inline(always)]
pub fn paid_until(source: &Place) -> Option<&'static Word> {
    // Even an insertion that fails evicts others from a full map.
    let value = SOURCES.get_ptr(source).or_else(|| {
        let _ = SOURCES.insert(source, 0, BPF_NOEXIST.into());
        SOURCES.get_ptr(source)
    });
    // SAFETY: the value is an aligned word of preallocated memory.
    value.map(|value| unsafe { &*value.cast() })
}
