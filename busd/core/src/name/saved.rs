//! The names' part of a [`Saved`](crate::saved::Saved).

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Claim, Flags, Names, Place, Queue};
use crate::PeerId;
use crate::peer::Peers;
use crate::saved::Damaged;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedNames {
    /// Each with how many of its claims are those of owners.
    queues: Vec<(String, usize, Vec<SavedClaim>)>,
    tickets: i64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct SavedClaim {
    peer: PeerId,
    flags: u32,
    joined: i64,
    rank: i64,
}

impl Names {
    pub fn save(&self) -> SavedNames {
        let save = |(name, queue): (&Arc<str>, &Queue)| {
            let claims = [&queue.owner].into_iter().chain(&queue.partners).chain(queue.waiting.values());
            let claims = claims.filter_map(|&Claim { peer, flags }| {
                let &Place { joined, rank } = self.places.get(&peer)?.get(name)?;
                Some(SavedClaim { peer, flags: flags.0, joined, rank })
            });
            (name.to_string(), 1 + queue.partners.len(), claims.collect())
        };
        SavedNames { queues: self.queues.iter().map(save).collect(), tickets: self.tickets }
    }

    pub fn restore(&mut self, saved: SavedNames, peers: &Peers) -> Result<(), Damaged> {
        self.tickets = saved.tickets;
        for (name, owners, claims) in saved.queues {
            let name = Arc::<str>::from(name);
            for &SavedClaim { peer, joined, rank, .. } in &claims {
                peers.name(peer).ok_or(Damaged("a name's owner"))?;
                self.places.entry(peer).or_default().insert(name.clone(), Place { joined, rank });
                self.total += 1;
                if !name.starts_with(':') {
                    self.holdings.add((peer, peers.uid(peer)));
                }
            }
            let claim = |saved: &SavedClaim| Claim { peer: saved.peer, flags: Flags(saved.flags) };
            let Some(([owner, partners @ ..], waiting)) = claims.split_at_checked(owners) else {
                return Err(Damaged("a name's queue"));
            };
            let queue = Queue {
                owner: claim(owner),
                partners: partners.iter().map(claim).collect(),
                waiting: waiting.iter().map(|saved| (saved.rank, claim(saved))).collect(),
            };
            self.queues.insert(name, queue);
        }
        Ok(())
    }
}
