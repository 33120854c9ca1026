//! Threads, signals and cancellation.

use std::os::fd::AsRawFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::thread;

use busway_tests::{Message, eventually, scaled};

use crate::host::Host;
use crate::peer::{note, text};
use crate::sys::*;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    the_library_starts_no_thread,
    each_threads_messages_arrive_whole_and_in_order,
    a_waiting_reader_does_not_delay_a_writer,
    a_write_that_races_a_close_succeeds_or_gets_ebadf,
    a_number_that_another_thread_has_just_freed_is_an_ordinary_one,
    a_signal_interrupts_a_read_unless_its_handler_restarts,
    a_signal_handler_can_close_the_connection_that_it_interrupted,
    a_waiting_reader_can_be_cancelled,
];

fn the_library_starts_no_thread(host: &Host) {
    host.expect_inline(&host.peer(), &mut host.client());
    assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1);
}

fn each_threads_messages_arrive_whole_and_in_order(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let (name, count) = (client.name(), scaled(500u32, 50));
    host.expect_inline(&peer, &mut client);
    let before = host.kernel_messages();
    thread::scope(|scope| {
        for writer in 0..4u32 {
            let (peer, name) = (&peer, &name);
            scope.spawn(move || {
                (0..count).for_each(|index| peer.send(&note(name, writer).arg(index).encode()))
            });
        }
        let mut next = [0; 4];
        for _ in 0..4 * count {
            let message = client.recv();
            let next = &mut next[usize::try_from(message.args[0].number()).unwrap()];
            assert_eq!(message.args[1].number(), *next);
            *next += 1;
        }
    });
    assert!(host.kernel_messages() > before);
}

fn a_waiting_reader_does_not_delay_a_writer(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    host.expect_carried(2, || {
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(text(&peer.receive()), "back"));
            await_sleepers();
            peer.send(&note(&client.name(), "there").encode());
            peer.expect_heard(&mut client, "there");
            client.send(note(&peer.name, "back"));
        });
    });
}

fn a_write_that_races_a_close_succeeds_or_gets_ebadf(host: &Host) {
    let mut client = host.client();
    let bytes = note(&client.name(), "racing").encode();
    for _ in 0..scaled(20, 3) {
        let peer = host.peer();
        host.expect_inline(&peer, &mut client);
        let written: usize = thread::scope(|scope| {
            let write = || {
                let outcomes = (0..300).map(|_| send_bytes(peer.fd, &bytes, 0));
                outcomes
                    .inspect(|outcome| assert!([Ok(bytes.len()), Err(EBADF)].contains(outcome)))
                    .flatten()
                    .count()
            };
            let writers = [scope.spawn(write), scope.spawn(write)];
            peer.expect_heard(&mut client, "racing");
            c!(close(peer.fd)).unwrap();
            writers.map(|writer| writer.join().unwrap()).iter().sum()
        });
        host.await_gone(&peer);
        (1..written).for_each(|_| peer.expect_heard(&mut client, "racing"));
        assert!(client.drain().is_empty());
    }
}

fn a_number_that_another_thread_has_just_freed_is_an_ordinary_one(host: &Host) {
    let peer = host.peer();
    let rounds = scaled(5000, 300);
    thread::scope(|scope| {
        scope.spawn(|| (0..rounds).for_each(|_| assert_eq!(c!(close(number(c!(dup(peer.fd))))), Ok(0))));
        for _ in 0..rounds {
            let (reader, writer) = std::io::pipe().unwrap();
            assert_eq!(c!(write(writer.as_raw_fd(), c"x".as_ptr().cast(), 1)), Ok(1));
            assert_eq!(c!(read(reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1)), Ok(1));
        }
    });
    host.expect_inline(&peer, &mut host.client());
}

fn a_signal_interrupts_a_read_unless_its_handler_restarts(host: &Host) {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, Ordering::Relaxed);
    }
    let (peer, mut client) = (host.peer(), host.client());
    let fd = peer.fd;
    for (flags, expected) in [(0, Err(EINTR)), (SA_RESTART, Ok(b"l".into()))] {
        handle(SIGUSR1, flags, count);
        let reader = thread::spawn(move || receive_bytes(fd, 1, 0));
        await_sleepers();
        c!(pthread_kill(reader.as_pthread_t(), SIGUSR1)).unwrap();
        eventually("the handler has run", || HANDLED.swap(0, Ordering::Relaxed) == 1);
        if expected.is_ok() {
            await_sleepers();
            client.send(note(&peer.name, "at last"));
        }
        assert_eq!(reader.join().unwrap(), expected);
    }
}

fn a_signal_handler_can_close_the_connection_that_it_interrupted(host: &Host) {
    static FD: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn close_it(_: c_int) {
        let saved = errno();
        c!(close(FD.load(Ordering::Relaxed))).unwrap();
        set_errno(saved);
    }
    handle(SIGUSR1, 0, close_it);
    for _ in 0..scaled(20, 3) {
        let peer = host.peer();
        let (fd, unheard) = (peer.fd, Message::signal("Unheard").serial(7).encode());
        FD.store(fd, Ordering::Relaxed);
        host.expect_carried(1, || peer.send(&unheard));
        let before = host.kernel_messages();
        let writer = thread::spawn(move || {
            std::iter::repeat_with(|| send_bytes(fd, &unheard, 0)).find(Result::is_err)
        });
        eventually("the writer is busy", || host.kernel_messages() > before);
        c!(pthread_kill(writer.as_pthread_t(), SIGUSR1)).unwrap();
        assert_eq!(writer.join().unwrap(), Some(Err(EBADF)));
        host.await_gone(&peer);
    }
}

fn a_waiting_reader_can_be_cancelled(host: &Host) {
    let (peer, (reader, _writer)) = (host.peer(), std::io::pipe().unwrap());
    for fd in [reader.as_raw_fd(), peer.fd] {
        assert!(reader_is_cancelled(fd, await_sleepers));
    }
    host.expect_inline(&peer, &mut host.client());
}
