//! The quotas on rules, names and calls.

use busway_tests::*;

use super::{assert_refused, held, own_uid, share, start};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            greedy_connections_leave_a_modest_one_its_rules_names_and_calls,
            a_users_own_quota_binds_all_its_connections_and_nobody_else,
        ]
    );
    add!(suite, Target::DAEMON, [whatever_takes_a_name_or_a_rule_away_refunds_it]);
}

/// The message that asks for one more of a resource.
fn request(resource: &str, callee: &str, number: usize) -> Message {
    match resource {
        "rules" => Message::driver("AddMatch").arg(&*format!("arg0='{number}'")),
        "names" => Message::driver("RequestName").arg(&*format!("a.n{number}")).arg(0),
        _ => Message::call(callee, "Wait"),
    }
}

/// Asks for `count` more, and returns the refusals.
fn take(client: &mut Client, resource: &str, callee: &Client, count: usize) -> Vec<Message> {
    (0..count).for_each(|number| _ = client.send(request(resource, &callee.name(), number)));
    client.drain().into_iter().filter(|answer| answer.kind == kind::ERROR).collect()
}

fn greedy_connections_leave_a_modest_one_its_rules_names_and_calls(target: Target) {
    let bus = start(target, "[quota.default]\nrules = 800\nnames = 800\ncalls = 800\n");
    let [mut callee, mut modest] = bus.clients();
    let mut greedy = bus.clients::<3>();
    for resource in ["rules", "names", "calls"] {
        // Each takes half of what the others have left, less an eighth of the whole.
        for (client, expected) in greedy.iter_mut().zip([350, 175, 87]) {
            assert_refused(&bus, &take(client, resource, &callee, 450)[0], own_uid(), resource);
            assert_eq!(held(&bus, client, resource), expected, "{resource}");
        }
        assert_eq!(share(&bus, own_uid(), resource), [612, 800]);
    }
    for (resource, count) in [("rules", 64), ("names", 8), ("calls", 96)] {
        assert!(take(&mut modest, resource, &callee, count).is_empty());
    }

    for call in callee.drain() {
        callee.send(call.reply());
    }
    callee.sync();
    assert_eq!(share(&bus, own_uid(), "calls")[0], 0);
    modest.drain();
    bus.expect_carried(2, || modest.round_trip(&mut callee));
    take(&mut greedy[0], "calls", &callee, 100);
    greedy.into_iter().for_each(|client| bus.disconnect(client));
    assert_eq!(["rules", "names", "calls"].map(|it| share(&bus, own_uid(), it)[0]), [64, 8, 0]);
}

fn a_users_own_quota_binds_all_its_connections_and_nobody_else(target: Target) {
    let user = User::named("daemon");
    let bus = start(target, "[quota.default]\nnames = 6\n[quota.user.daemon]\nrules = 6\ncalls = 6\n");
    let [mut callee, mut other] = bus.clients();
    let [mut first, mut second] = user.act(|| bus.clients());
    // The first 32 calls are free, and so are those in the 32 reply slots of a lane.
    for (resource, count) in [("rules", 4), ("names", 4), ("calls", 100)] {
        take(&mut first, resource, &callee, count);
        assert_refused(&bus, &take(&mut second, resource, &callee, count)[0], user.uid, resource);
        assert_eq!(share(&bus, user.uid, resource), [6, 6]);
        assert!(take(&mut other, resource, &callee, count).is_empty());
    }
    callee.drain();
    bus.disconnect(callee);
    assert_eq!(share(&bus, user.uid, "calls")[0], 0);
}

fn whatever_takes_a_name_or_a_rule_away_refunds_it(bus: &Bus) {
    const ALLOW_REPLACEMENT: u32 = 1;
    const REPLACE: u32 = 2;
    const DO_NOT_QUEUE: u32 = 4;
    let [mut first, mut second] = bus.clients();
    let names = |clients: [&Client; 2]| clients.map(|client| held(bus, client, "names"));
    (0..2).for_each(|_| _ = first.request_name("a.b", ALLOW_REPLACEMENT | DO_NOT_QUEUE));
    second.request_name("a.b", DO_NOT_QUEUE);
    assert_eq!(names([&first, &second]), [1, 0]);
    second.request_name("a.b", REPLACE);
    assert_eq!(names([&first, &second]), [0, 1]);
    first.request_name("a.b", 0);
    second.release_name("a.b");
    assert_eq!(names([&first, &second]), [1, 0]);

    for rule in ["member='Twice'", "member='Twice'", &format!("sender='{}'", second.name())] {
        first.add_match(rule);
    }
    second.add_match("member='Any'");
    first.remove_match("member='Twice'");
    assert_eq!(held(bus, &first, "rules"), 2);
    bus.disconnect(second);
    assert_eq!(share(bus, own_uid(), "rules")[0], 1);
}
