//! Starts services, and keeps the messages that wait for them.
//!
//! A name has at most one start under way, which ends once: the name is taken, the start fails, or its time is
//! up. All that waited is then delivered or answered, in the order in which it came.

mod inspect;
mod saved;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use busway_shared::validate::Summary;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::saved::SavedActivation;
use crate::access::Target;
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::message::{Asker, Message};
use crate::route::Letter;
use crate::shares::{Charge, Shares};
use crate::{Backlog, Bus, Descriptor, Host, Launch, PeerId, Service, Token, driver};

pub(crate) const SYSTEMD: &str = "org.freedesktop.systemd1";

/// The answers of StartServiceByName.
pub(crate) enum Started {
    Success = 1,
    AlreadyRunning = 2,
}

/// Who is expected to make a service appear.
#[derive(PartialEq, Eq, Clone, Debug, Serialize, Deserialize)]
enum Starter {
    Host,
    /// With the unit's name.
    Systemd(String),
    /// The service is systemd, which comes by itself.
    Nobody,
}

enum Waiter {
    /// A call of StartServiceByName, and when it was made.
    Call(Asker, Duration),
    Message {
        since: Duration,
        from: Option<PeerId>,
        bytes: Bytes,
        summary: Box<Summary>,
        descriptors: Option<Arc<[Descriptor]>>,
    },
}

impl Waiter {
    fn peer(&self) -> Option<PeerId> {
        match self {
            Self::Call(asker, _) => Some(asker.peer),
            Self::Message { from, .. } => *from,
        }
    }

    fn size(&self) -> Backlog {
        match self {
            Self::Call(..) => Backlog::default(),
            Self::Message { summary, .. } => Backlog::of(summary),
        }
    }
}

struct Start {
    /// Of its timer and of its launch.
    token: Token,
    starter: Starter,
    /// The bus's own messages are charged to nobody.
    waiting: Vec<(Waiter, Option<Charge>)>,
    /// What the waiting messages hold.
    backlog: Backlog,
}

impl Start {
    fn push(&mut self, waiter: Waiter, charge: Option<Charge>) {
        self.backlog.bytes += waiter.size().bytes;
        self.backlog.descriptors += waiter.size().descriptors;
        self.waiting.push((waiter, charge));
    }
}

#[derive(Default)]
pub(crate) struct Activation {
    starts: BTreeMap<String, Start>,
    shares: Shares,
    pub environment: BTreeMap<String, String>,
}

impl Activation {
    /// Drops what a departed peer left waiting, as dbus-daemon does. The starts go on.
    pub fn remove_peer(&mut self, peer: PeerId) {
        for start in self.starts.values_mut() {
            if start.waiting.iter().any(|(waiter, _)| waiter.peer() == Some(peer)) {
                start.backlog = Backlog::default();
                for (waiter, charge) in std::mem::take(&mut start.waiting) {
                    if waiter.peer() != Some(peer) {
                        start.push(waiter, charge);
                    } else if let Some(charge) = charge {
                        self.shares.remove(charge);
                    }
                }
            }
        }
    }

    fn names(&self, wanted: impl Fn(&Start) -> bool) -> Vec<String> {
        self.starts.iter().filter(|(_, start)| wanted(start)).map(|(name, _)| name.clone()).collect()
    }
}

impl Bus {
    /// Keeps a message until its destination, which has no owner, has been started.
    pub(crate) fn activate_for(
        &mut self,
        letter: &Letter<'_>,
        name: &str,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let Letter { from, message, .. } = *letter;
        let service = self.find_service(name, host)?;
        message.check_kind()?;
        if service.is_some() {
            self.check_passage(from, Target::Absent(name), &message.header(), host)?;
        }
        if let Some(start) = self.activation.starts.get(name) {
            start.backlog.check_room(&self.settings.limits)?;
        }
        // A copy, since the message may be a slice of a much larger buffer.
        let (bytes, summary) = (Bytes::copy_from_slice(message.bytes), Box::new(message.summary.clone()));
        let waiter = Waiter::Message {
            since: host.now(),
            from,
            bytes,
            summary,
            descriptors: letter.descriptors.clone(),
        };
        self.wait(name, service, waiter, host)
    }

    /// Handles StartServiceByName. With `None`, the answer comes when the start ends.
    pub(crate) fn activate(
        &mut self,
        asker: Asker,
        name: &str,
        host: &mut dyn Host,
    ) -> Result<Option<Started>, Error> {
        // dbus-daemon looks for the service file first, so this fails even for a name that has an owner.
        let service = self.find_service(name, host)?;
        if self.names.owner(name).is_some() {
            return Ok(Some(Started::AlreadyRunning));
        }
        self.wait(name, service, Waiter::Call(asker, host.now()), host).map(|()| None)
    }

    /// Gives `None` for systemd, if the bus relies on it.
    pub(crate) fn find_service(&mut self, name: &str, host: &mut dyn Host) -> Result<Option<Service>, Error> {
        if self.settings.systemd_activation && name == SYSTEMD {
            return Ok(None);
        }
        if !self.settings.services.contains_key(name)
            && !name.starts_with(':')
            && let Some(services) = host.rescan_services()
        {
            self.settings.services = services;
        }
        self.settings.services.get(name).cloned().map(Some).ok_or_else(|| Error::NotActivatable(name.into()))
    }

    fn charge_for(&self, sender: Option<PeerId>, size: Backlog) -> Option<Charge> {
        Some(Charge { peer: sender?, uid: self.peers.get(sender?)?.credentials.uid, size })
    }

    fn check_waiting_room(&self, name: &str, charge: Option<Charge>) -> Result<(), Error> {
        let limit = self.settings.limits.max_pending_service_starts;
        if self.activation.starts.values().map(|start| start.waiting.len()).sum::<usize>() >= limit {
            return Err(Error::TooManyStarts(name.into(), limit));
        }
        charge.map_or(Ok(()), |charge| self.activation.shares.check_room(charge, &self.settings.limits))
    }

    fn wait(
        &mut self,
        name: &str,
        service: Option<Service>,
        waiter: Waiter,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let charge = self.charge_for(waiter.peer(), waiter.size());
        self.check_waiting_room(name, charge)?;
        let mut start = match self.activation.starts.remove(name) {
            Some(start) => start,
            None => self.begin_start(name, service, waiter.peer(), host)?,
        };
        if let Some(charge) = charge {
            self.activation.shares.add(charge);
        }
        start.push(waiter, charge);
        self.activation.starts.insert(name.into(), start);
        Ok(())
    }

    /// Whether the bus itself would have to start this service as a user that its file does not name.
    fn lacks_user(&self, service: &Service) -> bool {
        let by_systemd = service.systemd_service.is_some() && self.settings.systemd_activation;
        service.user.is_none() && self.settings.service_helper && !by_systemd
    }

    fn begin_start(
        &mut self,
        name: &str,
        service: Option<Service>,
        cause: Option<PeerId>,
        host: &mut dyn Host,
    ) -> Result<Start, Error> {
        let token = self.tokens.next();
        let starter = match service {
            None => Starter::Nobody,
            Some(Service { systemd_service: Some(unit), .. }) if self.settings.systemd_activation => {
                self.request_unit(&unit, host)?;
                host.note(
                    cause,
                    &format_args!("Activating via systemd: service name='{name}' unit='{unit}'"),
                );
                Starter::Systemd(unit)
            }
            Some(service) if self.lacks_user(&service) => return Err(Error::NoUser),
            Some(service) => {
                host.note(cause, &format_args!("Activating service name='{name}'"));
                let environment = &self.activation.environment;
                host.start_service(Launch { token, name, service: &service, environment });
                Starter::Host
            }
        };
        host.set_timer(token, self.settings.limits.service_start_timeout);
        Ok(Start { token, starter, waiting: Vec::new(), backlog: Backlog::default() })
    }

    /// Delivers what waited for a name that now has an owner. The policy has its say again.
    pub(crate) fn name_taken(&mut self, name: &str, owner: PeerId, host: &mut dyn Host) {
        let Some(waiting) = self.end_start(name, false, host) else { return };
        host.note(Some(owner), &format_args!("Successfully activated service '{name}'"));
        for waiter in waiting {
            match waiter {
                Waiter::Call(asker, _) => {
                    self.send_return(asker, "u", Writer::of(Value::U32(Started::Success as u32)), None, host);
                }
                Waiter::Message { from, bytes, summary, descriptors, .. } => {
                    let sender = from.and_then(|peer| self.peers.name(peer)).cloned();
                    let sender = sender.as_deref().unwrap_or(driver::NAME);
                    let message = &Message { bytes: &bytes, summary: *summary };
                    let letter = Letter { from, sender, message, descriptors };
                    let outcome = self.unicast(&letter, owner, host);
                    self.report(&letter, Some(owner), outcome, host);
                }
            }
        }
    }

    /// Gives this error to all who wait for a [`Launch`]. Does nothing if that launch is over.
    pub fn start_failed(&mut self, token: Token, error_name: &str, text: &str, host: &mut impl Host) {
        for name in self.activation.names(|start| start.token == token) {
            host.note(None, &format_args!("Activated service '{name}' failed: {text}"));
            self.fail_start(&name, &Error::foreign(error_name, text), host);
        }
    }

    /// Handles systemd's ActivationFailure.
    pub(crate) fn unit_failed(&mut self, unit: &str, error: &Error, host: &mut dyn Host) {
        for name in
            self.activation.names(|start| matches!(&start.starter, Starter::Systemd(it) if it == unit))
        {
            host.note(None, &format_args!("Activation via systemd failed for unit '{unit}': {error}"));
            self.fail_start(&name, error, host);
        }
    }

    pub(crate) fn start_expired(&mut self, token: Token, host: &mut dyn Host) {
        for name in self.activation.names(|start| start.token == token) {
            let timeout = self.settings.limits.service_start_timeout.as_millis();
            let error = Error::StartTimedOut(name.as_str().into(), timeout);
            host.note(None, &error);
            self.fail_start(&name, &error, host);
        }
    }

    fn fail_start(&mut self, name: &str, error: &Error, host: &mut dyn Host) {
        let timed_out = matches!(error, Error::StartTimedOut(..));
        for waiter in self.end_start(name, timed_out, host).unwrap_or_default() {
            let asker = match waiter {
                Waiter::Call(asker, _) => asker,
                Waiter::Message { from: None, .. } => continue,
                Waiter::Message { from: Some(peer), bytes, summary, .. } => {
                    Message { bytes: &bytes, summary: *summary }.asker(peer)
                }
            };
            self.send_error(asker, error, host);
        }
    }

    fn end_start(&mut self, name: &str, timed_out: bool, host: &mut dyn Host) -> Option<Vec<Waiter>> {
        let Start { token, starter, waiting, .. } = self.activation.starts.remove(name)?;
        host.cancel_timer(token);
        if starter == Starter::Host {
            host.end_launch(token, timed_out);
        }
        for charge in waiting.iter().filter_map(|&(_, charge)| charge) {
            self.activation.shares.remove(charge);
        }
        Some(waiting.into_iter().map(|(waiter, _)| waiter).collect())
    }
}
