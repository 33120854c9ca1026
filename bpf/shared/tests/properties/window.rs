//! The window's ledger against a real queue, with one sender at a time.

use crate::samples::generate::pick;
use busway_shared::lane::{Cell, Decline, Departure, Duty, Generation, LaneId, Ticket};
use fastrand::Rng;
use std::collections::VecDeque;

struct Link {
    sender: Cell,
    recipient: Cell,
    window: u16,
    /// What is unread of each message in the recipient's socket.
    queue: VecDeque<u64>,
}

impl Link {
    fn new(window: u16) -> Self {
        let link =
            Self { sender: Cell::default(), recipient: Cell::default(), window, queue: VecDeque::new() };
        link.recipient.admit(window);
        link.recipient.release();
        link
    }

    fn unread(&self) -> Option<u64> {
        Some(self.queue.iter().sum())
    }

    /// Returns whether the window had room.
    fn send(&mut self, len: u32, redirect_fails: bool) -> bool {
        let (tables, sender, recipient) = (Generation::default(), &self.sender, &self.recipient);
        let departure = Departure {
            ticket: Ticket::take(sender, 0, 0, &tables).unwrap(),
            sender: (LaneId(0), sender),
            recipient: (LaneId(1), recipient),
            duty: Duty::None,
            serial: 0,
            len,
        };
        if let Err(reason) = departure.depart(&tables, || self.unread(), || {}) {
            assert_eq!(reason, Decline::Window);
            return false;
        }
        let flight = sender.flight().unwrap();
        if redirect_fails {
            flight.abort((LaneId(0), sender), recipient);
        } else {
            self.queue.push_back(len.into());
            flight.arrive(sender, recipient);
        }
        true
    }

    fn read(&mut self, mut count: u64) {
        while let Some(first) = self.queue.pop_front() {
            if first > count {
                return self.queue.push_front(first - count);
            }
            count -= first;
        }
    }

    fn has_room(&self, messages: usize) -> bool {
        self.recipient.has_room(messages as u64, 0, || self.unread())
    }
}

fn run_at_random(seed: u64, failures_in_100: u8) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..300 {
        let mut link = Link::new(pick(&mut rng, &[1, 4, 7, 128]));
        let (window, reads_in_10) = (usize::from(link.window), rng.u8(..6));
        for _ in 0..600 {
            let len = pick(&mut rng, &[1, 60, 60, 200, 32_752]);
            if rng.u8(..10) < reads_in_10 {
                link.read(rng.u64(..=2 * u64::from(len)));
            } else {
                link.send(len, rng.u8(..100) < failures_in_100);
            }
            assert!(link.queue.len() <= window);
            // Asking ages the ledger, so some steps go without.
            assert!(rng.bool() || !link.has_room(window - link.queue.len() + 1), "the ledger undercounts");
        }
        link.read(u64::MAX);
        assert!(link.has_room(window), "the ledger does not empty");
    }
}

#[test]
fn the_ledger_never_undercounts_and_empties_with_the_socket() {
    run_at_random(7, 0);
}

#[test]
fn a_failed_redirect_hides_no_unread_message() {
    run_at_random(8, 10);
}

#[test]
fn a_reader_that_lags_by_under_half_the_window_never_closes_it() {
    let mut link = Link::new(128);
    assert!((0..60).all(|_| link.send(200, false)));
    for _ in 0..10_000 {
        assert!(link.send(200, false));
        link.read(200);
    }
}

#[test]
fn a_socket_that_cannot_be_measured_has_no_room() {
    assert!(!Link::new(128).recipient.has_room(1, 0, || None));
}
