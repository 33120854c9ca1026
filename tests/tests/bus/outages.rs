//! Processes that die or stop, and things that fill up. The bus carries on, and says so.

mod clients;
mod log;
mod maps;
pub mod tcp_memory;

use busway_tests::*;
use rustix::process::{Pid, Signal, kill_process};

pub use self::clients::{ROLE, play};
pub use self::maps::keys_in_tables;
use crate::cells::{map_exists, maps_of};
use crate::denial::{Bystanders, assert_another_process_is_answered, await_log};
use crate::monitors::monitor;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::INLINE, [no_program_or_map_outlives_the_clients_of_a_killed_bus]);
    suite.full_only(|suite| {
        add!(suite, Target::BUSD, [every_kind_of_client_sees_the_end_of_a_killed_bus]);
        add!(
            suite,
            Target::INLINE,
            [
                without_the_helper_lanes_go_on_and_newcomers_get_the_daemon_lane,
                while_the_helper_is_stopped_newcomers_get_the_daemon_lane,
            ]
        );
        log::register(suite);
    });
    maps::register(suite);
    clients::register(suite);
    tcp_memory::register(suite);
}

fn signal_the_helper(bus: &Bus, signal: Signal) {
    let [helper] = children_of(bus.pid())[..] else { panic!("expected one child") };
    kill_process(Pid::from_raw(helper.cast_signed()).unwrap(), signal).unwrap();
}

/// The bus has a few sockets in stock.
fn assert_carries_on_without_new_lanes(bus: &Bus, bystanders: &mut Bystanders<'_>) {
    eventually("no more lanes are granted", || !Hand::is_granted(bus.address()));
    bystanders.assert_served();
    bus.client_via(Via::Unix).round_trip(&mut bystanders.callee);
    assert_another_process_is_answered(bus);
}

fn without_the_helper_lanes_go_on_and_newcomers_get_the_daemon_lane(target: Target) {
    let bus = Bus::start(target);
    let mut bystanders = Bystanders::new(&bus);
    signal_the_helper(&bus, Signal::KILL);
    await_log(&bus, "the helper is gone");
    assert_carries_on_without_new_lanes(&bus, &mut bystanders);
    eventually("the helper is reaped", || children_of(bus.pid()).is_empty());
}

fn while_the_helper_is_stopped_newcomers_get_the_daemon_lane(target: Target) {
    let bus = Bus::start(target);
    let mut bystanders = Bystanders::new(&bus);
    signal_the_helper(&bus, Signal::STOP);
    assert_carries_on_without_new_lanes(&bus, &mut bystanders);
    await_log(&bus, "the helper makes no sockets for now");
    signal_the_helper(&bus, Signal::CONT);
    eventually("lanes are granted again", || Hand::is_granted(bus.address()));
}

fn every_kind_of_client_sees_the_end_of_a_killed_bus(target: Target) {
    let bus = Bus::start(target);
    let [idle, mut caller, mut callee] = bus.clients();
    caller.send(Message::call(&callee.name(), "Unanswered"));
    callee.recv();
    let mut nameless = Link::connect(bus.address(), bus.next_via());
    nameless.authenticate(true);
    let mut monitor = monitor(&bus, &["member='Never'"]);
    assert_eq!(monitor.recv().member(), "NameLost");
    bus.stop(Signal::KILL);
    for mut client in [idle, caller, callee, monitor, Client::new(nameless)] {
        assert!(client.until_closed().is_empty());
    }
}

fn no_program_or_map_outlives_the_clients_of_a_killed_bus(target: Target) {
    let bus = Bus::start(target);
    let maps: Vec<_> = maps_of(&bus).iter().map(|map| map.info().unwrap().id()).collect();
    let loaded = bus.ask(Message::driver("GetPrograms").interface("org.busway.Inspect1")).value();
    let programs: Vec<_> = loaded.items()[0].items().iter().map(|row| row.items()[1].number()).collect();
    let remains = || {
        let maps = maps.iter().filter(|&&id| map_exists(id));
        let all = aya::programs::loaded_programs().flatten();
        (maps.count(), all.filter(|one| programs.contains(&one.id().into())).count())
    };
    // The list of programs ends early if another test's is unloaded meanwhile.
    eventually("the kernel lists them all", || remains() == (maps.len(), programs.len()));
    assert!(maps.len() >= 2 && programs.len() >= 2);

    let mut bystanders = Bystanders::new(&bus);
    bystanders.assert_served();
    let Bystanders { mut caller, callee, .. } = bystanders;
    caller.send(Message::signal("Unread").to(&callee.name()));
    eventually("the signal is in its socket", || callee.has_input());
    bus.stop(Signal::KILL);
    assert!(caller.until_closed().is_empty());
    drop((caller, callee));
    eventually("the programs and maps are gone", || remains() == (0, 0));
}
