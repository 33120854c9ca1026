//! What a daemon may send to the privileged processes. No request makes the launcher run anything but a service
//! of its directories, and the network helper reads a request as it would be written.
//!
//! The helper that loads the programs has no parser: each of its requests is one byte.

use std::fs;

use busway_config::{Launch, ServiceDir};
use busway_daemon::parsers::LauncherRequest;
use busway_shaper::Plan;
use busway_shaper::protocol::{self, Request};

use crate::{Target, directory_with};

pub const TARGET: Target = Target { name: "helper", check: |input| launcher(input) | network(input), seeds };

fn launcher(packet: &[u8]) -> bool {
    let Some(request) = LauncherRequest::decode(packet) else { return false };
    let LauncherRequest::Start(_, name) = request else { return true };
    let service = |name| format!("[D-BUS Service]\nName={name}\nExec={name}\nUser=root\n");
    let outside = directory_with("a.c.service", service("a.c").as_bytes());
    let path = outside.path().join("d");
    fs::create_dir(&path).unwrap();
    fs::write(path.join("a.b.service"), service("a.b")).unwrap();
    let launch = Launch::find(&[ServiceDir { path, transient: false }], &name);
    assert_eq!(launch.ok().map(|launch| launch.arguments), (name == "a.b").then(|| vec![name]));
    true
}

fn network(line: &[u8]) -> bool {
    if let Ok(plan) = protocol::receive::<Plan>(line) {
        let complaint = plan.check().err();
        assert!(!complaint.iter().any(|text| text.contains(char::is_control)), "{complaint:?}");
        return complaint.is_none();
    }
    let Ok(request) = protocol::receive::<Request>(line) else { return false };
    let mut written = Vec::new();
    protocol::send(&mut written, &request).unwrap();
    let again: Request = protocol::receive(&written[..]).unwrap();
    assert_eq!(format!("{again:?}"), format!("{request:?}"));
    true
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "12345678Sa.b",
        "12345678S../a.c",
        "12345678K",
        r#"{"shape":["eth0"],"without_xdp":false,"guard":{"interfaces":["a"],"allow":["::/0"],"rate":{"per_minute":1,"burst":2,"ipv6_prefix":64},"listeners":["[::1]:7"]}}"#,
        r#"{"SetStream":{"id":1,"rate":9,"flows":[{"protocol":"Udp","local":"10.0.0.1","local_port":1,"remote":null,"remote_port":0}]}}"#,
        r#"{"SetBackground":{"interface":"eth0","rate":5000}}"#,
    ])
}
