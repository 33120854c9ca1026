//! The framer, in the states that no real bus stays in. The black-box suite tests the rest.

use crate::rig::{A, Rig, broadcast, sample_count, skip};
use busway_loader::{Framer, Kernel, Network, Programs};
use busway_shared::lane::Atomic;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

/// A new namespace, if the router loads here and the machine is not one that takes long to load it again.
fn network() -> Option<Network> {
    (sample_count(1) > 0 && Rig::new().is_some()).then(|| Network::enter().unwrap())
}

#[test]
fn a_signal_is_passed_while_the_tables_change_or_lack_a_rule() {
    let Some(network) = network() else { return };
    let (_programs, mut handles) = Programs::load_with(&network, true, None).unwrap();
    let (mut framer, kernel) = (Framer::open(&mut handles).unwrap(), Kernel::open(handles).unwrap());
    let (pair, signal) = (network.pair().unwrap(), broadcast(A).bytes());
    let tenancy = framer.enter(pair.near.as_fd(), 1).unwrap();
    let (control, mailbox) = (kernel.control(), framer.mailbox(&tenancy));
    let mut buffer = vec![0; size_of_val(mailbox)];
    let mut is_dropped = || {
        let dropped = mailbox.dropped.load();
        rustix::io::write(&pair.far, &signal).unwrap();
        for _ in 0..60_000 {
            if mailbox.dropped.load() > dropped {
                return true;
            }
            if mailbox.messages(&mut buffer) == signal {
                mailbox.dealt_with(signal.len());
                return false;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        panic!("the signal was not framed");
    };

    assert!(is_dropped());
    control.generation.begin_change();
    assert!(!is_dropped());
    control.generation.end_change();
    assert!(is_dropped());
    control.shape_count.store(u64::MAX);
    assert!(!is_dropped());
}

#[test]
fn a_framer_that_fails_its_self_test_leaves_the_router_loaded() {
    let Some(network) = network() else { return };
    // This thread's own loopback now carries no data, which only the framer needs.
    let narrow = "qdisc add dev lo root tbf rate 1mbit burst 128 limit 10000".split(' ');
    if !Command::new("tc").args(narrow).status().is_ok_and(|status| status.success()) {
        return skip("tc cannot add a tbf qdisc");
    }
    let (_programs, mut handles) = Programs::load_with(&network, true, None).unwrap();
    let cause = Framer::open(&mut handles).err().expect("the framer works").to_string();
    assert!(cause.contains("the framer's self-test"), "{cause}");
    let programs = Kernel::open(handles).unwrap().inventory(0).programs;
    assert!(programs.iter().any(|(name, ..)| name == "busway_router"));
}
