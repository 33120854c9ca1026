//! busd can hold only so many descriptors. A reader that stops must not use up everyone's.

use busway_tests::*;

use crate::denial::start_with_1024_descriptors;
use crate::descriptors::{contents, file_with};

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [readers_that_stop_hurt_neither_their_sender_nor_a_bystander]);
}

fn readers_that_stop_hurt_neither_their_sender_nor_a_bystander(target: Target) {
    let bus = start_with_1024_descriptors(Setup::new(target));
    let [mut sender, mut bystander] = bus.clients();
    let mut stopped = bus.clients::<4>();
    let laden = |message: Message| (0..8).fold(message, |message, _| message.fd(file_with("enclosed")));

    let mut accepted = Vec::new();
    for reader in &stopped {
        let call = laden(Message::call(&reader.name(), "Unread"));
        // By itself, each reader is sent more than the bus may have open.
        for _ in 0..150 {
            sender.send(call.clone());
            // The kernel also charges the bus's user for what the sender has in flight.
            sender.sync();
        }
        let errors = sender.drain();
        assert!(errors.iter().all(|error| error.error_name() == "LimitsExceeded"), "{errors:?}");
        accepted.push(150 - errors.len());

        let mut newcomer = bus.client();
        for sender in [&mut sender, &mut newcomer] {
            sender.send(laden(Message::signal("Healthy").to(&bystander.name())));
            assert_eq!(contents(&bystander.recv()), ["enclosed"; 8]);
        }
        bus.expect_carried(2, || sender.round_trip(&mut bystander));
    }
    for (reader, count) in stopped.iter_mut().zip(accepted) {
        (0..count).for_each(|_| assert_eq!(reader.recv().fds.len(), 8));
        assert!(reader.drain().is_empty());
    }
}
