//! Lets a caller that pipelines write many calls before the daemon takes its CPU.
//!
//! A woken daemon normally runs at once, and so deals with one message at a time. Under `SCHED_BATCH` it waits until
//! the writer does. It would wait for any other busy program too, so it gives that policy up when it finds itself late.

use super::Daemon;
use crate::server::Server;
use crate::sys::scheduling;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const TICK: Duration = Duration::from_millis(10);

/// Batching is worth it with so many pipelined calls in a tick.
const BUSY: u64 = 32;

/// A timer alone is up to a millisecond late.
const LATE: Duration = Duration::from_micros(2500);

/// How long it goes without batching after each further late tick in a row.
const RESPITES: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(200), Duration::from_secs(2)];

/// So many ticks on time make up for the late ones.
const REDEMPTION: usize = 8;

/// Runs from a first pipelined call until a tick has few of them.
pub async fn attend(daemon: Rc<Daemon>) {
    let mut pace = Pace::default();
    loop {
        let end = Instant::now() + TICK;
        sleep_until(end).await;
        let step = pace.after_tick(daemon.with(Server::take_pipelined), end.elapsed());
        scheduling::batch(step == Step::Batch);
        match step {
            Step::Batch => {}
            Step::Rest(respite) => {
                sleep(respite).await;
                daemon.with(Server::take_pipelined);
            }
            Step::End => return daemon.with(Server::end_pipelining),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Batch,
    Rest(Duration),
    End,
}

#[derive(Default)]
struct Pace {
    late: usize,
    on_time: usize,
}

impl Pace {
    fn after_tick(&mut self, calls: u64, lateness: Duration) -> Step {
        if lateness >= LATE {
            let respite = RESPITES[self.late];
            (self.late, self.on_time) = ((self.late + 1).min(RESPITES.len() - 1), 0);
            return Step::Rest(respite);
        }
        self.on_time += 1;
        if self.on_time == REDEMPTION {
            self.late = 0;
        }
        if calls < BUSY { Step::End } else { Step::Batch }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batching_lasts_while_calls_come_and_rests_ever_longer_on_a_contended_cpu() {
        let mut pace = Pace::default();
        for respite in [0, 1, 2, 2].map(|index| RESPITES[index]) {
            assert_eq!(pace.after_tick(BUSY, Duration::ZERO), Step::Batch);
            assert_eq!(pace.after_tick(BUSY, LATE), Step::Rest(respite));
        }
        (0..REDEMPTION).for_each(|_| assert_eq!(pace.after_tick(BUSY, LATE / 2), Step::Batch));
        assert_eq!(pace.after_tick(BUSY, LATE), Step::Rest(RESPITES[0]));
        assert_eq!(pace.after_tick(BUSY - 1, Duration::ZERO), Step::End);
    }
}
