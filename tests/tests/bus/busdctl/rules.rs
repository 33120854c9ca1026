//! `busdctl rules` and `busdctl audit`.

use busway_tests::*;

use super::{ctl, ctl_as, json, text};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_rule_has_its_hits_and_its_place_in_the_kernel]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSES,
            [
                a_stock_clients_rules_are_shown_with_its_process,
                rules_can_be_one_peers_and_count_duplicates,
                audit_fails_for_a_forgeable_rule_until_the_better_one_replaces_it,
                audit_reports_waste_and_succeeds,
                audit_finds_nothing_in_stock_clients,
            ]
        );
        add!(suite, Target::DAEMON, [a_missing_policy_file_is_named]);
        add!(suite, Target::INLINE, [a_feeds_hits_are_unknown_and_not_zero]);
        add!(suite, Target::PLAIN, [thousands_of_rules_are_each_listed_once_and_audited_briefly]);
        add!(
            suite,
            Target::DAEMON,
            [
                a_user_sees_only_its_own_rules,
                a_hundred_thousand_rules_are_fetched_in_pages,
                a_monitor_can_be_named
            ]
        );
    });
}

fn a_stock_clients_rules_are_shown_with_its_process(bus: &Bus) {
    let watcher = watcher(bus);
    let shown = json(bus, &["rules"]);
    let rule = &shown["rules"][0];
    assert_eq!((&rule["pid"], &rule["process"]), (&json!(watcher.id()), &json!("gdbus")), "{shown}");
    assert_eq!(rule["hits"].is_null(), bus.target() == Target::Reference, "{shown}");

    let table = text(bus, &["rules"]);
    let [heading, row] = [0, 1].map(|number| table.lines().nth(number).unwrap());
    assert_eq!(heading.find("PROCESS"), row.find("gdbus"), "{table}");
    assert_eq!(&row[heading.find("RULE").unwrap()..], rule["rule"], "{table}");
}

/// A GDBus program that watches a name.
fn watcher(bus: &Bus) -> Process {
    let arguments = ["monitor", "--session", "--dest", "com.example.Name"];
    let mut watcher = Process::spawn(bus.command(tool("gdbus")).args(arguments));
    while !watcher.line().contains("owner") {}
    watcher
}

fn rules_can_be_one_peers_and_count_duplicates(bus: &Bus) {
    let [mut one, mut other] = bus.clients();
    one.own("com.example.One");
    one.add_match("member=Twice,type=signal");
    one.add_match("type='signal',member='Twice'");
    other.add_match("member='Other'");
    assert_eq!(json(bus, &["rules"])["rules"].as_array().unwrap().len(), 2);
    let shown = json(bus, &["rules", "com.example.One"]);
    let [rule] = &shown["rules"].as_array().unwrap()[..] else { panic!("{shown}") };
    assert_eq!(
        [&rule["connection"], &rule["rule"], &rule["count"]],
        [&json!(one.name()), &json!("type='signal',member='Twice'"), &json!(2)]
    );
    for name in ["com.example.Absent", "no name"] {
        let output = run(&mut ctl(bus.address(), &["rules", name]));
        assert!(output.status.code() == Some(2) && output.stderr.contains(name), "{output:?}");
    }
}

fn a_rule_has_its_hits_and_its_place_in_the_kernel(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    subscriber.add_match("member='Tick'");
    subscriber.add_match("type='method_call'");
    let mut sent = 0;
    bus.expect_carried(1, || {
        sender.send(Message::signal("Tick"));
        subscriber.recv();
        sent += 1;
    });
    let shown = json(bus, &["rules", &subscriber.name()]);
    let figures = |index: usize| json!([shown["rules"][index]["hits"], shown["rules"][index]["kernel"]]);
    let states = if bus.target().is_accelerated() { ["held", "unicast"] } else { ["off"; 2] };
    assert_eq!([figures(0), figures(1)], [json!([sent, states[0]]), json!([0, states[1]])]);
}

fn a_feeds_hits_are_unknown_and_not_zero(bus: &Bus) {
    let subscriber = Process::spawn(&mut ctl(bus.address(), &["subscribe", "member='Tick'"]));
    eventually("it listens", || subscriber.log().contains("listening"));
    let rule = &json(bus, &["rules"])["rules"][0];
    assert_eq!(json!([rule["kernel"], rule["hits"]]), json!(["feed", null]));
}

fn thousands_of_rules_are_each_listed_once_and_audited_briefly(bus: &Bus) {
    let mut client = bus.client();
    let mut rules: Vec<_> = (0..2500).map(|number| format!("member='M{number}'")).collect();
    for rule in &rules {
        client.send(Message::driver("AddMatch").arg(rule.as_str()).flags(flag::NO_REPLY_EXPECTED));
    }
    client.sync();
    rules.sort();
    let table = text(bus, &["rules", "--no-legend"]);
    assert_eq!(table.lines().map(|line| line.rsplit(' ').next().unwrap()).collect::<Vec<_>>(), rules);

    let audit = |arguments: &[&str]| run(&mut ctl(bus.address(), arguments)).stdout;
    let brief = audit(&["audit"]);
    assert!(brief.lines().count() < 25 && brief.contains("2497 more"), "{brief}");
    assert_eq!(audit(&["audit", "--full"]).matches("Reason:").count(), 2500);
}

/// The bus serves others between two pages. `cargo xtask bench rules-list rules-stall` has the times.
fn a_hundred_thousand_rules_are_fetched_in_pages(target: Target) {
    let bus = Bus::start(target);
    let mut clients: [_; 10] = bus.clients();
    let mut expected = Vec::new();
    for client in &mut clients {
        for number in 0..10_000 {
            let rule = format!("member='M{number:04}'");
            client.send(Message::driver("AddMatch").arg(rule.as_str()).flags(flag::NO_REPLY_EXPECTED));
            expected.push((client.name(), rule));
        }
        client.sync();
    }
    let before = bus.status().daemon;
    let table = text(&bus, &["rules", "--no-legend"]);
    assert!(bus.status().daemon - before > 100_000 / 1024);
    assert_eq!(table.lines().count(), expected.len());
    for (line, (name, rule)) in table.lines().zip(&expected) {
        assert!(line.split(' ').next() == Some(name) && line.ends_with(rule), "{line}");
    }
}

/// It has no name any more, as far as the standard methods go.
fn a_monitor_can_be_named(bus: &Bus) {
    let mut monitor = Process::spawn(bus.command(tool("dbus-monitor")).args(["--session", "member='Tick'"]));
    while !monitor.line().contains("NameLost") {}
    let listed = json(bus, &["list"]);
    let name = listed["peers"][1]["connection"].as_str().unwrap();
    assert!(!bus.has_owner(name));
    assert_eq!(json(bus, &["status", name])["monitor"], true);
    assert_eq!(json(bus, &["rules", name])["rules"][0]["kernel"], "monitor");
}

fn a_missing_policy_file_is_named(bus: &Bus) {
    bus.reconfigure(r#"<policy context="default"><deny send_interface="org.busway.Inspect1"/></policy>"#);
    for (command, status) in [("rules", 2), ("pending", 2), ("programs", 2), ("list", 0)] {
        let output = run(&mut ctl(bus.address(), &[command]));
        assert!(
            output.status.code() == Some(status) && output.stderr.contains("org.busway.conf"),
            "{output:?}"
        );
    }
}

fn a_user_sees_only_its_own_rules(bus: &Bus) {
    let user = User::named("daemon");
    bus.reconfigure(r#"<policy context="default"><allow user="*"/></policy>"#);
    let (mut roots, mut users) = (bus.client(), user.act(|| bus.client()));
    roots.add_match("member='Secret'");
    users.add_match("sender='com.example.Mine'");
    let as_user = |arguments: &[&str]| run(&mut ctl_as(&user, bus, arguments));

    let output = as_user(&["rules"]);
    assert!(output.stderr.contains("other users' rules are not shown"), "{output:?}");
    assert!(output.stdout.contains("Mine") && !output.stdout.contains("Secret"), "{output:?}");
    assert!(as_user(&["audit", "--json"]).success().starts_with(r#"{"complete":false,"rules":1,"#));
    let peer: serde_json::Value =
        serde_json::from_str(&as_user(&["status", "--json", &roots.name()]).success()).unwrap();
    assert_eq!(
        json!([peer["pid"], peer["lane"], peer["complete"]]),
        json!([std::process::id(), null, false])
    );
    assert_eq!(as_user(&["list", "--no-legend"]).success().lines().count(), 4);
    for arguments in [&["rules", &roots.name()][..], &["programs"], &["explain", "emit", "/", "a.b", "C"]] {
        let output = as_user(arguments);
        assert!(output.status.code() == Some(2) && output.stderr.contains("as root"), "{output:?}");
    }
}

fn audit_fails_for_a_forgeable_rule_until_the_better_one_replaces_it(bus: &Bus) {
    let [mut listener, mut stranger] = bus.clients();
    let rule = "type='signal',member='NameOwnerChanged',arg0='com.example.Name'";
    listener.add_match(rule);
    let mut hears_a_stranger = |listener: &mut Client| {
        stranger.send(Message::signal("NameOwnerChanged").arg("com.example.Name"));
        !listener.received_from(&mut stranger).is_empty()
    };
    assert!(hears_a_stranger(&mut listener));

    let output = run(&mut ctl(bus.address(), &["audit", "--json"]));
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let finding = &serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap()["findings"][0];
    assert_eq!(
        json!([finding["severity"], finding["kind"], finding["pid"], finding["rule"]]),
        json!(["unsafe", "forgeable-owner-change", std::process::id(), rule])
    );

    listener.remove_match(rule);
    listener.add_match(finding["better"].as_str().unwrap());
    assert!(!hears_a_stranger(&mut listener));
    assert_eq!(text(bus, &["audit"]), "Rules: 1. Unsafe: 0. Wasteful: 0.\n");
    stranger.own("com.example.Name");
    assert_eq!(listener.recv().sender(), DRIVER);
}

fn audit_reports_waste_and_succeeds(bus: &Bus) {
    let [mut client, gone] = bus.clients();
    client.add_match(&format!("sender='{}'", gone.name()));
    client.add_match(&format!("sender='{DRIVER}',member='NameOwnerChanged'"));
    for rule in ["", "sender='a.b'", "sender='a.b'", "type='error'", "interface='ca.desrt.dconf.Writer'"] {
        client.add_match(rule);
    }
    let kinds = |arguments| {
        let findings = json(bus, arguments)["findings"].as_array().unwrap().clone();
        findings.iter().map(|finding| finding["kind"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kinds(&["audit"]), "catch-all duplicate every-owner-change never-matches");
    assert!(kinds(&["audit", "--all"]).ends_with("no-sender"));
    bus.disconnect(gone);
    // dbus-daemon sometimes removes such a rule itself.
    assert!(bus.target() == Target::Reference || kinds(&["audit"]).ends_with("never-matches never-matches"));
}

fn audit_finds_nothing_in_stock_clients(bus: &Bus) {
    let mut monitor = Process::spawn(bus.command(tool("dbus-monitor")).arg("--session"));
    while !monitor.line().contains("NameLost") {}
    let _watcher = watcher(bus);
    let shown = json(bus, &["audit"]);
    assert!(shown["rules"] != 0 && shown["findings"] == json!([]), "{shown}");
}
