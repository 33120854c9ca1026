//! The lane socket reads, writes and describes itself as the unix socket would.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

use busway_tests::{Message, Value, eventually};

use crate::host::Host;
use crate::peer::{Peer, body, note, text};
use crate::sys::*;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    every_way_to_write_goes_inline_in_both_byte_orders,
    every_way_to_read_gets_an_inline_message,
    joined_messages_go_inline_one_by_one,
    a_message_cut_at_any_byte_arrives_and_the_next_goes_inline,
    a_declined_message_arrives_by_the_daemon,
    a_huge_message_streams_through_a_nonblocking_socket,
    descriptors_go_out_in_order_with_inline_messages,
    a_large_read_brings_the_descriptors_of_one_message,
    descriptors_heed_the_flags_and_the_room_of_the_read,
    options_and_names_are_the_unix_sockets,
    a_read_waits_only_as_long_as_it_is_told_to,
    waiting_bytes_are_counted_without_tokens,
    shutting_down_stops_writes_and_ends_reads,
    success_leaves_errno_alone,
];

fn every_way_to_write_goes_inline_in_both_byte_orders(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let ways: [fn(c_int, &[u8]) -> Outcome; 6] = [
        |fd, bytes| c!(write(fd, bytes.as_ptr().cast(), bytes.len())),
        |fd, bytes| send_bytes(fd, bytes, 0),
        |fd, bytes| c!(sendto(fd, bytes.as_ptr().cast(), bytes.len(), 0, null(), 0)),
        |fd, bytes| c!(writev(fd, [&bytes[..5], &[], &bytes[5..]].map(piece).as_ptr(), 3)),
        |fd, bytes| c!(sendmsg(fd, &header(&mut [&bytes[..21], &bytes[21..]].map(piece)), MSG_DONTWAIT)),
        |fd, bytes| {
            let mut pieces = [piece(bytes)];
            let mut one = mmsghdr { msg_hdr: header(&mut pieces), msg_len: 0 };
            c!(sendmmsg(fd, &raw mut one, 1, 0)).map(|count| count * one.msg_len as usize)
        },
    ];
    for (way, big_endian) in ways.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let bytes = note(&client.name(), "hello").big_endian(big_endian).encode();
        host.expect_carried(1, || {
            assert_eq!(way(peer.fd, &bytes), Ok(bytes.len()));
            peer.expect_heard(&mut client, "hello");
        });
    }
    let file = File::open("/proc/self/exe").unwrap();
    assert_eq!(c!(sendfile(peer.fd, file.as_raw_fd(), null_mut(), 16)), Err(EINVAL));
}

fn every_way_to_read_gets_an_inline_message(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let ways: [fn(c_int, iovec) -> Outcome; 9] = [
        |fd, room| c!(read(fd, room.iov_base, room.iov_len)),
        |fd, room| c!(__read_chk(fd, room.iov_base, room.iov_len, room.iov_len)),
        |fd, room| c!(recv(fd, room.iov_base, room.iov_len, 0)),
        |fd, room| c!(__recv_chk(fd, room.iov_base, room.iov_len, room.iov_len, 0)),
        |fd, room| c!(recvfrom(fd, room.iov_base, room.iov_len, 0, null_mut(), null_mut())),
        |fd, room| {
            c!(__recvfrom_chk(fd, room.iov_base, room.iov_len, room.iov_len, 0, null_mut(), null_mut()))
        },
        |fd, room| {
            let rest = iovec { iov_base: room.iov_base.wrapping_byte_add(5), iov_len: room.iov_len - 5 };
            c!(readv(fd, [iovec { iov_len: 5, ..room }, rest].as_ptr(), 2))
        },
        |fd, room| c!(recvmsg(fd, &mut header(&mut [room]), 0)),
        |fd, room| {
            let mut pieces = [room];
            let mut one = mmsghdr { msg_hdr: header(&mut pieces), msg_len: 0 };
            c!(recvmmsg(fd, &raw mut one, 1, 0, null_mut())).map(|count| count * one.msg_len as usize)
        },
    ];
    for way in ways {
        let mut deliver = |message: Message| {
            client.send(message);
            let mut buffer = vec![0; 1000];
            let count = way(peer.fd, room(&mut buffer)).unwrap();
            peer.finish(buffer[..count].into())
        };
        host.expect_carried(1, || assert_eq!(text(&deliver(note(&peer.name, "hello"))), "hello"));
        // A read that missed the library would show the token.
        assert_eq!(text(&deliver(note(&peer.name, "fd").attach(File::open("/dev/null").unwrap()))), "fd");
    }
}

fn joined_messages_go_inline_one_by_one(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let words = ["one", "two", "three"];
    host.expect_carried(3, || {
        peer.send(&words.map(|word| note(&client.name(), word).encode()).concat());
        words.into_iter().for_each(|word| peer.expect_heard(&mut client, word));
    });
}

fn a_message_cut_at_any_byte_arrives_and_the_next_goes_inline(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let bytes = note(&client.name(), "cut").encode();
    for cut in 1..bytes.len() {
        peer.send(&bytes[..cut]);
        peer.send(&[&bytes[cut..], &bytes].concat());
        peer.expect_heard(&mut client, "cut");
        peer.expect_heard(&mut client, "cut");
    }
    host.expect_inline(&peer, &mut client);
}

fn a_declined_message_arrives_by_the_daemon(host: &Host) {
    let peer = host.peer();
    host.expect_carried(0, || {
        peer.send(&note(&peer.name, "to myself").encode());
        assert_eq!(text(&peer.receive()), "to myself");
    });
    host.expect_inline(&peer, &mut host.client());
}

fn a_huge_message_streams_through_a_nonblocking_socket(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let payload = Value::pattern(4 << 20);
    let bytes = note(&client.name(), payload.clone()).encode();
    let mut left = &bytes[..];
    while !left.is_empty() {
        match send_bytes(peer.fd, left, MSG_DONTWAIT) {
            Ok(count) => left = &left[count..],
            Err(error) => assert_eq!(error, EAGAIN),
        }
    }
    assert!(body(&client.recv().encode()) == body(&bytes));
    client.send(note(&peer.name, payload));
    assert!(body(&peer.receive()) == body(&bytes));
    host.expect_inline(&peer, &mut client);
}

/// A pipe that holds `text`.
fn pipe_with(text: &str) -> std::io::PipeReader {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, text.as_bytes()).unwrap();
    reader
}

fn content(fd: c_int) -> String {
    let mut buffer = [0; 20];
    let count = c!(read(fd, buffer.as_mut_ptr().cast(), buffer.len())).unwrap();
    String::from_utf8(buffer[..count].into()).unwrap()
}

fn descriptors_go_out_in_order_with_inline_messages(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    host.expect_inline(&peer, &mut client);
    let message = note(&client.name(), "with").attach(pipe_with("through the pipe"));
    let bytes = message.encode();
    peer.send(&note(&client.name(), "before").encode());
    assert_eq!(send_with(peer.fd, &bytes, SCM_RIGHTS, &[message.fds[0].as_raw_fd()]), Ok(bytes.len()));
    peer.send(&note(&client.name(), "after").encode());

    peer.expect_heard(&mut client, "before");
    let mut heard = String::new();
    File::from(client.recv().fds[0].try_clone().unwrap()).read_to_string(&mut heard).unwrap();
    assert_eq!(heard, "through the pipe");
    peer.expect_heard(&mut client, "after");
}

/// libdbus reads like this, with room for the descriptors of one message.
fn a_large_read_brings_the_descriptors_of_one_message(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let words = ["one", "two", "three", "four"];
    for word in words {
        client.send(note(&peer.name, word).attach(pipe_with(word)).attach(pipe_with("second")));
    }
    client.sync();
    for word in words {
        let (bytes, fds, flags) = receive_with(peer.fd, 2048, 2, 0);
        assert_eq!((text(&peer.finish(bytes)), flags), (word, 0));
        assert_eq!(fds.into_iter().map(content).collect::<Vec<_>>(), [word, "second"]);
    }
    host.expect_inline(&peer, &mut client);
}

fn descriptors_heed_the_flags_and_the_room_of_the_read(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    for (room, flags, expected) in
        [(2, 0, 0), (2, MSG_CMSG_CLOEXEC, MSG_CMSG_CLOEXEC), (1, 0, MSG_CTRUNC), (0, 0, MSG_CTRUNC)]
    {
        client.send(note(&peer.name, "two").attach(pipe_with("a")).attach(pipe_with("b")));
        let (start, fds, result) = receive_with(peer.fd, 16, room, flags | MSG_WAITALL);
        assert_eq!((start.len(), fds.len(), result), (16, room, expected));
        assert!(fds.iter().all(|fd| c!(fcntl(*fd, F_GETFD)) == Ok((flags != 0).into())));
        assert_eq!(text(&peer.finish(start)), "two");
    }
}

fn options_and_names_are_the_unix_sockets(host: &Host) {
    let fd = unix_socket(SOCK_CLOEXEC | SOCK_NONBLOCK);
    let own = [&address("".as_ref())[..], format!("busway-test-{}", std::process::id()).as_bytes()].concat();
    c!(bind(fd, own.as_ptr().cast(), own.len().try_into().unwrap())).unwrap();
    set_option(fd, SO_SNDBUF, 50_000);
    set_option(fd, SO_RCVTIMEO, [500i64, 0]);
    assert_eq!(connect_to(fd, &host.path), Ok(0));
    assert!(is_lane(fd));

    assert_eq!([SO_DOMAIN, SO_SNDBUF, SO_ERROR].map(|name| option::<c_int>(fd, name)), [AF_UNIX, 100_000, 0]);
    assert_eq!(option::<[i64; 2]>(fd, SO_RCVTIMEO), [500, 0]);
    assert_ne!(option::<[c_int; 3]>(fd, SO_PEERCRED)[0], 0);
    set_option(fd, SO_SNDBUF, 60_000);
    assert_eq!(option::<c_int>(fd, SO_SNDBUF), 120_000);
    assert_eq!(c!(fcntl(fd, F_GETFL)), Ok((O_RDWR | O_NONBLOCK).try_into().unwrap()));
    assert_eq!(c!(fcntl(fd, F_GETFD)), Ok(1));
    assert_eq!(receive_bytes(fd, 1, 0), Err(EAGAIN));
    assert_eq!(connect_to(fd, &host.path), Err(EISCONN));

    let (mut name, mut len) = ([0u8; 128], 128);
    c!(getpeername(fd, name.as_mut_ptr().cast(), &raw mut len)).unwrap();
    assert_eq!(name[..len as usize], address(&host.path));
    len = 128;
    c!(getsockname(fd, name.as_mut_ptr().cast(), &raw mut len)).unwrap();
    assert_eq!(name[..len as usize], own);

    c!(fcntl(fd, F_SETFL, 0)).unwrap();
    host.expect_inline(&Peer::greet(fd), &mut host.client());
}

fn a_read_waits_only_as_long_as_it_is_told_to(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    assert_eq!(receive_bytes(peer.fd, 1, MSG_DONTWAIT), Err(EAGAIN));
    c!(ioctl(peer.fd, FIONBIO, &1)).unwrap();
    assert_eq!(receive_bytes(peer.fd, 1, 0), Err(EAGAIN));
    c!(ioctl(peer.fd, FIONBIO, &0)).unwrap();
    set_option(peer.fd, SO_RCVTIMEO, [0i64, 1000]);
    assert_eq!(receive_bytes(peer.fd, 1, 0), Err(EAGAIN));
    set_option(peer.fd, SO_RCVTIMEO, [0i64, 0]);

    client.send(note(&peer.name, "same"));
    let len = peer.receive().len();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| receive_bytes(peer.fd, 2 * len, MSG_WAITALL));
        for _ in 0..2 {
            await_sleepers();
            client.send(note(&peer.name, "same"));
        }
        assert_eq!(text(&reader.join().unwrap().unwrap()[len..]), "same");
    });
}

fn waiting_bytes_are_counted_without_tokens(host: &Host) {
    let (peer, mut client) = (host.peer(), host.client());
    let waiting = || {
        let mut count: c_int = -1;
        c!(ioctl(peer.fd, FIONREAD, &raw mut count)).unwrap();
        usize::try_from(count).unwrap()
    };
    let message = note(&peer.name, "counted").attach(pipe_with(""));
    client.send(message.clone());
    let len = peer.receive().len();
    assert_eq!(waiting(), 0);
    client.send(message.clone());
    client.send(message);
    eventually("both messages are counted", || waiting() >= 2 * len);
    assert_eq!(receive_bytes(peer.fd, 1, MSG_PEEK), Ok(b"l".into()));
    assert_eq!(waiting(), 2 * len);
}

fn shutting_down_stops_writes_and_ends_reads(host: &Host) {
    static SIGPIPES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        SIGPIPES.fetch_add(1, Ordering::Relaxed);
    }
    handle(SIGPIPE, 0, count);
    let (peer, mut client) = (host.peer(), host.client());
    host.expect_inline(&peer, &mut client);
    client.send(note(&peer.name, "unread"));
    await_input(peer.fd);
    c!(shutdown(peer.fd, SHUT_WR)).unwrap();
    let bytes = note(&client.name(), "too late").encode();
    assert_eq!([MSG_NOSIGNAL, 0].map(|flags| send_bytes(peer.fd, &bytes, flags)), [Err(EPIPE); 2]);
    assert_eq!(SIGPIPES.load(Ordering::Relaxed), 1);
    host.await_gone(&peer);
    assert_eq!(text(&peer.receive()), "unread");
    assert_eq!(receive_bytes(peer.fd, 1, 0), Ok(vec![]));
    assert!(client.drain().is_empty());

    let peer = host.peer();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| receive_bytes(peer.fd, 1, 0));
        await_sleepers();
        c!(shutdown(peer.fd, SHUT_RD)).unwrap();
        assert_eq!(reader.join().unwrap(), Ok(vec![]));
    });
}

fn success_leaves_errno_alone(host: &Host) {
    set_errno(EDOM);
    let peer = host.peer();
    peer.send(&note(&peer.name, "declined").encode());
    peer.receive();
    c!(close(number(c!(dup(peer.fd))))).unwrap();
    c!(close(peer.fd)).unwrap();
    assert_eq!(errno(), EDOM);
}
