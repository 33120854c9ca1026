//! Well-known names, their queues, and the signals about them.

use busway_tests::*;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            a_call_to_a_name_reaches_its_owner,
            a_name_of_255_bytes_works_like_any_other,
            each_of_many_similar_names_leads_to_its_own_owner,
            the_signals_for_a_new_name_come_before_the_reply,
            the_signals_for_a_released_name_come_before_the_reply,
            a_queued_owner_takes_over,
            a_queued_owner_takes_over_from_one_that_leaves,
            a_replaced_owner_goes_to_the_head_of_the_queue,
            a_replaced_owner_that_would_not_queue_is_dropped,
            an_owner_is_replaced_only_if_it_allows_that,
            a_second_request_changes_the_owners_flags,
            a_waiting_client_can_leave_the_queue,
            releasing_reports_names_that_are_free_or_anothers,
            names_that_cannot_be_owned_are_invalid_arguments,
            a_client_that_leaves_loses_its_unique_name_last,
            a_released_name_takes_no_more_calls,
            the_lists_of_names_follow_the_owners,
        ]
    );
}

const NAME: &str = "com.example.Name";

const ALLOW_REPLACEMENT: u32 = 1;
const REPLACE_EXISTING: u32 = 2;
const DO_NOT_QUEUE: u32 = 4;

const PRIMARY_OWNER: u64 = 1;
const IN_QUEUE: u64 = 2;
const EXISTS: u64 = 3;
const ALREADY_OWNER: u64 = 4;

const RELEASED: u64 = 1;
const NON_EXISTENT: u64 = 2;
const NOT_OWNER: u64 = 3;

/// A signal of the driver, as `Member(arg,arg)`.
fn describe(signal: &Message) -> String {
    let origin = (signal.kind, signal.sender(), signal.text(field::PATH), signal.text(field::INTERFACE));
    assert_eq!(origin, (kind::SIGNAL, DRIVER, DRIVER_PATH, DRIVER), "{signal:?}");
    format!("{}({})", signal.member(), signal.args.iter().map(Value::text).collect::<Vec<_>>().join(","))
}

fn news(client: &mut Client) -> Vec<String> {
    client.drain().iter().map(describe).collect()
}

fn changed(name: &str, old: &str, new: &str) -> String {
    format!("NameOwnerChanged({name},{old},{new})")
}

fn acquired() -> String {
    format!("NameAcquired({NAME})")
}

fn lost() -> String {
    format!("NameLost({NAME})")
}

fn watch(client: &mut Client) {
    client.add_match(&format!("sender='{DRIVER}',member='NameOwnerChanged',arg0='{NAME}'"));
}

fn queue(bus: &Bus) -> Vec<String> {
    let owners = bus.ask(Message::driver("ListQueuedOwners").arg(NAME)).value();
    owners.texts().into_iter().map(String::from).collect()
}

#[track_caller]
fn assert_leads_to(bus: &Bus, caller: &mut Client, name: &str, owner: &mut Client) {
    bus.expect_carried(2, || {
        let serial = caller.send(Message::call(name, "Echo"));
        assert_eq!(owner.echo().text(field::DESTINATION), name);
        assert_eq!(caller.answer(serial).sender(), owner.name());
    });
}

fn a_call_to_a_name_reaches_its_owner(bus: &Bus) {
    let [mut owner, mut caller] = bus.clients();
    for name in [NAME, "com.with-hyphen._1", "a.b"] {
        owner.own(name);
        assert_leads_to(bus, &mut caller, name, &mut owner);
    }
}

fn a_name_of_255_bytes_works_like_any_other(bus: &Bus) {
    let [mut one, mut other, mut caller] = bus.clients();
    let [first, second] = ["1", "2"].map(|last| format!("a.{}{last}", "b".repeat(252)));
    one.own(&first);
    other.own(&second);
    assert_leads_to(bus, &mut caller, &first, &mut one);
    assert_leads_to(bus, &mut caller, &second, &mut other);
}

fn each_of_many_similar_names_leads_to_its_own_owner(bus: &Bus) {
    let (mut caller, mut owners) = (bus.client(), bus.clients::<3>());
    let names: Vec<_> = (0..scaled(300, 15)).map(|index| format!("{NAME}{index}")).collect();
    for (index, name) in names.iter().enumerate() {
        owners[index % 3].own(name);
    }
    for (index, name) in names.iter().enumerate() {
        assert_leads_to(bus, &mut caller, name, &mut owners[index % 3]);
    }
}

fn the_signals_for_a_new_name_come_before_the_reply(bus: &Bus) {
    let mut owner = bus.client();
    watch(&mut owner);
    let serial = owner.send(Message::driver("RequestName").arg(NAME).arg(0));
    let [first, second, reply] = [(); 3].map(|()| owner.recv());
    assert_eq!([&first, &second].map(describe), [changed(NAME, "", &owner.name()), acquired()]);
    assert_eq!([&first, &second].map(|signal| signal.text(field::DESTINATION)), ["", &owner.name()]);
    assert_eq!((reply.answers(), reply.text(field::DESTINATION)), (Some(serial), &*owner.name()));
    assert_eq!(reply.value().number(), PRIMARY_OWNER);
}

fn the_signals_for_a_released_name_come_before_the_reply(bus: &Bus) {
    let mut owner = bus.client();
    owner.own(NAME);
    watch(&mut owner);
    owner.send(Message::driver("ReleaseName").arg(NAME));
    let [first, second, reply] = [(); 3].map(|()| owner.recv());
    assert_eq!([&first, &second].map(describe), [lost(), changed(NAME, &owner.name(), "")]);
    assert_eq!(reply.value().number(), RELEASED);
}

fn a_queued_owner_takes_over(bus: &Bus) {
    let [mut first, mut second, mut third] = bus.clients();
    first.own(NAME);
    watch(&mut first);
    watch(&mut second);
    assert_eq!([second.request_name(NAME, 0), third.request_name(NAME, 0)], [IN_QUEUE; 2]);
    assert_eq!(queue(bus), [first.name(), second.name(), third.name()]);
    assert_leads_to(bus, &mut third, NAME, &mut first);

    assert_eq!(first.release_name(NAME), RELEASED);
    let change = changed(NAME, &first.name(), &second.name());
    assert_eq!(news(&mut first), [lost(), change.clone()]);
    assert_eq!(news(&mut second), [change, acquired()]);
    assert_eq!(queue(bus), [second.name(), third.name()]);
    assert_leads_to(bus, &mut third, NAME, &mut second);
}

fn a_queued_owner_takes_over_from_one_that_leaves(bus: &Bus) {
    let [mut first, mut second, mut caller] = bus.clients();
    first.own(NAME);
    watch(&mut second);
    second.request_name(NAME, 0);
    let change = changed(NAME, &first.name(), &second.name());
    bus.disconnect(first);
    assert_eq!(news(&mut second), [change, acquired()]);
    assert_leads_to(bus, &mut caller, NAME, &mut second);
}

fn a_replaced_owner_goes_to_the_head_of_the_queue(bus: &Bus) {
    let [mut old, mut new, mut waiting] = bus.clients();
    old.request_name(NAME, ALLOW_REPLACEMENT);
    assert_eq!(waiting.request_name(NAME, 0), IN_QUEUE);
    assert_eq!(new.request_name(NAME, REPLACE_EXISTING), PRIMARY_OWNER);
    assert_eq!(news(&mut old), [acquired(), lost()]);
    assert_eq!(news(&mut new), [acquired()]);
    assert_eq!(queue(bus), [new.name(), old.name(), waiting.name()]);
    assert_leads_to(bus, &mut old, NAME, &mut new);
}

fn a_replaced_owner_that_would_not_queue_is_dropped(bus: &Bus) {
    let [mut old, mut new] = bus.clients();
    old.request_name(NAME, ALLOW_REPLACEMENT | DO_NOT_QUEUE);
    assert_eq!(new.request_name(NAME, REPLACE_EXISTING | DO_NOT_QUEUE), PRIMARY_OWNER);
    assert_eq!(news(&mut old), [acquired(), lost()]);
    assert_eq!(queue(bus), [new.name()]);
}

fn an_owner_is_replaced_only_if_it_allows_that(bus: &Bus) {
    let [mut owner, mut patient, mut pushy] = bus.clients();
    owner.own(NAME);
    assert_eq!(pushy.request_name(NAME, REPLACE_EXISTING | DO_NOT_QUEUE), EXISTS);
    assert_eq!(queue(bus), [owner.name()]);
    assert_eq!(patient.request_name(NAME, 0), IN_QUEUE);
    assert_eq!(pushy.request_name(NAME, REPLACE_EXISTING), IN_QUEUE);
    assert_eq!(queue(bus), [owner.name(), pushy.name(), patient.name()]);
    assert!(owner.drain().is_empty());
}

fn a_second_request_changes_the_owners_flags(bus: &Bus) {
    let [mut owner, mut rival] = bus.clients();
    owner.own(NAME);
    assert_eq!(owner.request_name(NAME, ALLOW_REPLACEMENT), ALREADY_OWNER);
    assert!(owner.drain().is_empty());
    assert_eq!(rival.request_name(NAME, REPLACE_EXISTING), PRIMARY_OWNER);
}

fn a_waiting_client_can_leave_the_queue(bus: &Bus) {
    let [mut owner, mut releasing, mut impatient, mut leaving] = bus.clients();
    owner.own(NAME);
    watch(&mut owner);
    for client in [&mut releasing, &mut impatient, &mut leaving] {
        assert_eq!(client.request_name(NAME, 0), IN_QUEUE);
    }
    assert_eq!(releasing.release_name(NAME), RELEASED);
    assert_eq!(impatient.request_name(NAME, DO_NOT_QUEUE), EXISTS);
    bus.disconnect(leaving);
    assert_eq!(queue(bus), [owner.name()]);
    assert!(owner.drain().is_empty() && releasing.drain().is_empty() && impatient.drain().is_empty());
}

fn releasing_reports_names_that_are_free_or_anothers(bus: &Bus) {
    let [mut owner, mut other] = bus.clients();
    assert_eq!(other.release_name(NAME), NON_EXISTENT);
    owner.own(NAME);
    assert_eq!(other.release_name(NAME), NOT_OWNER);
    assert_eq!(queue(bus), [owner.name()]);
}

fn names_that_cannot_be_owned_are_invalid_arguments(bus: &Bus) {
    let mut client = bus.client();
    let too_long = format!("a.{}", "b".repeat(254));
    for name in ["", "nodots", "a..b", ".a.b", "a.1b", "a.b c", "ä.b", DRIVER, &client.name(), &too_long] {
        for call in
            [Message::driver("RequestName").arg(name).arg(0), Message::driver("ReleaseName").arg(name)]
        {
            assert_eq!(client.call(call).error_name(), "InvalidArgs", "{name:?}");
        }
    }
}

fn a_client_that_leaves_loses_its_unique_name_last(bus: &Bus) {
    let mut watcher = bus.client();
    watcher.add_match("member='NameOwnerChanged'");
    let mut visitor = bus.client();
    let name = visitor.name();
    visitor.own(NAME);
    bus.disconnect(visitor);
    assert_eq!(
        news(&mut watcher),
        [
            changed(&name, "", &name),
            changed(NAME, "", &name),
            changed(NAME, &name, ""),
            changed(&name, &name, "")
        ]
    );
}

fn a_released_name_takes_no_more_calls(bus: &Bus) {
    let [mut owner, mut caller] = bus.clients();
    owner.own(NAME);
    assert_leads_to(bus, &mut caller, NAME, &mut owner);
    owner.release_name(NAME);
    assert_eq!(caller.call(Message::call(NAME, "Late")).error_name(), "ServiceUnknown");
    assert_eq!(news(&mut owner), [lost()]);
}

fn the_lists_of_names_follow_the_owners(bus: &Bus) {
    let mut owner = bus.client();
    let unique = owner.name();
    let ask = |member, name: &str| bus.ask(Message::driver(member).arg(name));
    let is_listed = |name| bus.ask(Message::driver("ListNames")).value().texts().contains(&name);
    owner.own(NAME);
    for (name, owner) in [(NAME, &*unique), (&unique, &unique), (DRIVER, DRIVER)] {
        assert!(bus.has_owner(name) && is_listed(name), "{name}");
        assert_eq!(ask("GetNameOwner", name).value().text(), owner);
        assert_eq!(ask("ListQueuedOwners", name).value().texts(), [owner]);
    }
    bus.disconnect(owner);
    for name in [NAME, &unique, "not a name"] {
        assert!(!bus.has_owner(name) && !is_listed(name), "{name}");
        assert_eq!(ask("GetNameOwner", name).error_name(), "NameHasNoOwner");
        assert_eq!(ask("ListQueuedOwners", name).error_name(), "NameHasNoOwner");
    }
}
