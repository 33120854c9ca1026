//! Calls to one service. All of them share one time-out, so that a slow answer to each of many cannot add up.

use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use futures_util::StreamExt;
use zbus::message::{Flags, Type};
use zbus::{Connection, Message, MessageStream};

use crate::bus::{DRIVER, call_driver};
use crate::notation::value::Body;
use crate::notation::words;

#[derive(Clone, Copy)]
pub struct Timeout(Duration);

impl FromStr for Timeout {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let time = if word == "infinity" { Duration::MAX } else { words::duration(word)? };
        // For busctl, 0 is the default.
        Ok(Self(if time.is_zero() { crate::bus::TIMEOUT } else { time }))
    }
}

pub struct Service<'a> {
    connection: &'a Connection,
    name: &'a str,
    flags: Flags,
    timeout: Duration,
    start: Instant,
}

impl<'a> Service<'a> {
    pub fn new(connection: &'a Connection, name: &'a str, flags: Flags, Timeout(timeout): Timeout) -> Self {
        Self { connection, name, flags, timeout, start: Instant::now() }
    }

    /// Whether further calls would fail, whatever they are.
    pub fn is_out_of_reach(&self) -> bool {
        self.start.elapsed() >= self.timeout || self.connection.is_closed()
    }

    fn call(&self, path: &str, interface: &str, method: &str, body: &Body, flags: Flags) -> Result<Message> {
        let call = Message::method_call(path, method).destination(self.name).interface(interface);
        Ok(call.with_flags(self.flags | flags).build(body)?)
    }

    /// Calls a method, and asks for no reply.
    pub async fn tell(&self, path: &str, interface: &str, method: &str, body: &Body) -> Result<()> {
        post(self.connection, &self.call(path, interface, method, body, Flags::NO_REPLY_EXPECTED)?).await
    }

    /// Calls a method, and returns its reply. zbus's own calls take neither flags nor a time-out each.
    pub async fn ask(&self, path: &str, interface: &str, method: &str, body: &Body) -> Result<Message> {
        let call = self.call(path, interface, method, body, Flags::empty())?;
        let serial = Some(call.primary_header().serial_num());
        let exchange = async {
            let mut messages = MessageStream::from(self.connection);
            self.connection.send(&call).await?;
            while let Some(message) = messages.next().await {
                let message = message.context("the connection to the bus broke")?;
                match message.message_type() {
                    _ if message.header().reply_serial() != serial => {}
                    Type::MethodReturn => return Ok(message),
                    Type::Error => return Err(refusal(&message)),
                    _ => {}
                }
            }
            bail!("the bus closed the connection")
        };
        let answer = tokio::time::timeout(self.timeout.saturating_sub(self.start.elapsed()), exchange).await;
        let limit = humantime::format_duration(self.timeout);
        answer.map_err(|_| anyhow!("timed out after {limit}; allow {} more with --timeout", self.name))?
    }

    /// An object's description in XML.
    pub async fn introspect(&self, path: &str) -> Result<String> {
        let reply =
            self.ask(path, "org.freedesktop.DBus.Introspectable", "Introspect", &Body(vec![])).await?;
        reply.body().deserialize().map_err(|_| misfit(&reply, "s"))
    }
}

/// Sends what has no reply, and waits until the bus has it: dbus-daemon can lose a leaving client's last message.
pub async fn post(connection: &Connection, message: &Message) -> Result<()> {
    let delivery = async {
        connection.send(message).await?;
        call_driver(connection, DRIVER, "GetId").await
    };
    let limit = connection.method_timeout().unwrap_or(Duration::MAX);
    tokio::time::timeout(limit, delivery).await.context("the bus does not answer")??;
    Ok(())
}

fn refusal(error: &Message) -> Error {
    let name = error.header().error_name().map(ToString::to_string).unwrap_or_default();
    let body = error.body();
    let has_text = body.signature().to_string_no_parens().starts_with('s');
    match body.deserialize_ignore_signature::<&str>().ok().filter(|text| has_text && !text.trim().is_empty())
    {
        // An error is one line, and a service's may be of any length.
        Some(text) => anyhow!("{:.2000} ({name})", text.trim()),
        None => anyhow!(name),
    }
}

/// The error for a reply of another signature than `expected`.
pub fn misfit(reply: &Message, expected: &str) -> Error {
    anyhow!(
        "the reply has the signature {:?}, not {expected:?}",
        reply.body().signature().to_string_no_parens()
    )
}
