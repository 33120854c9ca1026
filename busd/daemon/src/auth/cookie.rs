//! DBUS_COOKIE_SHA1: a client proves that it can read a secret, without sending it.

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};
use std::fmt;
use subtle::ConstantTimeEq;

/// The name of the keyring's file.
pub const CONTEXT: &str = "org_freedesktop_general";

/// A secret from the keyring, and the random bytes for one use of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cookie {
    id: u32,
    /// In hexadecimal, which is how it is hashed.
    secret: String,
    nonce: [u8; 16],
}

impl Cookie {
    pub fn new(id: u32, secret: String, nonce: [u8; 16]) -> Self {
        Self { id, secret, nonce }
    }
}

impl fmt::Debug for Cookie {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cookie").field("id", &self.id).finish_non_exhaustive()
    }
}

/// What one client is asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Challenge(Cookie);

impl Challenge {
    pub fn new(cookie: Cookie) -> Self {
        Self(cookie)
    }

    pub fn text(&self) -> String {
        format!("{CONTEXT} {} {}", self.0.id, hex::encode(self.0.nonce))
    }

    /// A response is the client's own challenge, and then the digest.
    pub fn is_met_by(&self, response: &[u8]) -> bool {
        let mut words = response.splitn(2, |byte| b" \t".contains(byte));
        let (Some(theirs @ [_, ..]), Some(digest)) = (words.next(), words.next()) else { return false };
        let ours = hex::encode(self.0.nonce);
        let expected = Sha1::digest([ours.as_bytes(), theirs, self.0.secret.as_bytes()].join(&b':'));
        hex::encode(expected).as_bytes().ct_eq(digest.trim_ascii_start()).into()
    }
}
