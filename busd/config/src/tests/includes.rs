use std::os::unix::fs::symlink;

use super::*;
use crate::Limit;

fn listening_on(name: &str) -> String {
    format!("<busconfig><listen>unix:abstract={name}</listen></busconfig>")
}

fn including(name: &str, times: usize) -> String {
    format!("<busconfig>{}</busconfig>", format!("<include>{name}</include>").repeat(times))
}

#[test]
fn a_rule_knows_its_file_and_line_wherever_it_is_included() {
    let machine = Machine::new();
    machine.write("bus.d/first.conf", including("deeper/rules", 1));
    machine.write("bus.d/deeper/rules", DENY);
    for include in [
        "<includedir>bus.d</includedir>",
        "<include>bus.d/first.conf</include>",
        "<include ignore_missing='yes'> bus.d/deeper/rules\n</include>",
    ] {
        let config = machine.load(include).unwrap();
        assert_eq!(machine.relative(&config.policy.sections[0].rules[0].origin), "bus.d/deeper/rules:3");
    }
}

#[test]
fn an_included_file_counts_as_if_it_stood_in_its_place() {
    let machine = Machine::new();
    machine.write(
        "other",
        "<busconfig><type>inner</type><user>inner</user><fork/>
         <limit name='auth_timeout'>2</limit><limit name='reply_timeout'>-1</limit></busconfig>",
    );
    let config = machine.load(
        "<type>outer</type><pidfile>pid</pidfile><keep_umask/><limit name='auth_timeout'>1</limit>
         <limit name='reply_timeout'>1</limit><limit name='max_message_size'>1</limit>
         <include>other</include><user>outer</user>",
    );
    let config = config.unwrap();
    assert_eq!((config.bus_type.as_deref(), config.user.as_deref()), (Some("inner"), Some("outer")));
    assert_eq!((config.fork, config.keep_umask, config.pidfile), (true, true, Some("pid".into())));
    assert_eq!(config.limits, [(Limit::AuthTimeout, 2), (Limit::MaxMessageSize, 1)].into());
}

#[test]
fn a_directory_gives_its_conf_files_in_order_and_is_watched_even_if_absent() {
    let machine = Machine::new();
    machine.write("bus.d/b.conf", listening_on("b"));
    machine.write("bus.d/a.conf", listening_on("a"));
    machine.write("bus.d/a.conf.orig", listening_on("c"));
    let config = machine.load("<includedir>bus.d</includedir><includedir>absent.d</includedir>").unwrap();
    assert_eq!(addresses(&config), [Address::Abstract(b"a".into()), Address::Abstract(b"b".into())]);
    assert_eq!(config.watched, [machine.path("bus.d"), machine.path("absent.d")]);
    assert_warnings(&config, &[]);
}

#[test]
fn a_bad_entry_of_a_directory_is_skipped_whole_with_one_warning() {
    let machine = Machine::new();
    let begins_well = "<busconfig><fork/><limit name='auth_timeout'>1</limit><policy user='no such user'/>
        <policy context='default'><allow own='*'/></policy>\n<frok/></busconfig>";
    machine.write("bus.d/a.conf", begins_well);
    machine.write("bus.d/b.conf", "");
    symlink("nowhere", machine.path("bus.d/c.conf")).unwrap();
    machine.write("bus.d/d.conf/inside", "");
    machine.write("bus.d/e.conf", including("a.conf", 1));
    machine.write("bus.d/f\n.conf", "<busconfig>");
    rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("bus.d/g.conf"), rustix::fs::Mode::RUSR).unwrap();
    machine.write("bus.d/z.conf", listening_on("z"));
    let config = machine.load("<includedir>bus.d</includedir>").unwrap();
    assert_eq!(addresses(&config), [Address::Abstract(b"z".into())]);
    assert!(!config.fork && config.limits.is_empty() && config.policy.sections.is_empty());
    assert_warnings(
        &config,
        &[
            ("bus.d/a.conf:3", "<frok>"),
            ("bus.d/b.conf:1", "is empty"),
            ("bus.d/c.conf", "dangling link"),
            ("bus.d/d.conf", "not a regular file"),
            ("bus.d/e.conf", "bus.d/a.conf:3"),
            ("bus.d/f\\n.conf:1", "malformed XML"),
            ("bus.d/g.conf", "not a regular file"),
        ],
    );
}

#[test]
fn ignore_missing_forgives_only_absence() {
    let machine = Machine::new();
    let optional = "<include ignore_missing='yes'>other</include>";
    assert_warnings(&machine.load(optional).unwrap(), &[]);
    assert_refused(machine.load("<include>other</include>"), "bus.conf:2", "cannot include \"other\"");
    machine.write("other", including("absent", 1));
    assert_warnings(&machine.load(optional).unwrap(), &[("other:1", "cannot include \"absent\"")]);
    machine.write("other", "<busconfig>");
    assert_refused(machine.load(optional), "other:1", "malformed XML");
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
