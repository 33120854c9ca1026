//! The scheduling policy of the event loop's thread. Threads and programs inherit it, so end batching before them.

use std::cell::Cell;

thread_local! {
    static IS_BATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Changes between the ordinary policy and `SCHED_BATCH`. It leaves alone any that the administrator has chosen.
pub fn batch(is_wanted: bool) {
    if IS_BATCHING.get() == is_wanted {
        return;
    }
    let [from, to] = if is_wanted {
        [libc::SCHED_OTHER, libc::SCHED_BATCH]
    } else {
        [libc::SCHED_BATCH, libc::SCHED_OTHER]
    };
    let is_changed = replace(from, to);
    IS_BATCHING.set(is_wanted && is_changed);
}

fn policy() -> libc::c_int {
    // SAFETY: it takes an integer.
    unsafe { libc::sched_getscheduler(0) }
}

fn replace(from: libc::c_int, to: libc::c_int) -> bool {
    let present = policy();
    // Only a privileged thread may drop this flag.
    let flag = present & libc::SCHED_RESET_ON_FORK;
    // SAFETY: the structure holds only integers, and the call only reads it.
    present == from | flag && unsafe { libc::sched_setscheduler(0, to | flag, &std::mem::zeroed()) } == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::{SCHED_BATCH, SCHED_IDLE, SCHED_OTHER, SCHED_RESET_ON_FORK};

    #[test]
    fn only_the_ordinary_policy_gives_way_and_it_comes_back_with_its_flag() {
        let flagged = |policy| policy | SCHED_RESET_ON_FORK;
        for (chosen, batching) in [
            (SCHED_OTHER, SCHED_BATCH),
            (flagged(SCHED_OTHER), flagged(SCHED_BATCH)),
            (SCHED_BATCH, SCHED_BATCH),
            (SCHED_IDLE, SCHED_IDLE),
        ] {
            let policies = std::thread::spawn(move || {
                assert!(replace(policy(), chosen));
                [true, false].map(|is_wanted| {
                    batch(is_wanted);
                    policy()
                })
            });
            assert_eq!(policies.join().unwrap(), [batching, chosen]);
        }
    }

    #[tokio::test]
    async fn the_thread_that_starts_services_does_not_batch() {
        batch(true);
        assert_eq!(policy(), SCHED_BATCH);
        assert_eq!(crate::aside::aside(policy).await.unwrap(), SCHED_OTHER);
    }
}
