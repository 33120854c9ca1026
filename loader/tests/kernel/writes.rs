//! Writes that reach the router in unusual shapes, and sockets that their client has changed.

use crate::rig::Fate::{Declined, Delivered, Dropped};
use crate::rig::{A, B, Rig, broadcast, call, reply, sample_count, signal, skip, with_trailer};
use crate::samples::message::{Message, Value};
use crate::sys;
use busway_shared::lane::Decline;
use busway_shared::wire;
use fastrand::Rng;
use rustix::fs::MemfdFlags;
use rustix::pipe::SpliceFlags;
use std::fs::File;
use std::io::{IoSlice, Write};
use std::os::unix::fs::FileExt;

fn with_text(rng: &mut Rng, message: Message, len: usize) -> Vec<u8> {
    let text: String = (0..len).map(|_| rng.alphanumeric()).collect();
    message.with_body(vec![Value::text(b's', text)]).bytes()
}

/// The kernel cuts a thread's writes one after another from blocks of 32 kB, so about a third of these straddle two.
#[test]
fn a_write_that_straddles_two_blocks_of_pages_is_validated_and_delivered_whole() {
    let Some(rig) = Rig::new() else { return };
    let mut rng = Rng::with_seed(3);
    for _ in 0..sample_count(500) {
        let len = rng.usize(1..25_000);
        let mut message = with_text(&mut rng, signal(A, B), len);
        assert_eq!(rig.offer_bytes(A, &message), Delivered(B));
        let in_text = message.len() - 2 - rng.usize(..len);
        message[in_text] = 0xff;
        assert_eq!(rig.offer_bytes(A, &message), Declined(Decline::Invalid));
        assert_eq!(rig.offer_bytes(A, &with_text(&mut rng, broadcast(A), len)), Dropped);
    }
}

#[test]
fn a_gathered_write_is_one_write() {
    let Some(rig) = Rig::new() else { return };
    let message = signal(A, B).bytes();
    let write = with_trailer(&message);
    let slices: Vec<_> = write.chunks(3).map(IoSlice::new).collect();
    assert_eq!(rig.observe(A, &message, || rustix::io::writev(rig.socket(A), &slices)), Delivered(B));
}

#[test]
fn a_write_that_is_not_one_message_and_its_trailer_declines_and_the_next_goes() {
    let Some(rig) = Rig::new() else { return };
    let message = signal(A, B).bytes();
    let whole = with_trailer(&message);
    let longer =
        [whole.repeat(2), with_trailer(&message.repeat(2)), with_trailer(&whole), wire::trailer(0).into()];
    for write in (1..whole.len()).map(|len| &whole[..len]).chain(longer.iter().map(Vec::as_slice)) {
        let fate = rig.observe(A, &message, || rig.write(A, write));
        assert!(matches!(fate, Declined(Decline::Frame | Decline::Turn)), "{} bytes: {fate:?}", write.len());
        assert_eq!(rig.offer_bytes(A, &message), Delivered(B));
    }
}

fn file_with(bytes: &[u8]) -> File {
    let mut file = File::from(rustix::fs::memfd_create("write", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

#[test]
fn a_reply_from_splice_is_delivered_and_ends_its_flight() {
    let Some(rig) = Rig::new() else { return };
    assert_eq!(rig.offer(B, &call(B, A, 1)), Delivered(A));
    let message = reply(A, B, 1).bytes();
    let (write, (outlet, mut inlet)) = (with_trailer(&message), std::io::pipe().unwrap());
    inlet.write_all(&write).unwrap();
    let splice =
        || rustix::pipe::splice(&outlet, None, rig.socket(A), None, write.len(), SpliceFlags::NONBLOCK);
    // Given the count for the message, the kernel may offer the trailer again, which then is a bad frame.
    let count = splice();
    assert_eq!((count, rig.read(B)), (Ok(message.len()), message));
    assert!(rig.cell(A).is_idle() && rig.cell(B).is_idle() && !rig.cell(A).owes_replies());
}

#[test]
fn a_file_that_changes_after_sendfile_changes_no_message_and_learns_no_nonce() {
    let Some(rig) = Rig::new() else { return };
    let mut rng = Rng::with_seed(4);
    for len in [1, 3000, 5000, 20_000] {
        let message = with_text(&mut rng, signal(A, B), len);
        let write = with_trailer(&message);
        let file = file_with(&write);
        let count = rustix::fs::sendfile(rig.socket(A), &file, Some(&mut 0), write.len());

        let mut after = vec![0; write.len()];
        file.read_exact_at(&mut after, 0).unwrap();
        assert!(after == write, "the router wrote to the file");
        file.write_all_at(&vec![0xff; write.len()], 0).unwrap();

        // Before Linux 6.5 each page is a write of its own, so a message of several declines.
        let delivered = count == Ok(message.len());
        assert!(delivered || write.len() > rustix::param::page_size(), "{len} bytes: {count:?}");
        assert!(rig.read(B) == if delivered { message } else { vec![] }, "{len} bytes: {count:?}");
        assert_eq!(rig.offer(A, &signal(A, B)), Delivered(B));
    }
}

#[test]
fn a_socket_with_an_upper_layer_protocol_declines() {
    let Some(rig) = Rig::new() else { return };
    if let Err(error) = sys::add_tls(rig.socket(A)) {
        return skip(format_args!("this kernel puts no TLS on a lane socket: {error}"));
    }
    assert_eq!(rig.offer(A, &signal(A, B)), Declined(Decline::Socket));
}
