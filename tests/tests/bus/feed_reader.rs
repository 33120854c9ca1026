//! A raw subscriber of a feed. It reads datagrams as docs/feeds.md describes them, and shares no code with the bus.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use busway_tests::*;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{RecvFlags, recv};

#[derive(Debug)]
pub enum Datagram {
    Signal(u64, Message),
    Lost(u64),
    End(u64),
}

pub struct Feed {
    pub number: u64,
    pub socket: Arc<OwnedFd>,
}

pub fn method(member: &str) -> Message {
    Message::driver(member).interface("org.busway.Feeds1")
}

pub fn texts(rules: &[&str]) -> Value {
    Value::array("s", rules.iter().copied().map(Value::from))
}

/// The feeds' part of `GetStatus`.
pub fn totals(bus: &Bus) -> BTreeMap<String, u64> {
    let status = bus.ask(Message::driver("GetStatus").interface("org.busway.Bus1")).value();
    status.get("Feeds").unwrap().entries().map(|(key, count)| (key.into(), count.number())).collect()
}

/// What these totals gain during an exchange.
pub fn gains<const N: usize>(bus: &Bus, keys: [&str; N], exchange: impl FnOnce()) -> [u64; N] {
    let before = totals(bus);
    exchange();
    let after = totals(bus);
    keys.map(|key| after[key] - before[key])
}

impl Feed {
    #[track_caller]
    pub fn open(client: &mut Client, rules: &[&str]) -> Self {
        let reply = client.call(method("Open").arg(texts(rules)));
        let ([Value::Struct(fields)], [socket]) = (&reply.args[..], &reply.fds[..]) else {
            panic!("{reply:?}")
        };
        Self { number: fields[0].number(), socket: socket.clone() }
    }

    /// Returns the error's name, or "".
    pub fn set_rules(&self, client: &mut Client, rules: &[&str]) -> String {
        client.call(method("SetRules").arg(Value::U64(self.number)).arg(texts(rules))).error_name().into()
    }

    /// Returns the error's name, or "".
    pub fn close(&self, client: &mut Client) -> String {
        client.call(method("Close").arg(Value::U64(self.number))).error_name().into()
    }

    /// The next datagram, if there is one now.
    #[track_caller]
    pub fn try_read(&self) -> Option<Datagram> {
        let mut bytes = vec![0; 65_536];
        let (len, whole) = match recv(&self.socket, &mut bytes[..], RecvFlags::DONTWAIT | RecvFlags::TRUNC) {
            Ok((0, _)) | Err(rustix::io::Errno::AGAIN) => return None,
            received => received.unwrap(),
        };
        let number = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap());
        assert_eq!((whole, number(0) as usize, number(4), number(8)), (len, len, 1, 1));
        let value = u64::from_le_bytes(bytes[16..24].try_into().unwrap());
        Some(match (number(12), &bytes[24..len]) {
            (1, message) => {
                assert_eq!(Message::length(message), Some(message.len()));
                Datagram::Signal(value, Message::decode(message))
            }
            (2, []) => Datagram::Lost(value),
            (3, []) => Datagram::End(value),
            other => panic!("not a datagram of version 1: {other:?}"),
        })
    }

    #[track_caller]
    pub fn read(&self) -> Datagram {
        let mut sockets = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut sockets, Some(&deadline().try_into().unwrap())).unwrap();
        self.try_read().expect("a datagram")
    }

    #[track_caller]
    pub fn signal(&self) -> Message {
        match self.read() {
            Datagram::Signal(_, signal) => signal,
            other => panic!("expected a signal: {other:?}"),
        }
    }

    /// All that it has once the bus has dealt with what `sender` has sent: each signal's member, `lost N` or `end N`.
    #[track_caller]
    pub fn after(&self, sender: &mut Client) -> Vec<String> {
        sender.sync();
        let describe = |datagram| match datagram {
            Datagram::Signal(_, signal) => Message::member(&signal).into(),
            Datagram::Lost(count) => format!("lost {count}"),
            Datagram::End(lost) => format!("end {lost}"),
        };
        std::iter::from_fn(|| self.try_read()).map(describe).collect()
    }
}
