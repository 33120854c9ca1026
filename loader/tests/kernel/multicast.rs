//! One write for several recipients, and one of several members.

use crate::rig::Fate::{Declined, Delivered, Multicast};
use crate::rig::{A, B, C, PEERS, Rig, SEED, broadcast, pause, with_trailer};
use crate::samples::message::{Message, Value};
use busway_shared::frame::{field, kind};
use busway_shared::index;
use busway_shared::lane::maps::Name;
use busway_shared::lane::{Decline, FLOOD, LaneId, Members};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

fn with_subscribers(subscribers: &[LaneId]) -> Option<Rig> {
    let mut rig = Rig::new()?;
    subscribers.iter().for_each(|&lane| rig.subscribe(lane, None, &[]));
    Some(rig)
}

#[test]
fn every_copy_is_whole_whatever_the_length() {
    let Some(rig) = with_subscribers(&PEERS) else { return };
    let signal = |len| broadcast(A).with_body(vec![Value::text(b's', &"abcdefg".repeat(5000)[..len])]);
    let longest = MAX_WRITE - TRAILER_LEN - signal(0).bytes().len();
    for len in (0..70).chain(3960..4040).chain([9000, 20_000]).chain(longest - 40..=longest) {
        // The validator's budget ends before the longest texts do.
        let message = if len < 10_000 {
            signal(len)
        } else {
            let bytes = (0..=len).map(|at| Value::Fixed(b'y', at as u64 % 251)).collect();
            broadcast(A).with_body(vec![Value::Array("y".into(), bytes)])
        };
        pause();
        assert_eq!(rig.offer(A, &message), Multicast([true; 3]), "{len}");
    }
}

#[test]
fn nobody_gets_it_if_one_recipient_is_held() {
    let Some(rig) = with_subscribers(&[B, C]) else { return };
    for held in [B, C] {
        rig.cell(held).hold();
        assert_eq!(rig.offer(A, &broadcast(A)), Declined(Decline::Held));
        rig.cell(held).release();
        pause();
    }
    assert_eq!(rig.offer(A, &broadcast(A)), Multicast([false, true, true]));
}

#[test]
fn a_flood_is_declined_once_most_recipients_are_behind_but_one_slow_reader_is_no_flood() {
    let Some(rig) = with_subscribers(&PEERS) else { return };
    let message = broadcast(A).bytes();
    let carried = |readers: &[LaneId]| {
        PEERS.iter().for_each(|&lane| drop(rig.read(lane)));
        let sent = (0..5 * FLOOD).take_while(|_| {
            readers.iter().for_each(|&lane| drop(rig.read(lane)));
            pause();
            rig.write(A, &with_trailer(&message)) == Ok(message.len())
        });
        sent.count() as u64
    };
    assert_eq!([carried(&[A]), carried(&[A, B])], [FLOOD, 5 * FLOOD]);
    assert!(rig.kernel.control().declines(Decline::Flood) > 0);
}

#[test]
fn a_sender_that_loses_its_cpu_after_every_signal_is_a_flood_until_it_sleeps() {
    let Some(rig) = with_subscribers(&[B, C]) else { return };
    let (message, turns) = (broadcast(A), Arc::new(AtomicU64::new(0)));
    let (all_cpus, mut one_cpu) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu).unwrap();
    // It inherits that CPU, and ends with the test.
    let rivals = Arc::downgrade(&turns);
    std::thread::spawn(move || {
        while rivals.upgrade().map(|turns| turns.fetch_add(1, Relaxed)).is_some() {
            std::thread::yield_now();
        }
    });
    let after_the_rival = |_| {
        let turn = turns.load(Relaxed);
        while turns.load(Relaxed) == turn {
            std::thread::yield_now();
        }
        rig.offer(A, &message)
    };
    let mut fates: Vec<_> = (0..20).map(after_the_rival).collect();
    pause();
    fates.push(rig.offer(A, &message));
    sched_setaffinity(None, &all_cpus).unwrap();
    let carried = Multicast([false, true, true]);
    assert!(
        fates[0] == carried && fates.contains(&Declined(Decline::Flood)) && fates[20] == carried,
        "{fates:?}"
    );
}

#[test]
fn a_call_goes_to_the_member_with_the_fewest_calls_pending_on_both_lanes() {
    let Some(mut rig) = Rig::new() else { return };
    let (hash, mut members) = (index::hash(SEED, b"a.Pool"), Members::default());
    assert!(PEERS.iter().all(|&lane| members.insert(lane)));
    rig.kernel.insert_pool(hash, members).unwrap();
    rig.kernel.insert_name(hash, Name::new(LaneId::SEVERAL, "a.Pool")).unwrap();
    let signal = broadcast(A).with_text(field::DESTINATION, "a.Pool");
    let call = |serial| rig.offer(A, &Message { kind: kind::CALL, serial, ..signal.clone() });

    rig.cell(B).set_tracked(2);
    assert_eq!([1, 2].map(call), [Delivered(C); 2]);
    let [third, fourth] = [3, 4].map(call);
    assert!([[B, C], [C, B]].contains(&[third, fourth].map(|fate| if fate == Delivered(B) { B } else { C })));
    assert_eq!(PEERS.map(|lane| rig.cell(lane).calls_pending()), [0, 3, 3]);
    assert_eq!(rig.offer(A, &signal), Declined(Decline::Unusual));
}
