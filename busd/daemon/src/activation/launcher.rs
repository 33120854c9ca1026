//! The launcher: the process that starts services as their `User=`.
//!
//! It is `busd --launcher`, with its channel as standard input, and it ends when the daemon does. It believes
//! nothing that the daemon says: a request holds a name, and the command and the user come from files that it
//! reads itself. So a daemon that was taken over can start and kill the installed services, and no more.

use super::channel::{Channel, Report, Request};
use super::child::{self, Kill, Running, Starts};
use super::{Failure, STARTER_ADDRESS, bus_variables, sys};
use crate::aside::aside;
use crate::installed;
use crate::options::{Options, Source};
use crate::privileges::{self, Account};
use crate::spawn::spawn_local;
use anyhow::{Context, Result};
use busway_config::{Config, Launch};
use nix::sys::signal::{SigSet, Signal};
use rustix::process::{DumpableBehavior, Resource};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use std::cell::RefCell;
use std::convert::Infallible;
use std::os::fd::AsFd;
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::LocalSet;

const CHANGING_USER: CapabilitySet = CapabilitySet::SETUID.union(CapabilitySet::SETGID);

/// How many services may run or be on their way, and for how many at once a thread reads files.
const MAX_STARTS: usize = 4096;
const MAX_READERS: usize = 8;

/// How long starts may wait for a re-execution, which waits for those before them.
const SETTLING: Duration = Duration::from_secs(5);

struct State {
    channel: Channel,
    source: Source,
    address: String,
    /// The last that could be read. Like the daemon, the launcher goes on with it while the files are broken.
    config: RefCell<Option<Arc<Config>>>,
    starts: Starts,
    places: Semaphore,
    readers: Semaphore,
}

/// Whether a launcher that this process starts could change user.
pub(super) fn is_possible() -> Result<bool> {
    let held = thread::capabilities(None).context("cannot read this process's capabilities")?;
    Ok(held.effective.contains(CHANGING_USER))
}

pub fn serve(options: &Options) -> Result<()> {
    let _ = thread::set_name(c"busd-launcher");
    confine().context("the launcher cannot give up its other privileges")?;
    let address = std::env::var(STARTER_ADDRESS).context("only busd itself can start its launcher")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        // A reload may be signalled to all of the bus's processes.
        let _hang_up = signal(SignalKind::hangup())?;
        SigSet::from(Signal::SIGHUP).thread_unblock()?;
        let state = Rc::new(State {
            channel: Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?)?,
            source: options.source(),
            address,
            config: RefCell::default(),
            starts: Starts::default(),
            places: Semaphore::new(MAX_STARTS),
            readers: Semaphore::new(MAX_READERS),
        });
        let early = state.clone();
        spawn_local(async move { early.configuration().await });
        for child in &options.adopt {
            let running = parse_child(child).context("the launcher cannot understand the one before it")?;
            state.starts.set_running(running.clone());
            state
                .begin(running.number, async move |_, kill| {
                    Failure::check(&running.name, running.end(kill).await?)
                })
                .await;
        }

        while let Some(packet) = state.channel.receive().await {
            match Request::decode(&packet).context("the launcher got a request that it does not know")? {
                Request::Start(number, name) => {
                    state.begin(number, async move |state, kill| state.run(number, &name, kill).await).await
                }
                Request::Kill(number) => state.starts.kill(number),
                Request::Reexecute => {
                    let Err(error) = state.reexecute(options).await;
                    tracing::warn!("the old launcher goes on: {error:#}");
                }
            }
        }
        Ok(())
    })
}

/// Leaves the bounding set alone: executing a program as root fills the other sets from it.
fn confine() -> Result<()> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let held = thread::capabilities(None)?.permitted;
    let effective = held & (CHANGING_USER | CapabilitySet::KILL);
    // Under no_new_privs, what is given up here would be lost to root's services too.
    let permitted = if thread::no_new_privs()? { held } else { effective };
    // That empties the ambient set too, which would otherwise reach every service.
    let inheritable = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })?)
}

fn parse_child(text: &str) -> Option<Running> {
    let mut parts = text.splitn(3, ':');
    let (number, pid) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(Running { number, pid: Some(pid), name: parts.next()?.into() })
}

impl State {
    /// Sees a start through, and reports on it.
    async fn begin(
        self: &Rc<Self>,
        number: u64,
        run: impl AsyncFnOnce(&Self, Kill) -> Result<(), Failure> + 'static,
    ) {
        let Ok(place) = self.places.try_acquire() else {
            let full = format!("Cannot start the service: the bus has {MAX_STARTS} running");
            return self.report(number, Err(Failure::new("LimitsExceeded", full))).await;
        };
        place.forget();
        let (state, kill) = (self.clone(), self.starts.add(number));
        spawn_local(async move {
            let outcome = run(&state, kill).await;
            state.starts.forget(number);
            state.report(number, outcome).await;
            state.places.add_permits(1);
        });
    }

    /// Becomes the installed program, with the same channel and the same children. Requests wait meanwhile.
    async fn reexecute(&self, options: &Options) -> Result<Infallible> {
        let path = options.installed.as_deref().context("it does not know where busd is installed")?;
        let program = installed::open_trusted(path)?;
        let is_settled = || MAX_STARTS - self.places.available_permits() == self.starts.running().len();
        let settling = async {
            // Once in any case, for the tasks that have just been told to kill.
            loop {
                tokio::time::sleep(Duration::from_millis(5)).await;
                if is_settled() {
                    break;
                }
            }
        };
        tokio::time::timeout(SETTLING, settling)
            .await
            .context("a service's program is still being loaded")?;
        let children = self.starts.running().into_iter().map(|Running { number, name, pid }| {
            format!("--adopt={number}:{}:{name}", pid.unwrap_or(0)).into()
        });
        let flags = ["busd".into(), "--launcher".into(), self.source.argument(), installed::argument(path)];
        // A user other than root would lose them.
        privileges::pass_on(thread::capabilities(None)?.effective)?;
        SigSet::from(Signal::SIGHUP).thread_block()?;
        let error = installed::execute(program, flags.into_iter().chain(children));
        confine().and(Err(error.into()))
    }

    async fn report(&self, number: u64, outcome: Result<(), Failure>) {
        // If the daemon has gone, the next read tells.
        let _ = self.channel.send(&Report(number, outcome).encode()).await;
    }

    async fn run(&self, number: u64, name: &str, mut kill: Kill) -> Result<(), Failure> {
        let reading = self.readers.acquire().await;
        let config = self.configuration().await?;
        let (service, address) = (name.to_owned(), self.address.clone());
        let command = aside(move || command(&config, &service, &address)).await;
        drop(reading);
        let command = command.map_err(|error| Failure::exec(name, error))??;
        if kill.try_recv() != Err(tokio::sync::oneshot::error::TryRecvError::Empty) {
            return Err(Failure::new("TimedOut", format_args!("Looking up {name} took too long")));
        }
        Failure::check(name, self.starts.spawn(number, name, command).await?.end(kill).await?)
    }

    async fn configuration(&self) -> Result<Arc<Config>, Failure> {
        let source = self.source.clone();
        let loaded = aside(move || source.load().map_err(std::io::Error::other)).await.flatten();
        let mut last = self.config.borrow_mut();
        match loaded {
            Ok(config) => Ok(last.insert(Arc::new(config)).clone()),
            Err(error) => last.clone().ok_or_else(|| Failure::new("Spawn.ConfigInvalid", error)),
        }
    }
}

/// This blocks on the disk and on NSS.
fn command(config: &Config, name: &str, address: &str) -> Result<Command, Failure> {
    let launch = Launch::find(&config.service_dirs, name)
        .map_err(|error| Failure { name: error.name().into(), text: error.to_string() })?;
    let account = Account::named(&launch.user).map_err(|error| {
        Failure::new("Spawn.FailedToSetup", format_args!("Cannot start {name}: {error:#}"))
    })?;
    let mut command = child::command(&launch.arguments)?;
    command.env_clear().envs(bus_variables(Some("system"), address));
    command.current_dir("/").stdout(std::io::stderr());
    sys::start_afresh(&mut command, rustix::process::getrlimit(Resource::Nofile), Some(account));
    Ok(command)
}
