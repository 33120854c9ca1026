//! Who gets the lane, and that everybody else gets an ordinary connection.

use std::io::Read;
use std::os::unix::net::UnixListener;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};

use busway_shared::wire::GREETING;

use super::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [the_library_may_be_preloaded_too, the_peers_credentials_are_those_of_an_ordinary_connection]
    );
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                busdctl_lists_the_connections_lane,
                a_runtime_needs_no_timers,
                outside_of_tokio_the_result_is_zbuss_own
            ]
        );
        add!(
            suite,
            Target::BUSES,
            [
                the_session_and_the_system_bus_are_found_by_their_variables,
                the_lane_can_be_turned_off,
                an_address_with_another_buss_guid_is_refused,
                tcp_and_abstract_addresses_connect_the_ordinary_way,
                a_user_without_the_lane_connects_the_ordinary_way
            ]
        );
        add!(
            suite,
            Target::DAEMON,
            [a_silent_listener_delays_only_the_connection, a_bad_address_fails_as_it_does_with_zbus]
        );
    });
}

/// Runs a caller of [`Echo`], and shows which lane it had.
#[track_caller]
fn assert_lane(bus: &Bus, caller: &mut Command, is_inline: bool) {
    let mut call = || assert_eq!(run(caller).success().trim_end(), is_inline.to_string());
    bus.expect_traffic(
        "the caller's lane to be used",
        |traffic| (traffic.kernel > 0) == is_inline,
        &mut call,
    );
}

fn the_session_and_the_system_bus_are_found_by_their_variables(bus: &Bus) {
    let program = Program::new();
    let _service = program.serve(bus);
    for role in ["session", "system"] {
        assert_lane(bus, &mut child::command(bus, role), bus.target().is_accelerated());
    }
}

fn the_lane_can_be_turned_off(bus: &Bus) {
    let program = Program::new();
    let _service = program.serve(bus);
    assert_lane(bus, child::command(bus, "session").env("BUSWAY_INLINE", "off"), false);
}

fn the_library_may_be_preloaded_too(bus: &Bus) {
    let program = Program::new();
    let _service = program.serve(bus);
    for &setting in scaled(&["", "force", "off"][..], &[""]) {
        let mut caller = child::command(bus, "session");
        caller.env("LD_PRELOAD", binary("libbusway.so")).env("BUSWAY_INLINE", setting);
        assert_lane(bus, &mut caller, bus.target().is_accelerated() && setting != "off");
    }
}

fn the_peers_credentials_are_those_of_an_ordinary_connection(bus: &Bus) {
    let program = Program::new();
    let ordinary = program.run(zbus::connection::Builder::address(bus.address()).build()).unwrap();
    assert!(!busway::is_inline(&ordinary));
    let [ours, theirs] = [program.connect(bus), ordinary].map(|connection| {
        let peer = program.run(connection.peer_creds()).unwrap();
        assert_eq!(peer.process_id(), Some(bus.pid()));
        let groups = peer.unix_group_ids().map(|groups| groups.to_vec());
        (connection.server_guid().clone(), peer.unix_user_id(), groups, peer.process_fd().is_some())
    });
    assert_eq!(ours, theirs);
}

fn an_address_with_another_buss_guid_is_refused(bus: &Bus) {
    let (path, guid) = bus.address().split_once(",guid=").unwrap();
    let (program, other) = (Program::new(), "0123456789abcdef".repeat(2));
    let error = program.run(busway::connect(&*format!("{path},guid={other}"))).unwrap_err().to_string();
    assert!(error.ends_with(&format!("Server GUID mismatch: expected {other}, got {guid}")), "{error}");
    drop(program.checked(bus, busway::connect(path)));
}

fn tcp_and_abstract_addresses_connect_the_ordinary_way(target: Target) {
    let mut setup = Setup::new(target).with("<auth>ANONYMOUS</auth><allow_anonymous/>");
    setup.listen.push("tcp:host=127.0.0.1,bind=127.0.0.1,port=0,family=ipv4".into());
    // It has the name of the socket that does have a lane.
    setup.listen.push(format!("unix:abstract={}/bus", setup.dir().display()));
    let (bus, program) = (setup.start(), Program::new());
    assert_eq!(bus.address().split(';').count(), 3);
    for address in bus.address().split(';') {
        let is_inline = target.is_accelerated() && address.starts_with("unix:path=");
        program.run(async { assert_works(busway::connect(address).await, is_inline).await });
    }
}

fn a_user_without_the_lane_connects_the_ordinary_way(target: Target) {
    let user = User::named("nobody");
    let bus = Setup::new(target).with(r#"<policy context="default"><allow user="*"/></policy>"#).start();
    user.act(|| {
        one_thread()
            .block_on(in_time(async { assert_works(busway::connect(bus.address()).await, false).await }))
    });
}

fn a_silent_listener_delays_only_the_connection(target: Target) {
    let bus = Bus::start(target);
    let listener = UnixListener::bind(bus.dir().join("bus.inline")).unwrap();
    one_thread().block_on(in_time(async {
        {
            let mut connecting = pin!(busway::connect(bus.address()));
            assert!(poll_fn(|context| Poll::Ready(connecting.as_mut().poll(context))).await.is_pending());
        }
        // The thread came back before the deadline, and the cancelled attempt has closed its socket.
        let mut heard = Vec::new();
        listener.accept().unwrap().0.read_to_end(&mut heard).unwrap();
        assert_eq!((&heard[..], bus.status().peers), (&GREETING[..], 1));

        let mut connecting = pin!(busway::connect(bus.address()));
        assert!(poll_fn(|context| Poll::Ready(connecting.as_mut().poll(context))).await.is_pending());
        let mut socket = listener.accept().unwrap().0;
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.read_to_end(&mut heard).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        assert_works(connecting.await, false).await;
    }));
}

fn a_bad_address_fails_as_it_does_with_zbus(bus: &Bus) {
    let program = Program::new();
    let missing = format!("unix:path={}/nothing", bus.dir().display());
    for address in ["", "nonsense", "unix:", &missing, &format!("{missing}{}", "g".repeat(200))] {
        let expected = program.run(zbus::connection::Builder::address(address).build()).unwrap_err();
        assert_eq!(program.run(busway::connect(address)).unwrap_err().to_string(), expected.to_string());
    }
}

fn busdctl_lists_the_connections_lane(bus: &Bus) {
    let program = Program::new();
    let connection = program.connect(bus);
    let list =
        run(Command::new(binary("busdctl")).args(["--address", bus.address(), "list", "--json"])).success();
    let list: serde_json::Value = serde_json::from_str(&list).expect(&list);
    let peer = list["peers"].as_array().unwrap().iter().find(|peer| peer["connection"] == name(&connection));
    assert_eq!(peer.unwrap()["lane"], if bus.target().is_accelerated() { "inline" } else { "daemon" });
}

fn a_runtime_needs_no_timers(bus: &Bus) {
    let runtime = Builder::new_current_thread().enable_io().build().unwrap();
    let is_inline = bus.target().is_accelerated();
    runtime.block_on(async { assert_works(busway::connect(bus.address()).await, is_inline).await });
}

/// This zbus has no other runtime, so that is an error. It must not be a panic.
fn outside_of_tokio_the_result_is_zbuss_own(bus: &Bus) {
    let result = pin!(busway::connect(bus.address())).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(result, Poll::Ready(Err(zbus::Error::Unsupported))), "{result:?}");
}
