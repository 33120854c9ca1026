//! Who may do what with the shaper, and how it stands to its bus.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};

use busway_tests::shaping::*;
use busway_tests::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::streams::{Connection, SOME_ENDS, column, refuse, shaping_bus, succeed};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::DAEMON,
        [
            a_user_names_only_its_own_sockets,
            a_users_wildcards_follow_its_own_sockets_and_catch_no_others,
            a_udp_port_is_a_users_only_while_nobody_else_has_it,
            a_users_fixed_policy_holds_only_while_its_stream_arrives,
            on_the_stock_system_bus_the_policy_file_lets_users_call_and_nobody_take_the_names,
            a_bus_whose_policy_forbids_the_names_says_so_and_serves,
            the_service_needs_no_mechanism_that_the_bus_offers_to_others,
            the_bus_serves_while_the_shaper_waits_for_its_helper,
            shaping_is_off_unless_a_flag_or_the_file_asks_for_it,
            a_fault_in_busways_own_file_fails_the_check_and_the_start,
        ]
    );
}

const ANY: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

fn open_bus(target: Target) -> (Net, Bus, [User; 2]) {
    let (net, users) = (Net::linked(), ["daemon", "bin"].map(User::named));
    let bus =
        shaping_bus(&net, Setup::new(target).with(r#"<policy context="default"><allow user="*"/></policy>"#));
    (net, bus, users)
}

fn connection_of(user: &User, net: &Net, family: usize) -> Connection {
    Connection::by(net, Net::SERVER[family], |address| user.act(|| TcpStream::connect(address).unwrap()))
}

fn counted(bus: &Bus) -> u64 {
    column(bus, "Bytes").iter().map(Value::number).sum()
}

fn a_user_names_only_its_own_sockets(target: Target) {
    let (net, bus, [user, other]) = open_bus(target);
    let [mut client, mut second, mut third] = user.act(|| bus.clients());
    let foreign = connection_of(&other, &net, 0);
    for ends in [foreign.ends, [ANY, foreign.ends[1]], [ANY, ANY], SOME_ENDS] {
        refuse(&mut client, set_policy(ends, 1, 0.5), "AccessDenied", "No socket that only uid");
        refuse(&mut client, set_fixed_policy(ends, 1, 1), "AccessDenied", "No socket that only uid");
    }
    let own = [0, 1].map(|family| connection_of(&user, &net, family));
    for connection in &own {
        succeed(&mut client, set_policy(connection.ends, 1, 0.5));
    }
    refuse(&mut client, set_policy(foreign.ends, 1, 0.5), "AccessDenied", "");
    assert_eq!(column(&bus, "LocalPort"), [Value::U16(own[1].ends[0].port())]);

    let sees = |client: &mut Client| Shaping(client.call(shaper("GetStatus")).value()).streams().len();
    assert_eq!((sees(&mut second), sees(&mut other.act(|| bus.client()))), (1, 0));
    refuse(&mut client, shaper("GetPrograms"), "AccessDenied", "Only root");

    let stream = |number: usize| set_stream(&number.to_string(), "tcp", own[0].ends, 0, 1.0);
    (0..15).for_each(|number| succeed(&mut client, stream(number)));
    (0..16).for_each(|number| succeed(&mut second, stream(number)));
    refuse(&mut third, stream(0), "LimitsExceeded", "This user has 32 streams");
}

fn a_users_wildcards_follow_its_own_sockets_and_catch_no_others(target: Target) {
    let (net, bus, [user, other]) = open_bus(target);
    let (first, mut client) = (connection_of(&user, &net, 0), user.act(|| bus.client()));
    let foreign = connection_of(&other, &net, 0);
    succeed(&mut client, set_policy([ANY, ANY], 0, 1.0));
    foreign.carry(100_000);
    assert_eq!(counted(&bus), 0);
    first.carry(10_000);
    assert!(counted(&bus) > 10_000);

    let (later, before) = (connection_of(&user, &net, 1), counted(&bus));
    eventually("the later connection counts", || {
        later.carry(1_000);
        counted(&bus) > before + 1_000
    });
}

fn a_udp_port_is_a_users_only_while_nobody_else_has_it(target: Target) {
    let (net, bus, [user, other]) = open_bus(target);
    let bind = |user: &User, address| net.client.enter(|| user.act(|| UdpSocket::bind(address).unwrap()));
    let (port, mut client) = (SocketAddr::new(Net::CLIENT[0], 5004), user.act(|| bus.client()));
    let sender = net.server.enter(|| UdpSocket::bind((Net::SERVER[0], 0)).unwrap());
    let counts = |socket: &UdpSocket| {
        let before = counted(&bus);
        sender.send_to(b"sound", port).unwrap();
        socket.recv(&mut [0; 8]).unwrap();
        counted(&bus) > before
    };
    let stream = |name| set_stream(name, "udp", [port, ANY], 64_000, -1.0);

    let own = bind(&user, port);
    succeed(&mut client, stream("voice"));
    assert!(counts(&own));
    drop(own);
    let foreign = bind(&other, port);
    eventually("the port is no longer the stream's", || !counts(&foreign));
    let _beside = bind(&user, SocketAddr::new(Net::CLIENT[1], port.port()));
    refuse(&mut client, set_stream("all", "udp", [ANY, ANY], 0, -1.0), "AccessDenied", "");
}

fn a_users_fixed_policy_holds_only_while_its_stream_arrives(target: Target) {
    let (net, bus, [user, _]) = open_bus(target);
    let (own, mut client) = (connection_of(&user, &net, 0), user.act(|| bus.client()));
    succeed(&mut client, set_fixed_policy(own.ends, 0, 1));
    eventually("the background is at its floor", || {
        own.carry(100);
        Shaping::of(&bus).limit(Net::LINK) == Some(40_000)
    });
    eventually("the limit has gone", || Shaping::of(&bus).limit(Net::LINK).is_none());
    assert_eq!(column(&bus, "State"), ["fixed".into()]);
}

fn on_the_stock_system_bus_the_policy_file_lets_users_call_and_nobody_take_the_names(target: Target) {
    let (net, user, owner) = (Net::linked(), User::named("daemon"), User::named("messagebus"));
    let (setup, stock) = (Setup::new(target), tool("/usr/share/dbus-1/system.conf"));
    // Without the elements that bring in this machine's own files and services.
    let is_local = |line: &&str| line.contains("<include") || line.contains("<standard_system_servicedirs");
    let stock = fs::read_to_string(stock).unwrap();
    let stock = stock.lines().filter(|line| !is_local(line)).collect::<Vec<_>>().join("\n");
    let file = setup.dir().join("system.conf");
    fs::write(&file, stock.replace("</busconfig>", "<include>shaper.conf</include></busconfig>")).unwrap();
    let policy = include_str!("../../../busd/dist/org.busway.Shaper1.conf");
    fs::write(setup.dir().join("shaper.conf"), policy).unwrap();
    let mut command = target.command();
    command.arg("--config-file").arg(file).args(["--address", &setup.listen[0], "--shape", Net::LINK]);
    command.args(["--nofork", "--nopidfile", "--nosyslog", "--print-address"]);
    let bus = net.client.enter(|| Bus::spawn(setup, &mut command));
    assert_eq!(bus.ask(Message::driver("GetConnectionUnixUser").arg(TCMMD)).value(), owner.uid.into());

    let (own, mut client) = (connection_of(&user, &net, 0), user.act(|| bus.client()));
    let get = tcmmd("GetAll").interface("org.freedesktop.DBus.Properties").arg(TCMMD_INTERFACE);
    for call in [
        set_policy(own.ends, 1, 0.5),
        set_stream("a", "tcp", own.ends, 1, 0.5),
        shaper("GetStatus"),
        shaper("RemoveStream").arg("a"),
        tcmmd("UnsetPolicy"),
        tcmmd("Introspect").interface("org.freedesktop.DBus.Introspectable"),
        get,
    ] {
        succeed(&mut client, call);
    }
    refuse(&mut client, shaper("GetPrograms"), "AccessDenied", "Rejected send message");
    succeed(&mut bus.client(), shaper("GetPrograms"));

    for name in [TCMMD, SHAPER] {
        const REPLACE_AT_ONCE: u32 = 6;
        const EXISTS: u64 = 3;
        refuse(&mut client, Message::driver("RequestName").arg(name).arg(0), "AccessDenied", "");
        assert_eq!(owner.act(|| bus.client()).request_name(name, REPLACE_AT_ONCE), EXISTS);
    }

    // The manual's way to keep the shaper to one group.
    let manual = include_str!("../../../docs/shaping.md");
    let rules = manual.split_once("<busconfig>").unwrap().1.split_once("```").unwrap().0;
    let keep_to = |group| {
        let policy = policy.replace("</busconfig>", &rules.replace("video", group));
        fs::write(bus.dir().join("shaper.conf"), policy).unwrap();
        bus.reload();
    };
    keep_to("bin");
    refuse(&mut client, set_policy(own.ends, 1, 0.5), "AccessDenied", "Rejected send message");
    keep_to("daemon");
    succeed(&mut client, set_policy(own.ends, 1, 0.5));
}

fn a_bus_whose_policy_forbids_the_names_says_so_and_serves(target: Target) {
    let net = Net::linked();
    let bus =
        shaping_bus(&net, Setup::new(target).with(r#"<policy context="default"><deny own="*"/></policy>"#));
    assert!(!bus.has_owner(SHAPER) && bus.log().contains("as org.busway.Shaper1.conf does"), "{}", bus.log());
}

fn the_service_needs_no_mechanism_that_the_bus_offers_to_others(target: Target) {
    let (net, setup) = (Net::linked(), Setup::new(target).with("<allow_anonymous/>"));
    let mut command = setup.command();
    let file = setup.file();
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("EXTERNAL", "ANONYMOUS")).unwrap();
    let mut bus = net.client.enter(|| Process::spawn(command.args(["--shape", Net::LINK])));
    let mut send = std::process::Command::new(tool("dbus-send"));
    send.arg(format!("--bus={}", bus.line())).args([
        "--print-reply",
        &format!("--dest={SHAPER}"),
        SHAPER_PATH,
    ]);
    let answer = run(send.arg(format!("{SHAPER}.GetStatus")));
    assert!(answer.stderr.contains("AccessDenied: The shaper serves only known users"), "{answer:?}");
    bus.signal(Signal::TERM);
    let log = bus.finish().stderr;
    assert!(!log.contains("ERROR"), "{log}");
}

fn the_bus_serves_while_the_shaper_waits_for_its_helper(target: Target) {
    let net = Net::linked();
    let bus = shaping_bus(&net, Setup::new(target));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", bus.pid())).unwrap();
    let helper = Pid::from_raw(children.trim().parse().expect("one child")).unwrap();
    let [mut player, mut one, mut other] = bus.clients();

    kill_process(helper, Signal::STOP).unwrap();
    let serial = player.send(set_policy(SOME_ENDS, 1, 0.5));
    (0..100).for_each(|_| one.round_trip(&mut other));
    kill_process(helper, Signal::CONT).unwrap();
    assert_eq!(player.answer(serial).kind, kind::RETURN);

    kill_process(helper, Signal::KILL).unwrap();
    eventually("the bus says that it no longer shapes", || bus.log().contains("the network helper is gone"));
    bus.await_gone(TCMMD);
    one.round_trip(&mut other);
}

fn shaping_is_off_unless_a_flag_or_the_file_asks_for_it(target: Target) {
    let bus = Bus::start(target);
    assert!(!bus.has_owner(TCMMD) && !bus.has_owner(SHAPER));
    let threads = fs::read_dir(format!("/proc/{}/task", bus.pid())).unwrap();
    assert!(threads.flatten().all(|one| fs::read_to_string(one.path().join("comm")).unwrap() != "shaper\n"));

    let (host, setup) = (Host::alone(), Setup::new(target));
    let file = setup.dir().join("own.toml");
    fs::write(&file, "\u{feff}# Saved on Windows\r\nshape = [\"wlan0\"] \r\n").unwrap();
    let mut command = setup.command();
    command.arg("--busway-config").arg(file).arg("--shape=usb0");
    let status = Shaping::of(&host.enter(|| Bus::spawn(setup, &mut command)));
    for name in ["wlan0", "usb0"] {
        assert_eq!(status.interface(name).get("Present"), Some(&Value::Bool(false)));
    }
}

fn a_fault_in_busways_own_file_fails_the_check_and_the_start(target: Target) {
    let setup = Setup::new(target);
    let file = setup.dir().join("own.toml");
    let busd = |flags: &[&str]| run(setup.command().arg("--busway-config").arg(&file).args(flags));
    let fails = |flags, cause| {
        let output = busd(flags);
        assert!(output.status.code() == Some(1) && output.stderr.contains(cause), "{output:?}");
    };
    fails(&["--check-config"], "own.toml: cannot read the file");
    fs::write(&file, "\nshapes = [\"wlan0\"]\n").unwrap();
    fails(&["--check-config"], "own.toml:2: unknown field `shapes`");
    fails(&[], "own.toml:2: unknown field `shapes`");
    fs::write(&file, "shape = [\"wlan0\"]\n").unwrap();
    busd(&["--check-config"]).success();
    fails(&["--check-config", "--shape=a/b"], "cannot name a network interface");
}
