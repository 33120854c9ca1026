//! Re-execution: the installed program takes the bus's place, and no client notices.

mod kept;
mod mishaps;
mod processes;
mod refusals;
mod sample;
pub mod scenes;
mod streams;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    for register in [
        kept::register,
        mishaps::register,
        processes::register,
        refusals::register,
        sample::register,
        streams::register,
    ] {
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

/// Installs a program that is ours, but first runs these statements of C if an argument, `flag`, begins so.
/// `relay` copies a line from one descriptor to another.
fn install_with_prelude(bus: &Bus, beginning: &str, statements: &str) {
    let headers = ["fcntl", "stdlib", "string", "sys/sendfile", "sys/socket", "sys/stat", "unistd"];
    let (headers, busd) = (headers.map(|name| format!("#include <{name}.h>\n")).concat(), binary("busd"));
    let text = format!(
        "{headers} void relay(int from, int to) {{
            for (char one = 0; one != 10 && read(from, &one, 1) > 0;) write(to, &one, 1);
        }}
        int main(int count, char **arguments) {{
            for (char **next = arguments, *flag; (flag = *next); next++)
                if (strstr(flag, {beginning:?}) == flag) {{ {statements} }}
            return execv({busd:?}, arguments);
        }}"
    );
    let [source, program] = ["prelude.c", "prelude"].map(|name| bus.dir().join(name));
    fs::write(&source, text).unwrap();
    run(Command::new(tool("cc")).arg(source).arg("-o").arg(&program)).success();
    install(bus.dir(), &program);
}

/// A bus that runs a copy of the program, which the test can replace.
fn start_installed(setup: Setup) -> Bus {
    let mut command = command_installed(&setup);
    Bus::spawn(setup, &mut command)
}

/// Only root's files get the helper's privileges.
fn command_installed(setup: &Setup) -> Command {
    if setup.target.is_accelerated() && !rustix::process::geteuid().is_root() {
        skip("only root can install a program for the helper");
    }
    install(setup.dir(), &binary("busd"));
    let mut command = Command::new(installed(setup.dir()));
    command.args(setup.command().get_args());
    command
}
