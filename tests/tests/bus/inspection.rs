//! `org.busway.Inspect1`, through its raw interface.

mod explain;
mod peers;
mod programs;
mod rights;
pub mod rules;

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    for register in [rules::register, peers::register, explain::register, programs::register] {
        register(suite);
    }
    suite.full_only(rights::register);
}

/// Every lane of busd, or in a light run the one that concerns the kernel most.
fn lanes() -> &'static [Target] {
    scaled(&[Target::Daemon, Target::Inline, Target::Mixed], Target::INLINE)
}

fn inspect(member: &str) -> Message {
    Message::driver(member).interface("org.busway.Inspect1")
}

/// Each page of a list, as `ask` gets them.
#[track_caller]
fn pages(mut ask: impl FnMut(Message) -> Message, list: &str, peer: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = ask(inspect(list).arg(peer).arg(&*cursor)).value();
        pages.push(page.items()[0].items().to_vec());
        cursor = page.items()[1].text().into();
        if cursor.is_empty() {
            return pages;
        }
    }
}

#[track_caller]
fn list(bus: &Bus, list: &str, peer: &str) -> Vec<Value> {
    pages(|call| bus.ask(call), list, peer).concat()
}

#[track_caller]
fn get<'a>(dictionary: &'a Value, key: &str) -> &'a Value {
    dictionary.get(key).unwrap_or_else(|| panic!("no {key} in {dictionary:?}"))
}

/// A text that may be absent.
fn text<'a>(dictionary: &'a Value, key: &str) -> &'a str {
    dictionary.get(key).map_or("", Value::text)
}

/// The code for why a peer is on the daemon lane, or `""`.
#[track_caller]
pub fn lane_reason(bus: &Bus, peer: &str) -> String {
    let peer = &list(bus, "ListPeers", peer)[0];
    assert_eq!(text(peer, "Lane") == "inline", peer.get("Reason").is_none(), "{peer:?}");
    assert_eq!(peer.get("Why").is_none(), peer.get("Reason").is_none(), "{peer:?}");
    text(peer, "Reason").into()
}

/// A bus's set-up with a TCP listener on loopback, which anyone may use.
fn with_tcp(target: Target) -> Setup {
    let mut setup = Setup::new(target).with(
        r#"<auth>ANONYMOUS</auth><allow_anonymous/><policy context="default"><allow user="*"/></policy>"#,
    );
    setup.listen.insert(0, "tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    setup
}

fn over_tcp(bus: &Bus) -> Client {
    let tcp = bus.address().split(';').find(|address| address.starts_with("tcp:")).unwrap();
    let mut link = Link::loopback(address_value(tcp, "port").unwrap().to_str().unwrap().parse().unwrap());
    assert!(link.ask("\0AUTH ANONYMOUS 74657374").starts_with("OK"));
    link.write(b"BEGIN\r\n", &[]).unwrap();
    let mut remote = Client::new(link);
    remote.hello();
    remote
}

fn become_monitor(client: &mut Client, rules: &[&str]) -> Message {
    let call = Message::driver("BecomeMonitor").interface("org.freedesktop.DBus.Monitoring");
    let serial = client.send(call.arg(Value::array("s", rules.iter().map(|&rule| rule.into()))).arg(0));
    client.answer(serial)
}
