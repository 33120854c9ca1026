//! Who holds what: each user's quota with what it uses, and what is charged to each peer.

use std::collections::BTreeMap;

use super::page::{Page, Place};
use crate::driver::Call;
use crate::error::Error;
use crate::marshal::Writer;
use crate::quota::Resource;
use crate::{Bus, Usage};

/// Stands for the anonymous peers' user, as no account has this number.
const NO_UID: u32 = u32::MAX;

pub(super) fn of_users(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    call.host.make_way();
    let sees_all = bus.check_oversight(call.from, "another user's quota").is_ok();
    let (asker, admitted) = (bus.peers.uid(call.from), &bus.peers.admissions);
    // What a user has queued for others outlasts its connections.
    let mut users = call.host.usage_by_user();
    let counts = admitted.by_user.iter().flat_map(|(&uid, connections)| {
        [
            (Resource::Rules, bus.matches.holdings.of_user(uid)),
            (Resource::Names, bus.names.holdings.of_user(uid)),
            (Resource::Calls, bus.replies.holdings.of_user(uid)),
            (Resource::Connections, connections),
        ]
        .map(|held| (uid, held))
    });
    let processes = admitted.by_process.iter().map(|(key, n)| (key.0, (Resource::ConnectionsPerProcess, n)));
    let cgroups = admitted.by_cgroup.iter().map(|(key, n)| (key.0, (Resource::ConnectionsPerCgroup, n)));
    for (uid, held) in counts.chain(processes).chain(cgroups) {
        users.entry(uid).or_default().held.push(held);
    }
    users.retain(|&uid, _| sees_all || (uid.is_some() && uid == asker));

    let mut body = Writer::default();
    body.array(8, users, |body, (uid, usage)| {
        let mut quota = *bus.quotas.of(uid);
        let per_user = uid.map(|_| bus.settings.limits.max_connections_per_user);
        quota[Resource::Connections] = quota[Resource::Connections].or(per_user);
        let held = most(usage.held);
        body.u32(uid.unwrap_or(NO_UID));
        body.array(8, Resource::ALL, |body, resource| {
            body.string(resource.key());
            body.u64(held.get(&resource).map_or(0, |&held| held as u64));
            body.u64(quota[resource].map_or(u64::MAX, |limit| limit as u64));
        });
    });
    body.u32(sees_all.into());
    Ok(body)
}

/// The largest amount of each resource: of a user's processes and cgroups, that is the one nearest to its limit.
fn most(mut held: Vec<(Resource, usize)>) -> BTreeMap<Resource, usize> {
    held.sort_unstable();
    held.into_iter().collect()
}

pub(super) fn of_peers(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let page = Page::asked_for(bus, call)?;
    let rows = |peer, _, _| std::iter::once((Place::default(), peer));
    Ok(page.fill(bus, 8, rows, |body, name, peer| {
        let Usage { held, refused, slowed } = call.host.usage(peer);
        let own = [
            (Resource::Rules, bus.matches.holdings.of_peer(peer)),
            (Resource::Names, bus.names.holdings.of_peer(peer)),
            (Resource::Calls, bus.replies.holdings.of_peer(peer)),
        ];
        body.string(name);
        body.array(8, held.into_iter().chain(own), |body, (resource, held)| {
            body.string(resource.key());
            body.u64(held as u64);
        });
        body.u64(refused);
        body.u64(slowed);
    }))
}
