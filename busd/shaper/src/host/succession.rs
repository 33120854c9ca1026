//! Replacing the helper with the installed program, from both sides.
//!
//! The successor loads its programs while the old helper serves. Then, between two requests, it gets the [`Heritage`],
//! fills its maps, and points the very same links and filters to its programs, so every packet meets a guard. If
//! anything fails, the old helper points them back and kills it. Otherwise it hangs up, and the successor serves.

use super::netlink::{Events, News};
use super::state::{Heritage, State};
use super::{LOADING, Process, answer};
use crate::{Plan, protocol};
use anyhow::{Context, Result, anyhow, ensure};
use busway_loader::traffic::Traffic;
use busway_shared::traffic::maps::MAX_INTERFACES;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// The helper serves meanwhile, and may be on an emulated machine.
const LOAD_PATIENCE: Duration = Duration::from_secs(300);

/// For each step of the hand-over. The bus's request waits meanwhile, and has patience for all of them.
const STEP_PATIENCE: Duration = Duration::from_secs(10);

/// For the bus's socket, the token's, and two links on each interface.
const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(2 + 2 * MAX_INTERFACES));

/// The first line that a helper reads. The bus sends a bare plan.
#[derive(Serialize, Deserialize)]
pub struct Opening {
    #[serde(flatten)]
    pub plan: Plan,
    /// The other end is the helper that this one replaces.
    #[serde(default)]
    pub succeeds: bool,
}

/// The old helper's side.
pub struct Successor<'a> {
    plan: &'a Plan,
    process: &'a dyn Process,
    candidate: Option<Candidate>,
    has_taken_over: bool,
}

struct Candidate {
    channel: UnixStream,
    /// It is killed with this, unless it has taken over.
    pidfd: Option<OwnedFd>,
    since: Instant,
}

impl<'a> Successor<'a> {
    pub fn new(plan: &'a Plan, process: &'a dyn Process) -> Self {
        Self { plan, process, candidate: None, has_taken_over: false }
    }

    pub fn has_taken_over(&self) -> bool {
        self.has_taken_over
    }

    /// Returns its pid.
    pub fn start(&mut self) -> Result<i32> {
        self.candidate = None;
        let (channel, theirs) = UnixStream::pair()?;
        channel.set_read_timeout(Some(STEP_PATIENCE))?;
        channel.set_write_timeout(Some(STEP_PATIENCE))?;
        let pid = self.process.start_successor(&theirs, LOADING)?;
        drop(theirs);
        let pidfd = Some(pidfd_open(pid, PidfdFlags::empty())?);
        let candidate = self.candidate.insert(Candidate { channel, pidfd, since: Instant::now() });
        // If this fails, so does the hand-over, and by then the bus knows whom to wait for.
        let _ = protocol::send(&candidate.channel, &Opening { plan: self.plan.clone(), succeeds: true });
        Ok(pid.as_raw_pid())
    }

    /// Returns whether it has taken over, and not if it is still loading.
    pub fn hand_over(&mut self, state: &mut State, bus: &UnixStream) -> Result<bool> {
        let mut candidate = self.candidate.take().context("no successor was started")?;
        if !is_readable(&candidate.channel, Duration::ZERO) {
            ensure!(
                candidate.since.elapsed() < LOAD_PATIENCE,
                "the new one takes too long to load its programs"
            );
            self.candidate = Some(candidate);
            return Ok(false);
        }
        candidate.outcome()?;
        if let Err(error) = candidate.endow(state, bus) {
            // First while its filters still guard, and again once it can no longer undo that.
            let _ = state.retarget();
            drop(candidate);
            if let Err(error) = state.retarget() {
                tracing::error!("the network helper cannot take back what it has handed over: {error:#}");
            }
            return Err(error);
        }
        state.abandon();
        (candidate.pidfd, self.has_taken_over) = (None, true);
        // It begins to serve when this is dropped, which is after the bus has its answer.
        self.candidate = Some(candidate);
        Ok(true)
    }
}

impl Candidate {
    fn outcome(&self) -> Result<()> {
        let outcome: Result<(), String> =
            protocol::receive(BufReader::new(&self.channel)).context("the new one gave no answer")?;
        outcome.map_err(|why| anyhow!(why))
    }

    fn endow(&self, state: &State, bus: &UnixStream) -> Result<()> {
        let mut descriptors = vec![bus.try_clone()?.into()];
        let heritage = state.bequeath(&mut descriptors)?;
        let descriptors: Vec<_> = descriptors.iter().map(OwnedFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
        let mut control = SendAncillaryBuffer::new(&mut space);
        ensure!(control.push(SendAncillaryMessage::ScmRights(&descriptors)), "there are too many links");
        rustix::net::sendmsg(&self.channel, &[IoSlice::new(b"\n")], &mut control, SendFlags::NOSIGNAL)
            .map_err(io::Error::from)
            .and_then(|_| protocol::send(&self.channel, &heritage))
            .context("the new one does not listen")?;
        self.outcome()
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(pidfd) = &self.pidfd {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
            is_readable(pidfd, STEP_PATIENCE);
        }
    }
}

fn is_readable(descriptor: impl AsFd, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).ok();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], patience.as_ref()) == Ok(1)
}

/// The successor's side. Returns what it serves with and the bus's socket, or nothing if it has said why it cannot.
pub fn take_over(
    predecessor: &UnixStream,
    plan: &Plan,
    traffic: Result<Traffic>,
) -> Result<Option<(State, Events, UnixStream)>> {
    answer(predecessor, traffic.as_ref().map(drop))?;
    let Ok(traffic) = traffic else { return Ok(None) };
    // The predecessor decides, and ends this process if need be.
    predecessor.set_read_timeout(None)?;
    let (mut state, events, bus) = match inherit(predecessor, plan, traffic) {
        Ok(inherited) => inherited,
        Err(cause) => return Ok(answer(predecessor, Err::<(), _>(cause)).map(|()| None)?),
    };
    let outcome = state.retarget();
    let _ = answer(predecessor, outcome.as_ref());
    // After a failure this returns only if the predecessor has died too. Then there is nobody else to clean up.
    let _ = io::copy(&mut &*predecessor, &mut io::sink());
    outcome?;
    state.follow(&News::default());
    Ok(Some((state, events, bus)))
}

fn inherit(predecessor: &UnixStream, plan: &Plan, traffic: Traffic) -> Result<(State, Events, UnixStream)> {
    let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        predecessor,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let descriptors: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    let bus = descriptors.first().context("the old one has passed nothing")?.try_clone()?.into();
    // With all flows and sources it is longer than any line of the bus's.
    let mut line = String::new();
    BufReader::new(predecessor).read_line(&mut line)?;
    let heritage: Heritage = serde_json::from_str(&line).context("the new one cannot understand the old")?;
    let events = Events::open().context("cannot watch the network interfaces")?;
    Ok((State::inherit(plan, traffic, heritage, &descriptors)?, events, bus))
}

/// The lines of the first version are written out, so that no later one can stop understanding them unnoticed.
#[cfg(test)]
mod tests {
    use super::{Heritage, Opening};
    use crate::protocol::Request;
    use serde::Serialize;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_value, json, to_value};

    /// Whether `now` has all that `then` had, with fields added at most.
    fn covers(now: &Value, then: &Value) -> bool {
        match (now, then) {
            (Value::Object(now), Value::Object(then)) => {
                then.iter().all(|(key, then)| now.get(key).is_some_and(|now| covers(now, then)))
            }
            (Value::Array(now), Value::Array(then)) => {
                now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
            }
            _ => now == then,
        }
    }

    #[track_caller]
    fn assert_understood<T: Serialize + DeserializeOwned>(line: &Value) {
        let again = to_value(from_value::<T>(line.clone()).unwrap()).unwrap();
        assert!(covers(&again, line), "{again}");
    }

    fn flow() -> Value {
        json!({ "protocol": "Tcp", "local": "192.0.2.2", "local_port": 40000, "remote": null, "remote_port": 80 })
    }

    #[test]
    fn a_helper_of_the_first_version_can_hand_over() {
        assert_understood::<Opening>(&json!({
            "shape": ["eth0"], "without_xdp": false, "succeeds": true,
            "guard": {
                "interfaces": ["eth0"], "allow": ["192.0.2.0/24"], "listeners": ["0.0.0.0:7000"],
                "rate": { "per_minute": 60, "burst": 5, "ipv6_prefix": 64 },
            },
        }));
        let attachment = |arrival, redirect| {
            json!({
                "link": { "index": 2, "name": "eth0", "kind": "veth", "mtu": 1500, "is_up": true, "is_ethernet": true },
                "queues": { "name": "busway000007-0", "index": 3, "rates": { "2": 5000, "3": null }, "mtu": 1500 },
                "has_own_qdisc": false, "arrival": arrival, "redirect": redirect,
            })
        };
        let attachments = [
            attachment(json!({ "Xdp": 2 }), json!({ "Link": 3 })),
            attachment(json!("Filter"), json!("None")),
        ];
        let class = json!({ "kind": { "Stream": 1 }, "rate": 9000, "sent_bytes": 4, "dropped_packets": 5, "queued_bytes": 6 });
        assert_understood::<Heritage>(&json!({
            "token": 7, "owner": 1, "attachments": attachments,
            "streams": [[1, 16, [flow()], 9000]], "sources": [[[0, 0, 0, 0, 1], 8]],
            "report": {
                "guard": { "admitted": 1, "dropped_prefix": 2, "dropped_rate": 3, "dropped_malformed": 4 },
                "interfaces": [{
                    "name": "eth0", "is_shaped": true, "is_guarded": true, "hook": "Xdp", "problem": null,
                    "ifb": "busway000007-0", "background_rate": 5000, "stream_bytes": { "1": 1 },
                    "floor_bytes": 2, "background_bytes": 3, "classes": [class],
                }],
            },
        }));
    }

    #[test]
    fn a_helper_of_the_first_version_is_asked_in_its_own_words() {
        assert_understood::<Vec<Request>>(&json!([
            { "SetStream": { "id": 1, "flows": [flow()], "rate": 9000 } },
            { "RemoveStream": 1 },
            { "SetBackground": { "interface": "eth0", "rate": 5000 } },
            "Report", "Programs", "Renew", "StartSuccessor", "HandOver",
        ]));
    }
}
