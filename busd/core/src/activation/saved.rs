//! The activations' part of a [`Saved`](crate::saved::Saved).

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Activation, Start, Starter, Waiter};
use crate::message::{Asker, Message};
use crate::saved::{Blob, Damaged, Fd, Keep, Kept};
use crate::{Backlog, Bus, PeerId, Token};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedActivation {
    starts: Vec<(String, Token, Starter, Vec<SavedWaiter>)>,
    environment: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum SavedWaiter {
    Call(Asker, Duration),
    Message { since: Duration, from: Option<PeerId>, bytes: Blob, descriptors: Vec<Fd> },
}

impl Activation {
    pub fn save(&self, keep: &mut Keep) -> SavedActivation {
        let mut save = |waiter: &Waiter| match *waiter {
            Waiter::Call(asker, since) => SavedWaiter::Call(asker, since),
            Waiter::Message { since, from, ref bytes, ref descriptors, .. } => {
                let descriptors = keep.fds(descriptors.as_deref().unwrap_or_default());
                SavedWaiter::Message { since, from, bytes: keep.blob(bytes), descriptors }
            }
        };
        let starts = self.starts.iter().map(|(name, Start { token, starter, waiting, .. })| {
            (name.clone(), *token, starter.clone(), waiting.iter().map(|(waiter, _)| save(waiter)).collect())
        });
        SavedActivation { starts: starts.collect(), environment: self.environment.clone() }
    }
}

impl Bus {
    pub(crate) fn restore_activation(
        &mut self,
        saved: SavedActivation,
        kept: &mut Kept,
    ) -> Result<(), Damaged> {
        self.activation.environment = saved.environment;
        for (name, token, starter, waiting) in saved.starts {
            let mut start = Start { token, starter, waiting: Vec::new(), backlog: Backlog::default() };
            for waiter in waiting {
                let waiter = self.restore_waiter(waiter, kept)?;
                let charge = self.charge_for(waiter.peer(), waiter.size());
                charge.into_iter().for_each(|charge| self.activation.shares.add(charge));
                start.push(waiter, charge);
            }
            self.activation.starts.insert(name, start);
        }
        Ok(())
    }

    fn restore_waiter(&mut self, saved: SavedWaiter, kept: &mut Kept) -> Result<Waiter, Damaged> {
        Ok(match saved {
            SavedWaiter::Call(asker, since) => Waiter::Call(asker, since),
            SavedWaiter::Message { since, from, bytes, descriptors } => {
                let bytes = kept.blob(bytes)?;
                let message = Message::validate(&bytes, &mut self.validator);
                let summary = Box::new(message.map_err(|_| Damaged("a waiting message"))?.summary);
                Waiter::Message { since, from, bytes, summary, descriptors: kept.attached(descriptors)? }
            }
        })
    }
}
