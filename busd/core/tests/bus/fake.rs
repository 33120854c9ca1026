//! A host that keeps what it is told, and checks on the way that the bus keeps its side of the contract.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::time::Duration;

use busway_core::{
    Backlog, Bus, Cause, Change, Credentials, Denial, Descriptor, Host, Launch, Limits, Outgoing, PeerId,
    Service, Settings, Shortage, Status, Token, Violation,
};
use busway_shared::index::{Bucket, Shape};
use busway_shared::lane::maps::Decision;
use busway_shared::validate::Validator;

use crate::codec::{Arg, Draft, Received, s};
use crate::policy::open;

pub const SEED: u64 = 0x5eed;
pub const BUS_UID: u32 = 1000;
pub const NOTHING: [&str; 0] = [];

#[derive(Default)]
pub struct Fake {
    /// Connected peers have one.
    pub inboxes: HashMap<PeerId, Vec<Outgoing>>,
    pub backlogs: HashMap<PeerId, Backlog>,
    /// The peers in whose queues no sender's quota has room.
    pub exhausted: HashSet<PeerId>,
    pub status: Status,
    pub inline_calls: HashSet<(PeerId, PeerId, u32)>,
    pub refusals: Vec<(PeerId, Option<PeerId>)>,
    pub named: HashMap<PeerId, String>,
    pub owners: HashMap<String, PeerId>,
    pub pools: HashMap<String, Vec<PeerId>>,
    pub owed: HashMap<PeerId, usize>,
    pub buckets: HashMap<Bucket, Vec<(PeerId, Vec<u8>)>>,
    pub shapes: Vec<Shape>,
    pub pending: HashMap<PeerId, (usize, u32)>,
    pub changes: usize,
    pub atoms: Vec<(u8, String)>,
    /// How often atoms were published.
    pub epochs: usize,
    pub classes: HashMap<PeerId, u32>,
    pub permits: HashSet<Decision>,
    /// For the latest change of owner, the classes at that moment.
    pub classes_at_transfer: HashMap<PeerId, u32>,
    /// Each count, and for a newcomer how many messages it had been sent by then.
    pub watchers: Vec<(usize, Option<usize>)>,
    pub calls: (usize, bool),
    /// Who, and the ground.
    pub denials: Vec<(PeerId, String)>,
    pub retired: Vec<PeerId>,
    pub has_pidfds: bool,
    pub timers: BTreeMap<Token, Duration>,
    pub loads: usize,
    /// The name and the environment of each launch that has not ended.
    pub launches: BTreeMap<Token, (String, BTreeMap<String, String>)>,
    pub kills: usize,
    pub now: Duration,
    /// What the kernel has counted, by the rule's number.
    pub hits: HashMap<usize, u64>,
    pub rescan: Option<BTreeMap<String, Service>>,
}

impl Host for Fake {
    fn send(&mut self, to: PeerId, message: &Outgoing) {
        let whole = [&message.header[..], &message.body].concat();
        let mut validator = Validator::new(SEED);
        let summary = validator.check(&whole).expect("the bus sends only valid messages");
        assert_eq!((summary.body_start, summary.has_unknown_fields), (message.header.len(), false));
        assert_eq!(summary.unix_fds as usize, message.descriptors.as_deref().map_or(0, <[_]>::len));
        self.inboxes.get_mut(&to).expect("the bus sends only to connected peers").push(message.clone());
    }

    fn backlog(&self, peer: PeerId) -> Backlog {
        self.backlogs.get(&peer).copied().unwrap_or_default()
    }

    fn check_quota(&self, to: PeerId, _: Cause, _: Backlog) -> Result<(), Shortage> {
        if self.exhausted.contains(&to) { Err(Shortage::Queue("max_outgoing_bytes", 1)) } else { Ok(()) }
    }

    fn publish(&mut self, change: Change<'_>) {
        self.changes += 1;
        match change {
            Change::Named { peer, name } => assert!(self.named.insert(peer, name.into()).is_none()),
            Change::Owner { name, owner: Some(peer) } => {
                assert!(self.named.contains_key(&peer) && self.classes.contains_key(&peer));
                self.classes_at_transfer.clone_from(&self.classes);
                assert_ne!(self.owners.insert(name.into(), peer), Some(peer));
            }
            Change::Owner { name, owner: None } => assert!(self.owners.remove(name).is_some()),
            Change::Pool { name, members: [] } => {
                assert!(self.pools.remove(name).is_some());
                self.owners.remove(name);
            }
            Change::Pool { name, members } => {
                assert!(members.iter().all(|member| self.owed.contains_key(member)));
                self.pools.insert(name.into(), members.to_vec());
            }
            Change::Owed { callee, count } => drop(self.owed.insert(callee, count)),
            Change::RuleGone(number) => drop(self.hits.remove(&number)),
            Change::Rule { bucket, position, rule, .. } => {
                let rules = self.buckets.entry(bucket).or_default();
                match rule.map(|(peer, conditions)| (peer, conditions.to_vec())) {
                    Some(rule) if position as usize == rules.len() => rules.push(rule),
                    Some(rule) => rules[position as usize] = rule,
                    None => assert!(rules.pop().is_some() && rules.len() == position as usize),
                }
                if rules.is_empty() {
                    self.buckets.remove(&bucket);
                }
            }
            Change::Shapes(shapes) => self.shapes = shapes.to_vec(),
            Change::Pending { caller, count: 0, highest_serial } => {
                assert!(self.pending.remove(&caller).is_some() && highest_serial == 0);
            }
            Change::Pending { caller, count, highest_serial } => {
                self.pending.insert(caller, (count, highest_serial));
            }
            Change::Atoms(atoms) => {
                self.atoms = atoms.iter().map(|&(code, text)| (code, text.into())).collect();
                self.epochs += 1;
                self.classes.clear();
                self.permits.clear();
            }
            Change::Class { peer, class } => {
                assert!(self.named.contains_key(&peer) && self.inboxes.contains_key(&peer));
                assert_ne!(self.classes.insert(peer, class), Some(class));
            }
            Change::Permit { from, to, decision } => {
                let classes = [decision.sender_class, decision.recipient_class];
                assert!(classes == [self.classes[&from], self.classes[&to]] && classes != [0, 0]);
                self.permits.insert(decision);
            }
            Change::Watchers { count, newcomer } => {
                self.watchers.push((count, newcomer.map(|peer| self.inboxes[&peer].len())));
            }
            Change::Calls { max_replies, timed } => self.calls = (max_replies, timed),
        }
    }

    fn status(&self) -> Status {
        self.status.clone()
    }

    fn inline_calls(&self, caller: PeerId) -> usize {
        self.inline_calls.iter().filter(|call| call.0 == caller).count()
    }

    fn has_inline_call(&self, caller: PeerId, callee: PeerId, serial: u32) -> bool {
        self.inline_calls.contains(&(caller, callee, serial))
    }

    fn take_inline_call(&mut self, caller: PeerId, callee: PeerId, serial: u32) -> bool {
        self.inline_calls.remove(&(caller, callee, serial))
    }

    fn refused(&mut self, from: PeerId, to: Option<PeerId>, _: &dyn Display) {
        self.refusals.push((from, to));
    }

    fn denied(&mut self, denial: Denial<'_>) {
        self.denials.push((denial.peer, denial.ground.to_string()));
    }

    fn note(&mut self, _: Option<PeerId>, _: &dyn Display) {}

    fn feed(&mut self, _: busway_core::FeedOrder<'_>) {}

    fn tap(&mut self, _: busway_core::TapOrder<'_>) {}

    fn workload(&self, member: PeerId) -> busway_core::Workload {
        let pending = self.inline_calls.iter().filter(|call| call.1 == member).count() as u64;
        busway_core::Workload { pending, ..Default::default() }
    }

    fn retire(&mut self, peer: PeerId) {
        self.retired.push(peer);
    }

    fn process_descriptor(&mut self, _: Option<PeerId>) -> Option<OwnedFd> {
        self.has_pidfds.then(|| std::io::pipe().unwrap().0.into())
    }

    fn set_timer(&mut self, token: Token, after: Duration) {
        assert!(self.timers.insert(token, after).is_none());
    }

    fn cancel_timer(&mut self, token: Token) {
        assert!(self.timers.remove(&token).is_some());
    }

    fn load_configuration(&mut self) {
        self.loads += 1;
    }

    fn reexecute(&mut self) {}

    fn start_service(&mut self, launch: Launch<'_>) {
        assert!(
            self.launches.insert(launch.token, (launch.name.into(), launch.environment.clone())).is_none()
        );
    }

    fn end_launch(&mut self, token: Token, timed_out: bool) {
        assert!(self.launches.remove(&token).is_some());
        self.kills += usize::from(timed_out);
    }

    fn rescan_services(&mut self) -> Option<BTreeMap<String, Service>> {
        self.rescan.take()
    }
}

pub fn user(uid: u32) -> Credentials {
    Credentials { uid: Some(uid), pid: None, groups: None, security_label: None }
}

pub fn descriptors(count: usize) -> VecDeque<Descriptor> {
    let pipe = std::io::pipe().unwrap().0;
    (0..count).map(|_| OwnedFd::from(pipe.try_clone().unwrap()).into()).collect()
}

/// A bus and its host.
pub struct World {
    pub bus: Bus,
    pub host: Fake,
    connections: u64,
}

impl World {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings {
            id: "b05".into(),
            machine_id: Some("3ac".into()),
            credentials: Credentials { pid: Some(77), ..user(BUS_UID) },
            limits: Limits::default(),
            policy: open([]),
            services: BTreeMap::new(),
            systemd_activation: false,
            service_helper: false,
            hash_seed: SEED,
        };
        change(&mut settings);
        let (mut bus, mut host) = (Bus::new(settings), Fake::default());
        bus.start(&mut host);
        Self { bus, host, connections: 0 }
    }

    /// A peer that has not said Hello.
    pub fn connect(&mut self, credentials: Credentials, accepts_descriptors: bool) -> PeerId {
        self.connections += 1;
        let peer = PeerId(self.connections.try_into().unwrap());
        self.host.inboxes.insert(peer, Vec::new());
        self.bus.connect(peer, credentials, accepts_descriptors).unwrap();
        peer
    }

    pub fn join_as(&mut self, credentials: Credentials, accepts_descriptors: bool) -> PeerId {
        let peer = self.connect(credentials, accepts_descriptors);
        assert_eq!(self.ask(peer, Draft::driver("Hello")).len(), 2);
        peer
    }

    /// Peers that have said Hello. A bus's first are `:1.0`, `:1.1` and so on.
    pub fn join<const N: usize>(&mut self) -> [PeerId; N] {
        [(); N].map(|()| self.join_as(user(BUS_UID), true))
    }

    pub fn leave(&mut self, peer: PeerId) {
        self.host.inboxes.remove(&peer);
        self.bus.disconnect(peer, &mut self.host);
    }

    pub fn fill_queue(&mut self, peer: PeerId) {
        self.host.backlogs.insert(peer, Backlog { bytes: usize::MAX, descriptors: 0 });
    }

    pub fn try_send(
        &mut self,
        from: PeerId,
        message: &Draft,
        descriptors: &mut VecDeque<Descriptor>,
    ) -> Result<(), Violation> {
        self.bus.handle_message(from, message.encode(), descriptors, &mut self.host)
    }

    pub fn send(&mut self, from: PeerId, message: Draft) {
        self.try_send(from, &message, &mut VecDeque::new()).unwrap();
    }

    pub fn take(&mut self, peer: PeerId) -> Vec<Outgoing> {
        std::mem::take(self.host.inboxes.get_mut(&peer).unwrap())
    }

    pub fn read(&mut self, peer: PeerId) -> Vec<Received> {
        self.take(peer).iter().map(|it| Received::decode(&[&it.header[..], &it.body].concat())).collect()
    }

    /// The gist of each message that a peer has not yet read.
    pub fn heard(&mut self, peer: PeerId) -> Vec<String> {
        self.read(peer).iter().map(Received::gist).collect()
    }

    /// Sends a message, and gives all that its sender hears.
    pub fn ask(&mut self, from: PeerId, message: Draft) -> Vec<String> {
        self.send(from, message);
        self.heard(from)
    }

    /// Calls a method of the driver that takes one string.
    pub fn ask_about(&mut self, from: PeerId, method: &str, text: &str) -> Vec<String> {
        self.ask(from, Draft::driver(method).args([s(text)]))
    }

    pub fn request(&mut self, from: PeerId, name: &str, flags: u32) -> Vec<String> {
        self.ask(from, Draft::driver("RequestName").args([s(name), Arg::U(flags)]))
    }

    pub fn subscribe(&mut self, from: PeerId, rule: &str) {
        assert_eq!(self.ask_about(from, "AddMatch", rule), ["return()"], "{rule}");
    }
}
