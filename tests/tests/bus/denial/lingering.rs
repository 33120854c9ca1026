//! Whoever closes a socket last waits out its SO_LINGER. However a client leaves that to the bus, the bus goes on.

use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use busway_shared::wire::SUFFIX;
use busway_tests::*;
use rustix::net::sockopt::{set_socket_linger, set_socket_recv_buffer_size, set_socket_send_buffer_size};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, Signal, kill_process};

use super::Bystanders;
use super::descriptors::enclose;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_socket_that_lingers_for_an_hour_holds_up_nobody]);
}

/// A socket whose bytes will never leave, since nobody accepts it.
fn lingering(listener: &TcpListener) -> OwnedFd {
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    set_socket_send_buffer_size(&socket, 4096).unwrap();
    socket.set_nonblocking(true).unwrap();
    while socket.write(&[0; 4096]).is_ok() {}
    set_socket_linger(&socket, Some(Duration::from_secs(3600))).unwrap();
    socket.into()
}

/// Unless a reader asks for urgent bytes, the kernel discards them, and closes their descriptors inside its read.
fn send_urgently(socket: &UnixStream, descriptor: &OwnedFd) {
    let (descriptors, mut space) =
        ([descriptor.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    let sent = sendmsg(socket, &[IoSlice::new(b"x")], &mut control, SendFlags::OOB);
    // The second is the answer of a kernel without CONFIG_AF_UNIX_OOB.
    assert!(matches!(sent, Ok(1) | Err(rustix::io::Errno::OPNOTSUPP)), "{sent:?}");
}

fn a_socket_that_lingers_for_an_hour_holds_up_nobody(target: Target) {
    let bus = Bus::start(target);
    let (mut bystanders, [mut sender, mut invalid]) = (Bystanders::new(&bus), bus.clients());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    set_socket_recv_buffer_size(&listener, 4096).unwrap();
    let laden = || Message::signal("Laden").attach(lingering(&listener));
    let signal = |signal| kill_process(Pid::from_raw(bus.pid().cast_signed()).unwrap(), signal).unwrap();

    // Stopped, it cannot close its copies before the client has closed its own.
    signal(Signal::STOP);
    eventually("the bus stops", || status_of(bus.pid()).contains("State:\tT"));
    sender.send(laden());
    sender.send(Message::signal("Nested").attach(enclose(&laden())));
    // The first read ends behind the first descriptor, so the second is still in the socket when that is closed.
    invalid.send(laden().without(field::MEMBER));
    invalid.send(laden());
    let greet = |suffix: &&str| {
        Link::connect(&format!("unix:path={}/bus{suffix}", bus.dir().display()), Via::Unix)
            .write(b"x", &laden().fds)
            .unwrap();
    };
    ["", SUFFIX][..1 + usize::from(target.is_accelerated())].iter().for_each(greet);
    let urgent = UnixStream::connect(bus.dir().join("bus")).unwrap();
    send_urgently(&urgent, &lingering(&listener));
    signal(Signal::CONT);

    sender.sync();
    bus.await_gone(&invalid.name());
    Client::connect(bus.address(), Via::Unix).round_trip(&mut bystanders.callee);
    bystanders.assert_served();
    let is_closing = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("syscall"))
            .is_ok_and(|call| call.starts_with(&format!("{} ", libc::SYS_close)))
    };
    eventually("no thread of the bus lingers", || {
        !std::fs::read_dir(format!("/proc/{}/task", bus.pid())).unwrap().flatten().any(is_closing)
    });
}
