//! Where the log goes.
//!
//! On standard error and in syslog an event is one line, whatever a client has put into it. The journal's
//! protocol keeps fields apart by their lengths.

use std::fmt::{self, Debug, Write};
use syslog_tracing::{Facility, Options, Syslog};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sinks {
    Stderr,
    /// The journal, or syslog on a machine that has none.
    System,
    Both,
}

/// Only the first call has an effect.
pub fn start(sinks: Sinks) {
    let stderr = (sinks != Sinks::System).then(|| lines().with_writer(std::io::stderr));
    let journal = (sinks != Sinks::Stderr).then(tracing_journald::layer).and_then(Result::ok);
    let journal = journal
        .map(|layer| layer.with_syslog_identifier("busd".into()).with_field_prefix(Some("BUSD".into())));
    let syslog = (sinks != Sinks::Stderr && journal.is_none())
        .then(|| Syslog::new(c"busd", Options::LOG_PID, Facility::Daemon))
        .flatten()
        .map(|syslog| lines().with_level(false).with_writer(syslog));
    let _ = tracing_subscriber::registry()
        .with(stderr)
        .with(journal)
        .with(syslog)
        .with(LevelFilter::INFO)
        .try_init();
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
