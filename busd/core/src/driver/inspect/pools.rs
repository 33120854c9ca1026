//! The list of pools.

use crate::driver::Call;
use crate::error::Error;
use crate::marshal::Writer;
use crate::{Bus, Workload};

/// Anybody may ask who owns a name. How busy a member is shows only to its own user, and to overseers.
pub(super) fn list(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    call.host.make_way();
    let sees_all = bus.check_oversight(call.from, "another user's pool").is_ok();
    let uid = bus.peers.uid(call.from);
    let is_shown = |name: &&str| {
        sees_all
            || bus
                .names
                .owner(name)
                .is_none_or(|owner| owner == call.from || uid.is_some() && bus.peers.uid(owner) == uid)
    };
    let mut body = Writer::default();
    body.array(8, bus.pools.names().filter(is_shown), |body, name| {
        body.string(name);
        body.array(8, bus.names.owners(name), |body, member| {
            let Workload { pending, dispatched, .. } = call.host.workload(member);
            body.string(bus.unique_name(member).unwrap_or_default());
            body.u64(pending + bus.replies.owed_by(member) as u64);
            body.u64(dispatched);
            body.u64(bus.pools.dispatched.get(&member).copied().unwrap_or(0));
        });
    });
    body.u32(sees_all.into());
    Ok(body)
}
