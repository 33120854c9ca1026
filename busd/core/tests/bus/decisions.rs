//! Seeded random policies and histories. The bus must agree with a plain reading of the rules, and a router
//! that knows only what the bus published must never disagree with the bus.

use std::collections::{BTreeMap, HashMap, HashSet};

use busway_core::policy::{Action, Context, Filter, Kind, Name};
use busway_core::{Limits, PeerId};
use busway_shared::frame::{field, kind};
use busway_shared::lane::maps::Decision;
use fastrand::Rng;

use crate::codec::{Arg, DRIVER, Draft, s};
use crate::fake::{World, user};
use crate::policy::{Line, named, open};

const NAMES: [&str; 3] = ["a.b", "a.b.c", "a.bc"];
/// Rules mention only the first two of each.
const TEXTS: [(u8, [&str; 4]); 4] = [
    (field::PATH, ["/a", "/b", "/c", "/d"]),
    (field::INTERFACE, ["i.a", "i.b", "i.c", "i.d"]),
    (field::MEMBER, ["A", "B", "C", "D"]),
    (field::ERROR_NAME, ["i.b", "e.a", "i.a", "e.d"]),
];
const KINDS: [Kind; 4] = [Kind::MethodCall, Kind::MethodReturn, Kind::Error, Kind::Signal];

fn maybe<T: Copy>(rng: &mut Rng, one_in: u8, options: &[T]) -> Option<T> {
    (rng.u8(..one_in) == 0).then(|| options[rng.usize(..options.len())])
}

fn random_line(rng: &mut Rng) -> Line {
    let sends = rng.bool();
    let [path, interface, member, error] =
        TEXTS.map(|(_, texts)| maybe(rng, 5, &texts[..2]).map(String::from));
    let name = if sends && rng.bool() { Name::Prefix } else { Name::Exact };
    let filter = Filter {
        peer: maybe(rng, 3, &NAMES).map(|it| name(it.into())),
        kind: maybe(rng, 3, &KINDS),
        path,
        interface,
        member,
        error,
        broadcast: maybe(rng, 5, &[true, false]).filter(|_| sends),
        requested_reply: maybe(rng, 3, &[true, false]),
        eavesdrop: rng.u8(..6) == 0,
        min_fds: (rng.u8(..10) == 0).into(),
        max_fds: maybe(rng, 10, &[0]),
        log: false,
    };
    let context = maybe(rng, 2, &[Context::User(0), Context::User(1)]).unwrap_or(Context::Default);
    (context, rng.bool(), if sends { Action::Send(filter) } else { Action::Receive(filter) })
}

/// Random rules, in the order in which they apply, and then two that keep the driver within reach.
fn random_lines(rng: &mut Rng) -> Vec<Line> {
    let mut lines: Vec<_> = (0..rng.usize(..10)).map(|_| random_line(rng)).collect();
    lines.sort_by_key(|line| line.0);
    lines.extend([Action::Send, Action::Receive].map(|it| (Context::Mandatory, true, it(named(DRIVER)))));
    lines
}

struct Seat {
    peer: PeerId,
    uid: u32,
    names: HashSet<&'static str>,
}

struct Sample {
    kind: u8,
    texts: [Option<&'static str>; 4],
    broadcast: bool,
    requested: Option<bool>,
}

impl Sample {
    fn random(rng: &mut Rng) -> Self {
        let kind = rng.u8(kind::CALL..=kind::SIGNAL);
        let texts = TEXTS.map(|(code, texts)| {
            let needed = match code {
                field::INTERFACE => kind == kind::SIGNAL,
                field::ERROR_NAME => kind == kind::ERROR,
                _ => matches!(kind, kind::CALL | kind::SIGNAL),
            };
            maybe(rng, if needed { 1 } else { 3 }, &texts)
        });
        let requested = matches!(kind, kind::RETURN | kind::ERROR).then(|| rng.u8(..4) > 0);
        Self { kind, texts, broadcast: kind == kind::SIGNAL && rng.bool(), requested }
    }

    fn draft(&self, to: &str) -> Draft {
        let mut draft = Draft { kind: self.kind, fields: Vec::new(), ..Draft::call(to, 1).flags(1) };
        for ((code, _), text) in TEXTS.into_iter().zip(self.texts) {
            let value = if code == field::PATH { Arg::O } else { Arg::S };
            draft.fields.extend(text.map(|text| (code, value(text.into()))));
        }
        draft.fields.extend(self.requested.map(|_| (field::REPLY_SERIAL, Arg::U(9))));
        draft.fields.extend((!self.broadcast).then(|| (field::DESTINATION, s(to))));
        draft
    }

    /// What dbus-daemon(1) says, read from the texts of the rules.
    fn allowed(&self, lines: &[Line], sends: bool, own: &Seat, other: &Seat) -> bool {
        let mut allowed = self.requested != Some(false);
        for (context, allow, action) in lines {
            let ((Action::Send(it), true) | (Action::Receive(it), false)) = (action, sends) else { continue };
            if matches!(context, Context::User(uid) if *uid != own.uid) {
                continue;
            }
            let wanted = [&it.path, &it.interface, &it.member, &it.error].map(Option::as_deref);
            allowed &= it.peer.is_some() || it.kind.is_some() || wanted != [None; 4];
            let skipped = [
                it.kind.is_some_and(|kind| kind as u8 != self.kind),
                wanted.iter().zip(self.texts).any(|pair| matches!(pair, (Some(a), Some(b)) if *a != b)),
                *allow && it.interface.is_some() && self.texts[1].is_none(),
                it.broadcast == Some(!self.broadcast),
                it.min_fds > 0,
                !sends && !allow && it.eavesdrop,
                *allow && self.requested == Some(false) && it.requested_reply != Some(false) && !it.eavesdrop,
                !allow && self.requested == Some(true) && it.requested_reply != Some(true),
                match &it.peer {
                    Some(Name::Exact(name)) => !other.names.contains(name.as_str()),
                    Some(Name::Prefix(start)) => {
                        !other.names.iter().any(|name| format!("{name}.").starts_with(&format!("{start}.")))
                    }
                    None => false,
                },
            ];
            if !skipped.contains(&true) {
                allowed = *allow;
            }
        }
        allowed
    }

    /// The key that the router would look up.
    fn decision(&self, world: &World, from: PeerId, to: PeerId) -> Decision {
        let [path, interface, member, error_name] = std::array::from_fn(|index| {
            let Some(text) = self.texts[index] else { return Decision::ABSENT };
            let mut atoms = world.host.atoms.iter().zip(Decision::FIRST_ATOM..);
            atoms
                .find(|(atom, _)| **atom == (TEXTS[index].0, text.into()))
                .map_or(Decision::UNMENTIONED, |it| it.1)
        });
        let [sender_class, recipient_class] = [from, to].map(|peer| world.host.classes[&peer]);
        let (kind, broadcast) = (self.kind.into(), self.broadcast.into());
        Decision { sender_class, recipient_class, path, interface, member, error_name, kind, broadcast }
    }
}

#[test]
fn messages_with_equal_decisions_get_equal_verdicts_and_those_are_the_rules() {
    let (mut repeats, mut denials, mut unrestricted) = (0, 0, 0);
    for seed in 0..40 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
        let mut seats =
            [0, 1, 2, 2].map(|uid| Seat { peer: world.join_as(user(uid), true), uid, names: HashSet::new() });
        seats.iter().for_each(|seat| world.subscribe(seat.peer, "type=signal"));
        let (mut lines, mut verdicts) = (Vec::new(), HashMap::new());
        for step in 0..600 {
            if step % 300 == 0 {
                lines = random_lines(&mut rng);
                world.bus.reload(open(lines.clone()), Limits::default(), BTreeMap::new(), &mut world.host);
                verdicts.clear();
            }
            if let Some(name) = maybe(&mut rng, 15, &NAMES) {
                let seat = &mut seats[rng.usize(..4)];
                if seat.names.remove(name) {
                    world.ask_about(seat.peer, "ReleaseName", name);
                } else {
                    seat.names.insert(name);
                    world.request(seat.peer, name, 0);
                }
            }

            let (from, to, sample) =
                (&seats[rng.usize(..4)], &seats[rng.usize(..4)], Sample::random(&mut rng));
            if sample.requested == Some(true) {
                world.host.inline_calls.insert((to.peer, from.peer, 9));
            }
            world.take(to.peer);
            world.send(from.peer, sample.draft(&world.host.named[&to.peer]));
            let delivered = world.read(to.peer).iter().any(|it| it.field(field::SENDER) != Some(DRIVER));
            let expected = sample.allowed(&lines, true, from, to) && sample.allowed(&lines, false, to, from);
            assert_eq!(delivered, expected, "seed {seed}, step {step}");

            if sample.requested != Some(false) {
                let decision = sample.decision(&world, from.peer, to.peer);
                let free = [decision.sender_class, decision.recipient_class] == [Decision::UNRESTRICTED; 2];
                assert_eq!(
                    free || world.host.permits.contains(&decision),
                    delivered,
                    "seed {seed}, step {step}"
                );
                let earlier = verdicts.insert(decision, delivered);
                assert_ne!(earlier, Some(!delivered), "seed {seed}, step {step}");
                repeats += usize::from(earlier.is_some());
                denials += usize::from(!delivered);
                unrestricted += usize::from(free);
            }
        }
    }
    assert!([repeats, denials, unrestricted].iter().all(|&count| count > 500), "the histories are too dull");
}
