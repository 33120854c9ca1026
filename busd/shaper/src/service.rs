//! The shaper's D-Bus service: `org.tcmmd` and `org.busway.Shaper1`.
//!
//! It is an ordinary peer of its bus, on a thread of its own, so nothing that it waits for holds up the bus. Calls
//! are handled one at a time, in the order of their arrival. Meanwhile zbus reads only so far ahead on that
//! connection, so questions to the bus go over a second one, where no call can stand in front of the answer.

mod arguments;
mod interfaces;
mod sockets;
mod status;
mod steering;
mod streams;

use crate::{Error, Handle};
use anyhow::{Context, ensure};
use futures_util::StreamExt;
use interfaces::{ManagedConnections, Shaper1};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use streams::{Caller, Streams};
use tokio::sync::{Mutex, Notify, oneshot};
use zbus::connection::Builder;
use zbus::message::Header;
use zbus::{Connection, MessageStream, fdo};

const DRIVER: &str = "org.freedesktop.DBus";
const DEPARTURES: &str = "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg2=''";

/// The time between samples while there is no stream. They only serve `GetStatus`.
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// Starts the service on two fresh connections to the bus, and keeps it up until they close. The receiver is told,
/// or closed, once the service has its names or has logged why not.
pub fn serve(handle: Handle, sockets: [UnixStream; 2]) -> std::io::Result<oneshot::Receiver<()>> {
    let (started, receiver) = oneshot::channel();
    std::thread::Builder::new().name("shaper".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let mut started = Some(started);
        let outcome =
            runtime.map_err(Into::into).and_then(|it| it.block_on(run(handle, sockets, &mut started)));
        if let Err(error) = outcome {
            tracing::error!("the shaper's service is not available: {error:#}");
        }
    })?;
    Ok(receiver)
}

async fn run(
    handle: Handle,
    [calls, questions]: [UnixStream; 2],
    started: &mut Option<oneshot::Sender<()>>,
) -> anyhow::Result<()> {
    let questions = Builder::unix_stream(questions).build().await.context("cannot connect to the bus")?;
    let departures = MessageStream::for_match_rule(DEPARTURES, &questions, None).await?;
    let streams = Streams::new(handle.clone(), &handle.report().await?);
    let shapes = streams.shapes();
    let service =
        Arc::new(Service { handle, questions, streams: Mutex::new(streams), changed: Notify::new() });

    let calls = Builder::unix_stream(calls)
        .serve_at("/org/busway/Shaper1", Shaper1(service.clone()))
        .serve_at("/org/tcmmd/ManagedConnections", ManagedConnections::new(service.clone()))
        .build()
        .await
        .context("cannot connect to the bus")?;
    for name in ["org.busway.Shaper1"].into_iter().chain(shapes.then_some("org.tcmmd")) {
        own(&calls, name).await.with_context(|| {
            format!("cannot own {name}; allow the bus's own user to, as org.busway.Shaper1.conf does")
        })?;
    }
    started.take().map(|started| started.send(()));

    tokio::select! {
        () = service.follow(departures) => Ok(()),
        error = service.steer(), if shapes => {
            // When the bus exits, it ends the helper a moment before or after these connections.
            tokio::time::sleep(IDLE_PERIOD).await;
            Err(error.into())
        }
    }
}

/// Takes a name so that nobody can take it away.
async fn own(connection: &Connection, name: &str) -> anyhow::Result<()> {
    let reply = connection.request_name_with_flags(name, fdo::RequestNameFlags::DO_NOT_QUEUE).await?;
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
        let reply = self.questions.call_method(
            Some(DRIVER),
            "/org/freedesktop/DBus",
            Some(DRIVER),
            "GetConnectionUnixUser",
            &name,
        );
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

    /// Ends each client's streams with its connection, until the bus is gone.
    async fn follow(&self, mut departures: MessageStream) {
        while let Some(Ok(signal)) = departures.next().await {
            // Any peer can address a signal of this form to us.
            let is_the_bus = signal.header().sender().is_some_and(|sender| sender == DRIVER);
            if let (true, Ok((name, _, _))) = (is_the_bus, signal.body().deserialize::<(&str, &str, &str)>())
            {
                self.streams.lock().await.forget(name).await;
            }
        }
    }

    /// Samples and steers, until the helper is gone. That also keeps the limits from lapsing.
    async fn steer(&self) -> Error {
        loop {
            if let Err(error) = self.tick().await {
                return error;
            }
            let is_idle = self.streams.lock().await.is_empty();
            if is_idle {
                let _ = tokio::time::timeout(IDLE_PERIOD, self.changed.notified()).await;
            }
            tokio::time::sleep(crate::control::PERIOD).await;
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
