//! Things for a bus to hold during a re-execution. Each scene sets one up, and returns its check.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use busway_tests::*;

use crate::descriptors::{contents, file_with};
use crate::feed_reader::Feed;
use crate::tap::Tap;

pub const NAME: &str = "com.example.Name";
pub const POOL: &str = "com.example.Pool";

/// What is left to do and to check once the bus has been re-executed.
pub type Sequel<'a> = Box<dyn FnOnce() + 'a>;

pub fn identity(bus: &Bus) -> Sequel<'_> {
    let facts = || {
        let pid = Message::driver("GetConnectionUnixProcessID").arg(DRIVER);
        [Message::driver("GetId"), pid].map(|call| bus.ask(call).value())
    };
    let number = |client: Client| client.name()[3..].parse::<u64>().unwrap();
    let (before, latest, status) = (facts(), number(bus.client()), bus.status());
    Box::new(move || {
        assert_eq!(facts(), before);
        assert!(number(bus.client()) > latest, "a unique name was given twice");
        assert!(bus.status().daemon > status.daemon && bus.status().kernel >= status.kernel);
    })
}

pub fn names(bus: &Bus) -> Sequel<'_> {
    const ALLOW_REPLACEMENT: u32 = 1;
    const REPLACE_EXISTING: u32 = 2;
    let mut clients: [_; 4] = bus.clients();
    for (client, (flags, answer)) in clients.iter_mut().zip([(ALLOW_REPLACEMENT, 1), (0, 2), (0, 2)]) {
        assert_eq!(client.request_name(NAME, flags), answer);
    }
    Box::new(move || {
        assert_eq!(clients[3].request_name(NAME, REPLACE_EXISTING), 1);
        let queue = bus.ask(Message::driver("ListQueuedOwners").arg(NAME)).value();
        assert_eq!(queue.texts(), [3, 0, 1, 2].map(|at| clients[at].name()));
    })
}

pub fn rules(bus: &Bus) -> Sequel<'_> {
    let [mut sender, mut once, mut twice] = bus.clients();
    sender.own("com.example.Sender");
    let rule = r"sender='com.example.Sender',member='Ruled',arg0='it'\''s'";
    once.add_match(rule);
    (0..2).for_each(|_| twice.add_match(rule));
    Box::new(move || {
        twice.remove_match(rule);
        bus.expect_carried(2, || {
            sender.send(Message::signal("Ruled").arg("other"));
            let serial = sender.send(Message::signal("Ruled").arg("it's"));
            assert_eq!([once.recv().serial, twice.recv().serial], [serial; 2]);
        });
    })
}

/// A descriptor makes a call the daemon's.
pub fn calls(bus: &Bus) -> Sequel<'_> {
    let [mut caller, mut answering, mut leaving] = bus.clients();
    let mut pending = Vec::new();
    for is_laden in [false, true] {
        for callee in [&mut answering, &mut leaving] {
            let call = Message::call(&callee.name(), "Pending");
            caller.send(if is_laden { call.fd(file_with("")) } else { call });
            pending.push(callee.recv());
        }
    }
    Box::new(move || {
        for call in [&pending[0], &pending[2]] {
            answering.send(call.reply());
            assert_eq!(caller.answer(call.serial).kind, kind::RETURN);
        }
        bus.disconnect(leaving);
        bus.disconnect(answering);
        let errors: Vec<_> =
            caller.drain().iter().map(|it| (it.answers(), it.error_name().to_owned())).collect();
        assert_eq!(errors, [3, 1].map(|at| (Some(pending[at].serial), "NoReply".to_owned())));
    })
}

pub fn half_read(bus: &Bus) -> Sequel<'_> {
    let (mut sender, mut recipient) = (bus.client_via(Via::Unix), bus.client());
    let message =
        Message::signal("Halved").to(&recipient.name()).arg(Value::pattern(3000)).fd(file_with("enclosed"));
    let message = sender.number(message);
    let bytes = message.encode();
    sender.link().write(&bytes[..1000], &message.fds).unwrap();
    Box::new(move || {
        sender.link().write(&bytes[1000..], &[]).unwrap();
        let arrived = recipient.recv();
        assert_eq!((&arrived.args, contents(&arrived)), (&message.args, vec!["enclosed".into()]));
    })
}

/// Two readers that are far behind share the same messages, one of which each has begun.
pub fn queued(bus: &Bus) -> Sequel<'_> {
    let [mut sender, mut first, mut second] = bus.clients();
    [&mut first, &mut second].into_iter().for_each(|reader| reader.add_match("member='Queued'"));
    let signal = |number: usize| match number % 3 {
        0 => Message::signal("Queued").arg(Value::pattern(200_000 + number)),
        1 => Message::signal("Queued").fd(file_with(&number.to_string())),
        _ => Message::signal("Queued"),
    };
    let serials: Vec<_> = (0..scaled(90, 45)).map(|number| sender.send(signal(number))).collect();
    sender.sync();
    Box::new(move || {
        let last = sender.send(Message::signal("Queued"));
        for reader in [&mut first, &mut second] {
            for (number, &serial) in serials.iter().enumerate() {
                let arrived = reader.recv();
                assert!(arrived.serial == serial && arrived.args == signal(number).args, "{number}");
                assert!(contents(&arrived) == Vec::from_iter((number % 3 == 1).then(|| number.to_string())));
            }
            assert_eq!(reader.recv().serial, last);
        }
    })
}

pub fn handshake(bus: &Bus) -> Sequel<'_> {
    let line = format!("{}\r\n", Link::auth_line());
    let path = address_value(bus.address(), "path").unwrap();
    let mut halfway = UnixStream::connect(path).unwrap();
    halfway.write_all(&line.as_bytes()[..9]).unwrap();
    let mut nameless = Link::connect(bus.address(), bus.next_via());
    nameless.authenticate(true);
    Box::new(move || {
        halfway.write_all(&line.as_bytes()[9..]).unwrap();
        let mut answer = [0; 35];
        halfway.read_exact(&mut answer).unwrap();
        let guid = address_value(bus.address(), "guid").unwrap();
        assert_eq!(answer, *format!("OK {}", guid.display()).as_bytes());
        Client::new(nameless).hello();
    })
}

pub fn feed(bus: &Bus) -> Sequel<'_> {
    let [mut sender, mut subscriber] = bus.clients();
    let rule = format!("sender='{}',member='Fed'", sender.name());
    let feed = Feed::open(&mut subscriber, &[&rule]);
    let before = sender.send(Message::signal("Fed"));
    sender.sync();
    Box::new(move || {
        let later = Feed::open(&mut subscriber, &[&rule]);
        sender.send(Message::signal("Unfed"));
        let after = sender.send(Message::signal("Fed"));
        assert_eq!(
            [feed.signal(), feed.signal(), later.signal()].map(|it| it.serial),
            [before, after, after]
        );
        assert_eq!(bus.totals("Feeds")["filtered"], if bus.target().is_accelerated() { 2 } else { 0 });
        assert_eq!(feed.close(&mut subscriber), "");
    })
}

/// One member owes a reply from before, so the next call is the other's.
pub fn pool(bus: &Bus) -> Sequel<'_> {
    let [mut caller, mut first, mut second] = bus.clients();
    first.own(POOL);
    caller.send(Message::call(POOL, "Slow"));
    let slow = first.recv();
    second.own(POOL);
    Box::new(move || {
        for _ in 0..4 {
            let serial = caller.send(Message::call(POOL, "Quick"));
            second.echo();
            caller.answer(serial);
            second.sync();
        }
        first.send(slow.reply());
        assert_eq!(caller.answer(slow.serial).sender(), first.name());
    })
}

pub fn tap(bus: &Bus) -> Sequel<'_> {
    if !bus.target().is_accelerated() {
        return Box::new(|| {});
    }
    let [mut sender, mut witness] = bus.clients();
    let mut tap = Tap::open(bus, &[&format!("sender='{}'", sender.name())]);
    let mut send = move |member| {
        sender.send(Message::signal(member).to(&witness.name()));
        witness.recv();
    };
    send("Before");
    Box::new(move || {
        assert_eq!(tap.members(), ["Before"]);
        bus.expect_carried(1, || {
            send("After");
            assert_eq!(tap.members(), ["After"]);
        });
    })
}

/// The bus has disconnected a client that has yet to read its last messages.
pub fn departure(bus: &Bus) -> Sequel<'_> {
    let [mut sender, mut offender] = bus.clients();
    let serial = sender.send(Message::signal("Last").to(&offender.name()));
    sender.sync();
    offender.send(Message::signal("no member's name"));
    bus.await_gone(&offender.name());
    Box::new(move || {
        assert_eq!(offender.until_closed().iter().map(|last| last.serial).collect::<Vec<_>>(), [serial]);
    })
}

pub fn tcp_link(bus: &Bus) -> Link {
    let address = bus.address().split(';').find(|address| address.starts_with("tcp:")).unwrap();
    let port: u16 = address_value(address, "port").unwrap().to_str().unwrap().parse().unwrap();
    let mut link = Link::tcp(TcpStream::connect(("127.0.0.1", port)).unwrap());
    link.write(b"\0", &[]).unwrap();
    link
}

pub fn tcp_client(bus: &Bus) -> Client {
    let mut link = tcp_link(bus);
    assert!(link.ask("AUTH ANONYMOUS 00").starts_with("OK"));
    link.write(b"BEGIN\r\n", &[]).unwrap();
    let mut client = Client::new(link);
    client.hello();
    client
}
