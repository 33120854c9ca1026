//! One service's process, from the fork until it is reaped.

use super::Failure;
use crate::aside::aside;
use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::process::{Command, ExitStatus, Stdio};
use tokio::sync::oneshot;

/// Tells a start that it is no longer wanted.
pub type Kill = oneshot::Receiver<()>;

/// The starts that can still be killed. Dropping this kills none: services outlive their bus.
pub struct Kills<K>(RefCell<HashMap<K, oneshot::Sender<()>>>);

impl<K: Eq + Hash> Kills<K> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn add(&self, start: K) -> Kill {
        let (order, kill) = oneshot::channel();
        self.0.borrow_mut().insert(start, order);
        kill
    }

    pub fn kill(&self, start: &K) {
        if let Some(order) = self.0.borrow_mut().remove(start) {
            let _ = order.send(());
        }
    }

    pub fn forget(&self, start: &K) {
        self.0.borrow_mut().remove(start);
    }
}

pub fn command(arguments: &[String]) -> Result<Command, Failure> {
    let (program, arguments) =
        arguments.split_first().ok_or_else(|| Failure::new("InvalidArgs", "Exec names no program"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

pub async fn run(service: &str, mut command: Command, kill: Kill) -> Result<ExitStatus, Failure> {
    command.stdin(Stdio::null());
    // Spawning returns only when the program is loaded, from whatever file system it is on.
    let mut child = aside(|| tokio::process::Command::from(command).spawn())
        .await
        .flatten()
        .map_err(|error| Failure::exec(service, error))?;
    let status = tokio::select! {
        status = child.wait() => status,
        Ok(()) = kill => {
            // It fails for a setuid program, which must be reaped all the same.
            let _ = child.start_kill();
            child.wait().await
        }
    };
    status.map_err(|error| Failure::new("Failed", format_args!("Cannot wait for process {service}: {error}")))
}
