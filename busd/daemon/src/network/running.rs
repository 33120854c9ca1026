//! The network helper and the shaper's service in a running bus, and their way through a re-execution.
//!
//! The service halts, and goes on in the next program. The helper lives through that, and is replaced afterwards.

use crate::spawn::spawn_local;
use crate::tasks::{self, Daemon};
use anyhow::{Context, Result};
use busway_core::saved::{Fd, Keep, Kept};
use busway_shaper::{Halt, Helper, Memory, ServiceThread};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// How long the bus, which serves meanwhile, puts off saying that it is ready.
const START_PATIENCE: Duration = Duration::from_secs(20);

/// How long the service may take over the calls that it has read.
const HALT_PATIENCE: Duration = Duration::from_secs(20);

pub struct Network {
    helper: Rc<Helper>,
    /// Until it has begun.
    inherited: Cell<Option<Inherited>>,
    /// Unless it is known to have ended.
    service: RefCell<Option<ServiceThread>>,
    halt: RefCell<Option<Halt>>,
    replacement: Cell<Option<JoinHandle<()>>>,
}

struct Inherited {
    service: Option<([UnixStream; 2], Memory)>,
}

/// Their part of the [state](crate::state).
#[derive(Serialize, Deserialize)]
pub struct Saved {
    channel: Fd,
    pid: u32,
    service: Option<([Fd; 2], Memory)>,
}

impl Saved {
    /// Whether this program can take over from it. One without the `shaper` feature cannot.
    pub fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Network {
    pub(super) fn new(helper: Helper) -> Self {
        let (inherited, service, halt, replacement) = Default::default();
        Self { helper: Rc::new(helper), inherited, service, halt, replacement }
    }

    /// Starts the service, or lets a restored one go on. The daemon has dropped its privileges by now.
    pub async fn begin(&self, daemon: &Rc<Daemon>) -> Result<()> {
        self.helper.watch()?;
        let (handle, inherited) = (self.helper.handle(), self.inherited.take());
        let is_fresh = inherited.is_none();
        let started = match inherited {
            None => Some(tasks::shaper::start(daemon, handle)),
            Some(Inherited { service }) => {
                self.replacement.set(Some(spawn_local(replace(self.helper.clone()))));
                service.map(|(sockets, memory)| ServiceThread::start(handle, sockets, Some(memory)))
            }
        };
        match started {
            Some(Ok((service, named))) => {
                self.service.replace(Some(service));
                // Whoever waits for the bus finds the names.
                if is_fresh {
                    let _ = timeout(START_PATIENCE, named).await;
                }
            }
            Some(Err(error)) => tracing::error!("cannot start the shaper's service: {error}"),
            None => {}
        }
        Ok(())
    }

    /// Brings the service to a halt at which it can be saved. The bus serves meanwhile.
    pub async fn suspend(&self) -> Result<()> {
        if let Some(replacement) = self.replacement.take() {
            replacement.await?;
        }
        let Some(halting) = self.service.borrow().as_ref().map(ServiceThread::halt) else { return Ok(()) };
        let halt = timeout(HALT_PATIENCE, halting).await.ok();
        match halt.context("the shaper's service is stuck in a call; try again when that has ended")? {
            None => drop(self.service.take()),
            halt => drop(self.halt.replace(halt)),
        }
        Ok(())
    }

    /// Undoes as much of [`Self::suspend`] as has happened.
    pub fn resume(&self) {
        self.halt.take();
    }

    /// Unless the service is suspended, this is only a draft for the successor to look at.
    pub fn save(&self, keep: &mut Keep) -> Saved {
        let service = self.service.borrow().as_ref().map(|service| {
            let memory = self.halt.borrow().as_ref().map(|halt| halt.memory.clone());
            (service.sockets().each_ref().map(|socket| keep.fd(socket)), memory.unwrap_or_default())
        });
        Saved { channel: keep.fd(&self.helper), pid: self.helper.pid(), service }
    }

    pub fn restore(saved: Saved, kept: &mut Kept) -> Result<Self> {
        let network = Self::new(Helper::adopt(kept.fd(saved.channel)?.into(), saved.pid)?);
        let service = match saved.service {
            Some(([calls, questions], memory)) => {
                Some(([kept.fd(calls)?.into(), kept.fd(questions)?.into()], memory))
            }
            None => None,
        };
        network.inherited.set(Some(Inherited { service }));
        Ok(network)
    }
}

async fn replace(helper: Rc<Helper>) {
    match helper.replace().await {
        Ok(()) => {
            tracing::info!("the new network helper has taken over");
            if let Err(error) = helper.watch() {
                tracing::warn!("cannot watch the network helper: {error}");
            }
        }
        Err(busway_shaper::Error::Refused(why)) => tracing::warn!("the old network helper goes on: {why}"),
        Err(gone) => tracing::error!("{gone}"),
    }
}
