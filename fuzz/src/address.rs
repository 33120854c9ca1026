//! An address that parses means the same once it is written out again, and a complaint is one clean line.

use std::os::unix::ffi::OsStrExt;

use busway_config::{Address, Family, Listen, Tcp, escape};

use crate::Target;

pub const TARGET: Target = Target { name: "address", check, seeds };

fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    match text.parse::<Listen>() {
        Ok(listen) => {
            let written: Vec<_> = listen.alternatives.iter().map(write).collect();
            assert_eq!(written.join(";").parse(), Ok(listen));
            true
        }
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control), "{error}");
            false
        }
    }
}

fn write(address: &Address) -> String {
    match address {
        Address::Path(path) => format!("unix:path={}", escape(path.as_os_str().as_bytes())),
        Address::Dir(path) => format!("unix:dir={}", escape(path.as_os_str().as_bytes())),
        Address::Abstract(name) => format!("unix:abstract={}", escape(name)),
        Address::Runtime => "unix:runtime=yes".into(),
        Address::Systemd => "systemd:".into(),
        Address::Tcp(Tcp { host, bind, port, family }) => {
            // As in dbus-daemon, `*` means every interface only as the value of `bind`.
            let bind = match bind {
                Some(bind) if bind == host => String::new(),
                Some(bind) => format!("bind={},", escape(bind.as_bytes())),
                None => "bind=*,".into(),
            };
            let family = match family {
                None => "",
                Some(Family::Ipv4) => "family=ipv4",
                Some(Family::Ipv6) => "family=ipv6",
            };
            format!("tcp:host={},{bind}port={port},{family}", escape(host.as_bytes()))
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "unix:path=/run/my%20bus,guid=01;unix:abstract=a%ff;unix:tmpdir=/tmp",
        "tcp:host=*",
        "launchd:env=A;systemd:;unix:runtime=yes",
        "tcp:host=%3a%3a1,bind=*,port=7,family=ipv6",
    ])
}
