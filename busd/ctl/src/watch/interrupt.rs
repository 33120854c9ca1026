//! SIGINT and SIGTERM, which end a watch in good order.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// A signal within this time of the first is its echo: timeout(1) signals its child, and then its whole group.
const ECHO: Duration = Duration::from_secs(1);

/// When the first signal came.
pub struct Interrupt(Arc<OnceLock<Instant>>);

impl Interrupt {
    /// A second signal kills as usual, for the command may be stuck on a full pipe.
    pub fn catch() -> Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch signals")?;
        let first = Arc::new(OnceLock::new());
        let interrupt = Self(first.clone());
        let listen = move || {
            for signal in &mut signals {
                if first.get_or_init(Instant::now).elapsed() > ECHO {
                    // It fails only for a signal that it does not know.
                    let _ = emulate_default_handler(signal);
                }
            }
        };
        thread::Builder::new().spawn(listen).context("cannot start a thread")?;
        Ok(interrupt)
    }

    pub fn has_come(&self) -> bool {
        self.0.get().is_some()
    }
}
