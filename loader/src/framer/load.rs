//! Loading the framer, beside a router that works. Its failure costs nothing else.

use super::{Framer, self_test};
use crate::inventory::descriptor;
use crate::{Cause, Inventory, Kernel, Network};
use aya::maps::SockHash;
use aya::programs::SkSkb;
use aya::{Ebpf, EbpfLoader};
use rustix::fs::MemfdFlags;
use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

/// In the order in which [`Framer::open`] takes them. The list of the programs follows.
const MAPS: [&str; 4] = ["MAILBOXES", "FRAMED", "MAILBOX_OF", "BELL"];
pub const HANDLES: usize = MAPS.len() + 1;

const PLACE: &str = "the sockets of tcp: peers, through the map FRAMED";
const PROGRAMS: [(&str, &str); 2] = [("busway_parser", PLACE), ("busway_verdict", PLACE)];

/// A bus without a framer does not pay for its mailboxes.
pub fn sizes(loader: &mut EbpfLoader<'_>, is_wanted: bool) {
    for map in ["MAILBOXES", "SCRATCH"].into_iter().filter(|_| !is_wanted) {
        loader.map_max_entries(map, 1);
    }
}

/// Returns the descriptors for [`Framer::open`]: a file with the cause of its failure, and if that is empty the
/// others. `kernel` is a view of the router's maps.
pub fn load(ebpf: &mut Ebpf, kernel: &Kernel, network: &Network) -> io::Result<Vec<OwnedFd>> {
    let mut cause = File::from(rustix::fs::memfd_create(c"busway-framer", MemfdFlags::CLOEXEC)?);
    match prove(ebpf, kernel, network) {
        Ok(()) => Ok([cause.into()].into_iter().chain(handles(ebpf)?).collect()),
        Err(why) => cause.write_all(why.as_bytes()).map(|()| vec![cause.into()]),
    }
}

fn prove(ebpf: &mut Ebpf, kernel: &Kernel, network: &Network) -> Result<(), String> {
    attach(ebpf).map_err(|error| match Cause::from_load(&*error) {
        Cause::Refused(detail) => {
            format!("the kernel refused the framer ({detail}); it needs CONFIG_BPF_STREAM_PARSER")
        }
        cause => cause.to_string(),
    })?;
    let test =
        || self_test::run(&mut Framer::from_handles(handles(ebpf)?.into_iter())?, kernel.control(), network);
    test().map_err(|error| format!("the kernel failed the framer's self-test ({error}); try a newer one"))
}

fn attach(ebpf: &mut Ebpf) -> Result<(), Box<dyn Error>> {
    let sockets = SockHash::<_, u64>::try_from(ebpf.map("FRAMED").ok_or("FRAMED")?)?.fd().try_clone()?;
    for (name, _) in PROGRAMS {
        let program: &mut SkSkb = ebpf.program_mut(name).ok_or(name)?.try_into()?;
        program.load()?;
        program.attach(&sockets)?;
    }
    Ok(())
}

fn handles(ebpf: &Ebpf) -> io::Result<Vec<OwnedFd>> {
    // The router's inventory has all the object's maps.
    let programs = Inventory { maps: Vec::new(), ..Inventory::of(ebpf, &PROGRAMS)? };
    MAPS.into_iter().map(|name| descriptor(ebpf, name)).chain([programs.pack()]).collect()
}
