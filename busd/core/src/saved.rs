//! A bus as plain data, for the program that takes its place.
//!
//! Only facts are saved. Indexes, classes and what quotas charge are built anew from them, under the successor's own
//! configuration and without its limits: as in a reload, peers keep what they have. The shape of every type that can be
//! reached from [`Saved`] is a stored format, and changes only with the version that the host gives it.

mod keep;

use serde::{Deserialize, Serialize};

pub use self::keep::{Blob, Damaged, Fd, Keep, Kept};
use crate::driver::{Peaks, Statistics};
use crate::host::Tokens;
use crate::message::Asker;
use crate::reply::Pending;
use crate::rule::Rule;
use crate::{Bus, CallNote, Change, Credentials, Host, PeerId, Token};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    id: String,
    peers: Vec<Peer>,
    names_given: u64,
    names: crate::name::SavedNames,
    /// Of both lanes.
    calls: Vec<Call>,
    activation: crate::activation::SavedActivation,
    feeds: crate::feed::SavedFeeds,
    taps: Vec<crate::tap::SavedTap>,
    /// Those who wait for a reload, if one is wanted.
    reload: Option<Vec<Asker>>,
    reexecution: crate::reexec::Reexecution,
    tokens: Tokens,
    driver_serial: u32,
    relayed: u64,
    dispatched: u64,
    statistics: Statistics,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Peer {
    id: PeerId,
    name: Option<String>,
    credentials: Credentials,
    cgroup: Option<String>,
    accepts_descriptors: bool,
    overdraft: usize,
    peaks: Peaks,
    dispatched: u64,
    /// Each with how often it was added, and its hits.
    rules: Vec<(String, usize, u64)>,
    /// A monitor's rules, with their hits.
    monitors: Option<Vec<(String, u64)>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    caller: PeerId,
    callee: PeerId,
    serial: u32,
    note: CallNote,
    timer: Option<Token>,
}

impl Bus {
    /// No message may be on its way in the kernel.
    pub fn save(&self, keep: &mut Keep, host: &impl Host) -> Saved {
        let peers = || self.peers.within(PeerId::MIN..=PeerId::MAX);
        let inline = peers().flat_map(|(caller, _)| {
            let waits = host.inline_waits(caller).into_iter();
            waits.map(move |(callee, serial, note)| Call { caller, callee, serial, note, timer: None })
        });
        let tracked = self.replies.all().map(|(Pending { caller, callee, serial }, note, timer)| Call {
            caller,
            callee,
            serial,
            note,
            timer,
        });
        Saved {
            id: self.settings.id.clone(),
            peers: peers().map(|(id, peer)| self.save_peer(id, peer, host)).collect(),
            names_given: self.peers.names_given,
            names: self.names.save(),
            calls: tracked.chain(inline).collect(),
            activation: self.activation.save(keep),
            feeds: self.feeds.save(),
            taps: self.taps.save(),
            reload: self.reloads.save(),
            reexecution: self.reexecution,
            tokens: self.tokens,
            driver_serial: self.driver_serial,
            relayed: self.relayed,
            dispatched: self.pools.total,
            statistics: self.statistics,
        }
    }

    fn save_peer(&self, id: PeerId, peer: &crate::peer::Peer, host: &impl Host) -> Peer {
        let rules = self.matches.listed(id, (0, 0));
        let monitors = self.watchers.monitors.get(&id);
        Peer {
            id,
            name: peer.name.as_deref().map(Into::into),
            credentials: peer.credentials.clone(),
            cgroup: peer.cgroup.as_deref().map(Into::into),
            accepts_descriptors: peer.accepts_descriptors,
            overdraft: peer.overdraft,
            peaks: peer.peaks,
            dispatched: self.pools.dispatched.get(&id).copied().unwrap_or(0),
            rules: rules
                .map(|(_, number, it)| (it.rule.to_string(), it.count, it.hits + host.inline_hits(number)))
                .collect(),
            monitors: monitors
                .map(|rules| rules.iter().map(|(rule, hits)| (rule.to_string(), *hits)).collect()),
        }
    }

    /// Makes a new bus the saved one, in place of [`start`](Self::start). The host must have its connections, feeds and
    /// taps back by now. It is told all that the router mirrors, and afterwards sets the timers as they were.
    ///
    /// # Errors
    ///
    /// The state contradicts itself. The bus is then of no use.
    pub fn restore(&mut self, saved: Saved, kept: &mut Kept, host: &mut impl Host) -> Result<(), Damaged> {
        self.settings.id = saved.id;
        (self.tokens, self.driver_serial, self.relayed) = (saved.tokens, saved.driver_serial, saved.relayed);
        (self.statistics, self.reexecution) = (saved.statistics, saved.reexecution);
        (self.peers.names_given, self.pools.total) = (saved.names_given, saved.dispatched);
        for peer in &saved.peers {
            self.restore_peer(peer, host);
        }
        self.names.restore(saved.names, &self.peers)?;
        self.start(host);
        for name in self.names.all().map(str::to_owned).collect::<Vec<_>>() {
            host.publish(Change::Owner { name: &name, owner: self.names.owner(&name) });
            self.publish_owners(&name, host);
        }
        for peer in saved.peers {
            self.restore_rules(peer, host)?;
        }
        self.restore_activation(saved.activation, kept)?;
        self.restore_feeds(saved.feeds, host)?;
        self.restore_taps(saved.taps, host)?;
        self.count_watchers(None, host);
        for call in saved.calls {
            self.restore_call(call, host);
        }
        // The configuration may have made a name a pool.
        self.pools.active.clone().iter().for_each(|name| self.fill_pool(name, host));
        self.reloads.restore(saved.reload, host);
        Ok(())
    }

    fn restore_peer(&mut self, saved: &Peer, host: &mut dyn Host) {
        self.peers.insert(saved.id, saved.credentials.clone(), saved.accepts_descriptors);
        if let Some(name) = &saved.name {
            self.peers.set_name(saved.id, name.as_str().into(), saved.cgroup.as_deref().map(Into::into));
            host.publish(Change::Named { peer: saved.id, name });
        }
        if let Some(peer) = self.peers.get_mut(saved.id) {
            (peer.overdraft, peer.peaks, peer.monitors) =
                (saved.overdraft, saved.peaks, saved.monitors.is_some());
        }
        self.pools.dispatched.extend((saved.dispatched > 0).then_some((saved.id, saved.dispatched)));
    }

    fn restore_rules(&mut self, saved: Peer, host: &mut dyn Host) -> Result<(), Damaged> {
        for (text, count, hits) in saved.rules {
            let rule = self.restore_rule(&text)?;
            (0..count).for_each(|_| self.matches.holdings.add((saved.id, saved.credentials.uid)));
            self.matches.insert(saved.id, rule, (count, hits), &self.names, host);
        }
        if let Some(rules) = saved.monitors {
            let rules = rules.iter().map(|(text, hits)| Ok((self.restore_rule(text)?, *hits)));
            self.watchers.monitors.insert(saved.id, rules.collect::<Result<_, _>>()?);
        }
        Ok(())
    }

    pub(crate) fn restore_rule(&self, text: &str) -> Result<Rule, Damaged> {
        Rule::parse_any_length(text, self.settings.hash_seed).map_err(|_| Damaged("a match rule"))
    }

    /// A reply slot may outlast its callee by a moment.
    fn restore_call(&mut self, Call { caller, callee, serial, note, timer }: Call, host: &mut impl Host) {
        let is_there = |peer| self.peers.get(peer).is_some_and(|peer| !peer.monitors);
        match (is_there(caller), is_there(callee)) {
            (false, _) => {}
            (true, false) => self.fail_call(caller, serial, host),
            (true, true) => {
                let timer =
                    timer.map(|token| (token, self.settings.limits.reply_timeout.unwrap_or_default()));
                self.replies.insert(
                    Pending { caller, callee, serial },
                    note,
                    timer,
                    || self.peers.uid(caller),
                    host,
                );
            }
        }
    }
}
