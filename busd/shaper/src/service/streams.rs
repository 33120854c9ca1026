//! The clients and their streams. The kernel and the controller know exactly the streams that are here.

use super::sockets::Sockets;
use super::steering::Steering;
use crate::control::Policy;
use crate::{Error, Flow, Handle, MAX_STREAMS, Protocol, Report, StreamId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use zbus::fdo;

const MAX_PER_CLIENT: usize = 16;

/// It does not bind root.
const MAX_PER_USER: usize = 32;

/// How often users' streams are matched with their sockets anew. A port that one user closes may go to another.
const REVIEW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub name: &'a str,
    pub uid: u32,
}

impl Caller<'_> {
    pub fn is_root(self) -> bool {
        self.uid == 0
    }

    pub fn sees_all(self) -> bool {
        self.is_root() || self.uid == rustix::process::geteuid().as_raw()
    }
}

/// What a client asks for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wanted {
    pub flow: Flow,
    pub policy: Policy,
    /// The stream's own limit, in bytes/s.
    pub rate: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stream {
    pub client: String,
    pub uid: u32,
    pub name: String,
    pub wanted: Wanted,
    /// What the kernel has for it.
    flows: Vec<Flow>,
}

pub struct Streams {
    handle: Handle,
    /// Each connected client that has called, and its user once the bus has told.
    clients: BTreeMap<String, Option<u32>>,
    pub all: BTreeMap<StreamId, Stream>,
    last_id: u64,
    reviewed: Option<Instant>,
    pub steering: Steering,
    pub latest: Latest,
}

/// The properties of `org.tcmmd`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Latest {
    pub bitrate: u32,
    pub buffer_fill: f64,
}

/// All that a halted service knows. It is part of the bus's stored format, with all that it holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    clients: BTreeMap<String, Option<u32>>,
    all: BTreeMap<StreamId, Stream>,
    last_id: u64,
    steering: Steering,
    latest: Latest,
}

impl Memory {
    pub(super) fn new(report: &Report) -> Self {
        Self { steering: Steering::new(report), ..Self::default() }
    }
}

impl Streams {
    pub fn new(handle: Handle, Memory { clients, all, last_id, steering, latest }: Memory) -> Self {
        Self { handle, clients, all, last_id, reviewed: None, steering, latest }
    }

    pub fn memory(&self) -> Memory {
        Memory {
            clients: self.clients.clone(),
            all: self.all.clone(),
            last_id: self.last_id,
            steering: self.steering.clone(),
            latest: self.latest,
        }
    }

    /// Whether there is an interface to shape, and not just a guard.
    pub fn shapes(&self) -> bool {
        !self.steering.interfaces.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Makes an entry for a client, and returns its user if that is known.
    pub fn meet(&mut self, client: &str) -> Option<u32> {
        *self.clients.entry(client.into()).or_default()
    }

    /// Notes a client's user, unless it has left.
    pub fn identify<'a>(&mut self, caller: Caller<'a>) -> Caller<'a> {
        self.clients.get_mut(caller.name).into_iter().for_each(|uid| *uid = Some(caller.uid));
        caller
    }

    pub async fn forget(&mut self, client: &str) {
        if self.clients.remove(client).is_some() {
            self.end(|stream| stream.client == client).await;
        }
    }

    /// Returns whether there was such a stream.
    pub async fn remove(&mut self, client: &str, name: &str) -> bool {
        self.end(|stream| stream.client == client && stream.name == name).await
    }

    async fn end(&mut self, is_meant: impl Fn(&Stream) -> bool) -> bool {
        let ended: Vec<_> = self.all.extract_if(.., |_, stream| is_meant(stream)).map(|(id, _)| id).collect();
        for &id in &ended {
            self.steering.controller.remove(id);
            let outcome = self.handle.remove_stream(id).await;
            // The next sample notices if the helper is gone.
            let _ = self.steering.note(outcome);
        }
        !ended.is_empty()
    }

    /// Adds a stream or changes it. After an error, all is as before.
    pub async fn set(&mut self, caller: Caller<'_>, name: &str, wanted: Wanted) -> fdo::Result<()> {
        if !self.shapes() {
            return Err(fdo::Error::NotSupported(
                "This bus shapes no interface; start it with --shape".into(),
            ));
        }
        if !self.clients.contains_key(caller.name) {
            return Err(fdo::Error::Disconnected("The caller has left the bus".into()));
        }
        let known = self.all.iter().find(|(_, stream)| stream.client == caller.name && stream.name == name);
        let flows = match known {
            // A mere report, which also counts once the socket has closed.
            Some((_, stream)) if stream.wanted.flow == wanted.flow => stream.flows.clone(),
            Some(_) => permitted(caller, wanted.flow).await?,
            None => {
                self.check_room(caller)?;
                permitted(caller, wanted.flow).await?
            }
        };
        let id = known.map_or(StreamId(self.last_id + 1), |(id, _)| *id);
        if known.is_none_or(|(_, stream)| (&stream.flows, stream.wanted.rate) != (&flows, wanted.rate)) {
            self.handle.set_stream(id, flows.clone(), wanted.rate).await?;
        }
        self.last_id = self.last_id.max(id.0);
        let stream = Stream { client: caller.name.into(), uid: caller.uid, name: name.into(), wanted, flows };
        self.all.insert(id, stream);
        self.steering.set(id, wanted.policy);
        Ok(())
    }

    fn check_room(&self, caller: Caller<'_>) -> fdo::Result<()> {
        let count = |is_meant: &dyn Fn(&&Stream) -> bool| self.all.values().filter(is_meant).count();
        let (who, limit) = if count(&|stream| stream.client == caller.name) >= MAX_PER_CLIENT {
            ("This connection", MAX_PER_CLIENT)
        } else if !caller.is_root() && count(&|stream| stream.uid == caller.uid) >= MAX_PER_USER {
            ("This user", MAX_PER_USER)
        } else if self.all.len() >= MAX_STREAMS {
            ("The shaper", MAX_STREAMS)
        } else {
            return Ok(());
        };
        Err(fdo::Error::LimitsExceeded(format!(
            "{who} has {limit} streams, which is the limit; remove one first"
        )))
    }

    /// Matches users' streams with their sockets, if that is due. It fails only if the helper is gone.
    pub async fn review(&mut self) -> Result<(), Error> {
        if self.reviewed.is_none_or(|then| then.elapsed() >= REVIEW) {
            self.narrow_again(Protocol::Tcp).await?;
            self.narrow_again(Protocol::Udp).await?;
            self.reviewed = Some(Instant::now());
        }
        Ok(())
    }

    async fn narrow_again(&mut self, protocol: Protocol) -> Result<(), Error> {
        let is_due = |stream: &Stream| stream.uid != 0 && stream.wanted.flow.protocol == protocol;
        if !self.all.values().any(is_due) {
            return Ok(());
        }
        let sockets = Sockets::list(protocol).await;
        for (&id, stream) in self.all.iter_mut().filter(|(_, stream)| is_due(stream)) {
            // What cannot be shown to be the user's is not.
            let flows =
                sockets.as_ref().map(|all| all.narrow(&stream.wanted.flow, stream.uid)).unwrap_or_default();
            if flows != stream.flows {
                let outcome = self.handle.set_stream(id, flows.clone(), stream.wanted.rate).await;
                if self.steering.note(outcome)? {
                    stream.flows = flows;
                }
            }
        }
        Ok(())
    }
}

/// The flows that a caller gets for what it names.
async fn permitted(caller: Caller<'_>, flow: Flow) -> fdo::Result<Vec<Flow>> {
    if caller.is_root() {
        return Ok(vec![flow]);
    }
    let sockets = Sockets::list(flow.protocol).await.map_err(|error| {
        fdo::Error::Failed(format!("Cannot tell whose socket that is, as sock_diag fails: {error}"))
    })?;
    Some(sockets.narrow(&flow, caller.uid)).filter(|flows| !flows.is_empty()).ok_or_else(|| {
        fdo::Error::AccessDenied(format!(
            "No socket that only uid {} has matches; connect first, and give the application's own end first",
            caller.uid
        ))
    })
}
