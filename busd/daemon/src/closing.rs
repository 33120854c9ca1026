//! Closing what clients have had in their hands, without making the event loop wait.
//!
//! Whoever closes a socket last waits out its SO_LINGER, also if it lies unread inside another. Any close of a file on
//! FUSE waits for its server, and that of a pipe for a splice. So threads do it: a signal ends lingering, and a thread that is stuck has a successor.

use crate::spawn::spawn_thread;
use crate::sys;
use busway_core::Descriptor;
use nix::sys::signal::{SigEvent, SigevNotify};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use rustix::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;
use std::time::Duration;

const MAX_THREADS: usize = 1024;
const STACK_LEN: usize = 128 * 1024;
/// A thread ends after so long without work.
const IDLE: Duration = Duration::from_secs(10);

/// With so many waiting, the event loop gives the threads a moment, lest a flood fill the table of descriptors.
const BACKLOG: usize = 32;
const MOMENT: Duration = Duration::from_millis(1);

const SMALL_FILE: i64 = 1 << 20;

struct Pool {
    waiting: Vec<OwnedFd>,
    threads: usize,
    /// The threads that are not inside a close.
    free: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { waiting: Vec::new(), threads: 0, free: 0 });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

/// Wraps a descriptor that a client has sent.
pub fn received(descriptor: OwnedFd) -> Descriptor {
    Descriptor::new(descriptor, |descriptor| {
        // A memfd waits only while its pages are freed. Asking for seals reaches no file system, so it comes first.
        let is_small_memfd = rustix::fs::fcntl_get_seals(&descriptor).is_ok()
            && rustix::fs::fstat(&descriptor).is_ok_and(|file| file.st_size <= SMALL_FILE);
        if !is_small_memfd {
            close_aside(descriptor);
        }
    })
}

/// Wraps the bus's end of a client's unix socket, whose unread input may hold descriptors.
pub fn connected(socket: OwnedFd) -> Descriptor {
    // Otherwise a read discards an urgent byte, and itself closes the descriptors that came with it.
    let _ = rustix::net::sockopt::set_socket_oobinline(&socket, true);
    Descriptor::new(socket, |socket| {
        let _ = rustix::net::shutdown(&socket, Shutdown::Both);
        if rustix::io::ioctl_fionread(&socket) != Ok(0) {
            close_aside(socket);
        }
    })
}

/// Waits a moment for the closes that are under way, and returns whether none is left. Executing a program would wait
/// for them all.
pub fn finish() -> bool {
    (0..20).any(|attempt| {
        std::thread::sleep(if attempt == 0 { Duration::ZERO } else { MOMENT });
        let pool = lock();
        pool.waiting.is_empty() && pool.free == pool.threads
    })
}

fn lock() -> MutexGuard<'static, Pool> {
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

fn close_aside(descriptor: OwnedFd) {
    let mut pool = lock();
    pool.waiting.push(descriptor);
    pool.keep_one_free();
    FILLED.notify_one();
    if pool.waiting.len() >= BACKLOG && pool.free > 0 {
        drop(EMPTIED.wait_timeout(pool, MOMENT));
    }
}

impl Pool {
    /// Without a thread the descriptors stay open, until one comes free or the next close can start one.
    fn keep_one_free(&mut self) {
        let start = || {
            sys::scheduling::batch(false);
            spawn_thread(Builder::new().name("closer".into()).stack_size(STACK_LEN), work)
        };
        if self.free == 0 && self.threads < MAX_THREADS && start().is_ok() {
            self.threads += 1;
            self.free += 1;
            if self.threads == MAX_THREADS {
                tracing::warn!(
                    "{MAX_THREADS} closes of clients' descriptors hang; further ones have to wait"
                );
            }
        }
    }
}

fn work() {
    let mut pool = lock();
    loop {
        let waited = FILLED.wait_timeout_while(pool, IDLE, |pool| pool.waiting.is_empty());
        (pool, _) = waited.unwrap_or_else(PoisonError::into_inner);
        pool.free -= 1;
        let Some(descriptor) = pool.waiting.pop() else { break };
        if pool.waiting.is_empty() {
            EMPTIED.notify_one();
        } else {
            pool.keep_one_free();
        }
        drop(pool);
        let alarm = interrupt_each_moment();
        drop(descriptor);
        drop(alarm);
        pool = lock();
        pool.free += 1;
    }
    pool.threads -= 1;
}

/// Interrupts this thread's waits until the timer is dropped.
fn interrupt_each_moment() -> nix::Result<Timer> {
    let (signal, thread_id) = (sys::harmless_signal()?, nix::unistd::gettid().as_raw());
    let event = SigEvent::new(SigevNotify::SigevThreadId { signal, thread_id, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(Expiration::Interval(MOMENT.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}
