//! zbus programs that connect with the `busway` crate. They have the lane wherever the bus is accelerated.

mod child;
mod connecting;
mod endings;
mod traffic;

use std::future::poll_fn;
use std::pin::Pin;
use std::thread::{self, JoinHandle};

use busway_tests::*;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use zbus::export::futures_core::Stream;
use zbus::{Connection, MessageStream};

pub use self::child::{ROLE, play};

pub fn register(suite: &mut Suite) {
    connecting::register(suite);
    traffic::register(suite);
    endings::register(suite);
}

const NAME: &str = "com.example.Echo";

struct Echo;

#[zbus::interface(name = "com.example.Test")]
impl Echo {
    fn echo(&self, text: String) -> String {
        text
    }

    fn reverse(&self, mut fds: Vec<zbus::OwnedFd>) -> Vec<zbus::OwnedFd> {
        fds.reverse();
        fds
    }
}

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(deadline(), future).await.expect("zbus hangs")
}

/// A runtime that goes on serving its connections while the test deals with other clients.
struct Program {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Program {
    fn new() -> Self {
        Self::on(one_thread())
    }

    fn on(runtime: Runtime) -> Self {
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::spawn(move || drop(runtime.block_on(stopped)));
        Self { handle, running: Some((stop, thread)) }
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.handle.block_on(in_time(future))
    }

    fn connect(&self, bus: &Bus) -> Connection {
        self.checked(bus, busway::connect(bus.address()))
    }

    /// A connection that serves [`Echo`] under [`NAME`].
    fn serve(&self, bus: &Bus) -> Connection {
        let builder = self.run(busway::builder::address(bus.address()));
        self.checked(bus, builder.name(NAME).serve_at(PATH, Echo).build())
    }

    fn checked(&self, bus: &Bus, connecting: impl Future<Output = zbus::Result<Connection>>) -> Connection {
        let connection = self.run(connecting).unwrap();
        assert_eq!(busway::is_inline(&connection), bus.target().is_accelerated());
        connection
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn name(connection: &Connection) -> &str {
    connection.unique_name().unwrap()
}

async fn assert_echoed(caller: &Connection, text: &str) {
    let reply = caller.call_method(Some(NAME), PATH, Some(INTERFACE), "Echo", &text).await.unwrap();
    assert!(reply.body().deserialize::<&str>().unwrap() == text, "{} bytes came back changed", text.len());
}

/// Shows that a connection has the lane, or has not, and that the bus answers it.
async fn assert_works(connection: zbus::Result<Connection>, is_inline: bool) {
    let connection = connection.unwrap();
    assert_eq!(busway::is_inline(&connection), is_inline);
    connection.call_method(Some(DRIVER), DRIVER_PATH, Some(DRIVER), "GetId", &()).await.unwrap();
}

/// The next message that is not the driver's.
async fn next(stream: &mut MessageStream) -> zbus::Result<zbus::Message> {
    loop {
        let next = poll_fn(|context| Pin::new(&mut *stream).poll_next(context)).await;
        let message = next.expect("the stream has ended")?;
        if message.header().sender().is_some_and(|sender| sender != DRIVER) {
            return Ok(message);
        }
    }
}

/// A signal for one recipient.
fn signal<'a>(to: &'a str, member: &'a str) -> zbus::message::Builder<'a> {
    zbus::Message::signal(PATH, INTERFACE, member).destination(to)
}

fn text(len: usize) -> String {
    "abcdefghijklmnopqrstuvw".repeat(len / 23 + 1)[..len].into()
}
