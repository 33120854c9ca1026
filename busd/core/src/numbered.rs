//! Values under the lowest numbers that were free when they came.
//!
//! The kernel holds only the rules with low numbers. A slab gives out the number that was freed last, so after one
//! burst of rules it would go on giving high ones on a bus that has few.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(crate) struct Numbered<T> {
    values: Vec<Option<T>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), free: BinaryHeap::new() }
    }
}

impl<T> Numbered<T> {
    pub fn insert(&mut self, value: T) -> usize {
        let Some(Reverse(number)) = self.free.pop() else {
            self.values.push(Some(value));
            return self.values.len() - 1;
        };
        self.values[number] = Some(value);
        number
    }

    pub fn remove(&mut self, number: usize) -> Option<T> {
        self.values.get_mut(number)?.take().inspect(|_| self.free.push(Reverse(number)))
    }

    pub fn get(&self, number: usize) -> Option<&T> {
        self.values.get(number)?.as_ref()
    }

    pub fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.values.get_mut(number)?.as_mut()
    }
}
