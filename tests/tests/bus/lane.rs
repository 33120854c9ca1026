//! What the inline lane is for, and what its counters say.

use std::fs;

use busway_tests::*;
use rustix::process::{Pid, Signal, kill_process};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::INLINE,
        [
            busd_runs_less_than_once_in_100_calls,
            calls_and_signals_flow_while_busd_is_stopped,
            a_recipient_without_a_lane_is_the_daemons_to_serve,
            a_sender_stays_with_the_daemon_until_that_has_caught_up,
            more_than_32_pending_calls_are_the_daemons_to_track,
        ]
    );
    add!(
        suite,
        Target::BUSD,
        [the_status_counts_peers_and_messages, the_status_lists_every_reason_to_decline]
    );
}

fn status_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap()
}

/// How often the threads of a process have been switched out.
fn runs(pid: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let text: String =
        threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap()).collect();
    text.lines()
        .filter_map(|line| line.split_once("ctxt_switches:"))
        .map(|(_, n)| n.trim().parse::<u64>().unwrap())
        .sum()
}

/// Keeps busd stopped until it is dropped.
pub struct Frozen(Pid);

impl Frozen {
    pub fn new(bus: &Bus) -> Self {
        let frozen = Self(Pid::from_raw(bus.pid().cast_signed()).unwrap());
        // Stopped in the middle of its work, it might keep a hold for ever.
        eventually("busd sleeps", || status_of(bus.pid()).contains("State:\tS"));
        kill_process(frozen.0, Signal::STOP).unwrap();
        eventually("busd has stopped", || status_of(bus.pid()).contains("State:\tT"));
        frozen
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

fn busd_runs_less_than_once_in_100_calls(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let (calls, before) = (scaled(3000, 1000), runs(bus.pid()));
    (0..calls).for_each(|_| caller.round_trip(&mut callee));
    let runs = runs(bus.pid()) - before;
    assert!(runs * 100 < calls, "busd ran {runs} times in {calls} calls");
}

fn calls_and_signals_flow_while_busd_is_stopped(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    callee.add_match("member='Heard'");
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    let _frozen = Frozen::new(bus);
    for _ in 0..200 {
        caller.round_trip(&mut callee);
        caller.send(Message::signal("Unheard"));
        caller.send(Message::signal("Heard"));
        assert_eq!(callee.recv().member(), "Heard");
    }
}

fn a_recipient_without_a_lane_is_the_daemons_to_serve(bus: &Bus) {
    let (mut sender, mut plain) = (bus.client(), bus.client_via(Via::Unix));
    plain.add_match("member='Heard'");
    bus.expect_declined("destination", || sender.round_trip(&mut plain));
    bus.expect_declined("destination", || {
        sender.send(Message::signal("Heard"));
        assert_eq!(plain.recv().member(), "Heard");
    });
}

fn a_sender_stays_with_the_daemon_until_that_has_caught_up(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let signal = |len| Message::signal("Ordered").to(&recipient.name()).arg(Value::pattern(len));
    let signals = [signal(40_000), signal(10), signal(10)];
    let mut serials = [0; 3];
    let traffic = bus.measure(|| {
        let _frozen = Frozen::new(bus);
        serials = signals.map(|signal| sender.send(signal));
    });
    assert_eq!((traffic.kernel, traffic.declined("turn")), (0, 2), "{traffic:?}");
    assert_eq!([(); 3].map(|()| recipient.recv().serial), serials);
    bus.expect_carried(2, || sender.round_trip(&mut recipient));
}

fn more_than_32_pending_calls_are_the_daemons_to_track(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_declined("reply-slot", || {
        let serials = [(); 33].map(|()| caller.send(Message::call(&callee.name(), "Echo")));
        for serial in serials {
            callee.echo();
            assert_eq!(caller.recv().answers(), Some(serial));
        }
    });
}

fn the_status_counts_peers_and_messages(bus: &Bus) {
    let is_inline = bus.target() == Target::Inline;
    let ([mut caller, mut callee], _plain) = (bus.clients(), bus.client_via(Via::Unix));
    let status = bus.status();
    assert_eq!((status.accelerated, status.cause.is_none()), (is_inline, is_inline), "{status:?}");
    // The fourth is the observer.
    assert_eq!((status.peers, status.inline_peers), (4, if is_inline { 2 } else { 0 }));

    let traffic = bus.measure(|| (0..50).for_each(|_| caller.round_trip(&mut callee)));
    assert_eq!(traffic.kernel + traffic.daemon, 100, "{traffic:?}");
    assert_eq!(traffic.declines.values().sum::<u64>(), if is_inline { traffic.daemon } else { 0 });
    assert_eq!(traffic.relayed, traffic.daemon, "{traffic:?}");
    assert_eq!(traffic.kernel > 0, is_inline, "{traffic:?}");

    let traffic = bus.measure(|| assert!(bus.has_owner(DRIVER)));
    assert_eq!((traffic.daemon, traffic.relayed), (1, 0), "a call to the driver is not relayed");
}

fn the_status_lists_every_reason_to_decline(bus: &Bus) {
    let reasons = "budget busy descriptors destination flood frame held invalid memory monitor multicast \
                   policy recipients reply-slot self sender socket tables turn unknown-field unusual window";
    assert_eq!(bus.status().declines.into_keys().collect::<Vec<_>>().join(" "), reasons);
}
