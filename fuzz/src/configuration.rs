//! A configuration file, dbus-daemon's or our own, reads the same from Windows, and its complaints are clean lines.

use std::path::Path;

use busway_config::{Config, Error, Own};

use crate::{Target, directory_with, from_windows};

pub const TARGET: Target = Target { name: "configuration", check, seeds };

/// These elements would lead to the machine's own files.
const OUTWARD: [&str; 2] = ["include", "servicedir"];

fn check(input: &[u8]) -> bool {
    let letters: String = input.iter().filter(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect();
    if OUTWARD.iter().any(|element| letters.contains(element)) {
        return false;
    }
    let accepted = read(input);
    // A declared encoding yields to the byte order mark.
    if let Some(text) = from_windows(input).filter(|text| !text.contains("encoding")) {
        assert_eq!(read(text.as_bytes()), accepted);
    }
    accepted.is_some()
}

/// What it says, as far as that does not depend on the file's place.
fn read(content: &[u8]) -> Option<String> {
    let directory = directory_with("file", content);
    let path = directory.path().join("file");
    let outcome =
        if content.contains(&b'<') { bus(&path) } else { Own::load(&path).map(|own| format!("{own:?}")) };
    let outcome =
        outcome.inspect_err(|error| assert!(!error.to_string().contains(char::is_control), "{error}"));
    Some(outcome.ok()?.replace(path.to_str().unwrap(), ""))
}

fn bus(path: &Path) -> Result<String, Error> {
    let config = Config::load(path, None)?;
    assert!(!config.warnings.concat().contains(char::is_control), "{:?}", config.warnings);
    Ok(format!("{:?}", (config.listen().ok(), config.limits, config.policy, config.auth, config.user)))
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        r#"<busconfig><type>system</type><user>root</user><fork/><keep_umask/><syslog/><pidfile>p</pidfile>
<listen>unix:path=/a</listen><auth>EXTERNAL</auth><allow_anonymous/><limit name="reply_timeout">5</limit>
<apparmor mode="disabled"/><selinux><associate own="a.b" context="c"/></selinux></busconfig>"#,
        r#"<!DOCTYPE busconfig [<!ENTITY n "a.b">]><busconfig><policy context="default"><allow user="*"/>
<deny own_prefix="&n;"/><allow send_destination="a.b" send_type="signal" send_member="C" send_path="/a" max_fds="1"/>
</policy><policy group="root"><deny receive_sender="a.b" receive_error="a.c" eavesdrop="true" log="true"/>
<allow send_destination_prefix="a" send_interface="a.b" send_broadcast="false" send_requested_reply="true"/>
</policy><policy at_console="false"/></busconfig>"#,
        "shape = [\"eth0\"]\nxdp = false\n[guard]\ninterfaces = [\"eth0\"]\nallow = [\"10.0.0.0/8\"]\nrate = 6\nburst = 2\n",
        "[quota.default]\nbytes = 64_000\nconnections_per_cgroup = 2\n[quota.user.0]\nnames = 1\n",
    ])
}
