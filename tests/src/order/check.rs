//! One function for each clause.

use std::collections::{HashMap, HashSet};

use super::{Event, History, To};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clause {
    /// Only what was sent arrives, and only where it was sent.
    Invented,
    Doubled,
    SenderOrder,
    Causality,
    Lost,
    BroadcastOrder,
    /// All of a broadcast's recipients get it or none does, even if its sender is killed.
    Partial,
    /// Calls to a name arrive only between NameAcquired and the reply to ReleaseName.
    NotOwner,
    /// A client's messages arrive before the news that it has left.
    AfterExit,
    Unanswered,
    AnsweredTwice,
    /// What a client wrote just before it left arrives. This clause is checked last.
    LastWords,
}

#[derive(Debug)]
pub struct Violation {
    pub clause: Clause,
    pub detail: String,
}

type Verdict = Result<(), Violation>;

macro_rules! require {
    ($holds:expr, $clause:ident, $($detail:tt)+) => {
        if !$holds {
            return Err(Violation { clause: Clause::$clause, detail: format!($($detail)+) });
        }
    };
}

/// A message, by its sender's history and the place of its `Sent` there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Id {
    sender: usize,
    place: usize,
}

/// For each history, how many of its events happened before something.
type Clock = Vec<usize>;

struct Run<'a> {
    histories: &'a [History],
    sent: HashMap<(&'a str, u32), Id>,
    /// What each client received, in order.
    received: Vec<Vec<Id>>,
}

/// Finds the first violation.
pub fn check(histories: &[History]) -> Verdict {
    let run = Run::new(histories)?;
    run.delivered_once()?;
    run.sender_order()?;
    let clocks = run.clocks()?;
    run.causality(&clocks)?;
    run.nothing_lost(&clocks)?;
    run.broadcast_order()?;
    run.all_or_none(&clocks)?;
    histories.iter().try_for_each(|history| run.names(history).and_then(|()| answers(history)))?;
    run.last_words(&clocks)
}

fn merge(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = (*own).max(*other));
}

fn stayed(history: &History) -> bool {
    history.events.last() == Some(&Event::Stayed)
}

impl<'a> Run<'a> {
    fn new(histories: &'a [History]) -> Result<Self, Violation> {
        let mut run = Self { histories, sent: HashMap::new(), received: vec![Vec::new(); histories.len()] };
        for (sender, history) in histories.iter().enumerate() {
            for (place, event) in history.events.iter().enumerate() {
                if let Event::Sent { serial, .. } = event {
                    run.sent.insert((&history.name, *serial), Id { sender, place });
                }
            }
        }
        for (index, history @ History { name, events, .. }) in histories.iter().enumerate() {
            for event in events {
                let Event::Received { sender, serial } = event else { continue };
                let id = run.sent.get(&(sender, *serial)).copied();
                let id = id.filter(|&id| *run.to(id) == To::Name || run.is_for(id, history));
                require!(
                    id.is_some(),
                    Invented,
                    "{name} got #{serial} from {sender}, who sent it no such thing"
                );
                run.received[index].extend(id);
            }
        }
        Ok(run)
    }

    fn event(&self, id: Id) -> &'a Event {
        &self.histories[id.sender].events[id.place]
    }

    fn to(&self, id: Id) -> &'a To {
        let Event::Sent { to, .. } = self.event(id) else { unreachable!("an id is that of a send") };
        to
    }

    fn is_broadcast(&self, id: Id) -> bool {
        matches!(self.to(id), To::Topic(_))
    }

    fn is_for(&self, id: Id, recipient: &History) -> bool {
        match self.to(id) {
            To::Peer(name) => *name == recipient.name,
            To::Topic(topic) => recipient.topics.contains(topic),
            To::Name | To::Driver => false,
        }
    }

    fn show(&self, id: Id) -> String {
        let History { name, events, .. } = &self.histories[id.sender];
        format!("{name}'s {:?} (event {} of {})", self.event(id), id.place + 1, events.len())
    }

    fn recipients(&self) -> impl Iterator<Item = (&History, &[Id])> {
        self.histories.iter().zip(self.received.iter().map(Vec::as_slice))
    }

    fn delivered_once(&self) -> Verdict {
        let mut seen = HashSet::new();
        for (History { name, .. }, received) in self.recipients() {
            for &id in received {
                let is_new = seen.insert((id, self.is_broadcast(id).then_some(name)));
                require!(is_new, Doubled, "{name} got a second copy of {}", self.show(id));
            }
        }
        Ok(())
    }

    fn sender_order(&self) -> Verdict {
        for (History { name, .. }, received) in self.recipients() {
            let mut latest = HashMap::new();
            for &id in received {
                let last = latest.insert(id.sender, id).unwrap_or(id);
                require!(
                    last.place <= id.place,
                    SenderOrder,
                    "{name} got {} before {}",
                    self.show(last),
                    self.show(id)
                );
            }
        }
        Ok(())
    }

    /// The clock of each send. Each history is replayed as far as the sends that it received are known.
    fn clocks(&self) -> Result<HashMap<Id, Clock>, Violation> {
        let mut sends = HashMap::new();
        let mut clocks = vec![vec![0; self.histories.len()]; self.histories.len()];
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (index, (history, clock)) in self.histories.iter().zip(&mut clocks).enumerate() {
                while let Some(event) = history.events.get(clock[index]) {
                    if let Event::Received { sender, serial } = event {
                        let Some(cause) = sends.get(&self.sent[&(&**sender, *serial)]) else { break };
                        merge(clock, cause);
                    }
                    clock[index] += 1;
                    if let Event::Sent { .. } = event {
                        sends.insert(Id { sender: index, place: clock[index] - 1 }, clock.clone());
                    }
                    moved = true;
                }
            }
        }
        require!(sends.len() == self.sent.len(), Causality, "a message arrived before it was sent");
        Ok(sends)
    }

    fn causality(&self, clocks: &HashMap<Id, Clock>) -> Verdict {
        for (History { name, .. }, received) in self.recipients() {
            let mut causes = vec![0; self.histories.len()];
            for &id in received {
                require!(
                    causes[id.sender] <= id.place,
                    Causality,
                    "{name} got {} after its effect",
                    self.show(id)
                );
                merge(&mut causes, &clocks[&id]);
            }
        }
        Ok(())
    }

    /// The messages for a client that it did not get, but for broadcasts that may be older than its rules.
    fn missed(&self, index: usize, clocks: &HashMap<Id, Clock>) -> impl Iterator<Item = Id> {
        let received: HashSet<_> = self.received[index].iter().collect();
        clocks.iter().filter_map(move |(&id, clock)| {
            let too_early = self.is_broadcast(id) && clock[index] == 0;
            (self.is_for(id, &self.histories[index]) && !too_early && !received.contains(&id)).then_some(id)
        })
    }

    /// Nobody misses the cause of a message that it got, and nothing is missed between clients that stayed.
    fn nothing_lost(&self, clocks: &HashMap<Id, Clock>) -> Verdict {
        for (index, (history, received)) in self.recipients().enumerate() {
            let mut causes = vec![0; self.histories.len()];
            received.iter().for_each(|id| merge(&mut causes, &clocks[id]));
            for id in self.missed(index, clocks) {
                let both_stayed = stayed(history) && stayed(&self.histories[id.sender]);
                let was_due = both_stayed || id.place < causes[id.sender];
                require!(!was_due, Lost, "{} never got {}", history.name, self.show(id));
            }
        }
        Ok(())
    }

    /// What the clients that stayed have missed, each with its name.
    fn missed_for_good(&self, clocks: &HashMap<Id, Clock>) -> impl Iterator<Item = (&str, Id)> {
        let stayers = self.histories.iter().enumerate().filter(|(_, history)| stayed(history));
        stayers.flat_map(|(index, history)| self.missed(index, clocks).map(|id| (&*history.name, id)))
    }

    fn all_or_none(&self, clocks: &HashMap<Id, Clock>) -> Verdict {
        let arrived: HashSet<_> = self.received.iter().flatten().collect();
        for (name, id) in self.missed_for_good(clocks) {
            require!(!arrived.contains(&id), Partial, "others got {}, but not {name}", self.show(id));
        }
        Ok(())
    }

    fn last_words(&self, clocks: &HashMap<Id, Clock>) -> Verdict {
        for (name, id) in self.missed_for_good(clocks) {
            let in_doubt = id.place + 1 == self.histories[id.sender].events.len();
            require!(in_doubt, LastWords, "{name} never got {}", self.show(id));
        }
        Ok(())
    }

    fn broadcast_order(&self) -> Verdict {
        for (index, (one, received)) in self.recipients().enumerate() {
            let ranks: HashMap<_, _> =
                received.iter().filter(|&&id| self.is_broadcast(id)).zip(0..).collect();
            for (other, received) in self.recipients().skip(index + 1) {
                let common: Vec<_> = received.iter().filter(|id| ranks.contains_key(id)).collect();
                for &[first, second] in common.array_windows() {
                    let (one, other) = (&one.name, &other.name);
                    require!(
                        ranks[first] < ranks[second],
                        BroadcastOrder,
                        "{other} got {} before {}, and {one} after",
                        self.show(*first),
                        self.show(*second)
                    );
                }
            }
        }
        Ok(())
    }

    fn names(&self, History { name, events, .. }: &History) -> Verdict {
        let (mut owns, mut gone) = (false, HashSet::new());
        for event in events {
            match event {
                Event::Acquired => owns = true,
                Event::Released => owns = false,
                Event::Gone { name } => drop(gone.insert(name)),
                Event::Received { sender, serial } => {
                    let id = self.sent[&(&**sender, *serial)];
                    require!(owns || *self.to(id) != To::Name, NotOwner, "{name} got {}", self.show(id));
                    require!(!gone.contains(sender), AfterExit, "{name} got {}", self.show(id));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn answers(history @ History { name, events, .. }: &History) -> Verdict {
    let mut open = HashSet::new();
    for event in events {
        match event {
            Event::Sent { serial, is_call: true, .. } => drop(open.insert(serial)),
            Event::Answered { serial } => {
                require!(open.remove(serial), AnsweredTwice, "{name}'s call #{serial}")
            }
            _ => {}
        }
    }
    require!(open.is_empty() || !stayed(history), Unanswered, "{name}'s calls {open:?}");
    Ok(())
}
