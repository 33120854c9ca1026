//! Rows by key in bounded memory, however many keys peers make up.
//!
//! A full ledger folds its lighter half into one row for the rest. So the sum stays exact, and a key that
//! becomes busy late still gets a row, which lacks only what was folded.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

const MAX_ROWS: usize = 8192;

pub trait Row: Default {
    /// The heaviest rows are kept, and come first.
    fn weight(&self) -> u64;
    fn absorb(&mut self, other: &Self);
}

#[derive(Clone, Debug)]
pub struct Ledger<K, V> {
    rows: HashMap<K, V>,
    rest: Option<V>,
}

impl<K, V> Default for Ledger<K, V> {
    fn default() -> Self {
        Self { rows: HashMap::new(), rest: None }
    }
}

impl<K: Hash + Ord, V: Row> Ledger<K, V> {
    pub fn update<Q>(&mut self, key: &Q, change: impl FnOnce(&mut V))
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(row) = self.rows.get_mut(key) {
            return change(row);
        }
        if self.rows.len() >= MAX_ROWS {
            let mut rows: Vec<_> = self.rows.drain().collect();
            rows.sort_unstable_by(|a, b| rank(&a.0, &a.1).cmp(&rank(&b.0, &b.1)));
            let rest = self.rest.get_or_insert_default();
            rows.drain(MAX_ROWS / 2..).for_each(|(_, row)| rest.absorb(&row));
            self.rows.extend(rows);
        }
        change(self.rows.entry(key.to_owned()).or_default());
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.rows.get(key)
    }

    /// The heaviest first, and else by key.
    pub fn rows(&self) -> Vec<(&K, &V)> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by_key(|&(key, row)| rank(key, row));
        rows
    }

    /// What was folded, if there were ever too many keys.
    pub fn rest(&self) -> Option<&V> {
        self.rest.as_ref()
    }
}

fn rank<'a, K>(key: &'a K, row: &impl Row) -> (Reverse<u64>, &'a K) {
    (Reverse(row.weight()), key)
}
