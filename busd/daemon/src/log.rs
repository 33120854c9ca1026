//! Where the log goes.
//!
//! On standard error and in syslog an event is one line, whatever a client has put into it. The journal's
//! protocol keeps fields apart by their lengths.

mod spool;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use spool::Spool;
use std::fmt::{self, Debug, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use syslog_tracing::{Facility, Options, Syslog};
use tracing::Dispatch;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, registry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sinks {
    Stderr,
    /// The journal, or syslog on a machine that has none.
    System,
    Both,
}

/// How long the bus puts off its exit for lines that are not written yet.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// The sinks that can make their writer wait.
static SPOOLS: OnceLock<Vec<Spool>> = OnceLock::new();

/// Only the first call has an effect.
pub fn start(sinks: Sinks) {
    SPOOLS.get_or_init(|| {
        let is_file = rustix::fs::fstat(std::io::stderr())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile);
        let stderr =
            (sinks != Sinks::System).then(|| Spool::new(|| sink(lines().with_writer(std::io::stderr))));
        let system = (sinks != Sinks::Stderr).then(|| Spool::new(system_log));
        let layers = registry().with(stderr.clone()).with(system.clone());
        let _ = layers.with(LevelFilter::INFO).try_init();
        stderr.filter(|_| !is_file).into_iter().chain(system).collect()
    });
}

/// Greeting the journal waits as writing to it does.
fn system_log() -> Dispatch {
    if let Ok(journal) = tracing_journald::layer() {
        return sink(journal.with_syslog_identifier("busd".into()).with_field_prefix(Some("BUSD".into())));
    }
    let syslog = Syslog::new(c"busd", Options::LOG_PID, Facility::Daemon);
    syslog.map_or_else(Dispatch::none, |syslog| sink(lines().with_level(false).with_writer(syslog)))
}

fn sink(layer: impl Layer<Registry> + Send + Sync) -> Dispatch {
    registry().with(layer).with(LevelFilter::INFO).into()
}

/// Dropping it gives the log a moment to catch up.
pub struct Detached(());

/// From now on nobody waits for the log. This starts threads, so it must come after the last change of privileges.
pub fn detach() -> Detached {
    for spool in SPOOLS.get().into_iter().flatten() {
        if let Err(error) = spool.detach() {
            tracing::warn!("no thread for the log ({error}), so the bus waits whenever that is not read");
        }
    }
    Detached(())
}

impl Drop for Detached {
    fn drop(&mut self) {
        wait(EXIT_PATIENCE);
        // The error that ends the bus is still to come.
        SPOOLS.get().into_iter().flatten().filter(|spool| spool.is_idle()).for_each(Spool::attach);
    }
}

/// Gives the log a moment, before its threads end in a re-execution. Clients wait meanwhile.
pub fn catch_up() {
    wait(Duration::from_millis(10));
}

fn wait(patience: Duration) {
    let start = Instant::now();
    while !SPOOLS.get().into_iter().flatten().all(Spool::is_idle) && start.elapsed() < patience {
        std::thread::sleep(Duration::from_micros(200));
    }
}

type Lines<S, F> = tracing_subscriber::fmt::Layer<
    S,
    F,
    tracing_subscriber::fmt::format::Format<tracing_subscriber::fmt::format::Full, ()>,
>;

fn lines<S>() -> Lines<S, impl for<'a> tracing_subscriber::fmt::FormatFields<'a>> {
    tracing_subscriber::fmt::layer()
        .without_time()
        .with_target(false)
        .with_ansi(false)
        // Its complaint about a closed stderr would go to stderr, and panic.
        .log_internal_errors(false)
        .fmt_fields(debug_fn(field).delimited(""))
}

/// The other fields repeat the message, for the journal's queries.
fn field(out: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    if field.name() == "message" { write!(Escaping(out), "{value:?}") } else { Ok(()) }
}

struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|one| match one {
            '"' | '\'' | '\\' => self.0.write_char(one),
            _ => write!(self.0, "{}", one.escape_debug()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_can_neither_end_a_line_nor_steer_a_terminal() {
        let mut line = String::new();
        Escaping(&mut line).write_str("\"é\"\n\x1b[2J\0\u{202e}").unwrap();
        assert_eq!(line, r#""é"\n\u{1b}[2J\0\u{202e}"#);
    }
}
