//! All that a bus holds for its clients comes through a re-execution.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use busway_tests::*;

use super::{reexecute, request};
use crate::activation::{await_file, start_service, update_environment, with_services};
use crate::descriptors::{contents, file_with};
use crate::feed_reader::Feed;
use crate::monitors::monitor;
use crate::tap::Tap;

const NAME: &str = "com.example.Name";
const POOL: &str = "com.example.Pool";

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_busy_bus_keeps_everything, tcp_peers_go_on_in_the_middle_of_a_message]);
    suite.full_only(|suite| {
        add!(suite, &[Target::Mixed], [a_busy_bus_keeps_everything]);
        add!(
            suite,
            Target::BUSD,
            [
                a_monitor_misses_nothing,
                activations_under_way_end_as_they_would_have,
                a_call_times_out_although_its_timer_was_set_before,
                a_change_of_the_configuration_takes_effect,
            ]
        );
        add!(
            suite,
            Target::INLINE,
            [a_client_of_the_first_lane_protocol_is_served_at_each_step_of_its_hand_over]
        );
    });
}

/// What is left to do and to check once the bus has been re-executed.
type Sequel<'a> = Box<dyn FnOnce() + 'a>;

fn a_busy_bus_keeps_everything(target: Target) {
    let setup = Setup::new(target);
    let mut command = setup.command();
    let bus = Bus::spawn(setup, command.arg(format!("--pool={POOL}")));
    let scenes = [identity, names, rules, calls, half_read, queued, handshake, feed, pool, tap, departure];
    let sequels = scenes.map(|scene| scene(&bus));
    (0..scaled(2, 1)).for_each(|_| reexecute(&bus));
    sequels.into_iter().for_each(|sequel| sequel());
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || caller.round_trip(&mut callee));
    assert!(!bus.log().contains("WARN"), "{}", bus.log());
}

fn identity(bus: &Bus) -> Sequel<'_> {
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

fn names(bus: &Bus) -> Sequel<'_> {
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

fn rules(bus: &Bus) -> Sequel<'_> {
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
fn calls(bus: &Bus) -> Sequel<'_> {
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

fn half_read(bus: &Bus) -> Sequel<'_> {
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
fn queued(bus: &Bus) -> Sequel<'_> {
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

fn handshake(bus: &Bus) -> Sequel<'_> {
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

fn feed(bus: &Bus) -> Sequel<'_> {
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
fn pool(bus: &Bus) -> Sequel<'_> {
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

fn tap(bus: &Bus) -> Sequel<'_> {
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
fn departure(bus: &Bus) -> Sequel<'_> {
    let [mut sender, mut offender] = bus.clients();
    let serial = sender.send(Message::signal("Last").to(&offender.name()));
    sender.sync();
    offender.send(Message::driver("Hello").arg("once more"));
    let name = offender.name();
    Box::new(move || {
        assert_eq!(offender.recv().serial, serial);
        drop(offender);
        bus.await_gone(&name);
    })
}

fn tcp_peers_go_on_in_the_middle_of_a_message(target: Target) {
    let mut setup = Setup::new(target).with(r#"<auth>ANONYMOUS</auth><allow_anonymous/>"#);
    setup.listen.push("tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    let bus = setup.start();
    let address = bus.address().split(';').find(|address| address.starts_with("tcp:")).unwrap();
    let port: u16 = address_value(address, "port").unwrap().to_str().unwrap().parse().unwrap();
    let connect = || {
        let mut link = Link::tcp(TcpStream::connect(("127.0.0.1", port)).unwrap());
        link.write(b"\0", &[]).unwrap();
        assert!(link.ask("AUTH ANONYMOUS 00").starts_with("OK"));
        link.write(b"BEGIN\r\n", &[]).unwrap();
        let mut client = Client::new(link);
        client.hello();
        client
    };
    let ([mut halfway, mut idle, leaving], mut recipient) = ([(); 3].map(|()| connect()), bus.client());
    let framed = |count| {
        eventually("the peers are under the framer", || {
            !target.is_accelerated() || bus.totals("Framer")["peers"] == count
        })
    };
    framed(3);
    for _ in 0..scaled(3, 1) {
        let message =
            halfway.number(Message::signal("Halved").to(&recipient.name()).arg(Value::pattern(5000)));
        let bytes = message.encode();
        halfway.link().write(&bytes[..3000], &[]).unwrap();
        reexecute(&bus);
        halfway.link().write(&bytes[3000..], &[]).unwrap();
        assert_eq!(recipient.recv().args, message.args);
        halfway.round_trip(&mut recipient);
        framed(1);
    }
    bus.disconnect(leaving);
    idle.round_trip(&mut recipient);
    framed(2);
}

fn a_monitor_misses_nothing(target: Target) {
    let bus = Bus::start(target);
    let [mut caller, mut callee] = bus.clients();
    let mut monitor = monitor(&bus, &["member='Seen'"]);
    let serial = caller.send(request());
    let mut sent = Vec::new();
    while !caller.has_input() || sent.len() < 3 {
        sent.push(callee.send(Message::signal("Seen")));
        callee.sync();
    }
    assert_eq!(caller.answer(serial).kind, kind::RETURN);
    sent.push(callee.send(Message::signal("Seen")));
    let seen = std::iter::repeat_with(|| monitor.recv()).filter(|message| message.member() == "Seen");
    assert_eq!(seen.take(sent.len()).map(|message| message.serial).collect::<Vec<_>>(), sent);
}

fn activations_under_way_end_as_they_would_have(target: Target) {
    let failing = "Exec=/bin/sh -c 'echo > DIR/ran; read line < DIR/fifo; exit 7'";
    let noting = "Exec=/bin/sh -c 'echo $KEPT > DIR/environment'";
    let services =
        [(NAME, "Exec=/bin/true"), ("com.example.Failing", failing), ("com.example.Noting", noting)];
    let bus = with_services(target, &services).start();
    run(std::process::Command::new("mkfifo").arg(bus.dir().join("fifo"))).success();
    let [mut caller, mut service] = bus.clients();
    caller.call(update_environment("KEPT", "yes"));
    let waiting = caller.send(Message::call(NAME, "Waiting").fd(file_with("enclosed")));
    let [started, doomed] = [NAME, "com.example.Failing"].map(|name| caller.send(start_service(name)));
    await_file(bus.dir().join("ran"));
    reexecute(&bus);

    fs::write(bus.dir().join("fifo"), "\n").unwrap();
    assert_eq!(caller.answer(doomed).error_name(), "Spawn.ChildExited");
    service.send(Message::driver("RequestName").arg(NAME).arg(0));
    let call = std::iter::repeat_with(|| service.recv()).find(|message| message.kind == kind::CALL).unwrap();
    assert_eq!((call.serial, contents(&call)), (waiting, vec!["enclosed".into()]));
    assert_eq!(caller.answer(started).value(), 1.into());
    caller.send(start_service("com.example.Noting"));
    assert_eq!(await_file(bus.dir().join("environment")), "yes\n");
}

fn a_call_times_out_although_its_timer_was_set_before(target: Target) {
    let bus = Setup::new(target).limit("reply_timeout", 3000).start();
    let [mut caller, callee] = bus.clients();
    let serial = caller.send(Message::call(&callee.name(), "Never"));
    caller.sync();
    // The timer of a later call could not end it.
    fs::write(
        bus.dir().join("local.conf"),
        "<busconfig><limit name=\"reply_timeout\">900000</limit></busconfig>",
    )
    .unwrap();
    reexecute(&bus);
    assert_eq!(caller.answer(serial).error_name(), "NoReply");
}

fn a_change_of_the_configuration_takes_effect(target: Target) {
    let bus = Bus::start(target);
    let [mut caller, mut callee] = bus.clients();
    bus.write_local(&crate::policy::default_policy(
        r#"<deny send_interface="com.example.Test" send_member="Forbidden"/>"#,
    ));
    reexecute(&bus);
    assert_eq!(caller.call(Message::call(&callee.name(), "Forbidden")).error_name(), "AccessDenied");
    caller.round_trip(&mut callee);
    bus.write_local("");
    bus.reload();
    caller.send(Message::call(&callee.name(), "Forbidden"));
    assert_eq!(callee.recv().member(), "Forbidden");
}

/// The bytes are written out, so that no later version can change them unnoticed.
fn a_client_of_the_first_lane_protocol_is_served_at_each_step_of_its_hand_over(target: Target) {
    use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recvmsg, send};
    let bus = Bus::start(target);
    let mut unix = UnixStream::connect(bus.dir().join("bus.inline")).unwrap();
    unix.write_all(b"BUSW").unwrap();
    reexecute(&bus);
    unix.write_all(b"AY\0\x01").unwrap();
    let (mut greeting, mut space) = ([0; 8], [std::mem::MaybeUninit::uninit(); 64]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&unix, &mut [std::io::IoSliceMut::new(&mut greeting)], &mut control, RecvFlags::CMSG_CLOEXEC)
        .unwrap();
    let Some(RecvAncillaryMessage::ScmRights(mut rights)) = control.drain().next() else { panic!("no lane") };
    let mut lane = TcpStream::from(rights.next().unwrap());
    assert_eq!(&greeting, b"BUSWAY\0\x01");
    reexecute(&bus);

    let mut recipient = bus.client();
    recipient.add_match("member='NameOwnerChanged'");
    let opening =
        [format!("{}\r\nBEGIN\r\n", Link::auth_line()).into(), Message::driver("Hello").serial(1).encode()]
            .concat();
    unix.write_all(&[b"!", &opening[..]].concat()).unwrap();
    let name = recipient.recv().args[0].text().to_owned();
    let mut answer = [0; 2];
    lane.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"OK");
    reexecute(&bus);

    let message = Message::signal("Old").to(&recipient.name()).with(field::SENDER, &*name).serial(2).encode();
    let write = [&message[..], &(opening.len() as u64).to_le_bytes(), &[0; 8]].concat();
    eventually("the router takes it", || send(&lane, &write, SendFlags::NOSIGNAL) == Ok(message.len()));
    assert_eq!(recipient.recv().sender(), name);
}
