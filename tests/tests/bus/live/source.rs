//! What all the commands share: the right, the ways to end, and messages that a library would choke on.

use std::fs::File;

use busway_tests::*;
use rustix::process::Signal;

use super::*;
use crate::busdctl::ctl_as;

pub fn register(suite: &mut Suite) {
    add_for_all_buses!(
        suite,
        [
            a_user_without_the_right_is_told_which_it_is,
            a_bad_rule_is_an_error,
            odd_messages_do_not_end_the_watch,
            descriptors_are_not_kept,
            a_watch_ends_by_itself_or_on_a_signal,
            a_closed_pipe_ends_a_watch_without_an_error,
        ]
    );
    add!(suite, Target::BUSES, [a_watch_ends_with_its_bus, recipients_follow_the_rules_as_they_change]);
    add!(suite, Target::PLAIN, [an_anonymous_peer_over_tcp_is_refused]);
}

fn a_user_without_the_right_is_told_which_it_is(bus: &Bus) {
    let user = User::named("daemon");
    bus.reconfigure(r#"<policy context="default"><allow user="*"/></policy>"#);
    for command in ["monitor", "capture", "top", "metrics"] {
        let output = run(&mut ctl_as(&user, bus, &[command]));
        assert_eq!((output.status.code(), output.stdout.as_str()), (Some(2), ""), "{output:?}");
        assert!(output.stderr.contains("the right to monitor the bus"), "{output:?}");
    }
}

fn a_bad_rule_is_an_error(bus: &Bus) {
    let output = run(&mut ctl(bus.address(), &["monitor", "colour='red'"]));
    assert!(output.status.code() == Some(2) && output.stderr.contains("MatchRuleInvalid"), "{output:?}");
}

fn odd_messages_do_not_end_the_watch(bus: &Bus) {
    let mut monitor = watch(bus, &["monitor", "--json", OURS]);
    let mut sender = bus.client();
    let deep = (0..31).fold(Value::from(1_u32), |inner, _| Value::Struct(vec![inner]));
    let odd = [
        Message::signal("Odd").big_endian(true).arg("big"),
        Message::signal("Odd").flags(0xf8).also(200, "a field of the future"),
        Message::signal("Odd").with(field::ERROR_NAME, "com.example.NoError"),
        Message::signal("Odd").arg(Value::raw("h", &7_u32.to_le_bytes())),
        Message::signal("Odd").arg(Value::Struct(vec![deep])).arg("and more"),
        Message::signal("Odd").arg(Value::pattern(3 << 20)),
    ];
    // Each goes to everybody, and then to busdctl itself.
    let names = bus.ask(Message::driver("ListNames")).value();
    let own = names.texts().into_iter().filter(|name| name.starts_with(':')).filter(|&name| {
        let pid = bus.ask(Message::driver("GetConnectionUnixProcessID").arg(name));
        pid.error_name().is_empty() && pid.value().number() == u64::from(monitor.id())
    });
    let own: Vec<_> = own.collect();
    assert_eq!(own.len(), 1);
    for message in odd {
        for message in [message.clone(), message.to(own[0])] {
            sender.send(message);
            assert_eq!(parse(&monitor.line())["member"], "Odd");
        }
    }
    sender.send(Message::signal("Last"));
    assert_eq!(parse(&monitor.line())["member"], "Last");
    stop(monitor);
}

fn descriptors_are_not_kept(bus: &Bus) {
    let mut monitor = watch(bus, &["monitor", OURS]);
    let [mut sender, mut recipient] = bus.clients();
    for _ in 0..3 {
        sender.send(Message::signal("File").to(&recipient.name()).fd(File::open("/dev/zero").unwrap()));
        recipient.recv();
        let line = monitor.line();
        assert!(line.ends_with("] h 0"), "{line}");
    }
    let open = std::fs::read_dir(format!("/proc/{}/fd", monitor.id())).unwrap().flatten();
    assert!(!open.flat_map(|entry| entry.path().read_link()).any(|file| file == Path::new("/dev/zero")));
}

fn a_watch_ends_by_itself_or_on_a_signal(bus: &Bus) {
    assert_eq!(watch(bus, &["monitor", "--duration=10ms", OURS]).finish().success(), "");

    let (mut two, mut all) = (watch(bus, &["monitor", "-N2", OURS]), watch(bus, &["monitor", OURS]));
    let mut sender = bus.client();
    (0..5).for_each(|_| _ = sender.send(Message::signal("Tick")));
    sender.sync();
    assert_eq!(two.finish().success().lines().count(), 2);
    (0..5).for_each(|_| _ = all.line());
    all.signal(Signal::TERM);
    assert_eq!(all.finish().success(), "");
}

fn a_closed_pipe_ends_a_watch_without_an_error(bus: &Bus) {
    let mut sender = bus.client();
    for command in ["monitor", "capture", "top"] {
        let mut pipeline = Command::new("bash");
        pipeline.args(["-o", "pipefail", "-c", r#""$0" --address "$1" "$2" | true"#]).arg(binary("busdctl"));
        let mut pipeline = listening(pipeline.args([bus.address(), command]));
        eventually("busdctl notices", || {
            sender.send(Message::signal("Tick"));
            !pipeline.is_running()
        });
        pipeline.finish().success();
    }
}

fn a_watch_ends_with_its_bus(target: Target) {
    let bus = Bus::start(target);
    let mut monitor = watch(&bus, &["monitor", OURS]);
    bus.stop(Signal::TERM);
    let output = monitor.finish();
    assert!(output.status.success() && output.stderr.contains("the bus has closed"), "{output:?}");
}

fn recipients_follow_the_rules_as_they_change(bus: &Bus) {
    bus.reconfigure(&limit("max_match_rules_per_connection", 8));
    let mut early = subscriber(bus);
    let mut monitor = watch(bus, &["monitor", "--json", OURS]);
    let [mut sender, mut late] = bus.clients();
    let mut expect = |sender: &mut Client, text: &str, names: &[String]| {
        sender.send(Message::signal("News").arg(text));
        let mut told: Vec<String> =
            serde_json::from_value(parse(&monitor.line())["recipients"].take()).unwrap();
        told.sort_by_key(|name| (name.len(), name.clone()));
        assert_eq!(told, names, "{text}");
    };
    let (first, second) = (early.name(), late.name());
    expect(&mut sender, "from the start", std::slice::from_ref(&first));

    late.add_match("sender='com.example.Press',arg0='sport'");
    expect(&mut sender, "sport", std::slice::from_ref(&first));
    sender.own("com.example.Press");
    expect(&mut sender, "sport", &[first.clone(), second.clone()]);
    expect(&mut sender, "weather", std::slice::from_ref(&first));

    (1..8).for_each(|_| late.add_match("member='Other'"));
    assert_ne!(late.call(Message::driver("AddMatch").arg("member='News'")).error_name(), "");
    expect(&mut sender, "a refused rule", std::slice::from_ref(&first));

    late.remove_match("arg0=sport,sender=com.example.Press");
    expect(&mut sender, "sport", &[first]);
    early.sync();
    bus.disconnect(early);
    expect(&mut sender, "to nobody", &[]);
}

fn an_anonymous_peer_over_tcp_is_refused(target: Target) {
    let mut setup = Setup::new(target).with("<auth>ANONYMOUS</auth><allow_anonymous/>");
    setup.listen.insert(0, "tcp:host=127.0.0.1,port=0".into());
    let bus = setup.start();
    let address = bus.address().split(';').find(|address| address.starts_with("tcp:")).unwrap();
    let output = run(&mut ctl(address, &["monitor", "--duration=10ms"]));
    assert!(output.stderr.contains("the right to monitor the bus"), "{output:?}");
}
