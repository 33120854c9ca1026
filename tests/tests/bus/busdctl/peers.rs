//! `busdctl list`, `status PEER`, `pending` and `programs`.

use busway_tests::*;

use super::{ctl, json, text};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [calls_that_wait_for_each_other_are_a_cycle, programs_are_those_that_the_kernel_has]
    );
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSES,
            [a_stock_service_is_listed_with_its_process, a_peer_that_does_not_read_has_a_queue]
        );
        add!(suite, Target::INLINE, [a_peer_has_its_declines_or_the_reason_for_its_lane]);
        add!(suite, Target::DAEMON, [the_shapers_programs_join_the_buss]);
        add!(suite, &[Target::Reference], [another_bus_says_what_it_cannot_tell]);
        add!(suite, Target::PLAIN, [a_remote_buss_processes_are_not_looked_up_here]);
    });
}

fn a_stock_service_is_listed_with_its_process(bus: &Bus) {
    let service =
        Process::spawn(bus.command(tool("dbus-test-tool")).args(["echo", "--name=com.example.Echo"]));
    eventually("the service has its name", || bus.has_owner("com.example.Echo"));
    let lane = match bus.target() {
        Target::Reference => json!(null),
        Target::Daemon => json!("daemon"),
        _ => json!("inline"),
    };
    let (listed, status) = (json(bus, &["list"]), json(bus, &["status", "com.example.Echo"]));
    for peer in [&listed["peers"][1], &status] {
        assert_eq!(
            json!([peer["names"], peer["pid"], peer["process"], peer["uid"], peer["lane"]]),
            json!([
                ["com.example.Echo"],
                service.id(),
                "dbus-test-tool",
                rustix::process::getuid().as_raw(),
                lane
            ])
        );
    }
    assert_eq!(status["command"][1], "echo");
    let table = text(bus, &["list"]);
    assert!(
        table.lines().any(|row| row.contains("dbus-test-tool") && row.ends_with(" com.example.Echo")),
        "{table}"
    );
}

fn a_peer_that_does_not_read_has_a_queue(bus: &Bus) {
    let [mut sender, mut sleeper] = bus.clients();
    sleeper.add_match("member='A'");
    for _ in 0..200 {
        sender.send(Message::signal("A").arg(Value::pattern(30_000)));
    }
    sender.sync();
    let shown = json(bus, &["status", &sleeper.name()]);
    assert!(shown["queue"]["bytes"].as_u64().unwrap() > 30_000, "{shown}");
    let max = (bus.target() != Target::Reference).then_some(50_000);
    assert_eq!(shown["limits"]["max_match_rules_per_connection"], json!({ "used": 1, "max": max }));
}

fn a_peer_has_its_declines_or_the_reason_for_its_lane(target: Target) {
    // A used bus may remember that this process asked for a lane in vain.
    let bus = &Bus::start(target);
    let (mut inline, mut plain) = (bus.client(), bus.client_via(Via::Unix));
    bus.expect_declined("destination", || inline.round_trip(&mut plain));
    let (status, table) = (text(bus, &["status", &inline.name()]), text(bus, &["list"]));
    assert!(status.contains("Declined (destination):") && table.contains("destination:"), "{status}{table}");
    let shown = json(bus, &["status", &plain.name()]);
    assert_eq!(
        json!([shown["lane"], shown["reason"], shown["declines"]]),
        json!(["daemon", "library", null])
    );
    assert!(text(bus, &["status", &plain.name()]).contains(shown["why"].as_str().unwrap()));
}

fn a_remote_buss_processes_are_not_looked_up_here(target: Target) {
    let mut setup = Setup::new(target).with("<auth>ANONYMOUS</auth><allow_anonymous/>");
    setup.listen.push("tcp:host=127.0.0.1,port=0".into());
    let mut process = Process::spawn(&mut setup.command());
    let addresses = process.line();
    let address = |kind| addresses.split(';').find(|address| address.starts_with(kind)).unwrap();
    let local = Client::connect(address("unix"), Via::Unix);
    let shown = run(&mut ctl(address("tcp"), &["status", "--json", &local.name()])).success();
    let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
    assert_eq!(
        json!([shown["pid"], shown["process"], shown["command"]]),
        json!([std::process::id(), null, null])
    );
}

fn calls_that_wait_for_each_other_are_a_cycle(bus: &Bus) {
    let [mut bystander, mut one, mut other] = bus.clients();
    one.own("com.example.One");
    let first = bystander.send(Message::call("com.example.One", "First"));
    let call = one.recv();
    eventually("the first call has aged", || {
        json(bus, &["pending"])["calls"][0]["age_microseconds"].as_u64() > Some(30_000)
    });
    other.send(Message::call("com.example.One", "There"));
    one.recv();
    assert_eq!(json(bus, &["pending"])["cycles"], json!([]));
    one.send(Message::call(&other.name(), "Back"));
    other.recv();

    let shown = json(bus, &["pending"]);
    let calls = shown["calls"].as_array().unwrap();
    assert_eq!(json!([calls[0]["member"], calls[0]["serial"]]), json!(["First", first]));
    assert_eq!(json!(calls.iter().map(|call| &call["cycle"]).collect::<Vec<_>>()), json!([null, 1, 1]));
    let words = text(bus, &["pending"]);
    assert!(words.contains("Cycle 1: these wait for each other\n  com.example.One ("), "{words}");

    one.send(call.reply());
    bystander.answer(first);
    assert_eq!(json(bus, &["pending"])["calls"].as_array().unwrap().len(), 2);
}

fn programs_are_those_that_the_kernel_has(bus: &Bus) {
    let shown = json(bus, &["programs"]);
    let programs = shown["programs"].as_array().unwrap();
    assert_eq!(programs.iter().any(|program| program["type"] == "sk_msg"), bus.target().is_accelerated());
    for program in programs {
        let id = program["id"].as_u64().unwrap();
        assert!(
            aya::programs::loaded_programs().flatten().any(|loaded| u64::from(loaded.id()) == id),
            "{program}"
        );
    }
    let mut client = bus.client();
    (0..50).for_each(|number| client.add_match(&format!("member='M{number}'")));
    eventually("the map holds these rules, and no earlier test's", || {
        let shown = json(bus, &["programs"]);
        let rules = shown["maps"].as_array().unwrap().iter().find(|map| map["name"] == "RULES");
        rules.map(|map| &map["used"]) == bus.target().is_accelerated().then_some(&json!(50))
    });
}

fn the_shapers_programs_join_the_buss(bus: &Bus) {
    let mut shaper = bus.client();
    shaper.own("org.busway.Shaper1");
    let answer = |call: &Message| {
        let program = Value::Struct(vec!["meter".into(), 7_u32.into(), "sched_cls".into(), "eth0".into()]);
        call.reply().arg(Value::array("(suss)", [program])).arg(Value::array("(susxut)", []))
    };
    let shown =
        crate::programs::serve(&mut shaper, &mut ctl(bus.address(), &["programs", "--no-legend"]), answer);
    assert_eq!(shown.success(), "meter 7 sched_cls shaper eth0\n");

    let mut command = ctl(bus.address(), &["programs", "--json"]);
    let shown = crate::programs::serve(&mut shaper, &mut command, Message::reply);
    assert!(shown.status.code() == Some(2) && shown.stderr.contains("the shaper's programs"), "{shown:?}");
    assert!(shown.stdout.starts_with(r#"{"complete":false,"programs":["#), "{shown:?}");
}

fn another_bus_says_what_it_cannot_tell(bus: &Bus) {
    for command in ["pending", "programs"] {
        let output = run(&mut ctl(bus.address(), &[command, "--json"]));
        assert_eq!((output.status.code(), &*output.stdout), (Some(2), ""));
        assert!(output.stderr.contains("this bus does not list"), "{output:?}");
    }
}
