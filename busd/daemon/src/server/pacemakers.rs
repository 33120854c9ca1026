//! Finds the quickest listener of each broadcast. Only that one may slow the sender, so that a slow one costs the
//! others nothing.

use busway_core::{FREE_QUEUE, PeerId};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Pacemakers {
    /// The number of the latest message, and the shortest queue among its listeners so far.
    latest: Option<(u64, usize, PeerId)>,
    found: FxHashSet<PeerId>,
}

impl Pacemakers {
    /// Notes that a message has brought something to a listener whose queue had so many bytes.
    pub fn note(&mut self, message: u64, queued: usize, listener: PeerId) {
        if self.latest.is_some_and(|(latest, ..)| latest != message) {
            self.conclude();
        }
        self.latest = self.latest.into_iter().chain([(message, queued, listener)]).min();
    }

    /// Those since the last call that are behind.
    pub fn take(&mut self) -> FxHashSet<PeerId> {
        self.conclude();
        std::mem::take(&mut self.found)
    }

    fn conclude(&mut self) {
        let behind = self.latest.take().filter(|&(_, queued, _)| queued > FREE_QUEUE);
        self.found.extend(behind.map(|(.., listener)| listener));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_that_keeps_up_speaks_only_for_the_broadcasts_that_it_gets() {
        let [idle, slow, slower] = [1, 2, 3].map(|number| PeerId(number.try_into().unwrap()));
        let queued =
            |listener| [idle, slow, slower].iter().position(|&one| one == listener).unwrap() * 2 * FREE_QUEUE;
        let mut pacemakers = Pacemakers::default();
        let mut after = |broadcasts: &[&[PeerId]]| {
            for (message, listeners) in (0..).zip(broadcasts) {
                listeners.iter().for_each(|&listener| pacemakers.note(message, queued(listener), listener));
            }
            Vec::from_iter(pacemakers.take())
        };
        assert_eq!(after(&[&[slower, idle, slow]]), []);
        assert_eq!(after(&[&[slower, slow], &[idle, slower]]), [slow]);
        assert_eq!(after(&[&[idle], &[slower]]), [slower]);
    }
}
