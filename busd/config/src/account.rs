//! Users and groups, by name or number. Every look-up goes through NSS, and so may block.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{Group, Uid, User};
use serde::{Deserialize, Serialize};

/// An entry of the user database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
    pub home: PathBuf,
}

impl Account {
    /// Looks up a user by name or number. This may block.
    pub fn find(user: &str) -> io::Result<Self> {
        let found = match number(user) {
            Some(uid) => User::from_uid(Uid::from_raw(uid)),
            None => User::from_name(user),
        };
        let found = entry(Kind::User, user, found)?;
        Ok(Self { name: found.name, uid: found.uid.as_raw(), gid: found.gid.as_raw(), home: found.dir })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    User,
    Group,
}

pub(crate) type LookUp = fn(Kind, &str) -> io::Result<u32>;

pub(crate) fn look_up(kind: Kind, name: &str) -> io::Result<u32> {
    match (number(name), kind) {
        (Some(id), _) => Ok(id),
        (None, Kind::User) => Account::find(name).map(|account| account.uid),
        (None, Kind::Group) => entry(kind, name, Group::from_name(name)).map(|group| group.gid.as_raw()),
    }
}

/// The answers of one load, so that all its rules agree and each name costs one look-up.
pub(crate) struct Ids {
    look_up: LookUp,
    answers: BTreeMap<(Kind, String), io::Result<u32>>,
    reported: BTreeSet<(PathBuf, String)>,
}

impl Ids {
    pub fn new(look_up: LookUp) -> Self {
        Self { look_up, answers: BTreeMap::new(), reported: BTreeSet::new() }
    }

    /// The number of a user or group, or why it has none.
    pub fn get(&mut self, kind: Kind, name: &str) -> &io::Result<u32> {
        self.answers.entry((kind, name.to_owned())).or_insert_with(|| (self.look_up)(kind, name))
    }

    pub fn unresolved(self) -> BTreeSet<(Kind, String)> {
        self.answers.into_iter().filter(|(_, answer)| answer.is_err()).map(|(key, _)| key).collect()
    }

    /// Whether `file` meets this failure for the first time.
    pub fn is_news(&mut self, file: &Path, failure: &str) -> bool {
        self.reported.insert((file.to_owned(), failure.to_owned()))
    }
}

/// To the kernel, the highest number means "nobody in particular".
fn number(name: &str) -> Option<u32> {
    name.parse().ok().filter(|&id| id != u32::MAX)
}

fn entry<T>(kind: Kind, name: &str, found: nix::Result<Option<T>>) -> io::Result<T> {
    let kind = if kind == Kind::User { "user" } else { "group" };
    found
        // Some NSS modules say "not found" in these ways.
        .or_else(|cause| if matches!(cause, Errno::ENOENT | Errno::ESRCH) { Ok(None) } else { Err(cause) })
        .map_err(|cause| io::Error::other(format!("cannot look up the {kind} {name:?}: {cause}")))?
        .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("there is no {kind} {name:?}")))
}
