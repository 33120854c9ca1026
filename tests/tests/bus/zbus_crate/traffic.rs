//! Messages of every size and kind, to and from the crate's connections.

use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use super::*;
use crate::descriptors::{contents, file_with};
use crate::lane::Frozen;
use crate::programs::expect_kernel_share;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [
            the_kernel_carries_calls_on_either_kind_of_runtime,
            many_tasks_share_a_connection,
            messages_of_any_length_come_back_whole,
            a_flood_lets_other_tasks_run,
            a_full_socket_stops_only_the_send_which_can_be_cancelled
        ]
    );
    add!(
        suite,
        scaled(Target::ALL, Target::BUSES),
        [
            stock_programs_call_a_service,
            a_libdbus_service_is_called,
            what_is_sent_keeps_its_order_across_the_lanes,
            a_backlog_beyond_the_window_arrives_in_order_with_its_descriptors
        ]
    );
    add!(suite, Target::ALL, [descriptors_travel_both_ways]);
    suite.full_only(|suite| {
        add!(suite, Target::INLINE, [a_message_costs_one_system_call_each_way]);
    });
}

/// The router counts a message as its sender's system call ends, which may be after another thread has read it. So
/// the count of the last reply is left open, and the proof is that the daemon saw nothing.
#[track_caller]
fn expect_kernel_only(bus: &Bus, exchange: impl FnMut()) {
    let expected = |traffic: &Traffic| traffic.kernel > 0 && traffic.daemon == 0;
    bus.expect_traffic("the kernel to carry all messages", expected, exchange);
}

fn many_threads() -> Runtime {
    Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap()
}

fn the_kernel_carries_calls_on_either_kind_of_runtime(bus: &Bus) {
    for program in [one_thread(), many_threads()].map(Program::on) {
        let (service, caller) = (program.serve(bus), program.connect(bus));
        expect_kernel_only(bus, || (0..10).for_each(|_| program.run(assert_echoed(&caller, "hello"))));
        drop(service);
        bus.await_gone(NAME);
    }
}

fn a_message_costs_one_system_call_each_way(bus: &Bus) {
    let program = Program::new();
    let _service = program.serve(bus);
    let (caller, trace) = (child::command(bus, "session"), bus.dir().join("trace"));
    let mut traced = std::process::Command::new(tool("strace"));
    traced.args(["-e", "trace=%net", "-o"]).arg(&trace).arg(caller.get_program());
    traced.envs(caller.get_envs().map(|(variable, value)| (variable, value.unwrap_or_default())));
    expect_kernel_share(bus, 2 * (child::CALLS - 3), || drop(run(&mut traced).success()));
    let trace = std::fs::read_to_string(trace).unwrap();
    for call in ["send", "recv"] {
        let count = trace.lines().filter(|line| line.starts_with(call)).count() as u64;
        // The others are for connecting, and for the descriptors.
        assert!((child::CALLS..child::CALLS + 15).contains(&count), "{count} times {call}:\n{trace}");
    }
}

fn many_tasks_share_a_connection(bus: &Bus) {
    let program = Program::on(many_threads());
    let (_service, caller) = (program.serve(bus), program.connect(bus));
    let tasks: [_; 8] = std::array::from_fn(|task| {
        let caller = caller.clone();
        program.handle.spawn(async move {
            for call in 0..scaled(100, 5) {
                assert_echoed(&caller, &text(task * 1000 + call)).await;
            }
        })
    });
    tasks.into_iter().for_each(|task| program.run(task).unwrap());
}

fn messages_of_any_length_come_back_whole(bus: &Bus) {
    let program = Program::new();
    let (_service, caller) = (program.serve(bus), program.connect(bus));
    // Some end just where the read-ahead does, or are the longest that the router takes.
    let edges = [16 << 10, 32 << 10].into_iter().flat_map(|edge| (edge - 200..edge).step_by(scaled(1, 50)));
    for len in edges.chain([0, 70_000, scaled(5 << 20, 300_000)]) {
        program.run(assert_echoed(&caller, &text(len)));
    }
    expect_kernel_only(bus, || program.run(assert_echoed(&caller, &text(30_000))));
}

fn a_flood_lets_other_tasks_run(bus: &Bus) {
    let runtime = one_thread();
    let sender = runtime.block_on(in_time(busway::connect(bus.address()))).unwrap();
    let unheard = zbus::Message::signal(PATH, INTERFACE, "Unheard").build(&()).unwrap();
    let flood = || {
        let has_run = Arc::new(AtomicBool::new(false));
        runtime.block_on(in_time(async {
            let flag = has_run.clone();
            tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });
            for _ in 0..300 {
                sender.send(&unheard).await.unwrap();
            }
            assert!(has_run.load(Ordering::Relaxed));
        }));
    };
    bus.expect_carried(300, flood);
}

fn a_full_socket_stops_only_the_send_which_can_be_cancelled(bus: &Bus) {
    let mut recipient = bus.client();
    let (to, long) = (recipient.name(), text(scaled(4 << 20, 1 << 20)));
    one_thread().block_on(in_time(async {
        let sender = busway::connect(bus.address()).await.unwrap();
        let frozen = Frozen::new(bus);
        let message = signal(&to, "Long").build(&long).unwrap();
        {
            let mut sending = pin!(sender.send(&message));
            for _ in 0..10 {
                assert!(poll_fn(|context| Poll::Ready(sending.as_mut().poll(context))).await.is_pending());
                tokio::task::yield_now().await;
            }
        }
        assert!((1..long.len()).contains(&sender.unwritten_len()));
        drop(frozen);
        sender.send(&signal(&to, "Short").build(&()).unwrap()).await.unwrap();
        assert!(recipient.recv().args == [long.as_str().into()]);
        assert_eq!(recipient.recv().member(), "Short");
    }));
}

fn stock_programs_call_a_service(bus: &Bus) {
    let program = Program::new();
    let service = program.serve(bus);
    let (address, method) = (format!("--address={}", bus.address()), "com.example.Test.Echo");
    let dbus_send = [&crate::programs::dbus_send_arguments()[..], &["string:größe"]].concat();
    for (caller, args) in [
        (
            "busctl",
            &[&address, "--timeout=600", "--json=short", "call", NAME, PATH, INTERFACE, "Echo", "s", "größe"]
                [..],
        ),
        ("dbus-send", &dbus_send),
        ("gdbus", &["call", "--session", "--timeout=600", "-d", NAME, "-o", PATH, "-m", method, "größe"]),
    ] {
        expect_kernel_share(bus, 2, || {
            let printed = run(bus.command(tool(caller)).args(args).env("LC_ALL", "C.UTF-8")).success();
            assert!(printed.contains("größe"), "{caller}: {printed}");
            // The reply is counted once its write has ended.
            program.run(service.flush()).unwrap();
        });
    }
}

fn a_libdbus_service_is_called(bus: &Bus) {
    let mut service =
        Process::spawn(bus.command(tool("dbus-test-tool")).args(["echo", &format!("--name={NAME}")]));
    eventually("the service has its name", || bus.has_owner(NAME) || !service.is_running());
    let program = Program::new();
    let caller = program.connect(bus);
    expect_kernel_only(bus, || {
        program.run(caller.call_method(Some(NAME), PATH, Some(INTERFACE), "Echo", &"hello")).unwrap();
    });
}

fn descriptors_travel_both_ways(bus: &Bus) {
    let program = Program::new();
    let _service = program.serve(bus);
    for mut caller in bus.clients::<2>() {
        for count in [1, 16] {
            let texts: Vec<_> = (0..count).map(|number| number.to_string()).collect();
            let call = Message::call(NAME, "Reverse").arg(Value::array("h", (0..count).map(Value::Fd)));
            let reply = caller.call(texts.iter().fold(call, |call, text| call.attach(file_with(text))));
            assert!(contents(&reply).iter().eq(texts.iter().rev()), "{reply:?}");
            assert_eq!(reply.args, [Value::array("h", (0..count).map(Value::Fd))]);
        }
        expect_kernel_only(bus, || {
            assert_eq!(caller.call(Message::call(NAME, "Echo").arg("a")).value(), "a".into())
        });
    }
}

/// The length of each message of a series, and whether it has a descriptor. The router takes those that are short
/// and have none, while the daemon has nothing of the sender's.
fn series(count: usize) -> Vec<(usize, bool)> {
    let mut random = fastrand::Rng::with_seed(5);
    let mut any = || (if random.u8(..20) == 0 { 40_000 } else { random.usize(..600) }, random.u8(..10) == 0);
    std::iter::repeat_n((10, false), 3).chain(std::iter::repeat_with(&mut any)).take(count).collect()
}

fn what_is_sent_keeps_its_order_across_the_lanes(bus: &Bus) {
    let program = Program::new();
    let (sender, mut recipient) = (program.connect(bus), bus.client());
    let (to, series) = (recipient.name(), series(scaled(600, 60)));
    let both = |traffic: &Traffic| traffic.kernel > 0 && traffic.daemon > 0;
    bus.expect_traffic("both lanes to carry some", both, || {
        for (number, &(len, has_fd)) in (0u32..).zip(&series) {
            let file = has_fd.then(|| zbus::Fd::from(OwnedFd::from(file_with(&number.to_string()))));
            let message = signal(&to, "Ordered").build(&(number, text(len), Vec::from_iter(file))).unwrap();
            program.run(sender.send(&message)).unwrap();
        }
        for (number, &(len, has_fd)) in (0u32..).zip(&series) {
            let message = recipient.recv();
            assert_eq!((message.sender(), &message.args[0]), (name(&sender), &number.into()));
            assert!(message.args[1].text() == text(len), "message {number} has changed");
            assert_eq!(contents(&message), Vec::from_iter(has_fd.then(|| number.to_string())));
        }
    });
}

fn a_backlog_beyond_the_window_arrives_in_order_with_its_descriptors(bus: &Bus) {
    // Nothing is read but within `block_on`.
    let runtime = one_thread();
    let recipient = runtime.block_on(in_time(busway::connect(bus.address()))).unwrap();
    let (mut stream, mut sender) = (MessageStream::from(&recipient), bus.client());
    let series = [vec![(10, false); 140], series(scaled(600, 60))].concat();
    let filled = |traffic: &Traffic| traffic.kernel > 0 && traffic.declined("window") > 0;
    bus.expect_traffic("the window to fill", filled, || {
        for (number, &(len, has_fd)) in (0u32..).zip(&series) {
            // Outside a message's first byte, the token's value is data.
            let message = Message::signal("Ordered")
                .to(name(&recipient))
                .arg(number)
                .arg(Value::Bytes(vec![0xff; len]));
            sender.send(if has_fd { message.attach(file_with(&number.to_string())) } else { message });
        }
        for (number, &(len, has_fd)) in (0u32..).zip(&series) {
            let message = runtime.block_on(in_time(next(&mut stream))).unwrap();
            let is_whole =
                message.body().deserialize::<(u32, &[u8])>().unwrap() == (number, &vec![0xff; len][..]);
            assert!(is_whole, "message {number} is missing or has changed");
            let fds = message.data().fds().iter().map(|fd| fd.as_fd().try_clone_to_owned().unwrap());
            let files = fds.fold(Message::signal("Files"), Message::attach);
            assert_eq!(contents(&files), Vec::from_iter(has_fd.then(|| number.to_string())));
        }
    });
}
