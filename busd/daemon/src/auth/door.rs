//! What all handshakes share. As in dbus-daemon, it is fixed at the start and no reload changes it.

use super::{Cookie, decimal, keyring};
use crate::privileges::{Account, Ids};
use busway_config::Mechanism;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::Mutex;

#[derive(Debug)]
pub struct Door {
    pub(super) guid: String,
    pub(super) mechanisms: Vec<Mechanism>,
    pub(super) allow_anonymous: bool,
    /// The bus's own user, if it has an account. No other's keyring is touched: its owner could lead us anywhere.
    owner: Option<Account>,
    /// Held while the keyring is in use, so that a crowd of strangers occupies one thread.
    turn: Arc<Mutex<()>>,
    /// The log has told that the keyring is unusable.
    failing: Cell<bool>,
}

/// Its part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct SavedDoor {
    guid: String,
    mechanisms: Vec<Mechanism>,
    allow_anonymous: bool,
    owner: Option<Account>,
}

impl Door {
    pub fn save(&self) -> SavedDoor {
        let (guid, mechanisms) = (self.guid.clone(), self.mechanisms.clone());
        SavedDoor { guid, mechanisms, allow_anonymous: self.allow_anonymous, owner: self.owner.clone() }
    }

    pub fn restore(saved: SavedDoor) -> Rc<Self> {
        Self::new(&saved.guid, &saved.mechanisms, saved.allow_anonymous, saved.owner)
    }

    /// An empty list of mechanisms stands for all.
    pub fn new(guid: &str, listed: &[Mechanism], allow_anonymous: bool, owner: Option<Account>) -> Rc<Self> {
        let mut mechanisms = Mechanism::ALL.to_vec();
        mechanisms.retain(|one| listed.is_empty() || listed.contains(one));
        let guid = guid.to_owned();
        Rc::new(Self {
            guid,
            mechanisms,
            allow_anonymous,
            owner,
            turn: Arc::default(),
            failing: Cell::new(false),
        })
    }

    /// The door for a connection. The bus's own process, where the shaper's service runs, always has EXTERNAL.
    pub fn facing(self: &Rc<Self>, socket: &OwnedFd) -> Rc<Self> {
        let is_ours =
            || crate::sys::credentials(socket).is_ok_and(|peer| peer.pid == Some(std::process::id()));
        if !self.mechanisms.contains(&Mechanism::External) && is_ours() {
            return Self::new(&self.guid, &[Mechanism::External], false, None);
        }
        self.clone()
    }

    pub fn owner(&self) -> Option<&Ids> {
        self.owner.as_ref().map(|owner| &owner.ids)
    }

    /// Whether a client names the bus's own user, by number or by name.
    pub(super) fn is_owner(&self, claim: &[u8]) -> bool {
        self.owner
            .as_ref()
            .is_some_and(|owner| decimal(claim) == Some(owner.ids.uid) || claim == owner.name.as_bytes())
    }

    /// Gets a cookie for one handshake, on another thread: a home directory can be slow, or locked.
    pub async fn cookie(&self) -> Option<Cookie> {
        let directory = self.owner.as_ref()?.home.join(".dbus-keyrings");
        let turn = self.turn.clone().lock_owned().await;
        let fetch = move || {
            let _turn = turn;
            keyring::cookie(&directory).map_err(|error| format!("cannot use {directory:?}: {error:#}"))
        };
        let outcome = crate::aside::aside(fetch)
            .await
            .unwrap_or_else(|error| Err(format!("no thread to read the keyring: {error}")));
        if let (false, Err(why)) = (self.failing.replace(outcome.is_err()), &outcome) {
            tracing::warn!("rejecting DBUS_COOKIE_SHA1: {why}");
        }
        outcome.ok()
    }
}
