//! Descriptors and long runs of bytes, which the saved state names by number. What several queues share is kept once.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Descriptor;

/// What is wrong in a saved state.
#[derive(Debug, thiserror::Error)]
#[error("the state is damaged: {0} is not as it was saved")]
pub struct Damaged(pub &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fd(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob(usize);

/// What must reach the successor beside the state. The descriptors are borrowed: they must stay open until then.
#[derive(Default)]
pub struct Keep {
    pub descriptors: Vec<RawFd>,
    pub blobs: Vec<Bytes>,
    by_number: HashMap<RawFd, Fd>,
    by_place: HashMap<(usize, usize), Blob>,
}

impl Keep {
    pub fn fd(&mut self, descriptor: impl AsFd) -> Fd {
        *self.by_number.entry(descriptor.as_fd().as_raw_fd()).or_insert_with_key(|&number| {
            self.descriptors.push(number);
            Fd(self.descriptors.len() - 1)
        })
    }

    pub fn fds(&mut self, descriptors: &[impl AsFd]) -> Vec<Fd> {
        descriptors.iter().map(|descriptor| self.fd(descriptor)).collect()
    }

    pub fn blob(&mut self, bytes: &Bytes) -> Blob {
        *self.by_place.entry((bytes.as_ptr().addr(), bytes.len())).or_insert_with(|| {
            self.blobs.push(bytes.clone());
            Blob(self.blobs.len() - 1)
        })
    }
}

/// The same, as the successor has it.
pub struct Kept {
    descriptors: Vec<Option<OwnedFd>>,
    blobs: Vec<Bytes>,
    /// For a descriptor that a client has had in its hands.
    wrap: fn(OwnedFd) -> Descriptor,
    attached: HashMap<Vec<Fd>, Arc<[Descriptor]>>,
}

impl Kept {
    pub fn new(descriptors: Vec<OwnedFd>, blobs: Vec<Bytes>, wrap: fn(OwnedFd) -> Descriptor) -> Self {
        Self {
            descriptors: descriptors.into_iter().map(Some).collect(),
            blobs,
            wrap,
            attached: HashMap::new(),
        }
    }

    /// Each can be taken once.
    pub fn fd(&mut self, Fd(number): Fd) -> Result<OwnedFd, Damaged> {
        self.descriptors.get_mut(number).and_then(Option::take).ok_or(Damaged("a descriptor"))
    }

    pub fn fds(&mut self, numbers: &[Fd]) -> Result<Vec<OwnedFd>, Damaged> {
        numbers.iter().map(|&number| self.fd(number)).collect()
    }

    /// The descriptors of a message, which may wait in several queues.
    pub fn attached(&mut self, numbers: Vec<Fd>) -> Result<Option<Arc<[Descriptor]>>, Damaged> {
        if !numbers.is_empty() && !self.attached.contains_key(&numbers) {
            let descriptors = self.fds(&numbers)?.into_iter().map(self.wrap).collect();
            self.attached.insert(numbers.clone(), descriptors);
        }
        Ok(self.attached.get(&numbers).cloned())
    }

    pub fn blob(&self, Blob(number): Blob) -> Result<Bytes, Damaged> {
        self.blobs.get(number).cloned().ok_or(Damaged("a message"))
    }
}
