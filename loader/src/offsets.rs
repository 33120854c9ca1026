//! Where this kernel keeps the members that the programs read, from its BTF.
//!
//! Aya does not show a type's members, and the crates that do build a tree of all 150,000 types, which would
//! delay every boot. This only notes where each type is. The self-test checks the result.

use crate::Cause;
use busway_shared::lane::maps::Offsets;

const STRUCT: u32 = 4;
const UNION: u32 = 5;

/// The length of a type's header and of a member's entry.
const ENTRY: usize = 12;

/// Where `strp_msg.offset` is in a socket buffer's `cb`. BTF has the types in between only in some kernels.
const PARSED_IN_CB: u32 = 28;

pub fn read() -> Result<Offsets, Cause> {
    let [sockets @ .., task_sleeps, task_preemptions] = of([
        ("sk_msg", "sk"),
        ("sk_msg", "sk_redir"),
        ("sock", "sk_backlog.rmem_alloc"),
        ("sock", "sk_user_data"),
        ("inet_connection_sock", "icsk_ulp_ops"),
        ("sk_psock", "refcnt"),
        ("task_struct", "nvcsw"),
        ("task_struct", "nivcsw"),
    ])?;
    let [message_socket, message_target, socket_unread, socket_psock, socket_ulp, psock_users] = sockets;
    Ok(Offsets {
        message_socket,
        message_target,
        socket_unread,
        socket_psock,
        socket_ulp,
        psock_users,
        task_sleeps,
        task_preemptions,
    })
}

/// Where in a socket buffer strparser notes how much of it is parsed.
pub fn parser() -> Result<u32, Cause> {
    of([("sk_buff", "cb")]).map(|[cb]| cb + PARSED_IN_CB)
}

/// The offset of each structure's dotted path of members.
pub fn of<const N: usize>(members: [(&str, &str); N]) -> Result<[u32; N], Cause> {
    let bytes = std::fs::read("/sys/kernel/btf/vmlinux").map_err(Cause::NoBtf)?;
    let btf = Btf::index(&bytes).ok_or_else(|| Cause::Layout("its types in a known form".into()))?;
    let mut offsets = [0; N];
    for (offset, (structure, path)) in offsets.iter_mut().zip(members) {
        *offset = btf.offset(structure, path).ok_or_else(|| Cause::Layout(format!("{structure}.{path}")))?;
    }
    Ok(offsets)
}

struct Btf<'a> {
    /// Each type's record. Ids count from 1.
    types: Vec<&'a [u8]>,
    strings: &'a [u8],
}

fn number(record: &[u8], position: usize) -> Option<u32> {
    record.get(position * 4..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn kind(record: &[u8]) -> Option<u32> {
    Some(number(record, 1)? >> 24 & 0x1f)
}

impl<'a> Btf<'a> {
    fn index(bytes: &'a [u8]) -> Option<Self> {
        let header = |position| Some(number(bytes, position)? as usize);
        let section = |position| bytes.get(header(1)? + header(position)?..)?.get(..header(position + 1)?);
        let (mut rest, mut types) = (section(2)?, Vec::new());
        while !rest.is_empty() {
            let count = (number(rest, 1)? & 0xffff) as usize;
            let extra = match kind(rest)? {
                // Pointer, forward, typedef, three qualifiers, function, float, type tag.
                2 | 7..=12 | 16 | 18 => 0,
                // Integer, variable, declaration tag.
                1 | 14 | 17 => 4,
                // Array.
                3 => 12,
                // Enum, function prototype.
                6 | 13 => 8 * count,
                // Also data section and 64-bit enum.
                STRUCT | UNION | 15 | 19 => ENTRY * count,
                _ => return None,
            };
            let record;
            (record, rest) = rest.split_at_checked(ENTRY + extra)?;
            types.push(record);
        }
        Some(Self { types, strings: section(4)? })
    }

    fn is_named(&self, entry: &[u8], name: &str) -> bool {
        let text = number(entry, 0).and_then(|at| self.strings.get(at as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())?.first()) == Some(&0)
    }

    /// The offset in bytes of a dotted path of members.
    fn offset(&self, structure: &str, path: &str) -> Option<u32> {
        let start = self
            .types
            .iter()
            .find(|record| kind(record) == Some(STRUCT) && self.is_named(record, structure))?;
        let (_, bits) = path.split('.').try_fold((*start, 0), |(record, base), name| {
            self.member(record, name).map(|(inner, bits)| (inner, base + bits))
        })?;
        Some(bits / 8)
    }

    /// A member's type and its offset in bits, looking into anonymous structs and unions too.
    fn member(&self, record: &[u8], name: &str) -> Option<(&'a [u8], u32)> {
        if !matches!(kind(record)?, STRUCT | UNION) {
            return None;
        }
        record.chunks_exact(ENTRY).skip(1).find_map(|member| {
            let inner = *self.types.get((number(member, 1)? as usize).checked_sub(1)?)?;
            let bits = number(member, 2)? & 0xff_ffff;
            if self.is_named(member, "") {
                self.member(inner, name).map(|(found, further)| (found, bits + further))
            } else {
                self.is_named(member, name).then_some((inner, bits))
            }
        })
    }
}
