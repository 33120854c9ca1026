//! Reply tracking: a call gets its reply or one error, whichever lanes the two took.

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            an_error_answers_a_call,
            replies_may_come_in_any_order,
            a_callee_that_leaves_causes_one_no_reply_for_each_open_call,
            a_call_that_expects_no_reply_gets_no_error,
            a_call_and_its_reply_may_take_different_lanes,
            a_callee_that_gave_up_its_name_can_still_reply,
            a_serial_that_is_pending_cannot_be_used_again,
            a_serial_can_be_used_again_once_answered,
            one_serial_can_be_pending_with_two_callees,
            two_callers_can_use_the_same_serial,
            a_session_bus_passes_unrequested_replies_on,
            a_third_partys_reply_leaves_the_call_pending,
            a_reply_to_a_caller_that_left_harms_nobody,
            hundreds_of_calls_can_be_pending,
            the_limit_on_pending_calls_counts_both_lanes,
        ]
    );
}

/// The lengths of a body that the kernel can carry, and of one that it cannot.
const SHORT_AND_LONG: [usize; 2] = [10, 40_000];

fn call(callee: &Client, len: usize) -> Message {
    Message::call(&callee.name(), "Work").arg(Value::pattern(len))
}

/// Disconnects the callee. Returns the serials for which the caller then has NoReply, and nothing else.
#[track_caller]
fn failed_by_exit(bus: &Bus, caller: &mut Client, callee: Client) -> Vec<u32> {
    caller.sync();
    bus.disconnect(callee);
    let serial = |error: &Message| {
        assert_eq!((error.error_name(), error.sender()), ("NoReply", DRIVER), "{error:?}");
        error.answers().unwrap()
    };
    let mut serials: Vec<_> = caller.drain().iter().map(serial).collect();
    serials.sort_unstable();
    serials
}

fn an_error_answers_a_call(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(2, || {
        let serial = caller.send(call(&callee, 10));
        let error = callee.recv().error("com.example.Error.Tired").arg("not now");
        callee.send(error);
        assert_eq!(caller.answer(serial).error_name(), "com.example.Error.Tired");
    });
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [0; 0]);
}

fn replies_may_come_in_any_order(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(32, || {
        let serials: Vec<_> = (0..16).map(|_| caller.send(call(&callee, 10))).collect();
        let calls: Vec<_> = serials.iter().map(|_| callee.recv()).collect();
        for (call, &serial) in calls.iter().zip(&serials).rev() {
            callee.send(call.reply());
            assert_eq!(caller.recv().answers(), Some(serial));
        }
    });
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [0; 0]);
}

fn a_callee_that_leaves_causes_one_no_reply_for_each_open_call(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let [read, answered, long] = [10, 10, 40_000].map(|len| caller.send(call(&callee, len)));
    callee.recv();
    callee.echo();
    caller.answer(answered).value();
    caller.sync();
    let unread = caller.send(call(&callee, 10));
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [read, long, unread]);
}

fn a_call_that_expects_no_reply_gets_no_error(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    bus.expect_carried(1, || {
        caller.send(call(&callee, 10).flags(flag::NO_REPLY_EXPECTED));
        assert_eq!(callee.recv().flags, flag::NO_REPLY_EXPECTED);
    });
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [0; 0]);
}

fn a_call_and_its_reply_may_take_different_lanes(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for call_len in SHORT_AND_LONG {
        for reply_len in SHORT_AND_LONG {
            let serial = caller.send(call(&callee, call_len));
            let reply = callee.recv().reply().arg(Value::pattern(reply_len));
            callee.send(reply);
            assert_eq!(caller.answer(serial).value(), Value::pattern(reply_len));
            caller.sync();
        }
    }
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [0; 0]);
}

fn a_callee_that_gave_up_its_name_can_still_reply(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    callee.own("com.example.Brief");
    let [first, second] = [(); 2].map(|()| caller.send(Message::call("com.example.Brief", "Work")));
    let [call, _] = [callee.recv(), callee.recv()];
    callee.release_name("com.example.Brief");
    callee.send(call.reply().arg("done"));
    assert_eq!(caller.answer(first).value(), "done".into());
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [second]);
}

fn a_serial_that_is_pending_cannot_be_used_again(bus: &Bus) {
    for first_len in SHORT_AND_LONG {
        for second_len in SHORT_AND_LONG {
            let [mut caller, mut callee] = bus.clients();
            caller.send(call(&callee, first_len).serial(500));
            callee.recv();
            caller.sync();
            let error = caller.call(call(&callee, second_len).serial(500));
            assert_eq!(error.error_name(), "AccessDenied", "{first_len} bytes, then {second_len}");
            assert!(callee.received_from(&mut caller).is_empty());
            assert_eq!(failed_by_exit(bus, &mut caller, callee), [500]);
        }
    }
}

fn a_serial_can_be_used_again_once_answered(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for len in [10, 10, 40_000, 40_000, 10].repeat(scaled(20, 2)) {
        caller.send(call(&callee, len).serial(5000));
        callee.echo();
        assert_eq!(caller.answer(5000).value(), Value::pattern(len));
    }
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [0; 0]);
}

fn one_serial_can_be_pending_with_two_callees(bus: &Bus) {
    let [mut caller, silent, mut answering] = bus.clients();
    caller.send(call(&silent, 10).serial(500));
    caller.send(call(&answering, 10).serial(500));
    answering.echo();
    assert_eq!(caller.answer(500).sender(), answering.name());
    assert_eq!(failed_by_exit(bus, &mut caller, answering), [0; 0]);
    assert_eq!(failed_by_exit(bus, &mut caller, silent), [500]);
}

fn two_callers_can_use_the_same_serial(bus: &Bus) {
    let [mut served, mut ignored, mut callee] = bus.clients();
    ignored.send(call(&callee, 10).serial(500));
    callee.recv();
    served.send(call(&callee, 10).serial(500));
    callee.echo();
    served.answer(500).value();
    assert_eq!(failed_by_exit(bus, &mut ignored, callee), [500]);
    assert!(served.drain().is_empty());
}

/// The session policy's `eavesdrop="true"` allows them.
fn a_session_bus_passes_unrequested_replies_on(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    bus.expect_declined("reply-slot", || {
        sender.send(Message::reply_to(&recipient.name(), 777));
        let reply = recipient.recv();
        assert_eq!((reply.answers(), reply.sender()), (Some(777), &*sender.name()));
    });
}

fn a_third_partys_reply_leaves_the_call_pending(bus: &Bus) {
    let [mut caller, mut callee, mut meddler] = bus.clients();
    let serial = caller.send(call(&callee, 10));
    let reply = callee.recv().reply();
    meddler.send(reply);
    assert_eq!(caller.recv().sender(), meddler.name());
    assert_eq!(failed_by_exit(bus, &mut caller, callee), [serial]);
}

fn a_reply_to_a_caller_that_left_harms_nobody(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    caller.send(call(&callee, 10));
    let reply = callee.recv().reply();
    bus.disconnect(caller);
    // It may inherit the caller's place in the bus's tables.
    let mut successor = bus.client();
    assert_eq!(callee.call(reply).error_name(), "ServiceUnknown");
    assert!(successor.received_from(&mut callee).is_empty());
    assert_eq!(failed_by_exit(bus, &mut successor, callee), [0; 0]);
}

fn hundreds_of_calls_can_be_pending(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let count = scaled(600, 80);
    let calls: Vec<_> = (0..count)
        .map(|_| {
            caller.send(call(&callee, 10));
            callee.recv()
        })
        .collect();
    for call in calls.iter().step_by(2) {
        callee.send(call.reply());
        assert_eq!(caller.recv().answers(), Some(call.serial));
    }
    let open: Vec<_> = calls.iter().skip(1).step_by(2).map(|call| call.serial).collect();
    assert_eq!(failed_by_exit(bus, &mut caller, callee), open);
}

fn the_limit_on_pending_calls_counts_both_lanes(target: Target) {
    heavy_if(target == Target::Mixed);
    let bus = Setup::new(target).limit("max_replies_per_connection", 4).start();
    for lengths in [[10; 4], [40_000; 4], [10, 40_000, 10, 40_000]] {
        let [mut caller, mut callee] = bus.clients();
        let calls = lengths.map(|len| {
            caller.send(call(&callee, len));
            caller.sync();
            callee.recv()
        });
        for len in SHORT_AND_LONG {
            assert_eq!(caller.call(call(&callee, len)).error_name(), "LimitsExceeded", "after {lengths:?}");
        }
        assert!(callee.received_from(&mut caller).is_empty());
        callee.send(calls[0].reply());
        caller.answer(calls[0].serial);
        caller.round_trip(&mut callee);
    }
}
