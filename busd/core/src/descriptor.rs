//! A descriptor that travels with a message. Closing a client's can take any time, so the host says how that is done.

use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

#[derive(Debug)]
pub struct Descriptor {
    owned: Option<OwnedFd>,
    close: fn(OwnedFd),
}

impl Descriptor {
    /// Dropping it calls `close`.
    pub fn new(owned: OwnedFd, close: fn(OwnedFd)) -> Self {
        Self { owned: Some(owned), close }
    }
}

/// For one that no client has had in its hands.
impl From<OwnedFd> for Descriptor {
    fn from(owned: OwnedFd) -> Self {
        Self::new(owned, drop)
    }
}

impl Deref for Descriptor {
    type Target = OwnedFd;

    fn deref(&self) -> &OwnedFd {
        self.owned.as_ref().expect("only dropping takes it")
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        (**self).as_fd()
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        (**self).as_raw_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.owned.take().into_iter().for_each(self.close);
    }
}
