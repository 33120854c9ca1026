//! However a connection ends, both sides notice, and what was written before arrives.

use rustix::process::Signal;

use super::*;
use crate::descriptors::file_with;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            the_last_message_arrives_however_the_connection_is_ended,
            closing_fails_the_calls_and_sends_of_other_handles
        ]
    );
    add!(suite, Target::BUSES, [the_buss_death_ends_the_connection]);
    suite.full_only(|suite| {
        add!(suite, Target::BUSES, [the_buss_exit_ends_the_connection]);
        add!(suite, Target::BUSD, [descriptors_beyond_the_processs_limit_end_the_connection_with_the_cause]);
    });
}

fn the_last_message_arrives_however_the_connection_is_ended(bus: &Bus) {
    let (program, mut recipient) = (Program::new(), bus.client());
    let to = recipient.name();
    for ending in ["Drop", "Close", "Shutdown"] {
        for len in [10, 40_000] {
            let connection = program.connect(bus);
            let sender = name(&connection).to_owned();
            program.run(async {
                connection.send(&signal(&to, ending).build(&text(len)).unwrap()).await.unwrap();
                match ending {
                    "Drop" => drop(connection),
                    "Close" => connection.close().await.unwrap(),
                    _ => connection.graceful_shutdown().await,
                }
            });
            bus.await_gone(&sender);
            assert_eq!(recipient.recv().member(), ending);
        }
    }
    assert_eq!(bus.status().inline_peers, u64::from(bus.target().is_accelerated()));
}

/// Has `end` end the connection while a call of it is pending.
fn assert_ended_by(bus: &Bus, end: impl FnOnce(&Program, &Connection)) {
    let (program, mut callee) = (Program::new(), bus.client());
    let (connection, to) = (program.connect(bus), callee.name());
    let (caller, destination) = (connection.clone(), to.clone());
    let call = program.handle.spawn(async move {
        caller.call_method(Some(destination.as_str()), PATH, Some(INTERFACE), "Wait", &()).await
    });
    assert_eq!(callee.recv().member(), "Wait");
    end(&program, &connection);

    program.run(call).unwrap().unwrap_err();
    program.run(connection.closed());
    assert!(!busway::is_inline(&connection));
    let error = program.run(connection.send(&signal(&to, "Late").build(&()).unwrap())).unwrap_err();
    assert!(error.to_string().contains("Broken pipe"), "{error}");
}

fn closing_fails_the_calls_and_sends_of_other_handles(bus: &Bus) {
    assert_ended_by(bus, |program, connection| {
        program.run(connection.clone().close()).unwrap();
        bus.await_gone(name(connection));
    });
}

fn the_buss_exit_ends_the_connection(target: Target) {
    let bus = Bus::start(target);
    assert_ended_by(&bus, |_, _| drop(bus.stop(Signal::TERM)));
}

fn the_buss_death_ends_the_connection(target: Target) {
    let bus = Bus::start(target);
    assert_ended_by(&bus, |_, _| drop(bus.stop(Signal::KILL)));
}

fn descriptors_beyond_the_processs_limit_end_the_connection_with_the_cause(bus: &Bus) {
    let mut crowded = Process::spawn(&mut child::command(bus, "crowded"));
    bus.client().send(Message::signal("File").to(&crowded.line()).fd(file_with("")));
    let error = crowded.line();
    assert!(error.contains("dropped") && error.contains("descriptors"), "{error}");
}
