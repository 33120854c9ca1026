//! Pools: names that several connections own together. This file has what their tests share.

mod calls;
mod churn;
mod members;
mod settings;
mod signals;
mod stock;

use busway_tests::*;

use crate::policy::default_policy;

const POOL: &str = "com.example.Pool";

/// dbus-daemon has no pools.
const TARGETS: &[Target] = &[Target::Daemon, Target::Inline, Target::Mixed];

pub fn register(suite: &mut Suite) {
    calls::register(suite);
    churn::register(suite);
    signals::register(suite);
    settings::register(suite);
    suite.full_only(members::register);
    suite.full_only(stock::register);
}

/// A bus on which [`POOL`] is a pool, and to which every user may connect.
fn start(target: Target) -> Bus {
    heavy_if(target == Target::Mixed);
    let setup = Setup::new(target).with(&default_policy(r#"<allow user="*"/>"#));
    let mut command = setup.command();
    Bus::spawn(setup, command.arg(format!("--pool={POOL}")))
}

fn join(mut client: Client) -> Client {
    client.own(POOL);
    client
}

fn members<const N: usize>(bus: &Bus) -> [Client; N] {
    bus.clients().map(join)
}

fn names<'a>(clients: impl IntoIterator<Item = &'a Client>) -> Vec<String> {
    clients.into_iter().map(Client::name).collect()
}

fn work() -> Message {
    Message::call(POOL, "Work")
}

/// Waits until one of these has a message, and tells which.
#[track_caller]
fn whoever_has_input(members: &[Client]) -> usize {
    let mut found = None;
    eventually("a member gets a message", || {
        found = members.iter().position(Client::has_input);
        found.is_some()
    });
    found.unwrap()
}

/// Makes a call to the pool, has it answered, and tells by which member.
#[track_caller]
fn served_by(caller: &mut Client, members: &mut [Client], call: Message) -> usize {
    let serial = caller.send(call);
    let chosen = whoever_has_input(members);
    assert_eq!(members[chosen].echo().serial, serial);
    let reply = caller.answer(serial);
    assert_eq!((reply.kind, reply.sender()), (kind::RETURN, &*members[chosen].name()));
    chosen
}

/// A member's row of ListPools.
#[derive(Debug, PartialEq, Eq)]
struct Row {
    name: String,
    pending: u64,
    kernel: u64,
    daemon: u64,
}

/// The members of [`POOL`], if it is listed.
fn listed(bus: &Bus) -> Option<Vec<Row>> {
    let reply = bus.ask(Message::driver("ListPools").interface("org.busway.Inspect1")).value();
    let pool = reply.items()[0].items().iter().find(|pool| pool.items()[0].text() == POOL)?;
    let row = |member: &Value| {
        let [pending, kernel, daemon] = [1, 2, 3].map(|at| member.items()[at].number());
        Row { name: member.items()[0].text().into(), pending, kernel, daemon }
    };
    Some(pool.items()[1].items().iter().map(row).collect())
}

fn member_names(bus: &Bus) -> Vec<String> {
    listed(bus).expect("the pool is listed").into_iter().map(|row| row.name).collect()
}

/// The members of the messages that a client has by now.
#[track_caller]
fn told(client: &mut Client) -> Vec<String> {
    client.drain().iter().map(|message| message.member().into()).collect()
}
