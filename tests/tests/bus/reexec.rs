//! Re-execution: the installed program takes the bus's place, and no client notices.

mod kept;
mod processes;
mod refusals;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    for register in [kept::register, processes::register, refusals::register] {
        register(suite);
    }
}

pub fn request() -> Message {
    Message::driver("Reexecute").interface("org.busway.Bus1")
}

#[track_caller]
pub fn reexecute(bus: &Bus) {
    let answer = bus.ask(request());
    assert_eq!(answer.kind, kind::RETURN, "{answer:?}");
}

/// Where the bus of [`start_installed`] has its program.
fn installed(dir: &Path) -> PathBuf {
    dir.join("busd")
}

/// Puts a program in place as a package manager does. Another process writes it, so that no fork of ours holds it open.
fn install(dir: &Path, program: &Path) {
    run(Command::new("install").arg(program).arg(dir.join("busd.new"))).success();
    fs::rename(dir.join("busd.new"), installed(dir)).unwrap();
}

/// A bus that runs a copy of the program, which the test can replace. Only root's files get the helper's privileges.
fn start_installed(setup: Setup) -> Bus {
    if setup.target.is_accelerated() && !rustix::process::geteuid().is_root() {
        skip("only root can install a program for the helper");
    }
    install(setup.dir(), &binary("busd"));
    let mut command = Command::new(installed(setup.dir()));
    command.args(setup.command().get_args());
    Bus::spawn(setup, &mut command)
}
