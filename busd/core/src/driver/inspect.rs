//! `org.busway.Inspect1`, and who may see what of it.
//!
//! Whoever could read everything as a monitor sees everything. Others see the peers of their own user.

mod description;
mod explain;
mod lists;
mod page;
mod pools;
mod quotas;

use busway_shared::frame::kind;

use super::{Call, Interface, NAME, PATH, method, monitoring};
use crate::access::Target;
use crate::error::{Error, INVALID_ARGS};
use crate::marshal::Writer;
use crate::message::Header;
use crate::{Bus, PeerId};

pub(super) const INTERFACE: Interface = Interface {
    name: "org.busway.Inspect1",
    any_path: false,
    optional: true,
    methods: &[
        method("ListRules", &["s", "s"], "(a(ssuts)sb)", lists::rules),
        method("ListPeers", &["s", "s"], "(aa{sv}sb)", lists::peers),
        method("ListCalls", &["s", "s"], "(a(ssutss)sb)", lists::calls),
        method("ListCharges", &["s", "s"], "(a(sa{st}tt)sb)", quotas::of_peers),
        method("ListPools", &[], "(a(sa(sttt))b)", pools::list),
        method("GetQuotas", &[], "(a(ua{s(tt)})b)", quotas::of_users),
        method("Explain", &["a{sv}"], "a{sv}", explain::explain),
        method("GetPrograms", &[], "(a(suss)a(susxut))", programs),
    ],
    signals: &[],
    properties: &[],
};

pub(super) fn invalid(text: &str) -> Error {
    Error::foreign(INVALID_ARGS, text)
}

impl Bus {
    /// Checks that BecomeMonitor would let a peer in. `what` is what it wants to see.
    pub(super) fn check_oversight(&mut self, peer: PeerId, what: &str) -> Result<(), Error> {
        let header = Header {
            kind: kind::CALL,
            path: Some(PATH),
            interface: Some(monitoring::INTERFACE.name),
            member: Some("BecomeMonitor"),
            destination: Some(NAME),
            ..Header::default()
        };
        let lack = if !self.is_privileged(peer) {
            "only root and the bus's own user have"
        } else if self.judge_passage(Some(peer), Target::Driver, &header, &mut |_| {}).is_err() {
            "the bus's policy does not give this user"
        } else {
            return Ok(());
        };
        Err(Error::Rejected(format!("Seeing {what} takes the right to call BecomeMonitor, which {lack}")))
    }

    /// The peer that owns a name, or the monitor that once had it.
    fn peer_named(&self, name: &str) -> Result<PeerId, Error> {
        if name == NAME {
            return Err(invalid("org.freedesktop.DBus is the bus itself, not one of its peers"));
        }
        let monitor =
            || self.watchers.monitors.keys().copied().find(|&it| self.unique_name(it) == Some(name));
        self.names.owner(name).or_else(monitor).ok_or_else(|| Error::NoOwner("owner", name.into()))
    }
}

fn programs(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    bus.check_oversight(call.from, "the bus's programs and maps")?;
    call.host.make_way();
    let (programs, maps) = call.host.loaded();
    let mut body = Writer::default();
    body.array(8, programs, |body, (name, id, kind, place)| {
        body.string(&name);
        body.u32(id);
        body.string(&kind);
        body.string(&place);
    });
    body.array(8, maps, |body, (name, id, kind, used, capacity, memory)| {
        body.string(&name);
        body.u32(id);
        body.string(&kind);
        body.u64(used.cast_unsigned());
        body.u32(capacity);
        body.u64(memory);
    });
    Ok(body)
}
