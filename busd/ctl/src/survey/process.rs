//! A peer's process, from /proc. The process chose these texts itself.

use std::fs;

use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct Process {
    pub pid: Option<u32>,
    #[serde(rename = "process")]
    pub name: Option<String>,
    pub unit: Option<String>,
}

impl Process {
    /// `pid` must be a number in this machine's /proc.
    pub(super) fn read(pid: u32) -> Self {
        let name = file(pid, "comm").map(|name| name.strip_suffix('\n').unwrap_or(&name).to_owned());
        Self { pid: Some(pid), name, unit: file(pid, "cgroup").and_then(|text| unit(&text).map(Into::into)) }
    }

    /// `name`, and what is known of its process: `:1.4 (polkitd, pid 371, polkit.service)`.
    pub fn introduce(&self, name: &str) -> String {
        let known = [self.name.clone(), self.pid.map(|pid| format!("pid {pid}")), self.unit.clone()];
        let known: Vec<_> = known.into_iter().flatten().collect();
        if known.is_empty() { name.to_owned() } else { format!("{name} ({})", known.join(", ")) }
    }
}

pub fn command_line(process: &Process) -> Option<Vec<String>> {
    // Without a name, the number is not known to be this machine's.
    let text = file(process.name.as_ref().and(process.pid)?, "cmdline").filter(|text| !text.is_empty())?;
    Some(text.split_terminator('\0').map(Into::into).collect())
}

fn file(pid: u32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).ok()?).into_owned())
}

/// The innermost unit, so that a user's service is not just `user@1000.service`.
fn unit(cgroups: &str) -> Option<&str> {
    let hierarchy = |name| cgroups.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(name));
    let path = hierarchy("name=systemd:").or_else(|| hierarchy(":"))?;
    path.rsplit('/')
        .find(|part| [".service", ".scope", ".socket", ".mount"].iter().any(|end| part.ends_with(end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_is_the_innermost_in_systemds_hierarchy() {
        for (cgroups, expected) in [
            ("0::/init.scope\n", Some("init.scope")),
            ("0::/system.slice/systemd-udevd.service/udev\n", Some("systemd-udevd.service")),
            (
                "0::/user.slice/user-1000.slice/user@1000.service/app.slice/dconf.service\n",
                Some("dconf.service"),
            ),
            ("3:cpu:/other.service\n1:name=systemd:/system.slice/a.service\n0::/\n", Some("a.service")),
            ("0::/\n", None),
        ] {
            assert_eq!(unit(cgroups), expected);
        }
    }
}
