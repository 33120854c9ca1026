//! How much of what a peer sent still waits in the queues of others: `max_incoming_bytes` and
//! `max_incoming_unix_fds`.
//!
//! Only what could not be written at once is counted, so the usual message costs nothing here. One read from a
//! sender makes one [`Charge`], however many queues it reached, and that lasts until the last of them has moved on.

use crate::outbox::Outbox;
use busway_core::Backlog;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

/// The sum of a sender's charges.
#[derive(Default)]
pub struct Debt(Rc<Cell<Backlog>>);

pub struct Charge {
    debt: Rc<Cell<Backlog>>,
    amount: Backlog,
}

/// The charges that one queue keeps alive, each until so many bytes have left it.
#[derive(Default)]
pub struct Charges(VecDeque<(u64, Rc<Charge>)>);

/// Applies `operation` to the bytes and to the descriptors.
pub fn combine(a: Backlog, b: Backlog, operation: fn(usize, usize) -> usize) -> Backlog {
    Backlog { bytes: operation(a.bytes, b.bytes), descriptors: operation(a.descriptors, b.descriptors) }
}

impl Debt {
    pub fn charge(&self, amount: Backlog) -> Rc<Charge> {
        self.0.set(combine(self.0.get(), amount, usize::saturating_add));
        Rc::new(Charge { debt: self.0.clone(), amount })
    }

    pub fn owed(&self) -> Backlog {
        self.0.get()
    }

    /// A peer that owes nothing is read under any limit.
    pub fn reaches(&self, limit: Backlog) -> bool {
        let owed = self.0.get();
        owed.bytes >= limit.bytes.max(1) || owed.descriptors >= limit.descriptors.max(1)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.debt.set(combine(self.debt.get(), self.amount, usize::saturating_sub));
    }
}

impl Charges {
    /// Keeps `charge` until all that is now in `outbox` has left.
    pub fn keep(&mut self, charge: Rc<Charge>, outbox: &Outbox) {
        self.0.push_back((outbox.written() + outbox.backlog().bytes as u64, charge));
    }

    pub fn release(&mut self, outbox: &Outbox) {
        if outbox.is_empty() {
            *self = Self::default();
        }
        while self.0.pop_front_if(|(end, _)| *end <= outbox.written()).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use busway_core::Outgoing;

    #[test]
    fn a_broadcast_is_owed_once_and_until_its_last_copy_has_left() {
        let (debt, limit) = (Debt::default(), |bytes| Backlog { bytes, descriptors: 0 });
        let message = Outgoing { header: "ab".into(), body: "cd".into(), descriptors: None };
        let charge = debt.charge(limit(4));
        let mut queues = [charge.clone(), charge].map(|charge| {
            let (mut outbox, mut charges) = (Outbox::default(), Charges::default());
            outbox.push(&message, false);
            charges.keep(charge, &outbox);
            outbox.push(&message, false);
            (outbox, charges)
        });
        assert!(!debt.reaches(limit(5)));

        for (queue, count) in [(0, 8), (1, 3), (1, 1)] {
            assert!(debt.reaches(limit(4)));
            let (outbox, charges) = &mut queues[queue];
            outbox.write(count, |_, _| Ok::<_, ()>(count)).unwrap();
            charges.release(outbox);
        }
        assert!(!debt.reaches(limit(0)));
    }
}
