//! Redirects that fail or stall. No kernel does that on demand, so each test begins a flight in the router's place.
//!
//! With no system call inside the sender's socket, that is a flight which has failed. While a thread waits in
//! `recv` there, it is in doubt.

use std::fs;
use std::thread::JoinHandle;

use busway_shared::lane::LaneId;
use busway_shared::wire::MAX_WRITE;
use busway_tests::*;

use crate::cells::{Cells, children, stall, wake};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::INLINE,
        [
            a_failed_call_reply_and_signal_each_arrive_once_by_the_daemon,
            a_callee_that_leaves_after_a_failed_reply_leaves_one_error,
            a_failed_flight_is_undone_even_if_its_sender_stays_silent,
            a_senders_input_waits_while_its_flight_is_in_doubt,
            the_daemons_message_waits_for_the_flight_to_its_recipient,
            past_the_deadline_only_whole_messages_flow_and_the_sender_loses_the_lane,
            a_call_in_doubt_gets_one_answer_when_its_callee_leaves,
        ]
    );
}

/// How a flight in doubt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Arrives,
    Fails,
}

/// The client whose flight it is, its recipient, and a bystander without a lane.
struct Scene<'a> {
    bus: &'a Bus,
    cells: Cells,
    sender: Client,
    hand: Hand,
    recipient: Client,
    bystander: Client,
    from: LaneId,
    to: LaneId,
    /// How many the bus had before these clients came.
    descriptors: usize,
}

impl<'a> Scene<'a> {
    fn new(bus: &'a Bus) -> Self {
        let (cells, descriptors) = (Cells::of(bus), descriptors_at_rest(bus));
        let ((sender, hand), recipient) = (Hand::connect(bus.address()), bus.client());
        let (from, to, bystander) = (cells.lane(&sender), cells.lane(&recipient), bus.client_via(Via::Unix));
        Self { bus, cells, sender, hand, recipient, bystander, from, to, descriptors }
    }

    fn signal(&self, member: &str) -> Message {
        Message::signal(member).to(&self.recipient.name())
    }

    /// Begins a message's flight, and returns it with its serial.
    fn depart(&mut self, message: Message) -> Message {
        let message = self.sender.number(message);
        let depart = || self.cells.depart((self.from, self.hand.turn()), self.to, &message).is_ok();
        eventually("the router would take the message", depart);
        message
    }

    /// Ends a flight in doubt, and then its system call. The sender gets a signal `Wake` for that.
    fn end(&mut self, stall: JoinHandle<()>, end: End) {
        assert!(!stall.is_finished(), "the sender got {:?}", self.sender.recv());
        if end == End::Arrives {
            self.cells.arrive(self.from);
        }
        wake(stall, &mut self.bystander, &self.sender.name());
    }

    /// Has the recipient call the sender through the router, so that the call takes a reply slot.
    fn inline_call(&mut self) -> Message {
        let mut last = None;
        self.bus.expect_carried(1, || {
            if let Some(earlier) = last.take().as_ref().map(Message::reply) {
                self.sender.send(earlier);
                self.recipient.recv();
            }
            self.recipient.send(Message::call(&self.sender.name(), "Inline"));
            last = Some(self.sender.recv());
        });
        last.unwrap()
    }

    /// Whether the router takes a signal of the sender's.
    fn offer(&mut self) -> bool {
        let signal = self.signal("Offer").with(field::SENDER, &*self.sender.name());
        let taken = self.hand.offer(&self.sender.number(signal).encode());
        assert!(!taken || self.recipient.recv().member() == "Offer");
        taken
    }

    #[track_caller]
    fn assert_lane_works(&mut self) {
        self.bus.expect_carried(1, || _ = self.offer());
    }

    fn lost_the_lane(&self) -> bool {
        self.bus.log().contains(&format!("taking the inline lane from {},", self.sender.name()))
    }

    /// Disconnects everybody. Their descriptors and lanes must all come back.
    fn finish(self) {
        let Self { bus, cells, sender, hand, recipient, bystander, from, to, descriptors } = self;
        drop((sender, hand, recipient, bystander));
        let closed =
            || eventually("the descriptors are closed", || descriptors_of(bus.pid()).len() <= descriptors);
        closed();
        drop(successors(bus, &cells, &[from, to]));
        closed();
        for cell in [from, to].map(|lane| cells.cell(lane)) {
            assert!(cell.is_idle() && !cell.owes_replies() && cell.pending().next().is_none(), "{cell:?}");
        }
    }
}

/// Counts a bus's descriptors once its helper has filled the stock of sockets.
pub fn descriptors_at_rest(bus: &Bus) -> usize {
    let count = || {
        (0..3).for_each(|_| drop(bus.status()));
        descriptors_of(bus.pid()).len()
    };
    let sleeps = |pid| fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("\nState:\tS");
    eventually("the helper rests", || {
        let before = count();
        children(bus).into_iter().all(sleeps) && count() == before
    });
    count()
}

/// Connects clients until these lanes have new tenants, so that all is done about their last ones.
fn successors(bus: &Bus, cells: &Cells, lanes: &[LaneId]) -> Vec<Client> {
    let mut clients = Vec::new();
    eventually("the lanes are given out again", || {
        clients.push(bus.client());
        lanes.iter().all(|&lane| clients.iter().any(|client| cells.lane(client) == lane))
    });
    clients
}

fn serials(messages: &[Message]) -> Vec<u32> {
    messages.iter().map(|message| message.serial).collect()
}

/// The serial that each answer among these messages is for, and its error's name.
fn answers(messages: &[Message]) -> Vec<(u32, &str)> {
    messages.iter().filter_map(|message| Some((message.answers()?, message.error_name()))).collect()
}

fn a_failed_call_reply_and_signal_each_arrive_once_by_the_daemon(target: Target) {
    let bus = Bus::start(target);
    let mut scene = Scene::new(&bus);
    for kind in [kind::CALL, kind::RETURN, kind::SIGNAL] {
        let message = match kind {
            kind::CALL => Message::call(&scene.recipient.name(), "Failed"),
            kind::RETURN => scene.inline_call().reply(),
            _ => scene.signal("Failed"),
        };
        let message = scene.depart(message);
        let serial = scene.sender.send(message);
        let arrived = scene.recipient.received_from(&mut scene.sender);
        assert_eq!(serials(&arrived), [serial], "{arrived:?}");
        if kind != kind::SIGNAL {
            assert!(
                !scene.cells.cell(scene.to).owes_replies() && !scene.cells.cell(scene.from).owes_replies()
            );
        }
        if kind == kind::CALL {
            scene.recipient.send(arrived[0].reply());
            assert_eq!(answers(&scene.sender.received_from(&mut scene.recipient)), [(serial, "")]);
        }
        scene.assert_lane_works();
    }
    assert!(!scene.lost_the_lane());
    let callee = std::mem::replace(&mut scene.recipient, bus.client_via(Via::Unix));
    bus.disconnect(callee);
    assert_eq!(answers(&scene.sender.drain()), [], "the call was answered already");
    scene.finish();
}

fn a_callee_that_leaves_after_a_failed_reply_leaves_one_error(target: Target) {
    let bus = Bus::start(target);
    let mut scene = Scene::new(&bus);
    let call = scene.inline_call();
    scene.depart(call.reply());
    (scene.sender, scene.hand) = Hand::connect(bus.address());
    successors(&bus, &scene.cells, &[scene.from]);
    assert_eq!(answers(&scene.recipient.drain()), [(call.serial, "NoReply")]);
    scene.assert_lane_works();
    scene.finish();
}

fn a_failed_flight_is_undone_even_if_its_sender_stays_silent(target: Target) {
    let bus = Bus::start(target);
    let mut scene = Scene::new(&bus);
    scene.depart(scene.signal("Failed"));
    let serial = scene.bystander.send(scene.signal("Long").arg(Value::pattern(3 * MAX_WRITE)));
    assert_eq!(serials(&scene.recipient.received_from(&mut scene.bystander)), [serial]);
    assert!(!scene.lost_the_lane());
    scene.assert_lane_works();
    scene.finish();
}

fn a_senders_input_waits_while_its_flight_is_in_doubt(target: Target) {
    let bus = Bus::start(target);
    for end in [End::Arrives, End::Fails] {
        let mut scene = Scene::new(&bus);
        let (stall, mut witness) = (stall(&scene.hand), bus.client());
        scene.depart(scene.signal("Slow"));
        let sent = [(); 3].map(|()| scene.sender.send(Message::signal("Next").to(&witness.name())));
        for _ in 0..20 {
            witness.round_trip(&mut scene.bystander);
        }
        assert_eq!(serials(&witness.drain()), [0; 0], "these overtook the flight");
        scene.end(stall, end);
        assert_eq!([(); 3].map(|()| witness.recv().serial), sent, "{end:?}");
        scene.assert_lane_works();
        drop(witness);
        scene.finish();
    }
}

fn the_daemons_message_waits_for_the_flight_to_its_recipient(target: Target) {
    let bus = Bus::start(target);
    let mut scene = Scene::new(&bus);
    let stall = stall(&scene.hand);
    scene.depart(scene.signal("Slow"));
    let serial = scene.bystander.send(scene.signal("Held"));
    (0..20).for_each(|_| scene.bystander.sync());
    // On a slow machine the deadline may pass at any point. The bus logs that before it writes.
    assert!(!scene.recipient.has_input() || scene.lost_the_lane(), "the message overtook the flight");
    assert!(
        scene.cells.arrive(scene.from),
        "the recipient is not held, so the router would not wake the bus"
    );
    assert_eq!(scene.recipient.recv().serial, serial);
    assert!(!stall.is_finished(), "the end of the flight must be enough");
    scene.end(stall, End::Fails);
    if !scene.lost_the_lane() {
        scene.assert_lane_works();
    }
    scene.finish();
}

fn past_the_deadline_only_whole_messages_flow_and_the_sender_loses_the_lane(target: Target) {
    let bus = Bus::start(target);
    for end in [End::Arrives, End::Fails] {
        let mut scene = Scene::new(&bus);
        let stall = stall(&scene.hand);
        scene.depart(scene.signal("Stalled"));
        let [first, second, long, last] = [0, MAX_WRITE / 2, 3 * MAX_WRITE, 1].map(|len| {
            (scene.bystander.send(scene.signal("Held").arg(Value::pattern(len))), vec![Value::pattern(len)])
        });
        let next = |recipient: &mut Client| {
            let message = recipient.recv();
            (message.serial, message.args)
        };
        assert!([(); 2].map(|()| next(&mut scene.recipient)) == [first, second]);
        assert!(scene.lost_the_lane(), "{}", bus.log());
        (0..20).for_each(|_| scene.bystander.sync());
        assert!(!scene.recipient.has_input(), "the stalled message could land inside the long one");

        scene.end(stall, end);
        assert!([(); 2].map(|()| next(&mut scene.recipient)) == [long, last], "{end:?}");
        assert_eq!(serials(&scene.recipient.received_from(&mut scene.sender)), [0; 0]);
        bus.status();
        assert!(!scene.offer(), "the sender has the lane again");
        assert_eq!(crate::inspection::lane_reason(&bus, &scene.sender.name()), "lost");
        let mut other = bus.client();
        bus.expect_carried(2, || other.round_trip(&mut scene.recipient));
        drop(other);
        scene.finish();
    }
}

fn a_call_in_doubt_gets_one_answer_when_its_callee_leaves(target: Target) {
    let bus = Bus::start(target);
    for (end, overdue) in
        [(End::Arrives, false), (End::Fails, false), (End::Arrives, true), (End::Fails, true)]
    {
        let mut scene = Scene::new(&bus);
        let callee = scene.recipient.name();
        let earlier = scene.depart(Message::call(&callee, "Earlier"));
        scene.cells.arrive(scene.from);
        let stall = stall(&scene.hand);
        let call = scene.depart(Message::call(&callee, "Doubtful"));

        scene.recipient = bus.client_via(Via::Unix);
        eventually("the callee's lane is closed", || bus.status().inline_peers == 1);
        if overdue {
            bus.await_gone(&callee);
        }
        scene.end(stall, end);
        if end == End::Fails {
            scene.sender.send(call.clone());
        }
        successors(&bus, &scene.cells, &[scene.to]);

        let received = scene.sender.drain();
        let mut answers = answers(&received);
        answers.sort_unstable();
        // A call that comes to the daemon may find its callee still there, or gone.
        let errors = match (end, overdue) {
            (End::Arrives, _) => &["NoReply"][..],
            (End::Fails, false) => &["NoReply", "ServiceUnknown"],
            (End::Fails, true) => &["ServiceUnknown"],
        };
        let expected = |&error| answers == [(earlier.serial, "NoReply"), (call.serial, error)];
        assert!(errors.iter().any(expected), "{end:?}, overdue: {overdue}: {answers:?}");
        scene.finish();
    }
}
