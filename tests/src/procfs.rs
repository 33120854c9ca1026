//! What `/proc` shows of a process, and starting one with less than the test has.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

use crate::{on_a_thread, skip};

/// Runs `work` on a thread whose children cannot have these capabilities, even as root.
pub fn without<T: Send>(dropped: CapabilitySet, work: impl FnOnce() -> T + Send) -> T {
    on_a_thread(|| {
        let mut sets = capabilities(None).unwrap();
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            set.remove(dropped);
        }
        set_capabilities(None, sets).unwrap();
        set_no_new_privs(true).unwrap();
        work()
    })
}

/// What each of a process's descriptors refers to.
pub fn descriptors_of(pid: u32) -> Vec<PathBuf> {
    match fs::read_dir(format!("/proc/{pid}/fd")) {
        Ok(entries) => entries.flatten().filter_map(|entry| fs::read_link(entry.path()).ok()).collect(),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            skip("may not list the bus's descriptors")
        }
        Err(error) => panic!("cannot list the descriptors of process {pid}: {error}"),
    }
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&child| status_of(child).contains(&format!("\nPPid:\t{pid}\n"))).collect()
}

/// Empty once the process is gone.
pub fn status_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

pub fn bpf_descriptors(pid: u32) -> Vec<String> {
    let descriptors = descriptors_of(pid);
    assert!(!descriptors.is_empty(), "cannot see the bus's descriptors");
    descriptors
        .iter()
        .filter_map(|target| Some(target.to_str()?.strip_prefix("anon_inode:bpf")?.into()))
        .collect()
}
