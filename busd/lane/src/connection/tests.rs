//! Reading and writing, with socket pairs in the place of the bus's two sockets.

use std::io::{Read as _, Write as _};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use super::super::samples::Sample;
use super::super::sys::{Address, Errno, Piece, Rights};
use super::super::{Endpoint, Lock, receive, send};
use super::*;

struct Fixture {
    connection: Lock<Connection>,
    lane: UnixStream,
    bus_lane: UnixStream,
    bus_unix: UnixStream,
}

impl Endpoint for Fixture {
    fn with<T>(&self, step: impl FnOnce(&mut Connection, RawFd) -> Result<T>) -> Result<T> {
        step(&mut *self.connection.lock()?, self.lane.as_raw_fd())
    }
}

impl Fixture {
    /// A connection that has said Hello and read its name.
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("bus");
        let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        let unix = Address::new(path.to_str().unwrap().as_bytes(), b"").unwrap().connect().unwrap().unwrap();
        let (lane, bus_lane) = UnixStream::pair().unwrap();
        let connection = Lock::new(Connection::new(unix).unwrap());
        let mut fixture = Self { connection, lane, bus_lane, bus_unix: listener.accept().unwrap().0 };
        send(&fixture, &[Piece::new(b"\0BEGIN\r\n")], &[], 0).unwrap();
        fixture.bus_unix.read_exact(&mut [0; 8]).unwrap();
        fixture.deliver(&Sample::reply(":1.1", false).bytes(), 0);
        fixture.read(100, 0, 0).unwrap();
        fixture
    }

    fn deliver(&self, message: &[u8], fds: usize) {
        if fds > 0 {
            let rights = Rights::new(&vec![self.lane.as_raw_fd(); fds]).unwrap();
            sys::send(self.bus_unix.as_raw_fd(), &[Piece::new(&[DESCRIPTORS])], rights.bytes()).unwrap();
            (&self.bus_lane).write_all(&[DESCRIPTORS]).unwrap();
        }
        (&self.bus_lane).write_all(message).unwrap();
    }

    /// Returns the bytes, the number of descriptors and whether some were lost.
    fn read(&self, len: usize, room: usize, flags: c_int) -> Result<(Vec<u8>, usize, bool)> {
        let (mut buffer, mut rights) = (vec![0; len], Rights::empty());
        let mut ancillary = Ancillary::new(&mut rights.room()[..2 * size_of::<usize>() + 4 * room]);
        let (first, second) = buffer.split_at_mut(if len.is_multiple_of(3) { len / 3 } else { len });
        let count = receive(self, [first, second], &mut ancillary, flags | libc::MSG_DONTWAIT)?;
        let truncated = ancillary.truncated();
        Ok((buffer[..count].to_vec(), rights.take().count(), truncated))
    }
}

#[test]
fn reads_of_any_size_bring_each_messages_descriptors_with_its_first_byte() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let fixture = Fixture::new();
        let (mut stream, mut batches) = (Vec::new(), Vec::new());
        for _ in 0..8 {
            let (message, fds) = (Sample::random(&mut random).bytes(), random.usize(..3));
            fixture.deliver(&message, fds);
            batches.extend((fds > 0).then_some((stream.len(), fds)));
            stream.extend(message);
        }
        let (longest, mut offset) = ([1, 30, 2000][random.usize(..3)], 0);
        while offset < stream.len() {
            assert_eq!(
                fixture.with(|connection, lane| connection.available(lane)),
                Ok(stream.len() - offset)
            );
            let flags = [0, libc::MSG_WAITALL, libc::MSG_PEEK][random.usize(..3)];
            let (bytes, fds, truncated) = fixture.read(random.usize(1..=longest), 2, flags).unwrap();
            let span = offset..offset + bytes.len();
            assert!(!truncated && !bytes.is_empty(), "seed {seed}");
            assert_eq!(bytes, stream[span.clone()], "seed {seed}");
            let due: Vec<_> =
                batches.iter().filter(|(at, _)| span.contains(at)).map(|(_, fds)| *fds).collect();
            assert_eq!(due, Vec::from_iter((fds > 0).then_some(fds)), "seed {seed}");
            offset = if flags == libc::MSG_PEEK { offset } else { span.end };
        }
        assert_eq!(fixture.read(100, 2, 0), Err(Errno::AGAIN));
    }
}

#[test]
fn the_lane_socket_is_readable_exactly_while_a_reader_of_single_messages_has_more_to_read() {
    let mut looked_ahead = 0;
    for seed in 0..60 {
        let (mut random, fixture) = (fastrand::Rng::with_seed(seed), Fixture::new());
        let mut due = std::collections::VecDeque::new();
        for _ in 0..40 {
            for _ in 0..random.usize(usize::from(due.is_empty())..3) {
                let (message, fds) = (Sample::random(&mut random).bytes(), random.usize(..8) / 6);
                fixture.deliver(&message, fds);
                due.push_back((message, fds));
            }
            let (message, fds) = due.pop_front().unwrap();
            let (start, rest) = message.split_at([16, 23][random.usize(..2)]);
            assert_eq!(fixture.read(start.len(), 1, 0), Ok((start.to_vec(), fds, false)), "seed {seed}");
            if random.usize(..50) == 0 {
                fixture.connection.lock().unwrap().share(|| Some(fixture.lane.as_raw_fd()));
            }
            assert_eq!(fixture.read(rest.len(), 1, 0), Ok((rest.to_vec(), 0, false)), "seed {seed}");

            let left: usize = due.iter().map(|(message, fds)| message.len() + fds).sum();
            let queued = sys::receive(fixture.lane.as_raw_fd(), &mut vec![0; left + 1], libc::MSG_PEEK);
            assert_eq!(queued.is_ok(), left > 0, "seed {seed}");
            looked_ahead += usize::from(queued == Ok(left + 1));
        }
    }
    assert!(looked_ahead > 100, "only {looked_ahead} messages were read without the kernel");
}

#[test]
fn a_token_that_arrives_alone_is_not_the_end_of_the_stream() {
    let (fixture, message) = (Fixture::new(), Sample::call("a.b").bytes());
    fixture.deliver(&[], 1);
    assert_eq!(fixture.read(16, 1, 0), Err(Errno::AGAIN));
    fixture.deliver(&message, 0);
    assert_eq!(fixture.read(16, 1, 0), Ok((message[..16].to_vec(), 1, false)));
}

#[test]
fn descriptors_that_do_not_fit_are_reported_and_do_not_move_to_the_next_message() {
    let (fixture, message) = (Fixture::new(), Sample::call("a.b").bytes());
    fixture.deliver(&message, 3);
    fixture.deliver(&message, 1);
    assert_eq!(fixture.read(1000, 2, 0), Ok((message.clone(), 2, true)));
    assert_eq!(fixture.read(1000, 2, 0), Ok((message, 1, false)));
}

#[test]
fn a_message_that_the_router_did_not_take_reaches_the_unix_socket_unchanged() {
    let (mut fixture, message) = (Fixture::new(), Sample::call("a.b").bytes());
    // A plain socket takes the trailer too, and any count but the message's length is a decline.
    assert_eq!(send(&fixture, &[Piece::new(&message)], &[], 0), Ok(message.len()));
    let mut buffer = [0; 200];
    let count = fixture.bus_lane.read(&mut buffer).unwrap();
    assert!(buffer[..count].ends_with(&busway_shared::wire::trailer(8)));
    let count = fixture.bus_unix.read(&mut buffer).unwrap();
    assert_eq!(buffer[..count], message);
    assert_eq!(fixture.connection.lock().unwrap().turn(), 8 + message.len() as u64);
}

#[test]
fn a_declined_message_is_not_offered_again_after_a_full_unix_socket() {
    let (mut fixture, message) = (Fixture::new(), Sample::call("a.b").bytes());
    let write = |fixture: &Fixture| send(fixture, &[Piece::new(&message)], &[], libc::MSG_DONTWAIT);
    let mut buffer = [0; 200];
    let mut last = Ok(0);
    while last.is_ok() {
        last = write(&fixture);
        assert_ne!(fixture.bus_lane.read(&mut buffer).unwrap(), 0);
    }
    assert_eq!([last, write(&fixture)], [Err(Errno::AGAIN); 2]);
    assert_eq!(sys::receive(fixture.bus_lane.as_raw_fd(), &mut buffer, 0), Err(Errno::AGAIN));
}

#[test]
fn nothing_is_offered_once_the_lane_socket_has_ended() {
    for len in [1, 1000] {
        let mut fixture = Fixture::new();
        fixture.bus_lane.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(fixture.read(len, 0, 0), Ok((vec![], 0, false)));
        let message = Sample::call("a.b").bytes();
        assert_eq!(send(&fixture, &[Piece::new(&message)], &[], 0), Ok(message.len()));
        fixture.bus_lane.set_nonblocking(true).unwrap();
        assert_eq!(fixture.bus_lane.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}
