//! Pairs calls with their replies. Each call that expects one ends exactly once, and only so many wait at a time.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::note::clip;
use crate::{BUS, Header, Kind, Member, Record, unique_name};

const MAX_WAITING: usize = 16_384;

#[derive(Clone, Debug)]
pub struct Call {
    pub time: Duration,
    pub caller: String,
    pub serial: u32,
    /// As the caller wrote it.
    pub destination: String,
    /// The unique name of the peer that got it, if that is known.
    pub callee: Option<String>,
    /// Shortened, if it is longer than a name may be.
    pub path: String,
    pub member: Member,
    pub lane: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Reply {
    /// The time from the call to the reply.
    pub after: Duration,
    /// The error's name, if it is one.
    pub error: Option<String>,
    /// The beginning of the error's text.
    pub text: Option<String>,
    pub lane: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Answered(Reply),
    /// The records ended after it had waited so long, or its caller used its serial again.
    Unanswered(Duration),
    /// It had waited so long when newer calls took its place. A reply may yet have come.
    Forgotten(Duration),
}

impl Outcome {
    /// Until the reply, or for as long as none was seen.
    pub fn waited(&self) -> Duration {
        match *self {
            Self::Answered(Reply { after: time, .. }) | Self::Unanswered(time) | Self::Forgotten(time) => {
                time
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Ended {
    pub call: Call,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
pub struct Calls {
    /// By order of arrival.
    waiting: BTreeMap<u64, Call>,
    /// The keys of `waiting`, by caller and serial.
    numbers: HashMap<(String, u32), u64>,
    count: u64,
}

impl Calls {
    /// A reply ends the call that it answers. A call may end an older one, which is then not answered.
    pub fn see(&mut self, record: &Record<'_>, header: &Header<'_>) -> Option<Ended> {
        if header.expects_reply() {
            self.begin(record, header)
        } else if header.kind.is_reply() {
            self.answer(record, header)
        } else {
            None
        }
    }

    /// Ends the calls that still wait at the time `now`, oldest first.
    pub fn finish(&mut self, now: Duration) -> impl Iterator<Item = Ended> + use<> {
        let unanswered =
            move |call: Call| Ended { outcome: Outcome::Unanswered(now.saturating_sub(call.time)), call };
        std::mem::take(self).waiting.into_values().map(unanswered)
    }

    fn begin(&mut self, record: &Record<'_>, header: &Header<'_>) -> Option<Ended> {
        let destination = header.destination.unwrap_or_default();
        let callee = match record.delivery.map(|delivery| delivery.recipients) {
            _ if destination.starts_with(':') || destination == BUS => Some(destination.to_owned()),
            Some([only]) if record.lane().is_some() => Some(unique_name(only.peer)),
            _ => None,
        };
        let call = Call {
            time: record.time,
            caller: header.sender?.to_owned(),
            serial: header.serial,
            destination: destination.to_owned(),
            callee,
            path: clip(header.path.unwrap_or_default()),
            member: header.to_member(),
            lane: record.lane(),
        };
        self.count += 1;
        let namesake = self.numbers.insert((call.caller.clone(), call.serial), self.count);
        self.waiting.insert(self.count, call);

        let (call, outcome): (_, fn(_) -> _) = match namesake {
            Some(number) => (self.waiting.remove(&number)?, Outcome::Unanswered),
            None if self.waiting.len() > MAX_WAITING => {
                let (_, oldest) = self.waiting.pop_first()?;
                self.numbers.remove(&(oldest.caller.clone(), oldest.serial));
                (oldest, Outcome::Forgotten)
            }
            None => return None,
        };
        Some(Ended { outcome: outcome(record.time.saturating_sub(call.time)), call })
    }

    fn answer(&mut self, record: &Record<'_>, header: &Header<'_>) -> Option<Ended> {
        let key = (header.destination?.to_owned(), header.reply_serial?);
        let number = *self.numbers.get(&key)?;
        let replier = header.sender.filter(|&sender| sender != BUS);
        // Anybody can send a reply with that serial, and an onlooker sees it even if the bus refuses it.
        if self.waiting.get(&number)?.callee.as_deref().zip(replier).is_some_and(|(a, b)| a != b) {
            return None;
        }
        self.numbers.remove(&key);
        let mut call = self.waiting.remove(&number)?;
        call.callee = call.callee.or_else(|| replier.map(String::from));
        let reply = Reply {
            after: record.time.saturating_sub(call.time),
            error: header.error_name.filter(|_| header.kind == Kind::Error).map(String::from),
            text: header.strings().next().filter(|_| header.kind == Kind::Error).map(clip),
            lane: record.lane(),
        };
        Some(Ended { call, outcome: Outcome::Answered(reply) })
    }
}
