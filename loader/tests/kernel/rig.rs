//! Three peers on lanes, with the test in the daemon's place. The programs are loaded once, and the tests take
//! turns with them.

use crate::samples::message::{Message, Value};
use busway_loader::{Cause, Handles, Kernel, Network, Pair, Programs};
use busway_shared::frame::{field, kind};
use busway_shared::index::{self, Bucket, Shape};
use busway_shared::lane::maps::{Atom, Decision, Identity, Name, Rule, RuleKey};
use busway_shared::lane::{Atomic, Cell, Decline, LaneId};
use busway_shared::rule::Condition;
use busway_shared::wire;
use rustix::net::{RecvFlags, SendFlags};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub const A: LaneId = LaneId(0);
pub const B: LaneId = LaneId(1);
pub const C: LaneId = LaneId(2);
pub const PEERS: [LaneId; 3] = [A, B, C];

pub const WINDOW: u16 = 64;
pub const NONCE: u64 = 0x0123_4567_89ab_cdef;
pub const SEED: u64 = 0x5eed;

static LOADED: LazyLock<Result<Mutex<(Programs, Handles)>, Cause>> = LazyLock::new(|| {
    Cause::rule_out()?;
    Programs::load(&Network::enter()?).map(Mutex::new)
});

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value == "1")
}

pub fn sample_count(full: usize) -> usize {
    if is_set("BUSWAY_TEST_LIGHT") { full / 10 } else { full }
}

/// Writes past the harness, which shows nothing of a test that passes.
pub fn skip(why: impl std::fmt::Display) {
    let line = format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Unique names of one, two and three words.
pub fn name(lane: LaneId) -> &'static str {
    [":1.12345678", ":1.1", ":1.18446744073709551615"][lane.0 as usize]
}

pub fn peer_number(lane: LaneId) -> u64 {
    u64::from(lane.0) + 1
}

pub fn broadcast(from: LaneId) -> Message {
    Message::signal().with_text(field::SENDER, name(from))
}

pub fn signal(from: LaneId, to: LaneId) -> Message {
    broadcast(from).with_text(field::DESTINATION, name(to))
}

pub fn call(from: LaneId, to: LaneId, serial: u32) -> Message {
    Message { kind: kind::CALL, serial, ..signal(from, to) }
}

pub fn reply(from: LaneId, to: LaneId, serial: u32) -> Message {
    Message { kind: kind::RETURN, ..signal(from, to) }
        .with(field::REPLY_SERIAL, Value::Fixed(b'u', serial.into()))
}

pub fn with_trailer(message: &[u8]) -> Vec<u8> {
    [message, &wire::trailer(0)].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered(LaneId),
    /// To each of [`PEERS`], or not.
    Multicast([bool; 3]),
    Dropped,
    Declined(Decline),
}

pub struct Rig {
    pub kernel: Kernel,
    /// Each lane's sockets and epoch.
    pairs: [(Pair, u64); 3],
    rules: Vec<RuleKey>,
    shapes: Vec<Shape>,
    atoms: Vec<u64>,
    decisions: Vec<Decision>,
    _turn: MutexGuard<'static, (Programs, Handles)>,
}

impl Rig {
    /// `None` if the test is skipped.
    pub fn new() -> Option<Self> {
        let turn = match &*LOADED {
            Ok(loaded) => loaded.lock().unwrap_or_else(PoisonError::into_inner),
            // These two are what a fault in the programs looks like.
            Err(cause @ (Cause::Refused(_) | Cause::SelfTest(_))) => panic!("{cause}"),
            Err(cause) => {
                assert!(!is_set("BUSWAY_REQUIRE_LANE"), "{cause}");
                skip(cause);
                return None;
            }
        };
        let network = Network::enter().unwrap();
        let handles = turn.1.0.iter().map(|handle| handle.try_clone().unwrap()).collect();
        let mut kernel = Kernel::open(Handles(handles)).unwrap();
        kernel.control().seed.store(SEED);
        kernel.control().max_message.store(u64::MAX);
        kernel.silence_doorbell();
        let pairs = PEERS.map(|lane| {
            let (pair, cell) = (network.pair().unwrap(), kernel.cell(lane));
            let epoch = cell.admit(WINDOW);
            cell.set_name(name(lane));
            cell.set_class(Decision::UNRESTRICTED);
            cell.set_turn(0);
            cell.release();
            let identity = Identity { peer: peer_number(lane), epoch, nonce: NONCE, lane, reserved: 0 };
            kernel.attach(pair.near.as_fd(), identity).unwrap();
            kernel
                .insert_name(index::hash(SEED, name(lane).as_bytes()), Name::new(lane, name(lane)))
                .unwrap();
            (pair, epoch)
        });
        Some(Self {
            kernel,
            pairs,
            rules: vec![],
            shapes: vec![],
            atoms: vec![],
            decisions: vec![],
            _turn: turn,
        })
    }

    pub fn cell(&self, lane: LaneId) -> &Cell {
        self.kernel.cell(lane)
    }

    pub fn epoch(&self, lane: LaneId) -> u64 {
        self.pairs[lane.0 as usize].1
    }

    pub fn socket(&self, lane: LaneId) -> BorrowedFd<'_> {
        self.pairs[lane.0 as usize].0.near.as_fd()
    }

    pub fn write(&self, from: LaneId, bytes: &[u8]) -> rustix::io::Result<usize> {
        rustix::net::send(self.socket(from), bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
    }

    /// All that is in a socket.
    pub fn read(&self, lane: LaneId) -> Vec<u8> {
        let mut all = Vec::new();
        loop {
            all.reserve(4096);
            match rustix::net::recv(
                self.socket(lane),
                rustix::buffer::spare_capacity(&mut all),
                RecvFlags::DONTWAIT,
            ) {
                Ok((1.., _)) => {}
                end => break assert_eq!(end, Err(rustix::io::Errno::AGAIN)),
            }
        }
        all
    }

    pub fn offer(&self, from: LaneId, message: &Message) -> Fate {
        self.offer_bytes(from, &message.bytes())
    }

    pub fn offer_bytes(&self, from: LaneId, message: &[u8]) -> Fate {
        self.observe(from, message, || self.write(from, &with_trailer(message)))
    }

    /// What `write` does with a message. Its result, the counters, the cells and all sockets must agree on that.
    pub fn observe(
        &self,
        from: LaneId,
        message: &[u8],
        write: impl FnOnce() -> rustix::io::Result<usize>,
    ) -> Fate {
        let shown = message[..message.len().min(2000)].escape_ascii();
        self.kernel.control().forget_declines();
        let carried = self.cell(from).carried.load();
        let written = write();
        let carried = self.cell(from).carried.load() - carried;
        let reasons = Decline::ALL.map(|(reason, _)| reason).into_iter();
        let reasons: Vec<_> = reasons.filter(|&reason| self.kernel.control().declines(reason) != 0).collect();

        let mut recipients = Vec::new();
        for lane in PEERS {
            let received = self.read(lane);
            assert!(received.is_empty() || received == message, "{lane:?} got other bytes than {shown}");
            recipients.extend((!received.is_empty()).then_some(lane));
        }
        let idle = PEERS.map(|lane| self.cell(lane).is_idle());
        match (written == Ok(message.len()), carried, &reasons[..], &recipients[..], idle == [true; 3]) {
            (true, 1, [], &[lane], true) => Fate::Delivered(lane),
            (true, 1, [], [], true) => Fate::Dropped,
            (true, 1, [], several, true) => Fate::Multicast(PEERS.map(|lane| several.contains(&lane))),
            (false, 0, &[reason], [], true) => Fate::Declined(reason),
            _ => panic!(
                "{written:?}, {carried} carried, {reasons:?}, to {recipients:?}, idle {idle:?}: {shown}"
            ),
        }
    }

    pub fn subscribe(&mut self, subscriber: LaneId, sender: Option<LaneId>, conditions: &[Condition<'_>]) {
        let (shape, hash) = Shape::of(SEED, sender.is_some(), conditions.iter().copied());
        let bucket = Bucket { hash, sender: sender.map_or(0, peer_number) };
        let key =
            RuleKey { bucket, position: self.rules.iter().filter(|key| key.bucket == bucket).count() as u64 };
        self.kernel
            .insert_rule(key, Rule::new(subscriber, &crate::samples::rules::encode(conditions)))
            .unwrap();
        self.rules.push(key);
        if !self.shapes.contains(&shape) {
            self.shapes.push(shape);
        }
        let control = self.kernel.control();
        control.shapes.iter().zip(&self.shapes).for_each(|(word, shape)| word.store(shape.to_bits()));
        control.shape_count.store(self.shapes.len() as u64);
    }

    pub fn forget_rules(&mut self) {
        self.rules.drain(..).for_each(|key| self.kernel.remove_rule(key));
        self.shapes.clear();
        self.kernel.control().shape_count.store(0);
    }

    /// Files an atom under the hash of a header field's text.
    pub fn mention(&mut self, code: u8, text: &str, atom: Atom) {
        let key = Atom::key(code, index::hash(SEED, text.as_bytes()));
        self.kernel.insert_atom(key, atom).unwrap();
        self.atoms.push(key);
        let fields = &self.kernel.control().mentioned_fields;
        fields.store(fields.load() | 1 << code);
    }

    pub fn permit(&mut self, decision: Decision) {
        self.kernel.insert_decision(decision).unwrap();
        self.decisions.push(decision);
    }

    pub fn forget_calls(&self) {
        for caller in PEERS.map(|lane| self.cell(lane)) {
            caller
                .pending()
                .for_each(|(serial, callee)| _ = caller.take(serial, (callee, self.cell(callee))));
        }
    }
}

/// Leaves the maps fit for the next test, also after a failure.
impl Drop for Rig {
    fn drop(&mut self) {
        for lane in PEERS {
            self.kernel.detach(lane);
            if let Some(flight) = self.cell(lane).flight() {
                flight.abort((lane, self.cell(lane)), self.cell(flight.recipient()));
            }
        }
        self.forget_rules();
        self.forget_calls();
        self.atoms.drain(..).for_each(|key| self.kernel.remove_atom(key));
        self.decisions.drain(..).for_each(|decision| self.kernel.remove_decision(decision));
        let control = self.kernel.control();
        for word in [&control.mentioned_fields, &control.watchers, &control.peer_interface] {
            word.store(0);
        }
    }
}

/// The multicasts of a sender that never sleeps may count as a flood.
pub fn pause() {
    std::thread::sleep(std::time::Duration::from_millis(1));
}
