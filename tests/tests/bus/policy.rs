//! Whom a policy applies to, who may connect and own, and what a denial leaves in the log.

use busway_tests::*;

use crate::policy_rules::{assert_allowed, assert_denied};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::ALL,
        [
            contexts_apply_in_their_order_wherever_they_stand,
            a_users_rules_bind_that_user_alone,
            a_supplementary_group_counts,
            only_the_buss_user_connects_unless_a_rule_says_otherwise,
            names_are_owned_by_name_or_by_prefix,
            what_no_rule_allows_is_denied,
            calls_to_the_driver_are_subject_to_the_policy,
            the_drivers_signals_are_subject_to_the_policy,
            a_denied_call_leaves_nothing_to_answer,
        ]
    );
    add!(suite, Target::BUSD, [a_denial_is_logged_with_the_process_and_the_rule]);
}

const NAME: &str = "com.example.Guarded";

pub fn default_policy(rules: &str) -> String {
    format!(r#"<policy context="default">{rules}</policy>"#)
}

/// Reloads with these policies on top of the permissive one. The driver stays within everyone's reach.
#[track_caller]
pub fn enforce(bus: &Bus, policies: &str) {
    bus.reconfigure(&sparing_the_driver(policies));
}

pub fn sparing_the_driver(policies: &str) -> String {
    format!(
        r#"{policies}<policy context="mandatory">
             <allow send_destination="{DRIVER}"/><allow receive_sender="{DRIVER}"/>
           </policy>"#
    )
}

pub fn may_own(client: &mut Client, name: &str) -> bool {
    let answer = client.call(Message::driver("RequestName").arg(name).arg(0));
    assert!(["", "AccessDenied"].contains(&answer.error_name()), "{answer:?}");
    if answer.kind == kind::RETURN {
        client.release_name(name);
        client.drain();
    }
    answer.kind == kind::RETURN
}

fn contexts_apply_in_their_order_wherever_they_stand(bus: &Bus) {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let contexts = [
        r#"context="default""#.into(),
        format!(r#"group="{gid}""#),
        format!(r#"user="{uid}""#),
        r#"at_console="false""#.into(),
        r#"context="mandatory""#.into(),
    ];
    let mut client = bus.client();
    for pair in contexts.windows(2) {
        for (strong, weak) in [("allow", "deny"), ("deny", "allow")] {
            let policy = |context, verb| format!(r#"<policy {context}><{verb} own="{NAME}"/></policy>"#);
            let policies = policy(&pair[1], strong) + &policy(&pair[0], weak);
            bus.reconfigure(&policies);
            assert_eq!(may_own(&mut client, NAME), strong == "allow", "{policies}");
        }
    }
    bus.reconfigure(&format!(r#"<policy at_console="true"><deny own="{NAME}"/></policy>"#));
    assert!(may_own(&mut client, NAME), "nobody is at the console");
}

/// What the kernel learned about one user must not serve for another.
fn a_users_rules_bind_that_user_alone(bus: &Bus) {
    let users = ["daemon", "bin"].map(User::named);
    enforce(
        bus,
        r#"<policy context="default"><allow user="*"/><deny send_path="/daemon"/></policy>
           <policy user="daemon"><allow send_path="/daemon"/></policy>
           <policy user="bin"><deny receive_path="/news"/></policy>"#,
    );
    let [mut daemon, mut bin] = users.map(|user| user.act(|| bus.client()));
    let mut own = bus.client();
    let call = |callee: &Client, path| Message::call(&callee.name(), "Open").path(path);
    let (guarded, news) = (call(&own, "/daemon"), [call(&daemon, "/news"), call(&bin, "/news")]);
    assert_allowed(bus, &mut daemon, &mut own, &guarded);
    assert_denied(bus, &mut bin, &mut own, &guarded);
    assert_allowed(bus, &mut own, &mut daemon, &news[0]);
    assert_denied(bus, &mut own, &mut bin, &news[1]);
}

fn a_supplementary_group_counts(bus: &Bus) {
    let (user, group) = (User::named("daemon"), User::named("bin").gid);
    let policy = format!(r#"<policy group="{group}"><allow send_path="/club"/></policy>"#);
    enforce(bus, &(default_policy(r#"<allow user="*"/><deny send_path="/club"/>"#) + &policy));
    let mut member = User { groups: vec![group], ..user.clone() }.act(|| bus.client());
    let (mut outsider, mut club) = (user.act(|| bus.client()), bus.client());
    let call = Message::call(&club.name(), "Enter").path("/club");
    assert_allowed(bus, &mut member, &mut club, &call);
    assert_denied(bus, &mut outsider, &mut club, &call);
}

fn may_connect(bus: &Bus) -> bool {
    let mut link = Link::connect(bus.address(), Via::Unix);
    link.authenticate(false);
    // The bus may have hung up already.
    let _ = link.write(&Message::driver("Hello").serial(1).encode(), &[]);
    let is_welcome = Client::new(link).next_message().is_some_and(|answer| answer.kind == kind::RETURN);
    assert_eq!(Hand::is_granted(bus.address()), is_welcome && bus.target().is_accelerated());
    is_welcome
}

fn only_the_buss_user_connects_unless_a_rule_says_otherwise(bus: &Bus) {
    let users = ["daemon", "bin"].map(User::named);
    for (rules, expected) in [
        ("", [false, false]),
        (r#"<allow user="daemon"/>"#, [true, false]),
        (r#"<allow group="bin"/>"#, [false, true]),
        (r#"<allow user="*"/><deny user="daemon"/>"#, [false, true]),
        (r#"<allow user="*"/><deny group="bin"/>"#, [true, false]),
        (r#"<deny user="daemon"/><allow user="*"/>"#, [true, true]),
        (
            r#"</policy><policy context="mandatory"><deny user="bin"/></policy>
            <policy context="default"><allow user="*"/>"#,
            [true, false],
        ),
    ] {
        bus.reconfigure(&default_policy(rules));
        assert_eq!(users.each_ref().map(|user| user.act(|| may_connect(bus))), expected, "{rules}");
        assert!(may_connect(bus));
    }
    bus.reconfigure(&default_policy(r#"<deny user="*"/>"#));
    assert!(!may_connect(bus));
}

fn names_are_owned_by_name_or_by_prefix(bus: &Bus) {
    let rules =
        r#"<deny own="*"/><allow own="a.exact"/><allow own_prefix="a.tree"/><deny own="a.tree.cut"/>"#;
    bus.reconfigure(&default_policy(rules));
    let mut client = bus.client();
    for name in ["a.exact", "a.tree", "a.tree.branch.leaf", "a.tree.cut.below"] {
        assert!(may_own(&mut client, name), "{name}");
    }
    for name in ["a.other", "a.exact.below", "a.trees", "a.tree.cut"] {
        assert!(!may_own(&mut client, name) && !bus.has_owner(name), "{name}");
    }
}

fn what_no_rule_allows_is_denied(target: Target) {
    let mut setup = Setup::new(target).with(&sparing_the_driver(""));
    setup.policy.clear();
    let bus = setup.start();
    let [mut sender, mut recipient] = bus.clients();
    assert!(!may_own(&mut sender, NAME));
    let signal = Message::signal("Open").to(&recipient.name());
    let (send, receive) = (r#"<allow send_destination="*"/>"#, r#"<allow receive_sender="*"/>"#);
    for rules in ["", send, receive] {
        bus.reconfigure(&default_policy(rules));
        assert_denied(&bus, &mut sender, &mut recipient, &signal);
    }
    bus.reconfigure(&default_policy(&[send, receive].concat()));
    assert_allowed(&bus, &mut sender, &mut recipient, &signal);
}

fn calls_to_the_driver_are_subject_to_the_policy(bus: &Bus) {
    let rule =
        format!(r#"<deny send_destination="{DRIVER}" send_path="{DRIVER_PATH}" send_member="AddMatch"/>"#);
    bus.reconfigure(&default_policy(&rule));
    let [mut listener, mut sender] = bus.clients();
    assert_eq!(listener.call(Message::driver("AddMatch").arg("")).error_name(), "AccessDenied");
    sender.send(Message::signal("Unheard"));
    assert!(listener.received_from(&mut sender).is_empty());
}

fn the_drivers_signals_are_subject_to_the_policy(bus: &Bus) {
    let [mut listener, mut owner] = bus.clients();
    listener.add_match("member='NameOwnerChanged'");
    let rule = format!(r#"<deny receive_interface="{DRIVER}" receive_member="NameOwnerChanged"/>"#);
    bus.reconfigure(&default_policy(&rule));
    owner.own(NAME);
    assert!(listener.drain().is_empty());
}

fn a_denied_call_leaves_nothing_to_answer(bus: &Bus) {
    enforce(bus, &default_policy(r#"<deny receive_path="/secret"/>"#));
    let [mut caller, mut callee] = bus.clients();
    let call = Message::call(&callee.name(), "Open").path("/secret");
    assert_denied(bus, &mut caller, &mut callee, &call);
    bus.disconnect(callee);
    let late = caller.drain();
    // dbus-daemon notes a call only once both sides' rules have allowed it.
    assert!(late.is_empty(), "{late:?}");
}

/// It has a bus of its own, because the log takes only so many denials in a row.
fn a_denial_is_logged_with_the_process_and_the_rule(target: Target) {
    let bus = Bus::start(target);
    let rules = ["", r#"<deny send_path="/out"/>"#, r#"<deny receive_path="/in"/>"#, r#"<deny own="a.b"/>"#];
    bus.reconfigure(&default_policy(&rules.join("\n")));
    let [mut caller, callee] = bus.clients();
    let program = std::fs::read_to_string("/proc/self/comm").unwrap();
    let call = |path| Message::call(&callee.name(), "Forbidden").path(path);
    for (call, what, line) in [
        (call("/out"), "Forbidden", 3),
        (call("/in"), "Forbidden", 4),
        (Message::driver("RequestName").arg("a.b").arg(0), "a.b", 5),
    ] {
        assert_eq!(caller.call(call).error_name(), "AccessDenied");
        let place = format!("{}/local.conf:{line}", bus.dir().display());
        eventually(&format!("the log names {place}"), || bus.log().contains(&place));
        let log = bus.log();
        let entry = log.lines().find(|entry| entry.contains(&place)).unwrap();
        for part in [what, &caller.name(), &std::process::id().to_string(), program.trim()] {
            assert!(entry.contains(part), "no {part:?} in {entry:?}");
        }
    }
}
