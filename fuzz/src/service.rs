//! A service file gives a service or a warning, reads the same from Windows, and means to the launcher what it
//! means to the bus.

use busway_config::{Launch, ServiceDir, arguments, services};

use crate::{Target, directory_with, from_windows};

pub const TARGET: Target = Target { name: "service", check, seeds };

fn check(input: &[u8]) -> bool {
    let found = read(input);
    if let Some(text) = from_windows(input) {
        assert_eq!(read(text.as_bytes()), found);
    }
    found.is_some()
}

/// The name, and the values of `Exec`, `User` and `SystemdService`.
fn read(content: &[u8]) -> Option<(String, [Option<String>; 3])> {
    let directory = directory_with("a.b.service", content);
    let (directories, mut warnings) =
        ([ServiceDir { path: directory.path().into(), transient: false }], vec![]);
    let found = services(&directories, &mut warnings).pop_first();
    assert!(found.is_some() || warnings.len() == 1);
    assert!(!warnings.concat().contains(char::is_control), "{warnings:?}");
    let expected = (found.as_ref().filter(|(name, _)| name == "a.b")).and_then(|(_, service)| {
        Some(Launch { arguments: arguments(service).ok()?, user: service.user.clone()? })
    });
    assert_eq!(Launch::find(&directories, "a.b").ok(), expected);
    found.map(|(name, service)| (name, [service.exec, service.user, service.systemd_service]))
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "[D-BUS Service]\nName=a.b\nExec=/bin/x 'a b' \"c\\\\\"\"\nUser=root\nSystemdService=x.service\n",
        "# é\n[Other]\nA[de]=b\n [D-BUS Service] \nName = a.c\nExec=\\s\\t\\n\\r\nName=d.e\n",
    ])
}
