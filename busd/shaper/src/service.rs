//! The shaper's D-Bus service: `org.tcmmd` and `org.busway.Shaper1`.
//!
//! It is an ordinary peer of its bus, on a thread of its own, so nothing that it waits for holds up the bus. Calls
//! are handled one at a time, in the order of their arrival. Meanwhile zbus reads only so far ahead on that
//! connection, so questions to the bus go over a second one, where no call can stand in front of the answer.

mod arguments;
mod interfaces;
mod line;
mod sockets;
mod status;
mod steering;
mod streams;
mod thread;

pub use streams::Memory;
pub use thread::{Halt, ServiceThread};

use crate::{Error, Handle};
use anyhow::{Context, ensure};
use futures_util::StreamExt;
use interfaces::{ManagedConnections, Shaper1};
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use streams::{Caller, Streams};
use tokio::sync::{Mutex, Notify, oneshot};
use zbus::message::Header;
use zbus::{Connection, MessageStream, fdo};

const DRIVER: &str = "org.freedesktop.DBus";
const DEPARTURES: &str = "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg2=''";

/// The time between samples while there is no stream. They only serve `GetStatus`.
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// Serves until `halt`, and then answers all that it has read. Returns nothing if the bus has gone.
async fn run(
    handle: &Handle,
    [calls, questions]: &[UnixStream; 2],
    memory: Option<Memory>,
    started: &mut Option<oneshot::Sender<()>>,
    halt: impl Future<Output = ()>,
) -> anyhow::Result<Option<Memory>> {
    let is_fresh = memory.is_none();
    let memory = match memory {
        Some(memory) => memory,
        None => Memory::new(&handle.report().await?),
    };
    let streams = Streams::new(handle.clone(), memory);
    let shapes = streams.shapes();
    let (questions, questions_valve) = line::open(questions, is_fresh)?;
    let news = questions.build_message_stream().await.context("cannot connect to the bus")?;
    let service = Arc::new(Service {
        handle: handle.clone(),
        questions: Connection::from(&news),
        streams: Mutex::new(streams),
        changed: Notify::new(),
    });

    let answered = Notify::new();
    let answering = async {
        let (calls, valve) = line::open(calls, is_fresh)?;
        if is_fresh {
            ask(&service.questions, "AddMatch", &DEPARTURES).await?;
        }
        let calls = calls
            .serve_at("/org/busway/Shaper1", Shaper1(service.clone()))
            .serve_at("/org/tcmmd/ManagedConnections", ManagedConnections(service.clone()))
            .build()
            .await
            .context("cannot connect to the bus")?;
        for name in
            ["org.busway.Shaper1"].into_iter().chain(shapes.then_some("org.tcmmd")).filter(|_| is_fresh)
        {
            own(&calls, name).await.with_context(|| {
                format!("cannot own {name}; allow the bus's own user to, as org.busway.Shaper1.conf does")
            })?;
        }
        started.take().map(|started| started.send(()));
        halt.await;
        valve.close();
        valve.drained().await;
        // zbus answers for the standard interfaces in tasks of their own, which hold the connection.
        calls.graceful_shutdown().await;
        answered.notify_one();
        anyhow::Ok(())
    };
    let steering = async {
        if shapes && let Err(error) = service.steer(&answered).await {
            // When the bus exits, it ends the helper a moment before or after these connections.
            tokio::time::sleep(IDLE_PERIOD).await;
            return Err(error.into());
        }
        Ok(())
    };
    let mut following = pin!(service.follow(news));
    tokio::select! {
        () = &mut following => return Ok(None),
        outcome = async { tokio::try_join!(answering, steering) } => outcome?,
    };
    questions_valve.close();
    following.await;
    Ok(Some(service.streams.lock().await.memory()))
}

/// Calls the bus itself. What zbus's own methods ask of it, they undo when their connection is dropped.
async fn ask(
    connection: &Connection,
    member: &str,
    arguments: &(impl serde::Serialize + zbus::DynamicType),
) -> zbus::Result<zbus::Message> {
    connection.call_method(Some(DRIVER), "/org/freedesktop/DBus", Some(DRIVER), member, arguments).await
}

/// Takes a name so that nobody can take it away.
async fn own(connection: &Connection, name: &str) -> anyhow::Result<()> {
    const DO_NOT_QUEUE: u32 = 4;
    let reply: fdo::RequestNameReply =
        ask(connection, "RequestName", &(name, DO_NOT_QUEUE)).await?.body().deserialize()?;
    ensure!(reply == fdo::RequestNameReply::PrimaryOwner, "it has an owner");
    Ok(())
}

struct Service {
    handle: Handle,
    questions: Connection,
    /// Never held while waiting for the bus.
    streams: Mutex<Streams>,
    /// Told when a stream is set, which ends the pause of an idle shaper.
    changed: Notify,
}

impl Service {
    /// Finds out who calls. Its entry is made before the bus is asked, so that a client which leaves at any moment
    /// is either unknown to the bus, or has its entry removed.
    async fn caller<'a>(&self, header: &'a Header<'_>) -> fdo::Result<Caller<'a>> {
        let name =
            header.sender().ok_or_else(|| fdo::Error::Failed("The call has no sender".into()))?.as_str();
        if let Some(uid) = self.streams.lock().await.meet(name) {
            return Ok(Caller { name, uid });
        }
        let reply = ask(&self.questions, "GetConnectionUnixUser", &name);
        let uid = reply.await.and_then(|reply| reply.body().deserialize::<u32>());
        let mut streams = self.streams.lock().await;
        match uid {
            Ok(uid) => Ok(streams.identify(Caller { name, uid })),
            Err(error) => {
                streams.forget(name).await;
                Err(fdo::Error::AccessDenied(format!("The shaper serves only known users: {error}")))
            }
        }
    }

    /// Ends each client's streams with its connection, until the bus is gone or the valve is closed.
    async fn follow(&self, mut news: MessageStream) {
        while let Some(Ok(signal)) = news.next().await
            && !line::is_last(&signal)
        {
            let header = signal.header();
            // Any peer can address a signal of this form to us.
            let is_the_bus = header.sender().is_some_and(|sender| sender == DRIVER)
                && header.member().is_some_and(|member| member == "NameOwnerChanged");
            if let (true, Ok((name, _, _))) = (is_the_bus, signal.body().deserialize::<(&str, &str, &str)>())
            {
                self.streams.lock().await.forget(name).await;
            }
        }
    }

    /// Samples and steers, until it is told to `stop` or the helper is gone. That also keeps the limits from lapsing.
    async fn steer(&self, stop: &Notify) -> Result<(), Error> {
        loop {
            self.tick().await?;
            let is_idle = self.streams.lock().await.is_empty();
            let pause = async {
                if is_idle {
                    let _ = tokio::time::timeout(IDLE_PERIOD, self.changed.notified()).await;
                }
                tokio::time::sleep(crate::control::PERIOD).await;
            };
            tokio::select! { () = pause => {}, () = stop.notified() => return Ok(()) }
        }
    }

    /// It leaves the streams unlocked while the helper works: reports that queued up behind that would reach the
    /// controller late, and make it swing.
    async fn tick(&self) -> Result<(), Error> {
        self.streams.lock().await.review().await?;
        let report = match self.handle.report().await {
            Ok(report) => report,
            Err(error) => return self.streams.lock().await.steering.note(Err(error)).map(drop),
        };
        let changes = self.streams.lock().await.steering.steer(&report);
        for (interface, limit) in changes {
            let outcome = self.handle.set_background(interface, limit).await;
            let mut streams = self.streams.lock().await;
            // Otherwise the last stream has ended meanwhile, and the helper was right to refuse.
            if !streams.is_empty() {
                streams.steering.note(outcome)?;
            }
        }
        Ok(())
    }
}

impl From<Error> for fdo::Error {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}
