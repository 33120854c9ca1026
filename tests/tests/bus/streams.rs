//! The shaper's service, as root's clients see it.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Instant;

use busway_tests::shaping::*;
use busway_tests::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            stock_clients_find_the_interface_of_tcmmd,
            bad_arguments_are_refused_with_their_cause,
            a_client_has_several_streams_up_to_a_limit,
            tcp_and_udp_streams_of_both_families_are_counted_where_they_arrive,
            a_fixed_policy_holds_its_rates_and_keeps_the_floor,
        ]
    );
    add!(
        suite,
        Target::BUSD,
        [a_stream_ends_with_its_client_and_not_before, a_clients_calls_take_effect_in_order]
    );
}

/// A flow for which root needs no socket.
pub const SOME_ENDS: Ends = [SocketAddr::new(Net::CLIENT[0], 40_000), SocketAddr::new(Net::SERVER[0], 80)];

/// Starts a bus on the client's host that shapes its link, and `eth1`.
pub fn shaping_bus(net: &Net, setup: Setup) -> Bus {
    let mut command = setup.command();
    net.client.enter(|| Bus::spawn(setup, command.args(["--shape", Net::LINK, "--shape=eth1"])))
}

fn start(target: Target) -> (Net, Bus) {
    let net = Net::linked();
    let bus = shaping_bus(&net, Setup::new(target));
    (net, bus)
}

#[track_caller]
pub fn succeed(client: &mut Client, call: Message) {
    let answer = client.call(call);
    assert_eq!(answer.kind, kind::RETURN, "{answer:?}");
}

#[track_caller]
pub fn refuse(client: &mut Client, call: Message, error: &str, cause: &str) {
    let answer = client.call(call);
    assert!(answer.error_name() == error && answer.args[0].text().contains(cause), "{answer:?}");
}

pub struct Connection {
    pub ends: Ends,
    pub near: TcpStream,
    pub far: TcpStream,
}

impl Connection {
    /// `dial` runs on the client's host.
    pub fn by(net: &Net, server: IpAddr, dial: impl FnOnce(SocketAddr) -> TcpStream + Send) -> Self {
        let listener = net.server.enter(|| TcpListener::bind((server, 0)).unwrap());
        let near = net.client.enter(|| dial(listener.local_addr().unwrap()));
        let ends = [near.local_addr().unwrap(), near.peer_addr().unwrap()];
        Self { ends, near, far: listener.accept().unwrap().0 }
    }

    pub fn to(net: &Net, server: IpAddr) -> Self {
        Self::by(net, server, |address| TcpStream::connect(address).unwrap())
    }

    pub fn carry(&self, bytes: usize) {
        std::thread::scope(|scope| {
            scope.spawn(|| (&self.far).write_all(&vec![0; bytes]).unwrap());
            (&self.near).read_exact(&mut vec![0; bytes]).unwrap();
        });
    }
}

/// One entry of each stream's status.
pub fn column(bus: &Bus, key: &str) -> Vec<Value> {
    Shaping::of(bus).streams().iter().filter_map(|stream| stream.get(key).cloned()).collect()
}

fn stock_clients_find_the_interface_of_tcmmd(target: Target) {
    let (_net, bus) = start(target);
    let busctl = |verb, words: &[&str]| {
        let mut command = bus.command(tool("busctl"));
        run(command.args(["--user", "--no-legend", verb, TCMMD, TCMMD_PATH, TCMMD_INTERFACE]).args(words))
            .success()
    };
    let members = busctl("introspect", &[]);
    let members: Vec<_> =
        members.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        members,
        [
            ".SetFixedPolicy method susuuu - -",
            ".SetPolicy method susuud - -",
            ".UnsetPolicy method - - -",
            ".bitrate property u 0 emits-change",
            ".buffer_fill property d 0 emits-change"
        ]
    );

    let mut watcher = bus.client();
    watcher.add_match(&format!("sender='{TCMMD}',member='PropertiesChanged'"));
    let mut gdbus = bus.command(tool("gdbus"));
    gdbus.args(["call", "-e", "-d", TCMMD, "-o", TCMMD_PATH, "-m", &format!("{TCMMD_INTERFACE}.SetPolicy")]);
    run(gdbus.args(["''", "0", "10.77.0.1", "80", "1500000", "0.5"])).success();
    for (name, value) in [("bitrate", Value::U32(1_500_000)), ("buffer_fill", Value::Double(0.5))] {
        assert_eq!(watcher.recv().args[1].get(name), Some(&value));
    }
    assert_eq!(busctl("get-property", &["bitrate", "buffer_fill"]), "u 1500000\nd 0.5\n");

    for (local, remote) in
        [("0", "0"), ("0.0.0.0", "fd77::1"), ("::ffff:10.77.0.2", "10.77.0.1"), ("fe80::2%eth0", "::")]
    {
        busctl("call", &["SetPolicy", "susuud", local, "0", remote, "0", "0", "1"]);
    }
    busctl("call", &["SetFixedPolicy", "susuuu", "", "0", "", "80", "4294967295", "5000"]);
    busctl("call", &["UnsetPolicy"]);
    let mut send = bus.command(tool("dbus-send"));
    let status = run(send.args([
        "--print-reply",
        &format!("--dest={SHAPER}"),
        SHAPER_PATH,
        &format!("{SHAPER}.GetPrograms"),
    ]));
    assert!(status.success().contains("xdp"));
}

fn bad_arguments_are_refused_with_their_cause(target: Target) {
    let (_net, bus) = start(target);
    let mut client = bus.client();
    let with = |mut call: Message, position: usize, value: Value| {
        call.args[position] = value;
        // That renews the signature.
        call.args([])
    };
    let policy = |position, value| with(set_policy(SOME_ENDS, 1, 0.5), position, value);
    let stream = |position, value| with(set_stream("a", "udp", SOME_ENDS, 1, 0.5), position, value);
    let long = "é".repeat(100_000);
    for (call, cause) in [
        (policy(0, "localhost".into()), "src_ip is \"localhost\", but must be an IP address"),
        (policy(2, "10.0.0.256\n".into()), "dst_ip is \"10.0.0.256\\n\""),
        (policy(2, long.as_str().into()), "é\"..., but"),
        (policy(2, "fd77::1".into()), "src_ip and dst_ip must both be IPv4 or both be IPv6"),
        (policy(1, 65_536.into()), "src_port is 65536"),
        (policy(5, Value::Double(f64::NAN)), "buffer_fill is NaN, but must be from 0 to 1"),
        (policy(5, Value::Double(f64::INFINITY)), "buffer_fill is inf"),
        (policy(5, Value::Double(1.01)), "buffer_fill is 1.01"),
        (policy(5, Value::Double(-1.0)), "buffer_fill is -1"),
        (policy(5, "full".into()), ""),
        (tcmmd("SetPolicy"), ""),
        (with(set_fixed_policy(SOME_ENDS, 1, 1), 3, u32::MAX.into()), "dst_port is 4294967295"),
        (stream(0, "".into()), "name is \"\""),
        (stream(0, long.as_str().into()), "1 to 64 bytes"),
        (stream(1, "sctp".into()), "protocol is \"sctp\""),
        (stream(4, "fd77::1".into()), "local_address and remote_address must both"),
        (stream(6, Value::U64(u64::MAX)), "bitrate is"),
        (stream(7, Value::Double(-0.5)), "buffer_fill is -0.5"),
        (shaper("RemoveStream").arg("a"), "no stream named \"a\""),
    ] {
        refuse(&mut client, call, "InvalidArgs", cause);
    }
    assert_eq!(Shaping::of(&bus).streams(), []);
}

fn a_client_has_several_streams_up_to_a_limit(target: Target) {
    let (_net, bus) = start(target);
    let stream = |number: usize| set_stream(&number.to_string(), "tcp", SOME_ENDS, 0, -1.0);
    let mut clients: [_; 17] = bus.clients();
    let [full @ .., late] = &mut clients;
    for client in &mut *full {
        (0..16).for_each(|number| succeed(client, stream(number)));
        refuse(client, stream(16), "LimitsExceeded", "This connection has 16 streams");
        succeed(client, stream(15));
    }
    refuse(late, stream(0), "LimitsExceeded", "The shaper has 256 streams");
    refuse(late, shaper("RemoveStream").arg("3"), "InvalidArgs", "no stream");
    succeed(&mut full[0], shaper("RemoveStream").arg("3"));
    succeed(late, stream(0));
    assert_eq!(column(&bus, "Id").last(), Some(&Value::U64(257)));
}

fn tcp_and_udp_streams_of_both_families_are_counted_where_they_arrive(target: Target) {
    let (net, bus) = start(target);
    let is_present = |name| Shaping::of(&bus).interface(name).get("Present") == Some(&Value::Bool(true));
    assert!(is_present(Net::LINK) && !is_present("eth1"));
    net.link("eth1", 1);
    eventually("the new interface is shaped", || is_present("eth1"));

    let mut client = bus.client();
    let routes = [(Net::LINK, Net::SERVER[0]), ("eth1", Net::addresses(1, 1)[1])];
    for (interface, server) in routes {
        let connection = Connection::to(&net, server);
        let near = net.client.enter(|| UdpSocket::bind((connection.ends[0].ip(), 0)).unwrap());
        let far = net.server.enter(|| UdpSocket::bind((server, 0)).unwrap());
        let ends = [near.local_addr().unwrap(), far.local_addr().unwrap()];
        succeed(&mut client, set_stream("video", "tcp", connection.ends, 800_000, 1.0));
        succeed(&mut client, set_stream("voice", "udp", ends, 64_000, -1.0));
        connection.carry(50_000);
        Connection::to(&net, server).carry(500_000);
        far.send_to(&[0; 1000], ends[0]).unwrap();
        near.recv(&mut [0; 1000]).unwrap();

        eventually("both streams have arrived", || {
            column(&bus, "Interface") == [interface.into(), interface.into()]
        });
        let bytes: Vec<_> = column(&bus, "Bytes").iter().map(Value::number).collect();
        assert!(matches!(bytes[..], [50_000..200_000, 1_000..1_100]), "{bytes:?}");
        assert_eq!(column(&bus, "BufferFill"), [Value::Double(1.0)]);
        assert_eq!(column(&bus, "Protocol"), ["tcp".into(), "udp".into()]);
        for name in ["video", "voice"] {
            succeed(&mut client, shaper("RemoveStream").arg(name));
        }
    }
}

fn a_fixed_policy_holds_its_rates_and_keeps_the_floor(target: Target) {
    let (net, bus) = start(target);
    let mut client = bus.client();
    let [stream, other] = [0, 1].map(|family| Connection::to(&net, Net::SERVER[family]));
    let await_limit =
        |bits| eventually("the limit is in force", || Shaping::of(&bus).limit(Net::LINK) == bits);
    succeed(&mut client, set_fixed_policy(stream.ends, 200_000, 100_000));
    await_limit(Some(800_000));
    // A slow machine only takes longer.
    for (connection, bytes) in [(&stream, 200_000), (&other, 100_000)] {
        let start = Instant::now();
        connection.carry(bytes);
        assert!(start.elapsed().as_millis() > 700);
    }

    succeed(&mut client, set_fixed_policy(stream.ends, 0, 0));
    await_limit(Some(40_000));
    other.carry(2_000);
    succeed(&mut client, tcmmd("UnsetPolicy"));
    await_limit(None);
}

fn a_stream_ends_with_its_client_and_not_before(target: Target) {
    let (_net, bus) = start(target);
    let [mut player, mut other] = bus.clients();
    succeed(&mut player, set_fixed_policy(SOME_ENDS, 0, 10_000));
    eventually("there is a limit", || Shaping::of(&bus).limit(Net::LINK).is_some());

    // Only the bus's word counts.
    let departure = || Message::signal("NameOwnerChanged").path(DRIVER_PATH).interface(DRIVER);
    for name in
        bus.ask(Message::driver("ListNames")).value().texts().into_iter().filter(|name| name.starts_with(':'))
    {
        other.send(departure().to(name).args([&player.name(), &player.name(), ""].map(Value::from)));
    }
    other.sync();

    // These leave before, while or after their calls are handled.
    for round in 0..24 {
        let mut hasty = bus.client();
        hasty.send(set_policy(SOME_ENDS, 1, 0.0).flags(flag::NO_REPLY_EXPECTED));
        (0..round % 6).for_each(|_| hasty.sync());
    }
    eventually("the hasty clients' streams have ended", || {
        column(&bus, "Client") == [player.name().as_str().into()]
    });

    drop(player);
    eventually("nothing is left", || {
        let status = Shaping::of(&bus);
        status.streams().is_empty() && status.limit(Net::LINK).is_none()
    });
}

fn a_clients_calls_take_effect_in_order(target: Target) {
    let (_net, bus) = start(target);
    let mut client = bus.client();
    // More than zbus reads ahead, behind a first call for which the service must ask the bus.
    for bitrate in 1..=40 {
        client.send(set_stream("a", "tcp", SOME_ENDS, 1, 0.0).flags(flag::NO_REPLY_EXPECTED));
        client.send(tcmmd("UnsetPolicy").flags(flag::NO_REPLY_EXPECTED));
        client.send(set_policy(SOME_ENDS, bitrate, 0.0).flags(flag::NO_REPLY_EXPECTED));
        client.send(shaper("RemoveStream").arg("a").flags(flag::NO_REPLY_EXPECTED));
    }
    let status = Shaping(client.call(shaper("GetStatus")).value());
    let [stream] = status.streams() else { panic!("{:?}", status.0) };
    assert_eq!((stream.get("Id"), stream.get("Bitrate")), (Some(&Value::U64(80)), Some(&Value::U64(40))));
}
