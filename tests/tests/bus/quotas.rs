//! Quotas: who is charged, how they are set, and how `busdctl` and the log tell of them.

mod connections;
mod counts;
mod queues;

use std::process::Command;

use busway_tests::*;
use serde_json::{Value as Json, json};

use crate::denial::await_log;
use crate::policy::default_policy;

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        for register in [connections::register, counts::register, queues::register] {
            register(suite);
        }
        add!(suite, Target::INLINE, [a_window_is_charged_to_its_recipient]);
        add!(
            suite,
            Target::DAEMON,
            [
                a_reload_changes_the_quotas_and_a_broken_file_leaves_them,
                a_user_sees_only_its_own_quota,
                a_limit_is_logged_once_with_its_remedy_and_hides_no_other,
            ]
        );
        add!(suite, Target::BUSD, [a_disconnection_is_logged_with_its_limit_and_remedy]);
    });
}

/// A bus that admits every user, with this as Busway's own file.
fn start(target: Target, own: &str) -> Bus {
    let setup = Setup::new(target).with(&default_policy(r#"<allow user="*"/>"#));
    let (file, mut command) = (setup.dir().join("own.toml"), setup.command());
    std::fs::write(&file, own).unwrap();
    Bus::spawn(setup, command.arg("--busway-config").arg(file))
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn busdctl(bus: &Bus) -> Command {
    let mut command = Command::new(binary("busdctl"));
    command.args(["--address", bus.address()]).env_remove("LD_PRELOAD");
    command
}

fn inspect(member: &str) -> Message {
    Message::driver(member).interface("org.busway.Inspect1")
}

/// A peer's row of ListCharges.
fn charges(bus: &Bus, peer: &str) -> Vec<Value> {
    bus.ask(inspect("ListCharges").arg(peer).arg("")).value().items()[0].items()[0].items().to_vec()
}

fn held(bus: &Bus, peer: &Client, resource: &str) -> u64 {
    charges(bus, &peer.name())[1].get(resource).unwrap().number()
}

/// What a user has of a resource, and may have.
fn share(bus: &Bus, uid: u32, resource: &str) -> [u64; 2] {
    let quotas = bus.ask(inspect("GetQuotas")).value();
    let user = quotas.items()[0].items().iter().find(|user| user.items()[0].number() == u64::from(uid));
    let pair = user.expect("the user is listed").items()[1].get(resource).unwrap().items();
    [pair[0].number(), pair[1].number()]
}

/// Checks that an answer is a refusal by this quota, and that the log says whose it was and how to raise it.
#[track_caller]
fn assert_refused(bus: &Bus, answer: &Message, uid: u32, resource: &str) {
    assert_eq!(answer.error_name(), "LimitsExceeded", "{answer:?}");
    let text = answer.args[0].text();
    assert!(text.contains(&format!("UID {uid} ")) && text.contains(&format!("({resource}=")), "{text}");
    await_log(bus, &format!("{text}; to raise it, set `{resource}` under [quota.user.{uid}]"));
}

fn a_window_is_charged_to_its_recipient(target: Target) {
    // Room for two of the narrowest windows, of four messages each.
    let bus = start(target, "[quota.default]\nwindow_bytes = 300_000\n");
    let [mut sender, mut slow] = bus.clients();
    let window = held(&bus, &slow, "window_bytes");
    assert_eq!(share(&bus, own_uid(), "window_bytes"), [2 * window, 300_000]);
    bus.expect_declined("window", || {
        let signal = Message::signal("Flood").to(&slow.name()).arg(Value::pattern(30_000));
        let traffic = bus.measure(|| (0..20).for_each(|_| _ = sender.send(signal.clone())));
        assert!(traffic.kernel * 30_000 <= 2 * window, "{traffic:?}");
        (0..20).for_each(|_| assert_eq!(slow.recv().member(), "Flood"));
        sender.sync();
    });

    run(bus.command(tool("dbus-send")).args(["--type=signal", "/", "a.b.WithoutALane"])).success();
    await_log(&bus, "window_bytes");
    bus.disconnect(slow);
    eventually("the window is refunded", || share(&bus, own_uid(), "window_bytes")[0] == window);
}

fn a_reload_changes_the_quotas_and_a_broken_file_leaves_them(target: Target) {
    let bus = start(target, "[quota.default]\nnames = 1\n");
    let reload = |text: &str| {
        std::fs::write(bus.dir().join("own.toml"), text).unwrap();
        bus.reload();
        share(&bus, own_uid(), "names")
    };
    let mut client = bus.client();
    client.own("a.first");
    assert_refused(
        &bus,
        &client.call(Message::driver("RequestName").arg("a.more").arg(0)),
        own_uid(),
        "names",
    );

    let raised = format!("\u{feff}[quota.user.{}]\r\nnames = 2 \r\n[quota.user.no-such-user]\r\n", own_uid());
    assert_eq!(reload(&raised), [1, 2]);
    await_log(&bus, "there is no user \"no-such-user\", so its quota is ignored");
    client.own("a.more");
    assert_eq!(reload("[quota.default]\nnames = \"many\"\n"), [2, 2]);
    await_log(&bus, "own.toml:2: a quota is a whole number");
    assert_eq!(reload("[quota.default]\nnames = 0\n"), [2, 0]);
    assert!(bus.has_owner("a.first"));
}

fn a_user_sees_only_its_own_quota(target: Target) {
    let (user, bus) = (User::named("daemon"), start(target, ""));
    let (mut client, other) = (user.act(|| bus.client()), bus.client());
    let quotas = client.call(inspect("GetQuotas")).value();
    let users: Vec<_> = quotas.items()[0].items().iter().map(|user| user.items()[0].number()).collect();
    assert_eq!((users, &quotas.items()[1]), (vec![user.uid.into()], &Value::Bool(false)));
    assert_eq!(client.call(inspect("ListCharges").arg(&*other.name()).arg("")).error_name(), "AccessDenied");

    let shown: Json = serde_json::from_str(&run(busdctl(&bus).args(["quota", "--json"])).success()).unwrap();
    assert_eq!([&shown["users"][1]["uid"], &shown["users"][1]["user"]], [&json!(user.uid), &json!("daemon")]);
}

fn a_limit_is_logged_once_with_its_remedy_and_hides_no_other(target: Target) {
    let limits = ["max_match_rules_per_connection", "max_names_per_connection"];
    let bus = Setup::new(target).limit(limits[0], 0).limit(limits[1], 1).start();
    let mut client = bus.client();
    for _ in 0..1000 {
        client.send(Message::driver("AddMatch").arg("member='More'"));
    }
    client.send(Message::driver("RequestName").arg("a.more").arg(0));
    assert_eq!(client.drain().len(), 1001);
    await_log(&bus, limits[1]);
    let (log, who) = (bus.log(), [client.name(), format!("pid {}, uid {}", std::process::id(), own_uid())]);
    for limit in limits {
        let remedy = format!("to raise it, set <limit name=\"{limit}\">");
        let lines: Vec<_> = log.lines().filter(|line| line.contains(&remedy)).collect();
        // A second comes every ten seconds, and a wait here ends after two minutes.
        assert!((1..15).contains(&lines.len()) && who.iter().all(|it| lines[0].contains(it)), "{log}");
    }
    assert_eq!(charges(&bus, &client.name())[2].number(), 1001);
}

fn a_disconnection_is_logged_with_its_limit_and_remedy(target: Target) {
    let bus = Setup::new(target).limit("max_message_size", 4096).start();
    let mut sender = bus.client();
    sender.send(Message::signal("Long").arg(Value::pattern(5000)));
    sender.until_closed();
    let told =
        [&format!("disconnecting {}, ", sender.name()), "max_message_size is 4096", "raise that <limit>"];
    eventually("the log tells who, which limit and how to raise it", || {
        bus.log().lines().any(|line| told.iter().all(|it| line.contains(it)))
    });
}
