//! Which member gets a call, and on which lane.

use busway_shared::lane::Members;
use busway_tests::*;

use super::*;
use crate::descriptors::{contents, file_with};
use crate::policy::enforce;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        TARGETS,
        [
            each_call_goes_to_a_member_with_the_fewest_pending_on_both_lanes,
            the_router_chooses_while_every_member_has_a_lane,
        ]
    );
    suite.full_only(|suite| {
        add!(
            suite,
            TARGETS,
            [
                every_member_of_the_largest_pool_gets_its_call,
                calls_that_expect_no_reply_are_spread_too,
                a_long_call_and_one_with_a_descriptor_go_whole_to_one_member,
                a_members_own_call_goes_to_another_if_there_is_one,
                a_reply_to_the_name_finds_its_caller_and_a_signal_the_first_member,
                only_the_chosen_member_may_answer,
                a_policy_about_the_name_binds_calls_to_every_member,
                only_the_calls_pending_at_a_member_that_dies_get_no_reply,
                the_calls_of_a_caller_that_has_left_stop_counting,
                a_member_that_has_released_the_name_still_answers_and_gets_no_more,
            ]
        );
    });
}

fn each_call_goes_to_a_member_with_the_fewest_pending_on_both_lanes(target: Target) {
    let (bus, mut rng) = (start(target), fastrand::Rng::with_seed(9));
    let mut members = members::<3>(&bus);
    let mut callers = [bus.client(), bus.client_via(Via::Unix)];
    let (mut pending, mut given) = ([(); 3].map(|()| Vec::<(usize, Message)>::new()), [0; 3]);
    for _ in 0..scaled(400, 80) {
        let (caller, member) = (rng.usize(..2), rng.usize(..3));
        match rng.u8(..10) {
            0..3 => {
                callers[caller].send(work());
                let (chosen, counts) = (whoever_has_input(&members), pending.each_ref().map(Vec::len));
                assert_eq!(Some(&counts[chosen]), counts.iter().min(), "{chosen} was chosen of {counts:?}");
                pending[chosen].push((caller, members[chosen].recv()));
                given[chosen] += 1;
            }
            // A call to its unique name keeps a member as busy.
            3 => {
                callers[caller].send(work().to(&members[member].name()));
                pending[member].push((caller, members[member].recv()));
            }
            _ => {
                if let Some((caller, call)) = pending[member].pop() {
                    members[member].send(call.reply());
                    assert_eq!(callers[caller].recv().answers(), Some(call.serial));
                }
            }
        }
        let rows = listed(&bus).unwrap().into_iter().map(|row| (row.pending, row.kernel + row.daemon));
        let expected = pending.iter().map(|calls| calls.len() as u64).zip(given);
        assert_eq!(rows.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
    let totals = bus.totals("Pools");
    assert_eq!((totals["active"], totals["members"]), (1, 3));
    assert_eq!(totals["kernel-calls"] + totals["daemon-calls"], given.iter().sum::<u64>());
    assert!(totals["daemon-calls"] > 0 && (totals["kernel-calls"] > 0) == (target == Target::Inline));
}

fn the_router_chooses_while_every_member_has_a_lane(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (Vec::from(members::<2>(&bus)), bus.client());
    let mut other = bus.client();
    other.send(work().to(&members[0].name()));
    members[0].recv();
    for _ in 0..4 {
        bus.expect_carried(2, || assert_eq!(served_by(&mut caller, &mut members, work()), 1));
    }

    members.push(join(bus.client_via(Via::Unix)));
    for _ in 0..4 {
        bus.expect_declined("destination", || assert_ne!(served_by(&mut caller, &mut members, work()), 0));
    }
    bus.disconnect(members.pop().unwrap());
    bus.expect_carried(2, || assert_eq!(served_by(&mut caller, &mut members, work()), 1));
}

fn every_member_of_the_largest_pool_gets_its_call(target: Target) {
    let bus = start(target);
    let mut members = members::<{ Members::CAPACITY }>(&bus);
    // Each has reply slots for all its calls.
    for caller in &mut bus.clients::<4>() {
        (0..Members::CAPACITY / 4).for_each(|_| _ = caller.send(work()));
        caller.sync();
        assert!(listed(&bus).unwrap().iter().all(|row| row.pending <= 1));
    }
    assert!(members.iter_mut().all(|member| told(member) == ["Work"]));
    assert_eq!(bus.totals("Pools")["kernel-calls"] > 0, target == Target::Inline);
}

fn calls_that_expect_no_reply_are_spread_too(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (members::<3>(&bus), bus.client());
    bus.expect_carried(9, || {
        (0..9).for_each(|_| _ = caller.send(work().flags(flag::NO_REPLY_EXPECTED)));
        for member in &mut members {
            (0..3).for_each(|_| assert_eq!(member.recv().member(), "Work"));
        }
    });
    assert!(listed(&bus).unwrap().iter().all(|row| row.pending == 0));
}

fn a_long_call_and_one_with_a_descriptor_go_whole_to_one_member(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (members::<2>(&bus), bus.client());
    for _ in 0..2 {
        caller.send(work().arg(Value::pattern(300_000)).fd(file_with("text")));
    }
    for member in &mut members {
        let call = member.recv();
        assert!(call.args[0] == Value::pattern(300_000));
        assert_eq!((call.text(field::DESTINATION), contents(&call)), (POOL, vec!["text".into()]));
        assert!(member.received_from(&mut caller).is_empty());
    }
}

fn a_members_own_call_goes_to_another_if_there_is_one(target: Target) {
    let bus = start(target);
    let [mut first] = members(&bus);
    let serial = first.send(work());
    first.echo();
    assert_eq!(first.recv().answers(), Some(serial));

    // Even to one that is busier.
    let mut second = members::<1>(&bus);
    first.send(work().to(&second[0].name()));
    second[0].recv();
    for _ in 0..2 {
        bus.expect_carried(2, || _ = served_by(&mut first, &mut second, work()));
    }
}

fn a_reply_to_the_name_finds_its_caller_and_a_signal_the_first_member(target: Target) {
    let bus = start(target);
    let ([mut first, mut second], mut outsider) = (members(&bus), bus.client());
    let serial = second.send(Message::call(&outsider.name(), "Question"));
    outsider.recv();
    outsider.send(Message::reply_to(POOL, serial));
    assert_eq!(second.recv().answers(), Some(serial));

    for _ in 0..2 {
        outsider.send(Message::signal("Note").to(POOL));
        assert_eq!(first.recv().member(), "Note");
    }
    assert!(second.received_from(&mut outsider).is_empty());
}

fn only_the_chosen_member_may_answer(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (members::<2>(&bus), bus.client());
    enforce(&bus, &default_policy(r#"<deny send_type="method_return" send_requested_reply="false"/>"#));
    caller.send(work());
    let chosen = whoever_has_input(&members);
    let call = members[chosen].recv();
    members[1 - chosen].send(call.reply());
    assert!(caller.received_from(&mut members[1 - chosen]).is_empty());
    members[chosen].send(call.reply());
    assert_eq!(caller.answer(call.serial).sender(), members[chosen].name());
}

fn a_policy_about_the_name_binds_calls_to_every_member(target: Target) {
    let bus = start(target);
    let rule =
        format!(r#"<deny send_destination="{POOL}" send_interface="{INTERFACE}" send_member="Secret"/>"#);
    enforce(&bus, &default_policy(&rule));
    let (mut members, mut caller) = (members::<2>(&bus), bus.client());
    (0..2).for_each(|_| _ = served_by(&mut caller, &mut members, work()));
    for destination in [POOL, POOL, &members[1].name()] {
        assert_eq!(caller.call(Message::call(destination, "Secret")).error_name(), "AccessDenied");
    }
    for _ in 0..2 {
        bus.expect_carried(2, || _ = served_by(&mut caller, &mut members, work()));
    }
}

fn only_the_calls_pending_at_a_member_that_dies_get_no_reply(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (Vec::from(members::<3>(&bus)), bus.client());
    (0..6).for_each(|_| _ = caller.send(work()));
    let mut calls: Vec<_> = members.iter_mut().map(|member| [member.recv(), member.recv()]).collect();

    // The first is also the name's owner.
    bus.disconnect(members.remove(0));
    let mut failed: Vec<_> = caller.drain().iter().map(|it| (it.answers(), it.error_name().into())).collect();
    failed.sort();
    assert_eq!(failed, calls.remove(0).map(|call| (Some(call.serial), String::from("NoReply"))));
    for (member, calls) in members.iter_mut().zip(calls) {
        for call in calls {
            member.send(call.reply());
            assert_eq!(caller.answer(call.serial).kind, kind::RETURN);
        }
    }
    bus.expect_carried(2, || _ = served_by(&mut caller, &mut members, work()));
    assert!(caller.drain().is_empty());
}

fn the_calls_of_a_caller_that_has_left_stop_counting(target: Target) {
    let bus = start(target);
    let (mut members, mut callers) = (members::<2>(&bus), [bus.client(), bus.client_via(Via::Unix)]);
    for caller in &mut callers {
        (0..2).for_each(|_| _ = caller.send(work()));
        members.iter_mut().for_each(|member| drop(member.recv()));
    }
    drop(callers);
    eventually("no call is pending", || listed(&bus).unwrap().iter().all(|row| row.pending == 0));
}

fn a_member_that_has_released_the_name_still_answers_and_gets_no_more(target: Target) {
    let bus = start(target);
    let (mut members, mut caller) = (members::<2>(&bus), bus.client());
    (0..2).for_each(|_| _ = caller.send(work()));
    let [_, call] = members.each_mut().map(Client::recv);
    assert_eq!(members[1].release_name(POOL), 1);
    assert_eq!(told(&mut members[1]), ["NameLost"]);
    members[1].send(call.reply());
    assert_eq!(caller.answer(call.serial).kind, kind::RETURN);
    for _ in 0..2 {
        bus.expect_carried(2, || assert_eq!(served_by(&mut caller, &mut members, work()), 0));
    }
}
