//! The daemon's side of replacing the helper. The old one starts the new, and both live until the daemon is replaced.

use super::{Answer, Helper, Loaded, Process, Request, Views, answer, exactly};
use crate::aside::aside;
use crate::installed;
use crate::spawn::spawn_thread;
use anyhow::{Context, Result, anyhow, ensure};
use busway_core::saved::{Fd, Keep, Kept};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SendFlags;
use rustix::process::{Signal, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::thread::Builder;
use std::time::Duration;

/// The bus serves meanwhile, and may be on an emulated machine.
const LOAD_PATIENCE: Duration = Duration::from_secs(300);

/// Clients wait meanwhile.
const ACTIVATION_PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// A helper whose programs are loaded and tested, and which no socket runs yet. Its maps mean nothing to this daemon.
pub struct Successor {
    helper: Helper,
    loaded: Loaded,
    predecessor: Rc<Helper>,
    was_activated: Cell<bool>,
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
    pub async fn await_successor(self: Rc<Self>, started: Answer, program: &File) -> Result<Successor> {
        let [channel, process, file] = exactly(started).map_err(|why| anyhow!(why))?;
        let helper = Self::new(channel, Process(process), self.has_framer);
        let is_same = installed::is_same(&File::from(file).metadata()?, &program.metadata()?);
        ensure!(is_same, "the program has just been replaced once more; try again");
        let (helper, loaded) = aside(|| helper.await_programs(LOAD_PATIENCE).map(|loaded| (helper, loaded)))
            .await?
            .context("the new helper has no programs")?;
        Ok(Successor { helper, loaded, predecessor: self, was_activated: Cell::new(false) })
    }

    /// Has the sockets run this helper's programs. The event loop waits meanwhile.
    fn activate(&self) -> Result<()> {
        let await_answer = || {
            let patience = Some(&ACTIVATION_PATIENCE);
            let wait = || rustix::event::poll(&mut [PollFd::new(&self.channel, PollFlags::IN)], patience);
            ensure!(rustix::io::retry_on_intr(wait)? > 0, "it does not answer");
            Ok(answer(&self.channel)?)
        };
        if let Some(asker) = self.asker.take() {
            let _ = asker.send(await_answer()?);
        }
        rustix::net::send(&self.channel, &Request::Activate.encode(), SendFlags::NOSIGNAL)?;
        await_answer()?.map(drop).map_err(|why| anyhow!(why))
    }

    pub fn restore(saved: SavedHelper, kept: &mut Kept) -> Result<(Self, Views)> {
        // Freeing its maps takes it a while. Without a thread it is ended here.
        let predecessor = Process(kept.fd(saved.predecessor)?);
        let _ = spawn_thread(Builder::new(), move || {
            let process = &predecessor;
            let _ = rustix::process::pidfd_send_signal(&process.0, Signal::KILL);
            let reap = || rustix::process::waitid(WaitId::PidFd(process.0.as_fd()), WaitIdOptions::EXITED);
            let _ = rustix::io::retry_on_intr(reap);
        });
        let (channel, process) = (kept.fd(saved.channel)?, Process(kept.fd(saved.process)?));
        let helper = Self::new(channel, process, saved.has_framer);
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
        self.was_activated.set(true);
        self.helper.activate().context("the new helper cannot put its programs in place")
    }

    /// Undoes that without a turn of the event loop. Returns false if the old helper has yet to be asked.
    pub fn withdraw(&self) -> bool {
        // One that was late must not act afterwards.
        let _ = rustix::process::pidfd_send_signal(&self.helper.process.0, Signal::KILL);
        !self.was_activated.get() || self.predecessor.activate().is_ok()
    }

    pub fn save(&self, keep: &mut Keep) -> SavedHelper {
        SavedHelper {
            channel: keep.fd(&self.helper.channel),
            process: keep.fd(&self.helper.process.0),
            has_framer: self.helper.has_framer,
            router: keep.fds(&self.loaded.router),
            feeds: self.loaded.feeds.as_ref().map(|feeds| keep.fds(feeds)).map_err(String::clone),
            predecessor: keep.fd(&self.predecessor.process.0),
        }
    }
}
