//! This executable as a zbus program, for what depends on a process's environment or limits.

use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};

use super::*;

/// The variable that makes this executable [`play`].
pub const ROLE: &str = "BUSWAY_TEST_ZBUS";

/// How often it calls `Echo`.
pub const CALLS: u64 = 20;

/// A program that knows of no bus but this one, by one variable.
pub fn command(bus: &Bus, role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let nowhere = format!("unix:path={}/nothing", bus.dir().display());
    let (session, system) =
        if role == "system" { (&*nowhere, bus.address()) } else { (bus.address(), &*nowhere) };
    command.env("DBUS_SESSION_BUS_ADDRESS", session).env("DBUS_SYSTEM_BUS_ADDRESS", system);
    command.env(ROLE, role).env_remove("LD_PRELOAD").env_remove("BUSWAY_INLINE");
    command
}

pub fn play(role: &str) {
    one_thread().block_on(in_time(async {
        let connection =
            if role == "system" { busway::system().await } else { busway::session().await }.unwrap();
        if role == "crowded" {
            let mut stream = MessageStream::from(&connection);
            setrlimit(Resource::Nofile, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
            println!("{}", name(&connection));
            return println!("{}", next(&mut stream).await.unwrap_err());
        }
        for _ in 0..CALLS {
            assert_echoed(&connection, "hello").await;
        }
        let fds = vec![zbus::Fd::from(std::os::fd::OwnedFd::from(crate::descriptors::file_with("")))];
        let reply = connection.call_method(Some(NAME), PATH, Some(INTERFACE), "Reverse", &fds).await.unwrap();
        assert_eq!(reply.data().fds().len(), 1);
        println!("{}", busway::is_inline(&connection));
    }));
}
