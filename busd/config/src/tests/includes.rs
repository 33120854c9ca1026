use std::os::unix::fs::symlink;

use super::*;
use crate::Address;

fn listening_on(name: &str) -> String {
    format!("<busconfig><listen>unix:abstract={name}</listen></busconfig>")
}

fn including(name: &str, times: usize) -> String {
    format!("<busconfig>{}</busconfig>", format!("<include>{name}</include>").repeat(times))
}

#[test]
fn a_deny_is_found_wherever_it_is_included() {
    let machine = Machine::new();
    machine.write("bus.d/first.conf", including("deeper/rules", 1));
    machine.write("bus.d/deeper/rules", DENY);
    for include in [
        "<includedir>bus.d</includedir>",
        "<include>bus.d/first.conf</include>",
        "<include ignore_missing='yes'> bus.d/deeper/rules\n</include>",
    ] {
        assert_refused(machine.load(include), "bus.d/deeper/rules:3", "<deny>");
    }
}

#[test]
fn a_directory_gives_its_conf_files_in_order_and_skips_what_holds_no_rule() {
    let machine = Machine::new();
    machine.write("bus.d/b.conf", listening_on("b"));
    machine.write("bus.d/a.conf", listening_on("a"));
    machine.write("bus.d/a.conf.orig", DENY);
    machine.write("bus.d/directory.conf/c.conf", DENY);
    machine.write("bus.d/empty.conf", "\n");
    symlink("nowhere", machine.path("bus.d/dangling.conf")).unwrap();
    let config = machine.load("<includedir>bus.d</includedir><includedir>absent.d</includedir>").unwrap();
    assert_eq!(config.listen, [Address::Abstract(b"a".into()), Address::Abstract(b"b".into())]);
}

#[test]
fn a_broken_file_in_a_directory_is_refused_because_it_may_deny() {
    let machine = Machine::new();
    machine.write("bus.d/a.conf", DENY.replace("</policy>", ""));
    assert_refused(machine.load("<includedir>bus.d</includedir>"), "bus.d/a.conf:3", "malformed XML");
}

#[test]
fn ignore_missing_forgives_only_the_absence_of_that_file() {
    let machine = Machine::new();
    let optional = "<include ignore_missing='yes'>other</include>";
    assert_eq!(machine.load(optional), Ok(Config::default()));
    assert_refused(machine.load("<include>other</include>"), "bus.conf:2", "cannot include \"other\"");
    machine.write("other", including("absent", 1));
    assert_refused(machine.load(optional), "other:1", "cannot include \"absent\"");
}

#[test]
fn a_cycle_is_refused_under_any_name_but_a_repeat_is_not() {
    let machine = Machine::new();
    symlink("bus.conf", machine.path("alias")).unwrap();
    machine.write("other", including("alias", 1));
    assert_refused(machine.load("<include>other</include>"), "other:1", "would include itself");
    machine.write("other", listening_on("a"));
    assert_eq!(machine.load(&"<include>other</include>".repeat(2)).unwrap().listen.len(), 2);
}

#[test]
fn depth_number_and_size_of_files_are_bounded() {
    let machine = Machine::new();
    for level in 0..40 {
        machine.write(&level.to_string(), including(&(level + 1).to_string(), 2));
    }
    machine.write("40", "<busconfig/>");
    assert_refused(machine.load("<include>0</include>"), "30:1", "more than 32 deep");
    assert!(machine.load("<include>20</include>").unwrap_err().contains("more than 4096 files"));
    assert_refused(machine.load("<include>/dev/zero</include>"), "bus.conf:2", "larger than 1 MiB");
}
