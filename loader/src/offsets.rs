//! Where this kernel keeps the members that the programs read.

use crate::Cause;
use btfparse::{ErrorKind, Offset, Readable, TypeInformation};
use busway_shared::lane::maps::Offsets;

struct Btf(Vec<u8>);

impl Readable for Btf {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = usize::try_from(offset).ok().and_then(|at| self.0.get(at..)?.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or_else(|| btfparse::Error::new(ErrorKind::EOF, "past the end"))?);
        Ok(())
    }
}

pub fn read() -> Result<Offsets, Cause> {
    let btf = Btf(std::fs::read("/sys/kernel/btf/vmlinux").map_err(Cause::NoBtf)?);
    let types = TypeInformation::new(&btf).map_err(|error| Cause::Layout(format!("its types ({error:?})")))?;
    let offset = |structure, member| match types.id_of(structure).map(|id| types.offset_of(id, member)) {
        Some(Ok((_, Offset::ByteOffset(offset)))) => Ok(offset),
        _ => Err(Cause::Layout(format!("{structure}.{member}"))),
    };
    Ok(Offsets {
        message_socket: offset("sk_msg", "sk")?,
        message_target: offset("sk_msg", "sk_redir")?,
        socket_unread: offset("sock", "sk_backlog.rmem_alloc")?,
        socket_psock: offset("sock", "sk_user_data")?,
        socket_ulp: offset("inet_connection_sock", "icsk_ulp_ops")?,
        psock_users: offset("sk_psock", "refcnt")?,
    })
}
