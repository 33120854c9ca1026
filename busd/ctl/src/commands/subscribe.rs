//! `busdctl subscribe`: prints the broadcasts that match rules select, a line each, as they come.

use std::io::{self, ErrorKind, Write};
use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use busway::feed::{Event, Feed};
use futures_util::StreamExt;
use zbus::message::Type;
use zbus::{Connection, DBusError, Message, MessageStream, fdo};

use crate::bus::{Bus, DRIVER, ask_driver};
use crate::notation::render::{message_json, terse_text};
use crate::notation::value::{Body, Value, signature_of};
use crate::output::{self, STRONG};

#[derive(clap::Args)]
pub struct Subscribe {
    /// A match rule, such as "member='NameOwnerChanged'". The empty rule matches every broadcast
    #[arg(value_name = "RULE", required = true)]
    rules: Vec<String>,
    /// Exit after this many signals
    #[arg(short = 'N', long, value_name = "NUMBER")]
    limit_messages: Option<NonZeroU64>,
}

impl Subscribe {
    pub fn execute(self, bus: &Bus) -> Result<ExitCode> {
        bus.with_connection(async |connection| {
            let mut source = Source::open(connection, &self.rules).await?;
            let mut left = self.limit_messages.map_or(u64::MAX, NonZeroU64::get);
            while left > 0 {
                let line = match source.next().await {
                    Ok(Some(Event::Signal(signal))) => describe(&signal).inspect(|_| left -= 1),
                    Ok(Some(Event::Lost(count))) => output::loss(count, "signal"),
                    Ok(None) | Err(zbus::Error::InputOutput(_)) if connection.is_closed() => {
                        bail!("the bus has closed the connection")
                    }
                    Ok(None) => bail!("the bus has ended the subscription"),
                    Err(zbus::Error::InputOutput(error)) => bail!("cannot read from the bus: {error}"),
                    Err(error) => Err(error.into()),
                };
                // Unlike other commands, this one has to notice that its reader has gone.
                match line.map(|line| io::stdout().write_all(line.as_bytes())) {
                    Ok(Err(error)) if error.kind() == ErrorKind::BrokenPipe => break,
                    Ok(written) => written.context("cannot write to standard output")?,
                    Err(error) => output::complain(&format!("skipping a signal: {}", error.root_cause())),
                }
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

enum Source {
    Feed(Feed),
    Matches(Box<MessageStream>),
}

impl Source {
    /// Says on standard error when the rules hold, so that a script can wait for that.
    async fn open(connection: &Connection, rules: &[String]) -> Result<Self> {
        let refusal = match Feed::open(connection, rules).await {
            Ok(feed) => {
                output::complain("listening through a feed");
                return Ok(Self::Feed(feed));
            }
            Err(zbus::Error::FDO(error)) if means_no_feeds(&error) => error.name().to_string(),
            Err(error) => bail!("cannot subscribe: {}", error.to_string().trim_end()),
        };
        for rule in rules {
            if let Err(error) = ask_driver::<()>(connection, DRIVER, "AddMatch", rule).await {
                bail!("cannot subscribe to {rule:?}: {}", error.to_string().trim_end());
            }
        }
        let stream = MessageStream::from(connection);
        output::complain(&format!(
            "the bus gives no feed ({refusal}); listening through AddMatch, which tells of no loss"
        ));
        Ok(Self::Matches(stream.into()))
    }

    async fn next(&mut self) -> zbus::Result<Option<Event>> {
        match self {
            Self::Feed(feed) => feed.next().await,
            Self::Matches(stream) => {
                while let Some(message) = stream.next().await.transpose()? {
                    if message.message_type() == Type::Signal && message.header().destination().is_none() {
                        return Ok(Some(Event::Signal(message)));
                    }
                }
                Ok(None)
            }
        }
    }
}

/// Whether the bus has no feeds, or none for this connection.
fn means_no_feeds(error: &fdo::Error) -> bool {
    use fdo::Error::{AccessDenied, NotSupported, UnknownInterface, UnknownMethod};
    matches!(error, UnknownInterface(_) | UnknownMethod(_) | NotSupported(_) | AccessDenied(_))
}

fn describe(signal: &Message) -> Result<String> {
    let (header, body, now) = (signal.header(), Body::of(signal)?, SystemTime::now());
    let [sender, path, interface, member] = [
        header.sender().map(|it| it.as_str()),
        header.path().map(|it| it.as_str()),
        header.interface().map(|it| it.as_str()),
        header.member().map(|it| it.as_str()),
    ]
    .map(Option::unwrap_or_default);
    if output::wants_json() {
        let micros = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
        let fields = [
            ("type", "signal".into()),
            ("cookie", Value::U32(signal.primary_header().serial_num().get())),
            ("timestamp-realtime", Value::U64(micros.try_into()?)),
            ("sender", sender.into()),
            ("path", path.into()),
            ("interface", interface.into()),
            ("member", member.into()),
        ];
        return message_json(&fields.map(|(key, value)| (key, Some(value))), Some(&body));
    }
    let time = humantime::format_rfc3339_millis(now).to_string();
    let names = [sender, path, interface].map(output::printable);
    let arguments =
        (!body.0.is_empty()).then(|| signature_of(&body.0)).into_iter().chain(body.0.iter().map(terse_text));
    let words = [time].into_iter().chain(names).chain([output::paint(STRONG, member)]).chain(arguments);
    Ok(words.collect::<Vec<_>>().join(" ") + "\n")
}
