//! Whether a peer can take a message, and handing one to those whose rules match.
//!
//! The checks change nothing, so that Explain runs the very ones that routing does.

use crate::access::Target;
use crate::error::Error;
use crate::index::RuleId;
use crate::reply::Pending;
use crate::route::Letter;
use crate::{Backlog, Bus, Cause, Host, Outgoing, PeerId};

impl Bus {
    /// Checks that a peer's queue is not full, and that the quota of whoever causes the message has room for it.
    pub(crate) fn check_queue(
        &self,
        to: PeerId,
        cause: Cause,
        size: Backlog,
        host: &dyn Host,
    ) -> Result<(), Error> {
        let backlog = host.backlog(to);
        backlog.check_room(&self.settings.limits)?;
        if backlog.charges(size) {
            host.check_quota(to, cause, size)?;
        }
        Ok(())
    }

    /// Checks that a message can go to its addressee, the policy aside. Gives the call that it would leave waiting.
    pub(crate) fn check_delivery(
        &self,
        letter: &Letter<'_>,
        to: PeerId,
        cause: Cause,
        size: Backlog,
        host: &dyn Host,
    ) -> Result<Option<Pending>, Error> {
        let (message, limits) = (letter.message, &self.settings.limits);
        let recipient = self.peers.get(to).ok_or(Error::CalleeLeft)?;
        self.check_queue(to, cause, size, host)?;
        let caller = letter.from.filter(|_| message.expects_reply());
        let call = caller.map(|caller| Pending { caller, callee: to, serial: message.summary.serial });
        if let Some(call) = call {
            let uid = || self.peers.uid(call.caller);
            self.replies.check(call, limits.max_replies_per_connection, (uid, &self.quotas), host)?;
        }
        recipient.check_descriptors(letter.descriptors.is_some())?;
        Ok(call)
    }

    /// Checks that a peer can take a message that nobody waits for.
    pub(crate) fn check_offer(
        &self,
        from: Option<PeerId>,
        to: PeerId,
        size: Backlog,
        host: &dyn Host,
    ) -> Result<(), Error> {
        self.check_queue(to, Cause::Asked(from), size, host)?;
        self.peers.get(to).map_or(Ok(()), |peer| peer.check_descriptors(size.descriptors > 0))
    }

    /// Sends a message that nobody waits for, if the peer can take it.
    pub(crate) fn offer(
        &mut self,
        from: Option<PeerId>,
        to: PeerId,
        message: &Outgoing,
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        let room = self.check_queue(to, Cause::Asked(from), message.size(), host);
        let Some(peer) = self.peers.get_mut(to).filter(|peer| !peer.leaving) else { return Ok(()) };
        room.inspect_err(|full| match (from, full.for_log()) {
            (Some(from), why) => host.refused(from, Some(to), &why),
            (None, why) => {
                host.refused(to, None, &format_args!("A message from the bus to it was dropped. {why}"))
            }
        })?;
        peer.overdraft = 0;
        peer.check_descriptors(message.descriptors.is_some())?;
        host.send_charged(to, message, if peer.monitors { Cause::Due(from) } else { Cause::Asked(from) });
        Ok(())
    }

    /// Sends a message to the peers of these rules, which are sorted by peer. One that cannot take it or may not
    /// have it misses it, and only monitors are told. Its rules then get no hit, which would tell of the message.
    pub(crate) fn distribute(
        &mut self,
        letter: &Letter<'_>,
        selected: &[(PeerId, RuleId)],
        host: &mut dyn Host,
    ) -> Result<(), Error> {
        if selected.is_empty() {
            return Ok(());
        }
        let (header, outgoing) = (letter.message.header(), letter.stamp()?);
        for (to, rules) in by_peer(selected) {
            let outcome = (self.check_passage(letter.from, Target::Subscriber(to), &header, host))
                .and_then(|()| self.offer(letter.from, to, &outgoing, host));
            match outcome {
                Ok(()) => rules.for_each(|id| self.matches.count_hit(id)),
                Err(error) => self.capture_error(letter.from, letter.message.summary.serial, &error, host),
            }
        }
        Ok(())
    }
}

/// Each peer in a sorted list of rules, with its own.
pub(crate) fn by_peer(
    selected: &[(PeerId, usize)],
) -> impl Iterator<Item = (PeerId, impl Iterator<Item = usize>)> {
    let groups = selected.chunk_by(|one, next| one.0 == next.0);
    groups.filter_map(|group| Some((group.first()?.0, group.iter().map(|&(_, id)| id))))
}
