//! Members join, leave and die while calls go on.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use busway_tests::*;

use super::*;

const CALLERS: usize = 3;
/// Of each caller.
const IN_FLIGHT: usize = 3;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        TARGETS,
        [no_call_fails_while_members_join_and_leave, each_call_gets_one_answer_while_members_die]
    );
}

/// A call, by its caller and its serial.
type Call = (String, u32);

/// What became of some calls.
#[derive(Default)]
struct Fates {
    answered: Vec<Call>,
    unanswered: Vec<Call>,
}

impl Fates {
    fn add(&mut self, thread: thread::JoinHandle<Self>) {
        let more = thread.join().unwrap();
        self.answered.extend(more.answered);
        self.unanswered.extend(more.unanswered);
    }
}

fn call_until(stop: &AtomicBool, mut caller: Client) -> Fates {
    let (mut open, mut fates) = (HashSet::new(), Fates::default());
    loop {
        while open.len() < IN_FLIGHT && !stop.load(Ordering::Relaxed) {
            open.insert(caller.send(work()));
        }
        if open.is_empty() {
            assert!(caller.drain().is_empty(), "more answers than calls");
            return fates;
        }
        let answer = caller.recv();
        let serial = answer.answers().filter(|serial| open.remove(serial));
        let call = (caller.name(), serial.unwrap_or_else(|| panic!("no call awaits {answer:?}")));
        match answer.error_name() {
            "" => fates.answered.push(call),
            "NoReply" => fates.unanswered.push(call),
            _ => panic!("{answer:?}"),
        }
    }
}

/// Reports once it has served some calls. At `Die` it takes one more call, and exits without answering.
fn serve(mut member: Client, is_busy: &mpsc::Sender<()>) -> Fates {
    let (mut fates, mut is_dying, mut release) = (Fates::default(), false, None);
    loop {
        let message = member.recv();
        let call = (message.sender().to_owned(), message.serial);
        match message.member() {
            "Work" if is_dying => return Fates { unanswered: vec![call], ..fates },
            "Work" => {
                member.send(message.reply());
                fates.answered.push(call);
                if fates.answered.len() == 10 {
                    is_busy.send(()).unwrap();
                }
            }
            "Die" => is_dying = true,
            "Leave" => release = Some(member.send(Message::driver("ReleaseName").arg(POOL))),
            "NameLost" => {}
            _ => {
                assert!(release.is_some() && message.answers() == release, "{message:?}");
                assert!(member.drain().is_empty(), "a call came after the reply to ReleaseName");
                return fates;
            }
        }
    }
}

/// Replaces a member again and again. `ending` is the signal that ends one.
fn churn(target: Target, ending: &str) {
    let (bus, stop) = (start(target), Arc::new(AtomicBool::new(false)));
    let mut steering = bus.client_via(Via::Unix);
    let hire = || {
        let (member, (tell, is_busy)) = (join(bus.client()), mpsc::channel());
        (member.name(), thread::spawn(move || serve(member, &tell)), is_busy)
    };
    let mut members = VecDeque::from([hire(), hire()]);
    let callers: [_; CALLERS] = [bus.client(), bus.client(), bus.client_via(Via::Unix)].map(|caller| {
        let stop = stop.clone();
        thread::spawn(move || call_until(&stop, caller))
    });

    let (mut served, mut seen, rounds) = (Fates::default(), Fates::default(), scaled(40, 6));
    for round in 0..rounds {
        members.push_back(hire());
        members[2].2.recv_timeout(deadline()).expect("the newcomer gets calls");
        // By turns the name's owner, and another.
        let (name, thread, _is_busy) = members.remove(round % 2).unwrap();
        steering.send(Message::signal(ending).to(&name));
        served.add(thread);
    }
    stop.store(true, Ordering::Relaxed);
    callers.into_iter().for_each(|caller| seen.add(caller));
    for (name, thread, _is_busy) in members {
        steering.send(Message::signal("Leave").to(&name));
        served.add(thread);
    }

    served.answered.sort_unstable();
    seen.answered.sort_unstable();
    assert!(served.answered == seen.answered, "a call was served twice, or its reply was lost");
    assert!(served.unanswered.iter().all(|call| seen.unanswered.contains(call)));
    // Calls may go to a dead member until the bus notices, but they all stay in flight until then.
    let deaths = served.unanswered.len();
    assert_eq!(deaths, if ending == "Die" { rounds } else { 0 });
    assert!(seen.unanswered.len() <= deaths * CALLERS * IN_FLIGHT, "{:?}", seen.unanswered);
    let totals = bus.totals("Pools");
    assert!(target != Target::Inline || totals["kernel-calls"] > 0, "{totals:?}");
}

fn no_call_fails_while_members_join_and_leave(target: Target) {
    churn(target, "Leave");
}

fn each_call_gets_one_answer_while_members_die(target: Target) {
    churn(target, "Die");
}
