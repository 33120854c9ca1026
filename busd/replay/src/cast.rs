//! Which stand-in plays which recorded peer. A peer that has left is not brought back by a mention of its name.

use anyhow::Result;
use busway_shared::validate::Syntax;
use lru::LruCache;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::stage::{Id, Origin, Stage};
use crate::{TABLE, is_unique};

/// A unique name that no bus gives out.
const NOBODY: &str = ":0.0";

/// Fewer than the connections that a private bus allows.
const MOST: u64 = 16_000;

#[derive(Clone, Copy)]
pub struct Role {
    pub id: Id,
    /// The capture lacks its Hello, and so perhaps its match rules.
    pub is_older: bool,
}

pub struct Cast {
    /// By recorded name.
    roles: LruCache<String, Role>,
    /// The names that their stand-ins had. A rule that is removed must read as it did when it was added.
    departed: LruCache<String, String>,
    room: usize,
}

impl Cast {
    /// Raises this process's limit on descriptors as far as it may.
    pub fn new<'a>(absent: impl Iterator<Item = &'a str>) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // If that fails, the old limit is read back.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        // A stand-in on the lane has two descriptors. The bus has the same limit, and needs more.
        let room = getrlimit(Resource::Nofile).current.map_or(MOST, |limit| (limit / 4).clamp(4, MOST));
        let mut departed = LruCache::sparse(TABLE);
        absent.for_each(|name| _ = departed.put(name.to_owned(), NOBODY.to_owned()));
        Self { roles: LruCache::unbounded(), departed, room: room.try_into().unwrap_or(usize::MAX) }
    }

    /// The role of a peer whose stand-in is connected.
    pub fn find(&mut self, stage: &Stage, name: &str) -> Option<Role> {
        self.roles.get(name).copied().filter(|role| stage.name(role.id).is_some())
    }

    /// The role of a peer that is known to be there.
    pub fn enter(&mut self, stage: &mut Stage, name: &str) -> Result<Role> {
        self.find(stage, name).map_or_else(|| self.connect(stage, name, Origin::Added), Ok)
    }

    pub fn connect(&mut self, stage: &mut Stage, name: &str, hello: Origin) -> Result<Role> {
        if self.roles.len() >= self.room {
            self.evict(stage)?;
        }
        let role = Role { id: stage.connect(hello)?, is_older: hello == Origin::Added };
        self.roles.put(name.into(), role);
        Ok(role)
    }

    /// What a recorded name is on the replay's bus. A peer that is named for the first time gets its stand-in.
    pub fn rename(&mut self, stage: &mut Stage, name: &str) -> Result<String> {
        if !is_unique(name) || !Syntax::BusName.accepts(name.as_bytes()) {
            return Ok(name.into());
        }
        if !self.roles.contains(name)
            && let Some(former) = self.departed.get(name)
        {
            return Ok(former.clone());
        }
        let Role { id, .. } = self.enter(stage, name)?;
        Ok(stage.name(id).unwrap_or(NOBODY).into())
    }

    /// Closes a peer's stand-in, once it has all that was sent to it.
    pub fn leave(&mut self, stage: &mut Stage, name: &str) -> Result<()> {
        let id = self.roles.pop(name).map(|role| role.id);
        self.departed.put(name.into(), id.and_then(|id| stage.name(id)).unwrap_or(NOBODY).into());
        id.map_or(Ok(()), |id| dismiss(stage, id))
    }

    /// A filtered capture shows nobody leaving. The stand-in that has been idle longest goes, if possible one
    /// without names.
    fn evict(&mut self, stage: &mut Stage) -> Result<()> {
        let nameless = self.roles.iter().rev().find(|(_, role)| !stage.has_owned_names(role.id));
        let name = nameless.or(self.roles.peek_lru()).map(|(name, _)| name.clone());
        stage.peers.evicted += 1;
        name.and_then(|name| self.roles.pop(&name)).map_or(Ok(()), |role| dismiss(stage, role.id))
    }
}

fn dismiss(stage: &mut Stage, id: Id) -> Result<()> {
    stage.catch_up(Some(id))?;
    stage.close(id);
    Ok(())
}
