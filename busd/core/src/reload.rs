//! Replaces the configuration while the bus runs.
//!
//! The host loads one configuration at a time. Whoever asks during a load may have changed a file that the load
//! has read already, and so waits for the next.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::marshal::Writer;
use crate::message::Asker;
use crate::policy::Policy;
use crate::policy::judge::Judge;
use crate::{Bus, Change, Host, Limits, PeerId, Service};

/// The calls of ReloadConfig that one load answers.
type Round = BTreeMap<PeerId, Vec<Asker>>;

#[derive(Default)]
pub(crate) struct Reloads {
    current: Option<Round>,
    next: Option<Round>,
}

impl Reloads {
    /// How many of a peer's calls wait.
    pub fn count(&self, peer: PeerId) -> usize {
        self.current.iter().chain(&self.next).filter_map(|round| round.get(&peer)).map(Vec::len).sum()
    }

    pub fn request(&mut self, asker: Option<Asker>, host: &mut dyn Host) {
        let round = if self.current.is_some() {
            self.next.get_or_insert_default()
        } else {
            host.load_configuration();
            self.current.insert(Round::new())
        };
        if let Some(asker) = asker {
            round.entry(asker.peer).or_default().push(asker);
        }
    }

    pub fn remove_peer(&mut self, peer: PeerId) {
        for round in self.current.iter_mut().chain(&mut self.next) {
            round.remove(&peer);
        }
    }

    /// Those who wait, if a load is wanted.
    pub fn save(&self) -> Option<Vec<Asker>> {
        let rounds = [self.current.as_ref()?].into_iter().chain(&self.next);
        Some(rounds.flat_map(Round::values).flatten().copied().collect())
    }

    pub fn restore(&mut self, saved: Option<Vec<Asker>>, host: &mut dyn Host) {
        let Some(askers) = saved else { return };
        host.load_configuration();
        let round = self.current.insert(Round::new());
        askers.into_iter().for_each(|asker| round.entry(asker.peer).or_default().push(asker));
    }

    /// Ends a load, begins the next if one is wanted, and gives those to answer.
    fn finish(&mut self, host: &mut dyn Host) -> impl Iterator<Item = Asker> + use<> {
        let finished = std::mem::replace(&mut self.current, self.next.take());
        if self.current.is_some() {
            host.load_configuration();
        }
        finished.unwrap_or_default().into_values().flatten()
    }
}

impl Bus {
    /// Has the host load the configuration: at once, or after the load that is under way.
    pub fn request_reload(&mut self, host: &mut impl Host) {
        self.reloads.request(None, host);
    }

    /// Adopts a configuration, for the peers that are there too. They stay connected and keep their names,
    /// rules and pending calls, even those that it would not have granted.
    pub fn reload(
        &mut self,
        policy: Policy,
        limits: Limits,
        services: BTreeMap<String, Service>,
        host: &mut impl Host,
    ) {
        self.judge = Judge::new(policy);
        self.settings.limits = limits;
        self.settings.services = services;
        self.start(host);
        self.broadcast_signal("ActivatableServicesChanged", &[], host);
        for asker in self.reloads.finish(host) {
            self.send_return(asker, "", Writer::default(), None, host);
        }
    }

    /// Keeps the old configuration, and gives this error to those who asked for the load.
    pub fn reload_failed(&mut self, error_name: &str, text: &str, host: &mut impl Host) {
        let error = Error::foreign(error_name, text);
        for asker in self.reloads.finish(host) {
            self.send_error(asker, &error, host);
        }
    }

    /// Publishes what the router must know of the configuration. The host calls this once, before any peer.
    pub fn start(&mut self, host: &mut impl Host) {
        self.publish_policy(host);
        let Limits { max_replies_per_connection: max_replies, reply_timeout, .. } = self.settings.limits;
        host.publish(Change::Calls { max_replies, timed: reply_timeout.is_some() });
    }
}
