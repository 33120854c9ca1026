//! A process of the order test: it sends a random mix of messages, and writes down all that it does and sees.
//!
//! It prints its unique name. Its journal has one event a line.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use busway_tests::order::{Event, To};
use busway_tests::*;
use serde::{Deserialize, Serialize};

use crate::descriptors::{contents, file_with};

/// The variable that makes this executable a worker, and holds its [`Plan`].
pub const PLAN: &str = "BUSWAY_TEST_WORKER";

/// Has many listeners.
pub const CROWDED: &str = "Crowded";
/// Has two listeners, which on `mixed` both have a lane.
pub const PAIRED: &str = "Paired";
/// Have one listener each, or two while a visitor is there.
pub const QUIET: [&str; 3] = ["First", "Second", "Third"];

const NAME: &str = "com.example.Contested";
/// The interface on which the test steers its workers, outside their histories.
pub const STEERING: &str = "com.example.Steering";

/// Keeps the journal of a long run short.
const NAP: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub address: String,
    pub on_lane: bool,
    pub seed: u64,
    pub topics: Vec<String>,
    pub journal: PathBuf,
    pub role: Role,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Role {
    /// Makes so many sends for each client that it meets, and answers calls until it is told to exit.
    Resident(usize),
    /// As a resident, but sends all along, in short bursts.
    Restless,
    /// Exits after so many sends, without reading further.
    Visitor(usize),
    /// Prints a line after so many sends, and works on until it is killed.
    Victim(usize),
}

struct Worker {
    client: Client,
    rng: fastrand::Rng,
    journal: BufWriter<File>,
    peers: Vec<String>,
    /// How many clients it has ever heard from.
    met: usize,
    calls: HashSet<u32>,
    open_calls: HashSet<u32>,
    releases: HashSet<u32>,
    wants_name: bool,
    /// The test's call, to be answered once this worker's own calls are.
    stop: Option<Message>,
    stopped: bool,
}

pub fn work(plan: Plan) {
    let mut client = Client::connect(&plan.address, if plan.on_lane { Via::Lane } else { Via::Unix });
    client.add_match("member='NameOwnerChanged',arg2=''");
    for topic in &plan.topics {
        client.add_match(&format!("member='{topic}'"));
    }
    println!("{}", client.name());
    let mut worker = Worker {
        client,
        rng: fastrand::Rng::with_seed(plan.seed),
        journal: BufWriter::new(File::create(&plan.journal).unwrap()),
        peers: Vec::new(),
        met: 0,
        calls: HashSet::new(),
        open_calls: HashSet::new(),
        releases: HashSet::new(),
        wants_name: false,
        stop: None,
        stopped: false,
    };
    worker.send(Message::signal(CROWDED), To::Topic(CROWDED.into()));
    let end = worker.run(plan.role);
    worker.note(end);
    worker.journal.flush().unwrap();
}

impl Worker {
    fn run(&mut self, role: Role) -> Event {
        let mut sends = 0;
        loop {
            if let Some(stop) = self.stop.take_if(|_| self.open_calls.is_empty()) {
                self.client.send(stop.reply());
            }
            let is_idle = self.stopped || matches!(role, Role::Resident(each) if sends >= each * self.met);
            // Waiting for answers makes the pauses in which a declined sender gets back to the kernel.
            if is_idle || self.open_calls.len() > self.rng.usize(..2) || self.client.has_input() {
                let message = self.client.recv();
                match (message.text(field::INTERFACE), message.member()) {
                    (STEERING, "Stop") => (self.stop, self.stopped) = (Some(message), true),
                    (STEERING, _) => return Event::Stayed,
                    _ => self.take(&message),
                }
                continue;
            }
            self.act();
            sends += 1;
            match role {
                Role::Visitor(count) if sends == count => return Event::Left,
                Role::Victim(count) if sends == count => println!("ready to die"),
                Role::Restless if self.rng.u8(..8) == 0 => std::thread::sleep(NAP),
                _ => {}
            }
        }
    }

    fn note(&mut self, event: Event) {
        writeln!(self.journal, "{}", serde_json::to_string(&event).unwrap()).unwrap();
    }

    fn send(&mut self, message: Message, to: To) -> u32 {
        let mut message = self.client.number(message).big_endian(self.rng.u8(..8) == 0);
        let (serial, is_call) = (message.serial, message.kind == kind::CALL);
        if to != To::Driver {
            message = match self.rng.u8(..64) {
                0 => message.arg(Value::pattern(self.rng.usize(33_000..300_000))),
                1 => message.arg(Value::pattern(self.rng.usize(4000..32_000))),
                2 => message.fd(file_with(&format!("{} {serial}", self.client.name()))),
                _ => message.arg(Value::pattern(self.rng.usize(..200))),
            };
        }
        if is_call {
            self.calls.insert(serial);
            self.open_calls.insert(serial);
        }
        self.note(Event::Sent { serial, to, is_call });
        self.journal.flush().unwrap();
        self.client.send(message)
    }

    fn act(&mut self) {
        let peer = self.rng.choice(&self.peers).cloned().unwrap_or_else(|| self.client.name());
        let broadcast = |topic: &str| (Message::signal(topic), To::Topic(topic.into()));
        let (message, to) = match self.rng.u8(..100) {
            0..30 => (Message::call(&peer, "Work"), To::Peer(peer)),
            30..45 => (Message::call(NAME, "Work"), To::Name),
            45..62 => (Message::signal("Aside").to(&peer), To::Peer(peer)),
            62..76 => broadcast(self.rng.choice(QUIET).unwrap()),
            76..79 => broadcast("Unheard"),
            79..89 => broadcast(PAIRED),
            89..97 => broadcast(CROWDED),
            _ => return self.toggle_name(),
        };
        self.send(message, to);
    }

    fn toggle_name(&mut self) {
        self.wants_name = !self.wants_name;
        if self.wants_name {
            self.send(Message::driver("RequestName").arg(NAME).arg(0), To::Driver);
        } else {
            let serial = self.send(Message::driver("ReleaseName").arg(NAME), To::Driver);
            self.releases.insert(serial);
        }
    }

    fn take(&mut self, message: &Message) {
        match (message.sender(), message.member()) {
            (DRIVER, "NameAcquired") => self.note(Event::Acquired),
            (DRIVER, "NameOwnerChanged") => {
                let name = message.args[0].text();
                self.peers.retain(|peer| peer != name);
                self.note(Event::Gone { name: name.into() });
            }
            (DRIVER, _) => {}
            _ => self.take_from_peer(message),
        }
        // The driver also reports signals and replies that found nobody.
        if let Some(serial) = message.answers().filter(|serial| self.calls.contains(serial)) {
            assert!(["", "NoReply", "ServiceUnknown"].contains(&message.error_name()), "{message:?}");
            self.open_calls.remove(&serial);
            self.note(Event::Answered { serial });
            if self.releases.remove(&serial) {
                self.note(Event::Released);
            }
        }
    }

    fn take_from_peer(&mut self, message: &Message) {
        let (sender, serial) = (message.sender().to_owned(), message.serial);
        match &message.args[..] {
            [payload @ Value::Bytes(bytes)] => assert_eq!(*payload, Value::pattern(bytes.len())),
            _ => assert_eq!(contents(message), [format!("{sender} {serial}")]),
        }
        if sender != self.client.name() && !self.peers.contains(&sender) {
            self.peers.push(sender.clone());
            self.met += 1;
        }
        self.note(Event::Received { sender: sender.clone(), serial });
        if message.kind == kind::CALL {
            self.send(message.reply(), To::Peer(sender));
        }
    }
}
