//! A bus on one host, and clients on another.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};

use busway_tests::*;
use rustix::net::SendFlags;

pub const ANONYMOUS: &str = "<auth>ANONYMOUS</auth><allow_anonymous/>";

/// Nothing else listens on the bus's host.
const PORT: u16 = 7272;

/// The most that a socket's receive buffer may grow to on the bus's host.
pub const RECEIVE_BUFFER: usize = 256 << 10;

pub type Totals = BTreeMap<String, u64>;

pub struct Rig {
    pub bus: Bus,
    pub net: Net,
}

/// A client on the other host.
pub struct Remote {
    client: Client,
    pub socket: TcpStream,
}

impl Rig {
    pub fn start(target: Target) -> Self {
        let (net, mut setup) = (Net::linked(), Setup::new(target).with(ANONYMOUS));
        let [v4, v6] = Net::SERVER;
        setup.listen.push(format!("tcp:host={v4},port={PORT}"));
        setup.listen.push(format!("tcp:host={},port={PORT}", v6.to_string().replace(':', "%3a")));
        let sizes = format!("4096 131072 {RECEIVE_BUFFER}");
        if let Err(error) = net.server.enter(|| std::fs::write("/proc/sys/net/ipv4/tcp_rmem", sizes)) {
            skip(format!("cannot set tcp_rmem in a private network: {error}"));
        }
        let mut command = setup.command();
        let rig = Self { bus: net.server.enter(|| Bus::spawn(setup, &mut command)), net };
        assert_eq!(rig.totals().is_some(), target.is_accelerated(), "{}", rig.bus.log());
        rig
    }

    /// Waits until a test's clients have left, and undoes its configuration.
    pub fn reset(&self) {
        self.bus.reconfigure("");
        eventually("the clients have left", || self.bus.status().peers == 1);
        assert_eq!(self.totals().map_or(0, |totals| totals["peers"]), 0, "a mailbox was not given back");
    }

    pub fn address() -> String {
        format!("tcp:host={},port={PORT}", Net::SERVER[0])
    }

    /// A connection that has sent nothing. `family` is 0 for IPv4, and 1 for IPv6.
    pub fn dial(&self, family: usize) -> Remote {
        let place = SocketAddr::new(Net::SERVER[family], PORT);
        let socket = self.net.client.enter(|| TcpStream::connect(place)).unwrap();
        socket.set_nodelay(true).unwrap();
        Remote { client: Client::new(Link::tcp(socket.try_clone().unwrap())), socket }
    }

    /// A client that has said Hello, and that the daemon has finished with.
    pub fn remote(&self) -> Remote {
        self.greet(self.dial(0))
    }

    pub fn greet(&self, mut remote: Remote) -> Remote {
        remote.put(&handshake());
        assert!(remote.link().line().unwrap().starts_with("OK "));
        remote.hello();
        remote.sync();
        self.settle();
        remote
    }

    /// Lets the bus deal with what has reached it.
    pub fn settle(&self) {
        self.bus.ask(Message::driver("GetId"));
    }

    /// The framer's, if the bus has one.
    pub fn totals(&self) -> Option<Totals> {
        let is_busd = self.bus.target() != Target::Reference;
        is_busd.then(|| totals(&self.bus.ask(get_status()).value()))?
    }

    /// Runs an exchange, and shows that these totals gain exactly so much, where there is a framer.
    #[track_caller]
    pub fn expect<T>(&self, gains: &[(&str, u64)], exchange: impl FnOnce() -> T) -> T {
        let (before, outcome) = (self.totals(), exchange());
        if let Some(before) = before {
            let mut gained = Vec::new();
            // Nothing answers a signal that is dropped.
            eventually(&format!("the totals gain {gains:?} over {before:?}"), || {
                let after = self.totals().unwrap();
                gained = gains.iter().map(|&(name, _)| (name, after[name] - before[name])).collect();
                gained.iter().zip(gains).all(|(gained, wanted)| gained.1 >= wanted.1)
            });
            assert_eq!(gained, gains);
        }
        outcome
    }

    /// Shows, from the scheduler's own count, that a bus with a framer is woken about `times` by an exchange.
    #[track_caller]
    pub fn expect_wakeups(&self, times: u64, exchange: impl FnOnce()) {
        let sleeps = || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.bus.pid())).unwrap();
            let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u64>().unwrap()
        };
        let before = sleeps();
        exchange();
        let woken = sleeps() - before;
        // It sleeps for locks and pages too. Without a framer, each of the exchanges would wake it 50 times.
        assert!(!self.bus.target().is_accelerated() || woken <= times + 20, "it was woken {woken} times");
    }
}

impl Remote {
    /// Sends bytes that share no segment with later ones.
    pub fn put(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            bytes = &bytes
                [rustix::net::send(&self.socket, bytes, SendFlags::EOR | SendFlags::NOSIGNAL).unwrap()..];
        }
    }

    /// Numbers messages, and joins them.
    pub fn encode(&mut self, messages: impl IntoIterator<Item = Message>) -> Vec<u8> {
        messages.into_iter().flat_map(|message| self.number(message).encode()).collect()
    }

    pub fn into_client(self) -> Client {
        self.client
    }
}

impl Deref for Remote {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Remote {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

/// All that a client says before its first message.
pub fn handshake() -> Vec<u8> {
    format!("\0AUTH ANONYMOUS {}\r\nBEGIN\r\n", hex("a trace")).into()
}

pub fn get_status() -> Message {
    Message::driver("GetStatus").interface("org.busway.Bus1")
}

pub fn totals(status: &Value) -> Option<Totals> {
    Some(status.get("Framer")?.entries().map(|(name, count)| (name.into(), count.number())).collect())
}

/// A signal that [`subscriber`] has a rule for.
pub fn wanted(number: u32) -> Message {
    Message::signal("Wanted").arg(number)
}

pub fn unwanted() -> Message {
    Message::signal("Unwanted").arg("text")
}

pub fn subscriber(rig: &Rig) -> Client {
    // A lane's window would hold an unknown amount.
    let mut subscriber = rig.bus.client_via(Via::Unix);
    subscriber.add_match("member='Wanted'");
    subscriber
}

#[track_caller]
pub fn assert_receives(client: &mut Client, expected: &Message) {
    let message = client.recv();
    assert_eq!(message.member(), expected.member());
    assert_eq!(message.args.first(), expected.args.first());
    assert!(message.args == expected.args, "the body is damaged");
}
