use super::*;

/// Each verdict as its severity, its kind and its better rule. In rules, `BUS` stands for the bus's name.
fn judged(text: &str, count: u32) -> Vec<String> {
    let known = [DRIVER, "org.freedesktop.login1", ":1.2", ":1.3", ":1.10"].map(String::from);
    let rule = Rule {
        connection: ":1.2".into(),
        text: text.replace("BUS", DRIVER),
        count,
        hits: None,
        kernel: None,
    };
    let brief =
        |it: Verdict| format!("{:?} {} {}", it.severity, it.kind, it.better.as_deref().unwrap_or("-"));
    verdicts(&rule, &Names::new(known.into(), ":1.20")).map(|it| brief(it).replace(DRIVER, "BUS")).collect()
}

#[track_caller]
fn assert_verdicts(cases: &[(&str, &str)]) {
    for (rule, expected) in cases {
        assert_eq!(judged(rule, 1).join("\n"), *expected, "{rule}");
    }
}

#[test]
fn the_sound_rules_of_a_booted_debian_get_no_verdict() {
    for rule in [
        // systemd
        "type='signal',interface='BUS',member='NameOwnerChanged',path='/org/freedesktop/DBus',sender='BUS',arg0=':1.10'",
        "type='signal',interface='org.freedesktop.systemd1.Activator',member='ActivationRequest',path='/org/freedesktop/DBus',sender='BUS'",
        // logind
        "type='signal',interface='BUS.Properties',member='PropertiesChanged',sender='org.freedesktop.systemd1'",
        // NetworkManager, for a service that is not installed
        "type='signal',interface='BUS.ObjectManager',path='/org/freedesktop/ModemManager1',sender='org.freedesktop.ModemManager1'",
        // nmcli, and gdbus monitor
        "type='signal',interface='org.freedesktop.NetworkManager',member='CheckPermissions',sender=':1.3'",
        "type='signal',sender=':1.2'",
    ] {
        assert_verdicts(&[(rule, "")]);
    }
}

#[test]
fn the_other_rules_of_a_booted_debian_get_the_verdicts_that_their_programs_deserve() {
    for (program, rule, expected) in [
        ("avahi-daemon", "type='signal',interface='BUS'", "Unsafe forgeable-owner-change"),
        (
            "at-spi2-registryd",
            "type='signal',interface='BUS',member='NameOwnerChanged'",
            "Unsafe forgeable-owner-change",
        ),
        (
            "polkitd",
            "type='signal',interface='BUS',member='NameOwnerChanged',path='/org/freedesktop/DBus',sender='BUS'",
            "Wasteful every-owner-change",
        ),
        (
            "avahi-browse",
            "type='signal',interface='BUS',path='/org/freedesktop/DBus',sender='BUS'",
            "Wasteful every-owner-change",
        ),
        ("avahi-browse", "type='signal',interface='BUS.Local'", "Wasteful never-matches"),
        (
            "systemd --user",
            "type='signal',interface='org.freedesktop.systemd1.Agent',member='Released',path='/org/freedesktop/systemd1/agent'",
            "Harmless no-sender",
        ),
        (
            "dconf",
            "type='signal',interface='ca.desrt.dconf.Writer',path='/ca/desrt/dconf/Writer/user',arg0path='/'",
            "Harmless no-sender",
        ),
    ] {
        let verdicts = judged(rule, 1);
        assert!(verdicts.len() == 1 && verdicts[0].starts_with(expected), "{program}: {verdicts:?}");
    }
}

#[test]
fn a_rule_without_a_sender_gets_the_likely_one() {
    assert_verdicts(&[
        (
            "member='NameOwnerChanged',arg0='it'\\''s'",
            "Unsafe forgeable-owner-change member='NameOwnerChanged',arg0='it'\\''s',sender='BUS'",
        ),
        (
            "member='NameOwnerChanged',path='/'",
            "Unsafe forgeable-owner-change sender='BUS',path='/org/freedesktop/DBus',member='NameOwnerChanged',arg0='<name>'",
        ),
        (
            "interface='BUS',member='NameLost'",
            "Unsafe no-sender interface='BUS',member='NameLost',sender='BUS'",
        ),
        (
            "interface='org.freedesktop.login1.Manager'",
            "Unsafe no-sender interface='org.freedesktop.login1.Manager',sender='org.freedesktop.login1'",
        ),
        (
            "interface='BUS.Properties',path='/org/freedesktop/login1/seat'",
            "Unsafe no-sender interface='BUS.Properties',path='/org/freedesktop/login1/seat',sender='org.freedesktop.login1'",
        ),
        ("interface='BUS.Properties'", "Unsafe no-sender interface='BUS.Properties',sender='<service>'"),
        (
            "interface='ca.desrt.dconf.Writer2'",
            "Unsafe no-sender interface='ca.desrt.dconf.Writer2',sender='<service>'",
        ),
        ("arg0='sender=x'", "Unsafe no-sender arg0='sender=x',sender='<service>'"),
    ]);
}

#[test]
fn rules_that_ask_for_too_much_are_wasteful() {
    assert_verdicts(&[
        ("", "Wasteful catch-all type='signal',sender='<service>',interface='<interface>'"),
        (
            "type='signal',path_namespace='/'",
            "Wasteful catch-all path_namespace='/',type='signal',sender='<service>',interface='<interface>'",
        ),
        ("sender='a.b',eavesdrop='true'", "Wasteful eavesdrop sender='a.b'"),
        ("type='method_call',eavesdrop='true'", "Wasteful eavesdrop -"),
        ("sender='BUS'", "Wasteful every-owner-change sender='BUS',member='NameOwnerChanged',arg0='<name>'"),
        ("sender='BUS',member='NameOwnerChanged',arg2=''", ""),
        ("sender='BUS',member='NameOwnerChanged',arg0namespace='a.b'", ""),
        ("sender='BUS',member='NameAcquired'", ""),
    ]);
}

#[test]
fn rules_that_nothing_can_match_are_wasteful_even_without_a_sender() {
    assert_verdicts(&[
        ("type='method_call'", "Wasteful never-matches -"),
        ("destination=':1.2'", "Wasteful never-matches -"),
        ("sender=':1.9'", "Wasteful never-matches -"),
        ("sender=':1.21'", ""),
        ("sender='BUS',member='NameOwnerChanged',arg0=':1.9'", "Wasteful never-matches -"),
        (
            "sender='a.b',interface='BUS',member='NameOwnerChanged'",
            "Wasteful never-matches interface='BUS',member='NameOwnerChanged',sender='BUS',arg0='a.b'",
        ),
        (
            "sender='BUS',member='NameOwnerChanged',path='/'",
            "Wasteful never-matches sender='BUS',path='/org/freedesktop/DBus',interface='BUS',member='NameOwnerChanged',arg0='<name>'",
        ),
        ("sender='BUS.Local',member='Disconnected'", "Wasteful never-matches -"),
        ("sender='BUS',interface='BUS',member='NameOwnerChange'", "Wasteful never-matches -"),
        ("sender='BUS',member='Tick'", "Wasteful never-matches member='Tick',sender='<service>'"),
        ("sender='BUS',interface='a.b'", "Wasteful never-matches interface='a.b',sender='<service>'"),
    ]);
}

#[test]
fn a_duplicate_is_a_finding_of_its_own() {
    assert_eq!(judged("sender='a.b'", 2), ["Wasteful duplicate sender='a.b'"]);
    assert_eq!(judged("member='A'", 2).len(), 2);
}

#[test]
fn waste_does_not_hide_a_danger() {
    assert_verdicts(&[(
        "member='NameOwnerChanged',arg0='a.b',eavesdrop='true'",
        "Unsafe forgeable-owner-change member='NameOwnerChanged',arg0='a.b',sender='BUS'",
    )]);
}

#[test]
fn every_better_rule_passes_the_audit() {
    let choices: [&[&str]; 7] = [
        &["type='signal'", "type='method_call'"],
        &["sender='BUS'", "sender='a.b'", "sender=':1.9'"],
        &["interface='BUS'", "interface='BUS.Properties'", "interface='a.b'"],
        &["member='NameOwnerChanged'", "member='Tick'"],
        &["path='/org/freedesktop/DBus'", "path='/a'", "path_namespace='/'"],
        &["arg0='org.freedesktop.login1'", "arg0=':1.9'"],
        &["eavesdrop='true'"],
    ];
    let mut rules = vec![String::new()];
    for keys in choices {
        let longer = rules.iter().flat_map(|rule| keys.iter().map(move |key| format!("{rule},{key}")));
        rules.extend(longer.collect::<Vec<_>>());
    }
    let mut mended = 0;
    for rule in &rules {
        for verdict in judged(rule.trim_start_matches(','), 2) {
            let better = verdict.rsplit(' ').next().unwrap();
            if better != "-" {
                assert_eq!(judged(better, 1), [""; 0], "{rule} became {better}");
                mended += 1;
            }
        }
    }
    assert!(mended > 1000);
}
