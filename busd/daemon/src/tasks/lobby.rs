//! Whose turn it is, among the connections that have yet to say Hello.
//!
//! Only `max_incomplete_connections` have a seat and are read. The others wait here rather than in the listener's
//! backlog, where nobody could pass them. A seat goes to the user, and then the process, that has the fewest. One
//! that has more than its share gives a seat up, so connections that never authenticate delay only their own kind.

use crate::privileges::FIRST_REGULAR_UID;
use busway_core::PeerId;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// How long a seat is safe. A handshake takes far less.
const GRACE: Duration = Duration::from_secs(1);

/// After so long, any party without a seat may take it. Otherwise many parties with one each could keep them all.
const OVERDUE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Process(u32),
    Host(IpAddr),
    Unknown,
}

/// Who is behind a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Party {
    pub uid: Option<u32>,
    pub origin: Origin,
}

impl Party {
    /// Among equals, system accounts go first: a regular user can have thousands of subordinate uids.
    fn is_regular(self) -> bool {
        self.uid.is_none_or(|uid| uid >= FIRST_REGULAR_UID)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guest {
    pub peer: PeerId,
    pub party: Party,
}

/// What the lobby wants done.
#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    /// Serve it, and call [`Lobby::leave`] after its Hello or its end.
    Seat(Guest),
    /// End a connection that is being served.
    Unseat(Guest),
    /// Close a connection that was never served.
    TurnAway(Guest),
}

#[derive(Default)]
struct Crowd {
    /// Each party's guests, the oldest first, and since when they are in this crowd.
    parties: HashMap<Party, BTreeMap<PeerId, (Guest, Instant)>>,
    users: HashMap<Option<u32>, usize>,
    len: usize,
}

impl Crowd {
    fn insert(&mut self, guest: Guest, now: Instant) {
        self.parties.entry(guest.party).or_default().insert(guest.peer, (guest, now));
        *self.users.entry(guest.party.uid).or_default() += 1;
        self.len += 1;
    }

    fn remove(&mut self, Guest { peer, party, .. }: Guest) {
        if self.parties.get_mut(&party).and_then(|guests| guests.remove(&peer)).is_none() {
            return;
        }
        self.len -= 1;
        self.users.entry(party.uid).and_modify(|count| *count -= 1);
        let (of_user, of_party) = self.weight(party);
        if of_user == 0 {
            self.users.remove(&party.uid);
        }
        if of_party == 0 {
            self.parties.remove(&party);
        }
    }

    /// How many guests the party's user has, and how many the party itself.
    fn weight(&self, party: Party) -> (usize, usize) {
        (self.users.get(&party.uid).copied().unwrap_or(0), self.parties.get(&party).map_or(0, BTreeMap::len))
    }

    /// The oldest guest of each party.
    fn eldest(&self) -> impl Iterator<Item = (Guest, Instant)> {
        self.parties.values().filter_map(|guests| guests.values().next().copied())
    }
}

#[derive(Default)]
pub struct Lobby {
    seated: Crowd,
    waiting: Crowd,
}

impl Lobby {
    pub fn arrive(&mut self, guest: Guest, now: Instant) {
        self.waiting.insert(guest, now);
    }

    pub fn leave(&mut self, guest: Guest) {
        self.seated.remove(guest);
    }

    /// While somebody waits, time alone can bring a move.
    pub fn is_crowded(&self) -> bool {
        self.waiting.len > 0
    }

    /// Whether the line is full of separate processes, and the seats are turning over. The next in such a storm is
    /// better left in the listener's backlog than turned away. Nobody can pass it there, so only system accounts and
    /// the bus's `own` user may cause that.
    pub fn is_swamped(&self, line: usize, own: u32, now: Instant) -> bool {
        self.waiting.len >= line.max(1)
            && self.waiting.parties.len() == self.waiting.len
            && self.waiting.parties.keys().all(|party| !party.is_regular() || party.uid == Some(own))
            && self.seated.eldest().all(|(_, since)| now - since < GRACE)
    }

    /// `line` is how many may wait.
    pub fn next_move(&mut self, seats: usize, line: usize, now: Instant) -> Option<Move> {
        let (next, _) = self
            .waiting
            .eldest()
            .min_by_key(|(one, _)| (self.seated.weight(one.party), one.party.is_regular(), one.peer))?;
        if self.seated.len < seats {
            self.waiting.remove(next);
            self.seated.insert(next, now);
            return Some(Move::Seat(next));
        }
        if let Some(rival) = self.rival_of(next.party, now) {
            self.seated.remove(rival);
            return Some(Move::Unseat(rival));
        }
        if self.waiting.len <= line {
            return None;
        }
        let newest = self.waiting.parties.values().filter_map(|guests| Some(guests.values().next_back()?.0));
        let excess =
            newest.max_by_key(|one| (self.waiting.weight(one.party), one.party.is_regular(), one.peer))?;
        self.waiting.remove(excess);
        Some(Move::TurnAway(excess))
    }

    /// Who must make room for this party: somebody who would still have no fewer seats afterwards, or who is overdue.
    fn rival_of(&self, party: Party, now: Instant) -> Option<Guest> {
        let own = self.seated.weight(party);
        let has_more = |other: Party| match self.seated.weight(other) {
            (_, of_party) if other.uid == party.uid => of_party > own.1 + 1,
            (of_user, _) => of_user > own.0 + 1,
        };
        let rivals = self.seated.eldest().filter(|&(one, since)| {
            (now - since >= GRACE && has_more(one.party)) || (now - since >= OVERDUE && own.1 == 0)
        });
        rivals.map(|(one, _)| one).max_by_key(|one| self.seated.weight(one.party))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guest(peer: u64, uid: u32, pid: u32) -> Guest {
        let party = Party { uid: Some(uid), origin: Origin::Process(pid) };
        Guest { peer: PeerId(peer.try_into().unwrap()), party }
    }

    /// With two seats, and room for two to wait.
    fn moves(lobby: &mut Lobby, arrivals: &[Guest], now: Instant) -> Vec<Move> {
        arrivals.iter().for_each(|&one| lobby.arrive(one, now));
        std::iter::from_fn(|| lobby.next_move(2, 2, now)).collect()
    }

    #[test]
    fn a_process_that_fills_the_lobby_makes_room_for_another_but_not_for_itself() {
        let (mut lobby, start) = (Lobby::default(), Instant::now());
        let (hog, other) = ([1, 2, 3, 4].map(|peer| guest(peer, 0, 10)), guest(5, 0, 11));
        assert_eq!(moves(&mut lobby, &hog, start), [Move::Seat(hog[0]), Move::Seat(hog[1])]);
        assert_eq!(moves(&mut lobby, &[], start + GRACE), []);
        assert_eq!(moves(&mut lobby, &[other], start + GRACE), [Move::Unseat(hog[0]), Move::Seat(other)]);
        lobby.leave(hog[0]);
        assert_eq!(moves(&mut lobby, &[], start + GRACE), []);
        lobby.leave(other);
        assert_eq!(moves(&mut lobby, &[], start + GRACE), [Move::Seat(hog[2])]);
    }

    #[test]
    fn a_user_gains_nothing_by_many_processes() {
        let (mut lobby, start) = (Lobby::default(), Instant::now());
        let (hog, other) = ([1, 2, 3, 4].map(|one| guest(one.into(), 1000, one)), guest(5, 0, 5));
        moves(&mut lobby, &hog, start);
        assert_eq!(moves(&mut lobby, &[other], start), [Move::TurnAway(hog[3])]);
        let later = moves(&mut lobby, &[], start + GRACE);
        assert!(matches!(later[..], [Move::Unseat(_), Move::Seat(seated)] if seated == other), "{later:?}");
    }

    #[test]
    fn many_users_with_one_connection_each_lock_no_system_account_out() {
        let (mut lobby, start) = (Lobby::default(), Instant::now());
        let (hogs, root) = ([1, 2, 3, 4].map(|one| guest(one.into(), 100_000 + one, one)), guest(5, 0, 5));
        moves(&mut lobby, &hogs, start);
        assert_eq!(moves(&mut lobby, &[root], start + GRACE), [Move::TurnAway(hogs[3])]);
        assert_eq!(moves(&mut lobby, &[], start + OVERDUE)[1], Move::Seat(root));
    }

    #[test]
    fn only_a_trusted_users_storm_is_left_in_the_backlog_and_only_while_it_moves() {
        for (uid, own, is_swamped) in [(0, 81, true), (1000, 1000, true), (1000, 81, false)] {
            let (mut lobby, start) = (Lobby::default(), Instant::now());
            moves(&mut lobby, &[1, 2, 3, 4].map(|one| guest(one.into(), uid, one)), start);
            assert_eq!(lobby.is_swamped(2, own, start), is_swamped, "{uid} on the bus of {own}");
            assert!(!lobby.is_swamped(2, own, start + GRACE));
        }
    }

    #[test]
    fn a_seat_that_comes_free_goes_to_whoever_has_the_fewest() {
        let (mut lobby, now) = (Lobby::default(), Instant::now());
        let (hog, other) = ([1, 2, 3].map(|peer| guest(peer, 0, 10)), guest(4, 0, 11));
        moves(&mut lobby, &hog, now);
        assert_eq!(moves(&mut lobby, &[other], now), []);
        lobby.leave(hog[0]);
        assert_eq!(moves(&mut lobby, &[], now), [Move::Seat(other)]);
    }
}
