//! The protocol as the kernel runs it: holds, turns, epochs, windows, the injector and the doorbell.

use crate::rig::Fate::{Declined, Delivered};
use crate::rig::{A, B, C, NONCE, Rig, WINDOW, broadcast, sample_count, signal, with_trailer};
use busway_loader::Probed;
use busway_shared::lane::maps::Order;
use busway_shared::lane::{Decline, Departure, Duty, Ticket};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SendFlags;
use std::io::IoSlice;

#[test]
fn each_word_that_the_daemon_sets_stops_the_router_until_it_is_set_back() {
    let Some(rig) = Rig::new() else { return };
    let (message, tables) = (signal(A, B), &rig.kernel.control().generation);
    rig.cell(B).hold();
    assert_eq!(rig.offer(A, &message), Declined(Decline::Held));
    rig.cell(B).release();

    rig.cell(A).set_turn(1);
    assert_eq!(rig.offer(A, &message), Declined(Decline::Turn));
    rig.cell(A).close();
    let (bytes, claim) = (message.bytes(), busway_shared::wire::trailer(u64::MAX));
    assert_eq!(
        rig.observe(A, &bytes, || rig.write(A, &[&bytes[..], &claim].concat())),
        Declined(Decline::Turn)
    );
    rig.cell(A).set_turn(0);

    tables.begin_change();
    let fates = [&message, &broadcast(A)].map(|message| rig.offer(A, message));
    tables.end_change();
    assert_eq!(fates, [Declined(Decline::Tables); 2]);
    assert_eq!(rig.offer(A, &message), Delivered(B));

    assert!(rig.cell(A).evict());
    assert_eq!(rig.offer(A, &message), Declined(Decline::Socket));
}

#[test]
fn a_recipient_that_left_the_map_declines_and_spoils_nothing() {
    let Some(mut rig) = Rig::new() else { return };
    rig.kernel.detach(B);
    assert_eq!(rig.kernel.probe(B), Probed::Absent);
    assert_eq!(rig.offer(A, &signal(A, B)), Declined(Decline::Socket));
    assert_eq!(rig.offer(A, &signal(A, C)), Delivered(C));
}

#[test]
fn the_router_and_the_injector_share_one_queue_and_one_window() {
    let Some(rig) = Rig::new() else { return };
    let message = signal(A, B).bytes();
    let route = || rig.write(A, &with_trailer(&message)) == Ok(message.len());
    let inject = || rig.kernel.inject(B, Order::Stream, &[IoSlice::new(b"daemon")]) == 6;
    assert!(route() && inject());
    // The daemon's write counts as two.
    let rest = usize::from(WINDOW) - 3;
    assert!((0..rest).all(|_| route()));
    assert!(!route() && !inject());
    assert_eq!(rig.read(B), [&message[..], b"daemon", &message.repeat(rest)].concat());
    assert!(inject() && route());
}

#[test]
fn a_long_write_of_the_daemon_arrives_in_order_and_counts_by_its_blocks() {
    let Some(rig) = Rig::new() else { return };
    let bytes: Vec<u8> = (0..=250).cycle().take(rig.cell(B).piece_len()).collect();
    let blocks = bytes.len() / busway_shared::wire::MAX_WRITE;
    // Where memory is in small pieces, the program runs on several parts, and the window may take only some.
    let sent = rig.kernel.inject(B, Order::Stream, &[IoSlice::new(&bytes)]);
    assert!(blocks > 2 && sent > bytes.len() / blocks, "{sent} of {}", bytes.len());
    let (unread, window) = rig.cell(B).window();
    assert!(
        (busway_shared::lane::blocks_of(sent.try_into().unwrap())..=window).contains(&unread),
        "{unread}"
    );
    assert!(rig.read(B) == bytes[..sent]);
}

fn has_rung(rig: &Rig) -> bool {
    let doorbell = rig.kernel.doorbell();
    rustix::event::poll(&mut [PollFd::new(&doorbell, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Begins A's flight to B as the router would, and leaves it under way.
fn depart(rig: &Rig) {
    let (sender, tables) = (rig.cell(A), &rig.kernel.control().generation);
    let ticket = Ticket::take(sender, rig.epoch(A), 0, tables).unwrap();
    let departure = Departure {
        ticket,
        sender: (A, sender),
        recipient: (B, rig.cell(B)),
        duty: Duty::None,
        serial: 0,
        len: 1,
    };
    departure.depart(tables, || Some(0), || {}).unwrap();
}

/// No client could know the nonce, but the test chose it.
fn end_flight(rig: &Rig, nonce: u64) {
    assert!(rig.write(A, &[[0; 8], nonce.to_le_bytes()].concat()).is_err());
}

#[test]
fn the_doorbell_rings_when_a_true_trailer_takes_the_last_mark_from_a_held_peer() {
    let Some(mut rig) = Rig::new() else { return };
    depart(&rig);
    end_flight(&rig, NONCE);
    assert!(!rig.cell(B).is_marked() && !has_rung(&rig), "nobody was waiting");

    depart(&rig);
    rig.cell(B).hold();
    end_flight(&rig, 0);
    assert!(rig.write(A, &with_trailer(&signal(A, C).bytes())).is_err() && rig.read(C).is_empty());
    assert!(rig.cell(B).is_marked() && !has_rung(&rig), "the flight should still be under way");

    end_flight(&rig, NONCE);
    assert!(!rig.cell(B).is_marked() && has_rung(&rig));
    rig.kernel.silence_doorbell();
    assert!(!has_rung(&rig));
}

#[test]
fn pieces_written_under_a_hold_stay_together_while_a_sender_races() {
    let Some(mut rig) = Rig::new() else { return };
    let message = signal(A, B).bytes();
    let (write, socket) = (with_trailer(&message), rig.socket(A).try_clone_to_owned().unwrap());
    let (mut stream, mut rounds) = (Vec::new(), 0);
    let carried = std::thread::scope(|scope| {
        let offer = |_: &usize| rustix::net::send(&socket, &write, SendFlags::NOSIGNAL) == Ok(message.len());
        let sender = scope.spawn(move || (0..sample_count(20_000)).filter(offer).count());
        while rounds == 0 || !sender.is_finished() {
            rig.cell(B).hold();
            while rig.cell(B).is_marked() {
                let (doorbell, patience) = (rig.kernel.doorbell(), Timespec { tv_sec: 60, tv_nsec: 0 });
                let rung = rustix::event::poll(&mut [PollFd::new(&doorbell, PollFlags::IN)], Some(&patience));
                assert_eq!(rung, Ok(1), "a hold was never woken");
                rig.kernel.silence_doorbell();
            }
            stream.extend(rig.read(B));
            for piece in [b"<", b">"] {
                assert_eq!(rig.kernel.inject(B, Order::Stream, &[IoSlice::new(piece)]), 1);
            }
            rig.cell(B).release();
            stream.extend(rig.read(B));
            rounds += 1;
        }
        sender.join().unwrap()
    });
    stream.extend(rig.read(B));
    assert_eq!(stream.len(), carried * message.len() + rounds * 2);
    let mut rest = &stream[..];
    while !rest.is_empty() {
        rest = rest.strip_prefix(b"<>").or(rest.strip_prefix(&message[..])).expect("messages interleave");
    }
}
