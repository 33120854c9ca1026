use super::*;
use busway_core::{Outgoing, Quota};

const QUOTA: usize = 64 << 20;
const MESSAGE: Backlog = Backlog { bytes: 16 << 10, descriptors: 0 };

struct Rig {
    ledger: Ledger,
    outboxes: FxHashMap<PeerId, Outbox>,
    message: Outgoing,
}

/// A peer's user is its number in thousands.
fn route(cause: fn(PeerId) -> Cause, from: u32, to: u32) -> Route {
    Route { cause: cause(peer(from)), sender: Some(from / 1000), to: peer(to), recipient: Some(to / 1000) }
}

fn peer(number: u32) -> PeerId {
    PeerId(u64::from(number).try_into().unwrap())
}

fn asked(from: PeerId) -> Cause {
    Cause::Asked(Some(from))
}

impl Rig {
    fn new(max_outgoing: usize) -> Self {
        let mut default = Quota::default();
        default[Resource::Bytes] = Some(QUOTA);
        let ledger = Ledger {
            quotas: Quotas { default, ..Quotas::default() },
            max_outgoing: Backlog { bytes: max_outgoing, descriptors: 0 },
            ..Ledger::default()
        };
        let message = Outgoing { header: vec![0; MESSAGE.bytes].into(), body: "".into(), descriptors: None };
        Self { ledger, outboxes: FxHashMap::default(), message }
    }

    fn send(&mut self, route: Route) -> bool {
        let outbox = self.outboxes.entry(route.to).or_default();
        let is_charged = outbox.backlog().charges(MESSAGE);
        let fits = self.ledger.check(route, MESSAGE, outbox.backlog()).is_ok();
        if fits {
            outbox.push(&self.message, false);
        }
        if fits && is_charged {
            self.ledger.charge(route, MESSAGE, outbox);
        }
        fits
    }

    /// Sends until a refusal, and returns how many bytes were taken.
    fn flood(&mut self, route: Route) -> usize {
        (0..).take_while(|_| self.send(route)).count() * MESSAGE.bytes
    }

    fn read(&mut self, number: u32, bytes: usize) {
        let outbox = self.outboxes.get_mut(&peer(number)).unwrap();
        outbox.write(bytes, |_, _| Ok::<_, ()>(bytes)).unwrap();
        self.ledger.release(peer(number), outbox);
    }

    fn used(&self, uid: u32) -> usize {
        self.ledger.held(Holder::User(Some(uid))).bytes
    }
}

#[test]
fn a_stalled_subscriber_takes_at_most_half_however_many_send_to_it() {
    let mut rig = Rig::new(usize::MAX);
    let first = rig.flood(route(asked, 1, 999));
    assert!((QUOTA / 6..QUOTA / 5).contains(&first));
    (2..900).for_each(|sender| _ = rig.flood(route(asked, sender, 999)));
    assert!(rig.used(0) <= QUOTA / 2);
    assert!(rig.flood(route(asked, 1, 998)) > QUOTA / 16);
}

#[test]
fn floods_to_many_stalled_readers_leave_the_reserve_to_a_modest_sender() {
    let mut rig = Rig::new(usize::MAX);
    (100..150).for_each(|reader| _ = rig.flood(route(Cause::Sent, 1, reader)));
    assert!(rig.used(0) > QUOTA / 8 * 7 - FREE_QUEUE * 8);
    assert_eq!(rig.flood(route(Cause::Sent, 2, 149)), FREE_QUEUE);
}

#[test]
fn another_user_takes_at_most_half_of_a_quota_as_a_reader_or_as_a_sender() {
    let as_reader = |number| route(Cause::Sent, 1, number);
    let as_sender = |number| route(asked, number, 1 + number % 50);
    for route_to in [as_reader, as_sender] {
        let mut rig = Rig::new(usize::MAX);
        (1000..1900).for_each(|number| _ = rig.flood(route_to(number)));
        // The last message crosses the line.
        assert!((QUOTA / 3..QUOTA / 2 + MESSAGE.bytes).contains(&rig.used(0)), "{}", rig.used(0));
        assert_eq!(rig.used(1), 0);
        assert!(rig.flood(route(Cause::Sent, 2, 900)) > QUOTA / 16);
    }
}

#[test]
fn a_user_fills_at_most_half_of_anothers_queue() {
    let mut rig = Rig::new(4 << 20);
    let taken: usize = (1000..1100).map(|sender| rig.flood(route(Cause::Sent, sender, 1))).sum();
    assert!(taken.abs_diff(2 << 20) <= FREE_QUEUE && rig.send(route(Cause::Sent, 2000, 1)));
}

#[test]
fn nothing_stays_charged_once_the_queues_are_read_or_closed() {
    let mut rig = Rig::new(usize::MAX);
    let bytes = rig.flood(route(Cause::Sent, 1000, 1));
    rig.flood(route(asked, 1000, 2));
    (0..bytes / MESSAGE.bytes).for_each(|_| rig.read(1, MESSAGE.bytes));
    assert!(rig.used(1) == 0 && rig.used(0) > 0);
    rig.ledger.close(peer(2));
    assert!(rig.ledger.holdings().next().is_none() && rig.ledger.queues.is_empty());
}

#[test]
fn only_a_reader_that_still_reads_slows_a_sender_and_never_root_for_another_user() {
    for (from, to, is_slowed) in [(1, 2, true), (1000, 2, true), (1, 1000, false), (1000, 1_000_000, false)] {
        let mut rig = Rig::new(usize::MAX);
        let route = route(asked, from, to);
        rig.flood(route);
        rig.read(to, 1);
        assert_eq!(rig.ledger.strain(route, Instant::now()), None);
        rig.read(to, 1);
        let moved = rig.ledger.queues[&peer(to)].moved.unwrap();
        assert_eq!(rig.ledger.strain(route, moved), is_slowed.then_some(1.0));
        assert_eq!(rig.ledger.strain(route, moved + STALLED), None);
    }
}

#[test]
fn replies_and_a_monitors_copies_slow_nobody() {
    let (mut rig, route) = (Rig::new(usize::MAX), route(|from| Cause::Due(Some(from)), 1, 2));
    rig.flood(route);
    (0..2).for_each(|_| rig.read(2, 1));
    assert_eq!(rig.ledger.strain(route, rig.ledger.queues[&peer(2)].moved.unwrap()), None);
}

#[test]
fn flooders_together_leave_an_eighth_of_a_queue_to_a_modest_sender() {
    // As by default, it is between one sender's share and two.
    let most = QUOTA / 4;
    let mut rig = Rig::new(most);
    (1..6).for_each(|sender| _ = rig.flood(route(Cause::Sent, sender, 900)));
    assert!((most / 8 * 7..most / 16 * 15).contains(&rig.outboxes[&peer(900)].backlog().bytes));
    assert!(rig.send(route(Cause::Sent, 7, 900)));
}

#[test]
fn one_message_takes_at_most_half_of_a_quota_and_does_not_shut_its_sender_out() {
    let (mut rig, route) = (Rig::new(usize::MAX), route(Cause::Sent, 1, 2));
    let long = |bytes| Backlog { bytes, descriptors: 0 };
    assert!(rig.ledger.check(route, long(QUOTA / 2 + 1), Backlog::default()).is_err());
    rig.ledger.check(route, long(QUOTA / 3), Backlog::default()).unwrap();
    let outbox = rig.outboxes.entry(route.to).or_default();
    outbox.push(&Outgoing { header: vec![0; QUOTA / 3].into(), body: "".into(), descriptors: None }, false);
    rig.ledger.charge(route, long(QUOTA / 3), outbox);
    assert!(rig.flood(route) > QUOTA / 16);
}
