//! What a bus or a load has used, from /proc. A bus is all the descendants of its tether, which itself only sleeps.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;

#[derive(Clone, Copy, Default)]
pub struct Used {
    /// How often the threads have been given a CPU, and how long they have run.
    pub wakeups: u64,
    pub cpu: Duration,
}

/// Follows the present threads of a process and of its descendants.
pub struct Meter {
    threads: Vec<Pid>,
    first: Used,
}

impl Meter {
    pub fn start(root: u32) -> Result<Self> {
        let threads = threads(root)?;
        Ok(Self { first: used(&threads)?, threads })
    }

    pub fn read(&self) -> Result<Used> {
        let last = used(&self.threads)?;
        Ok(Used { wakeups: last.wakeups - self.first.wakeups, cpu: last.cpu - self.first.cpu })
    }
}

pub fn wakeups(tether: u32) -> Result<u64> {
    Ok(used(&threads(tether)?)?.wakeups)
}

pub fn cpu(tether: u32) -> Result<Duration> {
    Ok(used(&threads(tether)?)?.cpu)
}

fn used(threads: &[Pid]) -> Result<Used> {
    let mut sum = Used::default();
    for thread in threads {
        let read = |file| fs::read_to_string(format!("/proc/{thread}/task/{thread}/{file}"));
        let status = read("status").with_context(|| format!("the thread {thread} has ended"))?;
        sum.wakeups +=
            number(&status, "voluntary_ctxt_switches:") + number(&status, "nonvoluntary_ctxt_switches:");
        sum.cpu += Duration::from_nanos(number(&read("schedstat")?, ""));
    }
    Ok(sum)
}

/// In bytes.
#[derive(Default)]
pub struct Memory {
    /// Each resident page, divided by the processes that share it.
    pub pss: u64,
    pub pss_of_files: u64,
    /// The part of `pss` that `maps` counts too. Older kernels map all of an array at once, used or not.
    pub pss_of_maps: u64,
    /// What the kernel charges for the BPF maps that the processes have open.
    pub maps: u64,
}

pub fn memory(tether: u32) -> Result<Memory> {
    let (mut memory, mut maps) = (Memory::default(), HashMap::new());
    for (pid, _) in descendants(tether)? {
        let pages = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        memory.pss += number(&pages, "Pss:") * 1024;
        memory.pss_of_files += number(&pages, "Pss_File:") * 1024;
        let areas = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
        let of_maps = areas.split("anon_inode:bpf-map").skip(1).map(|area| number(area, "Pss:") * 1024);
        memory.pss_of_maps += of_maps.sum::<u64>();
        for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
            let about = fs::read_to_string(descriptor?.path())?;
            if let id @ 1.. = number(&about, "map_id:") {
                maps.insert(id, number(&about, "memlock:"));
            }
        }
    }
    Ok(Memory { maps: maps.values().sum(), ..memory })
}

/// The bytes that its processes have resident. Pages that they share count for each.
pub fn resident(tether: u32) -> Result<u64> {
    Ok(descendants(tether)?.iter().map(|(_, status)| number(status, "VmRSS:") * 1024).sum())
}

/// Those of a process and of its descendants.
pub fn threads(root: u32) -> Result<Vec<Pid>> {
    let mut threads = Vec::new();
    for pid in descendants(root)?.into_iter().map(|(pid, _)| pid).chain([root.into()]) {
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            threads.extend(Pid::from_raw(task?.file_name().to_string_lossy().parse()?));
        }
    }
    Ok(threads)
}

/// Each with its status.
pub fn descendants(root: u32) -> Result<Vec<(u64, String)>> {
    let mut others = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        // Other processes come and go meanwhile.
        if let Ok(pid) = entry.file_name().to_string_lossy().parse::<u64>()
            && let Ok(status) = fs::read_to_string(entry.path().join("status"))
        {
            others.push((pid, status));
        }
    }
    let (mut found, mut parents) = (Vec::new(), vec![u64::from(root)]);
    while let Some(parent) = parents.pop() {
        for child in others.extract_if(.., |(_, status)| number(status, "PPid:") == parent) {
            parents.push(child.0);
            found.push(child);
        }
    }
    Ok(found)
}

fn number(status: &str, key: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok();
    status.lines().find_map(value).unwrap_or(0)
}
