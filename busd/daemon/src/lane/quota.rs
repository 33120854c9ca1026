//! Who gets a lane, and how wide a window.
//!
//! Windows are promised when they are given, so their sum bounds the kernel memory that unread messages can pin:
//! an eighth of the machine's, and for one user its `window_bytes`. Each lane of a user gets a little less than the one
//! before, so that the first are fast and thousands still fit.

use super::Refusal;
use crate::privileges::FIRST_REGULAR_UID;
use busway_core::{Quotas, Resource};
use busway_shared::lane::{LANES, LaneId, PINNED_PER_MESSAGE};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const MIN_WINDOW: u16 = 4;
const MAX_WINDOW: u16 = 128;

/// How long an answer about the kernel's TCP memory is good for.
const PRESSURE_AGE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Share {
    lanes: u64,
    messages: u64,
}

fn pinned(messages: u64) -> usize {
    (messages * PINNED_PER_MESSAGE).try_into().unwrap_or(usize::MAX)
}

pub struct Quota {
    pub quotas: Quotas,
    listed_users: Vec<u32>,
    max_lanes: u64,
    /// What all windows together may hold.
    max_messages: u64,
    total: Share,
    users: HashMap<u32, Share>,
    windows: HashMap<LaneId, u16>,
    pressure: Option<(Instant, bool)>,
}

impl Quota {
    pub fn for_this_machine(lane_users: &[u32], descriptor_limit: u64) -> Self {
        let own = rustix::process::geteuid().as_raw();
        Self::new([lane_users, &[own]].concat(), descriptor_limit, crate::quotas::memory())
    }

    fn new(listed_users: Vec<u32>, descriptor_limit: u64, memory: u64) -> Self {
        Self {
            quotas: Quotas::default(),
            listed_users,
            // A peer on the lane takes three descriptors. A tenth are left for everything else.
            max_lanes: (descriptor_limit / 10 * 3).min(LANES as u64),
            max_messages: memory / 8 / PINNED_PER_MESSAGE,
            total: Share::default(),
            users: HashMap::new(),
            windows: HashMap::new(),
            pressure: None,
        }
    }

    /// The window of this user's next lane, if it may have one now.
    pub fn next_window(&mut self, uid: u32) -> Option<u16> {
        self.window_for(uid).filter(|_| !self.is_tcp_under_pressure())
    }

    pub fn refusal(&mut self, uid: u32) -> Option<Refusal> {
        match self.window_for(uid) {
            Some(_) => self.is_tcp_under_pressure().then_some(Refusal::Pressure),
            None if self.admits(uid) => Some(Refusal::Budget),
            None => Some(Refusal::User),
        }
    }

    pub fn admits(&self, uid: u32) -> bool {
        uid < FIRST_REGULAR_UID || self.listed_users.contains(&uid)
    }

    fn window_for(&self, uid: u32) -> Option<u16> {
        let user = self.users.get(&uid).copied().unwrap_or_default();
        let of_user = self.quotas.of(Some(uid))[Resource::WindowBytes]
            .map_or(self.max_messages / 2, |bytes| self.max_messages.min(bytes as u64 / PINNED_PER_MESSAGE));
        // Over any number of lanes, these sum to about half of that.
        let fair = of_user * 16 / (user.lanes + 32).pow(2);
        let window = u16::try_from(fair).unwrap_or(MAX_WINDOW).clamp(MIN_WINDOW, MAX_WINDOW);
        let allowed = self.admits(uid)
            && self.total.lanes < self.max_lanes
            && self.total.messages + u64::from(window) <= self.max_messages
            && user.messages + u64::from(window) <= of_user;
        allowed.then_some(window)
    }

    /// The bytes that a lane's window can pin.
    pub fn of_lane(&self, lane: LaneId) -> usize {
        self.windows.get(&lane).map_or(0, |&window| pinned(window.into()))
    }

    /// The same for all lanes of each user that has one.
    pub fn of_users(&self) -> impl Iterator<Item = (u32, usize)> {
        let users = self.users.iter().filter(|(_, share)| share.lanes > 0);
        users.map(|(&uid, share)| (uid, pinned(share.messages)))
    }

    pub fn charge(&mut self, uid: u32, lane: LaneId, window: u16) {
        self.windows.insert(lane, window);
        for share in [&mut self.total, self.users.entry(uid).or_default()] {
            share.lanes += 1;
            share.messages += u64::from(window);
        }
    }

    pub fn refund(&mut self, uid: u32, lane: LaneId) {
        let Some(window) = self.windows.remove(&lane) else { return };
        for share in [&mut self.total, self.users.entry(uid).or_default()] {
            share.lanes -= 1;
            share.messages -= u64::from(window);
        }
    }

    /// It costs nothing while the last answer was no.
    pub fn is_tcp_still_under_pressure(&mut self) -> bool {
        self.pressure.is_some_and(|(_, was_short)| was_short) && self.is_tcp_under_pressure()
    }

    /// The log tells when the answer changes.
    pub fn is_tcp_under_pressure(&mut self) -> bool {
        let known = self.pressure.filter(|(asked, _)| asked.elapsed() < PRESSURE_AGE);
        let ask = || std::fs::read_to_string("/proc/net/protocols").is_ok_and(|table| shows_pressure(&table));
        let (asked, is_short) = known.unwrap_or_else(|| (Instant::now(), ask()));
        match (self.pressure.replace((asked, is_short)).is_some_and(|(_, was_short)| was_short), is_short) {
            (false, true) => tracing::warn!(
                "the kernel is short of TCP memory, so new clients get the daemon lane, and messages to those on \
                 the inline lane may wait; raise net.ipv4.tcp_mem"
            ),
            (true, false) => tracing::info!("the kernel has TCP memory again"),
            _ => {}
        }
        is_short
    }
}

fn shows_pressure(protocols: &str) -> bool {
    protocols.lines().any(|row| row.starts_with("TCP ") && row.split_whitespace().nth(4) == Some("yes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// Gives a user lanes until it gets no more, and returns their windows.
    fn exhaust(quota: &mut Quota, uid: u32) -> Vec<u16> {
        let grant = || {
            let window = quota.window_for(uid)?;
            quota.charge(uid, LaneId(quota.total.lanes.try_into().unwrap()), window);
            Some(window)
        };
        std::iter::from_fn(grant).collect()
    }

    #[test]
    fn only_system_accounts_and_listed_users_get_a_lane() {
        let quota = Quota::new(vec![1001], 20_000, 8 * GIB);
        assert_eq!(
            [0, 999, 1000, 1001].map(|uid| quota.window_for(uid).is_some()),
            [true, true, false, true]
        );
    }

    #[test]
    fn a_large_machine_has_room_for_every_lane_that_its_descriptors_allow() {
        let windows = exhaust(&mut Quota::new(vec![], 20_000, 24 * GIB), 0);
        assert_eq!((windows.len(), windows[0], windows[5999]), (6000, MAX_WINDOW, MIN_WINDOW));
        assert_eq!(exhaust(&mut Quota::new(vec![], 1000, 24 * GIB), 0).len(), 300);
    }

    #[test]
    fn windows_pin_at_most_an_eighth_of_memory_and_one_user_half_of_that() {
        let mut quota = Quota::new(vec![], 20_000, GIB / 2);
        let pinned = [0, 1, 2]
            .map(|uid| exhaust(&mut quota, uid).into_iter().map(u64::from).sum::<u64>() * PINNED_PER_MESSAGE);
        assert!(pinned[0] > GIB / 40 && pinned[0] <= GIB / 32 && pinned.iter().sum::<u64>() <= GIB / 16);
        assert_eq!(quota.window_for(2), None);
        quota.refund(0, LaneId(0));
        assert_eq!(quota.window_for(2), Some(15));
    }

    #[test]
    fn pressure_is_read_from_the_row_of_tcp() {
        let table = |tcp| {
            format!("protocol size sockets memory press\nTCPv6 2432 1 9 yes\nTCP 2272 4 9 {tcp} 320 yes\n")
        };
        assert!(shows_pressure(&table("yes")) && !shows_pressure(&table("no")));
    }
}
