//! Each violation is caught, and the nearest lawful history is not taken for one.

use super::Event::{Acquired, Answered, Left, Released, Stayed};
use super::*;

/// Checks the histories of clients `a`, `b` and so on. All of them listen to the one topic.
fn verdict<const N: usize>(events: [&[Event]; N]) -> Option<Clause> {
    let history = |(events, name): (&[Event], char)| History {
        name: name.into(),
        topics: vec!["news".into()],
        events: events.into(),
    };
    check(&events.into_iter().zip('a'..).map(history).collect::<Vec<_>>())
        .err()
        .map(|violation| violation.clause)
}

fn tell(serial: u32, peer: &str) -> Event {
    Event::Sent { serial, to: To::Peer(peer.into()), is_call: false }
}

fn call(serial: u32, to: To) -> Event {
    Event::Sent { serial, to, is_call: true }
}

fn broadcast(serial: u32) -> Event {
    Event::Sent { serial, to: To::Topic("news".into()), is_call: false }
}

fn got(sender: &str, serial: u32) -> Event {
    Event::Received { sender: sender.into(), serial }
}

#[test]
fn a_message_that_nobody_sent_or_that_was_for_another_is_caught() {
    let a = [tell(1, "b"), Left];
    assert_eq!(verdict([&a, &[got("a", 1)], &[]]), None);
    assert_eq!(verdict([&a, &[got("a", 2)], &[]]), Some(Clause::Invented));
    assert_eq!(verdict([&a, &[], &[got("a", 1)]]), Some(Clause::Invented));
}

#[test]
fn a_doubled_message_is_caught() {
    let (once, twice) = ([Acquired, got("a", 1)], [got("a", 1), got("a", 1)]);
    assert_eq!(verdict([&[broadcast(1)], &once, &once]), None);
    assert_eq!(verdict([&[broadcast(1)], &twice]), Some(Clause::Doubled));
    assert_eq!(verdict([&[call(1, To::Name)], &once, &once]), Some(Clause::Doubled));
}

#[test]
fn a_senders_messages_out_of_order_are_caught_across_types() {
    let a = [broadcast(1), tell(2, "b")];
    assert_eq!(verdict([&a, &[got("a", 1), got("a", 2)]]), None);
    assert_eq!(verdict([&a, &[got("a", 2), got("a", 1)]]), Some(Clause::SenderOrder));
}

#[test]
fn an_effect_that_overtakes_its_cause_is_caught_through_intermediaries() {
    let (a, b) = ([tell(1, "d"), tell(2, "b")], [got("a", 2), tell(1, "c")]);
    let (caused, independent) = ([got("b", 1), tell(1, "d")], [tell(1, "d"), got("b", 1)]);
    let d = [got("c", 1), got("a", 1)];
    assert_eq!(verdict([&a, &b, &independent, &d]), None);
    assert_eq!(verdict([&a, &b, &caused, &d]), Some(Clause::Causality));
}

#[test]
fn a_reaction_that_overtakes_a_broadcast_is_caught() {
    let b = [got("a", 1), tell(1, "c")];
    assert_eq!(verdict([&[broadcast(1)], &b, &[got("a", 1), got("b", 1)]]), None);
    assert_eq!(verdict([&[broadcast(1)], &b, &[got("b", 1), got("a", 1)]]), Some(Clause::Causality));
}

#[test]
fn a_message_that_causes_itself_is_caught() {
    assert_eq!(
        verdict([&[got("b", 1), tell(1, "b")], &[got("a", 1), tell(1, "a")]]),
        Some(Clause::Causality)
    );
}

#[test]
fn a_gap_is_caught_even_if_the_recipient_left() {
    let a = [tell(1, "b"), tell(2, "b"), Left];
    assert_eq!(verdict([&a, &[got("a", 1), Left]]), None);
    assert_eq!(verdict([&a, &[got("a", 2), Left]]), Some(Clause::Lost));
}

#[test]
fn lost_last_words_are_caught_unless_the_sender_was_killed_while_sending() {
    assert_eq!(verdict([&[tell(1, "b")], &[Stayed]]), None);
    assert_eq!(verdict([&[tell(1, "b"), Left], &[Stayed]]), Some(Clause::LastWords));
}

#[test]
fn a_loss_between_clients_that_stayed_is_caught() {
    assert_eq!(verdict([&[tell(1, "b"), Stayed], &[got("a", 1), Stayed]]), None);
    assert_eq!(verdict([&[tell(1, "b"), Stayed], &[Stayed]]), Some(Clause::Lost));
}

#[test]
fn a_lost_broadcast_is_caught_once_the_listener_is_known_to_listen() {
    let b = [tell(1, "a"), Stayed];
    assert_eq!(verdict([&[broadcast(1), got("a", 1), got("b", 1), Stayed], &b]), None);
    assert_eq!(verdict([&[got("b", 1), broadcast(1), got("a", 1), Stayed], &b]), Some(Clause::Lost));
}

#[test]
fn a_killed_senders_last_broadcast_may_reach_all_or_none_but_not_some() {
    let a = [got("b", 1), got("c", 1), broadcast(1)];
    let (with, without) = ([tell(1, "a"), got("a", 1), Stayed], [tell(1, "a"), Stayed]);
    assert_eq!(verdict([&a, &with, &with]), None);
    assert_eq!(verdict([&a, &without, &without]), None);
    assert_eq!(verdict([&a, &with, &[tell(1, "a"), Left]]), None);
    assert_eq!(verdict([&a, &with, &without]), Some(Clause::Partial));
}

#[test]
fn two_orders_of_broadcasts_are_caught() {
    let (sender, one_way, other_way) =
        ([broadcast(1)], [got("a", 1), got("b", 1)], [got("b", 1), got("a", 1)]);
    assert_eq!(verdict([&sender, &sender, &other_way, &other_way]), None);
    assert_eq!(verdict([&sender, &sender, &one_way, &other_way]), Some(Clause::BroadcastOrder));
}

#[test]
fn a_call_to_a_name_outside_its_ownership_is_caught() {
    let a = [call(1, To::Name)];
    assert_eq!(verdict([&a, &[Acquired, got("a", 1), Released]]), None);
    assert_eq!(verdict([&a, &[Acquired, Released, got("a", 1)]]), Some(Clause::NotOwner));
    assert_eq!(verdict([&a, &[got("a", 1), Acquired]]), Some(Clause::NotOwner));
}

#[test]
fn a_message_after_the_news_of_its_senders_exit_is_caught() {
    let gone = || Event::Gone { name: "a".into() };
    assert_eq!(verdict([&[tell(1, "b")], &[got("a", 1), gone()]]), None);
    assert_eq!(verdict([&[tell(1, "b")], &[gone(), got("a", 1)]]), Some(Clause::AfterExit));
}

#[test]
fn a_call_without_exactly_one_answer_is_caught() {
    let (call, answer) = (|| call(1, To::Driver), || Answered { serial: 1 });
    assert_eq!(verdict([&[call(), answer(), Stayed]]), None);
    assert_eq!(verdict([&[call(), Left]]), None);
    assert_eq!(verdict([&[call(), Stayed]]), Some(Clause::Unanswered));
    assert_eq!(verdict([&[call(), answer(), answer()]]), Some(Clause::AnsweredTwice));
}
