//! Starts tasks and threads. Each is boxed first, since the code that runs one is compiled anew for every type: 40 kB in all.

use std::io;
use std::pin::Pin;
use std::thread::Builder;
use tokio::task::JoinHandle;

/// Runs `task` on this thread's `LocalSet`.
pub fn spawn_local<T: 'static>(task: impl Future<Output = T> + 'static) -> JoinHandle<T> {
    tokio::task::spawn_local(Box::pin(task) as Pin<Box<dyn Future<Output = T>>>)
}

/// Runs `work` on a new thread, which nobody joins.
pub fn spawn_thread(thread: Builder, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread.spawn(Box::new(work) as Box<dyn FnOnce() + Send>).map(drop)
}
