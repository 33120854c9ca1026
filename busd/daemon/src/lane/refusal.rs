//! Why a peer that asked for a lane has none.
//!
//! A client that is turned away connects anew at the ordinary socket, so only its pid links the two connections.

use busway_core::{PeerId, Reason};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How many requests are remembered, and for how long. The client comes back at once.
const MAX_REQUESTS: usize = 256;
const MAX_AGE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    User,
    Budget,
    Pressure,
    /// Nothing stood against it, and yet it came back without.
    HandOver,
}

impl Refusal {
    pub fn reason(self) -> Reason {
        let (code, why) = match self {
            Self::User => ("user", "Its user may not have a lane; busd's --lane-user gives one"),
            Self::Budget => {
                ("budget", "The lanes, or the memory for their windows, were used up when it connected")
            }
            Self::Pressure => ("pressure", "The kernel's TCP memory was under pressure when it connected"),
            Self::HandOver => ("hand-over", "The bus had no socket for it, or the socket did not reach it"),
        };
        (code, why.into())
    }
}

struct Request {
    peer: PeerId,
    pid: u32,
    refusal: Refusal,
    made: Instant,
}

#[derive(Default)]
pub struct Refusals {
    /// Those that have not led to a peer with a name, the oldest first.
    requests: VecDeque<Request>,
    peers: FxHashMap<PeerId, Refusal>,
}

impl Refusals {
    /// A connection has asked for a lane. Should its process come back without one, this is why.
    pub fn asked(&mut self, peer: PeerId, pid: u32, refusal: Refusal) {
        self.requests.retain(|request| request.made.elapsed() < MAX_AGE);
        if self.requests.len() == MAX_REQUESTS {
            self.requests.pop_front();
        }
        self.requests.push_back(Request { peer, pid, refusal, made: Instant::now() });
    }

    /// A peer has said Hello.
    pub fn named(&mut self, peer: PeerId, pid: Option<u32>, has_lane: bool) {
        let is_its = |it: &Request| {
            if has_lane { it.peer == peer } else { Some(it.pid) == pid && it.made.elapsed() < MAX_AGE }
        };
        let request = self.requests.iter().position(is_its).and_then(|at| self.requests.remove(at));
        self.peers.extend(request.filter(|_| !has_lane).map(|request| (peer, request.refusal)));
    }

    pub fn of(&self, peer: PeerId) -> Option<Refusal> {
        self.peers.get(&peer).copied()
    }

    pub fn restore(&mut self, peer: PeerId, refusal: Option<Refusal>) {
        self.peers.extend(refusal.map(|refusal| (peer, refusal)));
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.peers.remove(&peer);
    }
}
