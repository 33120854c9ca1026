//! Children, from the fork until they are reaped. They are known by their pids, which outlast a re-execution.

use super::Failure;
use crate::aside::aside;
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// Tells a start that it is no longer wanted.
pub type Kill = oneshot::Receiver<()>;

/// A start whose program has been loaded. Part of the saved state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub number: u64,
    pub name: String,
    /// `None` for one that the launcher has.
    pub pid: Option<i32>,
}

#[derive(Default)]
struct Entry {
    kill: Option<oneshot::Sender<()>>,
    is_killed: bool,
    running: Option<Running>,
}

/// The starts that have not ended, by number. Dropping this kills none: services outlive their bus.
#[derive(Default)]
pub struct Starts(RefCell<BTreeMap<u64, Entry>>);

impl Starts {
    pub fn add(&self, number: u64) -> Kill {
        let (order, kill) = oneshot::channel();
        let mut entries = self.0.borrow_mut();
        let entry = entries.entry(number).or_default();
        if entry.is_killed {
            let _ = order.send(());
        } else {
            entry.kill = Some(order);
        }
        kill
    }

    pub fn set_running(&self, running: Running) {
        self.0.borrow_mut().entry(running.number).or_default().running = Some(running.clone());
    }

    pub fn kill(&self, number: u64) {
        if let Some(entry) = self.0.borrow_mut().get_mut(&number) {
            entry.is_killed = true;
            let _ = entry.kill.take().map(|order| order.send(()));
        }
    }

    /// Those that are no longer wanted. Their tasks may have yet to act on that.
    pub fn killed(&self) -> Vec<u64> {
        self.0.borrow().iter().filter(|(_, entry)| entry.is_killed).map(|(&number, _)| number).collect()
    }

    pub fn forget(&self, number: u64) {
        self.0.borrow_mut().remove(&number);
    }

    pub fn running(&self) -> Vec<Running> {
        self.0.borrow().values().filter_map(|entry| entry.running.clone()).collect()
    }

    /// Whether [`Self::running`] has them all.
    pub fn are_all_running(&self) -> bool {
        self.0.borrow().values().all(|entry| entry.running.is_some())
    }

    /// Starts a service's program.
    pub async fn spawn(&self, number: u64, name: &str, mut command: Command) -> Result<Running, Failure> {
        command.stdin(std::process::Stdio::null());
        let pid = spawn(command).await.map_err(|error| Failure::exec(name, error))?;
        let running = Running { number, name: name.into(), pid: Some(pid.as_raw_pid()) };
        self.set_running(running.clone());
        Ok(running)
    }
}

impl Running {
    pub async fn end(&self, kill: Kill) -> Result<ExitStatus, Failure> {
        let failed =
            |error| Failure::new("Failed", format_args!("Cannot wait for process {}: {error}", self.name));
        let pid = self.pid.and_then(Pid::from_raw).ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
        let killed = async {
            if kill.await.is_err() {
                std::future::pending().await
            }
        };
        wait(pid, killed).await.map_err(failed)
    }
}

pub fn command(arguments: &[String]) -> Result<Command, Failure> {
    let (program, arguments) =
        arguments.split_first().ok_or_else(|| Failure::new("InvalidArgs", "Exec names no program"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Spawning returns only when the program is loaded, from whatever file system it is on.
pub async fn spawn(mut command: Command) -> io::Result<Pid> {
    aside(move || command.spawn().map(|child| Pid::from_child(&child))).await.flatten()
}

/// Reaps a child, which is killed when `kill` is ready.
pub async fn wait(pid: Pid, kill: impl Future<Output = ()>) -> io::Result<ExitStatus> {
    let (mut ended, mut kill, mut is_killed) = (signal(SignalKind::child())?, std::pin::pin!(kill), false);
    loop {
        if let Some((_, status)) = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG)? {
            return Ok(ExitStatus::from_raw(status.as_raw()));
        }
        tokio::select! {
            _ = ended.recv() => {}
            () = &mut kill, if !is_killed => {
                // It fails for a setuid program, which must be reaped all the same.
                let _ = rustix::process::kill_process(pid, Signal::KILL);
                is_killed = true;
            }
        }
    }
}
