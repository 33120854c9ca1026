//! Work that may block, on a thread of its own. The thread has the privileges of the one that starts it.

use crate::spawn::spawn_thread;
use std::io;
use std::thread::Builder;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Unlike tokio's pool, this survives a system that is out of threads, and does not delay the exit.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (answer, outcome) = oneshot::channel();
    let runtime = Handle::current();
    crate::sys::scheduling::batch(false);
    spawn_thread(Builder::new(), move || {
        let _inside = runtime.enter();
        let _ = answer.send(work());
    })?;
    outcome.await.map_err(io::Error::other)
}
