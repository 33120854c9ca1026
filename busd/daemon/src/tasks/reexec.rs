//! Having the installed `busd` take this one's place, under the same pid.
//!
//! All that takes time or can fail comes first, while the bus serves: the new program is asked whether it can read the
//! state and the configuration, and its helper loads and tests its programs. Clients wait only from the last look at
//! the kernel until the successor has restored the state.

use super::backoff::Backoff;
use super::{Daemon, Entrance};
use crate::activation::child;
use crate::helper::Successor;
use crate::server::Server;
use crate::spawn::spawn_local;
use crate::state::{self, State};
use crate::sys::signals::Deferral;
use crate::{closing, installed, log};
use anyhow::{Context, Result, anyhow, bail, ensure};
use busway_core::saved::Keep;
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{DumpableBehavior, dumpable_behavior};
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

/// How long the new program may take to answer. Its look-ups of users may be slow.
const PROBE_PATIENCE: Duration = Duration::from_secs(60);

/// How long to wait for what no state can hold to come to an end.
const QUIET_PATIENCE: Duration = Duration::from_secs(10);

/// The most that is quoted of the new program's complaint.
const MAX_COMPLAINT: u64 = 900;

const RESUME: &str = "--resume=";

/// They would end the successor before it has its handlers.
pub fn deferred_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM])
}

pub async fn run(daemon: Rc<Daemon>) {
    // The successor reads the configuration only once, so a reload would be undone.
    let _no_reload = daemon.reloader.turn().await;
    let Err(error) = attempt(&daemon).await;
    let why = format!("cannot re-execute, so the old busd goes on: {error:#}");
    tracing::warn!("{why}");
    daemon.with(|server| server.reexecution_ended(Err(&why)));
}

async fn attempt(daemon: &Rc<Daemon>) -> Result<Infallible> {
    let path = &daemon.origin.installed;
    let program = installed::open(path)?;
    let prepared = probe(daemon, &program).await.with_context(|| format!("{path:?} cannot take over"))?;
    let is_accelerated = daemon.with(|server| server.lanes().is_some());
    let successor = if is_accelerated { Some(daemon.stock.successor(&program).await?) } else { None };

    let outcome = async {
        if let Some(network) = &daemon.network {
            network.suspend().await?;
        }
        let _deferral = defer_signals().await?;
        await_quiet(daemon).await?;
        tracing::info!("re-executing {path:?}");
        execute(daemon, &program, &prepared, successor.as_ref())
    };
    let Err(error) = outcome.await;
    // At once if possible: what the daemon publishes under the successor's filter reaches no feed.
    if successor.as_ref().is_some_and(|successor| !successor.withdraw()) {
        daemon.stock.reactivate().await;
    }
    daemon.with(Server::unground);
    daemon.network.iter().for_each(crate::network::Network::resume);
    Err(error)
}

/// The command line that this process has, but for an earlier state.
fn arguments() -> impl Iterator<Item = OsString> {
    std::env::args_os().filter(|argument| !argument.as_encoded_bytes().starts_with(RESUME.as_bytes()))
}

/// Asks the new program about the state as it is now, and returns the configuration as that has read it.
async fn probe(daemon: &Rc<Daemon>, program: &File) -> Result<File> {
    let [mut draft, prepared, mut complaint] =
        [state::scratch_file()?, state::scratch_file()?, state::scratch_file()?];
    let mut keep = Keep::default();
    save(daemon, &mut keep).write(&keep, &mut draft)?;
    drop(keep);

    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.arg0("busd").args(arguments().skip(1)).arg("--probe");
    command.stdin(draft).stdout(prepared.try_clone()?).stderr(complaint.try_clone()?);
    // A task of its own reaps it, since one that is stuck in a file system outlasts its killing.
    let child = spawn_local(async {
        let pid = child::spawn(command).await.context("it does not run")?;
        anyhow::Ok(child::wait(pid, tokio::time::sleep(PROBE_PATIENCE)).await?)
    });
    let status = tokio::time::timeout(PROBE_PATIENCE + QUIET_PATIENCE, child).await;
    let status = status.context("it gave no answer, and does not end")???;
    if status.success() && state::is_prepared(&prepared) {
        return Ok(prepared);
    }
    let mut said = Vec::new();
    complaint.rewind().and_then(|()| complaint.take(MAX_COMPLAINT).read_to_end(&mut said))?;
    match String::from_utf8_lossy(&said).replace('\0', " ").lines().find(|line| !line.trim().is_empty()) {
        Some(line) => bail!("{}", line.trim().trim_start_matches("ERROR ")),
        None => bail!("it gave no answer, and ended with {status}"),
    }
}

/// Keeps further signals for whichever program goes on, and lets the bus act on those that have come.
async fn defer_signals() -> Result<Deferral> {
    let deferral = Deferral::begin(deferred_signals())?;
    // One turn of the event loop wakes a signal's task, and the next whoever waits for that.
    for _ in 0..2 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(deferral)
}

/// Returns in the same turn of the event loop in which all is quiet.
async fn await_quiet(daemon: &Rc<Daemon>) -> Result<()> {
    let backoff = Backoff::new();
    loop {
        let obstacle = if !daemon.with(Server::ground) {
            "a client has stalled in the middle of a send"
        } else if !daemon.starter.is_settled() {
            "a service's program is still being loaded"
        } else if !closing::finish() {
            "closing a client's descriptor hangs"
        } else {
            return Ok(());
        };
        ensure!(!backoff.has_lasted(QUIET_PATIENCE), "{obstacle}; try again when that has ended");
        backoff.pause().await;
    }
}

fn save(daemon: &Rc<Daemon>, keep: &mut Keep) -> State {
    let server = daemon.server.borrow();
    let listeners = daemon.entrances.iter().map(|entrance| match entrance {
        Entrance::Plain(listener) => (listener.save(keep), false),
        Entrance::Inline(listener) => (listener.save(keep), true),
    });
    State {
        listeners: listeners.collect(),
        origin: daemon.origin.clone(),
        history: server.history(),
        door: server.door.save(),
        starter: daemon.starter.save(keep),
        server: server.save(keep),
        changes: server.changes().map(|changes| keep.fd(changes)),
        is_reload_due: daemon.reloader.is_due(),
        is_dumpable: dumpable_behavior() == Ok(DumpableBehavior::Dumpable),
        prepared: None,
        helper: None,
        network: daemon.network.as_ref().map(|network| network.save(keep)),
    }
}

/// Nothing else runs from here on.
fn execute(
    daemon: &Rc<Daemon>,
    program: &File,
    prepared: &File,
    successor: Option<&Successor>,
) -> Result<Infallible> {
    daemon.server.borrow_mut().gather()?;
    ensure!(closing::finish(), "closing a client's descriptor hangs; try again when that has ended");
    let (mut keep, mut file) = (Keep::default(), state::scratch_file()?);
    let state = State {
        prepared: Some(keep.fd(prepared)),
        helper: successor.map(|successor| successor.save(&mut keep)),
        ..save(daemon, &mut keep)
    };
    state.write(&keep, &mut file)?;
    successor.map_or(Ok(()), Successor::activate)?;
    log::catch_up();
    crate::sys::scheduling::batch(false);

    let descriptors = || keep.descriptors.iter().copied().chain([file.as_raw_fd()]);
    descriptors().for_each(|number| crate::sys::process::bequeath(number, true));
    let error =
        installed::execute(program, arguments().chain([format!("{RESUME}{}", file.as_raw_fd()).into()]));
    descriptors().for_each(|number| crate::sys::process::bequeath(number, false));
    Err(anyhow!(error).context("cannot execute it"))
}
