//! The policies that the buses run under, as elements of a configuration.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use roxmltree::{Document, ParsingOptions};

const SYSTEM: &str = "/usr/share/dbus-1/system.conf";
const SERVICES: [&str; 2] = ["/usr/share/dbus-1/system.d", "/etc/dbus-1/system.d"];
/// What Busway's package adds, without which `busdctl status` is denied.
const PACKAGE: &str = include_str!("../../../busd/dist/org.busway.conf");

/// dbus-broker 33 gives a user 8 MiB for each connection, modulo 4 GiB. With 16384 that would be nothing.
const OPEN: &str = r#"
    <policy context="default">
      <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
    </policy>
    <limit name="max_completed_connections">16384</limit>
    <limit name="max_connections_per_user">16383</limit>"#;

#[derive(Clone, Copy)]
pub enum Policy {
    /// Allows everything, to thousands of connections.
    Open,
    /// That of this machine's system bus, with the default limits.
    System,
}

impl Policy {
    pub fn elements(self) -> Result<String> {
        match self {
            Self::Open => Ok(OPEN.into()),
            Self::System => system(),
        }
    }
}

/// Including the files would also give a bus the machine's socket, pid file and services. So only policy is copied.
fn system() -> Result<String> {
    let mut files = vec![PathBuf::from(SYSTEM)];
    for directory in SERVICES.into_iter().filter(|directory| Path::new(directory).exists()) {
        let found = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
        let mut found = found.collect::<Result<Vec<_>>>()?;
        found.sort();
        files
            .extend(found.into_iter().filter(|file| file.extension().is_some_and(|ending| ending == "conf")));
    }
    let read = |file: &PathBuf| {
        let text = fs::read_to_string(file).map_err(Into::into);
        text.and_then(|text| policies(&text))
            .with_context(|| format!("cannot take the policy of {}", file.display()))
    };
    Ok(files.iter().map(read).collect::<Result<String>>()? + &policies(PACKAGE)? + &of_the_loads())
}

fn policies(configuration: &str) -> Result<String> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(configuration, options)?;
    let policies = document.root_element().children().filter(|element| element.has_tag_name("policy"));
    Ok(policies.map(|policy| &configuration[policy.range()]).collect())
}

/// What the loads' services would install. dbus-broker 33 knows no `send_destination_prefix`.
fn of_the_loads() -> String {
    let sensors = (0..super::bmc::SERVICES).map(|number| format!(".Sensors{number}"));
    let allow = |suffix| {
        format!(
            r#"<allow own="org.busway.Load{suffix}"/><allow send_destination="org.busway.Load{suffix}"/>"#
        )
    };
    format!(
        r#"<policy context="default">{}</policy>"#,
        sensors.chain([String::new()]).map(allow).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_but_policy_is_taken_from_the_machine() {
        let policy = r#"<policy user="root"><allow own="a.b"/></policy>"#;
        let file = format!(
            r#"<!DOCTYPE busconfig PUBLIC "a" "b"><busconfig><listen>unix:path=/run/bus</listen>{policy}
               <!-- <policy/> --><include>other.conf</include><standard_system_servicedirs/></busconfig>"#
        );
        assert_eq!(super::policies(&file).unwrap(), policy);
    }
}
