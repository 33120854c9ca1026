//! A multicast that really fails half-way. It starves the whole machine's TCP sockets, so it runs only in a guest.

use busway_tests::*;

use super::{assert_multicast, assert_next_is, assert_nothing_more, listeners, news, publish};
use crate::outages::tcp_memory::{Shortage, start_in_a_memory_cgroup};

pub fn register(suite: &mut Suite) {
    suite.alone_in_a_guest(|suite| {
        add!(suite, Target::INLINE, [all_get_it_once_when_one_recipient_has_no_memory]);
    });
}

/// In a memory cgroup each lane socket has a reserve, which the listener that does not read uses up.
fn all_get_it_once_when_one_recipient_has_no_memory(target: Target) {
    let bus = start_in_a_memory_cgroup(target);
    let (mut sender, mut all) = (bus.client(), listeners(&bus, 3));
    assert_multicast(&bus, &mut sender, &mut all, &news());

    let shortage = Shortage::begin();
    for _ in 0..all.len() {
        all.rotate_left(1);
        let next = |_| publish(&mut sender, &mut all[1..], news().arg(Value::pattern(1000)));
        let unread: Vec<_> = (0..8).map(next).collect();
        unread.iter().for_each(|signal| assert_next_is(&mut all[0], &sender.name(), signal));
        assert_nothing_more(&mut sender, &mut all);
    }
    drop(shortage);
    assert!(bus.totals("Multicast")["repaired"] > 0, "no redirect failed: {:?}", bus.status());
    assert_multicast(&bus, &mut sender, &mut all, &news());
}
