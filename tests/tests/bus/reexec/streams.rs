//! The shaper's streams and its service go on, and the network helper is replaced under them.

mod helper;

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use busway_tests::shaping::*;
use busway_tests::*;
use rustix::process::Signal;

use super::{install, install_with_prelude, installed, reexecute, request};
use crate::streams::{Connection, SOME_ENDS, column, shaping_bus, succeed};

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(suite, Target::BUSD, [streams_and_names_stay, every_call_is_answered_once]);
        add!(
            suite,
            Target::DAEMON,
            [the_service_goes_on_if_the_execution_fails, a_bus_whose_helper_has_died_can_too]
        );
        helper::register(suite);
    });
}

const REPLACED: &str = "the new network helper has taken over";

/// Returns once the helper is new too.
fn replace_all(bus: &Bus) {
    let before = bus.log().matches(REPLACED).count();
    reexecute(bus);
    eventually("the helper is replaced", || {
        let log = bus.log();
        assert!(!log.contains("the network helper is gone"), "{log}");
        log.matches(REPLACED).count() > before
    });
}

fn network_helper(bus: &Bus) -> u32 {
    let mut helpers =
        children_of(bus.pid()).into_iter().filter(|&pid| status_of(pid).contains("busd-network"));
    helpers.next().unwrap_or_else(|| panic!("no network helper:\n{}", bus.log()))
}

/// A bus that shapes the client's link, with a program that the test can replace. `keys` go on in its own file.
fn installed_bus(net: &Net, setup: Setup, keys: &str) -> Bus {
    install(setup.dir(), &binary("busd"));
    let file = setup.dir().join("own.toml");
    fs::write(&file, format!("shape = ['{}']\n{keys}", Net::LINK)).unwrap();
    let mut command = Command::new(installed(setup.dir()));
    command.args(setup.command().get_args()).arg("--busway-config").arg(file);
    net.client.enter(|| Bus::spawn(setup, &mut command))
}

fn streams_and_names_stay(target: Target) {
    let net = Net::linked();
    let bus = shaping_bus(&net, Setup::new(target));
    let [mut fixed, mut player, mut watcher] = bus.clients();
    let stream = Connection::to(&net, Net::SERVER[0]);
    succeed(&mut player, set_stream("ended", "udp", SOME_ENDS, 0, -1.0));
    succeed(&mut player, set_policy(SOME_ENDS, 1_500_000, 0.5));
    succeed(&mut fixed, set_fixed_policy(stream.ends, 2_000_000, 100_000));
    succeed(&mut player, set_stream("last", "udp", SOME_ENDS, 0, -1.0));
    ["ended", "last"].into_iter().for_each(|name| succeed(&mut player, shaper("RemoveStream").arg(name)));
    stream.carry(50_000);
    eventually("it is seen and limited", || {
        !column(&bus, "Interface").is_empty() && Shaping::of(&bus).limit(Net::LINK) == Some(800_000)
    });
    let keys =
        ["Id", "Client", "User", "Name", "LocalPort", "State", "Interface", "Bitrate", "BufferFill", "Limit"];
    let streams = || keys.map(|key| column(&bus, key));
    let bytes = || column(&bus, "Bytes")[1].number();
    let link_rate = || Shaping::of(&bus).interface(Net::LINK).get("LinkRate").unwrap().number();
    let (before, bytes_before, rate_before) = (streams(), bytes(), link_rate());
    watcher.add_match("member='NameOwnerChanged'");
    let own = [SHAPER, TCMMD].map(|name| watcher.call(Message::driver("GetNameOwner").arg(name)).value());

    for _ in 0..2 {
        replace_all(&bus);
        assert_eq!(streams(), before);
        assert_eq!(Shaping::of(&bus).limit(Net::LINK), Some(800_000));
        assert!(bytes() >= bytes_before && link_rate() >= rate_before && rate_before > 0);
    }
    stream.carry(50_000);
    assert!(bytes() >= bytes_before + 50_000);
    let property =
        tcmmd("Get").interface("org.freedesktop.DBus.Properties").arg(TCMMD_INTERFACE).arg("bitrate");
    assert_eq!(player.call(property).value(), Value::variant(1_500_000u32));
    for change in watcher.drain() {
        assert!(change.args[0].text().starts_with(':') && !own.contains(&change.args[0]), "{change:?}");
    }

    // No id is used again, and a stream still ends with its client.
    succeed(&mut player, set_stream("next", "udp", SOME_ENDS, 0, -1.0));
    drop(fixed);
    eventually("its stream has ended", || column(&bus, "Id") == [2, 5].map(Value::U64));
}

/// Each of the flooder's rounds is more than the service reads ahead, and each new client makes it ask the bus.
fn every_call_is_answered_once(target: Target) {
    let net = Net::linked();
    let bus = shaping_bus(&net, Setup::new(target));
    let ping = || shaper("Ping").interface("org.freedesktop.DBus.Peer");
    let long = || shaper("RemoveStream").arg("x".repeat(300_000).as_str());
    let flood = |client: &mut Client| {
        let mut waiting = std::collections::BTreeMap::from([(client.send(long()), kind::ERROR)]);
        for _ in 0..25 {
            // A removal succeeds only if the call before it took effect, and it runs once.
            client.send(set_stream("a", "tcp", SOME_ENDS, 1, 0.5).flags(flag::NO_REPLY_EXPECTED));
            let calls = [shaper("RemoveStream").arg("a"), ping(), ping()];
            waiting.extend(calls.map(|call| (client.send(call), kind::RETURN)));
        }
        while !waiting.is_empty() {
            let answer = client.recv();
            assert_eq!(
                answer.answers().and_then(|serial| waiting.remove(&serial)),
                Some(answer.kind),
                "{answer:?}"
            );
        }
    };
    let visit = |_: &mut Client| succeed(&mut bus.client(), set_policy(SOME_ENDS, 1, 0.5));
    let (is_over, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for work in [&flood as &(dyn Fn(&mut Client) + Sync), &flood, &visit] {
            let (bus, is_over, rounds) = (&bus, &is_over, &rounds);
            scope.spawn(move || {
                let mut client = bus.client();
                while !is_over.load(Relaxed) {
                    work(&mut client);
                    rounds.fetch_add(1, Relaxed);
                }
                assert!(client.drain().is_empty());
            });
        }
        let _over = Raise(&is_over);
        eventually("they have begun", || rounds.load(Relaxed) > 0);
        (0..6).for_each(|_| reexecute(&bus));
    });
    eventually("no departure was missed", || Shaping::of(&bus).streams().is_empty());
}

/// Ends the other threads, also after a panic.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The program passes the probe, and cannot be executed once the service has halted.
fn the_service_goes_on_if_the_execution_fails(target: Target) {
    let net = Net::linked();
    let bus = installed_bus(&net, Setup::new(target), "");
    let mut player = bus.client();
    succeed(&mut player, set_fixed_policy(SOME_ENDS, 0, 10_000));
    install_with_prelude(&bus, "--probe", &format!("chmod({:?}, 0644);", installed(bus.dir())));
    let answer = bus.ask(request());
    assert!(answer.args[0].text().contains("cannot execute it"), "{answer:?}");

    assert_eq!(column(&bus, "Client"), [player.name().as_str().into()]);
    succeed(&mut player, set_fixed_policy(SOME_ENDS, 0, 20_000));
    eventually("it still steers", || Shaping::of(&bus).limit(Net::LINK) == Some(160_000));
    install(bus.dir(), &binary("busd"));
    replace_all(&bus);
    assert_eq!(Shaping::of(&bus).limit(Net::LINK), Some(160_000));
}

fn a_bus_whose_helper_has_died_can_too(target: Target) {
    let net = Net::linked();
    let bus = shaping_bus(&net, Setup::new(target));
    let helper = rustix::process::Pid::from_raw(network_helper(&bus).cast_signed()).unwrap();
    rustix::process::kill_process(helper, Signal::KILL).unwrap();
    (0..2).for_each(|_| reexecute(&bus));
    bus.await_gone(SHAPER);
    assert!(bus.log().contains("the network helper is gone"), "{}", bus.log());
}
