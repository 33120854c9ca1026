//! busd's counters, and what they prove about the lane that a message took.

use std::collections::BTreeMap;

use crate::{Bus, Message, Target, Value};

/// The reasons for which the router may decline any message while the daemon is finishing earlier work, or the CPUs are busy.
const PASSING: [&str; 5] = ["flood", "turn", "held", "tables", "busy"];

/// How often an exchange is repeated for such reasons.
const ATTEMPTS: usize = 20;

/// The answer to `GetStatus`.
#[derive(Clone, Debug)]
pub struct Status {
    pub accelerated: bool,
    pub cause: Option<String>,
    pub kernel: u64,
    pub daemon: u64,
    pub relayed: u64,
    pub declines: BTreeMap<String, u64>,
    pub peers: u64,
    pub inline_peers: u64,
}

/// What the counters gained during an exchange.
#[derive(Debug)]
pub struct Traffic {
    pub kernel: u64,
    /// Without the call that read the counters.
    pub daemon: u64,
    pub relayed: u64,
    /// Only the reasons that gained.
    pub declines: BTreeMap<String, u64>,
}

impl Traffic {
    pub fn declined(&self, reason: &str) -> u64 {
        self.declines.get(reason).copied().unwrap_or(0)
    }

    fn was_disturbed(&self) -> bool {
        PASSING.iter().any(|reason| self.declined(reason) > 0)
    }
}

/// Multicasts count as a flood until their thread sleeps, which one that the daemon always preempts never does.
pub fn end_flood() {
    std::thread::sleep(std::time::Duration::from_millis(1));
}

impl Bus {
    pub fn status(&self) -> Status {
        let status = self.ask(Message::driver("GetStatus").interface("org.busway.Bus1")).value();
        let get = |key| status.get(key).unwrap_or_else(|| panic!("no {key} in {status:?}"));
        Status {
            accelerated: *get("Accelerated") == Value::Bool(true),
            cause: status.get("Cause").map(|cause| cause.text().into()),
            kernel: get("KernelMessages").number(),
            daemon: get("DaemonMessages").number(),
            relayed: get("RelayedMessages").number(),
            declines: get("Declines")
                .entries()
                .map(|(reason, count)| (reason.into(), count.number()))
                .collect(),
            peers: get("Peers").number(),
            inline_peers: get("InlinePeers").number(),
        }
    }

    /// One of the groups of counters, such as `Multicast`.
    pub fn totals(&self, group: &str) -> BTreeMap<String, u64> {
        let status = self.ask(Message::driver("GetStatus").interface("org.busway.Bus1")).value();
        let totals = status.get(group).unwrap_or_else(|| panic!("no {group} in {status:?}"));
        totals.entries().map(|(name, count)| (name.into(), count.number())).collect()
    }

    /// Counts an exchange's messages. Reading the counters beforehand also lets the daemon settle.
    pub fn measure(&self, exchange: impl FnOnce()) -> Traffic {
        let before = self.status();
        end_flood();
        exchange();
        let after = self.status();
        let gain = |(reason, count): (String, u64)| {
            let gain = count - before.declines[&reason];
            (gain > 0).then_some((reason, gain))
        };
        Traffic {
            kernel: after.kernel - before.kernel,
            daemon: after.daemon - before.daemon - 1,
            relayed: after.relayed - before.relayed,
            declines: after.declines.into_iter().filter_map(gain).collect(),
        }
    }

    /// Repeats an exchange until its traffic is as expected, for as long as the daemon's earlier work explains
    /// that it was not. On targets other than `inline` it runs the exchange once.
    #[track_caller]
    pub fn expect_traffic(
        &self,
        what: &str,
        expected: impl Fn(&Traffic) -> bool,
        mut exchange: impl FnMut(),
    ) {
        if self.target() != Target::Inline {
            return exchange();
        }
        for attempt in 1.. {
            let traffic = self.measure(&mut exchange);
            if expected(&traffic) {
                return;
            }
            assert!(traffic.was_disturbed() && attempt < ATTEMPTS, "expected {what}, but saw {traffic:?}");
        }
    }

    /// Shows that the kernel deals with all `count` messages of an exchange, and the daemon reads none.
    #[track_caller]
    pub fn expect_carried(&self, count: u64, exchange: impl FnMut()) {
        let what = format!("the kernel to carry {count} messages and the daemon none");
        self.expect_traffic(&what, |traffic| (traffic.kernel, traffic.daemon) == (count, 0), exchange);
    }

    /// Shows that the router declines a message of an exchange for this reason.
    #[track_caller]
    pub fn expect_declined(&self, reason: &str, exchange: impl FnMut()) {
        self.expect_traffic(
            &format!("a decline for {reason:?}"),
            |traffic| traffic.declined(reason) > 0,
            exchange,
        );
    }
}
