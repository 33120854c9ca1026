//! Monitors and eavesdroppers see every message, and the lane comes back when they go.

use std::sync::atomic::{AtomicU32, Ordering};

use busway_tests::*;

use crate::descriptors::{contents, file_with};
use crate::policy::{default_policy, enforce};

pub const MONITORING: &str = "org.freedesktop.DBus.Monitoring";

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        scaled(Target::ALL, Target::INLINE),
        [
            a_monitor_sees_everything_and_the_lane_returns_after_it,
            an_eavesdropper_sees_everything_and_the_lane_returns_after_its_rule,
            a_monitor_that_joins_a_conversation_misses_nothing_from_then_on,
            a_monitor_sees_the_reply_to_an_earlier_call,
            a_new_monitor_loses_its_names_and_fails_its_callers,
        ]
    );
    suite.full_only(|suite| {
        add!(
            suite,
            Target::ALL,
            [
                a_monitors_rules_select_what_it_sees,
                a_monitor_sees_a_denied_call_and_its_error,
                a_monitor_that_speaks_is_disconnected,
                bad_arguments_make_no_monitor,
                another_user_may_neither_monitor_nor_eavesdrop,
                eavesdropping_needs_the_policys_consent,
                dbus_monitor_prints_the_traffic,
            ]
        );
    });
}

const EAVESDROP: &str = "eavesdrop='true'";

fn become_monitor(rules: &[&str], flags: u32) -> Message {
    let rules = Value::array("s", rules.iter().map(|&rule| rule.into()));
    Message::driver("BecomeMonitor").interface(MONITORING).arg(rules).arg(flags)
}

pub fn monitor(bus: &Bus, rules: &[&str]) -> Client {
    let mut monitor = bus.client();
    let serial = monitor.send(become_monitor(rules, 0));
    assert_eq!(monitor.answer(serial).kind, kind::RETURN);
    monitor
}

/// What a watcher sees from clients, up to an `End` that `last` broadcasts now, less their calls to the driver.
fn seen(watcher: &mut Client, last: &mut Client) -> Vec<Message> {
    last.send(Message::signal("End"));
    std::iter::repeat_with(|| watcher.recv())
        .take_while(|message| message.member() != "End")
        .filter(|message| message.sender() != DRIVER && message.text(field::DESTINATION) != DRIVER)
        .collect()
}

fn assert_sees_everything(bus: &Bus, watcher: &mut Client, caller: &mut Client, callee: &mut Client) {
    bus.expect_declined("monitor", || {
        caller.round_trip(callee);
        caller.send(Message::signal("Unheard"));
        caller.send(Message::signal("Aside").to(&callee.name()).fd(file_with("enclosed")));
        assert_eq!(contents(&callee.recv()), ["enclosed"]);
        let seen = seen(watcher, caller);
        let summary: Vec<_> = seen.iter().map(|message| (message.sender(), message.member())).collect();
        let (caller, callee) = (&*caller.name(), &*callee.name());
        assert_eq!(summary, [(caller, "Echo"), (callee, ""), (caller, "Unheard"), (caller, "Aside")]);
        assert_eq!((&seen[1].args[..], contents(&seen[3])), (&["hello".into()][..], vec!["enclosed".into()]));
    });
}

/// A monitor's exit is announced to nobody, so only the counters can tell when the bus has dealt with it.
fn await_lane(bus: &Bus, caller: &mut Client, callee: &mut Client) {
    if bus.target().is_accelerated() {
        eventually("the router no longer declines for a monitor", || {
            bus.measure(|| caller.round_trip(callee)).declined("monitor") == 0
        });
    }
    bus.expect_carried(2, || caller.round_trip(callee));
}

fn a_monitor_sees_everything_and_the_lane_returns_after_it(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let mut first = monitor(bus, &[]);
    assert_sees_everything(bus, &mut first, &mut caller, &mut callee);
    let mut second = monitor(bus, &[]);
    drop(first);
    assert_sees_everything(bus, &mut second, &mut caller, &mut callee);
    drop(second);
    await_lane(bus, &mut caller, &mut callee);
}

fn an_eavesdropper_sees_everything_and_the_lane_returns_after_its_rule(bus: &Bus) {
    let [mut caller, mut callee, mut spy] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    spy.add_match(EAVESDROP);
    assert_sees_everything(bus, &mut spy, &mut caller, &mut callee);
    spy.remove_match(EAVESDROP);
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    spy.add_match(EAVESDROP);
    bus.disconnect(spy);
    bus.expect_carried(2, || caller.round_trip(&mut callee));
}

fn a_monitor_that_joins_a_conversation_misses_nothing_from_then_on(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for _ in 0..scaled(20, 3) {
        let (arrived, last) = (AtomicU32::new(0), AtomicU32::new(u32::MAX));
        let (mut watcher, joined) = std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in (1..).take_while(|&number| number <= last.load(Ordering::SeqCst)) {
                    caller.send(Message::signal("Count").to(&callee.name()).arg(number));
                    callee.recv();
                    arrived.store(number, Ordering::SeqCst);
                }
            });
            eventually("the conversation runs", || arrived.load(Ordering::SeqCst) > 10);
            let watcher = monitor(bus, &[]);
            // The next one may have been delivered without being counted yet.
            let joined = arrived.load(Ordering::SeqCst) + 2;
            last.store(joined + 10, Ordering::SeqCst);
            (watcher, joined)
        });
        let seen = seen(&mut watcher, &mut caller);
        let numbers: Vec<_> = seen.iter().map(|signal| signal.args[0].number()).collect();
        assert!(numbers.first().is_some_and(|&first| first <= joined.into()), "{joined}: {numbers:?}");
        assert_eq!(numbers, Vec::from_iter(numbers[0]..=arrived.into_inner().into()));
        drop(watcher);
        await_lane(bus, &mut caller, &mut callee);
    }
}

fn a_monitor_sees_the_reply_to_an_earlier_call(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let serial = caller.send(Message::call(&callee.name(), "Early"));
    let call = callee.recv();
    let mut watcher = monitor(bus, &[]);
    callee.send(call.reply());
    assert_eq!(caller.recv().answers(), Some(serial));
    assert_eq!(Vec::from_iter(seen(&mut watcher, &mut caller).iter().map(Message::answers)), [Some(serial)]);
    drop(watcher);
    await_lane(bus, &mut caller, &mut callee);
}

fn a_new_monitor_loses_its_names_and_fails_its_callers(bus: &Bus) {
    let [mut caller, mut callee, mut other] = bus.clients();
    callee.own("com.example.Former");
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let serial = caller.send(Message::call(&callee.name(), "Unanswered"));
    callee.recv();
    assert_eq!(callee.call(become_monitor(&[], 0)).kind, kind::RETURN);
    assert_eq!(caller.answer(serial).error_name(), "NoReply");
    for name in ["com.example.Former", &callee.name()] {
        assert!(!bus.has_owner(name));
        assert_eq!(caller.call(Message::call(name, "Late")).error_name(), "ServiceUnknown");
    }
    drop(callee);
    await_lane(bus, &mut caller, &mut other);
}

fn a_monitors_rules_select_what_it_sees(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let mut watcher = monitor(bus, &["type='method_return'", "member='End'"]);
    caller.round_trip(&mut callee);
    assert_eq!(
        Vec::from_iter(seen(&mut watcher, &mut caller).iter().map(|reply| reply.kind)),
        [kind::RETURN]
    );
    drop(watcher);
    await_lane(bus, &mut caller, &mut callee);
}

fn a_monitor_sees_a_denied_call_and_its_error(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let mut watcher = monitor(bus, &["path='/secret'", "type='error'"]);
    enforce(bus, &default_policy(r#"<deny send_path="/secret"/>"#));
    caller.call(Message::call(&callee.name(), "Tell").path("/secret"));
    while watcher.recv().member() != "Tell" {}
    assert_eq!(watcher.recv().error_name(), "AccessDenied");
    drop(watcher);
    bus.reconfigure("");
    await_lane(bus, &mut caller, &mut callee);
}

fn a_monitor_that_speaks_is_disconnected(bus: &Bus) {
    let [mut listener, mut other] = bus.clients();
    let mut watcher = monitor(bus, &["member='Nothing'"]);
    watcher.send(Message::signal("Boo").to(&listener.name()));
    watcher.until_closed();
    assert!(listener.drain().is_empty());
    await_lane(bus, &mut listener, &mut other);
}

fn bad_arguments_make_no_monitor(bus: &Bus) {
    let [mut client, mut other] = bus.clients();
    assert_eq!(client.call(become_monitor(&[], 1)).error_name(), "InvalidArgs");
    assert_eq!(client.call(become_monitor(&["", "nonsense"], 0)).error_name(), "MatchRuleInvalid");
    bus.expect_carried(2, || client.round_trip(&mut other));
}

fn another_user_may_neither_monitor_nor_eavesdrop(bus: &Bus) {
    let user = User::named("daemon");
    bus.reconfigure(&default_policy(r#"<allow user="*"/>"#));
    let (mut spy, mut other) = (user.act(|| bus.client()), bus.client());
    for call in [become_monitor(&[], 0), Message::driver("AddMatch").arg(EAVESDROP)] {
        assert_eq!(spy.call(call).error_name(), "AccessDenied");
    }
    bus.expect_carried(2, || spy.round_trip(&mut other));
}

fn eavesdropping_needs_the_policys_consent(bus: &Bus) {
    bus.reconfigure(&default_policy(r#"<deny receive_path="/com/example/Test" eavesdrop="true"/>"#));
    let [mut caller, mut callee, mut spy] = bus.clients();
    spy.add_match(EAVESDROP);
    caller.round_trip(&mut callee);
    assert!(seen(&mut spy, &mut caller).iter().all(|message| message.kind != kind::CALL));
}

fn dbus_monitor_prints_the_traffic(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let mut program = Process::spawn(bus.command(tool("dbus-monitor")).arg("--session"));
    while !program.line().contains("NameLost") {}
    caller.round_trip(&mut callee);
    while !program.line().contains("member=Echo") {}
    assert_eq!(program.line().trim(), r#"string "hello""#);
    assert!(program.line().starts_with("method return"));
    drop(program);
    await_lane(bus, &mut caller, &mut callee);
}
