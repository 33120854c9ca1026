//! Who becomes a member, and what the others are told.

use busway_shared::lane::Members;
use busway_tests::*;
use serde_json::json;

use super::*;
use crate::busdctl::{ctl, ctl_as};
use crate::policy::enforce;

const ALLOW_REPLACEMENT: u32 = 1;
const REPLACE_EXISTING: u32 = 2;
const DO_NOT_QUEUE: u32 = 4;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        TARGETS,
        [
            the_owner_changes_only_when_the_first_member_comes_or_goes,
            any_flags_join_and_none_replaces,
            another_user_waits_until_the_last_member_has_gone,
            the_policy_on_owning_applies_to_each_member,
            one_member_too_many_waits_for_a_place,
            other_names_have_one_owner_as_ever,
        ]
    );
    add!(
        suite,
        Target::BUSD,
        [busdctl_shows_each_member_and_its_calls, other_users_pools_take_the_right_to_monitor]
    );
    add!(suite, &[Target::Reference], [busdctl_says_that_another_bus_has_no_pools]);
}

fn owner(bus: &Bus) -> String {
    bus.ask(Message::driver("GetNameOwner").arg(POOL)).value().text().into()
}

fn queue(bus: &Bus) -> Vec<String> {
    bus.ask(Message::driver("ListQueuedOwners").arg(POOL))
        .value()
        .texts()
        .into_iter()
        .map(Into::into)
        .collect()
}

fn the_owner_changes_only_when_the_first_member_comes_or_goes(target: Target) {
    let bus = start(target);
    let mut watcher = bus.client();
    watcher.add_match(&format!("member='NameOwnerChanged',arg0='{POOL}'"));
    assert_eq!((listed(&bus), bus.has_owner(POOL)), (Some(vec![]), false));
    assert_eq!(watcher.call(work()).error_name(), "ServiceUnknown");

    let [first, mut second, mut third] = members(&bus);
    let all = names([&first, &second, &third]);
    assert_eq!((owner(&bus), queue(&bus), member_names(&bus)), (first.name(), all.clone(), all.clone()));
    assert_eq!(third.request_name(POOL, 0), 4);
    assert_eq!([(); 2].map(|()| second.release_name(POOL)), [1, 3]);
    assert_eq!(told(&mut second), ["NameLost"]);
    bus.disconnect(first);
    assert!(owner(&bus) == third.name() && told(&mut third).is_empty());
    bus.disconnect(third);

    let changes: Vec<_> = watcher.drain().into_iter().map(|signal| signal.args[1..].to_vec()).collect();
    let (first, third) = (&*all[0], &*all[2]);
    assert_eq!(changes, [["", first], [first, third], [third, ""]].map(|pair| pair.map(Value::from)));
    assert_eq!(watcher.call(work()).error_name(), "ServiceUnknown");
    assert_eq!(["active", "members"].map(|key| bus.totals("Pools")[key]), [0, 0]);
}

fn any_flags_join_and_none_replaces(target: Target) {
    let bus = start(target);
    let mut all = bus.clients::<8>();
    for (client, flags) in all.iter_mut().zip((0..8).rev()) {
        assert_eq!(client.request_name(POOL, flags), 1, "with the flags {flags}");
    }
    assert!(all.iter_mut().all(|member| told(member) == ["NameAcquired"]));
    assert_eq!(member_names(&bus), names(&all));
}

fn another_user_waits_until_the_last_member_has_gone(target: Target) {
    let (user, bus) = (User::named("daemon"), start(target));
    let (mut first, mut caller) = (bus.client(), bus.client());
    assert_eq!(first.request_name(POOL, ALLOW_REPLACEMENT), 1);
    let mut strangers = user.act(|| bus.clients::<2>());
    assert_eq!(strangers[0].request_name(POOL, REPLACE_EXISTING | DO_NOT_QUEUE), 3);
    assert_eq!(strangers.each_mut().map(|stranger| stranger.request_name(POOL, REPLACE_EXISTING)), [2, 2]);
    let mut second = members::<1>(&bus);
    assert_eq!(queue(&bus), names([&first, &second[0], &strangers[0], &strangers[1]]));

    bus.disconnect(first);
    (0..3).for_each(|_| _ = served_by(&mut caller, &mut second, work()));
    assert!(strangers.iter_mut().all(|stranger| told(stranger).is_empty()));
    second[0].release_name(POOL);
    assert!(strangers.iter_mut().all(|stranger| told(stranger) == ["NameAcquired"]));
    assert_eq!(member_names(&bus), names(&strangers));
    assert_eq!(second[0].request_name(POOL, 0), 2, "the pool is the other user's now");
    bus.expect_carried(2, || _ = served_by(&mut caller, &mut strangers, work()));
}

fn the_policy_on_owning_applies_to_each_member(target: Target) {
    let bus = start(target);
    let (first, mut late) = (members::<2>(&bus), bus.client());
    enforce(&bus, &default_policy(&format!(r#"<deny own="{POOL}"/>"#)));
    assert_eq!(late.call(Message::driver("RequestName").arg(POOL).arg(0)).error_name(), "AccessDenied");
    assert_eq!(queue(&bus), names(&first));
}

fn one_member_too_many_waits_for_a_place(target: Target) {
    let bus = start(target);
    let mut all = Vec::from(members::<{ Members::CAPACITY }>(&bus));
    let [mut next, mut last] = bus.clients();
    assert_eq!(next.request_name(POOL, DO_NOT_QUEUE), 3);
    assert_eq!([&mut next, &mut last].map(|client| client.request_name(POOL, REPLACE_EXISTING)), [2, 2]);
    assert_eq!(member_names(&bus), names(&all));

    for (leaver, mut waiter) in [(7, next), (0, last)] {
        assert!(told(&mut waiter).is_empty());
        bus.disconnect(all.remove(leaver));
        assert_eq!(told(&mut waiter), ["NameAcquired"]);
        all.push(waiter);
        assert_eq!(member_names(&bus), names(&all));
    }
}

fn other_names_have_one_owner_as_ever(target: Target) {
    let bus = start(target);
    let [mut first, mut second] = members(&bus);
    first.own("com.example.Pool.Not");
    assert_eq!(second.request_name("com.example.Pool.Not", 0), 2);
}

fn busdctl_shows_each_member_and_its_calls(target: Target) {
    let bus = start(target);
    let show = |args: &[&str]| run(&mut ctl(bus.address(), args)).success();
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let heading = "POOL MEMBER PID PROCESS UNIT PENDING KERNEL DAEMON";
    assert_eq!(words(&show(&["pools"])), format!("{heading} {POOL} - - - - - - -"));

    let (mut members, mut caller, mut plain) = (members::<2>(&bus), bus.client(), bus.client_via(Via::Unix));
    plain.send(work().to(&members[0].name()));
    members[0].recv();
    (0..2).for_each(|_| _ = served_by(&mut plain, &mut members, work()));
    bus.expect_carried(2, || _ = served_by(&mut caller, &mut members, work()));

    let (rows, pid) = (listed(&bus).unwrap(), std::process::id());
    assert!(
        rows[0].pending == 1 && rows[1].daemon >= 2 && rows[1].kernel == u64::from(target == Target::Inline)
    );
    let shown: serde_json::Value = serde_json::from_str(&show(&["pools", "--json"])).unwrap();
    assert_eq!((&shown["complete"], &shown["pools"][0]["name"]), (&json!(true), &json!(POOL)));
    let text = show(&["pools", "--no-legend"]);
    assert_eq!(text.lines().count(), 2, "{text}");
    for (at, (line, Row { name, pending, kernel, daemon })) in text.lines().map(words).zip(rows).enumerate() {
        let keys = ["connection", "pid", "pending", "kernel_calls", "daemon_calls"];
        let member = keys.map(|key| &shown["pools"][0]["members"][at][key]);
        assert_eq!(json!(member), json!([name, pid, pending, kernel, daemon]));
        let ends = (format!("{POOL} {name} {pid} "), format!(" {pending} {kernel} {daemon}"));
        assert!(line.starts_with(&ends.0) && line.ends_with(&ends.1), "{line}");
    }
}

fn other_users_pools_take_the_right_to_monitor(target: Target) {
    let (user, bus) = (User::named("daemon"), start(target));
    let shown = || {
        let output = run(&mut ctl_as(&user, &bus, &["pools", "--json"]));
        assert!(output.stderr.contains("other users' pools are not shown"), "{output:?}");
        serde_json::from_str::<serde_json::Value>(&output.success()).unwrap()
    };
    let [ours] = members(&bus);
    assert_eq!(shown(), json!({"complete": false, "pools": []}));
    bus.disconnect(ours);
    let [theirs] = user.act(|| members(&bus));
    assert_eq!(shown()["pools"][0]["members"][0]["connection"], theirs.name());
}

fn busdctl_says_that_another_bus_has_no_pools(bus: &Bus) {
    let output = run(&mut ctl(bus.address(), &["pools"]));
    assert!(output.status.code() == Some(2) && output.stderr.contains("has no pools"), "{output:?}");
}
