//! All that a bus holds for its clients comes through a re-execution.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use busway_tests::*;

use super::scenes::*;
use super::{reexecute, request};
use crate::activation::{await_file, start_service, update_environment, with_services};
use crate::descriptors::{contents, file_with};
use crate::monitors::monitor;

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
    assert_eq!(bus.log().matches("WARN").count(), 1, "only the departure warns: {}", bus.log());
}

fn tcp_peers_go_on_in_the_middle_of_a_message(target: Target) {
    let mut setup = Setup::new(target).with(r#"<auth>ANONYMOUS</auth><allow_anonymous/>"#);
    setup.listen.push("tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    let bus = setup.start();
    let ([mut halfway, mut idle, leaving], mut recipient) =
        ([(); 3].map(|()| tcp_client(&bus)), bus.client());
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
