use super::*;
use crate::{Address, Limit};

#[test]
fn addresses_keep_their_order_and_the_last_limit_wins() {
    let config = load(
        "<type>session</type><keep_umask/><auth>EXTERNAL</auth>
         <listen>unix:path=/a</listen><listen>unix:runtime=yes</listen>
         <limit name='auth_timeout'>5</limit><limit name='auth_timeout'>0</limit>
         <limit name='max_outgoing_bytes'>5000000000</limit>",
    );
    let listen = vec![Address::Path("/a".into()), Address::Runtime];
    let limits = [(Limit::AuthTimeout, 0), (Limit::MaxOutgoingBytes, 5_000_000_000)].into();
    assert_eq!(config, Ok(Config { listen, limits, ..Config::default() }));
}

#[test]
fn a_byte_order_mark_line_ends_spaces_and_comments_change_nothing() {
    let untidy = "\u{feff}<?xml version='1.0'?>\r\n<!DOCTYPE busconfig SYSTEM 'busconfig.dtd'>\r\n\
        <busconfig>\r\n\
        <listen>\r\n\tunix:path=/a<!-- b -->c </listen><auth> EXTERNAL\r\n</auth>\
        <limit name=' auth_timeout '> 7 </limit><policy context='default '>\
        <allow own=' *'/><allow send_destination='*' /><allow receive_sender='*'> </allow>\
        </policy></busconfig>\r\n\r\n";
    let tidy = load("<listen>unix:path=/ac</listen><limit name='auth_timeout'>7</limit>").unwrap();
    assert_eq!(Machine::new().load_file(untidy), Ok(tidy));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (elements, cause) in [
        ("<lisen>unix:path=/a</lisen>", "<lisen> does not belong in <busconfig>"),
        ("<deny own='*'/>", "<deny> does not belong in <busconfig>"),
        ("<type><deny own='*'/></type>", "<deny> does not belong in <type>"),
        ("<fork><deny own='*'/></fork>", "<deny> does not belong in <fork>"),
        ("<selinux><deny own='*'/></selinux>", "<deny> does not belong in <selinux>"),
        ("deny own='*'/>", "cannot hold the text \"deny\""),
        ("<listen> </listen>", "<listen> is empty"),
        ("<listen on='yes'>unix:path=/a</listen>", "no attribute \"on\""),
        ("<listen>tcp:port=0</listen>", "\"tcp\" is not supported"),
        ("<limit>1</limit>", "needs a name"),
        ("<limit name='max_fun'>1</limit>", "no limit is called \"max_fun\""),
        ("<limit name='auth_timeout'>-1</limit>", "is \"-1\""),
        ("<limit name='auth_timeout'>30s</limit>", "is \"30s\""),
        ("<limit name='auth_timeout'>010</limit>", "is \"010\""),
        ("<limit name='auth_timeout'>2147483648</limit>", "from 0 to 2147483647"),
        ("<apparmor mode='on'/>", "required, enabled, disabled"),
        ("<listen>", "malformed XML"),
    ] {
        assert_refused(load(elements), "bus.conf:2", cause);
    }
}

#[test]
fn a_file_that_is_no_configuration_is_refused() {
    let machine = Machine::new();
    assert_refused(machine.load_file(""), "bus.conf:1", "malformed XML");
    assert_refused(machine.load_file("<busconfig>\n\n<fork/>\n"), "bus.conf:3", "malformed XML");
    assert_refused(machine.load_file("\n<node/>"), "bus.conf:2", "not <node>");
    assert_refused(machine.load_file(b"<busconfig>\n<!-- \xe9 -->"), "bus.conf:2", "not UTF-8");
    let missing = Config::load(&machine.path("absent.conf")).unwrap_err().to_string();
    assert!(missing.contains("absent.conf: cannot read the configuration"), "{missing}");
}

#[test]
fn each_missing_feature_gets_one_warning() {
    let config = load(
        "<fork/><fork/><syslog/><pidfile>/a</pidfile><allow_anonymous/>
         <servicedir>a</servicedir><servicedir>b</servicedir><standard_session_servicedirs/>
         <auth>ANONYMOUS</auth><auth>DBUS_COOKIE_SHA1</auth><auth>EXTERNAL</auth>
         <limit name='reply_timeout'>1</limit><limit name='max_containers'>1</limit>",
    );
    let warnings = config.unwrap().warnings;
    let expected = [
        ":2: <fork>",
        ":2: <syslog>",
        ":2: <pidfile>",
        ":2: <allow_anonymous>",
        ":3: <servicedir>",
        ":4: this <auth>",
        "reply_timeout, max_containers",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    for (warning, expected) in warnings.iter().zip(expected) {
        assert!(warning.contains(expected), "{warning}");
    }
}

#[test]
fn confinement_that_the_bus_cannot_give_is_refused() {
    assert_refused(load("<user>messagebus</user>"), "bus.conf:2", "cannot change its user");
    assert_refused(load("<auth>DBUS_COOKIE_SHA1</auth>"), "bus.conf:2", "only with EXTERNAL");
    assert_refused(load("<apparmor mode='required'/>"), "bus.conf:2", "AppArmor");
}

#[test]
fn apparmor_counts_only_where_it_mediates() {
    let machine = Machine::new();
    assert_eq!(machine.load("<apparmor mode='enabled'/>"), Ok(Config::default()));
    machine.write("sys/kernel/security/apparmor/features/dbus/mask", "acquire send receive");
    assert_refused(machine.load("<apparmor mode='enabled'/>"), "bus.conf:2", "AppArmor");
    assert_eq!(machine.load("<apparmor mode='disabled'/>"), Ok(Config::default()));
    assert!(machine.load("").unwrap().warnings[0].contains("AppArmor"));
}

#[test]
fn selinux_counts_only_where_it_is_enabled() {
    let include = "<include if_selinux_enabled='yes' selinux_root_relative='yes'>dbus</include>";
    let machine = Machine::new();
    machine.write("etc/selinux/config", "SELINUX=enforcing\nSELINUXTYPE=mls\n");
    machine.write(
        "etc/selinux/mls/dbus",
        "<busconfig><selinux><associate own='a.b' context='c'/></selinux></busconfig>",
    );
    assert_eq!(machine.load(include), Ok(Config::default()));
    assert_eq!(machine.load("<include>etc/selinux/mls/dbus</include>"), Ok(Config::default()));
    machine.write("sys/fs/selinux/enforce", "1");
    assert_refused(machine.load(include), "etc/selinux/mls/dbus:1", "SELinux");
    assert!(machine.load("").unwrap().warnings[0].contains("SELinux"));
}

#[test]
fn the_built_in_session_stands_in_only_for_a_missing_file() {
    let machine = Machine::new();
    let session = || Config::session_from(&machine.path("session.conf"), &Host::under(machine.0.path()));
    let built_in = session().unwrap();
    assert_eq!(built_in.listen.first(), Some(&Address::Dir("/tmp".into())));
    assert!(built_in.unrequested_replies && !built_in.any_user);
    machine.write("session.conf", DENY);
    assert!(session().unwrap_err().to_string().contains("<deny>"));
}
