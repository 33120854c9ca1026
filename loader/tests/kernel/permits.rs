//! What the router leaves to the daemon on its word: what policy may forbid, and what it must see.

use crate::rig::Fate::{Declined, Delivered, Dropped};
use crate::rig::{A, B, C, Rig, SEED, broadcast, call, reply, signal};
use crate::samples::message::Message;
use busway_shared::frame::{field, kind};
use busway_shared::index;
use busway_shared::lane::maps::{Atom, Decision};
use busway_shared::lane::{Atomic, Decline};

/// The decision for `signal(A, B)` on a [`restricted`] rig.
const SIGNAL: Decision = Decision {
    sender_class: 1,
    recipient_class: 2,
    path: 2,
    interface: Decision::UNMENTIONED,
    member: 4,
    error_name: Decision::ABSENT,
    kind: kind::SIGNAL as u32,
    broadcast: 0,
};

/// Three peers of three classes, under a policy that mentions no interface.
fn restricted() -> Option<Rig> {
    let mut rig = Rig::new()?;
    [(A, 1), (B, 2), (C, 3)].into_iter().for_each(|(lane, class)| rig.cell(lane).set_class(class));
    for (id, (code, text)) in (Decision::FIRST_ATOM..).zip([
        (field::PATH, "/"),
        (field::PATH, "/secret"),
        (field::MEMBER, "C"),
        (field::MEMBER, "Secret"),
        (field::ERROR_NAME, "a.Failed"),
    ]) {
        rig.mention(code, text, Atom::new(id, text));
    }
    Some(rig)
}

#[test]
fn a_message_is_forwarded_only_while_its_decision_is_published() {
    let Some(mut rig) = restricted() else { return };
    assert_eq!(rig.offer(A, &signal(A, B)), Declined(Decline::Policy));
    rig.permit(SIGNAL);
    assert_eq!(rig.offer(A, &signal(A, B)), Delivered(B));
    rig.kernel.remove_decision(SIGNAL);
    assert_eq!(rig.offer(A, &signal(A, B)), Declined(Decline::Policy));
}

#[test]
fn a_message_that_differs_in_any_part_of_the_key_needs_its_own_decision() {
    let Some(mut rig) = restricted() else { return };
    rig.subscribe(B, None, &[]);
    rig.permit(SIGNAL);
    let with = |code, text| signal(A, B).with_text(code, text);
    for (from, to, message, decision) in [
        (A, B, with(field::MEMBER, "Secret"), Decision { member: 5, ..SIGNAL }),
        (A, B, with(field::MEMBER, "Other"), Decision { member: Decision::UNMENTIONED, ..SIGNAL }),
        (A, B, with(field::PATH, "/secret"), Decision { path: 3, ..SIGNAL }),
        (A, B, with(field::ERROR_NAME, "a.Failed"), Decision { error_name: 6, ..SIGNAL }),
        (C, B, signal(C, B), Decision { sender_class: 3, ..SIGNAL }),
        (A, C, signal(A, C), Decision { recipient_class: 3, ..SIGNAL }),
        (B, A, signal(B, A), Decision { sender_class: 2, recipient_class: 1, ..SIGNAL }),
        (A, B, call(A, B, 5), Decision { kind: kind::CALL.into(), ..SIGNAL }),
        (A, B, broadcast(A), Decision { broadcast: 1, ..SIGNAL }),
    ] {
        assert_eq!(rig.offer(from, &message), Declined(Decline::Policy), "{decision:?}");
        rig.permit(decision);
        assert_eq!(rig.offer(from, &message), Delivered(to), "{decision:?}");
    }
}

#[test]
fn unmentioned_texts_share_a_decision_but_an_absent_field_does_not() {
    let Some(mut rig) = restricted() else { return };
    rig.permit(Decision { kind: kind::CALL.into(), member: Decision::UNMENTIONED, ..SIGNAL });
    let named = |serial, interface, member| {
        call(A, B, serial).with_text(field::INTERFACE, interface).with_text(field::MEMBER, member)
    };
    // The policy mentions `a.Failed` only as an error's name.
    for message in [named(1, "a.b", "Other"), named(2, "c.d", "Secrets"), named(3, "a.Failed", "Secre")] {
        assert_eq!(rig.offer(A, &message), Delivered(B), "{message:?}");
    }
    let mut bare = named(4, "a.b", "Other");
    bare.fields.retain(|(code, _)| *code != field::INTERFACE);
    assert_eq!(rig.offer(A, &bare), Declined(Decline::Policy));
}

#[test]
fn a_text_with_the_hash_of_another_is_neither_that_one_nor_unmentioned() {
    let Some(mut rig) = restricted() else { return };
    rig.mention(field::MEMBER, "Twin", Atom::new(SIGNAL.member, "C"));
    rig.permit(SIGNAL);
    rig.permit(Decision { member: Decision::UNMENTIONED, ..SIGNAL });
    assert_eq!(rig.offer(A, &signal(A, B).with_text(field::MEMBER, "Twin")), Declined(Decline::Policy));
}

#[test]
fn only_two_unrestricted_peers_need_no_decision() {
    let Some(rig) = restricted() else { return };
    [A, B].into_iter().for_each(|lane| rig.cell(lane).set_class(Decision::UNRESTRICTED));
    let fates = [(A, B), (A, C), (C, A)].map(|(from, to)| rig.offer(from, &signal(from, to)));
    assert_eq!(fates, [Delivered(B), Declined(Decline::Policy), Declined(Decline::Policy)]);
}

#[test]
fn a_reply_needs_its_decision_and_its_call() {
    let Some(mut rig) = restricted() else { return };
    rig.permit(Decision { kind: kind::CALL.into(), ..SIGNAL });
    assert_eq!(rig.offer(A, &call(A, B, 5)), Delivered(B));
    assert_eq!(rig.offer(B, &reply(B, A, 5)), Declined(Decline::Policy));
    rig.permit(Decision { sender_class: 2, recipient_class: 1, kind: kind::RETURN.into(), ..SIGNAL });
    let fates = [6, 5].map(|serial| rig.offer(B, &reply(B, A, serial)));
    assert_eq!(fates, [Declined(Decline::ReplySlot), Delivered(A)]);
}

#[test]
fn everything_declines_while_somebody_watches() {
    let Some(rig) = Rig::new() else { return };
    assert_eq!(rig.offer(B, &call(B, A, 5)), Delivered(A));
    let offer_all = || [signal(A, B), call(A, B, 5), reply(A, B, 5), broadcast(A)].map(|m| rig.offer(A, &m));
    rig.kernel.control().watchers.store(1);
    assert_eq!(offer_all(), [Declined(Decline::Monitor); 4]);
    rig.kernel.control().watchers.store(0);
    assert_eq!(offer_all(), [Delivered(B), Delivered(B), Delivered(B), Dropped]);
}

#[test]
fn a_broadcast_on_the_peer_interface_declines() {
    const PEER: &str = "org.freedesktop.DBus.Peer";
    let Some(mut rig) = Rig::new() else { return };
    rig.kernel.control().peer_interface.store(index::hash(SEED, PEER.as_bytes()));
    let on_peer = |message: Message| message.with_text(field::INTERFACE, PEER);
    assert_eq!(rig.offer(A, &on_peer(broadcast(A))), Declined(Decline::Unusual));
    rig.subscribe(B, None, &[]);
    let fates = [on_peer(broadcast(A)), on_peer(signal(A, B)), broadcast(A)].map(|m| rig.offer(A, &m));
    assert_eq!(fates, [Declined(Decline::Unusual), Delivered(B), Delivered(B)]);
}
