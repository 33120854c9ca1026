//! What a scenario knows of its bus. The harness's clients bypass libc, so the library plays no part in them.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;

use busway_tests::{Client, Message, Value, Via, address_value, eventually};

use crate::peer::Peer;
use crate::sys::{SOCK_CLOEXEC, connect_to, is_lane, unix_socket};

/// How often an exchange is tried: the router declines while the daemon finishes earlier work.
const ATTEMPTS: usize = 50;

pub struct Host {
    address: String,
    pub path: PathBuf,
    observer: OnceCell<RefCell<Client>>,
}

impl Host {
    pub fn new() -> Self {
        let address = std::env::var("DBUS_SESSION_BUS_ADDRESS").unwrap();
        Self { path: address_value(&address, "path").unwrap().into(), address, observer: OnceCell::new() }
    }

    /// A client of the harness, on the lane.
    pub fn client(&self) -> Client {
        Client::connect(&self.address, Via::Lane)
    }

    /// A connection through the library, on the lane.
    pub fn peer(&self) -> Peer {
        let fd = unix_socket(SOCK_CLOEXEC);
        assert_eq!(connect_to(fd, &self.path), Ok(0));
        assert!(is_lane(fd), "the library got no lane");
        Peer::greet(fd)
    }

    fn ask(&self, call: Message) -> Value {
        self.observer.get_or_init(|| self.client().into()).borrow_mut().call(call).value()
    }

    pub fn kernel_messages(&self) -> u64 {
        self.ask(Message::driver("GetStatus").interface("org.busway.Bus1"))
            .get("KernelMessages")
            .unwrap()
            .number()
    }

    /// Shows that the kernel carries exactly `count` messages of an exchange.
    #[track_caller]
    pub fn expect_carried(&self, count: u64, mut exchange: impl FnMut()) {
        let mut seen = Vec::new();
        while seen.last() != Some(&count) {
            assert!(seen.len() < ATTEMPTS, "the kernel carried {seen:?} messages, and never {count}");
            let before = self.kernel_messages();
            exchange();
            seen.push(self.kernel_messages() - before);
        }
    }

    /// Shows that a message goes inline in each direction.
    #[track_caller]
    pub fn expect_inline(&self, peer: &Peer, client: &mut Client) {
        self.expect_carried(2, || peer.exchange(client));
    }

    pub fn is_connected(&self, peer: &Peer) -> bool {
        self.ask(Message::driver("NameHasOwner").arg(peer.name.as_str())) == Value::Bool(true)
    }

    #[track_caller]
    pub fn await_gone(&self, peer: &Peer) {
        eventually("the bus sees the connection end", || !self.is_connected(peer));
    }
}
