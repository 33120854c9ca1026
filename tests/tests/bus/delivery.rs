//! What arrives is what was sent, in either byte order and at any size, and SENDER is the bus's word.

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            a_call_and_its_reply_arrive_in_either_byte_order,
            the_driver_reads_big_endian_calls,
            a_unicast_signal_reaches_only_its_destination,
            a_client_can_call_itself,
            a_call_to_nobody_is_an_error,
            a_message_of_an_unknown_type_reaches_nobody,
            messages_written_together_arrive_one_by_one,
            a_message_written_in_pieces_arrives_whole,
            every_size_around_32_kb_arrives_whole,
            sizes_around_pages_and_buffers_arrive_whole_and_in_order,
            a_message_of_128_mib_arrives_whole,
            a_forged_sender_is_replaced,
            unknown_header_fields_are_removed,
            last_words_arrive_before_the_news_of_the_exit,
            a_reply_written_just_before_the_exit_arrives,
            half_a_message_before_the_exit_reaches_nobody,
            sending_to_clients_that_exit_never_fails,
        ]
    );
}

/// Compares everything but the order of the fields.
#[track_caller]
pub fn assert_arrived_as_sent(sent: &Message, sender: &Client, got: &Message) {
    let essence = |message: Message| {
        let Message { kind, flags, serial, mut fields, .. } = message;
        fields.sort_by_key(|field| field.0);
        (kind, flags, serial, fields)
    };
    assert_eq!(essence(got.clone()), essence(sent.clone().with(field::SENDER, &*sender.name())));
    assert_eq!(got.args, sent.args);
}

#[track_caller]
pub fn pass(sender: &mut Client, message: Message, recipient: &mut Client) {
    let message = sender.number(message.to(&recipient.name()));
    sender.send(message.clone());
    assert_arrived_as_sent(&message, sender, &recipient.recv());
}

/// A signal that is `len` bytes long once it has its SENDER.
fn signal_of_length(len: usize, sender: &Client, recipient: &Client) -> Message {
    let signal = |first, second| {
        Message::signal("Sized").to(&recipient.name()).args([Value::pattern(first), Value::pattern(second)])
    };
    let room = len - signal(0, 0).with(field::SENDER, &*sender.name()).encode().len();
    // One array holds at most half of the longest message.
    let first = (room / 2).next_multiple_of(4);
    signal(first, room - first)
}

fn a_call_and_its_reply_arrive_in_either_byte_order(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let args = [Value::U16(0x0102), Value::U64(0x0102_0304_0506_0708), Value::properties([("k", 7.into())])];
    for (call_order, reply_order) in [(false, false), (true, true), (true, false), (false, true)] {
        bus.expect_carried(2, || {
            let call = Message::call(&callee.name(), "Order").args(args.clone()).big_endian(call_order);
            let call = caller.number(call);
            pass(&mut caller, call.clone(), &mut callee);
            let reply = Message::reply_to(&caller.name(), call.serial).args(args.clone());
            pass(&mut callee, reply.big_endian(reply_order), &mut caller);
        });
    }
}

fn the_driver_reads_big_endian_calls(bus: &Bus) {
    let [mut owner, mut rival] = bus.clients();
    owner.own("com.example.Big");
    let do_not_queue = Message::driver("RequestName").arg("com.example.Big").arg(4).big_endian(true);
    assert_eq!(rival.call(do_not_queue).value(), 3.into());
}

fn a_unicast_signal_reaches_only_its_destination(bus: &Bus) {
    let [mut sender, mut recipient, mut bystander] = bus.clients();
    recipient.add_match("type='signal',member='Private'");
    bystander.add_match("type='signal',member='Private'");
    bus.expect_carried(1, || pass(&mut sender, Message::signal("Private"), &mut recipient));
    assert!(recipient.received_from(&mut sender).is_empty());
    assert!(bystander.received_from(&mut sender).is_empty());
}

fn a_client_can_call_itself(bus: &Bus) {
    let mut client = bus.client();
    bus.expect_declined("self", || {
        let serial = client.send(Message::call(&client.name(), "Echo").arg("me"));
        client.echo();
        assert_eq!(client.answer(serial).value(), "me".into());
    });
}

fn a_call_to_nobody_is_an_error(bus: &Bus) {
    let [mut caller, gone] = bus.clients();
    let gone_name = gone.name();
    bus.disconnect(gone);
    for name in ["com.example.Nobody", ":9.999999", &gone_name] {
        bus.expect_declined("destination", || {
            let error = caller.call(Message::call(name, "Anybody"));
            assert_eq!((error.error_name(), error.sender()), ("ServiceUnknown", DRIVER), "{name}");
        });
        let error = caller.call(Message::call(name, "Anybody").flags(flag::NO_AUTO_START));
        assert_eq!(error.error_name(), "NameHasNoOwner", "{name}");
    }
}

fn a_message_of_an_unknown_type_reaches_nobody(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let error = sender.call(Message { kind: 9, ..Message::call(&recipient.name(), "Novel") });
    assert_eq!(error.error_name(), "AccessDenied");
    assert!(recipient.received_from(&mut sender).is_empty());
}

fn messages_written_together_arrive_one_by_one(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let signals: Vec<_> = (0..50)
        .map(|len| sender.number(Message::signal("Batch").to(&recipient.name()).arg(Value::pattern(len))))
        .collect();
    sender.link().write(&signals.iter().flat_map(Message::encode).collect::<Vec<_>>(), &[]).unwrap();
    for signal in &signals {
        assert_arrived_as_sent(signal, &sender, &recipient.recv());
    }
}

fn a_message_written_in_pieces_arrives_whole(bus: &Bus) {
    let [mut sender, mut recipient, mut other] = bus.clients();
    let signal = sender.number(Message::signal("Pieces").to(&recipient.name()).arg("some text"));
    let bytes = signal.encode();
    let (most, last) = bytes.split_at(bytes.len() - 1);
    for piece in most.chunks(13) {
        sender.link().write(piece, &[]).unwrap();
        assert!(recipient.received_from(&mut other).is_empty());
    }
    sender.link().write(last, &[]).unwrap();
    assert_arrived_as_sent(&signal, &sender, &recipient.recv());
}

fn every_size_around_32_kb_arrives_whole(bus: &Bus) {
    use busway_shared::wire::{MAX_WRITE, TRAILER_LEN};
    let [mut sender, mut recipient] = bus.clients();
    for len in MAX_WRITE - 48..=MAX_WRITE + 32 {
        let signal = signal_of_length(len, &sender, &recipient);
        let exchange = || pass(&mut sender, signal.clone(), &mut recipient);
        match len + TRAILER_LEN <= MAX_WRITE {
            true => bus.expect_carried(1, exchange),
            false => {
                bus.expect_traffic("the daemon to carry it", |t| (t.kernel, t.daemon) == (0, 1), exchange)
            }
        }
    }
}

fn sizes_around_pages_and_buffers_arrive_whole_and_in_order(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let lengths =
        (8..=scaled(22, 18)).flat_map(|power| [(1 << power) - 1, 200, 1 << power, (1 << power) + 1]);
    let mut sent = Vec::new();
    for len in lengths {
        let signal = signal_of_length(len, &sender, &recipient);
        sent.push(sender.number(signal));
        sender.send(sent[sent.len() - 1].clone());
    }
    for signal in &sent {
        assert_arrived_as_sent(signal, &sender, &recipient.recv());
    }
}

fn a_message_of_128_mib_arrives_whole(bus: &Bus) {
    heavy_if(true);
    let [mut sender, mut recipient] = bus.clients();
    let signal = signal_of_length(128 << 20, &sender, &recipient);
    pass(&mut sender, signal, &mut recipient);
}

fn a_forged_sender_is_replaced(bus: &Bus) {
    let [mut forger, mut recipient, mut victim] = bus.clients();
    victim.own("com.example.Victim");
    forger.own("com.example.Forger");
    let longer = format!("{}0", forger.name());
    for name in [&victim.name(), "com.example.Victim", "com.example.Forger", DRIVER, &longer, &forger.name()]
    {
        for big_endian in [false, true] {
            let signal =
                Message::signal("Forged").with(field::SENDER, name).arg("body").big_endian(big_endian);
            pass(&mut forger, signal, &mut recipient);
        }
    }
}

fn unknown_header_fields_are_removed(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let nested = Value::properties([("key", Value::Struct(vec![Value::Byte(1), "text".into()]))]);
    for (code, value) in
        [(10, Value::path("/container")), (11, "text".into()), (200, nested), (255, Value::Byte(1))]
    {
        for position in [0, 2, 5] {
            bus.expect_traffic(
                "the daemon to carry it",
                |traffic| traffic.kernel == 0,
                || {
                    let plain = sender.number(Message::signal("Extended").to(&recipient.name()).arg("body"));
                    let mut extended = plain.clone();
                    extended.fields.insert(position, (code, value.clone()));
                    sender.send(extended);
                    assert_arrived_as_sent(&plain, &sender, &recipient.recv());
                },
            );
        }
    }
}

fn last_words_arrive_before_the_news_of_the_exit(bus: &Bus) {
    let mut witness = bus.client();
    witness.add_match("member='LastWords'");
    for round in 0..scaled(20, 4) {
        let mut dying = bus.client();
        let name = dying.name();
        witness.add_match(&format!("member='NameOwnerChanged',arg0='{name}'"));
        // A socket that is closed with unread data resets its peer.
        witness.send(Message::signal("Unread").to(&name));
        witness.sync();
        let words = (0..10).map(|index| {
            let signal =
                Message::signal("LastWords").arg(Value::pattern(if index == round { 100_000 } else { 10 }));
            dying.send(if index % 2 == 0 { signal } else { signal.to(&witness.name()) })
        });
        let serials: Vec<_> = words.collect();
        drop(dying);
        for serial in serials {
            let word = witness.recv();
            assert_eq!((word.sender(), word.serial), (&*name, serial), "{word:?}");
        }
        assert_eq!(witness.recv().member(), "NameOwnerChanged");
    }
}

fn a_reply_written_just_before_the_exit_arrives(bus: &Bus) {
    let mut caller = bus.client();
    for len in [10, 100_000].repeat(scaled(10, 2)) {
        let mut callee = bus.client();
        let serial = caller.send(Message::call(&callee.name(), "Echo").arg(Value::pattern(len)));
        callee.echo();
        bus.disconnect(callee);
        assert_eq!(caller.answer(serial).value(), Value::pattern(len));
        assert!(caller.drain().is_empty(), "the caller got an error as well");
    }
}

fn half_a_message_before_the_exit_reaches_nobody(bus: &Bus) {
    let [mut dying, mut witness] = bus.clients();
    for len in [10, 100_000] {
        let bytes =
            dying.number(Message::signal("Cut").to(&witness.name()).arg(Value::pattern(len))).encode();
        dying.link().write(&bytes[..bytes.len() - 1], &[]).unwrap();
        bus.disconnect(std::mem::replace(&mut dying, bus.client()));
        assert!(witness.drain().is_empty());
    }
}

fn sending_to_clients_that_exit_never_fails(bus: &Bus) {
    let mut caller = bus.client();
    for _ in 0..scaled(100, 10) {
        let mut callee = bus.client();
        let name = callee.name();
        let serials: Vec<_> = std::thread::scope(|scope| {
            scope.spawn(move || callee.recv());
            (0..20).map(|_| caller.send(Message::call(&name, "Anybody"))).collect()
        });
        bus.await_gone(&name);
        let mut answered: Vec<_> = caller.drain().iter().map(|error| error.answers().unwrap()).collect();
        answered.sort_unstable();
        assert_eq!(answered, serials);
    }
}
