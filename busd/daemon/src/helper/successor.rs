//! The daemon's side of replacing the helper. The old one starts the new, and both live until the daemon is replaced.

use super::{Answer, Helper, Loaded, Process, Request, Views, answer, exactly};
use crate::aside::aside;
use crate::installed;
use anyhow::{Context, Result, anyhow, ensure};
use busway_core::saved::{Fd, Keep, Kept};
use rustix::net::SendFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::time::Duration;

/// The bus serves meanwhile, and may be on an emulated machine.
const LOAD_PATIENCE: Duration = Duration::from_secs(300);

/// Clients wait meanwhile.
const ACTIVATION_PATIENCE: Duration = Duration::from_secs(2);

/// A helper whose programs are loaded and tested, and which no socket runs yet. Its maps mean nothing to this daemon.
pub struct Successor {
    helper: Helper,
    loaded: Loaded,
    /// A second pidfd, which must not end the process if the successor is given up.
    predecessor: std::os::fd::OwnedFd,
}

/// Its part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct SavedHelper {
    channel: Fd,
    process: Fd,
    has_framer: bool,
    router: Vec<Fd>,
    feeds: Result<Vec<Fd>, String>,
    predecessor: Fd,
}

impl Helper {
    /// Waits for the helper that this one has started on [`Request::Successor`], which must be `program` too.
    pub async fn await_successor(&self, started: Answer, program: &File) -> Result<Successor> {
        let [channel, process, file] = exactly(started).map_err(|why| anyhow!(why))?;
        let helper = Self { channel, process: Process(process), has_framer: self.has_framer };
        let is_same = installed::is_same(&File::from(file).metadata()?, &program.metadata()?);
        ensure!(is_same, "the program has just been replaced once more; try again");
        let (helper, loaded) = aside(|| helper.await_programs(LOAD_PATIENCE).map(|loaded| (helper, loaded)))
            .await?
            .context("the new helper has no programs")?;
        Ok(Successor { helper, loaded, predecessor: self.process.0.try_clone()? })
    }

    pub fn restore(saved: SavedHelper, kept: &mut Kept) -> Result<(Self, Views)> {
        // Freeing its maps takes it a while. Without a thread it is ended here.
        let predecessor = Process(kept.fd(saved.predecessor)?);
        let _ = std::thread::Builder::new().spawn(|| drop(predecessor));
        let (channel, process) = (kept.fd(saved.channel)?, Process(kept.fd(saved.process)?));
        let helper = Self { channel, process, has_framer: saved.has_framer };
        let feeds = match saved.feeds {
            Ok(feeds) => Ok(kept.fds(&feeds)?),
            Err(cause) => Err(cause),
        };
        let views = helper.open(Loaded { router: kept.fds(&saved.router)?, feeds })?;
        Ok((helper, views))
    }
}

impl Successor {
    /// Lets the sockets run its programs, which decline everything until the new daemon has filled their maps.
    pub fn activate(&self) -> Result<()> {
        let channel = &self.helper.channel;
        set_socket_timeout(channel, Timeout::Recv, Some(ACTIVATION_PATIENCE))?;
        rustix::net::send(channel, &Request::Activate.encode(), SendFlags::NOSIGNAL)?;
        answer(channel).context("the new helper did not answer")?.map(drop).map_err(|why| anyhow!(why))
    }

    pub fn save(&self, keep: &mut Keep) -> SavedHelper {
        SavedHelper {
            channel: keep.fd(&self.helper.channel),
            process: keep.fd(&self.helper.process.0),
            has_framer: self.helper.has_framer,
            router: keep.fds(&self.loaded.router),
            feeds: self.loaded.feeds.as_ref().map(|feeds| keep.fds(feeds)).map_err(String::clone),
            predecessor: keep.fd(&self.predecessor),
        }
    }
}
