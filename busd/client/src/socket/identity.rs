//! Which bus a lane leads to, and under what name.
//!
//! zbus treats a socket of ours as opaque: it neither checks the GUID that the address named, nor lets a connection
//! be asked what it runs on. So the reader does the first, and lists the lanes of this process for the second.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;

use zbus::{Connection, Guid};

use super::lock;

/// The server's GUID and the unique name.
type Key = (Vec<u8>, Vec<u8>);

static LANES: Mutex<BTreeSet<Key>> = Mutex::new(BTreeSet::new());

/// The reply that accepts an authentication, with its GUID. zbus tries one mechanism, so it comes first.
const ACCEPTED: &[u8] = b"OK ";
const ACCEPTED_LEN: usize = ACCEPTED.len() + 32;

pub(crate) fn is_known(connection: &Connection) -> bool {
    let guid = connection.server_guid().as_bytes();
    connection.unique_name().is_some_and(|name| lock(&LANES).contains(&(guid.into(), name.as_bytes().into())))
}

pub(super) struct Identity {
    expected: Option<String>,
    /// The first bytes from the bus.
    opening: Vec<u8>,
    listed: Option<Key>,
}

impl Identity {
    pub fn new(expected: Option<&Guid>) -> Self {
        Self { expected: expected.map(Guid::to_string), opening: Vec::new(), listed: None }
    }

    pub fn is_complete(&self) -> bool {
        self.listed.is_some()
    }

    /// Looks at the next bytes from the bus. Fails if it is not the one that the address named.
    pub fn follow(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.opening.extend(bytes.iter().take(ACCEPTED_LEN - self.opening.len()));
        match (&self.expected, self.guid()) {
            (Some(expected), Some(guid)) if expected.as_bytes() != guid => {
                let guid = guid.escape_ascii();
                Err(io::Error::other(format!("Server GUID mismatch: expected {expected}, got {guid}")))
            }
            _ => Ok(()),
        }
    }

    /// Lists the lane until this is dropped.
    pub fn complete(&mut self, name: &[u8]) {
        let key = (self.guid().unwrap_or_default().to_vec(), name.to_vec());
        lock(&LANES).insert(key.clone());
        self.listed = Some(key);
    }

    fn guid(&self) -> Option<&[u8]> {
        self.opening.get(..ACCEPTED_LEN)?.strip_prefix(ACCEPTED)
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        if let Some(key) = &self.listed {
            lock(&LANES).remove(key);
        }
    }
}
