//! Multicasts that fail or stall half-way. As in `flights`, each test begins one in the router's place.
//!
//! The test delivers nothing itself, so a recipient that it has called served must get nothing at all.

use busway_shared::lane::LaneId;
use busway_tests::*;

use super::{assert_next_is, assert_nothing_more, expect_multicast, listener, listeners, news, publish};
use crate::cells::{Cells, Multicast, stall, wake};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::INLINE,
        [
            a_sender_that_sends_again_reaches_only_those_who_were_due,
            a_sender_that_goes_on_to_another_message_loses_neither,
            a_sender_that_was_due_itself_gets_its_broadcast_once,
            a_killed_senders_broadcast_is_finished_before_the_news_of_its_exit,
            a_silent_senders_broadcast_comes_before_all_that_waited_for_it,
            other_multicasts_go_by_the_daemon_until_the_repair,
            a_recipient_that_leaves_while_it_is_due_costs_the_others_nothing,
            a_stalled_multicast_is_repaired_only_once_it_has_failed,
        ]
    );
}

struct Scene<'a> {
    bus: &'a Bus,
    cells: Cells,
    sender: Client,
    hand: Hand,
    listeners: Vec<Client>,
    repaired_before: u64,
}

impl<'a> Scene<'a> {
    fn new(bus: &'a Bus) -> Self {
        let (cells, (sender, hand)) = (Cells::of(bus), Hand::connect(bus.address()));
        let repaired_before = bus.totals("Multicast")["repaired"];
        Self { bus, cells, sender, hand, listeners: listeners(bus, 3), repaired_before }
    }

    fn lanes(&self) -> Vec<LaneId> {
        self.listeners.iter().map(|listener| self.cells.lane(listener)).collect()
    }

    /// Begins a multicast, and goes on until so many of these have it.
    fn depart_for(&mut self, lanes: &[LaneId], served: usize) -> (Message, Multicast) {
        let signal = self.sender.number(news().arg(Value::pattern(1001)));
        let (from, stamped) = (self.cells.lane(&self.sender), self.stamped(&signal));
        let mut multicast = None;
        eventually("the router would take the message", || {
            multicast = self.cells.fan_out((from, self.hand.turn()), lanes, &stamped).ok();
            multicast.is_some()
        });
        let mut multicast = multicast.unwrap();
        (0..served).for_each(|_| self.cells.serve(&mut multicast));
        (signal, multicast)
    }

    /// A multicast to the listeners that fails once so many have it.
    fn fail_after(&mut self, served: usize) -> Message {
        self.depart_for(&self.lanes(), served).0
    }

    fn stamped(&self, signal: &Message) -> Vec<u8> {
        signal.clone().with(field::SENDER, &*self.sender.name()).encode()
    }

    #[track_caller]
    fn assert_got_by_the_rest(&mut self, served: usize, signal: &Message) {
        let sender = self.sender.name();
        self.listeners[served..].iter_mut().for_each(|due| assert_next_is(due, &sender, signal));
    }

    fn repaired(&self) -> u64 {
        self.bus.totals("Multicast")["repaired"] - self.repaired_before
    }

    /// Nobody gets anything more, and the router takes the sender's next multicast.
    #[track_caller]
    fn assert_recovered(&mut self, repaired: u64) {
        assert_nothing_more(&mut self.sender, &mut self.listeners);
        assert_eq!(self.repaired(), repaired);
        expect_multicast(self.bus, self.listeners.len(), || {
            let signal = self.sender.number(news());
            if self.hand.offer(&self.stamped(&signal)) {
                self.assert_got_by_the_rest(0, &signal);
            }
        });
    }
}

fn a_sender_that_sends_again_reaches_only_those_who_were_due(bus: &Bus) {
    let mut scene = Scene::new(bus);
    for served in 0..3 {
        let signal = scene.fail_after(served);
        scene.sender.send(signal.clone());
        scene.assert_got_by_the_rest(served, &signal);
        scene.assert_recovered(served as u64 + 1);
    }
}

fn a_sender_that_goes_on_to_another_message_loses_neither(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let failed = scene.fail_after(1);
    let next = scene.sender.number(failed.clone().serial(0));
    scene.sender.send(next.clone());
    scene.assert_got_by_the_rest(1, &failed);
    scene.assert_got_by_the_rest(0, &next);
    scene.assert_recovered(1);
}

fn a_sender_that_was_due_itself_gets_its_broadcast_once(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let lanes = [scene.lanes(), vec![scene.cells.lane(&scene.sender)]].concat();
    let (signal, _) = scene.depart_for(&lanes, 2);
    scene.sender.send(signal.clone());
    let own: Vec<_> = scene.sender.drain().iter().map(|message| message.serial).collect();
    assert_eq!(own, [signal.serial]);
    scene.assert_got_by_the_rest(2, &signal);
    scene.assert_recovered(1);
}

fn a_killed_senders_broadcast_is_finished_before_the_news_of_its_exit(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let (name, successor) = (scene.sender.name(), Hand::connect(bus.address()));
    for listener in &mut scene.listeners {
        listener.add_match(&format!("member='NameOwnerChanged',arg0='{name}'"));
    }
    let signal = scene.fail_after(1);
    (scene.sender, scene.hand) = successor;
    scene.listeners[1..].iter_mut().for_each(|due| assert_next_is(due, &name, &signal));
    for listener in &mut scene.listeners {
        assert_eq!(listener.recv().member(), "NameOwnerChanged");
    }
    scene.assert_recovered(1);
}

fn a_silent_senders_broadcast_comes_before_all_that_waited_for_it(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let signal = scene.fail_after(1);
    let [first, second, third] = &mut scene.listeners[..] else { unreachable!() };
    let mut reactions = Vec::new();
    bus.expect_declined("multicast", || {
        reactions.push(first.number(Message::signal("Reaction").to(&second.name())));
        first.send(reactions.last().unwrap().clone());
        first.sync();
    });
    let later = first.number(news().arg(Value::pattern(100_000)));
    first.send(later.clone());

    assert_next_is(second, &scene.sender.name(), &signal);
    assert_next_is(third, &scene.sender.name(), &signal);
    let name = first.name();
    reactions.iter().for_each(|reaction| assert_next_is(second, &name, reaction));
    scene.listeners.iter_mut().for_each(|listener| assert_next_is(listener, &name, &later));

    assert!(!scene.hand.offer(&scene.stamped(&signal)), "the router took the broadcast a second time");
    scene.sender.send(signal);
    scene.assert_recovered(1);
}

fn other_multicasts_go_by_the_daemon_until_the_repair(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let (mut other, mut audience) = (bus.client(), bus.clients::<2>());
    audience.iter_mut().for_each(|listener| listener.add_match("member='Other'"));
    let signal = scene.fail_after(1);
    let mut exchange = || drop(publish(&mut other, &mut audience, Message::signal("Other")));
    bus.expect_declined("multicast", &mut exchange);

    scene.sender.send(signal.clone());
    scene.assert_got_by_the_rest(1, &signal);
    expect_multicast(bus, 2, exchange);
    scene.assert_recovered(1);
}

fn a_recipient_that_leaves_while_it_is_due_costs_the_others_nothing(bus: &Bus) {
    let mut scene = Scene::new(bus);
    let signal = scene.fail_after(1);
    bus.disconnect(scene.listeners.remove(1));
    // It may be given the same lane.
    let mut newcomer = listener(bus.client());
    scene.sender.send(signal.clone());
    scene.assert_got_by_the_rest(1, &signal);
    assert!(newcomer.received_from(&mut scene.sender).is_empty());
    scene.listeners.push(newcomer);
    scene.assert_recovered(1);
}

/// Past the deadline, it is the one message that may arrive late.
fn a_stalled_multicast_is_repaired_only_once_it_has_failed(bus: &Bus) {
    for fails in [false, true] {
        let (mut scene, mut bystander) = (Scene::new(bus), bus.client());
        let stall = stall(&scene.hand);
        let (signal, mut multicast) = scene.depart_for(&scene.lanes(), 1);
        publish(&mut bystander, &mut scene.listeners, news());
        assert!(bus.log().contains(&format!("taking the inline lane from {},", scene.sender.name())));
        assert_eq!(scene.repaired(), 0);

        if !fails {
            (0..2).for_each(|_| scene.cells.serve(&mut multicast));
        }
        wake(stall, &mut bystander, &scene.sender.name());
        if fails {
            scene.sender.send(signal.clone());
            scene.assert_got_by_the_rest(1, &signal);
        }
        assert_nothing_more(&mut scene.sender, &mut scene.listeners);
        assert_eq!(scene.repaired(), u64::from(fails));
        super::assert_multicast(bus, &mut bystander, &mut scene.listeners, &news());
        scene.listeners.into_iter().for_each(|listener| bus.disconnect(listener));
    }
}
