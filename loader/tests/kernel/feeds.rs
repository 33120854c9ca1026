//! The feeds' filter, with the test in the daemon's place.

use crate::rig::{SEED, sample_count, skip};
use crate::samples::generate::pick;
use crate::samples::message::{Message, Value};
use crate::samples::rules;
use busway_loader::{Datagram, FeedFilter, Network, Publisher, Receipt};
use busway_shared::feed::{Header, MAX_DATAGRAM, MAX_FILTER, Members, Signal, Topics, encode_rule};
use busway_shared::index::{Bucket, Shape};
use busway_shared::rule::Condition;
use busway_shared::validate::Validator;
use fastrand::Rng;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SendFlags};
use std::os::fd::{AsFd, OwnedFd};

/// A rule's sender, or 0, and its conditions.
type Rule<'a> = (u64, Vec<Condition<'a>>);

struct Rig {
    network: Network,
    filter: FeedFilter,
    publisher: Publisher,
    sequence: u64,
}

fn bucket((sender, conditions): &Rule<'_>) -> Bucket {
    Bucket { hash: Shape::of(SEED, *sender != 0, conditions.iter().copied()).1, sender: *sender }
}

fn topics<'a>(rules: impl IntoIterator<Item = &'a Rule<'a>>) -> Topics {
    let mut topics = Topics::default();
    rules.into_iter().for_each(|rule| topics.add(bucket(rule)));
    topics
}

fn read(socket: &OwnedFd) -> Option<Vec<u8>> {
    let mut buffer = vec![0; MAX_DATAGRAM];
    match rustix::net::recv(socket, &mut buffer[..], RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN) => None,
        received => Some(buffer[..received.unwrap().0].to_vec()),
    }
}

impl Rig {
    fn new() -> Option<Self> {
        // Where the router loads, so must this.
        crate::rig::Rig::new()?;
        let network = Network::enter().unwrap();
        let (filter, handles) = FeedFilter::load(&network, None).unwrap();
        Some(Self { network, filter, publisher: Publisher::open(handles).unwrap(), sequence: 0 })
    }

    fn feed(&mut self, slot: usize, rules: &[Rule<'_>]) -> OwnedFd {
        let socket = self.filter.socket(&self.network).unwrap();
        self.install(&socket, slot, rules);
        socket
    }

    fn install(&mut self, socket: &OwnedFd, slot: usize, rules: &[Rule<'_>]) {
        let mut encoded = Vec::new();
        rules.iter().for_each(|rule| encode_rule(bucket(rule), &rules::encode(&rule.1), &mut encoded));
        assert!(encoded.len() <= MAX_FILTER);
        self.publisher.install(socket.as_fd(), slot, &encoded, topics(rules)).unwrap();
    }

    fn publish(&mut self, message: &Message, sender: u64, topics: Topics, audience: Members) -> Receipt {
        let bytes = &message.bytes()[..];
        let summary = Validator::new(SEED).check(bytes).unwrap().clone();
        self.sequence += 1;
        let datagram = Datagram {
            header: Header::Signal { sequence: self.sequence },
            parts: [bytes, &[]],
            audience,
            signal: Some((&Signal { sender, topics, summary }, bytes)),
            behind: Members::default(),
        };
        self.publisher.send(&datagram).unwrap()
    }

    /// Sends a signal that is in every topic to the feed in the first slot.
    fn offer(&mut self, message: &Message) -> Receipt {
        self.publish(message, 1, Topics(u64::from(u32::MAX)), Members::only(0))
    }
}

#[test]
fn filters_match_rules_as_the_specification_says() {
    let Some(mut rig) = Rig::new() else { return };
    let slots = [0, 63, 64, 1023];
    let (sockets, mut rng, mut taken) = (slots.map(|slot| rig.feed(slot, &[])), Rng::with_seed(7), 0);
    for _ in 0..sample_count(200) {
        let rule = |rng: &mut Rng| (pick(rng, &[0, 0, 1, 2]), rules::rule(rng));
        let feeds = slots.map(|_| Vec::from_iter((0..rng.usize(..6)).map(|_| rule(&mut rng))));
        (0..slots.len()).for_each(|feed| rig.install(&sockets[feed], slots[feed], &feeds[feed]));
        for _ in 0..20 {
            let (signal, sender) = (rules::signal(&mut rng), rng.u64(1..=2));
            let matches =
                |rule: &&Rule<'_>| [0, sender].contains(&rule.0) && rules::matches(&rule.1, &signal);
            let mut audience = Members::default();
            slots.into_iter().filter(|_| rng.u8(..8) > 0).for_each(|slot| audience.insert(slot));
            let receipt =
                rig.publish(&signal, sender, topics(feeds.iter().flatten().filter(matches)), audience);

            let header = Header::Signal { sequence: rig.sequence }.encode(signal.bytes().len());
            for ((socket, slot), rules) in sockets.iter().zip(slots).zip(&feeds) {
                let is_due = audience.has(slot) && rules.iter().any(|rule| matches(&rule));
                let expected = is_due.then(|| [&header[..], &signal.bytes()].concat());
                assert_eq!(read(socket), expected, "{rules:?} on {signal:?}");
            }
            taken += receipt.taken;
        }
    }
    assert!(taken > 100, "only {taken} were taken");
}

#[test]
fn the_last_of_many_long_rules_matches_at_the_end_of_a_long_signal() {
    let Some(mut rig) = Rig::new() else { return };
    let texts: Vec<_> = (0..15).map(|number| format!("{number:x>1000}")).collect();
    let rules: Vec<_> = texts.iter().map(|text| (0, vec![Condition::Argument(1, text)])).collect();
    let socket = rig.feed(0, &rules);
    for (text, taken) in [(texts[14].clone(), 1), ("x".repeat(1000), 0)] {
        let body = vec![Value::text(b's', "y".repeat(64_000)), Value::text(b's', text)];
        assert_eq!(rig.offer(&Message::signal().with_body(body)).taken, taken);
        assert_eq!(u64::from(read(&socket).is_some()), taken);
    }
}

#[test]
fn a_full_socket_misses_signals_before_netlink_would_drop_them() {
    let Some(mut rig) = Rig::new() else { return };
    let socket = rig.feed(0, &[(0, vec![])]);
    let taken = (0..5000).take_while(|_| rig.offer(&Message::signal()).taken == 1).count();
    assert!((50..5000).contains(&taken), "{taken}");
    assert_eq!(rig.offer(&Message::signal()).missed, Members::only(0));
    assert_eq!(std::iter::from_fn(|| read(&socket)).count(), taken);
}

#[test]
fn a_filter_takes_nothing_that_even_a_privileged_subscriber_sends() {
    let Some(mut rig) = Rig::new() else { return };
    let (victim, forger) = (rig.feed(0, &[(0, vec![])]), rig.feed(1, &[]));
    rig.offer(&Message::signal());
    let genuine = read(&victim).unwrap();
    let port = SocketAddrNetlink::try_from(rustix::net::getsockname(&victim).unwrap()).unwrap().pid();
    for address in [SocketAddrNetlink::new(0, 2), SocketAddrNetlink::new(port, 0)] {
        for bytes in [&genuine[..], &[0; 24]] {
            assert_eq!(rustix::net::sendto(&forger, bytes, SendFlags::empty(), &address), Ok(bytes.len()));
        }
    }
    assert_eq!(read(&victim), None);
}

#[test]
fn sockets_that_clients_keep_are_bounded_and_come_back_when_closed() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    if limit.current.is_some_and(|limit| limit < 4096) || sample_count(10) < 10 {
        return skip("it takes 2,048 descriptors, and is not light");
    }
    let Some(mut rig) = Rig::new() else { return };
    let mut kept: Vec<_> = std::iter::from_fn(|| rig.filter.socket(&rig.network).ok()).take(3000).collect();
    assert!((2000..=2048).contains(&kept.len()), "{}", kept.len());
    kept.pop();
    rig.filter.socket(&rig.network).unwrap();
}
