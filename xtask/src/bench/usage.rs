//! What a bus has used, from /proc. A bus is all the descendants of its tether.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// How often its threads have been given a CPU.
pub fn wakeups(tether: u32) -> Result<u64> {
    let switches = |status: String| {
        number(&status, "voluntary_ctxt_switches:") + number(&status, "nonvoluntary_ctxt_switches:")
    };
    Ok(of_threads(tether, "status")?.into_iter().map(switches).sum())
}

/// How long its present threads have run.
pub fn cpu(tether: u32) -> Result<Duration> {
    let nanos = |times: String| times.split(' ').next()?.parse().ok().map(Duration::from_nanos);
    of_threads(tether, "schedstat")?
        .into_iter()
        .map(nanos)
        .sum::<Option<_>>()
        .context("cannot read schedstat")
}

/// The bytes that its processes have resident. Pages that they share count for each.
pub fn resident(tether: u32) -> Result<u64> {
    Ok(descendants(tether)?.iter().map(|(_, status)| number(status, "VmRSS:") * 1024).sum())
}

fn of_threads(tether: u32, file: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for (pid, _) in descendants(tether)? {
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            texts.push(fs::read_to_string(task?.path().join(file))?);
        }
    }
    Ok(texts)
}

/// Each with its status.
fn descendants(root: u32) -> Result<Vec<(u64, String)>> {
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
