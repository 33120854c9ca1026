//! The tap: both lanes in one ring, in order, filtered in the kernel, and without slowing anyone.

use std::convert::Infallible;

use busway::tap::MAX_KEPT;
use busway_shared::tap::{MAX_RULES, TAPS};
use busway_tests::*;
use tokio::runtime::Runtime;

use crate::policy::default_policy;

const NAME: &str = "com.example.Name";
const OURS: &str = "interface='com.example.Test'";

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        &[Target::Inline, Target::Mixed],
        [
            a_tap_shows_each_message_as_it_was_delivered_and_leaves_the_lane_on,
            a_tap_selects_what_a_monitor_with_its_rules_would,
            a_rule_follows_its_name_to_a_new_owner,
            rules_that_the_kernel_cannot_hold_are_served_by_the_daemon,
            a_full_ring_counts_its_losses_and_stops_nobody,
            a_long_path_hides_no_part_of_the_header,
            racing_senders_lose_no_record_and_keep_their_order,
            each_tap_has_its_own_rules_and_a_slot_comes_back,
        ]
    );
    suite.full_only(|suite| {
        add!(suite, Target::INLINE, [only_who_may_monitor_gets_a_tap]);
        add!(suite, Target::DAEMON, [a_bus_that_is_not_accelerated_points_to_become_monitor]);
    });
}

#[derive(Debug)]
struct Seen {
    is_inline: bool,
    len: usize,
    bytes: Vec<u8>,
    /// Each with whether it was woken.
    recipients: Vec<(String, bool)>,
}

impl Seen {
    fn message(&self) -> Message {
        Message::decode(&self.bytes)
    }
}

pub struct Tap {
    ring: busway::tap::Tap,
    _connection: zbus::Connection,
    _runtime: Runtime,
}

impl Tap {
    fn try_open(bus: &Bus, rules: &[&str], kept: usize) -> Result<Self, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let opened = runtime.block_on(async {
            let connection = busway::connect(bus.address()).await?;
            zbus::Result::Ok((busway::tap::Tap::open(&connection, rules, kept).await?, connection))
        });
        let (ring, connection) = opened.map_err(|error| error.to_string())?;
        Ok(Self { ring, _connection: connection, _runtime: runtime })
    }

    pub fn open(bus: &Bus, rules: &[&str]) -> Self {
        Self::try_open(bus, rules, MAX_KEPT).unwrap()
    }

    fn drain(&mut self) -> Vec<Seen> {
        let mut seen = Vec::new();
        let Ok(()) = self.ring.drain(|it| {
            let recipients = it.recipients().map(|(name, woken)| (name.into(), woken)).collect();
            seen.push(Seen { is_inline: it.is_inline, len: it.len, bytes: it.bytes.into(), recipients });
            Ok::<_, Infallible>(())
        });
        seen
    }

    pub fn members(&mut self) -> Vec<String> {
        self.drain().iter().map(|seen| seen.message().member().into()).collect()
    }
}

fn await_no_taps(bus: &Bus) {
    eventually("earlier taps are closed", || bus.totals("Taps")["open"] == 0);
}

fn a_tap_shows_each_message_as_it_was_delivered_and_leaves_the_lane_on(bus: &Bus) {
    let [mut sender, mut first, mut second] = bus.clients();
    first.add_match("member='Both'");
    second.add_match("member='Both'");
    let mut tap = Tap::open(bus, &[&format!("sender='{}'", sender.name()), "type='error'"]);
    let (mut delivered, mut seen) = (Vec::new(), Vec::new());
    bus.expect_carried(4, || {
        sender.send(Message::signal("Unwanted"));
        sender.send(Message::signal("Both").arg("text"));
        delivered = vec![second.recv()];
        first.recv();
        sender.send(Message::call(&first.name(), "Call").arg(Value::pattern(6001)));
        delivered.push(first.recv());
        first.send(delivered[1].error("com.example.Refused"));
        delivered.push(sender.recv());
        seen = tap.drain();
    });
    assert_eq!(seen.remove(0).recipients, []);
    let recipients = [vec![first.name(), second.name()], vec![first.name()], vec![sender.name()]];
    assert_eq!(seen.len(), 3, "{seen:?}");
    for ((mut seen, message), names) in seen.into_iter().zip(delivered).zip(recipients) {
        assert_eq!((seen.len, &seen.bytes), (seen.bytes.len(), &message.encode()));
        seen.recipients.sort_by_key(|(name, _)| (name.len(), name.clone()));
        assert_eq!(seen.recipients, Vec::from_iter(names.into_iter().map(|name| (name, true))));
        assert!(seen.is_inline || bus.target() != Target::Inline);
    }

    sender.send(Message::signal("Both").arg(Value::pattern(2 * MAX_KEPT)));
    let len = first.recv().encode().len();
    let [long] = &tap.drain()[..] else { panic!("one record") };
    assert_eq!(
        (long.is_inline, long.len, long.bytes.len(), long.recipients.len()),
        (false, len, MAX_KEPT, 2)
    );
}

fn a_tap_selects_what_a_monitor_with_its_rules_would(bus: &Bus) {
    let [mut caller, mut owner] = bus.clients();
    owner.own(NAME);
    let by_name = [format!("sender='{NAME}'"), format!("destination='{NAME}'")];
    let rules = ["type='method_return',arg0='b'", "member='Echo',arg0path='/a/'", "path_namespace='/x'"];
    for rule in rules.into_iter().chain(by_name.iter().map(String::as_str)) {
        let mut exchange = || {
            for text in ["/a/b", "b"] {
                let serial = caller.send(Message::call(NAME, "Echo").arg(text));
                owner.echo();
                caller.answer(serial);
            }
            owner.send(Message::signal("Unwanted").path("/x/y"));
            owner.send(Message::signal("Last").path("/xy").to(&caller.name()));
            caller.recv();
        };
        let gist = |it: Message| (it.kind, it.sender().to_owned(), it.member().to_owned(), it.args);
        let mut monitor = crate::monitors::monitor(bus, &[rule, "member='End'"]);
        exchange();
        bus.client().send(Message::signal("End"));
        let shown = std::iter::repeat_with(|| monitor.recv()).take_while(|it| it.member() != "End");
        let expected: Vec<_> = shown.filter(|it| it.member() != "NameLost").map(gist).collect();
        drop(monitor);
        eventually("the monitor is gone", || bus.measure(&mut exchange).declined("monitor") == 0);

        let mut tap = Tap::open(bus, &[rule]);
        bus.expect_carried(6, || {
            exchange();
            let seen: Vec<_> = tap.drain().iter().map(|seen| gist(seen.message())).collect();
            assert!(!seen.is_empty() && seen == expected, "{rule}: {seen:?}, not {expected:?}");
        });
    }
    bus.disconnect(owner);
}

fn a_rule_follows_its_name_to_a_new_owner(bus: &Bus) {
    let mut tap = Tap::open(bus, &[&format!("sender='{NAME}',type='signal'")]);
    let [mut first, mut second, mut witness] = bus.clients();
    for owner in ["First", "Second"] {
        let (new, old) = if owner == "First" { (&mut first, &mut second) } else { (&mut second, &mut first) };
        old.release_name(NAME);
        new.own(NAME);
        bus.expect_carried(2, || {
            for (sender, member) in [(&mut first, "First"), (&mut second, "Second")] {
                sender.send(Message::signal(member).to(&witness.name()));
                witness.recv();
            }
            assert_eq!(tap.members(), [owner]);
        });
    }
    bus.disconnect(second);
}

fn rules_that_the_kernel_cannot_hold_are_served_by_the_daemon(bus: &Bus) {
    let [mut sender, mut witness] = bus.clients();
    let long = "x".repeat(500);
    let many: Vec<_> = (0..MAX_RULES).map(|n| format!("member='N{n}'")).chain([OURS.into()]).collect();
    let mut exchange = || {
        sender.send(Message::signal("Wanted").to(&witness.name()).arg(&*long));
        witness.recv();
    };
    for rules in [vec![format!("arg0='{long}'")], many] {
        let mut tap = Tap::open(bus, &rules.iter().map(String::as_str).collect::<Vec<_>>());
        bus.expect_declined("monitor", || {
            exchange();
            assert_eq!(tap.members(), ["Wanted"]);
        });
        drop(tap);
        await_no_taps(bus);
        bus.expect_carried(1, &mut exchange);
    }
}

fn a_full_ring_counts_its_losses_and_stops_nobody(bus: &Bus) {
    let [mut sender, mut witness] = bus.clients();
    let (mut tap, lost_before) = (Tap::open(bus, &[OURS]), bus.totals("Taps")["lost"]);
    let mut send = |len| {
        sender.send(Message::signal("Long").to(&witness.name()).arg(Value::pattern(len)));
        witness.recv().encode()
    };
    // Records of both lanes, and of odd lengths, pass the ring's end in each round.
    for _ in 0..scaled(4, 2) {
        let lost = tap.ring.lost();
        let sent: Vec<_> = (0..200).map(|number| send([30_001, 30_002, 50_003][number % 3])).collect();
        let kept: Vec<_> = tap.drain().into_iter().map(|seen| seen.bytes).collect();
        assert!(kept.len() > 100 && kept[..100] == sent[..100], "{} were kept", kept.len());
        assert!(kept.len() < 200 && kept.len() as u64 + tap.ring.lost() - lost == 200);
    }
    assert_eq!(bus.totals("Taps")["lost"] - lost_before, tap.ring.lost());
}

fn a_long_path_hides_no_part_of_the_header(bus: &Bus) {
    let [mut sender, mut witness] = bus.clients();
    let mut tap = Tap::try_open(bus, &[OURS], 16).unwrap();
    let signal = Message::signal("Far").to(&witness.name()).path(&"/a".repeat(1500));
    bus.expect_carried(1, || {
        sender.send(signal.clone().arg(7u32));
        let whole = witness.recv().encode();
        assert_eq!(
            tap.drain().into_iter().map(|seen| seen.bytes).collect::<Vec<_>>(),
            [&whole[..whole.len() - 4]]
        );
    });
}

fn racing_senders_lose_no_record_and_keep_their_order(bus: &Bus) {
    let (mut tap, count) =
        (Tap::try_open(bus, &[OURS, "type='method_return'"], 256).unwrap(), scaled(1500, 100));
    let mut seen = Vec::new();
    let callers = std::thread::scope(|scope| {
        let pairs = [Via::Unix, bus.next_via(), bus.next_via()].map(|via| {
            let [mut caller, mut callee] = [via; 2].map(|via| bus.client_via(via));
            scope.spawn(move || {
                (0..count).for_each(|_| caller.round_trip(&mut callee));
                caller.name()
            })
        });
        while !pairs.iter().all(|pair| pair.is_finished()) {
            seen.extend(tap.drain());
            std::thread::yield_now();
        }
        pairs.map(|pair| pair.join().unwrap())
    });
    seen.extend(tap.drain());
    let messages = seen.iter().filter(|it| it.len <= 256).map(Seen::message);
    let messages: Vec<_> = messages.filter(|it| it.sender() != DRIVER).collect();
    for caller in callers {
        let own = messages.iter().filter(|it| [it.sender(), it.text(field::DESTINATION)].contains(&&*caller));
        let serials: Vec<_> = own.map(|it| (it.answers().unwrap_or(it.serial), it.kind)).collect();
        assert!(serials.len() == 2 * count && serials.is_sorted(), "{} of {caller}", serials.len());
    }
    assert_eq!((tap.ring.lost(), seen.iter().any(|it| it.is_inline)), (0, true));
}

fn each_tap_has_its_own_rules_and_a_slot_comes_back(bus: &Bus) {
    await_no_taps(bus);
    let [mut sender, mut witness] = bus.clients();
    let open = |number| Tap::open(bus, &[&format!("member='N{number}'"), "member='All'"]);
    let mut taps: Vec<_> = (0..TAPS).map(open).collect();
    assert!(Tap::try_open(bus, &[], 16).is_err_and(|error| error.contains("LimitsExceeded")));
    drop(taps.remove(1));
    eventually("the slot is free", || bus.totals("Taps")["open"] < TAPS as u64);
    taps.insert(1, open(1));
    bus.expect_carried(TAPS as u64 + 1, || {
        for member in (0..TAPS).map(|number| format!("N{number}")).chain(["All".into()]) {
            sender.send(Message::signal(&member).to(&witness.name()));
            witness.recv();
        }
        for (number, tap) in taps.iter_mut().enumerate() {
            assert_eq!(tap.members(), [format!("N{number}"), "All".into()]);
        }
    });
}

fn open_call(rule: &str, kept: u32) -> Message {
    let rules = Value::Array("s".into(), vec![rule.into()]);
    Message::driver("Open").interface("org.busway.Tap1").arg(rules).arg(kept)
}

fn only_who_may_monitor_gets_a_tap(bus: &Bus) {
    bus.reconfigure(&default_policy(r#"<allow user="*"/>"#));
    let mut stranger = User::named("daemon").act(|| bus.client());
    assert_eq!(stranger.call(open_call("", 100)).error_name(), "AccessDenied");
    let mut client = bus.client();
    assert_eq!(client.call(open_call("member=", 100)).error_name(), "MatchRuleInvalid");
    assert_eq!(client.call(open_call("", 15)).error_name(), "InvalidArgs");
    bus.reconfigure(&default_policy(r#"<deny send_interface="org.freedesktop.DBus.Monitoring"/>"#));
    assert_eq!(client.call(open_call("", 100)).error_name(), "AccessDenied");
}

fn a_bus_that_is_not_accelerated_points_to_become_monitor(bus: &Bus) {
    let refusal = bus.client().call(open_call("", 100));
    assert!(refusal.error_name() == "NotSupported" && refusal.args[0].text().contains("BecomeMonitor"));
}
