//! A seeded random session gives the same transcript on dbus-daemon and on every lane.
//!
//! In each step one client sends a few messages, or leaves. Then all read what they have, so that no bus has a
//! choice of order. What `docs/compatibility.md` lists as different is not written down: the driver's serials,
//! the texts of its errors, the order of header fields, and the byte order.

use busway_tests::*;
use fastrand::Rng;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        &[Target::Daemon, Target::Inline, Target::Mixed],
        [random_sessions_read_as_on_dbus_daemon, random_sessions_under_a_policy_read_as_on_dbus_daemon]
    );
}

const SEATS: usize = 4;
const NAMES: [&str; 3] = ["com.example.A", "com.example.A.B", "com.example.C"];
const INTERFACES: [&str; 2] = ["com.example.I", "com.example.J"];
const MEMBERS: [&str; 3] = ["One", "Two", "NameOwnerChanged"];
const PATHS: [&str; 4] = ["/", "/a", "/a/b", "/ab"];

const POLICY: &str = r#"
    <allow own_prefix="com.example.A"/> <allow receive_sender="*"/>
    <allow send_type="signal"/> <allow send_type="method_return"/> <allow send_type="error"/>
    <allow send_destination="org.freedesktop.DBus"/> <allow send_destination_prefix="com.example.A"/>
    <allow send_interface="com.example.I" send_member="One"/>
    <deny send_destination="com.example.A.B" send_interface="com.example.J" send_path="/a"/>
    <deny receive_sender="com.example.A" receive_interface="com.example.J" receive_member="Two"
          receive_type="signal"/>"#;

fn random_sessions_read_as_on_dbus_daemon(target: Target) {
    compare(target, Setup::new);
}

fn random_sessions_under_a_policy_read_as_on_dbus_daemon(target: Target) {
    compare(target, |target| {
        let mut setup = Setup::new(target);
        setup.policy = POLICY.into();
        setup
    });
}

fn compare(target: Target, setup: fn(Target) -> Setup) {
    let seeds = std::env::var("BUSWAY_TEST_SEEDS").map_or(scaled(4, 1), |count| count.parse().unwrap());
    // Both are new, so that they give out the same unique names.
    let buses = [Target::Reference, target].map(|target| setup(target).start());
    for seed in 0..seeds {
        let [mut expected, mut actual] = buses.each_ref().map(|bus| Session::new(bus, seed));
        for step in 0..scaled(250, 60) {
            let (expected, actual) = (expected.step(), actual.step());
            assert!(actual == expected, "seed {seed}, step {step}:\n{actual}\ndbus-daemon:\n{expected}");
        }
        [expected, actual].into_iter().for_each(Session::end);
    }
    let carried = buses[1].status().kernel;
    assert_eq!(carried > seeds * scaled(10, 1), target.is_accelerated(), "the kernel carried {carried}");
}

struct Seat {
    client: Client,
    rules: Vec<String>,
    /// The calls that it has received. One may be answered twice.
    calls: Vec<Message>,
}

pub struct Session<'a> {
    bus: &'a Bus,
    rng: Rng,
    seats: Vec<Seat>,
}

impl Seat {
    fn new(bus: &Bus) -> Self {
        Self { client: bus.client(), rules: Vec::new(), calls: Vec::new() }
    }
}

impl<'a> Session<'a> {
    pub fn new(bus: &'a Bus, seed: u64) -> Self {
        Self { bus, rng: Rng::with_seed(seed), seats: (0..SEATS).map(|_| Seat::new(bus)).collect() }
    }

    pub fn end(self) {
        self.seats.into_iter().for_each(|seat| self.bus.disconnect(seat.client));
    }

    /// What was sent, and what each client received.
    pub fn step(&mut self) -> String {
        let (actor, mut lines) = (self.rng.usize(..SEATS), Vec::new());
        let name = self.seats[actor].client.name();
        if self.rng.u8(..25) == 0 {
            lines.push(format!("{name} leaves"));
            self.bus.disconnect(self.seats.remove(actor).client);
            self.seats.insert(actor, Seat::new(self.bus));
        } else {
            for _ in 0..self.rng.u8(1..4) {
                let message = self.message(actor).big_endian(self.rng.u8(..4) == 0);
                lines.push(format!("{name} sends {}", describe(&message)));
                self.seats[actor].client.send(message);
            }
        }
        for seat in (actor..SEATS).chain(0..actor) {
            let Seat { client, calls, .. } = &mut self.seats[seat];
            for message in client.drain() {
                lines.push(format!("{} gets {}", client.name(), describe(&message)));
                calls.extend((message.kind == kind::CALL).then_some(message));
            }
        }
        lines.join("\n")
    }

    fn pick<T: Copy, const N: usize>(&mut self, options: [T; N]) -> T {
        options[self.rng.usize(..N)]
    }

    fn peer(&mut self) -> String {
        match self.rng.usize(..2 * SEATS) {
            seat @ ..SEATS => self.seats[seat].client.name(),
            _ => self.pick(NAMES).into(),
        }
    }

    fn message(&mut self, actor: usize) -> Message {
        let driver = Message::driver;
        match self.rng.u8(..20) {
            0..2 => driver("RequestName").arg(self.pick(NAMES)).arg(self.rng.u32(..8)),
            2 => {
                let method = self.pick(["ReleaseName", "GetNameOwner", "ListQueuedOwners", "NameHasOwner"]);
                driver(method).arg(&*self.peer())
            }
            3 => {
                let rule = self.rule();
                self.seats[actor].rules.push(rule.clone());
                driver("AddMatch").arg(&*rule)
            }
            // dbus-daemon takes any two values of `path_namespace` for equal here.
            4 => match self.rng.choice(&self.seats[actor].rules) {
                Some(rule) if !rule.contains("path_namespace") => driver("RemoveMatch").arg(&**rule),
                _ => driver("RemoveMatch").arg("member='Never'"),
            },
            5..10 => self.fill(Message::signal("")),
            10..12 => self.fill(Message::signal("")).to(&self.peer()),
            12..16 => {
                let call = Message::call(&self.peer(), "").flags(self.pick([0, 0, 0, 1, 2]));
                self.fill(call)
            }
            _ => self.answer(actor),
        }
    }

    fn answer(&mut self, actor: usize) -> Message {
        let calls = &mut self.seats[actor].calls;
        let call = if self.rng.u8(..5) == 0 { calls.last().cloned() } else { calls.pop() };
        match call {
            None => Message::reply_to(&self.peer(), u32::MAX),
            Some(call) if self.rng.bool() => call.error("com.example.Error").arg("no"),
            Some(call) => call.reply().arg(self.value()),
        }
    }

    fn fill(&mut self, message: Message) -> Message {
        let message = message.path(self.pick(PATHS)).interface(self.pick(INTERFACES));
        let message = message.with(field::MEMBER, self.pick(MEMBERS));
        let message = message.args((0..self.rng.u8(..3)).map(|_| self.value()));
        match self.rng.u8(..20) {
            0 => message.with(field::SENDER, &*self.peer()),
            1 => message.with(99, "unknown"),
            2 => message.fd(std::io::pipe().unwrap().0),
            _ => message,
        }
    }

    fn value(&mut self) -> Value {
        match self.rng.u8(..20) {
            0 => Value::Str("long".repeat(10_000)),
            1..4 => Value::properties([("Key", self.rng.u32(..).into())]),
            4..7 => Value::path(self.pick(PATHS)),
            7..10 => self.pick(["/", "/a/", "/a/b", ""]).into(),
            _ => self.pick(NAMES).into(),
        }
    }

    fn rule(&mut self) -> String {
        let mut keys = vec![
            format!("type='{}'", self.pick(["signal", "signal", "method_call"])),
            format!("sender='{}'", if self.rng.u8(..4) == 0 { DRIVER.into() } else { self.peer() }),
            format!("interface='{}'", self.pick(INTERFACES)),
            format!("member='{}'", self.pick(MEMBERS)),
            format!("{}='{}'", self.pick(["path", "path_namespace"]), self.pick(PATHS)),
            format!("{}='{}'", self.pick(["arg0", "arg0namespace"]), self.pick(NAMES)),
            format!("arg1path='{}'", self.pick(["/", "/a/", "/a/b"])),
        ];
        self.rng.shuffle(&mut keys);
        keys[..self.rng.usize(1..4)].join(",")
    }
}

fn describe(message: &Message) -> String {
    let mut fields = message.fields.clone();
    fields.sort_by_key(|(code, _)| *code);
    let (kind, flags, descriptors) = (message.kind, message.flags, message.fds.len());
    let details = match (message.sender(), kind) {
        (DRIVER, kind::ERROR) => String::new(),
        (DRIVER, _) => format!("{:?}", message.args),
        _ => format!("{:?} serial {}", message.args, message.serial),
    };
    format!("type {kind} flags {flags} descriptors {descriptors} {fields:?} {details}")
}
