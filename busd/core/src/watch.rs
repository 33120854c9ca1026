//! Monitors and eavesdroppers: peers that see what is meant for others.
//!
//! A monitor sees a message before the policy does, and so also one that goes nowhere. An eavesdropper sees
//! only what was delivered, and only as the policy allows. The host hears of a watcher before the watcher is
//! answered, so that nothing passes it by in the kernel.

use std::collections::BTreeMap;

use busway_shared::frame::field;
use busway_shared::rule::Matcher;

use crate::delivery::by_peer;
use crate::index::RuleId;
use crate::route::Letter;
use crate::rule::Rule;
use crate::{Bus, Change, Host, PeerId, driver};

#[derive(Default)]
pub(crate) struct Watchers {
    /// Each rule has its hits. A peer that is still becoming a monitor has no rules yet.
    pub monitors: BTreeMap<PeerId, Vec<(Rule, u64)>>,
    /// The count that the host knows.
    published: usize,
}

impl Bus {
    /// Shows a message to the monitors and the taps. `to` is the peer that its DESTINATION stands for.
    pub(crate) fn capture(&mut self, letter: &Letter<'_>, to: Option<PeerId>, host: &mut dyn Host) {
        self.monitor(letter, to, host);
        self.tap(letter, to, host);
    }

    /// Shows it to the monitors alone.
    pub(crate) fn monitor(&mut self, letter: &Letter<'_>, to: Option<PeerId>, host: &mut dyn Host) {
        let selected = self.monitoring(letter, to);
        if !selected.is_empty()
            && let Ok(outgoing) = letter.stamp()
        {
            for (monitor, positions) in by_peer(&selected) {
                // A monitor that cannot take a message misses it, and that is no news for other monitors.
                if self.offer(letter.from, monitor, &outgoing, host).is_ok()
                    && let Some(rules) = self.watchers.monitors.get_mut(&monitor)
                {
                    positions.for_each(|position| rules[position].1 += 1);
                }
            }
        }
    }

    /// The monitors' rules that match a message, as positions in their lists.
    pub(crate) fn monitoring(&self, letter: &Letter<'_>, to: Option<PeerId>) -> Vec<(PeerId, usize)> {
        let mut selected = Vec::new();
        for (&monitor, rules) in &self.watchers.monitors {
            let matching = rules.iter().enumerate().filter(|(_, (rule, _))| self.selects(rule, letter, to));
            selected.extend(matching.map(|(position, _)| (monitor, position)));
        }
        selected
    }

    /// Passes a delivered message on to the eavesdroppers. `to` is the peer that has it already.
    pub(crate) fn eavesdrop(&mut self, letter: &Letter<'_>, to: Option<PeerId>, host: &mut dyn Host) {
        // The message has been delivered, so its sender must not hear of a failure.
        self.distribute(letter, &self.eavesdropping(letter, to), host).ok();
    }

    /// The eavesdroppers' rules that match a message.
    pub(crate) fn eavesdropping(&self, letter: &Letter<'_>, to: Option<PeerId>) -> Vec<(PeerId, RuleId)> {
        let selects = |id| self.matches.get(id).is_some_and(|it| self.selects(&it.rule, letter, to));
        self.matches.eavesdropping().filter(|&(peer, id)| Some(peer) != to && selects(id)).collect()
    }

    /// Publishes the number of watchers, if it changed. `asker` is the peer whose call may have raised it.
    pub(crate) fn count_watchers(&mut self, asker: Option<PeerId>, host: &mut dyn Host) {
        let mut peers: Vec<_> = self.matches.eavesdropping().map(|(peer, _)| peer).collect();
        peers.dedup();
        peers.retain(|peer| !self.watchers.monitors.contains_key(peer));
        let count = peers.len() + self.watchers.monitors.len() + self.taps.watchers();
        if std::mem::replace(&mut self.watchers.published, count) != count {
            host.publish(Change::Watchers { count, newcomer: asker });
        }
    }

    /// Finishes BecomeMonitor, once it is answered.
    pub(crate) fn become_monitor(&mut self, peer: PeerId, rules: Vec<Rule>, host: &mut dyn Host) {
        self.close_feeds(peer, host);
        self.close_tap(peer, host);
        // The unique name goes first: its NameLost is what clients wait for.
        for name in self.names.claimed_by(peer).into_iter().rev() {
            self.release_name(peer, &name, host);
        }
        let Some(state) = self.peers.get_mut(peer) else { return };
        state.monitors = true;
        self.matches.remove_peer(peer, state.name.as_deref(), host);
        self.watchers.monitors.insert(peer, rules.into_iter().map(|rule| (rule, 0)).collect());
        self.count_watchers(None, host);
        self.end_calls(peer, Vec::new(), host);
        host.retire(peer);
        host.note(Some(peer), &"It became a monitor");
    }

    /// Whether a rule matches, taking it to have `eavesdrop=true`.
    pub(crate) fn selects(&self, rule: &Rule, letter: &Letter<'_>, to: Option<PeerId>) -> bool {
        let (bytes, summary): (&[u8], _) = (letter.message.bytes, &letter.message.summary);
        // A name stands for its owner. At an end that is no peer, it is compared as it is written.
        let is = |name: &str, peer: Option<PeerId>, written: Option<&str>| match peer {
            Some(peer) => self.names.is_owner(name, peer),
            None => written == Some(name),
        };
        let destination = letter.message.text(field::DESTINATION);
        rule.kind.is_none_or(|kind| kind == summary.kind)
            && rule.sender.as_deref().is_none_or(|name| is(name, letter.from, Some(driver::NAME)))
            && rule.destination.as_deref().is_none_or(|name| is(name, to, destination))
            && Matcher::default().matches(&*rule.conditions, bytes, summary)
    }
}
