//! What a replay costs: its time, and the CPU time of the bus, of the stand-ins and of the machine.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use procfs::{CurrentSI, KernelStats};

use crate::outcome::Cpu;

pub struct Meter {
    bus: Option<i32>,
    first: Reading,
    start: Instant,
}

struct Reading {
    /// By process.
    bus: HashMap<i32, Duration>,
    stand_ins: Option<Duration>,
    machine: Option<Duration>,
}

impl Meter {
    /// `bus` is the bus's first process.
    pub fn start(bus: Option<i32>) -> Self {
        Self { bus, first: Reading::take(&family(bus)), start: Instant::now() }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn cpu(&self) -> Cpu {
        // Looking for new processes takes time, which is not the replay's.
        let last = Reading::take(&[]);
        let gain = |first: Option<Duration>, last: Option<Duration>| Some(last?.saturating_sub(first?));
        let of_process = |(pid, time): (i32, Duration)| {
            time.saturating_sub(self.first.bus.get(&pid).copied().unwrap_or_default())
        };
        Cpu {
            bus: Reading::take(&family(self.bus)).bus.into_iter().map(of_process).reduce(|a, b| a + b),
            stand_ins: gain(self.first.stand_ins, last.stand_ins),
            machine: gain(self.first.machine, last.machine),
        }
    }
}

impl Reading {
    fn take(processes: &[i32]) -> Self {
        // A process's clock also counts the threads that have ended.
        let time = |&pid| Some((pid, clock_getcpuclockid(Pid::from_raw(pid)).ok()?.now().ok()?.into()));
        Self {
            bus: processes.iter().filter_map(time).collect(),
            stand_ins: ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok().map(Duration::from),
            machine: KernelStats::current().ok().map(|KernelStats { total, .. }| {
                let interrupts = total.irq_ms().unwrap_or(0) + total.softirq_ms().unwrap_or(0);
                Duration::from_millis(total.user_ms() + total.nice_ms() + total.system_ms() + interrupts)
            }),
        }
    }
}

/// A process and its descendants.
fn family(root: Option<i32>) -> Vec<i32> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    let mut others: Vec<_> = processes.filter_map(|process| process.ok()?.stat().ok()).collect();
    let mut family = Vec::from_iter(root.filter(|&pid| pid > 0));
    let mut visited = 0;
    while let Some(&parent) = family.get(visited) {
        family.extend(others.extract_if(.., |other| other.ppid == parent).map(|child| child.pid));
        visited += 1;
    }
    family
}
