//! `busdctl metrics`.

use busway_tests::*;

use super::*;

pub fn register(suite: &mut Suite) {
    add_for_all_buses!(suite, [a_sample_has_a_series_for_each_figure_that_is_known]);
    add!(suite, Target::BUSD, [all_of_the_buss_counters_are_there]);
}

/// The value of the one series that begins so.
#[track_caller]
fn value(text: &str, start: &str) -> Option<u64> {
    let found: Vec<_> = text.lines().filter(|line| line.starts_with(start)).collect();
    assert!(found.len() <= 1, "{found:?}");
    Some(found.first()?.rsplit(' ').next()?.parse().unwrap())
}

fn a_sample_has_a_series_for_each_figure_that_is_known(bus: &Bus) {
    let (_service, _listeners) = (hostile_service(bus), [subscriber(bus), subscriber(bus)]);
    let mut caller = bus.client();
    let mut metrics = watch(bus, &["metrics", "-N5", OURS, "sender='com.example.Echo'"]);
    caller.call(Message::call("com.example.Echo", "Echo"));
    (0..3).for_each(|_| dbus_send(bus, "News", "hi"));
    let text = metrics.finish().success();

    let news =
        |name| value(&text, &format!(r#"dbus_sample_member_{name}{{interface="{INTERFACE}",member="News""#));
    assert_eq!(value(&text, "dbus_sample_messages "), Some(5), "{text}");
    assert_eq!(value(&text, r#"dbus_sample_message_size_bytes_bucket{le="256"}"#), Some(5), "{text}");
    assert_eq!(news("messages"), Some(3), "{text}");
    assert_eq!(
        [news("recipients"), news("peak_recipients")],
        [6, 2].map(|it| lists_rules(bus).then_some(it))
    );
    assert_eq!(value(&text, "dbus_sample_recipients "), lists_rules(bus).then_some(8), "{text}");
    assert_eq!(news("wakeups").is_some(), has_tap(bus), "{text}");
    assert_eq!(value(&text, "dbus_sample_lost_messages "), has_tap(bus).then_some(0), "{text}");
    assert_eq!(text.contains("busway_"), bus.target() != Target::Reference);
    assert!(text.contains(r#"name="com.example.Echo",process="\\u{1b}[2J\\u{202e}\"\\n"} 1"#), "{text}");
    assert_harmless(&text);
}

fn all_of_the_buss_counters_are_there(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let output = run(&mut ctl(bus.address(), &["metrics", "--duration=0"]));
    assert_eq!(output.stderr, "");
    let (text, status) = (output.success(), bus.status());
    assert_eq!(value(&text, "busway_accelerated "), Some(status.accelerated.into()));
    assert_eq!(value(&text, "busway_kernel_messages_total "), Some(status.kernel));
    assert_eq!(value(&text, "busway_inline_peers "), Some(status.inline_peers));
    assert_eq!(value(&text, r#"busway_feeds{key="open"}"#), Some(0));
    for (reason, count) in status.declines {
        assert_eq!(value(&text, &format!(r#"busway_declines_total{{reason="{reason}"}}"#)), Some(count));
    }
    assert!(!text.contains("dbus_sample"), "{text}");

    let families = parse(&run(&mut ctl(bus.address(), &["metrics", "--duration=0", "--json"])).success());
    let kernel = families.as_array().unwrap().iter().find(|it| it["name"] == "busway_kernel_messages_total");
    assert_eq!(kernel.unwrap()["series"][0]["value"], status.kernel as f64);
}
