//! Faults that a start passes over, and a reload must not.

use std::os::unix::fs::symlink;
use std::{fs, io};

use rustix::io::Errno;

use super::{DENY, Machine, assert_refused, assert_warnings};
use crate::account::LookUp;
use crate::{Config, Host, Reader, Source};

const MAIN: &str = "<busconfig><includedir>d</includedir></busconfig>";

fn reload(machine: &Machine, host: &Host, previous: &Config) -> Result<Config, String> {
    let source = Source::read(&machine.path("bus.conf")).unwrap();
    Reader::read(&source, host, Some(&previous.history)).map_err(|error| machine.relative(error))
}

#[test]
fn a_read_error_fails_a_reload_unless_the_previous_load_had_it_too() {
    for (file, place) in [("d/a.conf", "d/a.conf"), ("nested", "d/b.conf:1")] {
        let machine = Machine::new();
        let host = machine.host(&[]);
        machine.write("d/a.conf", DENY);
        machine.write("d/b.conf", "<busconfig><include>../nested</include></busconfig>");
        machine.write("nested", DENY);
        let sound = machine.load_file(MAIN).unwrap();
        fs::remove_file(machine.path(file)).unwrap();
        assert_eq!(reload(&machine, &host, &sound).unwrap().policy.sections.len(), 1);

        // Nothing is mapped at address 0, so reading this gives EIO.
        symlink("/proc/self/mem", machine.path(file)).unwrap();
        assert_refused(reload(&machine, &host, &sound), place, "os error 5");
        let started = machine.load_file(MAIN).unwrap();
        assert_warnings(&started, &[(place, "os error 5")]);
        let again = reload(&machine, &host, &started).unwrap();
        assert_eq!(reload(&machine, &host, &again).unwrap().policy.sections.len(), 1);
    }
}

#[test]
fn a_shortage_counts_for_any_file_and_a_refusal_only_for_one_that_was_in_force() {
    let machine = Machine::new();
    machine.write("d/old.conf", DENY);
    machine.write("d/broken.conf", "");
    let history = machine.load_file(MAIN).unwrap().history;
    let needed = |errno: Errno| {
        ["d/old.conf", "d/broken.conf", "d/new.conf"]
            .map(|file| history.needs_path(&machine.path(file), &errno.into()))
    };
    assert_eq!([Errno::MFILE, Errno::NFILE, Errno::NOMEM].map(needed), [[true; 3]; 3]);
    assert_eq!(needed(Errno::ACCESS), [true, false, false]);
}

#[test]
fn a_failed_look_up_fails_a_reload_unless_the_name_was_unresolved_before() {
    let machine = Machine::new();
    machine.write("d/a.conf", DENY);
    let answers: [LookUp; 3] = [
        |_, _| Ok(0),
        |_, _| Err(io::ErrorKind::NotFound.into()),
        |_, _| Err(io::Error::other("the directory is down")),
    ];
    let [known, unknown, down] = answers.map(|look_up| Host { look_up, ..machine.host(&[]) });
    let sound = machine.load_on(&known, MAIN).unwrap();
    assert_refused(reload(&machine, &down, &sound), "d/a.conf:2", "the directory is down");
    assert!(reload(&machine, &unknown, &sound).unwrap().policy.sections.is_empty());

    let started = machine.load_on(&down, MAIN).unwrap();
    assert_warnings(&started, &[("d/a.conf:2", "the directory is down")]);
    assert!(reload(&machine, &down, &started).unwrap().policy.sections.is_empty());
}
