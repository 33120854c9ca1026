//! Which cgroup a client's process is in.

/// The cgroup's path. Processes that have ended, or that `/proc` hides, all get the empty one, so neither is a way
/// around a limit.
pub fn of(pid: u32) -> String {
    let table = std::fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    path(&String::from_utf8_lossy(&table)).into()
}

/// In the unified hierarchy, or in systemd's own on a machine that does not use that.
fn path(table: &str) -> &str {
    let within = |hierarchy| table.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(hierarchy));
    let unified = within(":");
    unified.filter(|&path| path != "/").or_else(|| within("name=systemd:")).or(unified).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unified_hierarchy_counts_where_it_is_in_use() {
        let tables = [
            "0::/a.service\n",
            "2:cpu:/c\n1:name=systemd:/b\n0::/\n",
            "1:name=systemd:/\n0::/a\n",
            "0::/\n",
            "",
        ];
        assert_eq!(tables.map(path), ["/a.service", "/b", "/a", "/", ""]);
    }
}
