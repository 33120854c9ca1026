//! What waits for services, and what would.

use std::collections::HashMap;

use busway_shared::frame::{field, flag, kind};

use super::{Activation, Waiter};
use crate::error::Error;
use crate::route::Letter;
use crate::{Backlog, Bus, CallNote, PeerId, Service};

/// A call that waits for a service: that service's name, and the call's serial.
pub(crate) type Held<'a> = (&'a str, u32, CallNote);

impl Activation {
    /// The calls that await an answer, by caller.
    pub fn calls(&self) -> HashMap<PeerId, Vec<Held<'_>>> {
        let mut calls = HashMap::<_, Vec<_>>::new();
        for (name, start) in &self.starts {
            for (peer, serial, note) in start.waiting.iter().filter_map(|(waiter, _)| waiter.call()) {
                calls.entry(peer).or_default().push((name.as_str(), serial, note));
            }
        }
        calls
    }
}

impl Waiter {
    fn call(&self) -> Option<(PeerId, u32, CallNote)> {
        match self {
            Self::Call(asker, since) => {
                asker.waits.then(|| (asker.peer, asker.serial, CallNote::new(*since, b"StartServiceByName")))
            }
            Self::Message { from, bytes, summary, since, .. } => {
                let waits = summary.kind == kind::CALL && summary.flags & flag::NO_REPLY_EXPECTED == 0;
                let member = bytes.get(summary.field(field::MEMBER)?.range())?;
                Some((from.filter(|_| waits)?, summary.serial, CallNote::new(*since, member)))
            }
        }
    }
}

impl Bus {
    /// Checks that a message could wait for the start of a name, the policy aside.
    pub(crate) fn check_start(
        &self,
        letter: &Letter<'_>,
        name: &str,
        service: Option<&Service>,
        size: Backlog,
    ) -> Result<(), Error> {
        let start = self.activation.starts.get(name);
        start.map_or(Ok(()), |start| start.backlog.check_room(&self.settings.limits))?;
        self.check_waiting_room(name, self.charge_for(letter.from, size))?;
        if start.is_none() && service.is_some_and(|it| self.lacks_user(it)) {
            Err(Error::NoUser)
        } else {
            Ok(())
        }
    }
}
