//! A connection that has called BecomeMonitor.
//!
//! zbus gives up a connection at the first message that it dislikes, and a bus passes on some of those. So this
//! one is read as bytes, and only cut into messages. A plain `read` has the kernel close their descriptors.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use busway_capture::Record;
use busway_shared::frame::Frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use zbus::address::transport::{Transport, UnixSocket};
use zbus::message::Type;
use zbus::{Address, Message};

use super::TICK;
use crate::bus::{Bus, DRIVER, DRIVER_PATH, TIMEOUT};

const CHUNK: usize = 1 << 16;

trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Monitor {
    socket: Box<dyn Socket>,
    /// What has been read and not handed over.
    input: Vec<u8>,
    /// The unique name that it had.
    pub name: String,
}

impl Monitor {
    pub async fn open(bus: &Bus, rules: &[String]) -> Result<Self> {
        let (socket, greeting) = bus.reach(dial).await?;
        let mut monitor = Self { socket, input: Vec::new(), name: String::new() };
        let silence = |_| anyhow!("no answer within {} seconds", TIMEOUT.as_secs());
        timeout(TIMEOUT, monitor.begin(&greeting, rules)).await.map_err(silence)??;
        Ok(monitor)
    }

    async fn begin(&mut self, greeting: &[u8], rules: &[String]) -> Result<()> {
        self.socket.write_all(greeting).await?;
        let answer = self.line().await?;
        ensure!(answer.starts_with("OK"), "the bus answered {answer:?} to a monitor's authentication");
        // Without this, a bus keeps back every message that has descriptors. Over TCP the answer is no.
        self.socket.write_all(b"NEGOTIATE_UNIX_FD\r\n").await?;
        self.line().await?;
        self.socket.write_all(b"BEGIN\r\n").await?;

        let call = |interface, member| {
            Message::method_call(DRIVER_PATH, member).destination(DRIVER).interface(interface)
        };
        self.socket.write_all(call(DRIVER, "Hello").build(&())?.data()).await?;
        self.name = self.reply().await?.body().deserialize()?;
        let request = call("org.freedesktop.DBus.Monitoring", "BecomeMonitor").build(&(rules, 0_u32))?;
        self.socket.write_all(request.data()).await?;
        self.reply().await.map(drop)
    }

    async fn line(&mut self) -> Result<String> {
        while !self.input.ends_with(b"\r\n") && self.input.len() < CHUNK {
            self.await_input().await?;
        }
        Ok(String::from_utf8_lossy(&std::mem::take(&mut self.input)).trim_end().into())
    }

    /// Waits for the bus's answer to the one call that is open, and drops what comes before it.
    async fn reply(&mut self) -> Result<Message> {
        loop {
            let Some(len) = first_message(&self.input)?.map(<[u8]>::len) else {
                self.await_input().await?;
                continue;
            };
            let Ok(message) = Message::from_parts(self.input.drain(..len).collect(), &mut Vec::new()) else {
                continue;
            };
            match message.message_type() {
                _ if message.header().sender().is_none_or(|sender| sender != DRIVER) => {}
                Type::MethodReturn => return Ok(message),
                Type::Error => return Err(zbus::Error::from(message).into()),
                Type::MethodCall | Type::Signal => {}
            }
        }
    }

    async fn await_input(&mut self) -> Result<()> {
        ensure!(self.fill().await?, "the bus has closed the connection");
        Ok(())
    }

    /// Gives false if the bus has hung up.
    async fn fill(&mut self) -> Result<bool> {
        self.input.reserve(CHUNK);
        match self.socket.read_buf(&mut self.input).await {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(false),
            read => Ok(read.context("cannot read from the bus")? > 0),
        }
    }

    /// Hands over what has come, and what comes within `patience`. Gives false if the bus has hung up.
    pub async fn read(
        &mut self,
        patience: Duration,
        mut each: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<bool> {
        let start = Instant::now();
        self.hand_over(&mut each)?;
        while start.elapsed() < TICK
            && let Ok(is_open) = timeout(patience.saturating_sub(start.elapsed()), self.fill()).await
        {
            if !is_open? {
                return Ok(false);
            }
            self.hand_over(&mut each)?;
        }
        Ok(true)
    }

    fn hand_over(&mut self, each: &mut impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let (time, mut done) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), 0);
        while let Some(message) = first_message(&self.input[done..])? {
            done += message.len();
            each(Record { time, len: message.len(), bytes: message, delivery: None })?;
        }
        if done > 0 {
            self.input.drain(..done);
            self.input.shrink_to(4 * CHUNK);
        }
        Ok(())
    }
}

/// The message at the start of `input`, once it is whole.
fn first_message(input: &[u8]) -> Result<Option<&[u8]>> {
    let Some(fixed) = input.first_chunk() else { return Ok(None) };
    let frame = Frame::parse(fixed).map_err(|fault| anyhow!("the bus has sent no message ({fault:?})"))?;
    Ok(input.get(..frame.len))
}

/// A socket, and the first words to say on it, which are those that zbus would say.
async fn dial(address: &Address) -> Result<(Box<dyn Socket>, Vec<u8>)> {
    match address.transport() {
        Transport::Unix(unix) => {
            let place = match unix.path() {
                UnixSocket::File(path) => SocketAddr::from_pathname(path)?,
                UnixSocket::Abstract(name) => SocketAddr::from_abstract_name(name.as_bytes())?,
                _ => bail!("only a bus can use this address"),
            };
            let socket = UnixStream::connect_addr(&place.into()).await?;
            let uid = nix::unistd::geteuid().to_string();
            let uid: String = uid.bytes().map(|digit| format!("{digit:x}")).collect();
            Ok((Box::new(socket), format!("\0AUTH EXTERNAL {uid}\r\n").into_bytes()))
        }
        Transport::Tcp(tcp) => {
            let nonce = tcp.nonce_file().map(|path| fs::read(OsStr::from_bytes(path))).transpose()?;
            let socket = TcpStream::connect((tcp.host(), tcp.port())).await?;
            Ok((Box::new(socket), [&nonce.unwrap_or_default()[..], b"\0AUTH ANONYMOUS 627573\r\n"].concat()))
        }
        _ => bail!("a monitor needs a unix: or tcp: address"),
    }
}
