//! The methods and signals of `org.freedesktop.DBus` that concern names.
//!
//! Every change of owner goes through [`Bus::announce`], which keeps the match rules, the host and the
//! messages that wait for the name in step.

use busway_shared::validate::Syntax;
use smallvec::SmallVec;

use super::{Call, NAME, Sequel};
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::name::{Flags, Released, Requested, Transfer};
use crate::{Bus, Change, Host, PeerId, Resource};

pub(super) fn hello(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let is_limited = bus.quotas.of(bus.peers.uid(call.from))[Resource::ConnectionsPerCgroup].is_some();
    let cgroup = is_limited.then(|| call.host.cgroup(call.from)).flatten().map(Into::into);
    let name = bus.peers.give_name(call.from, cgroup, &bus.settings.limits, &bus.quotas)?;
    call.host.publish(Change::Named { peer: call.from, name: &name });
    bus.classify(call.from, true, call.host);
    call.sequel = Sequel::Welcome;
    Ok(Writer::of(Value::Str(&name)))
}

pub(super) fn request(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let (name, flags) = (call.arguments.string(), Flags(call.arguments.u32()));
    let caller = || bus.unique_name(call.from).unwrap_or_default().into();
    let limit = bus.settings.limits.max_names_per_connection;
    match name {
        _ if !Syntax::BusName.accepts(name.as_bytes()) => return Err(Error::RequestInvalid(name.into())),
        _ if name.starts_with(':') => return Err(Error::RequestUnique(name.into())),
        NAME => return Err(Error::RequestDriver(caller())),
        _ => bus.check_own(call.from, name, call.host)?,
    }
    if bus.names.count(call.from) >= limit {
        return Err(Error::TooManyNames(caller(), limit));
    }
    let (holder, is_new) = ((call.from, bus.peers.uid(call.from)), !bus.names.has_place(call.from, name));
    if is_new {
        bus.names.holdings.check(holder, Resource::Names, &bus.quotas)?;
    }
    let (answer, transfer) = match bus.request_in_pool(name, call.from, flags) {
        Ok(flags) => bus.names.request(name, call.from, flags),
        Err(answer) => (answer, None),
    };
    if is_new && bus.names.has_place(call.from, name) {
        bus.names.holdings.add(holder);
    }
    bus.raise_peaks(call.from);
    bus.claim_changed(call.from, name, call.host);
    bus.announce(name, transfer, call.host);
    bus.fill_pool(name, call.host);
    let has_joined = matches!(answer, Requested::InQueue) && bus.names.is_owner(name, call.from);
    let answer = if has_joined { Requested::PrimaryOwner } else { answer };
    Ok(Writer::of(Value::U32(answer as u32)))
}

pub(super) fn release(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    match name {
        _ if !Syntax::BusName.accepts(name.as_bytes()) => return Err(Error::ReleaseInvalid(name.into())),
        _ if name.starts_with(':') => return Err(Error::ReleaseUnique(name.into())),
        NAME => return Err(Error::ReleaseDriver),
        _ => {}
    }
    Ok(Writer::of(Value::U32(bus.release_name(call.from, name, call.host) as u32)))
}

pub(super) fn has_owner(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    Ok(Writer::of(Value::Bool(name == NAME || bus.names.owner(name).is_some())))
}

pub(super) fn list(bus: &mut Bus, _: &mut Call<'_>) -> Result<Writer, Error> {
    let mut body = Writer::default();
    body.array(4, [NAME].into_iter().chain(bus.names.all()), Writer::string);
    Ok(body)
}

pub(super) fn owner(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    let owner =
        if name == NAME { Some(NAME) } else { bus.names.owner(name).and_then(|peer| bus.unique_name(peer)) };
    Ok(Writer::of(Value::Str(owner.ok_or_else(|| Error::NoOwner("owner", name.into()))?)))
}

pub(super) fn queued_owners(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    if name == NAME {
        return Ok(Writer::of(Value::Strs(&[NAME])));
    }
    let queue = bus.names.queue(name).ok_or_else(|| Error::NoOwner("owners", name.into()))?;
    let mut body = Writer::default();
    body.array(4, queue.filter_map(|peer| bus.unique_name(peer)), Writer::string);
    Ok(body)
}

impl Bus {
    /// Makes a peer that has just said Hello the owner of its unique name.
    pub(super) fn own_unique_name(&mut self, peer: PeerId, host: &mut dyn Host) {
        let Some(name) = self.peers.name(peer).cloned() else { return };
        let (_, transfer) = self.names.request(&name, peer, Flags::default());
        self.raise_peaks(peer);
        self.announce(&name, transfer, host);
    }

    pub(crate) fn release_name(&mut self, peer: PeerId, name: &str, host: &mut dyn Host) -> Released {
        let was_owner = self.names.is_owner(name, peer);
        let (answer, transfer) = self.names.release(name, peer);
        match transfer {
            Some(_) => self.announce(name, transfer, host),
            None if was_owner => {
                self.publish_owners(name, host);
                self.claim_changed(peer, name, host);
                self.send_signal(peer, "NameLost", name, host);
            }
            None => self.claim_changed(peer, name, host),
        }
        self.fill_pool(name, host);
        answer
    }

    /// Brings all that depends on who owns a name up to date, but for the host's primary owner.
    pub(crate) fn publish_owners(&mut self, name: &str, host: &mut dyn Host) {
        let owners: SmallVec<[PeerId; 1]> = self.names.owners(name).collect();
        self.publish_pool(name, &owners, host);
        self.matches.owners_changed(name, &owners, host);
        self.refilter_feeds(name, host);
        self.refilter_taps(name, host);
    }

    fn announce(&mut self, name: &str, transfer: Option<Transfer>, host: &mut dyn Host) {
        let Some(transfer) = transfer else { return };
        host.publish(Change::Owner { name, owner: transfer.new });
        self.publish_owners(name, host);

        let [old, new] = [transfer.old, transfer.new].map(|peer| self.peers.name(peer?).cloned());
        if let Some(peer) = transfer.old {
            self.claim_changed(peer, name, host);
            self.send_signal(peer, "NameLost", name, host);
        }
        self.broadcast_signal(
            "NameOwnerChanged",
            &[name, old.as_deref().unwrap_or(""), new.as_deref().unwrap_or("")],
            host,
        );
        if let Some(peer) = transfer.new.filter(|_| !transfer.was_member) {
            self.send_signal(peer, "NameAcquired", name, host);
            self.name_taken(name, peer, host);
        }
    }
}
