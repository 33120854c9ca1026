//! Enforces the policy, and tells the router what it may do unasked.
//!
//! A peer's class follows its names at once. It gains a name's labels before the name is published as its
//! own, and loses them only after, so that no message to a name escapes the rules about that name.

use busway_shared::lane::maps::Decision;

use crate::error::Error;
use crate::message::Header;
use crate::peer::Peers;
use crate::policy::judge::{Ruling, Standing, verdicts};
use crate::policy::rules::{Facts, Verdict};
use crate::rule::kind_name;
use crate::{Bus, Change, Denial, Ground, Host, PeerId, driver};

/// Clients can make up classes by their choice of names. With this many unused, all are numbered afresh.
const SPARE_CLASSES: usize = 1024;

/// Who would get a message.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Driver,
    /// A service that is yet to start. It is taken to have this name and no other.
    Absent(&'a str),
    /// The owner of the DESTINATION, and whether it waits for this message as a reply.
    Addressee {
        peer: PeerId,
        requested: bool,
    },
    /// A peer with a rule that matches: an eavesdropper, if the message has a DESTINATION.
    Subscriber(PeerId),
}

impl Target<'_> {
    pub fn peer(self) -> Option<PeerId> {
        match self {
            Self::Driver | Self::Absent(_) => None,
            Self::Addressee { peer, .. } | Self::Subscriber(peer) => Some(peer),
        }
    }
}

impl Bus {
    /// Checks that a message from a peer, or with `None` from the driver, may reach a target.
    pub(crate) fn check_passage(
        &mut self,
        from: Option<PeerId>,
        target: Target<'_>,
        header: &Header<'_>,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let decision = self.judge_passage(from, target, header, &mut |denial| host.denied(denial))?;
        if let (Some(from), Some(to), Some(decision)) = (from, target.peer(), decision) {
            host.publish(Change::Permit { from, to, decision });
        }
        Ok(())
    }

    /// The same, without telling the host. Gives the decision, if the router needs one and may have it.
    pub(crate) fn judge_passage(
        &mut self,
        from: Option<PeerId>,
        target: Target<'_>,
        header: &Header<'_>,
        log: &mut dyn FnMut(Denial<'_>),
    ) -> Result<Option<Decision>, Error> {
        let (sender, recipient, facts) = self.case(from, target, header)?;
        let (logged, rejected) = match self.judge.rule(&sender, &recipient, &facts) {
            Ruling::Allowed(decision) => return Ok(decision),
            Ruling::Contested { logged, rejected } => (logged, rejected),
        };
        let passage =
            describe_passage(&self.peers, from, target.peer(), header, facts.requested == Some(true));
        if let (Some(verdict), Some(peer)) = (logged, from) {
            let what = format_args!("Would reject message, {} matched rules; {passage}", verdict.matched);
            log(Denial { peer, what: &what, ground: verdict.ground });
        }
        let Some((complaint, verdict)) = rejected else { return Ok(None) };
        let error = Error::Rejected(format!("{complaint}, {} matched rules; {passage}", verdict.matched));
        // Keeping signals from subscribers is what many policies are for, and dbus-daemon does not log it.
        if let Some(peer) = from.or(target.peer()).filter(|_| !matches!(target, Target::Subscriber(_))) {
            log(Denial { peer, what: &error, ground: verdict.ground });
        }
        Err(error)
    }

    /// What the send rules say of a passage, and the receive rules.
    pub(crate) fn verdicts(
        &mut self,
        from: Option<PeerId>,
        target: Target<'_>,
        header: &Header<'_>,
    ) -> [Option<Verdict<'_>>; 2] {
        let Ok((sender, recipient, facts)) = self.case(from, target, header) else { return [None; 2] };
        verdicts(&self.judge.rules, &sender, &recipient, &facts)
    }

    /// All that the policy may know of a passage: its two ends, and its message.
    fn case(
        &mut self,
        from: Option<PeerId>,
        target: Target<'_>,
        header: &Header<'_>,
    ) -> Result<(Standing, Standing, Facts), Error> {
        let facts = Facts {
            kind: header.kind,
            atoms: self.judge.rules.atoms_of(header),
            broadcast: header.destination.is_none(),
            requested: header
                .reply_serial
                .map(|_| matches!(target, Target::Addressee { requested: true, .. })),
            descriptors: header.descriptors,
            eavesdropped: matches!(target, Target::Subscriber(_)) && header.destination.is_some(),
        };
        let standing = |peer: Option<PeerId>| match peer {
            Some(peer) => self.peers.get(peer).map(|peer| peer.standing.clone()).ok_or(Error::CalleeLeft),
            None => Ok(self.judge.driver.clone()),
        };
        let (sender, mut recipient) = (standing(from)?, standing(target.peer())?);
        if let Target::Absent(name) = target {
            recipient = self.judge.standing(None, [name]);
        }
        Ok((sender, recipient, facts))
    }

    pub(crate) fn check_own(&self, peer: PeerId, name: &str, host: &mut dyn Host) -> Result<(), Error> {
        let credentials = &self.peers.get(peer).ok_or(Error::NoHello)?.credentials;
        self.judge.rules.check_own(credentials, name).map_err(|ground| {
            let error = Error::MayNotOwn(self.unique_name(peer).unwrap_or_default().into(), name.into());
            host.denied(Denial { peer, what: &error, ground });
            error
        })
    }

    /// Whether a peer is root or the bus's own user.
    pub(crate) fn is_privileged(&self, peer: PeerId) -> bool {
        let uid = self.peers.uid(peer);
        uid.is_some_and(|uid| uid == 0 || Some(uid) == self.settings.credentials.uid)
    }

    pub(crate) fn check_privileged(
        &self,
        peer: PeerId,
        method: &'static str,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        if self.is_privileged(peer) {
            return Ok(());
        }
        let error = self.unprivileged(peer, method);
        host.denied(Denial { peer, what: &error, ground: Ground::BuiltIn });
        Err(error)
    }

    pub(crate) fn unprivileged(&self, peer: PeerId, method: &'static str) -> Error {
        let uid = self.peers.uid(peer);
        Error::Unprivileged {
            method,
            caller: self.unique_name(peer).unwrap_or_default().into(),
            process: describe_process(&self.peers, peer),
            user: uid.map_or_else(|| "unknown uid".into(), |uid| format!("uid {uid}")),
        }
    }

    /// A peer may have joined or left a name's queue.
    pub(crate) fn claim_changed(&mut self, peer: PeerId, name: &str, host: &mut dyn Host) {
        if self.judge.rules.labels(name).next().is_some() {
            self.classify(peer, false, host);
        }
    }

    /// Brings a peer's class up to date, and publishes it if it changed or the host knows none.
    pub(crate) fn classify(&mut self, peer: PeerId, unknown: bool, host: &mut dyn Host) {
        if self.judge.classes() > SPARE_CLASSES + 2 * self.peers.named() + self.settings.services.len() {
            self.judge.forget();
            self.publish_policy(host);
        } else {
            self.assign_class(peer, unknown, host);
        }
    }

    /// Publishes the atoms and all classes of a judge that knows no peer.
    pub(crate) fn publish_policy(&mut self, host: &mut dyn Host) {
        host.publish(Change::Atoms(&self.judge.rules.atoms()));
        for peer in self.peers.all() {
            self.assign_class(peer, true, host);
        }
    }

    fn assign_class(&mut self, id: PeerId, unknown: bool, host: &mut dyn Host) {
        let Some(peer) = self.peers.get_mut(id).filter(|peer| !peer.leaving) else { return };
        let Some(unique_name) = peer.name.as_deref() else { return };
        let standing = self.judge.standing(Some(&peer.credentials), self.names.of(id).chain([unique_name]));
        if unknown || standing.class != peer.standing.class {
            host.publish(Change::Class { peer: id, class: standing.class });
        }
        peer.standing = standing;
        self.feeds.regroup();
    }
}

/// The second half of dbus-daemon's complaints.
fn describe_passage(
    peers: &Peers,
    from: Option<PeerId>,
    to: Option<PeerId>,
    header: &Header<'_>,
    requested: bool,
) -> String {
    let sender = from.and_then(|peer| peers.name(peer)).map(|name| &**name);
    let [sender, interface, member, error] =
        [sender, header.interface, header.member, header.error].map(|text| text.unwrap_or("(unset)"));
    format!(
        "type=\"{}\", sender=\"{sender}\" ({}) interface=\"{interface}\" member=\"{member}\" \
         error name=\"{error}\" requested_reply=\"{}\" destination=\"{}\" ({})",
        kind_name(header.kind),
        from.map_or_else(|| "(bus)".into(), |peer| describe_process(peers, peer)),
        u8::from(requested),
        header.destination.unwrap_or(driver::NAME),
        to.map_or_else(|| "bus".into(), |peer| describe_process(peers, peer)),
    )
}

fn describe_process(peers: &Peers, peer: PeerId) -> String {
    let credentials = peers.get(peer).map(|peer| &peer.credentials);
    let numbers = credentials.into_iter().flat_map(|it| [("uid", it.uid), ("pid", it.pid)]);
    let known: Vec<_> = numbers.filter_map(|(key, number)| Some(format!("{key}={}", number?))).collect();
    known.join(" ")
}
