//! Reloading the configuration. The core has one load under way at a time, and the bus serves meanwhile: a
//! look-up of a user may itself be a call on this bus.

use super::Daemon;
use crate::aside::aside;
use crate::server::Server;
use crate::spawn::spawn_local;
use crate::sys;
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::Interest;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, MutexGuard};

/// How long after a change the bus reloads. A package brings its files in a burst.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Reloader {
    /// Held during a load, and by whoever needs none to happen.
    turn: Mutex<()>,
    /// A change has been noticed, and its reload is yet to be asked for.
    settling: Cell<bool>,
    /// What the last load had to say. Any client may ask for a reload, so the log tells only what is new.
    complaints: RefCell<Vec<String>>,
}

impl Reloader {
    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Whether a change is known that the core has not been told of.
    pub fn is_due(&self) -> bool {
        self.settling.get()
    }

    fn complain(&self, complaints: Vec<String>) {
        let earlier = self.complaints.replace(complaints);
        for complaint in self.complaints.borrow().iter().filter(|one| !earlier.contains(one)) {
            tracing::warn!("{complaint}");
        }
    }
}

/// Starts the tasks that wait for SIGHUP and for changes in the watched directories.
pub fn listen(daemon: &Rc<Daemon>) -> io::Result<()> {
    if let Some(changes) = daemon.with(|server| server.changes().map(|changes| changes.try_clone())) {
        let (daemon, changes) = (daemon.clone(), sys::watch(changes?, Interest::READABLE)?);
        spawn_local(async move {
            while let Ok(mut ready) = changes.readable().await {
                ready.clear_ready();
                daemon.with(Server::notice_changes);
            }
        });
    }
    let (daemon, mut hang_up) = (daemon.clone(), signal(SignalKind::hangup())?);
    spawn_local(async move {
        while hang_up.recv().await.is_some() {
            // Whoever sends this looks in the log for the outcome.
            daemon.reloader.complaints.take();
            daemon.with(Server::request_reload);
        }
    });
    Ok(())
}

pub fn soon(daemon: &Rc<Daemon>) {
    if daemon.reloader.settling.replace(true) {
        return;
    }
    let daemon = daemon.clone();
    spawn_local(async move {
        tokio::time::sleep(SETTLING).await;
        daemon.reloader.settling.set(false);
        daemon.with(Server::request_reload);
    });
}

pub async fn load(daemon: Rc<Daemon>) {
    let _turn = daemon.reloader.turn().await;
    let source = daemon.origin.source.clone();
    let (previous, quotas) = daemon.with(|server| (server.history(), server.quotas.clone()));
    let load = move || {
        let mut config = source.load_after(Some(&previous)).map_err(io::Error::other)?;
        Ok((quotas.reread(&mut config.warnings), config))
    };
    match aside(load).await.flatten() {
        Ok((quotas, mut config)) => {
            daemon.with(|server| server.quotas = quotas);
            let unmediated = config.mediation().map(|why| format!("{why}; the running bus goes without"));
            daemon.reloader.complain(config.warnings.drain(..).chain(unmediated).collect());
            daemon.with(|server| server.reload(config));
            super::accept::usher(&daemon);
        }
        Err(error) => {
            daemon.reloader.complain(vec![format!("cannot reload, so the old configuration stays: {error}")]);
            daemon.with(|server| server.reload_failed(&error));
        }
    }
}
