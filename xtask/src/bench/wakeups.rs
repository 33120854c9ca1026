//! How often a bus ran, from /proc.

use std::fs;

use anyhow::Result;

/// How often the threads of process `root` and of its descendants have been given a CPU.
pub fn count(root: u32) -> Result<u64> {
    let mut parents = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        // Other processes come and go meanwhile.
        if let Ok(pid) = entry.file_name().to_string_lossy().parse::<u64>()
            && let Ok(status) = fs::read_to_string(entry.path().join("status"))
        {
            parents.push((pid, number(&status, "PPid:")));
        }
    }
    let mut total = 0;
    let mut family = vec![u64::from(root)];
    while let Some(pid) = family.pop() {
        family.extend(parents.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child));
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            let status = fs::read_to_string(task?.path().join("status"))?;
            total +=
                number(&status, "voluntary_ctxt_switches:") + number(&status, "nonvoluntary_ctxt_switches:");
        }
    }
    Ok(total)
}

fn number(status: &str, key: &str) -> u64 {
    status.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap_or(0)
}
