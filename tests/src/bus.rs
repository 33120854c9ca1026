//! A running private bus. It always has one client, the *observer*, which is never on the lane.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::Signal;

use crate::env::binary;
use crate::process::{Output, Process, eventually};
use crate::{Client, DRIVER, Message, Setup, Target, Via};

pub struct Bus {
    observer: Arc<Mutex<Client>>,
    process: Mutex<Process>,
    address: String,
    /// How many clients have been given their way to connect.
    clients: AtomicUsize,
    /// How much of the log earlier tests caused.
    old_log: AtomicUsize,
    setup: Setup,
}

/// A test that failed while it held a lock still has a log to show and a bus to stop.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Bus {
    /// Starts a bus with the default [`Setup`], or skips the test if the target cannot run here.
    pub fn start(target: Target) -> Self {
        Setup::new(target).start()
    }

    /// Runs a command that prints a bus's address and goes on serving it.
    pub fn spawn(setup: Setup, command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let address = process.line();
        Self::around(setup, process, address)
    }

    /// The bus that `process` serves at `address`.
    pub(crate) fn around(setup: Setup, process: Process, address: String) -> Self {
        Self {
            observer: Arc::new(Mutex::new(Client::connect(&address, Via::Unix))),
            process: Mutex::new(process),
            address,
            clients: AtomicUsize::new(0),
            old_log: AtomicUsize::new(0),
            setup,
        }
    }

    pub fn target(&self) -> Target {
        self.setup.target
    }

    /// The address as the bus printed it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A directory that lasts as long as the bus.
    pub fn dir(&self) -> &Path {
        self.setup.dir()
    }

    pub fn pid(&self) -> u32 {
        lock(&self.process).id()
    }

    /// What the bus has logged during this test.
    pub fn log(&self) -> String {
        let log = lock(&self.process).log();
        log.get(self.old_log.load(Ordering::Relaxed)..).unwrap_or(&log).into()
    }

    /// Whether busd has begun, during this test, to leave lines out of its log.
    pub fn has_rationed_its_log(&self) -> bool {
        self.log().contains("leaving them out")
    }

    /// How the next client should connect.
    pub fn next_via(&self) -> Via {
        let index = self.clients.fetch_add(1, Ordering::Relaxed);
        match self.target() {
            Target::Inline => Via::Lane,
            Target::Mixed if index.is_multiple_of(2) => Via::Lane,
            _ => Via::Unix,
        }
    }

    /// A new client that has said Hello.
    pub fn client(&self) -> Client {
        self.client_via(self.next_via())
    }

    pub fn clients<const N: usize>(&self) -> [Client; N] {
        std::array::from_fn(|_| self.client())
    }

    pub fn client_via(&self, via: Via) -> Client {
        let mut client = Client::connect(&self.address, via);
        if self.target().is_accelerated() {
            client.settle_with(self.observer.clone());
        }
        client
    }

    /// A program whose session bus this is. It gets `libbusway.so` where a client would get the lane.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("DBUS_SESSION_BUS_ADDRESS", &self.address).env_remove("BUSWAY_INLINE");
        match self.next_via() {
            Via::Unix => command.env_remove("LD_PRELOAD"),
            _ => command.env("LD_PRELOAD", binary("libbusway.so")),
        };
        command
    }

    /// Has the observer make a call.
    #[track_caller]
    pub fn ask(&self, call: Message) -> Message {
        lock(&self.observer).call(call)
    }

    pub fn has_owner(&self, name: &str) -> bool {
        self.ask(Message::driver("NameHasOwner").arg(name)).value() == crate::Value::Bool(true)
    }

    /// Waits until the bus has dealt with the departure of a name's owner.
    #[track_caller]
    pub fn await_gone(&self, name: &str) {
        eventually(&format!("{name} has left"), || !self.has_owner(name));
    }

    /// Closes a client, and waits until the bus has dealt with that.
    #[track_caller]
    pub fn disconnect(&self, client: Client) {
        let name = client.name();
        drop(client);
        self.await_gone(&name);
    }

    /// Writes the file that the configuration includes last. The elements begin on its second line.
    pub fn write_local(&self, elements: &str) {
        let text = format!("<busconfig>\n{elements}\n</busconfig>\n");
        std::fs::write(self.dir().join("local.conf"), text).expect("writing local.conf");
    }

    /// Adds elements to the configuration, in place of those added before, until the test ends.
    #[track_caller]
    pub fn reconfigure(&self, elements: &str) {
        self.write_local(elements);
        self.reload();
    }

    #[track_caller]
    pub fn reload(&self) {
        let answer = self.ask(Message::driver("ReloadConfig"));
        assert_eq!(answer.error_name(), "", "{answer:?}");
    }

    pub fn signal(&self, signal: Signal) {
        lock(&self.process).signal(signal);
    }

    /// Sends the bus a signal, and waits for its end.
    pub fn stop(&self, signal: Signal) -> Output {
        let mut process = lock(&self.process);
        process.signal(signal);
        process.finish()
    }

    /// Waits until only the observer is left, and forgets the test that has just run.
    pub(crate) fn reset(&self) {
        if std::fs::remove_file(self.dir().join("local.conf")).is_ok() {
            self.reload();
        }
        let observer = lock(&self.observer).name();
        eventually("all the test's clients have left", || {
            let names = self.ask(Message::driver("ListNames")).value();
            names.texts().iter().all(|&name| name == DRIVER || name == observer)
        });
        self.clients.store(0, Ordering::Relaxed);
        self.old_log.store(lock(&self.process).log().len(), Ordering::Relaxed);
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() && !log.is_empty() {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(20)..].join("\n");
            eprintln!("The end of the log of this {} bus:\n{tail}", self.target());
        }
        let mut process = lock(&self.process);
        process.signal(Signal::TERM);
        process.ends();
    }
}
