//! Which messages the router forwards: those that user space accepts, but for the documented declines.

use crate::rig::Fate::{self, Declined, Delivered, Dropped};
use crate::rig::{A, B, C, PEERS, Rig, call, name, reply, sample_count, signal};
use crate::samples::message::Value;
use crate::samples::{generate, mutate};
use busway_shared::frame::{field, flag, kind};
use busway_shared::lane::{Atomic, Decline, LaneId, SLOTS};
use busway_shared::validate::{Fault, Summary, Validator};
use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};
use fastrand::Rng;
use std::collections::BTreeSet;

/// What becomes of a valid message when there are no rules, and a reply's call is pending.
fn fate_of(from: LaneId, bytes: &[u8], summary: &Summary) -> Fate {
    let text = |code| summary.field(code).map(|span| &bytes[span.range()]);
    let usual = match summary.kind {
        kind::RETURN | kind::ERROR => true,
        kind::CALL | kind::SIGNAL => summary.reply_serial == 0,
        _ => false,
    };
    let owner = |wanted| PEERS.into_iter().find(|&lane| name(lane).as_bytes() == wanted);
    match text(field::DESTINATION).map(owner) {
        _ if summary.has_unknown_fields => Declined(Decline::UnknownField),
        _ if summary.unix_fds != 0 => Declined(Decline::Descriptors),
        _ if text(field::SENDER) != Some(name(from).as_bytes()) => Declined(Decline::Sender),
        _ if !usual => Declined(Decline::Unusual),
        None if summary.kind == kind::SIGNAL => Dropped,
        None => Declined(Decline::Unusual),
        Some(None) => Declined(Decline::Destination),
        Some(Some(to)) if to == from => Declined(Decline::ToSelf),
        Some(Some(to)) => Delivered(to),
    }
}

fn check(rig: &Rig, validator: &mut Validator, from: LaneId, bytes: &[u8]) -> Fate {
    let summary = validator.check(bytes);
    let expected = match summary {
        Ok(summary) => fate_of(from, bytes, summary),
        Err(Fault::Length) => Declined(Decline::Frame),
        Err(_) => Declined(Decline::Invalid),
    };
    let mut pending = vec![];
    if let (Ok(summary), Delivered(to)) = (summary, expected) {
        if summary.reply_serial != 0 {
            assert_eq!(rig.offer_bytes(from, bytes), Declined(Decline::ReplySlot));
            assert_eq!(rig.offer(to, &call(to, from, summary.reply_serial)), Delivered(from));
        } else if summary.kind == kind::CALL && summary.flags & flag::NO_REPLY_EXPECTED == 0 {
            pending.push((summary.serial, to));
        }
    }
    assert_eq!(rig.offer_bytes(from, bytes), expected, "{}", bytes.escape_ascii());
    assert_eq!(Vec::from_iter(PEERS.into_iter().flat_map(|lane| rig.cell(lane).pending())), pending);
    rig.forget_calls();
    expected
}

#[test]
fn the_router_forwards_the_same_bytes_exactly_when_user_space_accepts_them() {
    let Some(rig) = Rig::new() else { return };
    let (mut rng, mut validator, mut fates) = (Rng::with_seed(1), Validator::new(0), BTreeSet::new());
    for _ in 0..sample_count(5000) {
        let (mut message, from) = (generate::message(&mut rng), generate::pick(&mut rng, &PEERS));
        if rng.u8(..10) != 0 {
            message = message.with_text(field::SENDER, name(from));
        }
        if rng.u8(..5) != 0 {
            message = message.with_text(field::DESTINATION, name(generate::pick(&mut rng, &PEERS)));
        }
        rng.shuffle(&mut message.fields);
        fates.insert(format!("{:?}", check(&rig, &mut validator, from, &message.bytes())));
        for _ in 0..5 {
            fates.insert(format!(
                "{:?}",
                check(&rig, &mut validator, from, &mutate::mutated(&mut rng, &message))
            ));
        }
    }
    assert_eq!(fates.len(), 12, "three recipients, a drop and eight reasons should occur: {fates:?}");
}

#[test]
fn a_sender_that_differs_in_any_byte_or_in_length_is_false() {
    let Some(rig) = Rig::new() else { return };
    for (from, to) in [(A, B), (B, C), (C, A)] {
        let own = name(from);
        let changed = (1..own.len()).map(|at| format!("{}x{}", &own[..at], &own[at + 1..]));
        let shorter = (4..own.len()).map(|len| own[..len].to_owned());
        let longer = (1..24).map(|more| own.to_owned() + &"0".repeat(more));
        for claimed in changed.chain(shorter).chain(longer) {
            let message = signal(from, to).with_text(field::SENDER, &claimed);
            assert_eq!(rig.offer(from, &message), Declined(Decline::Sender), "{claimed}");
        }
    }
}

#[test]
fn a_message_that_takes_too_many_steps_declines_and_the_next_goes() {
    let Some(rig) = Rig::new() else { return };
    let variants = |count| {
        let item = Value::Variant(Value::Fixed(b'y', 1).into());
        signal(A, B).with_body(vec![Value::Array(b"v".into(), vec![item; count])])
    };
    assert_eq!(rig.offer(A, &variants(5000)), Declined(Decline::Budget));
    assert_eq!(rig.offer(A, &variants(500)), Delivered(B));
}

#[test]
fn the_lane_takes_a_message_up_to_its_own_limit_and_the_buss() {
    let Some(rig) = Rig::new() else { return };
    let text = |len| signal(A, B).with_body(vec![Value::text(b's', "x".repeat(len))]);
    let of_len = |len: usize| text(len - text(0).bytes().len());
    assert_eq!(rig.offer(A, &of_len(MAX_WRITE - TRAILER_LEN)), Delivered(B));
    for len in [MAX_WRITE - TRAILER_LEN + 1, 3 * MAX_WRITE] {
        assert_eq!(rig.offer(A, &of_len(len)), Declined(Decline::Frame));
    }
    rig.kernel.control().max_message.store(1000);
    assert_eq!([1001, 1000].map(|len| rig.offer(A, &of_len(len))), [Declined(Decline::Frame), Delivered(B)]);
}

#[test]
fn a_call_takes_one_reply_and_only_from_its_callee() {
    let Some(rig) = Rig::new() else { return };
    let same_slot = 5 + u32::try_from(SLOTS).unwrap();
    assert_eq!(rig.offer(A, &call(A, B, 5)), Delivered(B));
    for (from, message) in
        [(A, call(A, B, 5)), (A, call(A, C, same_slot)), (C, reply(C, A, 5)), (B, reply(B, A, same_slot))]
    {
        assert_eq!(rig.offer(from, &message), Declined(Decline::ReplySlot), "{message:?}");
    }
    assert!(rig.cell(B).owes_replies());
    assert_eq!([(); 2].map(|()| rig.offer(B, &reply(B, A, 5))), [Delivered(A), Declined(Decline::ReplySlot)]);
    assert!(!rig.cell(B).owes_replies());
}
