use super::*;
use crate::{Account, Limit, Mechanism, Mediation};

#[test]
fn every_setting_is_read() {
    let machine = Machine::new();
    let config = machine.load(
        "<type>system</type><user>bus</user><fork/><keep_umask/><syslog/><allow_anonymous/>
         <pidfile>/run/pid</pidfile><servicehelper>helper</servicehelper>
         <auth>ANONYMOUS</auth><auth>DBUS_COOKIE_SHA1</auth><auth>EXTERNAL</auth>
         <listen>systemd:</listen><listen>unix:runtime=yes</listen>",
    );
    let config = config.unwrap();
    assert_eq!((config.bus_type.as_deref(), config.user.as_deref()), (Some("system"), Some("bus")));
    assert!(config.fork && config.keep_umask && config.syslog && config.allow_anonymous);
    assert_eq!(config.auth, [Mechanism::Anonymous, Mechanism::CookieSha1, Mechanism::External]);
    assert_eq!(addresses(&config), [Address::Systemd, Address::Runtime]);
    assert_warnings(&config, &[]);
    assert_eq!(
        (config.pidfile, config.servicehelper),
        (Some("/run/pid".into()), Some(machine.path("helper")))
    );
}

#[test]
fn addresses_are_judged_only_when_they_are_wanted() {
    let machine = Machine::new();
    let listen = |elements| machine.relative(machine.load(elements).unwrap().listen().unwrap_err());
    assert!(listen("<listen>launchd:env=A</listen>").starts_with("bus.conf:2: cannot listen on"));
    assert!(listen("").starts_with("bus.conf: there is no <listen>"));
}

#[test]
fn a_limit_is_read_as_dbus_daemon_reads_it_with_a_warning_where_that_surprises() {
    for (text, value, warnings) in [
        ("5000000000", 5_000_000_000, 0),
        ("0", 0, 0),
        ("+7", 7, 0),
        ("0x10", 16, 0),
        ("010", 8, 1),
        ("32M", 32, 1),
        ("1,000", 1, 1),
    ] {
        let config = load(&format!("<limit name='max_outgoing_bytes'>{text}</limit>")).unwrap();
        assert_eq!(
            (config.limits[&Limit::MaxOutgoingBytes], config.warnings.len()),
            (value, warnings),
            "{text}"
        );
    }
}

#[test]
fn a_reply_timeout_of_never_is_unset() {
    for never in ["-1", "0"] {
        let limit = |value| format!("<limit name='reply_timeout'>{value}</limit>");
        assert!(load(&(limit("5") + &limit(never))).unwrap().limits.is_empty());
    }
}

#[test]
fn a_byte_order_mark_line_ends_spaces_and_comments_change_nothing() {
    let untidy = "\u{feff} \r\n<?xml version='1.0'?>\r\n<!DOCTYPE busconfig SYSTEM 'busconfig.dtd'>\r\n\
        <busconfig>\r\n\
        <listen>\r\n\tunix:path=/a<!-- b -->c </listen><auth> EXTERNAL\r\n</auth>\
        <limit name=' auth_timeout '> 7 </limit><policy context='default '>\
        <allow own=' *'> </allow></policy></busconfig>\r\n\r\n";
    let machine = Machine::new();
    let tidy = machine.load(
        "\n\n\n<listen>unix:path=/ac</listen><auth>EXTERNAL</auth><limit name='auth_timeout'>7</limit>\n\n\
         <policy context='default'><allow own='*'/></policy>",
    );
    assert_eq!(format!("{:?}", machine.load_file(untidy).unwrap()), format!("{:?}", tidy.unwrap()));
}

#[test]
#[cfg(feature = "encodings")]
fn a_file_is_read_in_the_encoding_that_it_declares() {
    let text = |encoding| {
        format!("<?xml version='1.0' encoding='{encoding}'?><busconfig><type>é</type></busconfig>")
    };
    let latin: Vec<_> =
        text("ISO-8859-1").chars().map(|character| u8::try_from(character).unwrap()).collect();
    let wide = format!("\u{feff}{}", text("UTF-16")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [latin, wide, text("UTF-8").into(), text("UTF-16").into()] {
        assert_eq!(Machine::new().load_file(bytes).unwrap().bus_type.as_deref(), Some("é"));
    }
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
        ("<auth>KERBEROS</auth>", "no mechanism is called \"KERBEROS\""),
        ("<selinux><associate own='a.b'/></selinux>", "needs both"),
        ("<include ignore_missing='true'>a</include>", "yes, no"),
        ("<limit>1</limit>", "needs a name"),
        ("<limit name='max_fun'>1</limit>", "no limit is called \"max_fun\""),
        ("<limit name='auth_timeout'>-1</limit>", "is \"-1\""),
        ("<limit name='auth_timeout'>many</limit>", "is \"many\""),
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
    assert_refused(machine.load_file(""), "bus.conf:1", "is empty");
    assert_refused(machine.load_file("<busconfig>\n\n<fork/>\n"), "bus.conf:3", "malformed XML");
    assert_refused(machine.load_file("\n<node/>"), "bus.conf:2", "not <node>");
    assert_refused(machine.load_file(b"<busconfig>\n<!-- \xe9 -->"), "bus.conf:2", "not UTF-8");
    let missing = Config::load(&machine.path("absent.conf"), None).unwrap_err().to_string();
    assert!(missing.contains("absent.conf: cannot read the file"), "{missing}");
}

#[test]
fn an_account_is_found_by_name_or_number() {
    let root = Account::find("root").unwrap();
    assert_eq!((root.uid, root.gid), (0, 0));
    assert_eq!(Account::find("0").unwrap(), root);
    assert_eq!(Account::find("no such").unwrap_err().to_string(), "there is no user \"no such\"");
}

#[test]
fn apparmor_mediates_where_the_kernel_can_unless_it_is_disabled() {
    let machine = Machine::new();
    let by_mode = || {
        ["", "mode='enabled'", "mode='required'", "mode='disabled'"]
            .map(|mode| machine.load(&format!("<apparmor {mode}/>")).unwrap().mediation())
    };
    assert_eq!(by_mode(), [None, None, Some(Mediation::AppArmorMissing), None]);
    machine.write("sys/kernel/security/apparmor/features/dbus/mask", "acquire send receive");
    let mediates = Some(Mediation::AppArmor);
    assert_eq!(by_mode(), [mediates, mediates, mediates, None]);
    assert_eq!(machine.load("").unwrap().mediation(), mediates);
    machine.write("other", "<busconfig><apparmor mode='disabled'/></busconfig>");
    assert_eq!(machine.load("<include>other</include><apparmor/>").unwrap().mediation(), None);
}

#[test]
fn selinux_counts_only_where_it_is_enabled() {
    let include = "<include if_selinux_enabled='yes' selinux_root_relative='yes'>dbus</include>";
    let machine = Machine::new();
    machine.write("etc/selinux/config", "SELINUX=enforcing\nSELINUXTYPE=mls\n");
    machine.write(
        "etc/selinux/mls/dbus",
        "<busconfig><fork/><selinux><associate own='a.b' context='c'/></selinux></busconfig>",
    );
    let outcome = || machine.load(include).map(|config| (config.fork, config.mediation()));
    assert_eq!(outcome(), Ok((false, None)));
    machine.write("sys/fs/selinux/enforce", "1");
    assert_eq!(outcome(), Ok((true, Some(Mediation::SeLinux))));
}

#[test]
fn the_built_in_session_stands_in_only_for_a_missing_file() {
    let machine = Machine::new();
    let session = || Config::session_from(&machine.path("session.conf"), &machine.host(&[]), None).unwrap();
    assert_eq!(addresses(&session())[0], Address::Dir("/tmp".into()));
    assert!(session().watched.contains(&machine.path("usr/share/dbus-1/services")));
    machine.write("session.conf", "<busconfig><type>installed</type></busconfig>");
    assert_eq!(session().bus_type.as_deref(), Some("installed"));
}
